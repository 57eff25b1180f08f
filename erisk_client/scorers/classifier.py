"""The paper's EarlyModel: a classifier on everything that a subject has written."""

from collections.abc import Mapping
from dataclasses import field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike
from scipy.sparse import csr_matrix, hstack, issparse
from scipy.special import expit

from erisk_client.features.tfidf import Growth, Tfidf
from erisk_client.model.arrays import Bools, Floats, Ints, Sparse, in_chunks
from erisk_client.model.feature import Feature, Mean, Representation, Vectors
from erisk_client.model.inputs import Batch, Examples, Texts, prefixes
from erisk_client.model.part import BuiltIn, InitialState, Inputs, Part, State
from erisk_client.model.scorer import Explanation, Scorer
from erisk_client.scorers.estimators import checked_name, fit_estimator, fit_svm, gamma_of


class Classifier(BuiltIn, Scorer):
    """Any estimator, on the summary that one feature or several make of the history.

    Linear and RBF models need only the summary's products with a fixed `basis`: the weights, or
    the support vectors. On tf-idf, these are kept up to date from the new terms alone.
    """

    probability = True
    steps_while_fitting: ClassVar[bool] = True

    feature: str | Annotated[list[str], Meta(min_length=2, max_length=32)]
    model: str = "logistic"
    params: dict[str, Any] = field(default_factory=dict)
    prefixes: bool = False
    emphasis: Literal["none", "ratio", "gap"] = "none"

    def __post_init__(self) -> None:
        self.model = checked_name(self.model)

    @property
    def runs_code(self) -> bool:
        return "." in self.model

    def code_modules(self) -> list[str]:
        return [self.model.rpartition(".")[0]] if self.runs_code else []

    def inputs(self) -> Inputs:
        names = [self.feature] if isinstance(self.feature, str) else self.feature
        return dict.fromkeys(names, Feature)

    def link(self, parts: Mapping[str, Part]) -> None:
        super().link(parts)
        self._features: dict[str, Representation] = {}
        for name, feature in self._parts.items():
            if isinstance(feature, Vectors):
                feature = Mean(vectors=feature)
            if not isinstance(feature, Representation):
                raise ValueError(f"{name!r} gives a classifier no vectors; subclass Vectors")
            self._features[name] = feature
        if isinstance(self.feature, list) and len(self._parts) < len(self.feature):
            raise ValueError("feature names the same one twice")
        if self.emphasis != "none" and not (self.model == "logistic" and self._tfidf):
            raise ValueError("emphasis needs the logistic model on one tfidf feature")

    def fit(self, data: Examples) -> None:
        self.gamma: float | None = None
        everything = np.arange(len(data.lengths)), data.lengths
        subjects, read = prefixes(data.lengths) if self.prefixes else everything
        spans = data.spans(subjects, read)
        factors = self._emphasis(data)  # First, so that its rows are gone before ours are made.
        blocks = [feature.summarise(data[name], spans) for name, feature in self._features.items()]
        rows: Any = blocks[0]
        if len(blocks) > 1:
            self.widths = [block.shape[1] for block in blocks]
            self.scales = [_total_variance(block) ** -0.5 for block in blocks]
            rows = self._side_by_side(blocks)
            if self.model == "logistic":
                factors = np.repeat(self.scales, self.widths)
        elif factors is not None:
            _scale_columns(rows, factors)
        elif self.model == "logistic" and not isinstance(self._first, Tfidf):
            # Means lie so close together that, unscaled, the penalty keeps every score low.
            factors = np.full(rows.shape[1], max(rows.var(axis=0).mean(), 1e-12) ** -0.5)
            rows *= factors
        labels, kernel = data.labels[subjects], self.params.get("kernel", "rbf")
        if self.model == "svm" and self._tfidf and kernel in ("linear", "rbf"):
            self._fit_svm(rows, labels, subjects)
        else:
            self.adopt(fit_estimator(self.model, self.params, rows, labels, subjects))
        if factors is not None:
            self.basis *= factors[:, None]

    def adopt(self, estimator: Any) -> None:
        """Keep what is needed of a fitted estimator."""
        self.estimator = estimator
        self.gamma = None
        if self.model == "logistic":
            self._keep(estimator.coef_, np.ones(1), estimator.intercept_[0])

    def initial_state(self) -> InitialState:
        state: dict[str, ArrayLike] = {}
        for name, feature in self._features.items():
            own = feature.summary_state()
            if self._streams(feature):
                own = {"products": np.zeros(len(self.weights))}
            state |= {self._key(name, key): value for key, value in own.items()}
        return state

    def step(self, batch: Batch, state: State) -> Floats:
        if self.estimator is not None:
            blocks = [self._summary(name, batch, state) for name in self._features]
            return np.asarray(self.estimator.predict_proba(self._side_by_side(blocks))[:, 1])
        if isinstance(self.feature, str):
            if self._tfidf:
                return self._stream(batch[self.feature], state["products"])
            return self._linear(self._summary(self.feature, batch, state) @ self.basis)
        products = np.zeros((len(batch), 1))
        bases = np.split(self.basis, np.cumsum(self.widths)[:-1])
        for (name, feature), basis in zip(self._features.items(), bases, strict=True):
            if self._streams(feature):
                running = state[self._key(name, "products")]
                products += batch[name].project(basis, running, slice(0, len(batch)))
            else:
                products += self._summary(name, batch, state) @ basis
        return self._linear(products)

    def explain(self, history: Texts) -> Explanation | None:
        tfidf = self._tfidf
        if tfidf is None or self.estimator is not None or self.gamma is not None:
            return None
        words = tfidf.words(history)
        counts = np.asarray(tfidf.count(words).sum(axis=0))
        worth = tfidf.weigh(csr_matrix(counts)).toarray()[0] * self.basis[:, 0] * self.weights[0]
        units, spread = tfidf.spread(words)
        shares = spread @ (worth / np.maximum(counts[0], 1))
        return Explanation.of(words, shares[units], self.bias, "logistic")

    @property
    def _first(self) -> Representation:
        return next(iter(self._features.values()))

    @property
    def _tfidf(self) -> Tfidf | None:
        """The feature, if it is plain tf-idf and there is no other."""
        return self._first if len(self._parts) == 1 and type(self._first) is Tfidf else None

    def _streams(self, feature: Representation) -> bool:
        return self.estimator is None and type(feature) is Tfidf

    def _key(self, name: str, key: str) -> str:
        """Of several features, each has its own keys in the state."""
        return key if isinstance(self.feature, str) else f"{name}/{key}"

    def _summary(self, name: str, batch: Batch, state: State) -> Any:
        feature = self._features[name]
        own = {key: state[self._key(name, key)] for key in feature.summary_state()}
        return feature.summary(batch[name], own)

    def _emphasis(self, data: Examples) -> Floats | None:
        """A factor for each term, from how many subjects of each class have used it.

        In a long history the few telling terms are otherwise lost among thousands that are not.
        """
        if self.emphasis == "none":
            return None
        (name,) = self._features
        histories: Sparse = self._first.summarise(data[name], data.spans())
        labels = data.labels
        negative, positive = (
            np.bincount(histories[labels == label].indices, minlength=histories.shape[1])
            for label in (False, True)
        )
        if self.emphasis == "ratio":
            # NBSVM's log-count ratio (Wang and Manning 2012), which favours rare terms.
            among_positives = (positive + 1) / (positive + 1).sum()
            factors = np.log(among_positives * (negative + 1).sum() / (negative + 1))
        else:
            # The gap between the classes' shares, in standard deviations. It favours common terms.
            share = (negative + positive) / len(labels)
            gap = positive / labels.sum() - negative / (~labels).sum()
            factors = gap / np.sqrt(share * (1 - share) + 0.01)
        typical = np.sqrt(np.mean(factors**2))
        return np.asarray(np.abs(factors) / typical if typical else factors)

    def _fit_svm(self, rows: Sparse, labels: Bools, subjects: Ints) -> None:
        self.gamma = gamma_of(self.params, rows)
        support, weights, bias = fit_svm(self.params, self.gamma, rows, labels, subjects)
        if self.gamma is None:
            self._keep((weights @ support)[None], np.ones(1), bias)
        else:
            # exp(-γ|x - s|²) = exp(-γ|s|²) · exp(2γ x·s - γ|x|²), and |s| is 1 or 0.
            decay = np.exp(-self.gamma * (support.getnnz(axis=1) > 0))
            self._keep(support.astype(np.float32).toarray(), weights * decay, bias)

    def _keep(self, basis: Floats, weights: Floats, bias: float) -> None:
        self.estimator = None
        self.basis: Floats = np.ascontiguousarray(basis.T)
        self.weights, self.bias = weights, float(bias)

    def _stream(self, growth: Growth, running: Floats) -> Floats:
        scores = np.empty(len(running))

        def work(rows: slice) -> None:
            products = growth.project(self.basis, running, rows)
            if self.gamma is not None:
                # A vector with terms has length 1, and one without has length 0.
                products -= (growth.norms[rows] > 0)[:, None] / 2
                products *= 2 * self.gamma
                np.exp(products, out=products)
            scores[rows] = self._linear(products)

        in_chunks(work, len(running))
        return scores

    def _side_by_side(self, blocks: list[Any]) -> Any:
        """Each feature is scaled to the same total variance, so that none drowns the others."""
        if len(blocks) == 1:
            return blocks[0]
        scaled = [block * scale for block, scale in zip(blocks, self.scales, strict=True)]
        if any(map(issparse, scaled)):
            return hstack([csr_matrix(block) for block in scaled], "csr")
        return np.hstack(scaled)

    def _linear(self, products: Floats) -> Floats:
        return np.asarray(expit(products @ self.weights + self.bias))


def _scale_columns(rows: Sparse, factors: Floats) -> None:
    """In place, and in chunks, so that it needs next to no memory."""

    def work(chunk: slice) -> None:
        entries = slice(rows.indptr[chunk.start], rows.indptr[chunk.stop])
        rows.data[entries] *= factors[rows.indices[entries]]

    in_chunks(work, rows.shape[0])


def _total_variance(rows: Any) -> float:
    squares = rows.multiply(rows) if issparse(rows) else rows**2
    means = np.asarray(rows.mean(axis=0))
    return max(float(squares.sum() / rows.shape[0] - (means**2).sum()), 1e-12)
