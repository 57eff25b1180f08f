"""The report: a campaign's figures and tables on one page."""

import time
from typing import Any

from erisk_client.evaluation.campaign import CampaignMeasures, measure_campaign
from erisk_client.evaluation.sweep import read_scores, sweep
from erisk_client.evaluation.truth import Truth
from erisk_client.report import timing_tables
from erisk_client.report.figures.alerts import agreement, alerts_over_time
from erisk_client.report.figures.plot import Plot
from erisk_client.report.figures.rankings import rankings
from erisk_client.report.figures.scores import trajectories
from erisk_client.report.figures.thresholds import threshold_curves
from erisk_client.report.figures.time import time_by_round, time_by_stage
from erisk_client.report.history import history_table
from erisk_client.report.html import render_page
from erisk_client.report.measures import decision_table, interval_table, ranking_table
from erisk_client.report.status import facts, status_of
from erisk_client.report.subjects import Folded, alerted_table, failures
from erisk_client.report.tables import Table, clock, count, duration
from erisk_client.report.timings import Record, account
from erisk_client.store.snapshot import Snapshot

Section = list[Plot | Table | Folded | str]


class Report:
    """Reads all that it needs at once, so that the campaign is not held while it is drawn."""

    def __init__(
        self, campaign: Snapshot, truth: Truth | None, p: float, was_running: bool, posts: bool
    ) -> None:
        status, spent = status_of(campaign, was_running), account(campaign)
        self.sections: dict[str, Section] = {}
        if truth and campaign.rounds:
            measured = measure_campaign(campaign, truth, p)
            self.sections["Results"] = _results(campaign, measured)
            self.sections["Failures"] = _failures(campaign, measured, posts)
        self.sections["Time"] = _time(spent)
        if campaign.rounds:
            self.sections["Alerts"] = _alerts(campaign, truth)
        if campaign.delays.any():
            self.sections["Subjects"] = [alerted_table(campaign, truth, posts)]

        shown = facts(status)
        self._values: dict[str, Any] = {
            "name": campaign.path.name,
            "made": clock(time.time()),
            "posts": posts,
            "facts": {key: shown[key] for key in ("State", "Source", "Answers") if key in shown},
            "incidents": timing_tables.incidents_in_words(spent) if spent["incidents"] else None,
            "figures": {
                "rounds": count(status["rounds"]),
                "subjects": count(status["subjects"]),
                "writings": count(status["writings"]),
                "wall time": duration(spent["wall"]),
            },
            "runs": history_table(spent["history"]),
        }

    @property
    def plots(self) -> list[Plot]:
        return [
            item for items in self.sections.values() for item in items if isinstance(item, Plot)
        ]

    def html(self) -> bytes:
        return render_page("report", sections=self.sections, **self._values)


def _results(campaign: Snapshot, measured: CampaignMeasures) -> Section:
    return [
        *measured.truth.remarks,
        decision_table(measured, bold=True),
        interval_table(measured),
        rankings(campaign, measured.truth),
        ranking_table(measured, bold=True),
    ]


def _failures(campaign: Snapshot, measured: CampaignMeasures, posts: bool) -> Section:
    truth = measured.truth
    lists, sweeps = [], []
    for run in measured.runs:
        sent = read_scores(campaign, run.number, truth)
        lists.append(failures(campaign, truth, run, sent, posts))
        sweeps.append(sweep(sent, truth.positive, measured.p))
    return [*lists, threshold_curves(measured.runs, sweeps)]


def _time(spent: Record) -> Section:
    section: Section = [" ".join(timing_tables.headline(spent))]
    if spent["statement"]:
        section.append(f"For a paper: {spent['statement']}")
    if spent["wall"]:
        section.append(time_by_stage(spent))
    if spent["rounds"]:
        section.append(time_by_round(spent))
    return [*section, *timing_tables.overview(spent)]


def _alerts(campaign: Snapshot, truth: Truth | None) -> Section:
    section: Section = [alerts_over_time(campaign, truth), trajectories(campaign, truth)]
    if len(campaign.runs) > 1:
        section.append(agreement(campaign))
    return section
