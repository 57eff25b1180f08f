"""Scoring by the sentences that stand out: learned from labels, or from symptoms alone."""

from dataclasses import field
from typing import Any

import numpy as np
from scipy.special import expit

from erisk_client.features.sentences import Embedded, ReadsSentences, highest, mean_of_present
from erisk_client.model.arrays import Floats, Ints
from erisk_client.model.inputs import Batch, Examples
from erisk_client.model.part import InitialState, Size, State
from erisk_client.model.scorer import Scorer
from erisk_client.scorers.estimators import fit_estimator

_PASSES = 2


class Screen(ReadsSentences, Scorer):
    """A subject's log-odds are the mean of those of its `size` riskiest sentences.

    Only subjects have labels. So it first learns from each subject's sentences that are nearest to
    a symptom, and then again from those that it finds riskiest itself.
    """

    probability = True

    size: Size = 8
    params: dict[str, Any] = field(default_factory=lambda: {"C": 5.0, "class_weight": "balanced"})

    def fit(self, data: Examples) -> None:
        embedded = self.encode(data)
        histories = list(embedded.by_span(data.spans()))
        for done in range(_PASSES):
            chosen = []
            for sentences in histories:
                risks = self._risks(embedded, sentences) if done else embedded.nearness[sentences]
                chosen.append(sentences[np.argsort(-risks, kind="stable")[: self.size]])
            subjects = np.repeat(np.arange(len(chosen)), [len(own) for own in chosen])
            rows = embedded.vectors[np.concatenate(chosen)].astype(float)
            fitted = fit_estimator("logistic", self.params, rows, data.labels[subjects], subjects)
            self.weights: Floats = fitted.coef_[0]
            self.bias = float(fitted.intercept_[0])

    def initial_state(self) -> InitialState:
        return {"top": np.full(self.size, -np.inf)}

    def step(self, batch: Batch, state: State) -> Floats:
        embedded, top = self.encode(batch), state["top"]
        for row, sentences in enumerate(embedded.by_writing()):
            top[row] = highest(np.append(top[row], self._risks(embedded, sentences)), self.size)
        return np.asarray(expit(mean_of_present(top) + self.bias))

    def _risks(self, embedded: Embedded, sentences: Ints) -> Floats:
        return np.asarray(embedded.vectors[sentences] @ self.weights)


class Symptoms(ReadsSentences, Scorer):
    """Each symptom has its best match so far. The score is the mean of the `count` best of those.

    A subject who shows several symptoms therefore outranks one who repeats a single one.
    """

    count: Size = 6

    def initial_state(self) -> InitialState:
        return {"best": np.zeros(len(self.sentences.descriptions), np.float32)}

    def step(self, batch: Batch, state: State) -> Floats:
        embedded, best = self.encode(batch), state["best"]
        for row, sentences in enumerate(embedded.by_writing()):
            best[row] = np.maximum(best[row], embedded.similarities[sentences].max(0, initial=0))
        return np.asarray(np.sort(best, axis=1)[:, -self.count :].mean(axis=1, dtype=float))
