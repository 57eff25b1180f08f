"""Doc2vec (PV-DM): gensim learns the words, and each writing is then embedded alone.

gensim's `infer_vector` changes with the process and the order of calls, so the same steps are
taken here with random numbers that the text seeds. Indices are unsigned, which spares Numba its
check for negative ones.
"""

import math
import tempfile
from collections.abc import Callable
from functools import cache, cached_property
from typing import IO, Any, ClassVar

import numpy as np
from scipy.special import expit

from erisk_client.features.cleaning import ReadsWords
from erisk_client.model.arrays import Floats, Ints, Progress, compiled, in_chunks, inlined
from erisk_client.model.feature import Vectors
from erisk_client.model.inputs import Examples, Texts, progress_in
from erisk_client.model.part import Count, Size

_NEGATIVES = 5
_FIRST_RATE, _LAST_RATE = 0.025, 0.0001

_NOISE_TABLE = 1 << 16
_LANES = 16  # float32 in a cache line, and in the widest vector register
_LIMIT, _STEPS = 6, 1000
# Label less sigmoid, by step of the dot product. As in gensim, nothing is learned past the limit.
_SIGMOID = expit(np.linspace(-_LIMIT, _LIMIT, _STEPS, endpoint=False))
_NOISE_ERROR, _WORD_ERROR = (np.pad(label - _SIGMOID, 1).astype(np.float32) for label in (0, 1))
_STEPS_A_UNIT = _STEPS / 2 / _LIMIT
f32: Any = np.float32
u64: Any = np.uint64


class Doc2vec(ReadsWords, Vectors):
    fits_in_thread: ClassVar[bool] = True

    size: Size = 100
    window: Size = 5
    min_count: Count = 10
    epochs: Size = 20

    @property
    def width(self) -> int:
        return self.size

    def fit(self, data: Examples) -> None:
        # gensim reads a file twice as fast as a list. This one has no name on the disk, so no
        # other user can open it and even a kill leaves no post behind.
        with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
            file.writelines(" ".join(text) + "\n" for text in self.words(data) if text)
            model = self._train(file, data.progress)
        self.vocabulary: list[str] = list(model.wv.index_to_key)
        self.word_vectors: Floats = model.wv.vectors
        self.output_vectors: Floats = model.syn1neg
        self.frequencies: Ints = model.wv.expandos["count"].astype(np.int64)
        # The chance of keeping each word, as a bound on a random 32-bit number.
        self.keep_below: Ints = model.wv.expandos["sample_int"].astype(np.uint32)

    def encode(self, source: Texts) -> Floats:
        words, tables = self.words(source), self._tables
        numbers = words.lookup(self._numbers)
        known = numbers[numbers >= 0]
        starts = words.starts - np.searchsorted(np.flatnonzero(numbers < 0), words.starts)
        vectors = np.zeros((len(starts) - 1, self.size), np.float32)
        infer = _inference(_padded_width(self.size))

        def work(rows: slice) -> None:
            bounds = starts[rows.start : rows.stop + 1]
            infer(known, bounds, *tables, self.window, self.epochs, vectors[rows])

        in_chunks(work, len(vectors), progress_in(source), "embedding")
        return vectors

    def _train(self, file: IO[str], progress: Progress) -> Any:
        from gensim.models.doc2vec import Doc2Vec

        model = Doc2Vec(
            vector_size=self.size,
            window=self.window,
            min_count=self.min_count,
            negative=_NEGATIVES,
            workers=1,  # With more, the result would depend on how they were scheduled.
        )
        path = f"/dev/fd/{file.fileno()}"
        file.seek(0)
        model.build_vocab(corpus_file=path)
        if not len(model.wv):
            raise ValueError(f"no word occurs min_count = {self.min_count} times in the corpus")
        rates = np.linspace(_FIRST_RATE, _LAST_RATE, self.epochs + 1)
        # An epoch at a time, so that it shows progress and can be stopped.
        for epoch in progress(range(self.epochs), f"doc2vec {self.size}"):
            file.seek(0)  # On macOS, whoever opens the path shares this position.
            model.train(
                corpus_file=path,
                total_examples=model.corpus_count,
                total_words=model.corpus_total_words,
                epochs=1,
                start_alpha=rates[epoch],
                end_alpha=rates[epoch + 1],
            )
        return model

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Ints, Ints]:
        # Negatives are drawn in proportion to frequency ** 0.75, by one look-up in `noise`.
        shares = np.cumsum(self.frequencies**0.75)
        slots = max(_NOISE_TABLE, 1 << (8 * len(shares)).bit_length())
        noise = np.searchsorted(shares / shares[-1], (np.arange(slots) + 0.5) / slots)
        noise = noise.astype(np.uint16 if len(shares) < 1 << 16 else np.uint32)
        inputs, outputs = _padded(self.word_vectors), _padded(self.output_vectors)
        return inputs, outputs, np.array(self.keep_below), noise


