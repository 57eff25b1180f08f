"""Training the LSTM classifier, and EARLIEST's controller by REINFORCE, in torch on the CPU."""

import math
from contextlib import nullcontext
from threading import Lock

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from erisk_client.features.encoder import has_bfloat16, one_thread
from erisk_client.model.arrays import Ints
from erisk_client.model.inputs import Examples
from erisk_client.scorers.recurrent import Earliest, Lstm

_FUSED = torch.__version__ >= "2.4"  # Before that, the faster AdamW ran only on a GPU.
_BATCH = 32
_STEPS_AT_ONCE = 48
_INPUT_DROPOUT, _STATE_DROPOUT = 0.5, 0.3
_EPISODES = 8  # Drawn for each subject in a batch; they share the one pass through the LSTM.
_SEEDING = Lock()  # Networks are trained side by side, and torch has one generator for all.


class Network(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, vectors: Tensor, design: Lstm) -> None:
        super().__init__()
        self.horizon = design.train_writings
        self.register_buffer("centre", vectors.mean(0))
        self.register_buffer("spread", vectors.std(0, correction=0) + 1e-6)
        self.lstm = nn.LSTM(vectors.shape[1], design.hidden, batch_first=True)
        self.discriminator = nn.Linear(design.hidden, design.outputs)
        self.controller = nn.Linear(design.hidden + 1, 1)
        self.baseline = nn.Linear(design.hidden + 1, 1)
        with torch.no_grad():  # Start out remembering, so that early writings keep their say.
            self.lstm.get_parameter("bias_hh_l0")[design.hidden : 2 * design.hidden] += 2

    def forward(
        self, vectors: Tensor, chance: Generator | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """At every step: the log-odds of risk and of halting, and the reward expected.

        With `chance`, as in training, there is dropout.
        """
        standard = (vectors - self.centre) / self.spread
        states = self._states(_dropout(standard, _INPUT_DROPOUT, chance))
        outputs = self.discriminator(_dropout(states, _STATE_DROPOUT, chance))
        risk = outputs[..., 1] - outputs[..., 0] if outputs.shape[-1] == 2 else outputs[..., 0]
        read = torch.arange(1, vectors.shape[1] + 1, device=vectors.device).clamp(max=self.horizon)
        time = read.log().expand(len(vectors), -1)
        seen = torch.cat([states.detach(), time[..., None]], dim=-1)
        return risk, self.controller(seen)[..., 0], self.baseline(seen)[..., 0]

    def _states(self, vectors: Tensor) -> Tensor:
        """In stretches, whose working memory is reused. A whole history's would be mapped anew."""
        stretches, memory = [], None
        # Where the CPU has bfloat16, training takes half the time. The weights stay float32.
        rough = self.training and has_bfloat16()
        # All threads share the cache of rounded weights, and one that clears it would change
        # how the network beside it adds up its gradients.
        with torch.autocast("cpu", torch.bfloat16, enabled=rough, cache_enabled=False):
            for stretch in vectors.split(_STEPS_AT_ONCE, dim=1):
                states, memory = self.lstm(stretch, memory)
                stretches.append(states.float())
        return torch.cat(stretches, dim=1)


class _AdamW(torch.optim.AdamW):
    """torch's own check before each step starts CUDA, if a GPU is so much as visible."""

    def _accelerator_graph_capture_health_check(self) -> None:
        pass

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check  # In older torch.


def train_network(design: Lstm, data: Examples) -> Network:
    """A plain `Lstm`'s controller is left untrained."""
    vectors = torch.from_numpy(np.require(data[design.feature], requirements="W"))
    lengths = torch.from_numpy(np.minimum(data.lengths, design.train_writings))
    histories = [own[: design.train_writings] for own in vectors.split(data.lengths.tolist())]
    labels = torch.tensor(data.labels)
    # The classes weigh the same, or never alerting would be hard to beat when few are positive.
    positive_share = labels.float().mean()
    weights = 0.5 / torch.where(labels, positive_share, 1 - positive_share)
    # With more than one thread, steps this small stall whenever a core is busy.
    # If a network beside this one has seen to that, it will also undo it.
    with one_thread() if torch.get_num_threads() > 1 else nullcontext():
        with _SEEDING, torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            network = Network(vectors, design)
            deciding = [*network.controller.parameters(), *network.baseline.parameters()]
            reading = [*network.lstm.parameters(), *network.discriminator.parameters()]
            optimiser = _AdamW(reading, design.learning_rate, fused=_FUSED)
            optimiser.add_param_group({"params": deciding, "lr": 10 * design.learning_rate})
        chance = np.random.default_rng(0)
        for epoch in data.progress(range(design.epochs), "epochs"):
            explore = math.exp(-7 * epoch / design.epochs)
            for rows in _batches(lengths.numpy(), chance):
                padded = nn.utils.rnn.pad_sequence([histories[i] for i in rows], batch_first=True)
                real = torch.arange(padded.shape[1]) < lengths[rows, None]
                risk, halt, expected = network(padded, chance)
                losses = _classification_losses(risk, real, labels[rows]) * weights[rows]
                if isinstance(design, Earliest):
                    episode = risk.detach(), halt, expected, real, labels[rows]
                    losses += _reinforce(*episode, explore, design.wait_penalty, chance)
                optimiser.zero_grad()
                losses.mean().backward()
                nn.utils.clip_grad_norm_(reading, 1.0)
                optimiser.step()
    return network.eval()


def _classification_losses(risk: Tensor, real: Tensor, labels: Tensor) -> Tensor:
    """Each subject's cross-entropy, averaged over the steps that are not padding."""
    targets = labels[:, None].float().expand_as(risk)
    errors = functional.binary_cross_entropy_with_logits(risk, targets, reduction="none")
    return (errors * real).sum(1) / real.sum(1)


def _dropout(values: Tensor, share: float, chance: Generator | None) -> Tensor:
    """NumPy draws four times as fast as torch."""
    if chance is None:
        return values
    kept = chance.random(tuple(values.shape), np.float32) >= share
    return values * torch.from_numpy(kept * np.float32(1 / (1 - share)))


def _batches(lengths: Ints, chance: Generator) -> list[Tensor]:
    """Random batches of roughly equal lengths, so that little is spent on padding."""
    order = np.argsort(lengths * chance.uniform(1, 1.25, len(lengths)))
    batches = torch.from_numpy(order).split(_BATCH)
    return [batches[i] for i in chance.permutation(len(batches))]


def _reinforce(
    risk: Tensor,
    halt: Tensor,
    expected: Tensor,
    real: Tensor,
    labels: Tensor,
    explore: float,
    wait_penalty: float,
    chance: Generator,
) -> Tensor:
    """Each subject's loss for the controller and its baseline.

    An episode ends as a campaign's would: at the first halt on a positive class. A subject who
    is never halted on counts as called negative.
    """
    halting = (1 - explore) * halt.detach().sigmoid() + explore * 0.5
    halts = torch.from_numpy(chance.random((_EPISODES, *halt.shape), np.float32)) < halting
    alerts = halts & (risk > 0) & real
    earlier_alerts = alerts.cumsum(-1) - alerts.int()
    lived = (earlier_alerts == 0) & real
    reward = torch.where(alerts.any(-1) == labels, 1.0, -1.0)[..., None]
    log_chance = functional.logsigmoid(torch.where(halts, halt, -halt))
    # Where the class is negative the controller's choice changes nothing, so it earns nothing.
    policy = -(log_chance * (reward - expected.detach()) * (lived & (risk > 0))).sum(-1)
    baseline = ((reward - expected) ** 2 * lived).sum(-1) / lived.sum(-1)
    waiting = -(functional.logsigmoid(halt) * lived).sum(-1)
    return (policy + baseline + wait_penalty * waiting).mean(0)
