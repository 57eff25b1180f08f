"""The policies that learn nothing but their settings."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from erisk_client.model.arrays import Floats
from erisk_client.model.part import Count, InitialState, Part, Size, State
from erisk_client.model.policy import Aim, BuiltInPolicy, Standing, Trajectories, stretch, unstretch


class Threshold(BuiltInPolicy):
    """The paper's EarlyModel rule: `threshold` is δ, and `after` is n."""

    on_scores: ClassVar[bool] = True

    threshold: float = 0.5

    def weigh(self, now: Standing, state: State) -> tuple[Floats, float]:
        return now.scores, self.threshold


class History(BuiltInPolicy):
    """At least m of the scores after the last n writings are above the threshold."""

    on_scores: ClassVar[bool] = True

    threshold: float = 0.5
    m: Size = 5
    n: Size = 10

    def __post_init__(self) -> None:
        if self.m > self.n:
            raise ValueError(f"m = {self.m} of the last n = {self.n} can never be met")

    @property
    def scores_kept(self) -> int:
        return self.n

    def initial_state(self) -> InitialState:
        return {"recent": np.full(self.n, -np.inf), "mth": -np.inf}

    def weigh(self, now: Standing, state: State) -> tuple[Floats, float]:
        # The m-th highest of the last n scores is above the threshold just when m of them are.
        rows = np.flatnonzero(now.active)
        state["recent"][rows, now.read[rows] % self.n] = now.scores[rows]
        state["mth"][rows] = np.sort(state["recent"][rows])[:, -self.m]
        return state["mth"], self.threshold

    @classmethod
    def check(cls, scorer: Part, given: dict[str, Any], is_tuned: bool) -> None:
        if {"m", "n"} <= given.keys():  # The search completes half of a rule.
            cls(**given)

    @classmethod
    def shapes(
        cls, trajectories: Trajectories, aim: Aim, given: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        for m, n in [(2, 2), (2, 4), (3, 3), (3, 5), (5, 5), (5, 10), (10, 10)]:
            # Whichever of the two the line-up fixes, m must not exceed n.
            if "n" in given:
                m = min(m, given["n"])
            if "m" in given:
                n = max(n, given["m"])
            yield {"m": m, "n": n}


class Moving(BuiltInPolicy):
    """A threshold that starts `margin` log-odds higher and settles over the first `writings`.

    A subject who wrote nothing in a round is held to the settled threshold: more evidence is
    unlikely to come.
    """

    on_scores: ClassVar[bool] = True

    threshold: float = 0.5
    margin: float = 2.0
    writings: Count = 10

    def weigh(self, now: Standing, state: State) -> tuple[Floats, Floats]:
        unsettled = np.maximum(1 - (now.read - 1) / self.writings, 0)
        extra = np.where(now.active, self.margin * unsettled, 0)

        def shifted(scores: Floats, by: Floats) -> Floats:
            moved = unstretch(stretch(scores, now.probability) + by, now.probability)
            return np.where(by == 0, scores, moved)

        return shifted(now.scores, -extra), shifted(np.array(self.threshold), extra)

    @classmethod
    def shapes(
        cls, trajectories: Trajectories, aim: Aim, given: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        for writings in (2, 4, 10, 25, 45):
            for margin in (1.0, 2.0, 4.0, 8.0):
                yield {"margin": margin, "writings": writings}


# The ratio of the median to the mean absolute deviation, for normally distributed scores.
_MEAN_TO_MEDIAN = 0.6745 * math.sqrt(math.pi / 2)


class Mad(BuiltInPolicy):
    """score > median + γ · MAD, over all subjects seen so far."""

    level: ClassVar[str] = "gamma"
    needs_every_score: ClassVar[bool] = True

    gamma: float = 2.0
    after: Annotated[int, Meta(ge=0)] = 2

    def weigh(self, now: Standing, state: State) -> tuple[Floats, float]:
        median = float(np.median(now.scores))
        deviations = np.abs(now.scores - median)
        spread = float(np.median(deviations))
        if spread == 0:  # Over half of the scores are equal, and the least difference would alert.
            spread = float(deviations.mean() * _MEAN_TO_MEDIAN)
        if spread == 0:
            return np.zeros_like(now.scores), median
        return (now.scores - median) / spread, median + self.gamma * spread


class Halting(BuiltInPolicy):
    """Alert at the median of the times when the scorer's controller halts on a positive class.

    Sampling it would not be repeatable. Waiting for one step likelier to halt than not may be to
    wait for ever, since in training many small chances do as well.
    """

    reads_scorer_state: ClassVar[bool] = True
    on_scores: ClassVar[bool] = True
    scores_kept = None

    threshold: float = 0.5

    def weigh(self, now: Standing, state: State) -> tuple[Floats, Floats]:
        halts = now.scorer_state["halted"] > 0.5
        return np.where(halts, now.scores, -np.inf), np.where(halts, self.threshold, np.nan)

    @classmethod
    def check(cls, scorer: Part, given: dict[str, Any], is_tuned: bool) -> None:
        if is_tuned or not hasattr(scorer, "wait_penalty"):
            raise ValueError(
                'the policy "earliest" needs an earliest scorer and no aim; '
                '"controller" trains such a rule for any scorer'
            )
