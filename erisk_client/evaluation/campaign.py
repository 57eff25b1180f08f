"""Stored campaigns measured against labels, alone or side by side."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from erisk_client.corpus.read import Labels
from erisk_client.errors import InputError
from erisk_client.evaluation import PENALTY
from erisk_client.evaluation.bootstrap import RESAMPLES, Bootstrap, Estimate
from erisk_client.evaluation.ranking import RANKED_AFTER
from erisk_client.evaluation.truth import Truth, shared_truths
from erisk_client.store.schema import MISSED, STALE
from erisk_client.store.snapshot import Snapshot, StoredRun, snapshot

Estimates = dict[str, Estimate]


@dataclass(frozen=True)
class RunMeasures:
    """A run, measured on its answers as the lab filed them."""

    letter: str
    """Its campaign's letter in a comparison, and otherwise empty."""
    number: int
    name: str
    db: Path
    rounds: int
    caveats: dict[str, list[int]]
    """The rounds of its gaps, stale answers and rebuilds, by their key in JSON."""
    delays: NDArray[np.int64]
    """For each labelled subject."""
    scores: dict[int, NDArray[np.float64]]
    """By writings read: the lab's numbers that the campaign has reached, and its latest."""
    decisions: Estimates
    rankings: dict[int, Estimates]

    @property
    def id(self) -> str:
        return f"{self.letter}{self.number}"

    @property
    def alerts(self) -> int:
        return int(np.count_nonzero(self.delays))

    @property
    def estimates(self) -> Estimates:
        """Every measure under a name of its own, such as f1, ndcg10 and ndcg10_at_100."""
        estimates = self.decisions | self.rankings.get(self.rounds, {})
        for read in RANKED_AFTER:
            for name, estimate in self.rankings.get(read, {}).items():
                estimates[f"{name}_at_{read}"] = estimate
        return estimates


@dataclass(frozen=True)
class Measures:
    """The runs of one or several campaigns, measured on the same resamples of the same subjects."""

    runs: list[RunMeasures]
    baseline: Estimates
    """Of alerting on everyone at their first writing."""
    truth: Truth
    p: float

    @property
    def names(self) -> list[str]:
        """The measures that every run has."""
        every = [run.estimates for run in self.runs]
        return [name for name in every[0] if all(name in estimates for estimates in every)]

    def records(self) -> list[dict[str, Any]]:
        """What `erisk evaluate --json` prints."""
        return [self._record(run) for run in self.runs]

    def _record(self, run: RunMeasures) -> dict[str, Any]:
        labs = {str(read): each for read, each in run.rankings.items() if read in RANKED_AFTER}
        last = run.rankings.get(run.rounds, {})
        return {
            "run": run.number,
            "name": run.name,
            **values(run.decisions),
            "alerts": run.alerts,
            "true_positives": int(np.count_nonzero(run.delays[self.truth.positive])),
            "subjects": len(self.truth.ids),
            "positives": int(self.truth.positive.sum()),
            "intervals": _intervals(run.decisions),
            "ranking": {read: values(ranking) for read, ranking in labs.items()},
            "ranking_intervals": {read: _intervals(ranking) for read, ranking in labs.items()},
            "last_ranking": values(last) or None,
            "last_ranking_intervals": _intervals(last) or None,
            **run.caveats,
        }

    def comparison(self, names: Sequence[str] = (), against: str | None = None) -> dict[str, Any]:
        """What `erisk compare --json` prints. By default, for every measure and every pair."""
        estimates = {run.id: run.estimates for run in self.runs}
        pairs = list(combinations(estimates, 2))
        if against:
            pairs = [(against, id_) for id_ in estimates if id_ != against]
        differences = []
        for name in names or self.names:
            for other, id_ in pairs:
                ours, theirs = estimates[id_][name], estimates[other][name]
                difference = ours - theirs
                row: dict[str, Any] = {"measure": name, "id": id_, "against": other}
                row |= values({"value": ours, "against_value": theirs, "difference": difference})
                row |= _intervals({"interval": difference})
                differences.append(row | {"beyond_noise": difference.beyond_noise})
        runs = [{"id": run.id, "db": str(run.db), **self._record(run)} for run in self.runs]
        return {"runs": runs, "differences": differences}


def values(estimates: Estimates) -> dict[str, float | None]:
    """As JSON has them, where an undefined one is null."""
    return {name: None if math.isnan(e.value) else e.value for name, e in estimates.items()}


