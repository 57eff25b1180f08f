"""Stopping rules that are learned from out-of-fold trajectories, and so go with any scorer."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np
from scipy.special import expit

from erisk_client.model.arrays import Bools, Floats, Ints
from erisk_client.model.part import InitialState, Part, State
from erisk_client.model.policy import Aim, BuiltInPolicy, Standing, Trajectories, stretch, unstretch
from erisk_client.policies.aims import alert_costs, trace

_SIGNS = 8
_SAMPLE = 50_000


class Learned(BuiltInPolicy):
    """A linear rule on the score, its past, the time and whether the subject has fallen silent.

    Policy iteration fits it: alert where that costs less than the rule's own later choices did.
    """

    threshold: float = 0.0
    weights: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.weights) not in (0, _SIGNS):
            raise ValueError(f"weights must be {_SIGNS} numbers, or be left out to be learned")

    def initial_state(self) -> InitialState:
        return {"past": 0.0, "latest": 0.0}

    def weigh(self, now: Standing, state: State) -> tuple[Floats, Floats]:
        signs = _signs(now, state)
        evidence = signs @ self.weights
        # How the evidence grows with the score's log-odds, which the first two signs hold.
        slope = self.weights[0] + self.weights[1] / now.read
        needed = signs[:, 0] + (self.threshold - evidence) / np.where(slope > 0, slope, np.nan)
        return evidence, unstretch(needed, now.probability)

    @classmethod
    def check(cls, scorer: Part, given: dict[str, Any], is_tuned: bool) -> None:
        if not is_tuned and not given.get("weights"):
            raise ValueError("a learned policy needs an aim to learn for")

    @classmethod
    def shapes(
        cls, trajectories: Trajectories, aim: Aim, given: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        if "weights" in given:
            yield {}
            return
        # Nothing new is learned of a subject after its first silent round.
        rounds = np.arange(len(trajectories.scores))[:, None]
        live = rounds <= trajectories.lengths
        steps = trace(cls(), trajectories)
        signs = np.concatenate([_signs(now, state)[live[now.round - 1]] for now, state in steps])
        scale = np.append(signs[:, :-1].std(axis=0) + 1e-3, 1)
        costs = alert_costs(aim, trajectories.labels, len(live))
        weights = cls.learn(signs / scale, live, costs) / scale
        yield {"weights": [float(f"{weight:.5g}") for weight in weights]}

    @staticmethod
    def learn(signs: Floats, live: Bools, costs: Floats) -> Floats:
        """`signs` has a row for each live (round, subject); `costs` is `alert_costs`."""
        from sklearn.linear_model import LogisticRegression

        rounds, subjects = np.nonzero(live)
        sample, weight = _sample(rounds)
        rounds, subjects = rounds[sample], subjects[sample]
        weights = np.zeros(_SIGNS)
        gain = np.zeros((2, len(sample)))  # From waiting, and from alerting.
        alerts = np.zeros_like(costs, bool)
        alerts[-1] = True  # The last row of `costs` is for those whom the rule never alerts on.
        for _ in range(8):
            later = _next_alerts(alerts)[rounds + 1, subjects]
            saving = (costs[later, subjects] - costs[rounds, subjects]) * weight
            # Half of the earlier lessons are kept, or the rule swings between extremes.
            gain = gain / 2 + np.maximum([-saving, saving], 0)
            if not gain.any(axis=1).all():
                break
            model = LogisticRegression(fit_intercept=False, max_iter=200)
            rows, choice = np.tile(signs[sample], (2, 1)), np.repeat([0, 1], len(sample))
            weights = model.fit(rows, choice, 10 * gain.ravel()).coef_[0]
            alerts[:-1][live] = signs @ weights > 0
        return weights


class Controller(Learned):
    """EARLIEST's controller for any scorer: the same linear rule, trained by REINFORCE."""

    @staticmethod
    def learn(signs: Floats, live: Bools, costs: Floats) -> Floats:
        random = np.random.default_rng(0)
        rounds, subjects = np.nonzero(live)
        rows = np.zeros(live.shape, int)
        rows[rounds, subjects] = np.arange(len(signs))
        centre = np.append(signs[:, :-1].mean(axis=0), 0)
        weights, squares = np.zeros(_SIGNS), np.zeros(_SIGNS)
        # At first it follows the score, and halts about once in a history.
        weights[0], weights[-1] = 1, -np.log(live.sum(axis=0).mean())
        batch = np.clip(_SAMPLE // len(live), 8, 256)
        for _ in range(300):
            chosen = random.integers(live.shape[1], size=batch)
            seen, alive = signs[rows[:, chosen]] - centre, live[:, chosen]
            chance = expit(seen @ weights) * alive
            halts = random.random((4, *chance.shape)) < chance
            when = np.where(halts.any(axis=1), halts.argmax(axis=1), len(live))
            reward = -costs[when, chosen]
            # A subject's other episodes are the baseline.
            advantage = (reward - reward.mean(axis=0))[:, None]
            lived = np.arange(len(live))[:, None] <= when[:, None]
            credit = ((halts - chance) * lived * advantage).sum(axis=0)
            gradient = np.tensordot(credit, seen, 2)
            squares += gradient**2  # AdaGrad
            weights += 0.5 * gradient / (np.sqrt(squares) + 1e-9)
        weights[-1] -= centre @ weights
        return weights


def _next_alerts(alerts: Bools) -> Ints:
    """For each round and subject, the first round from then on in which the rule alerts."""
    rounds = np.where(alerts, np.arange(len(alerts))[:, None], len(alerts))
    return np.asarray(np.minimum.accumulate(rounds[::-1])[::-1])


def _signs(now: Standing, state: State) -> Floats:
    """What the rule looks at. This also brings the running mean of earlier scores up to date."""
    odds, wrote = stretch(now.scores, now.probability), now.active
    pace = np.maximum(1 / np.maximum(now.read - 1, 1), 0.2)
    state["past"] += wrote * pace * (state["latest"] - state["past"])
    state["latest"][wrote] = odds[wrote]
    early, time, one = 1 / now.read, np.log(now.read), np.ones(len(odds))
    deadline = np.minimum(now.read, 50) / 50
    return np.column_stack([odds, odds * early, state["past"], early, time, deadline, ~wrote, one])


def _sample(rounds: Ints) -> tuple[Ints, Floats]:
    """Rows to learn from. Each doubling of time weighs the same, or late rounds would rule."""
    importance = 1 / (rounds + 1)
    if len(rounds) <= _SAMPLE:
        return np.arange(len(rounds)), importance
    chance = importance / importance.sum()
    sample = np.random.default_rng(0).choice(len(rounds), _SAMPLE, p=chance)
    return sample, np.full(_SAMPLE, importance.sum() / _SAMPLE)
