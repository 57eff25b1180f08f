"""An LSTM over the writings' vectors: a plain classifier, and EARLIEST (Hartvigsen et al. 2019).

Torch trains them (`networks`). A round is one LSTM step in NumPy, so a campaign never loads torch.
"""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta
from scipy.special import expit

from erisk_client.model.arrays import Floats, in_chunks
from erisk_client.model.feature import Vectors
from erisk_client.model.inputs import Batch, Examples
from erisk_client.model.part import (
    BuiltIn,
    Count,
    InitialState,
    Inputs,
    Positive,
    Size,
    State,
)
from erisk_client.model.scorer import Scorer

if TYPE_CHECKING:
    from erisk_client.scorers.networks import Network


class Lstm(BuiltIn, Scorer):
    """Scores a subject from the state of an LSTM that has read each writing's vector."""

    probability = True
    fits_in_thread: ClassVar[bool] = True

    feature: str
    hidden: Size = 256
    outputs: Literal[1, 2] = 1
    epochs: Size = 30
    learning_rate: Positive = 0.001
    train_writings: Count = 200

    def inputs(self) -> Inputs:
        return {self.feature: Vectors}

    def fit(self, data: Examples) -> None:
        from erisk_client.scorers.networks import train_network

        self.adopt(train_network(self, data))

    def adopt(self, network: "Network") -> None:
        weights = {k: v.detach().cpu().double().numpy() for k, v in network.state_dict().items()}
        # Standardising the input is folded into the weights. So is the halving in
        # sigmoid(x) = (1 + tanh(x / 2)) / 2, which leaves one tanh for all four gates.
        on_input = weights["lstm.weight_ih_l0"] / weights["spread"]
        bias = weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]
        bias -= on_input @ weights["centre"]
        halves = np.repeat([0.5, 0.5, 1, 0.5], self.hidden)
        gates = np.column_stack([on_input, weights["lstm.weight_hh_l0"], bias]).T * halves
        self.gates: Floats = np.ascontiguousarray(gates, np.float32)
        # With two outputs, the softmax's positive class is the sigmoid of their difference.
        head = np.column_stack([weights["discriminator.weight"], weights["discriminator.bias"]])
        self.discriminator: Floats = head[1] - head[0] if self.outputs == 2 else head[0]

    def initial_state(self) -> InitialState:
        return {"h": np.zeros(self.hidden, np.float32), "c": np.zeros(self.hidden, np.float32)}

    def step(self, batch: Batch, state: State) -> Floats:
        vectors, scores = batch[self.feature], np.empty(len(batch))

        def work(rows: slice) -> None:
            h, c = state["h"][rows], state["c"][rows]
            ones = np.ones((len(h), 1), np.float32)
            gates = np.hstack([vectors[rows], h, ones]) @ self.gates
            admit, keep, candidate, output = np.hsplit(np.tanh(gates, out=gates), 4)
            c[:] = ((keep + 1) * c + (admit + 1) * candidate) * 0.5
            h[:] = (output + 1) * 0.5 * np.tanh(c)
            scores[rows] = expit(h @ self.discriminator[:-1] + self.discriminator[-1])

        in_chunks(work, len(batch))
        return scores


class Earliest(Lstm):
    """Its state's `halted` is the chance that the controller, if sampled, had alerted by now."""

    wait_penalty: Annotated[float, Meta(ge=0)] = 1e-6

    def adopt(self, network: "Network") -> None:
        super().adopt(network)
        layer = network.controller
        self.controller: Floats = np.array([*layer.weight[0].tolist(), layer.bias.item()])

    def initial_state(self) -> InitialState:
        return {**super().initial_state(), "halted": 0.0}

    def step(self, batch: Batch, state: State) -> Floats:
        scores = super().step(batch, state)
        on_state = state["h"] @ self.controller[:-2].astype(np.float32)
        time = np.log(np.minimum(batch.read, self.train_writings))
        halt = expit(on_state + time * self.controller[-2] + self.controller[-1])
        halts_on_positive = np.where(scores > 0.5, halt, 0)
        state["halted"] += (1 - state["halted"]) * halts_on_positive
        return scores
