"""Choosing a policy's settings on out-of-fold trajectories."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from erisk_client.model.arrays import Floats, Ints, compiled
from erisk_client.model.policy import (
    Aim,
    BuiltInPolicy,
    Policy,
    Trajectories,
    decide,
    policy_hooks,
    stretch,
    threshold_of,
    weigh,
)
from erisk_client.policies.aims import DEADLINES, alert_costs, expected_loss, loss, trace
from erisk_client.policies.learned import Learned
from erisk_client.policies.rules import History, Mad, Moving, Threshold

_LEVELS = 60
_WAITS = (0, 1, 2, 4, 10, 25)
EVERYONE = -1e30
"""A level that all evidence passes. JSON has no infinity."""

Period = tuple[int, int | None]
"""A policy's `after` and `until`."""


@dataclass(frozen=True)
class Search:
    aim: Aim
    kinds: Sequence[type[Policy]] = (Threshold, Moving, History, Learned, Mad)
    given: dict[str, Any] = field(default_factory=dict)
    """Settings that the line-up fixes."""
    variants: Sequence[dict[str, Any]] = ({},)
    """The combinations of further settings that its `vary` asks to try."""
    share: float | None = None
    """The share of positives to tune for, if it is not the corpus's own."""


@dataclass(frozen=True)
class Choice:
    policy: Policy
    delays: Ints
    """For each subject, the round of its first alert counted from 1, or 0."""
    merit: float
    """The loss to expect on new subjects, as `Merit` estimates it."""
    tried: int = 0
    everyone_is_best: bool = False
    """Whether alerting on everyone is expected to do as well, or is what the policy does."""


def choose(search: Search, trajectories: Trajectories) -> Choice:
    merit = Merit(search.aim, trajectories, search.share)
    best, tried = None, 0
    for kind, variant in product(search.kinds, search.variants):
        varied = replace(search, given=search.given | variant)
        for choice in _choices(kind, varied, trajectories, merit):
            tried += choice.tried
            if best is None or choice.merit < best.merit - 1e-9:  # Simpler rules come first.
                best = choice
    assert best is not None
    (at_once,) = merit(np.ones((1, len(trajectories.labels)), np.int64))
    everyone_is_best = bool(at_once <= best.merit or threshold_of(best.policy) == EVERYONE)
    return replace(best, tried=tried, everyone_is_best=everyone_is_best)


def delays_of(policy: Policy, trajectories: Trajectories) -> Ints:
    """For each subject, the round of its first alert counted from 1, or 0."""
    delays = np.zeros(len(trajectories.labels), np.int64)
    for now, state in trace(policy, trajectories):
        alerts, _ = decide(policy, now, state)
        delays[alerts & (delays == 0)] = now.round
    return delays


def _choices(
    kind: type[Policy], search: Search, trajectories: Trajectories, merit: "Merit"
) -> Iterator[Choice]:
    """The best level for each shape, wait and deadline."""
    hooks = policy_hooks(kind)
    for shape in hooks.shapes(trajectories, search.aim, search.given):
        policy = kind(**shape | search.given)
        periods = _periods(search, trajectories)
        tried = _try_levels(policy, trajectories, periods, is_fixed=hooks.level in search.given)
        for (after, until), (levels, delays) in zip(periods, tried, strict=True):
            merits = merit(delays)
            if kind is not Threshold and len(levels) > 1:
                merits[0] = np.inf  # A level that everyone passes would switch its rule off.
            best = int(merits.argmin())
            chosen: dict[str, Any] = {"after": after, "until": until}
            chosen[hooks.level] = float(levels[best])
            yield Choice(replace(policy, **chosen), delays[best], merits[best], len(levels))


def _try_levels(
    policy: Policy, trajectories: Trajectories, periods: list[Period], is_fixed: bool
) -> Iterator[tuple[Floats, Ints]]:
    """For each period: the levels, and each subject's first alert at each level."""
    read, given = trajectories.read, np.array([threshold_of(policy)])
    evidence = _evidence(policy, trajectories)
    if is_fixed or not _weighs_by_its_threshold(policy, trajectories, evidence):
        for after, until in periods:
            period = evidence[:until], read[:until], after
            levels = given if is_fixed else _levels(*period, default=given)
            yield levels, _first_alerts(*period, levels)
        return
    # One pass cannot serve all levels, so it is stepped again for each.
    levels = _levels(trajectories.scores, read, 0, default=given)
    delays: list[list[Ints]] = [[] for _ in periods]
    for level in levels:
        evidence = _evidence(policy, trajectories, threshold=float(level))
        for rows, (after, until) in zip(delays, periods, strict=True):
            rows.append(_first_alerts(evidence[:until], read[:until], after, np.array([level])))
    for rows in delays:
        yield levels, np.concatenate(rows)


def _weighs_by_its_threshold(policy: Policy, trajectories: Trajectories, evidence: Floats) -> bool:
    """As a team's policy does that counts the scores above its threshold."""
    if isinstance(policy, BuiltInPolicy):
        return False
    levels = np.quantile(trajectories.scores, [0.1, 1]).tolist()
    others = (_evidence(policy, trajectories, threshold=level) for level in levels)
    return not all(np.array_equal(evidence, other, equal_nan=True) for other in others)


