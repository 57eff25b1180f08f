"""How near a subject has come to each symptom."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from erisk_client.features.sentences import Embedded, ReadsSentences, highest, mean_of_present
from erisk_client.model.arrays import Floats, Ints, Sparse
from erisk_client.model.feature import Representation
from erisk_client.model.inputs import Texts
from erisk_client.model.part import State

_TOP = 3


class Profile(ReadsSentences, Representation):
    """For each symptom: the highest similarity, the mean of the top three, and the mean of all."""

    def encode(self, source: Texts) -> Embedded:
        embedded: Embedded = source[self.feature]
        return embedded

    def summarise(self, encoded: Embedded, spans: Sparse) -> Floats:
        blank = {
            name: np.repeat([value], spans.shape[0], axis=0)
            for name, value in self.summary_state().items()
        }
        return _profiles(encoded, encoded.by_span(spans), blank)

    def summary_state(self) -> Mapping[str, ArrayLike]:
        symptoms = len(self.sentences.descriptions)
        top = np.full((_TOP, symptoms), -np.inf, np.float32)
        return {"top": top, "sum": np.zeros(symptoms), "count": 0}

    def summary(self, stepped: Embedded, state: State) -> Floats:
        return _profiles(stepped, stepped.by_writing(), state)


def _profiles(embedded: Embedded, groups: Iterator[Ints], state: State) -> Floats:
    """Adds each group of sentences to its row of the state."""
    top = state["top"]
    for row, sentences in enumerate(groups):
        similarities = embedded.similarities[sentences]
        top[row] = highest(np.concatenate([top[row], similarities]), _TOP)
        state["sum"][row] += similarities.sum(axis=0, dtype=float)
        state["count"][row] += len(sentences)
    means = state["sum"] / np.maximum(state["count"], 1)[:, None]
    return np.hstack([mean_of_present(top[:, -1:], axis=1), mean_of_present(top, axis=1), means])
