"""gensim's `infer_vector`. It is seeded by the text, so a writing has one vector everywhere."""

from collections.abc import Callable
from functools import cache

import numpy as np

from erisk_client.features.pvdm.sampling import (
    FIRST_RATE,
    LAST_RATE,
    NEGATIVES,
    NOISE_ERROR,
    STEPS_A_UNIT,
    WORD_ERROR,
    aligned,
    below,
    draw,
    error,
    f32,
    next_seed,
    u64,
)
from erisk_client.model.arrays import Floats, Ints, compiled


@cache
def kernel(padded_size: int) -> Callable[..., None]:
    """Compiled for one padded size, so that the loops over it unroll into vector code."""

    def infer(
        words: Ints,
        bounds: Ints,
        inputs: Floats,
        outputs: Floats,
        keep_below: Ints,
        noise: Ints,
        window: int,
        epochs: int,
        vectors: Floats,
    ) -> None:
        width, size, longest = u64(padded_size), vectors.shape[1], np.diff(bounds).max()
        targets = np.empty((longest, 1 + NEGATIVES), np.uint64)
        windows = np.empty((longest, 2), np.uint64)
        sums, vector = aligned((longest + 1) * padded_size), aligned(padded_size)
        for text in range(len(vectors)):
            own = words[bounds[text] : bounds[text + 1]]
            if not len(own):
                continue
            seed = u64(0)
            for word in own:
                seed = next_seed((seed ^ seed >> u64(32)) + u64(word))
            for i in range(size):
                seed = next_seed(seed)
                vector[i] = (below(seed, 1 << 24) / (1 << 24) - 0.5) / size
            for epoch in range(epochs):
                seed, count = draw(seed, own, keep_below, noise, window, width, targets, windows)
                # With running sums of the word vectors, any window's is a difference of two.
                for at in range(count):
                    row, word = u64(at) * width, targets[at, 0]
                    for i in range(width):
                        sums[row + width + i] = sums[row + i] + inputs[word + i]
                rate = f32(FIRST_RATE - (FIRST_RATE - LAST_RATE) * epoch / max(epochs - 1, 1))
                # The word and its five negatives are spelt out, so that one pass serves all six.
                for at in range(count):
                    t0, t1, t2 = targets[at, 0], targets[at, 1], targets[at, 2]
                    t3, t4, t5 = targets[at, 3], targets[at, 4], targets[at, 5]
                    low, high = windows[at, 0] * width, windows[at, 1] * width
                    d0 = d1 = d2 = d3 = d4 = d5 = f32(0)
                    for i in range(width):
                        hidden = sums[high + i] - sums[low + i] - inputs[t0 + i] + vector[i]
                        d0 += hidden * outputs[t0 + i]
                        d1 += hidden * outputs[t1 + i]
                        d2 += hidden * outputs[t2 + i]
                        d3 += hidden * outputs[t3 + i]
                        d4 += hidden * outputs[t4 + i]
                        d5 += hidden * outputs[t5 + i]
                    scale = f32(STEPS_A_UNIT) / f32(np.int32(windows[at, 1] - windows[at, 0]))
                    g0 = error(WORD_ERROR, d0 * scale) * rate
                    g1 = error(NOISE_ERROR, d1 * scale) * rate
                    g2 = error(NOISE_ERROR, d2 * scale) * rate
                    g3 = error(NOISE_ERROR, d3 * scale) * rate
                    g4 = error(NOISE_ERROR, d4 * scale) * rate
                    g5 = error(NOISE_ERROR, d5 * scale) * rate
                    for i in range(width):
                        vector[i] += (
                            g0 * outputs[t0 + i]
                            + g1 * outputs[t1 + i]
                            + g2 * outputs[t2 + i]
                            + g3 * outputs[t3 + i]
                            + g4 * outputs[t4 + i]
                            + g5 * outputs[t5 + i]
                        )
            for i in range(size):
                vectors[text, i] = vector[i]

    return compiled(infer, fastmath=True)
