"""gensim's `train`: each word is predicted from the mean of its window and its text's vector."""

from collections.abc import Callable
from functools import cache

import numpy as np

from erisk_client.features.pvdm.sampling import (
    NEGATIVES,
    NOISE_ERROR,
    STEPS_A_UNIT,
    WORD_ERROR,
    aligned,
    draw,
    error,
    f32,
    u64,
)
from erisk_client.model.arrays import Floats, Ints, compiled


@cache
def kernel(padded_size: int) -> Callable[..., None]:
    """Compiled for one padded size, so that the loops over it unroll into vector code."""

    def learn(
        words: Ints,
        bounds: Ints,
        inputs: Floats,
        outputs: Floats,
        keep_below: Ints,
        noise: Ints,
        window: int,
        rate: float,
        seed: int,
        vectors: Floats,
    ) -> None:
        width, size, longest = u64(padded_size), vectors.shape[1], np.diff(bounds).max()
        zeros, state = u64(len(keep_below)) * width, u64(seed)
        targets = np.empty((longest, 1 + NEGATIVES), np.uint64)
        windows = np.empty((longest, 2), np.uint64)
        steps = np.empty(1 + NEGATIVES, np.float32)
        vector, hidden, change = aligned(padded_size), aligned(padded_size), aligned(padded_size)
        for text in range(len(vectors)):
            own = words[bounds[text] : bounds[text + 1]]
            state, count = draw(state, own, keep_below, noise, window, width, targets, windows)
            for i in range(size):
                vector[i] = vectors[text, i]
            for at in range(count):
                low, high = windows[at, 0], windows[at, 1]
                share = f32(1) / f32(high - low)
                for i in range(width):
                    hidden[i], change[i] = vector[i], 0
                for other in range(low, high):
                    if other != at:
                        row = targets[other, 0]
                        for i in range(width):
                            hidden[i] += inputs[row + i]
                for k in range(1 + NEGATIVES):
                    row, product = targets[at, k], f32(0)
                    for i in range(width):
                        product += hidden[i] * outputs[row + i]
                    place = product * share * f32(STEPS_A_UNIT)
                    miss = error(NOISE_ERROR, place) if k else error(WORD_ERROR, place)
                    steps[k] = f32(0) if row == zeros else miss * f32(rate)
                for k in range(1 + NEGATIVES):
                    row, step = targets[at, k], steps[k]
                    for i in range(width):
                        change[i] += step * outputs[row + i]
                        outputs[row + i] += step * share * hidden[i]
                for i in range(width):
                    vector[i] += change[i]
                for other in range(low, high):
                    if other != at:
                        row = targets[other, 0]
                        for i in range(width):
                            inputs[row + i] += change[i]
            for i in range(size):
                vectors[text, i] = vector[i]

    return compiled(learn, fastmath=True)
