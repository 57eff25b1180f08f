"""Finding one person under two names. Releases repeat the subjects of earlier years."""

from array import array
from typing import NamedTuple

import numpy as np
import xxhash
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from erisk_client.data.corpus import Corpus
from erisk_client.model.arrays import Bools, Ints, Sparse
from erisk_client.terminal import note

_SHORTEST_TEXT = 20  # Characters. Anyone may write "Thanks!".
_LEAST_SHARED = 150  # Characters.
_MOST_HOLDERS = 8  # A text that more subjects have is a bot's or a form's.
_HASHED = 200  # Characters of a text.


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
