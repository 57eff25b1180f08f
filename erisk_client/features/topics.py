"""Latent semantic analysis and latent Dirichlet allocation."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from erisk_client.features.terms import Counts, Terms
from erisk_client.features.tfidf import Growth, Tfidf
from erisk_client.model.arrays import Floats, Sparse
from erisk_client.model.feature import Vectors
from erisk_client.model.inputs import Examples, Texts
from erisk_client.model.part import Size, State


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

    def summary_state(self) -> Mapping[str, ArrayLike]:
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
