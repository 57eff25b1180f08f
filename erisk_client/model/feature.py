"""The kinds of feature."""

from typing import Any

import numpy as np

from erisk_client.model.arrays import Floats, Sparse
from erisk_client.model.inputs import Batch, Texts
from erisk_client.model.part import BuiltIn, InitialState, Part, State


class Feature(Part):
    """Turns writings into something that scorers can share. Most teams want `Vectors`.

    Its `fit` must not use labels, since cross-validation fits it only once. A scorer names it
    in a setting `feature: str`, and reads `data[self.feature]` and `batch[self.feature]`.

    Methods to write:
        encode(source): An array with a row for each of `source.texts` or `source.writings`.
        fit(data), import_model(origin): Optional, as for `Scorer`.

    Example:
        class Lengths(Feature):
            def encode(self, source):
                return np.array([len(text) for text in source.texts])
    """

    def encode(self, source: Texts) -> Any:
        """Something with a row for each text."""
        raise NotImplementedError

    def step(self, batch: Batch, state: State) -> Any:
        return self.encode(batch)


class Representation(BuiltIn, Feature):
    """A feature that can sum a history up in one vector, for a classifier."""

    def summarise(self, encoded: Any, spans: Sparse) -> Floats | Sparse:
        """For training: the summary of the writings that each row of `spans` marks."""
        raise NotImplementedError

    def summary_state(self) -> InitialState:
        return {}

    def summary(self, stepped: Any, state: State) -> Floats | Sparse:
        """The same summary, streamed: from what `step` gave and the classifier's state."""
        raise NotImplementedError


class Vectors(Feature):
    """A feature that gives each writing a vector. Classifiers and LSTMs can read it.

    A history's vector is the mean of its writings', less those that are all zeros.

    To write:
        width: The length of a vector.
        encode(source): A float32 array with a row for each of `source.writings`.

    Example:
        class Hours(Vectors):
            width = 24

            def encode(self, source):
                hours = [datetime.fromisoformat(w.date).hour for w in source.writings]
                return np.eye(24, dtype=np.float32)[hours]
    """

    @property
    def width(self) -> int:
        raise NotImplementedError


class Mean(Representation):
    """How a classifier reads `Vectors`."""

    vectors: Vectors

    def summarise(self, encoded: Floats, spans: Sparse) -> Floats:
        counts = spans @ encoded.any(axis=1).astype(float)
        means: Floats = (spans @ encoded.astype(float)) / np.maximum(counts, 1)[:, None]
        return means

    def summary_state(self) -> InitialState:
        return {"sum": np.zeros(self.vectors.width), "count": 0}

    def summary(self, stepped: Floats, state: State) -> Floats:
        state["sum"] += stepped
        state["count"] += stepped.any(axis=1)
        means: Floats = state["sum"] / np.maximum(state["count"], 1)[:, None]
        return means
