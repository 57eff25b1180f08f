"""Whom the runs alerted on, where each one failed, and what other thresholds would have given."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erisk_client.data.text import text_of
from erisk_client.evaluation.campaign import RunMeasures
from erisk_client.evaluation.decisions import decision_measures
from erisk_client.evaluation.truth import Truth
from erisk_client.formats.threads import merged
from erisk_client.model.scorer import LOWEST_SCORE
from erisk_client.report.explain import shown_score
from erisk_client.report.tables import Column, Record, Table, count, excerpt, plural
from erisk_client.store.snapshot import Snapshot

LISTED = 100
"""Subjects in one list; `erisk export` has them all."""
LATEST_HITS = 10
_QUOTED = 400
"""Characters of a post."""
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


@dataclass(frozen=True)
class Folded:
    """Tables that the page shows once their title is clicked."""

    title: str
    tables: list[Table]


def alerted_table(campaign: Snapshot, truth: Truth | None, posts: bool) -> Table:
    """Those whom most runs alerted on, the earliest first."""
    label_of = {}
    if truth:
        for name, positive in zip(truth.names, truth.positive, strict=True):
            label_of[name] = "positive" if positive else "negative"
    rows = []
    for name, delays in zip(campaign.subjects, campaign.delays.T.tolist(), strict=True):
        if raised := [delay for delay in delays if delay]:
            row: Record = {str(run): delay or None for run, delay in enumerate(delays)}
            row |= {"subject": name, "label": label_of.get(name)}
            rows.append(row | {"runs": len(raised), "round": min(raised) - 1})
    rows.sort(key=lambda row: (-row["runs"], row["round"], row["subject"]))
    listed = rows[:LISTED]

    columns = [Column("subject", "Subject")]
    if truth:
        columns.append(Column("label", "Label"))
    columns += [Column(str(run.number), f"Run {run.number}", count) for run in campaign.runs]
    if posts:
        columns.append(Column("post", "Last writing before the first alert"))
        _add_posts(campaign, listed)
    note = "The writings read when each run alerted. For the reasons, use erisk explain SUBJECT."
    title = f"Alerted subjects: {len(listed):,} of {len(rows):,}, by how many runs alerted"
    return Table(title, columns, listed, note=note)


def failures(
    campaign: Snapshot, truth: Truth, run: RunMeasures, sent: SentScores, posts: bool
) -> Folded:
    """A run's missed positives, false alerts and latest hits."""
    missed, false_alerts, hits = [], [], []
    for subject, (name, delay) in enumerate(zip(truth.names, run.delays.tolist(), strict=True)):
        positive, scores = truth.positive[subject], sent.scores[:, subject]
        if not (positive or delay):
            continue
        at = np.searchsorted(sent.rounds, delay - 1) if delay else _nearest_miss(sent, subject)
        number = int(sent.rounds[at])
        command = _explain_command(campaign, name, run.number, number)
        row: Record = {"subject": name, "round": number, "score": scores[at], "command": command}
        if not delay:
            missed.append(row)
        elif positive:
            hits.append(row)
        else:
            false_alerts.append(row)
    missed.sort(key=lambda row: -row["score"])
    false_alerts.sort(key=lambda row: row["round"])
    hits.sort(key=lambda row: -row["round"])

    columns = [
        Column("subject", "Subject"),
        Column("round", "Round", str),
        Column("score", "Score", shown_score),
        Column("command", "To see why"),
    ]
    if posts:
        columns.append(Column("post", "Latest writing by then"))
        _add_posts(campaign, missed[:LISTED] + false_alerts[:LISTED] + hits[:LATEST_HITS])

    def table(title: str, rows: list[Record], most: int, note: str) -> Table:
        number = f"{most} of {len(rows):,}" if len(rows) > most else len(rows)
        return Table(f"{title}: {number}", columns, rows[:most], note=note)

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


def _nearest_miss(sent: SentScores, subject: int) -> np.intp:
    """The row of its highest score, among the rounds in which the policy could alert, if any."""
    scores, could_alert = sent.scores[:, subject], sent.could_alert[:, subject]
    if could_alert.any():
        scores = np.where(could_alert, scores, np.nan)
    return np.nanargmax(scores)


def _explain_command(campaign: Snapshot, subject: str, run: int, number: int) -> str:
    words = ["erisk", "explain", "--db", str(campaign.path), "--run", str(run)]
    words += ["--round", str(number)]
    if subject.startswith("-"):
        words.append("--")
    return shlex.join([*words, subject])


def _add_posts(campaign: Snapshot, rows: Sequence[Record]) -> None:
    """Gives each row the `post` that its `subject` had last written by its `round`."""
    id_of = {name: number for number, name in enumerate(campaign.subjects)}
    ids = np.array([id_of[row["subject"]] for row in rows], dtype=np.int64)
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
            row["post"] = excerpt(text_of(merged(own)), _QUOTED)
