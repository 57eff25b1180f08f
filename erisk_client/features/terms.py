"""Counting word and character n-grams. A term is known by a 64-bit hash of its characters."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, identity, vstack

from erisk_client.features.cleaning import ReadsWords, Words
from erisk_client.model.arrays import (
    Floats,
    Ints,
    Progress,
    Sparse,
    compiled,
    offsets,
    on_all_cores,
    unwatched,
)
from erisk_client.model.inputs import Examples
from erisk_client.model.part import Count


@dataclass(frozen=True)
class Counts:
    """Each text is a run of units, such as words, and each unit stands for a few terms."""

    units: Ints
    firsts: Ints
    ends: Ints
    """Where each text's run starts and ends in `units`."""
    spread: Sparse
    """Units × terms, with an entry for each occurrence."""

    def __getitem__(self, rows: Ints) -> "Counts":
        return replace(self, firsts=self.firsts[rows], ends=self.ends[rows])

    def summed(self, spans: Sparse) -> Sparse:
        """The term counts of the texts that each row of `spans` marks."""
        width = self.spread.shape[1]
        texts = self.units, self.firsts, self.ends
        spread = self.spread.indptr, self.spread.indices
        arrays = _summed(spans.indptr, spans.indices, *texts, *spread, width)
        return csr_matrix(arrays, (spans.shape[0], width))


@compiled
def _summed(
    spans: Ints,
    texts: Ints,
    units: Ints,
    firsts: Ints,
    ends: Ints,
    spread: Ints,
    terms: Ints,
    width: int,
) -> tuple[Ints, Ints, Ints]:
    """A span that extends the one before it, as a longer prefix does, costs only its new texts."""
    totals, met, distinct = np.zeros(width, np.int32), np.empty(width + 1, np.int32), 0
    counts, columns = np.empty(width, np.int32), np.empty(width, np.int32)
    bounds = np.zeros(len(spans), np.int64)
    before = texts[:0]
    for row in range(len(spans) - 1):
        own = texts[spans[row] : spans[row + 1]]
        if not np.array_equal(own[: len(before)], before):
            totals[met[:distinct]] = 0
            distinct, before = 0, texts[:0]
        for text in own[len(before) :]:
            for unit in units[firsts[text] : ends[text]]:
                for entry in range(spread[unit], spread[unit + 1]):
                    term = terms[entry]
                    met[distinct] = term
                    distinct += totals[term] == 0
                    totals[term] += 1
        before, start = own, bounds[row]
        bounds[row + 1] = start + distinct
        if start + distinct > len(counts):
            counts, columns = np.append(counts, counts), np.append(columns, columns)
        for i in range(distinct):
            counts[start + i], columns[start + i] = totals[met[i]], met[i]
    return counts[: bounds[-1]], columns[: bounds[-1]], bounds


Keys = NDArray[np.uint64]
Order = Annotated[int, Meta(ge=1, le=8)]
Share = Annotated[float, Meta(ge=0, le=1)]

_WORDS_AT_ONCE = 500_000  # Bounds the memory that a training corpus needs.
_PRIME = np.uint64(0x9E3779B97F4A7C15)


class _Occurrences(NamedTuple):
    """Terms grouped into units: a word of a text or, for characters, a distinct word."""

    units: Ints
    """For every word of every text, its unit."""
    starts: Ints
    keys: Keys


