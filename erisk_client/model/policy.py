"""What every policy is: a number for each subject, and a threshold that it must pass."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta
from scipy.special import expit, logit

from erisk_client.errors import ContractError
from erisk_client.model.arrays import Bools, Floats, Ints
from erisk_client.model.part import Configurable, Count, Part, State

_EDGE = 1e-12


def stretch(scores: Floats, probability: bool) -> Floats:
    """Log-odds of probabilities. Other scores are unbounded, so they are tamed instead."""
    stretched: Floats = logit(scores.clip(_EDGE, 1 - _EDGE)) if probability else np.arcsinh(scores)
    return stretched


def unstretch(values: Floats, probability: bool) -> Floats:
    scores: Floats = expit(values) if probability else np.sinh(values.clip(-80, 80))
    return scores


@dataclass(frozen=True)
class Trajectories:
    scores: Floats
    """Rounds × subjects. A subject whose writings have ended keeps its last score."""
    lengths: Ints
    labels: Bools
    probability: bool

    @cached_property
    def read(self) -> Ints:
        """Rounds × subjects: the writings read."""
        return np.minimum(np.arange(1, len(self.scores) + 1)[:, None], self.lengths)


Aim = Literal["f_latency", "erde5", "erde50", "f1"]
"""The measures that a policy can be tuned for."""


@dataclass(frozen=True)
class Standing:
    """Every subject seen so far, after a round, as a policy is handed them.

    Attributes:
        round: How many rounds there have been, this one included.
        scores: Each subject's latest score from the run's scorer.
        read: How many writings each has had.
        active: Who wrote in this round.
        probability: Whether the scores are probabilities.
        scorer_state: The scorer's own state, for a policy that sets `reads_scorer_state`.

    Example:
        def weigh(self, now, state):
            return np.where(now.read >= 3, now.scores, -np.inf), self.threshold
    """

    round: int
    scores: Floats
    read: Ints
    active: Bools
    probability: bool
    scorer_state: State = field(default_factory=dict)


class Policy(Configurable):
    """Turns scores into alerts. Write `weigh`, and declare the setting `threshold: float`.

    It alerts on a subject whose number from `weigh` is above the threshold. Tuning is faster if
    that number does not depend on the threshold, since one pass then tries them all.
    `initial_state` and `state` are as for `Scorer`, but with a row for every subject seen so far.

    Settings of every policy:
        after: Alert only when more writings than this have been read.
        until: Raise no new alert after this many rounds.

    Example:
        class Silence(Policy):
            threshold: float = 3

            def initial_state(self):
                return {"silent": 0}

            def weigh(self, now, state):
                state["silent"] = np.where(now.active, 0, state["silent"] + 1)
                return state["silent"] * now.scores, np.nan
    """

    reads_scorer_state: ClassVar[bool] = False
    """If so, `now.scorer_state` is filled even in a rebuild, which steps the scorer for that."""

    after: Annotated[int, Meta(ge=0)] = 0
    until: Count | None = None

    def weigh(self, now: Standing, state: State) -> tuple[Floats, Floats | float]:
        """Each subject's number and, for display, the score that would just pass (NaN will do)."""
        raise NotImplementedError


class BuiltInPolicy(Policy):
    """The hooks of our own policies. A team's class has none, so its names cannot collide."""

    level: ClassVar[str] = "threshold"
    """The name of the setting that is its threshold."""
    on_scores: ClassVar[bool] = False
    """Whether its threshold is on the scale of the scores."""
    needs_every_score: ClassVar[bool] = False

    @property
    def scores_kept(self) -> int | None:
        """How many of a subject's latest scores its state follows from; None for all."""
        return None if self.initial_state() else 1

    @classmethod
    def check(cls, scorer: Part, given: dict[str, Any], is_tuned: bool) -> None:
        """Raise ValueError if a run cannot have it with this scorer and these settings."""

    @classmethod
    def shapes(
        cls, trajectories: Trajectories, aim: Aim, given: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        """The values of its own settings, the threshold aside, that tuning should try."""
        yield {}


def policy_hooks(kind: type[Policy]) -> type[BuiltInPolicy]:
    """The class itself or, for a team's own, the default hooks."""
    return kind if issubclass(kind, BuiltInPolicy) else BuiltInPolicy


def scores_kept(policy: Policy) -> int | None:
    if isinstance(policy, BuiltInPolicy):
        return policy.scores_kept
    return None if policy.initial_state() or policy.reads_scorer_state else 1


def threshold_of(policy: Policy) -> float:
    return float(getattr(policy, policy_hooks(type(policy)).level))


def weigh(policy: Policy, now: Standing, state: State) -> tuple[Floats, Floats | float]:
    result = policy.weigh(now, state)
    if not isinstance(result, tuple) or len(result) != 2:
        raise ContractError("must return two things from weigh, as in `return numbers, np.nan`")
    return result


def decide(policy: Policy, now: Standing, state: State) -> tuple[Bools, Floats]:
    """Whom to alert on, and the thresholds to show."""
    evidence, shown = weigh(policy, now, state)
    in_time = policy.until is None or now.round <= policy.until
    allowed = (now.read > policy.after) & in_time
    if (np.isnan(evidence) & allowed).any():
        raise ContractError("gave nan, which passes no threshold; for no alert, give -inf")
    alerts = allowed & (evidence > threshold_of(policy))
    return alerts, np.where(allowed, shown, np.nan)
