"""How scores move against the threshold."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from erisk_client.evaluation.truth import Truth
from erisk_client.model.scorer import LOWEST_SCORE
from erisk_client.report.explain import ANY_SCORE, Moment, Why
from erisk_client.report.figures.plot import (
    BLUE,
    GREY,
    INK,
    RED,
    Plot,
    panels,
    round_ticks,
    score_axis,
    side_by_side,
    writings_axis,
)
from erisk_client.report.tables import plural
from erisk_client.store.snapshot import Snapshot

_EACH = 12
"""Subjects drawn from each of two groups; more lines than that hide one another."""
_POINTS = 100
_THRESHOLD: dict[str, Any] = {"color": INK, "ls": (0, (3, 2)), "lw": 0.9}
_ALERT: dict[str, Any] = {"marker": "o", "color": RED, "mec": "white", "mew": 0.5, "ls": ""}


@dataclass(frozen=True)
class _Paths:
    """One run's scores for the subjects drawn."""

    read: NDArray[np.int64]
    scores: NDArray[np.float64]
    """A row for each entry of `read`, and a column for each subject."""
    threshold: NDArray[np.float64]
    delays: NDArray[np.int64]


def trajectories(campaign: Snapshot, truth: Truth | None) -> Plot:
    if truth:
        blue_name, grey_name = "positive", "negative"
        ids, is_blue = truth.ids, truth.positive
    else:
        blue_name, grey_name = "alerted on by a run", "never alerted on"
        ids, is_blue = np.arange(len(campaign.subjects)), np.any(campaign.delays, axis=0)
    random = np.random.default_rng(0)
    grey = random.permutation(ids[~is_blue])[:_EACH]
    blue = random.permutation(ids[is_blue])[:_EACH]
    drawn = np.concatenate([grey, blue])
    colours = [GREY] * len(grey) + [BLUE] * len(blue)
    ends = np.zeros(len(campaign.subjects), dtype=np.int64)
    for number, active in campaign.activity():
        ends[active] = number + 1
    runs = [_paths(campaign, run.number, drawn) for run in campaign.runs]

    def draw(figure: Figure, narrow: bool) -> None:
        columns = 2 if len(runs) == 4 else min(len(runs), 3)
        if narrow:
            columns = 1
        rows = math.ceil(len(runs) / columns)
        grid = panels(figure, rows, columns, (1.55 if narrow else 1.85) * rows + 0.35)
        for run, (axes, paths) in enumerate(zip(grid, runs, strict=False)):
            _draw_paths(axes, paths, ends[drawn], colours)
            title = f"Run {run}"
            if (paths.threshold < ANY_SCORE).any():
                title += " (any score alerts)"
            axes.set(title=title, ylabel="" if run % columns else "Score")
        key = [
            Line2D([], [], color=BLUE, label=blue_name),
            Line2D([], [], color=GREY, label=grey_name),
            Line2D([], [], label="threshold", **_THRESHOLD),
            Line2D([], [], label="alert", ms=3.8, **_ALERT),
        ]
        spare = grid[len(runs) :]
        for axes in spare:
            axes.set_axis_off()
        if spare:
            spare[-1].legend(handles=key, loc="center")
        else:
            figure.legend(handles=key, loc="outside upper center", ncols=2 if narrow else 4)

    caption = (
        f"The same {plural(len(drawn), 'subject')} in each run, drawn at random: "
        f"{len(blue)} {blue_name} and {len(grey)} {grey_name}. "
        "A line ends with its subject's writings. The threshold is the subjects' median."
    )
    return Plot("trajectories", "Score trajectories", caption, draw)


