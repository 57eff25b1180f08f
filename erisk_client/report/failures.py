"""Whom the runs alerted on, where each one failed, and what other thresholds would have given."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from erisk_client.data.text import text_of
from erisk_client.evaluation.campaign import RunMeasures
from erisk_client.evaluation.decisions import decision_measures
from erisk_client.evaluation.truth import Truth
from erisk_client.formats.threads import merged
from erisk_client.model.scorer import LOWEST_SCORE
from erisk_client.report.tables import Record, Table, count, excerpt, plural
from erisk_client.store.snapshot import Snapshot

LISTED = 100
"""Subjects in one list; `erisk export` has them all."""
LATEST_HITS = 10
_QUOTED_CHARACTERS = 400
_STEPS = 60


class SentScores(NamedTuple):
    """One run's scores, with a row for each round and a column for each labelled subject."""

    scores: NDArray[np.float64]
    """NaN before a subject's first writing."""
    could_alert: NDArray[np.bool_]
    """False where the policy would not have alerted on any score, as while it waits."""
    threshold: float | None
    """The subjects' median, in the latest round in which the policy named any."""


class Sweep(NamedTuple):
    thresholds: NDArray[np.float64]
    measures: dict[str, NDArray[np.float64]]
    own_threshold: float | None


class Folded(NamedTuple):
    """Tables that the page shows once their title is clicked."""

    title: str
    tables: list[Table]


def read_scores(campaign: Snapshot, run: int, truth: Truth) -> SentScores:
    scores = np.full((len(campaign.rounds), len(truth.ids)), np.nan)
    could_alert = np.zeros(scores.shape, dtype=bool)
    latest = None
    for number, _, answer in campaign.answers(run):
        scores[number] = truth.pick(answer.scores)
        thresholds = truth.pick(answer.thresholds)
        could_alert[number] = np.isfinite(thresholds)
        if could_alert[number].any():
            latest = thresholds[could_alert[number]]
    if latest is None:
        # A policy that never names a threshold tells us nothing of when it waits.
        return SentScores(scores, ~np.isnan(scores), None)
    return SentScores(scores, could_alert, float(np.median(latest)))


def sweep(sent: SentScores, positive: NDArray[np.bool_], p: float) -> Sweep:
    """At each threshold, a subject is alerted on at its first score above it."""
    highest_so_far = np.maximum.accumulate(np.where(sent.could_alert, sent.scores, -np.inf), axis=0)
    # Even steps, and more of them where the subjects' highest scores lie close.
    scores, peaks = _given(sent.scores), _given(highest_so_far[-1])
    low, high = scores.min(), scores.max()
    steps = [*np.linspace(low, high, _STEPS), *np.quantile(peaks, np.linspace(0, 1, _STEPS))]
    if sent.threshold is not None and low <= sent.threshold <= high:
        steps.append(sent.threshold)
    thresholds = np.unique(steps)

    passed_in = np.transpose(
        [np.searchsorted(s, thresholds, side="right") for s in highest_so_far.T]
    )
    delays = np.where(passed_in < len(sent.scores), passed_in + 1, 0)
    measures = decision_measures(delays, positive, p)
    # With no alert at all, the lab's precision of 0 would look like a collapse.
    measures["precision"][~delays.any(axis=-1)] = np.nan
    return Sweep(thresholds, measures, sent.threshold)


