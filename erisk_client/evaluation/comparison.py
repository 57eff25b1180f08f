"""The runs of one or several campaigns, measured on the same resamples of the same subjects."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from erisk_client.errors import InputError
from erisk_client.evaluation.bootstrap import Estimate
from erisk_client.evaluation.campaign import (
    CampaignMeasures,
    RunMeasures,
    intervals,
    measure_campaign,
    values,
)
from erisk_client.evaluation.decisions import LOWER_IS_BETTER
from erisk_client.evaluation.truth import Truth, match_labels
from erisk_client.store.snapshot import snapshot


@dataclass(frozen=True)
class Comparison:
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
    dbs: Sequence[Path], labels: Mapping[str, int], source: str, p: float, skip_unlabelled: bool
) -> Comparison:
    if not 1 <= len(dbs) <= len(ascii_uppercase):
        raise InputError(f"compare takes 1 to {len(ascii_uppercase)} campaigns, not {len(dbs)}")
    with ExitStack() as stack:
        campaigns = [stack.enter_context(snapshot(db)) for db in dbs]
        for campaign in campaigns:
            if not campaign.rounds:
                raise InputError(f"{campaign.path}: no round has been answered yet")
        truths = [match_labels(each, labels, source, skip_unlabelled) for each in campaigns]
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
