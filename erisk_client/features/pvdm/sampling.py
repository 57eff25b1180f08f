"""What learning and inference share: the layout of vectors, random draws, and the error."""

import math
from typing import Any

import numpy as np
from scipy.special import expit

from erisk_client.model.arrays import Floats, Ints, compiled, inlined

NEGATIVES = 5
FIRST_RATE, LAST_RATE = 0.025, 0.0001

_LANES = 16  # float32 in a cache line, and in the widest vector register
_LIMIT, _STEPS = 6, 1000
# Label less sigmoid, by step of the dot product. As in gensim, nothing is learned past the limit.
_SIGMOID = expit(np.linspace(-_LIMIT, _LIMIT, _STEPS, endpoint=False))
NOISE_ERROR, WORD_ERROR = (np.pad(label - _SIGMOID, 1).astype(np.float32) for label in (0, 1))
STEPS_A_UNIT = _STEPS / 2 / _LIMIT
f32: Any = np.float32
u64: Any = np.uint64


def padded(matrix: Floats) -> Floats:
    """A flat copy whose rows start on cache lines, with one more row, of zeros."""
    width = padded_width(matrix.shape[1])
    flat = aligned((len(matrix) + 1) * width)
    flat.reshape(-1, width)[:-1, : matrix.shape[1]] = matrix
    return flat


def unpadded(flat: Floats, size: int) -> Floats:
    return flat.reshape(-1, padded_width(size))[:-1, :size].copy()


def padded_width(size: int) -> int:
    return math.ceil(size / _LANES) * _LANES


@compiled
def aligned(size: int) -> Floats:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + _LANES, np.float32)
    skip = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[skip : skip + size]


@inlined
def next_seed(seed: Any) -> Any:
    """Knuth's 64-bit linear congruential generator. Its high half is what is random."""
    return seed * u64(6364136223846793005) + u64(1442695040888963407)


@inlined
def below(seed: Any, limit: int) -> Any:
    """A random integer below `limit`, from the seed's high half."""
    return (seed >> u64(32)) * u64(limit) >> u64(32)


@inlined
def error(table: Floats, steps: Any) -> Any:
    """Look a dot product up. Past the limit, it lands on the zero at either end of the table."""
    place = steps + f32(_STEPS / 2 + 1)
    place = min(max(place, f32(0)), f32(_STEPS + 1))
    return table[u64(np.int32(place))]


@inlined
def draw(
    seed: Any,
    words: Ints,
    keep_below: Ints,
    noise: Ints,
    window: int,
    width: int,
    targets: Ints,
    windows: Ints,
) -> tuple[Any, int]:
    """One pass over a text. Returns the next seed, and how many words are kept.

    For each, `targets` gets where its row starts and then its negatives' rows, and `windows` gets
    the range of kept words around it. A negative that is the word itself gets the row of zeros.
    """
    count, zeros = 0, u64(len(keep_below))
    for word in words:  # Frequent words are left out at random.
        seed = next_seed(seed)
        targets[u64(count), 0] = word
        count += seed >> u64(32) <= keep_below[u64(word)]
    for at in range(count):
        target = targets[at, 0]
        targets[at, 0] = target * width
        for i in range(1, 1 + NEGATIVES):
            seed = next_seed(seed)
            drawn = u64(noise[below(seed, len(noise))])
            targets[at, i] = (zeros if drawn == target else drawn) * width
        seed = next_seed(seed)
        reach: Any = window - np.int64(below(seed, window))
        windows[at, 0], windows[at, 1] = max(at - reach, 0), min(at + reach + 1, count)
    return seed, count
