"""The report: a campaign's figures and tables on one page."""

import time
from pathlib import Path
from typing import Any

from erisk_client.corpus.read import Labels
from erisk_client.evaluation.campaign import CampaignMeasures, measure_campaign
from erisk_client.evaluation.truth import Truth, labels_and_source, match_labels
from erisk_client.files import save
from erisk_client.report import timing_tables
from erisk_client.report.failures import Folded, alerted_table, failures, read_scores, sweep
from erisk_client.report.figures import (
    Plot,
    agreement,
    alerts_over_time,
    rankings,
    threshold_curves,
    time_by_round,
    time_by_stage,
    trajectories,
)
from erisk_client.report.measures import decision_table, interval_table, ranking_table
from erisk_client.report.output import check_free, render_page
from erisk_client.report.status import facts, history_table, status_of
from erisk_client.report.tables import Record, Table, clock, count, duration
from erisk_client.report.timings import account
from erisk_client.store.lock import is_running
from erisk_client.store.snapshot import Snapshot, snapshot

Section = list[Plot | Table | Folded | str]


class Report:
    """Reads all that it needs at once, so that the campaign is not held while it is drawn."""

    def __init__(
        self, db: Path, labels: Labels | None, p: float, skip_unlabelled: bool, posts: bool
    ) -> None:
        self._db = db
        was_running = is_running(db)
        with snapshot(db) as campaign:
            truth = None
            if labels:
                known, source = labels_and_source(labels)
                truth = match_labels(campaign, known, source, skip_unlabelled)
            self.remarks = truth.remarks if truth else []
            self._read(campaign, truth, p, was_running, posts)

    def _read(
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

    def save(self, out: Path, folder: Path | None, form: str, narrow: bool, force: bool) -> None:
        """Writes the page, and each figure if given a `folder`. A refusal leaves all unwritten."""
        plots: dict[Path, Plot] = {}
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            for items in self.sections.values():
                plots |= {folder / f"{x.name}.{form}": x for x in items if isinstance(x, Plot)}
        for file in plots:
            check_free(file, self._db, force)
        save(out, [render_page("report", sections=self.sections, **self._values)])
        for file, plot in plots.items():
            save(file, [plot.render(form, narrow)])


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
