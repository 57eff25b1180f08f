"""The report: a campaign's figures and tables on one page."""

import time
from pathlib import Path

from erisk_client.evaluation.campaign import Measures, measure
from erisk_client.files import save
from erisk_client.report import figures
from erisk_client.report.failures import Folded, alerted_table, failures, read_scores, sweep
from erisk_client.report.figures import Plot
from erisk_client.report.measures import decision_table, interval_table, ranking_table
from erisk_client.report.output import check_free, render_page
from erisk_client.report.status import facts, history_table, status_of
from erisk_client.report.tables import Record, Table, clock
from erisk_client.report.timing_tables import headline, overview
from erisk_client.report.timings import account
from erisk_client.store.lock import is_running
from erisk_client.store.snapshot import Snapshot, snapshot

Section = list[Plot | Table | Folded | str]


class Report:
    """Reads all that it needs at once, so that the campaign is not held while it is drawn."""

    def __init__(
        self, db: Path, labels: Path | None, p: float, skip_unlabelled: bool, posts: bool
    ) -> None:
        self.db, self.posts, self.made = db, posts, clock(time.time())
        self.sections: dict[str, Section] = {}
        was_running = is_running(db)
        with snapshot(db) as campaign:
            self.facts = facts(status_of(campaign, was_running))
            measured = measure({"": campaign}, labels, p, skip_unlabelled) if labels else None
            self.truth = measured.truth if measured else None
            self.subjects, self.spent = len(campaign.subjects), account(campaign)
            self.runs = history_table(self.spent["history"])
            if measured and campaign.rounds:
                self.sections["Results"] = _results(measured)
                self.sections["Failures"] = _failures(campaign, measured, posts)
            self.sections["Time"] = _time(self.spent)
            if campaign.rounds:
                alerts = figures.alerts_over_time(campaign, self.truth)
                self.sections["Alerts"] = [alerts, figures.trajectories(campaign, self.truth)]
                if len(campaign.runs) > 1:
                    self.sections["Alerts"].append(figures.agreement(campaign))
            if campaign.delays.any():
                self.sections["Subjects"] = [alerted_table(campaign, self.truth, posts)]

    def save(self, out: Path, folder: Path | None, form: str, narrow: bool, force: bool) -> None:
        """Writes the page, and each figure if given a `folder`. A refusal leaves all unwritten."""
        plots: dict[Path, Plot] = {}
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            for items in self.sections.values():
                plots |= {folder / f"{x.name}.{form}": x for x in items if isinstance(x, Plot)}
        for file in plots:
            check_free(file, self.db, force)
        save(out, [render_page("report", report=self)])
        for file, plot in plots.items():
            save(file, [plot.render(form, narrow)])


def _results(measured: Measures) -> Section:
    decisions = [decision_table(measured), interval_table(measured)]
    return [
        *measured.truth.remarks,
        *decisions,
        figures.rankings(measured),
        ranking_table(measured),
    ]


def _failures(campaign: Snapshot, measured: Measures, posts: bool) -> Section:
    lists, sweeps = [], []
    for run in measured.runs:
        sent = read_scores(campaign, run.number, measured.truth)
        lists.append(failures(campaign, measured.truth, run, sent, posts))
        sweeps.append(sweep(sent, measured.truth.positive, measured.p))
    return [*lists, figures.threshold_curves(measured.runs, sweeps)]


def _time(spent: Record) -> Section:
    section: Section = [" ".join(headline(spent))]
    if spent["wall"]:
        section.append(figures.time_by_stage(spent))
    if spent["rounds"]:
        section += [figures.time_by_round(spent), f"For a paper: {spent['statement']}"]
    return [*section, *overview(spent)]
