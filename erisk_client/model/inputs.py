"""What a part is handed: a round's batch, or the examples to learn from."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from erisk_client.data.corpus import Corpus
from erisk_client.data.text import Text, text_of
from erisk_client.data.writing import Writing
from erisk_client.errors import ContractError
from erisk_client.model.arrays import (
    Bools,
    Floats,
    Ints,
    Progress,
    Sparse,
    offsets,
    ranges,
    unwatched,
)
from erisk_client.model.history import Histories, SubjectHistory
from erisk_client.model.part import Memory
from erisk_client.model.tally import Tally


@dataclass
class Batch:
    """One new writing from each subject who wrote in this round. Everything has a row for each.

    Attributes:
        writings: As received, with dates. Under the discussions protocol, each has its `thread`.
        texts: Title and text joined, or whose words the line-up's `text` chooses; not cleaned.
        read: How many writings each subject has had, this one included.
        ids: A number for each subject, which stays the same throughout a campaign.
        histories: Each subject's writings so far, if the class sets `reads_history = True`.
        last_scores: With `reads_history`, the score that each last had from this scorer, or NaN.
        memory: A dict of JSON values for each subject, which is stored when it changes.
        progress: Wrap a long loop in it, as in `for rows in batch.progress(chunks, "scoring")`.
            `erisk status` then shows how far it has got, and a signal can stop it.

    `batch[name]` is this round's result of a feature or scorer that this one reads.

    Example:
        def step(self, batch, state):
            return batch["cheap"] * [len(text) > 20 for text in batch.texts]
    """

    writings: Sequence[Writing]
    texts: Sequence[str]
    read: Ints
    ids: Ints
    tally: Tally = field(default_factory=Tally)
    """The running term counts of the part being stepped."""
    results: dict[str, Any] = field(default_factory=dict)
    progress: Progress = field(default=unwatched)
    last_scores: Floats = field(default_factory=lambda: np.empty(0))
    usage: Counter[str] = field(default_factory=Counter)
    text: Text = "own"
    cache: None = None
    """A campaign reads each writing once."""
    all_histories: Histories | None = None
    memory_of: Callable[[int], Memory] = field(default=lambda subject: {})

    def __getitem__(self, name: str) -> Any:
        if name not in self.results:
            raise ContractError(
                "asked for a result that it is not handed: in the line-up, "
                'name a scorer in `reads = ["name"]`, or a feature in `feature = "name"`'
            )
        return self.results[name]

    def __len__(self) -> int:
        return len(self.writings)

    @cached_property
    def histories(self) -> list[SubjectHistory]:
        if self.all_histories is None:
            raise ContractError(
                "read batch.histories, for which its class needs reads_history = True"
            )
        subjects = zip(self.writings, self.read.tolist(), strict=True)
        return [self.all_histories.of(w.subject, read, self.text) for w, read in subjects]

    @cached_property
    def memory(self) -> list[Memory]:
        return [self.memory_of(subject) for subject in self.ids.tolist()]

    def count(self, what: str, number: int = 1) -> None:
        """Add to a figure that `erisk timings` shows for this part, such as "calls"."""
        self.usage[what] += int(number)

    def only(self, rows: Ints) -> "Batch":
        """The subjects of these rows."""

        def taken(values: Any) -> Any:
            return [values[row] for row in rows] if isinstance(values, list) else values[rows]

        return replace(
            self,
            writings=taken(self.writings),
            texts=taken(self.texts),
            read=self.read[rows],
            ids=self.ids[rows],
            results={name: taken(result) for name, result in self.results.items()},
        )


@dataclass
class Examples:
    """A labelled corpus, as `fit` is handed it: one row a writing, subject after subject.

    Attributes:
        labels, lengths: For each subject, its label and its number of writings.
        histories: Each subject's texts, in the same order.
        texts, writings: All of those in one list, as text and as `Writing`s with dates and threads.
        read: For each of those, its number among its subject's writings, from 1.
        corpus: The `Corpus` itself.
        progress: Wrap a long loop in it, as in `for epoch in data.progress(range(9), "epochs")`.

    `data[name]` is what the feature of that name made of each writing.

    Example:
        def fit(self, data):
            documents = [" ".join(texts) for texts in data.histories]
            self.model = make_pipeline(TfidfVectorizer(), LogisticRegression())
            self.model.fit(documents, data.labels)
    """

    corpus: Corpus
    text: Text = "own"
    encoded: dict[str, Any] = field(default_factory=dict)
    progress: Progress = field(default=unwatched)
    cache: Path | None = None
    """An owner's folder, in which a costly feature may keep its work for the next training."""

    def __getitem__(self, name: str) -> Any:
        return self.encoded[name]

    @cached_property
    def labels(self) -> Bools:
        return np.array([self.corpus.labels[s] for s in self.corpus.subjects], bool)

    @cached_property
    def lengths(self) -> Ints:
        return np.array([len(self.corpus.histories[s]) for s in self.corpus.subjects])

    @cached_property
    def starts(self) -> Ints:
        """Each subject's first row, and then the number of rows."""
        return offsets(self.lengths)

    @property
    def read(self) -> Ints:
        return ranges(np.ones_like(self.lengths), self.lengths)

    @cached_property
    def texts(self) -> list[str]:
        histories = (self.corpus.histories[subject] for subject in self.corpus.subjects)
        return [text_of(writing, self.text) for history in histories for writing in history]

    @cached_property
    def writings(self) -> list[Writing]:
        histories = self.corpus.histories
        return [writing for subject in self.corpus.subjects for writing in histories[subject]]

    @property
    def histories(self) -> Iterator[list[str]]:
        return (self.texts[start:end] for start, end in pairwise(self.starts))

    def release_texts(self) -> None:
        """Free their memory. They are unpacked again if they are asked for."""
        vars(self).pop("texts", None)
        vars(self).pop("writings", None)

    def seen_with(self, text: Text, stand_ins: Mapping[str, str]) -> "Examples":
        """As a part sees them whose `text` may not be the line-up's."""
        if text == self.text:
            return self
        supplied = {name: self.encoded[supplier] for name, supplier in stand_ins.items()}
        return replace(self, text=text, encoded=self.encoded | supplied)

    def subset(self, chosen: Ints, names: list[str]) -> "Examples":
        """The subjects at these ascending positions, with only the features named."""
        subjects = self.corpus.subjects
        rows = ranges(self.starts[chosen], self.lengths[chosen])
        encoded = {name: self.encoded[name][rows] for name in names}
        corpus = self.corpus.subset(subjects[position] for position in chosen)
        return Examples(corpus, self.text, encoded, self.progress)

    def spans(self, subjects: Ints | None = None, read: Ints | None = None) -> Sparse:
        """A row for each subject that marks its writings, or only the first `read` of them."""
        starts = self.starts[:-1] if subjects is None else self.starts[subjects]
        lengths = self.lengths if read is None else read
        ones, columns = np.ones(lengths.sum(), np.int32), ranges(starts, lengths)
        return csr_matrix((ones, columns, offsets(lengths)), shape=(len(starts), self.starts[-1]))


Texts = Batch | Examples
"""Writings, and what features made of them: a round's batch or a training corpus."""


def progress_in(source: Texts | None) -> Progress:
    """For work that is long on a training corpus, but too short to report on in a round."""
    return source.progress if isinstance(source, Examples) else unwatched


def prefixes(lengths: Ints) -> tuple[Ints, Ints]:
    """(subject, writings read) for each subject's first 1, 2, 4, … writings, and for all."""
    powers = 2 ** np.arange(int(lengths.max()).bit_length() + 1)
    # Up to the first power that reaches a subject's length, which is then cut to that length.
    subjects, power = np.nonzero(powers < 2 * lengths[:, None])
    return subjects, np.minimum(powers[power], lengths[subjects])
