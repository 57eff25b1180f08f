"""A classifier on a subject's latest writings only (Vogt, Leser and Akbik 2021)."""

from dataclasses import field
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, diags
from scipy.special import expit

from erisk_client.features.terms import Terms
from erisk_client.features.tfidf import row_sums
from erisk_client.model.arrays import Floats, Ints, Sparse, offsets, ranges
from erisk_client.model.inputs import Batch, Examples, Texts, prefixes
from erisk_client.model.part import InitialState, Size, State
from erisk_client.model.scorer import Explanation, Scorer
from erisk_client.scorers.estimators import fit_estimator


class Window(Terms, Scorer):
    """Logistic regression on the last `size` writings.

    Each writing is a tf-idf vector of length 1, and a window is their sum over the root of their
    number. That is linear, so the state is one number a writing and the terms need not be kept.
    """

    probability = True

    size: Size = 50
    params: dict[str, Any] = field(default_factory=dict)

    def fit(self, data: Examples) -> None:
        super().fit(data)
        self.idfs: Floats = self.inverse_frequencies(len(data.lengths))
        subjects, read = self._ends(data.lengths)
        held = np.minimum(read, self.size)
        writings = ranges(data.starts[subjects] + read - held, held)
        shares = np.repeat(held**-0.5, held)
        windows = csr_matrix((shares, writings, offsets(held)), (len(read), data.starts[-1]))
        counts = self.count(self.words(data))
        vectors = diags(self._scales(counts)) @ counts @ diags(self.idfs)
        rows = windows @ vectors
        rows.sort_indices()
        fitted = fit_estimator("logistic", self.params, rows, data.labels[subjects], subjects)
        self.weights: Floats = fitted.coef_[0] * self.idfs
        self.bias = float(fitted.intercept_[0])

    def initial_state(self) -> InitialState:
        return {"recent": np.zeros(self.size)}

    def step(self, batch: Batch, state: State) -> Floats:
        counts, recent = self.count(self.words(batch)), state["recent"]
        counts.sort_indices()  # Their order would otherwise depend on who else is in the round.
        worth = counts @ self.weights * self._scales(counts)
        recent[np.arange(len(batch)), batch.read % self.size] = worth
        held = np.minimum(batch.read, self.size)
        return np.asarray(expit(recent.sum(axis=1) / np.sqrt(held) + self.bias))

    def explain(self, history: Texts) -> Explanation:
        words = self.words(history)
        scales = self._scales(self.count(words)) / np.sqrt(np.clip(len(words), 1, self.size))
        scales[: -self.size] = 0
        units, spread = self.spread(words)
        shares = (spread @ self.weights)[units] * np.repeat(scales, np.diff(words.starts))
        return Explanation.of(words, shares, self.bias, "logistic")

    def _scales(self, counts: Sparse) -> Floats:
        """What brings each writing's tf-idf vector to length 1."""
        squares = (counts.data * self.idfs[counts.indices]) ** 2
        return np.asarray(1 / np.sqrt(row_sums(counts, squares).clip(1)))

    def _ends(self, lengths: Ints) -> tuple[Ints, Ints]:
        """(subject, writings read) for the windows to learn from, which cover every writing."""
        early = np.column_stack(prefixes(np.minimum(lengths, self.size)))
        later = [
            (subject, read)
            for subject, length in enumerate(lengths)
            for read in range(length, self.size, -self.size)
        ]
        ends = np.array([*early, *later])
        return ends[:, 0], ends[:, 1]