def _intervals(estimates: Estimates) -> dict[str, list[float] | None]:
    return {name: list(e.interval) if e.interval else None for name, e in estimates.items()}


def lettered(dbs: Sequence[Path]) -> dict[str, Path]:
    if not 1 <= len(dbs) <= len(ascii_uppercase):
        raise InputError(f"compare takes 1 to {len(ascii_uppercase)} campaigns, not {len(dbs)}")
    return dict(zip(ascii_uppercase, dbs, strict=False))


def read_measures(
    dbs: Mapping[str, Path],
    labels: Labels,
    p: float = PENALTY,
    skip_unlabelled: bool = False,
    resamples: int = RESAMPLES,
) -> Measures:
    """The keys of `dbs` are letters, or "" for a campaign on its own."""
    with ExitStack() as stack:
        campaigns = {letter: stack.enter_context(snapshot(db)) for letter, db in dbs.items()}
        return measure(campaigns, labels, p, skip_unlabelled, resamples)


def measure(
    campaigns: Mapping[str, Snapshot],
    labels: Labels,
    p: float = PENALTY,
    skip_unlabelled: bool = False,
    resamples: int = RESAMPLES,
) -> Measures:
    """With no `resamples` it is quicker, and has no intervals."""
    if not 0 <= p < math.inf:
        raise InputError(f"the penalty must be a number from 0 up, not {p}")
    for letter, campaign in campaigns.items():
        if letter and not campaign.rounds:
            raise InputError(f"{campaign.path}: no round has been answered yet")
    snapshots = list(campaigns.values())
    truths = shared_truths(snapshots, labels, skip_unlabelled)
    bootstrap = Bootstrap(truths[0].positive, resamples)
    runs = []
    for (letter, campaign), truth in zip(campaigns.items(), truths, strict=True):
        runs += [_measure_run(letter, campaign, run, truth, bootstrap, p) for run in campaign.runs]
    if len({run.rounds for run in runs}) > 1:
        lengths = ", ".join(f"{len(each.rounds):,} in {key}" for key, each in campaigns.items())
        truths[0].remarks.append(f"the campaigns have different numbers of rounds: {lengths}")
    at_once = _first_writings(snapshots[0])[truths[0].ids]
    return Measures(runs, bootstrap.decisions(at_once, p), truths[0], p)


def _measure_run(
    letter: str, campaign: Snapshot, run: StoredRun, truth: Truth, bootstrap: Bootstrap, p: float
) -> RunMeasures:
    """The lab never got a stale answer, whose place an older one took, or a missed one."""
    rounds, caveats = len(campaign.rounds), _caveats(campaign, run.number)
    unsent = {*caveats["stale_rounds"], *caveats["missed_rounds"]}

    # An alert first raised in an unsent answer arrived with the next one.
    delays = campaign.delays[run.number, truth.ids]
    for number in sorted(unsent):
        delays[delays == number + 1] = 0 if number + 1 == rounds else number + 2

    scores = {}
    for read in range(1, rounds + 1):
        if read in RANKED_AFTER or read == rounds:
            latest_sent = max(set(range(read)) - unsent, default=0)
            scores[read] = truth.pick(campaign.answer(run.number, latest_sent).scores)
    return RunMeasures(
        letter=letter,
        number=run.number,
        name=run.name,
        db=campaign.path,
        rounds=rounds,
        caveats=caveats,
        delays=delays,
        scores=scores,
        decisions=bootstrap.decisions(delays, p),
        rankings={read: bootstrap.ranking(each, truth.names) for read, each in scores.items()},
    )


def _caveats(campaign: Snapshot, run: int) -> dict[str, list[int]]:
    unsure = {row.round for row in campaign.incidents() if (row.kind, row.run) == ("unsure", run)}
    changes = [period.first_round for period in campaign.history(run)[1:]]
    return {
        "missed_rounds": [number for number, of in campaign.answers_with(MISSED) if of == run],
        "stale_rounds": [number for number, of in campaign.answers_with(STALE) if of == run],
        "unsure_rounds": sorted(unsure),
        "rebuilt_rounds": [number for number in changes if number < len(campaign.rounds)],
    }


def _first_writings(campaign: Snapshot) -> NDArray[np.int64]:
    """By subject, the delay of an alert at their first writing."""
    delays = np.zeros(len(campaign.subjects), dtype=np.int64)
    for number, active in campaign.activity():
        newcomers = active[delays[active] == 0]
        delays[newcomers] = number + 1
    return delays