@cache
def _inference(padded_size: int) -> Callable[..., None]:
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
        targets = np.empty((longest, 1 + _NEGATIVES), np.uint64)
        windows = np.empty((longest, 2), np.uint64)
        sums, vector = _aligned((longest + 1) * padded_size), _aligned(padded_size)
        for text in range(len(vectors)):
            own = words[bounds[text] : bounds[text + 1]]
            if not len(own):
                continue
            seed = u64(0)
            for word in own:
                seed = _next_seed((seed ^ seed >> u64(32)) + u64(word))
            for i in range(size):
                seed = _next_seed(seed)
                vector[i] = (_below(seed, 1 << 24) / (1 << 24) - 0.5) / size
            for epoch in range(epochs):
                seed, count = _draw(seed, own, keep_below, noise, window, width, targets, windows)
                # With running sums of the word vectors, any window's is a difference of two.
                for at in range(count):
                    row, word = u64(at) * width, targets[at, 0]
                    for i in range(width):
                        sums[row + width + i] = sums[row + i] + inputs[word + i]
                rate = f32(_FIRST_RATE - (_FIRST_RATE - _LAST_RATE) * epoch / max(epochs - 1, 1))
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
                    scale = f32(_STEPS_A_UNIT) / f32(np.int32(windows[at, 1] - windows[at, 0]))
                    g0 = _error(_WORD_ERROR, d0 * scale) * rate
                    g1 = _error(_NOISE_ERROR, d1 * scale) * rate
                    g2 = _error(_NOISE_ERROR, d2 * scale) * rate
                    g3 = _error(_NOISE_ERROR, d3 * scale) * rate
                    g4 = _error(_NOISE_ERROR, d4 * scale) * rate
                    g5 = _error(_NOISE_ERROR, d5 * scale) * rate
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


def _padded(matrix: Floats) -> Floats:
    """A flat copy whose rows start on cache lines, with one more row, of zeros."""
    width = _padded_width(matrix.shape[1])
    flat = _aligned((len(matrix) + 1) * width)
    flat.reshape(-1, width)[:-1, : matrix.shape[1]] = matrix
    return flat


def _padded_width(size: int) -> int:
    return math.ceil(size / _LANES) * _LANES


@compiled
def _aligned(size: int) -> Floats:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + _LANES, np.float32)
    skip = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[skip : skip + size]


@inlined
def _next_seed(seed: Any) -> Any:
    """Knuth's 64-bit linear congruential generator. Its high half is what is random."""
    return seed * u64(6364136223846793005) + u64(1442695040888963407)


@inlined
def _below(seed: Any, limit: int) -> Any:
    """A random integer below `limit`, from the seed's high half."""
    return (seed >> u64(32)) * u64(limit) >> u64(32)


@inlined
def _error(table: Floats, steps: Any) -> Any:
    """Look a dot product up. Past the limit, it lands on the zero at either end of the table."""
    place = steps + f32(_STEPS / 2 + 1)
    place = min(max(place, f32(0)), f32(_STEPS + 1))
    return table[u64(np.int32(place))]


@inlined
def _draw(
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
        seed = _next_seed(seed)
        targets[u64(count), 0] = word
        count += seed >> u64(32) <= keep_below[u64(word)]
    for at in range(count):
        target = targets[at, 0]
        targets[at, 0] = target * width
        for i in range(1, 1 + _NEGATIVES):
            seed = _next_seed(seed)
            drawn = u64(noise[_below(seed, len(noise))])
            targets[at, i] = (zeros if drawn == target else drawn) * width
        seed = _next_seed(seed)
        reach: Any = window - np.int64(_below(seed, window))
        windows[at, 0], windows[at, 1] = max(at - reach, 0), min(at + reach + 1, count)
    return seed, count
