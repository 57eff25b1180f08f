"""Doc2vec (PV-DM): the words are learned once, and each writing is then embedded alone."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from erisk_client.features.cleaning import ReadsWords, Words
from erisk_client.features.pvdm import inference, learning, sampling
from erisk_client.model.arrays import Floats, Ints, in_chunks
from erisk_client.model.feature import Vectors
from erisk_client.model.inputs import Examples, Texts, progress_in
from erisk_client.model.part import Count, Size

_NOISE_TABLE = 1 << 16
_FREQUENT = 0.001  # A word with more than this share of the corpus is often skipped.
_TEXTS_AT_ONCE = 256  # These share a learning rate.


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
        words = self.words(data)
        self._choose_vocabulary(words)
        known, starts = self._known(words)
        chance = np.random.default_rng(0)

        def small_vectors(rows: int) -> Floats:
            vectors = chance.random((rows, self.size), np.float32)
            vectors -= 0.5
            vectors *= 2 / self.size
            return vectors

        inputs = sampling.padded(small_vectors(len(self.vocabulary)))
        outputs, documents = sampling.aligned(len(inputs)), small_vectors(len(words))
        tables = inputs, outputs, self.keep_below, self._noise()
        learn = learning.kernel(sampling.padded_width(self.size))
        firsts = list(range(0, len(words), _TEXTS_AT_ONCE)) * self.epochs
        rates = np.linspace(sampling.FIRST_RATE, sampling.LAST_RATE, len(firsts), endpoint=False)
        # On one core, since with more the result would depend on how they were scheduled.
        for step in data.progress(range(len(firsts)), f"doc2vec {self.size}"):
            first, last = firsts[step], firsts[step] + _TEXTS_AT_ONCE
            bounds, seed = starts[first : last + 1], chance.integers(1 << 63)
            learn(known, bounds, *tables, self.window, rates[step], seed, documents[first:last])
        self.word_vectors: Floats = sampling.unpadded(inputs, self.size)
        self.output_vectors: Floats = sampling.unpadded(outputs, self.size)

    def encode(self, source: Texts) -> Floats:
        known, starts = self._known(self.words(source))
        tables = self._tables
        vectors = np.zeros((len(starts) - 1, self.size), np.float32)
        infer = inference.kernel(sampling.padded_width(self.size))

        def work(rows: slice) -> None:
            bounds = starts[rows.start : rows.stop + 1]
            infer(known, bounds, *tables, self.window, self.epochs, vectors[rows])

        in_chunks(work, len(vectors), progress_in(source), "embedding")
        return vectors

    def _choose_vocabulary(self, words: Words) -> None:
        counts = np.bincount(words.ids, minlength=len(words.distinct))
        kept = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= self.min_count)]
        if not len(kept):
            raise ValueError(f"no word occurs min_count = {self.min_count} times in the corpus")
        self.vocabulary: list[str] = [words.distinct[i] for i in kept]
        self.frequencies: Ints = counts[kept]
        # word2vec's chance of keeping a word, as a bound on a random 32-bit number.
        rarity = _FREQUENT * self.frequencies.sum() / self.frequencies
        chances = np.minimum(np.sqrt(rarity) + rarity, 1)
        self.keep_below: Ints = (chances * (2**32 - 1)).astype(np.uint32)

    def _known(self, words: Words) -> tuple[Ints, Ints]:
        """The numbers of the words that are in the vocabulary, and where each text starts."""
        numbers = words.lookup(self._numbers)
        unknown = np.flatnonzero(numbers < 0)
        return numbers[numbers >= 0], words.starts - np.searchsorted(unknown, words.starts)

    def _noise(self) -> Ints:
        """Negatives are drawn in proportion to frequency ** 0.75, by one look-up in this."""
        shares = np.cumsum(self.frequencies**0.75)
        slots = max(_NOISE_TABLE, 1 << (8 * len(shares)).bit_length())
        noise = np.searchsorted(shares / shares[-1], (np.arange(slots) + 0.5) / slots)
        return noise.astype(np.uint16 if len(shares) < 1 << 16 else np.uint32)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.vocabulary)}

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Ints, Ints]:
        inputs, outputs = sampling.padded(self.word_vectors), sampling.padded(self.output_vectors)
        return inputs, outputs, np.array(self.keep_below), self._noise()