def _given(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Without the stand-in for subjects who were never scored, unless there is nothing else."""
    finite = scores[np.isfinite(scores)]
    given = finite[finite != LOWEST_SCORE]
    return given if len(given) else finite


def alerted_table(campaign: Snapshot, truth: Truth | None, posts: bool) -> Table:
    """Those whom most runs alerted on, the earliest first."""
    runs = {f"run {run.number}": count for run in campaign.runs}
    rows: list[Record] = []
    for name, delays in zip(campaign.subjects, campaign.delays.T.tolist(), strict=True):
        if raised := [delay for delay in delays if delay]:
            row: Record = {run: delay or None for run, delay in zip(runs, delays, strict=True)}
            rows.append(row | {"subject": name, "runs": len(raised), "round": min(raised) - 1})
    listed = sorted(rows, key=lambda row: (-row["runs"], row["round"], row["subject"]))[:LISTED]

    columns = ["subject", *runs]
    note = "The writings read when each run alerted. For the reasons, use erisk explain SUBJECT."
    if truth:
        columns.insert(1, "label")
        labels = dict(
            zip(truth.names, np.where(truth.positive, "positive", "negative"), strict=True)
        )
        listed = [row | {"label": labels.get(row["subject"])} for row in listed]
    if posts:
        columns.append("latest_writing")
        _add_latest_writings(campaign, listed)
        note += " The writing quoted is the latest by the first alert."
    title = f"Alerted subjects: {len(listed):,} of {len(rows):,}, by how many runs alerted"
    return Table(title, columns, listed, note=note, numbers=runs)


def failures(
    campaign: Snapshot, truth: Truth, run: RunMeasures, sent: SentScores, posts: bool
) -> Folded:
    """A run's missed positives, false alerts and latest hits."""

    def rows(chosen: NDArray[np.bool_]) -> list[Record]:
        found = []
        for subject in np.flatnonzero(chosen).tolist():
            name, delay = truth.names[subject], int(run.delays[subject])
            number = delay - 1 if delay else nearest_miss(sent, subject)
            row = {"subject": name, "round": number, "score": sent.scores[number, subject]}
            found.append(row | {"command": _explain_command(run, name, number)})
        return found

    def table(title: str, rows: list[Record], most: int, note: str) -> Table:
        columns = ["subject", "round", "score", "command"]
        if posts:
            columns.append("latest_writing")
            _add_latest_writings(campaign, rows[:most])
        number = f"{most} of {len(rows):,}" if len(rows) > most else len(rows)
        return Table(f"{title}: {number}", columns, rows[:most], note=note)

    alerted = run.delays > 0
    missed = sorted(rows(truth.positive & ~alerted), key=lambda row: -row["score"])
    false_alerts = sorted(rows(~truth.positive & alerted), key=lambda row: row["round"])
    hits = sorted(rows(truth.positive & alerted), key=lambda row: -row["round"])
    tables = [
        table("Missed positives", missed, LISTED, "Each where it came nearest to an alert."),
        table("False alerts", false_alerts, LISTED, "Each at its alert, the earliest first."),
        table("Latest hits", hits, LATEST_HITS, "Positives at their alert, the latest first."),
    ]
    title = (
        f"Run {run.number} ({run.name}): {plural(len(missed), 'missed positive')}, "
        f"{plural(len(false_alerts), 'false alert')}, {plural(len(hits), 'hit')}"
    )
    return Folded(title, [each for each in tables if each.rows])


def nearest_miss(sent: SentScores, subject: int) -> int:
    """The round of its highest score, among those in which the policy could alert, if any."""
    scores, could_alert = sent.scores[:, subject], sent.could_alert[:, subject]
    if could_alert.any():
        scores = np.where(could_alert, scores, np.nan)
    return int(np.nanargmax(scores))


def _explain_command(run: RunMeasures, subject: str, number: int) -> str:
    words = ["erisk", "explain", "--db", run.db, "--run", run.number, "--round", number]
    if subject.startswith("-"):
        words.append("--")
    return shlex.join(map(str, [*words, subject]))


def _add_latest_writings(campaign: Snapshot, rows: Sequence[Record]) -> None:
    """Gives each row what its `subject` had last written by its `round`."""
    ids = np.array([campaign.subjects.index(row["subject"]) for row in rows], dtype=np.int64)
    limits = np.array([row["round"] for row in rows], dtype=np.int64)
    last_wrote = np.zeros(len(rows), dtype=np.int64)
    for number, active in campaign.activity():
        last_wrote[np.isin(ids, active) & (number <= limits)] = number

    rows_of_round = defaultdict(list)
    for row, number in zip(rows, last_wrote.tolist(), strict=True):
        rows_of_round[number].append(row)
    for number, wanted in rows_of_round.items():
        writings = campaign.writings(number, {row["subject"] for row in wanted})
        for row in wanted:
            own = [writing for writing in writings if writing.subject == row["subject"]]
            row["latest_writing"] = excerpt(text_of(merged(own)), _QUOTED_CHARACTERS)