class Terms(ReadsWords):
    """A vocabulary, chosen as scikit-learn's would be with one document a subject."""

    analyzer: Literal["word", "char"] = "word"
    ngrams: tuple[Order, Order] = (1, 1)
    min_df: Count | Share = 1
    max_df: Count | Share = 1.0
    max_terms: Count = 200_000

    def __post_init__(self) -> None:
        if self.ngrams[0] > self.ngrams[1]:
            raise ValueError("ngrams must be [shortest, longest]")

    def fit(self, data: Examples) -> None:
        self.fit_documents(self.words(data), data.starts, data.progress)

    def fit_documents(self, words: Words, starts: Ints, progress: Progress = unwatched) -> None:
        """Document i, which is a subject, is the texts from `starts[i]` to `starts[i + 1]`."""
        keys, subjects_with = self._subjects_with_each_term(words, starts, progress)
        fewest, most = (_subjects(bound, len(starts) - 1) for bound in (self.min_df, self.max_df))
        allowed = np.flatnonzero((subjects_with >= fewest) & (subjects_with <= most))
        commonest_first = allowed[np.argsort(-subjects_with[allowed], kind="stable")]
        kept = np.sort(commonest_first[: self.max_terms])
        if not len(kept):
            raise ValueError("the corpus has no term between min_df and max_df")
        self.keys: Keys = keys[kept]
        self.subjects_with: Ints = subjects_with[kept].astype(np.int64)

    def inverse_frequencies(self, subjects: int) -> Floats:
        """Each term's idf, smoothed as scikit-learn smooths it."""
        return np.asarray(1 + np.log((1 + subjects) / (1 + self.subjects_with)))

    def count(self, words: Words) -> Sparse:
        """Texts × terms."""
        if len(words.ids) <= _WORDS_AT_ONCE:
            return self._count(words)
        chunks = (words[np.arange(*group)] for group in _groups(words.starts))
        return vstack([self._count(chunk) for chunk in chunks], "csr")

    def compact_counts(self, words: Words, progress: Progress) -> Counts:
        """The same for a whole corpus."""
        if self.analyzer == "char" or self.ngrams == (1, 1):
            units, spread = self.spread(words)
            return Counts(units, words.starts[:-1], words.starts[1:], spread)

        def terms_in(group: tuple[int, int]) -> tuple[Ints, Ints]:
            chunk = words[np.arange(*group)]
            _, spread = self.spread(chunk)
            return spread.indices, spread.indptr[chunk.starts]

        # Room for every n-gram. What is never written to takes no memory.
        terms = np.empty(len(words.ids) * (self.ngrams[1] - self.ngrams[0] + 1), np.int32)
        starts, groups = np.zeros_like(words.starts), _groups(words.starts)
        found = on_all_cores(terms_in, groups, progress, "counting terms")
        for (first, last), (own, bounds) in zip(groups, found, strict=True):
            starts[first : last + 1] = starts[first] + bounds
            terms[starts[first] : starts[last]] = own
        return Counts(
            terms[: starts[-1]], starts[:-1], starts[1:], identity(len(self.keys), np.int32, "csr")
        )

    def spread(self, words: Words) -> tuple[Ints, Sparse]:
        """Every word's unit, and units × terms: the terms that the word holds or starts."""
        found = self._occurrences(words)
        columns, starts = _known(found.keys, found.starts, self.keys)
        return found.units, _marks(columns, starts, len(self.keys))

    def _subjects_with_each_term(
        self, words: Words, starts: Ints, progress: Progress
    ) -> tuple[Keys, Floats]:
        """Every term of the corpus, and how many subjects use it."""

        def in_group(group: tuple[int, int]) -> tuple[Keys, Ints]:
            first, last = group
            bounds = starts[first : last + 1]
            chunk = words[np.arange(bounds[0], bounds[-1])]
            found = self._occurrences(chunk)
            distinct, columns = np.unique(found.keys, return_inverse=True)
            terms_by_unit = _marks(columns, found.starts, len(distinct))
            first_words = chunk.starts[bounds - bounds[0]]
            units_by_subject = _marks(found.units, first_words, terms_by_unit.shape[0])
            terms_by_subject = units_by_subject @ terms_by_unit
            return distinct, np.bincount(terms_by_subject.indices, minlength=len(distinct))

        found = on_all_cores(in_group, _groups(words.starts[starts]), progress, "finding terms")
        keys, users = zip(*found, strict=True)
        distinct, columns = np.unique(np.concatenate(keys), return_inverse=True)
        return distinct, np.bincount(columns, np.concatenate(users)).astype(float)

    def _count(self, words: Words) -> Sparse:
        units, spread = self.spread(words)
        return _marks(units, words.starts, spread.shape[0]) @ spread

    def _occurrences(self, words: Words) -> _Occurrences:
        padded = "".join([f" {word} " for word in words.distinct])
        codes = np.frombuffer(padded.encode("utf-32-le"), np.uint32).astype(np.uint64)
        bounds = offsets(np.fromiter(map(len, words.distinct), int, len(words.distinct)) + 2)
        if self.analyzer == "char":
            places, keys = _grams(codes, bounds, *self.ngrams, True)
            return _Occurrences(words.ids, places[bounds], keys)
        # A gram longer than its word is the whole word.
        _, whole = _grams(codes, bounds, len(codes), len(codes), True)
        if self.ngrams == (1, 1):
            return _Occurrences(words.ids, np.arange(len(whole) + 1), whole)
        places, keys = _grams(whole[words.ids], words.starts, *self.ngrams, False)
        return _Occurrences(np.arange(len(words.ids)), places, keys)


def _subjects(bound: int | float, subjects: int) -> float:
    """An integer counts subjects, and a float is a share of them."""
    return bound * subjects if isinstance(bound, float) else bound


def _groups(starts: Ints) -> list[tuple[int, int]]:
    """Consecutive rows with about `_WORDS_AT_ONCE` words between them."""
    cuts = np.searchsorted(starts, np.arange(_WORDS_AT_ONCE, starts[-1], _WORDS_AT_ONCE))
    return list(pairwise(np.unique([0, *cuts, len(starts) - 1]).tolist()))


def _marks(columns: Ints, starts: Ints, width: int) -> Sparse:
    """A matrix whose row i has a 1 for each of `columns[starts[i] : starts[i + 1]]`."""
    return csr_matrix((np.ones(len(columns), np.int32), columns, starts), (len(starts) - 1, width))


@compiled
def _grams(items: Keys, bounds: Ints, low: int, high: int, short: bool) -> tuple[Ints, Keys]:
    """The hashes of the n-grams inside each run of items, and where each item's own start.

    With `short`, a run of fewer than `low` items counts as one gram, as in `char_wb`.
    """
    keys = np.empty(len(items) * (high - low + 1), np.uint64)
    places = np.zeros(len(items) + 1, np.int64)
    made = 0
    for run in range(len(bounds) - 1):
        start, end = bounds[run], bounds[run + 1]
        shortest = min(low, end - start) if short else low
        for first in range(start, end):
            if first + shortest <= end:
                key = _PRIME
                for last in range(first, min(first + high, end)):
                    key = (key ^ items[last]) * _PRIME
                    key ^= key >> np.uint64(29)
                    if last - first + 1 >= shortest:
                        keys[made] = key
                        made += 1
            places[first + 1] = made
    return places, keys[:made]


@compiled
def _known(keys: Keys, starts: Ints, vocabulary: Keys) -> tuple[Ints, Ints]:
    """The columns of the keys that are in the sorted vocabulary, with their units' new starts."""
    columns = np.empty(len(keys), np.int32)
    new_starts = np.zeros(len(starts), np.int64)
    size, made = len(vocabulary), 0
    for unit in range(len(starts) - 1):
        for key in keys[starts[unit] : starts[unit + 1]]:
            at, left = 0, size
            while left > 1:  # Without a branch to mispredict, this beats np.searchsorted.
                half = left >> 1
                at += half * (vocabulary[at + half] <= key)
                left -= half
            columns[made] = at
            made += vocabulary[at] == key
        new_starts[unit + 1] = made
    return columns[:made], new_starts
