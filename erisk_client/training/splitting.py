"""Holding subjects out. Releases repeat earlier subjects, and one person must never be split."""

from array import array
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError
from erisk_client.model.arrays import Bools, Ints, Sparse
from erisk_client.terminal import note

_SHORTEST_TEXT = 20  # Characters. Anyone may write "Thanks!".
_LEAST_SHARED = 150  # Characters.
_MOST_HOLDERS = 8  # A text that more subjects have is a bot's or a form's.
_HASHED = 200  # Characters of a text.


@dataclass(frozen=True)
class Splitting:
    """How subjects are held out: in each of the `folds` in turn, or one share for `validation`."""

    folds: int | None = None
    validation: float | None = None
    people: Ints | None = None
    """A number for each subject. Those who share one are never split."""

    def __post_init__(self) -> None:
        if self.folds is not None and self.validation is not None:
            raise InputError("give folds or a share for validation, not both")
        if self.folds is not None and self.folds < 2:
            raise InputError("cross-validation takes 2 folds or more")
        if self.validation is not None and not 0 < self.validation < 1:
            raise InputError(f"validation is a share such as 0.25, not {self.validation:g}")

    def __str__(self) -> str:
        return f"{self.validation:g} held out" if self.validation else f"{self.folds or 5} folds"

    @property
    def is_given(self) -> bool:
        """Whether the user has asked for it. Every run is then cross-validated."""
        return bool(self.folds or self.validation)

    def of(self, labels: Bools) -> list[tuple[Ints, Ints]]:
        """For each split, the positions of the subjects who are kept and who are held out."""
        from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit

        people = np.arange(len(labels)) if self.people is None else self.people
        positive = np.bincount(people, labels) > 0
        rarest = int(np.bincount(positive, minlength=2).min())
        if rarest < 3:
            raise InputError(
                f"cross-validation needs 3 subjects of each class, and one has {rarest}; "
                "a line-up with no aim and no stacked ensemble, such as quick, needs none"
            )
        if self.validation is None:
            splitter = StratifiedKFold(min(self.folds or 5, rarest), shuffle=True, random_state=0)
        elif min(self.validation, 1 - self.validation) * rarest < 2:
            raise InputError(
                f"validation {self.validation:g} leaves fewer than 2 of a class's {rarest} subjects"
                " on one side"
            )
        else:
            splitter = StratifiedShuffleSplit(1, test_size=self.validation, random_state=0)
        is_held = [np.isin(people, held) for _, held in splitter.split(positive, positive)]
        return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in is_held]

    def scored(self, labels: Bools) -> Ints:
        """The positions of the subjects who get out-of-fold scores."""
        return self.of(labels)[0][1] if self.validation else np.arange(len(labels))


class TextHashes(NamedTuple):
    """An entry for each writing. It holds no text and no name."""

    hashes: Ints
    sizes: Ints
    subjects: Ints
    """Positions among the corpus's sorted subjects."""

    @classmethod
    def of(cls, corpus: Corpus) -> "TextHashes":
        hashes, sizes, subjects = array("Q"), array("I"), array("I")
        histories = corpus.without_threads().histories
        for position, subject in enumerate(corpus.subjects):
            for writing in histories[subject]:
                text = writing.text.strip() or writing.title.strip()
                if len(text) >= _SHORTEST_TEXT:
                    letters = "".join(text[: 2 * _HASHED].lower().split())[:_HASHED]
                    hashes.append(xxhash.xxh3_64_intdigest(letters.encode(errors="replace")))
                    sizes.append(len(text))
                    subjects.append(position)
        return cls(np.asarray(hashes), np.asarray(sizes), np.asarray(subjects))


def people_in(corpus: Corpus, texts: TextHashes) -> Ints:
    """A number for each subject, which is the same for those who are one person."""
    subjects = corpus.subjects
    pairs = _same_people(texts, texts)
    links = csr_matrix((np.ones(len(pairs[0])), pairs), (len(subjects), len(subjects)))
    count, people = connected_components(links, directed=False)
    if count < len(subjects):
        note(
            f"{len(subjects) - count:,} subjects mostly repeat another's writings, such as"
            f" {_a_pair(subjects, pairs, pairs[0] != pairs[1])}. Folds keep them together"
        )
        labels = np.array([corpus.labels[subject] for subject in subjects])
        if (disagree := labels[pairs[0]] != labels[pairs[1]]).any():
            note(
                f"Their labels disagree for {len(set(people[pairs[0][disagree]])):,} people, such"
                f" as {_a_pair(subjects, pairs, disagree)}. Each subject keeps its own label"
            )
    return np.asarray(people)


def count_seen(corpus: Corpus, trained_on: TextHashes) -> int:
    """How many of the corpus's subjects are people whom the models were trained on."""
    return len(set(_same_people(TextHashes.of(corpus), trained_on)[0].tolist()))


def _same_people(ours: TextHashes, theirs: TextHashes) -> tuple[Ints, Ints]:
    """The pairs of subjects that share over half of what the one with less has written."""
    distinct, first, columns = np.unique(
        np.concatenate([ours.hashes, theirs.hashes]), return_index=True, return_inverse=True
    )
    sizes = np.concatenate([ours.sizes, theirs.sizes])[first].astype(float)
    left = _holders(ours.subjects, columns[: len(ours.hashes)], len(distinct))
    right = _holders(theirs.subjects, columns[len(ours.hashes) :], len(distinct))
    telling = np.maximum(left.getnnz(axis=0), right.getnnz(axis=0)) <= _MOST_HOLDERS
    left, right, sizes = left[:, telling], right[:, telling], sizes[telling]
    shared = (left.multiply(sizes).tocsr() @ right.T).tocoo()
    smaller = np.minimum((left @ sizes)[shared.row], (right @ sizes)[shared.col])
    same = (shared.data > smaller / 2) & (shared.data >= _LEAST_SHARED)
    return shared.row[same], shared.col[same]


def _holders(subjects: Ints, columns: Ints, texts: int) -> Sparse:
    """Subjects × texts, with a 1 where a subject has a text."""
    shape = int(subjects.max(initial=0)) + 1, texts
    return csr_matrix((np.ones(len(columns)), (subjects, columns)), shape).sign()


def _a_pair(subjects: list[str], pairs: tuple[Ints, Ints], among: Bools) -> str:
    first = int(among.argmax())
    return f"{subjects[pairs[0][first]]} and {subjects[pairs[1][first]]}"
