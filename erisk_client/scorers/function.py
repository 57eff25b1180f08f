"""A team's plain function from texts to scores."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from erisk_client.errors import ContractError
from erisk_client.model.inputs import Batch
from erisk_client.model.part import BuiltIn, State
from erisk_client.model.scorer import Scorer

Function = Callable[[list[str]], ArrayLike]


class FunctionScorer(BuiltIn, Scorer):
    """The function scores each new text; `pool` says how a subject's scores become one."""

    function: ClassVar[Function]

    pool: Literal["latest", "mean", "max"] = "latest"

    @classmethod
    def of(cls, function: Function) -> "type[FunctionScorer]":
        return type(cls.__name__, (cls,), {"function": staticmethod(function)})

    def initial_state(self) -> Mapping[str, ArrayLike]:
        return {"sum": 0.0, "max": -np.inf}

    def step(self, batch: Batch, state: State) -> ArrayLike:
        scores = np.asarray(type(self).function(list(batch.texts)), float)
        if scores.shape != (len(batch),):
            raise ContractError(f"gave scores of shape {scores.shape} for {len(batch)} texts")
        state["sum"] += scores
        state["max"] = np.maximum(state["max"], scores)
        if self.pool == "mean":
            return np.asarray(state["sum"] / batch.read)
        return state["max"] if self.pool == "max" else scores