def _paths(campaign: Snapshot, run: int, drawn: NDArray[np.intp]) -> _Paths:
    read = np.array([each.number + 1 for each in campaign.rounds])
    delays = campaign.delays[run, drawn]
    if len(read) > _POINTS:
        evenly_on_a_log_scale = np.geomspace(read[0], read[-1], _POINTS).round()
        read = read[np.isin(read, evenly_on_a_log_scale) | np.isin(read, delays)]
    scores, threshold = np.full((len(read), len(drawn)), np.nan), np.full(len(read), np.nan)
    for at, writings in enumerate(read.tolist()):
        answer = campaign.answer(run, writings - 1)
        seen = drawn < len(answer.scores)
        scores[at, seen] = answer.scores[drawn[seen]]
        named = answer.thresholds[np.isfinite(answer.thresholds)]
        if len(named):
            threshold[at] = np.median(named)
    scores[scores == LOWEST_SCORE] = np.nan
    return _Paths(read, scores, threshold, delays)


def _draw_paths(axes: Axes, paths: _Paths, ends: NDArray[np.int64], colours: list[str]) -> None:
    for scores, delay, end, colour in zip(paths.scores.T, paths.delays, ends, colours, strict=True):
        shown = paths.read <= max(end, delay)
        lone = "." if shown.sum() == 1 else None
        style: dict[str, Any] = {"color": colour, "lw": 0.7, "alpha": 0.8, "marker": lone, "ms": 3}
        axes.plot(paths.read[shown], scores[shown], **style)
        if delay:
            axes.plot(delay, scores[paths.read == delay], zorder=4, ms=3.8, **_ALERT)
    _draw_threshold(axes, paths.read, paths.threshold)
    score_axis(axes, "y", paths.scores)
    writings_axis(axes, int(paths.read[-1]))


def _draw_threshold(axes: Axes, at: NDArray[Any], thresholds: NDArray[np.float64]) -> None:
    """One that any score passes is left out, since it would stretch the axis to 1e30."""
    shown = thresholds >= ANY_SCORE
    if shown.any():
        # A policy may name a threshold in a single round, where a line would not show.
        marker = "_" if shown.sum() == 1 else None
        levels = np.where(shown, thresholds, np.nan)
        axes.plot(at, levels, zorder=3, marker=marker, label="threshold", **_THRESHOLD)


def against_threshold(why: Why) -> Plot:
    spans = {"": why.history}
    early = [moment for moment in why.history if moment.round <= why.moment.round]
    if 1 < len(early) < len(why.history) / 3:
        spans = {f"Up to round {why.moment.round}": early, "All rounds": why.history}

    def draw(figure: Figure, narrow: bool) -> None:
        grid = side_by_side(figure, len(spans), narrow, 2.2)
        for axes, (title, moments) in zip(grid, spans.items(), strict=True):
            _draw_moments(axes, moments, why.alert_round)
            axes.set(title=title, xlabel="Round", ylabel="Score")
        figure.legend(*grid[-1].get_legend_handles_labels(), loc="outside upper center", ncols=3)

    caption = "The score sent after each round, and the score that the policy asked for."
    if any(moment.any_score for moment in why.history):
        caption += " No threshold is drawn where the policy alerts on any score."
    elif any(moment.threshold is None for moment in why.history):
        caption += " Where the threshold is missing, no score would have raised an alert."
    return Plot("score", "Score against threshold", caption, draw)


def _draw_moments(axes: Axes, moments: list[Moment], alert_round: int | None) -> None:
    rounds = np.array([moment.round for moment in moments])
    scores = np.array([moment.score if moment.is_scored else np.nan for moment in moments])
    thresholds = np.array([moment.threshold for moment in moments], dtype=np.float64)
    axes.plot(rounds, scores, color=BLUE, marker="." if len(rounds) <= 30 else None, label="score")
    _draw_threshold(axes, rounds, thresholds)
    alert = rounds == alert_round
    if alert.any():
        axes.plot(rounds[alert], scores[alert], label="alert", ms=6.5, zorder=4, **_ALERT)
    axes.xaxis.set_major_locator(round_ticks(6))
    score_axis(axes, "y", scores)
    axes.grid(axis="y")
