"""What a run's measures would have been with other thresholds on the scores that it sent."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erisk_client.evaluation.decisions import decision_measures
from erisk_client.evaluation.truth import Truth
from erisk_client.model.scorer import LOWEST_SCORE
from erisk_client.store.snapshot import Snapshot

_STEPS = 60


@dataclass(frozen=True)
class SentScores:
    """One run's scores, with a row for each round and a column for each labelled subject."""

    rounds: NDArray[np.int64]
    scores: NDArray[np.float64]
    """NaN before a subject's first writing."""
    could_alert: NDArray[np.bool_]
    """False where the policy would not have alerted on any score, as while it waits."""
    threshold: float | None
    """The subjects' median, in the latest round in which the policy named any."""


def read_scores(campaign: Snapshot, run: int, truth: Truth) -> SentScores:
    rounds = np.array([each.number for each in campaign.rounds])
    scores = np.full((len(rounds), len(truth.ids)), np.nan)
    could_alert = np.zeros(scores.shape, dtype=bool)
    latest = None
    for row, (_, _, answer) in enumerate(campaign.answers(run)):
        scores[row] = truth.pick(answer.scores)
        thresholds = truth.pick(answer.thresholds)
        could_alert[row] = np.isfinite(thresholds)
        if could_alert[row].any():
            latest = thresholds[could_alert[row]]
    if latest is None:
        # A policy that never names a threshold tells us nothing of when it waits.
        return SentScores(rounds, scores, ~np.isnan(scores), None)
    return SentScores(rounds, scores, could_alert, float(np.median(latest)))


@dataclass(frozen=True)
class Sweep:
    thresholds: NDArray[np.float64]
    """Ascending, from the lowest score to the highest."""
    measures: dict[str, NDArray[np.float64]]
    own_threshold: float | None


def sweep(sent: SentScores, positive: NDArray[np.bool_], p: float) -> Sweep:
    """At each threshold, a subject is alerted on at its first score above it."""
    counted = np.where(sent.could_alert, sent.scores, -np.inf)
    highest_so_far = np.maximum.accumulate(counted, axis=0)
    thresholds = _thresholds(sent, peaks=highest_so_far[-1])
    # One more entry, for a threshold that the subject never passes.
    delay_of_row = np.append(sent.rounds + 1, 0)
    rows = [np.searchsorted(subject, thresholds, side="right") for subject in highest_so_far.T]
    delays = delay_of_row[np.transpose(rows)]
    measures = decision_measures(delays, positive, p)
    # With no alert at all, the lab's precision of 0 would look like a collapse.
    measures["precision"][~delays.any(axis=-1)] = np.nan
    return Sweep(thresholds, measures, sent.threshold)


def _thresholds(sent: SentScores, peaks: NDArray[np.float64]) -> NDArray[np.float64]:
    """Even steps, and more of them where the subjects' highest scores lie close."""
    scores, peaks = _given(sent.scores), _given(peaks)
    low, high = scores.min(), scores.max()
    thresholds = [*np.linspace(low, high, _STEPS), *np.quantile(peaks, np.linspace(0, 1, _STEPS))]
    if sent.threshold is not None and low <= sent.threshold <= high:
        thresholds.append(sent.threshold)
    return np.unique(thresholds)


def _given(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Without the stand-in for subjects who were never scored, unless there is nothing else."""
    finite = scores[np.isfinite(scores)]
    given = finite[finite != LOWEST_SCORE]
    return given if len(given) else finite
