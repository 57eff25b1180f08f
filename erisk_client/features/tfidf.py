"""Tf-idf of a whole history, kept exact from new terms alone, and the topic models LSA and LDA."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from erisk_client.features.cleaning import Words
from erisk_client.features.terms import Counts, Terms
from erisk_client.model.arrays import (
    Floats,
    Ints,
    Progress,
    Sparse,
    compiled,
    in_chunks,
    offsets,
    unwatched,
)
from erisk_client.model.feature import Representation, Vectors
from erisk_client.model.inputs import Batch, Examples, Texts, progress_in
from erisk_client.model.part import InitialState, Size, State


@dataclass
class Growth:
    """How a round changed each subject's vector."""

    added: Sparse
    """What was added to the vector, before it is scaled to length 1."""
    norms: Floats
    """Its length now."""
    vectors: Callable[[], Sparse]
    """The whole scaled vectors. These cost the subjects' distinct terms; `project` does not."""

    def project(self, weights: Floats, running: Floats, rows: slice) -> Floats:
        """These rows' scaled vectors times `weights`, by way of their running product."""
        bounds, norms = self.added.indptr[rows.start : rows.stop + 1], self.norms[rows]
        product = _product(bounds, self.added.indices, self.added.data, weights)
        running[rows] += product
        np.multiply(running[rows], 1 / np.where(norms > 0, norms, 1)[:, None], out=product)
        return product


class Tfidf(Terms, Representation):
    """With `idf = false`, a plain bag of words."""

    tf: Literal["raw", "log", "binary"] = "raw"
    idf: bool = True

    def fit_documents(self, words: Words, starts: Ints, progress: Progress = unwatched) -> None:
        super().fit_documents(words, starts, progress)
        idfs = self.inverse_frequencies(len(starts) - 1)
        self.idfs: Floats = idfs if self.idf else np.ones_like(idfs)

    def encode(self, source: Texts) -> Counts:
        return self.compact_counts(self.words(source), progress_in(source))

    def initial_state(self) -> InitialState:
        return {"squared_norm": 0.0}

    def step(self, batch: Batch, state: State) -> Growth:
        counts, tally = self.count(self.words(batch)), batch.tally
        before = tally.add(batch.ids, counts)
        idfs = self.idfs[counts.indices]
        old, new = self._tf(before) * idfs, self._tf(before + counts.data) * idfs
        added = _like(counts, new - old)
        # new² - old² = (new - old) (new + old)
        state["squared_norm"] += row_sums(counts, added.data * (new + old))
        return Growth(
            added,
            np.sqrt(state["squared_norm"]),
            lambda: self.weigh(tally.rows(batch.ids, len(self.keys))),
        )

    def summarise(self, encoded: Counts, spans: Sparse) -> Floats | Sparse:
        # Counting twice is cheap, and lets each chunk be weighed straight into its place.
        sizes = np.empty(spans.shape[0], np.int64)

        def measure(rows: slice) -> None:
            sizes[rows] = np.diff(encoded.summed(spans[rows]).indptr)

        in_chunks(measure, len(sizes))
        bounds = offsets(sizes)
        values, terms = np.empty(bounds[-1]), np.empty(bounds[-1], np.int32)

        def fill(rows: slice) -> None:
            vectors = self.weigh(encoded.summed(spans[rows]))
            place = slice(bounds[rows.start], bounds[rows.stop])
            values[place], terms[place] = vectors.data, vectors.indices

        in_chunks(fill, len(sizes))
        return csr_matrix((values, terms, bounds), (len(sizes), len(self.keys)))

    def summary(self, stepped: Growth, state: State) -> Floats | Sparse:
        return stepped.vectors()

    def weigh(self, counts: Sparse) -> Sparse:
        """Counts as tf-idf vectors of length 1."""
        weights = self._tf(counts.data) * self.idfs[counts.indices]
        weights /= np.repeat(np.sqrt(row_sums(counts, weights**2)), np.diff(counts.indptr))
        return _like(counts, weights)

    def _tf(self, counts: Ints) -> Ints | Floats:
        if self.tf == "raw":
            return counts
        present = np.minimum(counts, 1)
        return present if self.tf == "binary" else present + np.log(np.maximum(counts, 1))


def _like(matrix: Sparse, values: Floats) -> Sparse:
    return csr_matrix((values, matrix.indices, matrix.indptr), matrix.shape)


def row_sums(matrix: Sparse, values: Floats) -> Floats:
    return np.asarray(_like(matrix, values).sum(axis=1)).ravel()


@compiled
def _product(bounds: Ints, terms: Ints, values: Floats, weights: Floats) -> Floats:
    """Sparse rows times a dense matrix, summed in float64 even if the matrix is float32."""
    width = weights.shape[1]
    product = np.zeros((len(bounds) - 1, width))
    for row, total in enumerate(product):
        entry, end = bounds[row], bounds[row + 1]
        while entry + 4 <= end:  # Four terms a pass spare three quarters of the stores.
            w0, w1 = weights[terms[entry]], weights[terms[entry + 1]]
            w2, w3 = weights[terms[entry + 2]], weights[terms[entry + 3]]
            v0, v1, v2, v3 = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
            for i in range(width):
                total[i] += v0 * w0[i] + v1 * w1[i] + v2 * w2[i] + v3 * w3[i]
            entry += 4
        for rest in range(entry, end):
            w0, v0 = weights[terms[rest]], values[rest]
            for i in range(width):
                total[i] += v0 * w0[i]
    return product


class Lsa(Tfidf):
    """The history's tf-idf vector on its leading singular directions; exact."""

    size: Size = 100

    def fit(self, data: Examples) -> None:
        from sklearn.utils.extmath import randomized_svd

        super().fit(data)
        histories = super().summarise(self.encode(data), data.spans())
        with threadpool_limits(1, "blas"):  # Or the last bits would depend on the cores at hand.
            _, _, directions = randomized_svd(histories, self.size, random_state=0)
        self.directions: Floats = np.ascontiguousarray(directions.T, np.float32)

    def summarise(self, encoded: Counts, spans: Sparse) -> Floats:
        return np.asarray(super().summarise(encoded, spans) @ self.directions)

    def summary_state(self) -> InitialState:
        return {"product": np.zeros(self.directions.shape[1])}

    def summary(self, stepped: Growth, state: State) -> Floats:
        return stepped.project(self.directions, state["product"], slice(0, len(stepped.norms)))


class Lda(Terms, Vectors):
    """Each writing's mixture of topics that were learned from whole histories."""

    size: Size = 20

    @property
    def width(self) -> int:
        return self.size

    def fit(self, data: Examples) -> None:
        from sklearn.decomposition import LatentDirichletAllocation

        super().fit(data)
        self.topics = LatentDirichletAllocation(self.size, random_state=0)
        self.topics.fit(data.spans() @ self.count(self.words(data)))

    def encode(self, source: Texts) -> Floats:
        counts = self.count(self.words(source))
        mixtures = self.topics.transform(counts)
        mixtures[counts.getnnz(axis=1) == 0] = 0
        return np.asarray(mixtures, np.float32)
