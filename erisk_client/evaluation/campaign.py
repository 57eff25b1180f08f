"""A stored campaign measured against labels."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from erisk_client.errors import InputError
from erisk_client.evaluation.bootstrap import RESAMPLES, Bootstrap, Estimate
from erisk_client.evaluation.decisions import MEASURES, PENALTY
from erisk_client.evaluation.filed import Filed
from erisk_client.evaluation.ranking import RANKED_AFTER
from erisk_client.evaluation.truth import Truth
from erisk_client.store.snapshot import Snapshot

Estimates = dict[str, Estimate]


@dataclass(frozen=True)
class RunMeasures:
    number: int
    name: str
    delays: NDArray[np.int64]
    """For each labelled subject."""
    decisions: Estimates
    rankings: dict[int, Estimates] = field(default_factory=dict)
    """By the number of writings read. The last is the latest round's."""
    stale_rounds: list[int] = field(default_factory=list)
    unsure_rounds: list[int] = field(default_factory=list)
    missed_rounds: list[int] = field(default_factory=list)
    rebuilt_rounds: list[int] = field(default_factory=list)
    """The first rounds that it answered with another scorer or policy."""

    @property
    def alerts(self) -> int:
        return int(np.count_nonzero(self.delays))

    @property
    def last_ranking(self) -> Estimates:
        return self.rankings[max(self.rankings)] if self.rankings else {}

    @property
    def lab_rankings(self) -> dict[int, Estimates]:
        return {read: self.rankings[read] for read in RANKED_AFTER if read in self.rankings}

    @property
    def estimates(self) -> Estimates:
        """Every measure under a name of its own, such as f1, ndcg10 and ndcg10_at_100."""
        estimates = self.decisions | self.last_ranking
        for read, ranking in self.lab_rankings.items():
            estimates |= {f"{name}_at_{read}": each for name, each in ranking.items()}
        return estimates


@dataclass(frozen=True)
class CampaignMeasures:
    path: Path
    truth: Truth
    p: float
    rounds: int
    runs: list[RunMeasures]
    baseline: RunMeasures
    """Alerting on everyone at their first writing."""

    def records(self) -> list[dict[str, Any]]:
        """What `erisk evaluate --json` prints."""
        return [self.record(run) for run in self.runs]

    def record(self, run: RunMeasures) -> dict[str, Any]:
        rankings = run.lab_rankings.items()
        return {
            "run": run.number,
            "name": run.name,
            **values(run.decisions),
            "alerts": run.alerts,
            "true_positives": int(np.count_nonzero(run.delays[self.truth.positive])),
            "subjects": len(self.truth.ids),
            "positives": int(self.truth.positive.sum()),
            "intervals": intervals(run.decisions),
            "ranking": {str(read): values(ranking) for read, ranking in rankings},
            "ranking_intervals": {str(read): intervals(ranking) for read, ranking in rankings},
            "last_ranking": values(run.last_ranking) or None,
            "last_ranking_intervals": intervals(run.last_ranking) or None,
            "missed_rounds": run.missed_rounds,
            "stale_rounds": run.stale_rounds,
            "unsure_rounds": run.unsure_rounds,
            "rebuilt_rounds": run.rebuilt_rounds,
        }


def values(estimates: Estimates) -> dict[str, float | None]:
    """As JSON has them, where an undefined one is null."""
    return {
        name: None if math.isnan(estimate.value) else estimate.value
        for name, estimate in estimates.items()
    }


def intervals(estimates: Estimates) -> dict[str, list[float] | None]:
    found = {name: estimate.interval for name, estimate in estimates.items()}
    return {name: list(interval) if interval else None for name, interval in found.items()}


def measure_campaign(
    campaign: Snapshot, truth: Truth, p: float = PENALTY, resamples: int = RESAMPLES
) -> CampaignMeasures:
    """With no `resamples` it is quicker, and has no intervals."""
    if not 0 <= p < math.inf:
        raise InputError(f"the penalty must be a number from 0 up, not {p}")
    bootstrap = Bootstrap(truth.positive, resamples)

    def decisions(delays: NDArray[np.int64]) -> Estimates:
        if not campaign.rounds:
            return dict.fromkeys(MEASURES, Estimate(math.nan, np.empty(0)))
        return bootstrap.decisions(delays, p)

    runs = []
    for run in campaign.runs:
        filed = Filed(campaign, run.number)
        delays = filed.delays()[truth.ids]
        rankings = {
            read: bootstrap.ranking(truth.pick(filed.scores(read - 1)), truth.names)
            for read in ranking_moments(campaign)
        }
        changes = [period.first_round for period in campaign.history(run.number)[1:]]
        runs.append(
            RunMeasures(
                run.number,
                run.name,
                delays,
                decisions(delays),
                rankings,
                stale_rounds=filed.stale_rounds,
                unsure_rounds=filed.unsure_rounds,
                missed_rounds=filed.missed_rounds,
                rebuilt_rounds=[number for number in changes if number < len(campaign.rounds)],
            )
        )
    at_once = _first_writings(campaign)[truth.ids]
    baseline = RunMeasures(len(runs), "alert on everyone", at_once, decisions(at_once))
    return CampaignMeasures(campaign.path, truth, p, len(campaign.rounds), runs, baseline)


def ranking_moments(campaign: Snapshot) -> list[int]:
    """The lab's numbers of writings that the campaign has reached, and its latest."""
    reached = [each.number + 1 for each in campaign.rounds]
    return [read for read in reached if read in RANKED_AFTER or read == reached[-1]]


def _first_writings(campaign: Snapshot) -> NDArray[np.int64]:
    """By subject, the delay of an alert at their first writing."""
    delays = np.zeros(len(campaign.subjects), dtype=np.int64)
    for number, active in campaign.activity():
        newcomers = active[delays[active] == 0]
        delays[newcomers] = number + 1
    return delays
