"""Stored campaigns measured against labels, alone or side by side."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from erisk_client.corpus.read import Labels
from erisk_client.errors import InputError
from erisk_client.evaluation.bootstrap import RESAMPLES, Bootstrap, Estimate
from erisk_client.evaluation.decisions import LOWER_IS_BETTER, MEASURES, PENALTY
from erisk_client.evaluation.ranking import RANKED_AFTER
from erisk_client.evaluation.truth import Truth, labels_and_source, match_labels
from erisk_client.store.schema import MISSED, STALE
from erisk_client.store.snapshot import Snapshot, snapshot

Estimates = dict[str, Estimate]


class Filed:
    """A run's answers as the lab filed them.

    They are the stored answers, less two kinds that were never sent: a stale one, whose place an
    older answer took, and a missed one, whose round went by without this database.
    """

    def __init__(self, campaign: Snapshot, run: int) -> None:
        self._campaign = campaign
        self._run = run
        self.stale_rounds = self._rounds_with(STALE)
        self.missed_rounds = self._rounds_with(MISSED)
        self.unsure_rounds = sorted(
            {row.round for row in campaign.incidents() if (row.kind, row.run) == ("unsure", run)}
        )
        """Their answers were sent, but the lab may hold older ones. They count as filed."""
        self._unsent = {*self.stale_rounds, *self.missed_rounds}

    def delays(self) -> NDArray[np.int64]:
        """By subject. An alert first raised in an unsent answer arrived with the next one."""
        delays: NDArray[np.int64] = self._campaign.delays[self._run].copy()
        for number in sorted(self._unsent):
            is_last = number == self._campaign.rounds[-1].number
            delays[delays == number + 1] = 0 if is_last else number + 2
        return delays

    def scores(self, number: int) -> NDArray[np.float64]:
        """By subject. For an unsent answer, those of the latest one before it that was sent."""
        while number > 0 and number in self._unsent:
            number -= 1
        return self._campaign.answer(self._run, number).scores

    def _rounds_with(self, status: str) -> list[int]:
        return [number for number, run in self._campaign.answers_with(status) if run == self._run]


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


def read_measures(
    db: Path,
    labels: Labels,
    p: float = PENALTY,
    skip_unlabelled: bool = False,
    resamples: int = RESAMPLES,
) -> CampaignMeasures:
    known, source = labels_and_source(labels)
    with snapshot(db) as campaign:
        truth = match_labels(campaign, known, source, skip_unlabelled)
        return measure_campaign(campaign, truth, p, resamples)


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


@dataclass(frozen=True)
class Comparison:
    """The runs of one or several campaigns, measured on the same resamples of the same subjects."""

    campaigns: dict[str, CampaignMeasures]
    """By letter."""
    remarks: list[str]
    """Who was left out, and what else makes the campaigns unequal."""

    @property
    def runs(self) -> dict[str, RunMeasures]:
        """By id: the campaign's letter and the run's number."""
        return {
            f"{letter}{run.number}": run
            for letter, campaign in self.campaigns.items()
            for run in campaign.runs
        }

    @property
    def measures(self) -> list[str]:
        """The measures that every run has."""
        every = [run.estimates for run in self.runs.values()]
        return [name for name in every[0] if all(name in estimates for estimates in every)]

    def check_choices(self, measures: Iterable[str], against: str | None) -> None:
        for measure in measures:
            if measure not in self.measures:
                raise InputError(f"--measure {measure}: choose from {', '.join(self.measures)}")
        if against is not None and against not in self.runs:
            raise InputError(f"--against {against}: choose from {', '.join(self.runs)}")

    def _run_records(self) -> list[dict[str, Any]]:
        return [
            {"id": f"{letter}{record['run']}", "db": str(campaign.path), **record}
            for letter, campaign in self.campaigns.items()
            for record in campaign.records()
        ]

    def record(self, measures: Iterable[str] = (), against: str | None = None) -> dict[str, Any]:
        """What `erisk compare --json` prints."""
        return {"runs": self._run_records(), "differences": self.differences(measures, against)}

    def differences(
        self, measures: Iterable[str] = (), against: str | None = None
    ) -> list[dict[str, Any]]:
        """One run's value less another's. By default, for every measure and every pair."""
        estimates = {id_: run.estimates for id_, run in self.runs.items()}
        if against:
            pairs = [(against, id_) for id_ in estimates if id_ != against]
        else:
            pairs = list(combinations(estimates, 2))
        rows = []
        for measure in measures or self.measures:
            for other, id_ in pairs:
                ours, theirs = estimates[id_][measure], estimates[other][measure]
                difference = ours - theirs
                rows.append(
                    {
                        "measure": measure,
                        "id": id_,
                        "against": other,
                        **values({"value": ours, "against_value": theirs}),
                        **values({"difference": difference}),
                        **intervals({"interval": difference}),
                        "beyond_noise": difference.beyond_noise,
                    }
                )
        return rows


def read_comparison(
    dbs: Sequence[Path], labels: Labels, p: float, skip_unlabelled: bool
) -> Comparison:
    if not 1 <= len(dbs) <= len(ascii_uppercase):
        raise InputError(f"compare takes 1 to {len(ascii_uppercase)} campaigns, not {len(dbs)}")
    known, source = labels_and_source(labels)
    with ExitStack() as stack:
        campaigns = [stack.enter_context(snapshot(db)) for db in dbs]
        for campaign in campaigns:
            if not campaign.rounds:
                raise InputError(f"{campaign.path}: no round has been answered yet")
        truths = [match_labels(each, known, source, skip_unlabelled) for each in campaigns]
        shared = _shared_subjects(truths)
        measured = {
            letter: measure_campaign(campaign, truth.only(shared), p)
            for letter, campaign, truth in zip(ascii_uppercase, campaigns, truths, strict=False)
        }

    remarks = [remark for truth in truths for remark in truth.remarks]
    if any(len(truth.names) > len(shared) for truth in truths):
        remarks.append(
            f"the campaigns' subjects differ, so only the {len(shared):,} in all are measured"
        )
    if len({each.rounds for each in measured.values()}) > 1:
        lengths = ", ".join(f"{each.rounds:,} in {letter}" for letter, each in measured.items())
        remarks.append(f"the campaigns have different numbers of rounds: {lengths}")
    return Comparison(measured, remarks)


def _shared_subjects(truths: Sequence[Truth]) -> set[str]:
    shared = set.intersection(*(set(truth.names) for truth in truths))
    if len(set(truths[0].only(shared).positive)) < 2:
        raise InputError(
            "the campaigns must share at least one positive and one negative subject; "
            "use erisk evaluate on each"
        )
    return shared


def best_first(measure: str, estimates: Mapping[str, Estimate]) -> list[str]:
    """The keys in order of merit, with undefined values last."""

    def loss(key: str) -> float:
        value = estimates[key].value
        if math.isnan(value):
            return math.inf
        return value if measure in LOWER_IS_BETTER else -value

    return sorted(estimates, key=loss)


def clear_leaders(measure: str, estimates: Mapping[str, Estimate]) -> list[str]:
    """The best run, if it leads every other beyond noise. Runs that never differ count as one."""
    best = estimates[best_first(measure, estimates)[0]]
    leads = {key: best - each for key, each in estimates.items() if not math.isnan(each.value)}
    leaders = [key for key, lead in leads.items() if lead.always_zero]
    rivals = [lead for key, lead in leads.items() if key not in leaders]
    if rivals and all(lead.beyond_noise for lead in rivals):
        return leaders
    return []