def _evidence(policy: Policy, trajectories: Trajectories, **changed: Any) -> Floats:
    """Rounds × subjects: what the policy, with any settings changed, compares with its level."""
    policy = replace(policy, **changed)
    evidence = np.empty(trajectories.scores.shape)
    for now, state in trace(policy, trajectories):
        evidence[now.round - 1], _ = weigh(policy, now, state)
    return evidence


def _periods(search: Search, trajectories: Trajectories) -> list[Period]:
    """The pairs of `after` and `until` to try."""
    deadlines: list[int | None] = [None]
    if "until" in search.given:
        deadlines = [search.given["until"]]
    elif search.aim in DEADLINES and DEADLINES[search.aim] < len(trajectories.scores):
        deadlines.append(DEADLINES[search.aim])
    if "after" in search.given:
        return [(search.given["after"], until) for until in deadlines]
    waits = [wait for wait in _WAITS if wait < trajectories.read[-1].max()]
    return [(wait, until) for wait in waits for until in deadlines if not until or wait < until]


def _levels(evidence: Floats, read: Ints, after: int, default: Floats) -> Floats:
    """Ascending levels, from alerting on everyone to no one, and finer where few are alerted."""
    peaks = evidence.max(axis=0, where=read > after, initial=-np.inf)
    distinct = np.unique(peaks[np.isfinite(peaks)])
    if not len(distinct):
        return default
    shares_alerted = np.linspace(1, 0, _LEVELS) ** 2
    levels = np.quantile(distinct, 1 - shares_alerted)
    # Below the lowest peak the same subjects are alerted, only sooner.
    first = evidence[min(after, len(evidence) - 1)]
    sooner = first[np.isfinite(first) & (first < distinct[0])]
    lower = np.quantile(sooner, [0.2, 0.6]) if len(sooner) else np.empty(0)
    return np.array([EVERYONE, *lower, *levels])


@compiled
def _first_alerts(evidence: Floats, read: Ints, after: int, levels: Floats) -> Ints:
    """Levels × subjects: the first round, from 1, whose evidence is above the level; or 0."""
    delays = np.zeros((len(levels), evidence.shape[1]), np.int64)
    passed = np.zeros(evidence.shape[1], np.int64)
    for number in range(len(evidence)):
        for subject in range(evidence.shape[1]):
            if read[number, subject] > after:
                at = passed[subject]
                while at < len(levels) and evidence[number, subject] > levels[at]:
                    delays[at, subject] = number + 1
                    at += 1
                passed[subject] = at
    return delays


_POSITIVES_FOR_HALF = 200  # With this many, the observed loss counts as much as the expected one.
_CALIBRATED_AFTER = (1, 4, 50)  # Writings; and after the last.


class Merit:
    """The figure by which the search compares policies.

    The loss observed on a few dozen positives jumps with each subject, so its lowest point is
    mostly luck. Calibrated scores say how likely each subject is to be positive, and the loss
    expected from those chances is smooth. The merit starts from that, and moves towards the
    observed loss as the positives grow in number.
    """

    def __init__(self, aim: Aim, trajectories: Trajectories, share: float | None) -> None:
        self._aim, self._share = aim, share
        self._labels = trajectories.labels
        self._chances = _chances(trajectories)
        positives = self._labels.sum()
        self._trust = positives / (positives + _POSITIVES_FOR_HALF)

    def __call__(self, delays: Ints) -> Floats:
        """Less is better. `delays` has a row for each level, from the lowest up."""
        observed = loss(self._aim, delays, self._labels, self._share)
        # Averaged over neighbouring levels, so that a lucky gap between two subjects does not win.
        smoothed = gaussian_filter1d(observed, 2, mode="nearest")
        smoothed[0] = observed[0]  # Alerting on everyone owes nothing to luck.
        expected = expected_loss(self._aim, delays, self._chances, self._share)
        merits: Floats = self._trust * smoothed + (1 - self._trust) * expected
        return merits + 2 * self._doubt(delays) if self._aim == "erde5" else merits

    def _doubt(self, delays: Ints) -> Floats:
        """The standard error of each level's ERDE5 gain over alerting on everyone at once.

        Little can be known within five writings, so a small gain there is most often luck.
        """
        labels = self._labels
        costs = alert_costs("erde5", labels, max(1, delays.max()), self._share)
        gains = costs[0] - costs[delays - 1, np.arange(len(labels))]
        # One more miss is allowed for, since a rule that happened to miss nobody is not certain.
        squares = gains.var(axis=1) * len(labels) + (delays != 1).any(axis=1)
        subjects = labels.sum() / self._share if self._share else len(labels)
        return np.asarray(np.sqrt(squares) / subjects)


def _chances(trajectories: Trajectories) -> Floats:
    """Each subject's chance of being positive, given its early and its late scores."""
    from sklearn.linear_model import LogisticRegression

    rounds = len(trajectories.scores)
    chosen = np.unique(np.minimum([*_CALIBRATED_AFTER, rounds], rounds)) - 1
    odds = stretch(trajectories.scores[chosen].T, trajectories.probability)
    odds = (odds - odds.mean(axis=0)) / (odds.std(axis=0) + 1e-9)
    # Heavier rows weaken the penalty, whose setting has another name in each scikit-learn.
    model = LogisticRegression().fit(odds, trajectories.labels, np.full(len(odds), 3.0))
    return np.asarray(model.predict_proba(odds)[:, 1])
