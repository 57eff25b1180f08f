"""Figures fit for a paper. They hold no name and no post."""

import base64
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from numpy.typing import NDArray

from erisk_client.evaluation.campaign import Filed, RunMeasures, ranking_moments
from erisk_client.evaluation.ranking import alert_overlap, rank_correlation, ranked
from erisk_client.evaluation.truth import Truth
from erisk_client.model.scorer import LOWEST_SCORE
from erisk_client.report.explain import ANY_SCORE, Moment, Why
from erisk_client.report.failures import Sweep
from erisk_client.report.measures import HEADINGS
from erisk_client.report.tables import Record, duration, plural, share
from erisk_client.store.snapshot import Snapshot

# In inches: a paper's text width, and one column of it or a phone.
WIDE, NARROW = 7.0, 3.4

# More marks in a row, or bars in a figure, are drawn as pixels, which keeps a file small.
_MOST_MARKS, _MOST_BARS = 200, 3500
_STRIP_HALF_HEIGHT = 0.38
_SUBJECTS_OF_A_GROUP = 12  # More lines than that hide one another.
_POINTS_OF_A_LINE = 100

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"
PINK, RED, SKY = "#cc79a7", "#d55e00", "#56b4e9"
INK, GREY, PALE = "#1f2933", "#98a2ad", "#e6eaee"

_STYLE = {
    "font.size": 8,
    "text.color": INK,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.06,
    "grid.color": PALE,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.borderaxespad": 0.1,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "erisk",
}


# Dashes as well as colours, for print in black and white and for lines that coincide.
_LINES: list[dict[str, Any]] = [
    {"color": BLUE, "ls": "-"},
    {"color": ORANGE, "ls": (0, (4, 1.2))},
    {"color": GREEN, "ls": (0, (1, 1))},
    {"color": PINK, "ls": (0, (5, 1, 1, 1))},
    {"color": INK, "ls": (0, (2, 2))},
]
_CURVES: dict[str, dict[str, dict[str, Any]]] = {
    "higher is better": {"precision": _LINES[1], "recall": _LINES[2], "f_latency": _LINES[0]},
    "lower is better": {"erde5": _LINES[3], "erde50": {"color": INK, "ls": "-"}},
}
_THRESHOLD: dict[str, Any] = {"color": INK, "ls": (0, (3, 2)), "lw": 0.9}
_ALERT: dict[str, Any] = {"marker": "o", "color": RED, "mec": "white", "mew": 0.5, "ls": ""}
_SHADES = LinearSegmentedColormap.from_list("agreement", [RED, "white", BLUE])
_STAGE_COLOURS = {
    "startup": "#5f6b77",
    "preprocess": ORANGE,
    "features": BLUE,
    "predict": GREEN,
    "store": PINK,
    "network": SKY,
    "timeouts": RED,
    "other": GREY,
}
_TIME_PANELS = {
    "Computing": ("preprocess", "features", "predict", "store", "other"),
    "Waiting": ("network", "timeouts"),
}
_TIME_BARS = 200


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    draw: Callable[[Figure, bool], None]
    """Fills a figure, narrow or not, and sets its height."""

    def render(self, form: str, narrow: bool = False) -> bytes:
        with matplotlib.style.context(["default", _STYLE]):
            figure = Figure(figsize=(NARROW if narrow else WIDE, 2), layout="constrained")
            self.draw(figure, narrow)
            file = io.BytesIO()
            figure.savefig(file, format=form, dpi=300)
        return file.getvalue()

    def data_url(self, narrow: bool = False) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.render("svg", narrow)).decode()


def panels(
    figure: Figure, rows: int, columns: int, height: float, share: bool = False
) -> list[Axes]:
    figure.set_figheight(height)
    return list(figure.subplots(rows, columns, squeeze=False, sharey=share).flat)


def side_by_side(figure: Figure, number: int, narrow: bool, height: float) -> list[Axes]:
    """Panels in a row or, where there is no room, in a column."""
    if narrow:
        return panels(figure, number, 1, height * number)
    return panels(figure, 1, number, height)


def round_ticks(most: int, whole: bool = True) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1)


def writings_axis(axes: Axes, last: int) -> None:
    """Writings read, from 1. Most happens early, so a long campaign gets a logarithmic scale."""
    if last > 30:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if last < 300 else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlim(0.93, last * 1.07)
    else:
        axes.xaxis.set_major_locator(round_ticks(6))
        axes.set_xlim(1 - 0.02 * last, last * 1.02)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel("Writings read")


def score_axis(
    axes: Axes, side: Literal["x", "y"], scores: NDArray[np.float64], most: int = 6
) -> None:
    """A score that sums over words grows so large that a linear scale would hide its start."""
    axis = axes.xaxis if side == "x" else axes.yaxis
    if np.nanmax(abs(scores), initial=0) > 200:
        set_scale = axes.set_xscale if side == "x" else axes.set_yscale
        set_scale("symlog")
        axes.locator_params(side, numticks=most)
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    else:
        axis.set_major_locator(round_ticks(most, whole=False))


def rankings(campaign: Snapshot, truth: Truth) -> Plot:
    """Where the positives rank, after figures 4 and 5 of Loyola et al. (2021)."""
    runs = [Filed(campaign, run.number) for run in campaign.runs]

    def ranks_of_positives(run: Filed, read: int) -> NDArray[np.intp]:
        order = ranked(truth.pick(run.scores(read - 1)), truth.names)
        return np.flatnonzero(truth.positive[order]) + 1

    moments = {
        read: [ranks_of_positives(run, read) for run in runs] for read in ranking_moments(campaign)
    }
    subjects = len(truth.ids)
    as_pixels = bool(len(moments) * len(runs) * truth.positive.sum() > _MOST_BARS)

    def draw(figure: Figure, narrow: bool) -> None:
        columns = 1 if narrow or len(moments) in (1, 3) else 2
        rows = math.ceil(len(moments) / columns)
        grid = panels(figure, rows, columns, rows * (0.5 + 0.19 * len(runs)) + 0.2, share=True)
        for axes, (read, by_run) in zip(grid, moments.items(), strict=False):
            _draw_strips(axes, by_run, subjects, as_pixels)
            axes.set_title(f"After {plural(read, 'writing')}")
        for axes in grid[len(moments) :]:
            axes.set_axis_off()
        for axes in grid[-columns:]:
            axes.set_xlabel("Rank")

    caption = (
        f"Each strip holds all {subjects:,} subjects, with the highest score on the right. "
        f"The {truth.positive.sum():,} positives are blue: a good run gathers them on the right."
    )
    return Plot("rankings", "Where the positives rank", caption, draw)


def _draw_strips(
    axes: Axes, by_run: list[NDArray[np.intp]], subjects: int, as_pixels: bool
) -> None:
    runs = range(len(by_run))
    axes.barh(runs, subjects, 2 * _STRIP_HALF_HEIGHT, left=0.5, color=PALE)
    for run, ranks in enumerate(by_run):
        # A bar is one rank wide, but rare ones are widened so that they show in print.
        half_width = max(1, subjects / max(700, 5 * len(ranks))) / 2
        corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) * (half_width, _STRIP_HALF_HEIGHT)
        # One path for all the bars is far smaller in a file than one for each.
        bars = np.array([corners + np.array([rank, run]) for rank in ranks])
        path = Path.make_compound_path_from_polys(bars)
        axes.add_artist(PathPatch(path, color=BLUE, lw=0, rasterized=as_pixels))
    axes.set_yticks(runs, [f"Run {run}" for run in runs])
    ticks = round_ticks(6).tick_values(0, subjects)
    axes.set_xticks([1, *(tick for tick in ticks if 1 < tick <= subjects)])
    axes.set(xlim=(subjects + 0.5, 0.5), ylim=(len(runs) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.spines[:].set_visible(False)


def threshold_curves(runs: Sequence[RunMeasures], sweeps: Sequence[Sweep]) -> Plot:
    def draw(figure: Figure, narrow: bool) -> None:
        figure.set_figheight(1.2 * len(runs) + 0.6)
        grid = figure.subplots(len(runs), 2, squeeze=False, sharey="col")
        for row, run, swept in zip(grid, runs, sweeps, strict=True):
            for axes, (direction, lines) in zip(row, _CURVES.items(), strict=True):
                for measure, line in lines.items():
                    curve = swept.measures[measure]
                    axes.plot(swept.thresholds, curve, lw=1.1, **line)
                    _mark_own(axes, swept, run.decisions[measure].value, line["color"])
                axes.set_title(f"Run {run.number}" if narrow else f"Run {run.number}: {direction}")
                score_axis(axes, "x", swept.thresholds, most=3 if narrow else 6)
                axes.yaxis.set_major_locator(round_ticks(4, whole=False))
                axes.grid(axis="y")
        grid[0, 0].set_ylim(0, 1.04)
        grid[0, 1].set_ylim(bottom=0)
        for axes in grid[-1]:
            axes.set_xlabel("Threshold")
        key = [
            Line2D([], [], label=HEADINGS[measure], **line)
            for lines in _CURVES.values()
            for measure, line in lines.items()
        ]
        key.append(Line2D([], [], color=GREY, marker="o", ms=4, ls="", label="as it ran"))
        figure.legend(handles=key, loc="outside upper center", ncols=3 if narrow else 6)

    caption = (
        "Each curve alerts at a subject's first score above one fixed threshold, in the rounds in "
        "which the run's policy could alert. Dots are the run's real results, at its latest "
        "threshold, so a policy that does more than that lies off the curves. A threshold picked "
        "here is fitted to these labels, and will do less well on others."
    )
    if any(run.rebuilt_rounds for run in runs):
        caption += " The curves of a rebuilt run mix the scores of its scorers."
    return Plot("thresholds", "Measures at other thresholds", caption, draw)


def _mark_own(axes: Axes, swept: Sweep, value: float, colour: str) -> None:
    if swept.own_threshold is not None:
        at = np.clip(swept.own_threshold, swept.thresholds[0], swept.thresholds[-1])
        axes.plot(at, value, "o", color=colour, ms=4.5, mec="white", mew=0.5, zorder=4)


def alerts_over_time(campaign: Snapshot, truth: Truth | None) -> Plot:
    last = campaign.rounds[-1].number + 1
    groups = {f"All {len(campaign.subjects):,} subjects": campaign.delays}
    if truth:
        positives, negatives = truth.ids[truth.positive], truth.ids[~truth.positive]
        groups = {
            f"Positives ({len(positives):,})": campaign.delays[:, positives],
            f"Negatives ({len(negatives):,})": campaign.delays[:, negatives],
        }

    def draw(figure: Figure, narrow: bool) -> None:
        grid = side_by_side(figure, len(groups), narrow, 2.0 if narrow else 2.3)
        for axes, (title, delays) in zip(grid, groups.items(), strict=True):
            for run, own in enumerate(delays):
                alerts = np.sort(own[own > 0])
                steps = np.unique([1, *alerts, last])
                totals = np.searchsorted(alerts, steps, side="right")
                label = f"Run {run}" if axes is grid[0] else None
                line = _LINES[run % len(_LINES)]
                dot = "o" if last == 1 else None
                axes.step(
                    steps, totals, where="post", label=label, marker=dot, clip_on=False, **line
                )
            axes.set(title=title, ylabel="Subjects alerted on")
            axes.set_ylim(0, max((delays > 0).sum(-1).max(), 1) * 1.06)
            axes.yaxis.set_major_locator(round_ticks(6))
            axes.grid(axis="y")
            writings_axis(axes, last)
        figure.legend(loc="outside upper center", ncols=3 if narrow else 5, handlelength=2.4)

    caption = "How many subjects each run had alerted on after each number of writings."
    if not campaign.delays.any():
        caption += " No run has alerted."
    return Plot("alerts", "Alerts over time", caption, draw)


def agreement(campaign: Snapshot) -> Plot:
    last = campaign.rounds[-1].number
    scores = np.array([campaign.answer(run.number, last).scores for run in campaign.runs])
    matrices = {
        "Overlap of alerts": alert_overlap(campaign.delays > 0),
        "Correlation of scores": rank_correlation(scores),
    }

    def draw(figure: Figure, narrow: bool) -> None:
        grid = side_by_side(figure, 2, narrow, 0.55 + 0.28 * len(scores))
        for axes, (title, matrix) in zip(grid, matrices.items(), strict=True):
            _draw_matrix(axes, matrix)
            axes.set_title(title)

    caption = "Overlap is the share of the subjects alerted on by either run that both alerted on. "
    caption += "Correlation is Spearman's, of the latest scores. A dash means that it is undefined."
    return Plot("agreement", "Agreement between runs", caption, draw)


def _draw_matrix(axes: Axes, matrix: NDArray[np.float64]) -> None:
    shown = np.where(np.eye(len(matrix)), np.nan, matrix)
    axes.pcolormesh(shown, cmap=_SHADES, vmin=-1, vmax=1, edgecolors="white", lw=1.5)
    for (row, column), value in np.ndenumerate(matrix):
        if row != column:
            text = "–" if np.isnan(value) else f"{value:.2f}"
            colour = "white" if abs(value) > 0.75 else INK
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    middles, names = np.arange(len(matrix)) + 0.5, [f"Run {run}" for run in range(len(matrix))]
    axes.set_xticks(middles, names)
    axes.set_yticks(middles, names)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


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
    grey = random.permutation(ids[~is_blue])[:_SUBJECTS_OF_A_GROUP]
    blue = random.permutation(ids[is_blue])[:_SUBJECTS_OF_A_GROUP]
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
    if len(read) > _POINTS_OF_A_LINE:
        evenly_on_a_log_scale = np.geomspace(read[0], read[-1], _POINTS_OF_A_LINE).round()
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


def time_by_stage(time: Record) -> Plot:
    def draw(figure: Figure, narrow: bool) -> None:
        figure.set_figheight(1.9)
        axes, rows = figure.subplots(), time["by_stage"]
        stages, shares = [row["stage"] for row in rows], [100 * row["share"] for row in rows]
        bars = axes.barh(stages, shares, 0.72, color=[_STAGE_COLOURS[stage] for stage in stages])
        labels = [f"{share(row['share'])}  ({duration(row['seconds'])})" for row in rows]
        axes.bar_label(bars, labels, padding=4, fontsize=7)
        axes.set(xlim=(0, max(*shares, 1) * (1.6 if narrow else 1.2)), xticks=[])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.tick_params(length=0, labelsize=8)
        axes.spines["bottom"].set_visible(False)

    caption = f"Each stage's share of {duration(time['wall'])} of wall time. "
    caption += (
        "Timeouts are failed requests, and the pauses before a request or a scorer tries again."
    )
    return Plot("time-by-stage", "Time by stage", caption, draw)


def time_by_round(time: Record) -> Plot:
    rows = time["by_round"]
    width = math.ceil(len(rows) / _TIME_BARS)
    starts = np.arange(0, len(rows), width)
    edges = np.array([*(rows[at]["round"] for at in starts), rows[-1]["round"] + 1]) - 0.5
    sizes = np.diff([*starts, len(rows)])
    means = {
        stage: np.add.reduceat([row[stage] for row in rows], starts) / sizes
        for stage in _STAGE_COLOURS
    }
    stacks = {
        title: stages
        for title, stages in _TIME_PANELS.items()
        if any(means[stage].any() for stage in stages)
    }
    events = _events(time)

    def draw(figure: Figure, narrow: bool) -> None:
        heights = [1.15] * max(len(stacks), 1)
        if events:
            heights.append(0.16 * len(events))
        figure.set_figheight(sum(heights) + 0.25 * len(heights) + (1.0 if narrow else 0.6))
        grid = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
        for axes, (title, stages) in zip(grid.flat, stacks.items(), strict=False):
            _draw_stack(axes, title, {stage: means[stage] for stage in stages}, edges)
        last = grid.flat[-1]
        if events:
            _draw_events(last, events)
        # Requests may be failing for a round that has not arrived yet.
        end = max([edges[-1], *(max(rounds) + 0.5 for rounds in events.values())])
        last.set(xlabel="Round", xlim=(edges[0], end))
        last.xaxis.set_major_locator(round_ticks(5 if narrow else 10))
        if stacks:
            figure.legend(loc="outside upper center", ncols=3 if narrow else 7, handlelength=0.9)

    caption = "The time that each round took"
    caption += f", as the mean of every {width} rounds." if width > 1 else "."
    if events:
        caption += " Ticks mark the rounds of each failed request, incident and resume."
    return Plot("time-by-round", "Time round by round", caption, draw)


def _events(time: Record) -> dict[str, list[int]]:
    """The rounds of each cause of failure, each kind of incident and each resume."""
    events = {row["cause"]: row["rounds"] for row in time["by_cause"] if row["rounds"]}
    for incident in time["incidents"]:
        if incident["round"] is not None:
            events.setdefault(incident["kind"], []).append(incident["round"])
    starts = [row["first_round"] for row in time["by_launch"] if row["first_round"] is not None]
    if len(starts) > 1:
        events["resumed"] = starts[1:]
    return events


def _draw_stack(
    axes: Axes, title: str, means: dict[str, NDArray[np.float64]], edges: NDArray[np.float64]
) -> None:
    tops = np.cumsum(list(means.values()), axis=0)
    tallest, usual = tops.max(), np.percentile(tops[-1], 90)
    # One long timeout would flatten every other round.
    ceiling = 3 * usual if tallest > 6 * usual > 0 else 1.05 * tallest
    unit, scale = ("Milliseconds", 1000) if ceiling < 1 else ("Seconds", 1)
    for (stage, mean), top in zip(means.items(), tops * scale, strict=True):
        bottom = top - mean * scale
        axes.stairs(
            top, edges, baseline=bottom, fill=True, color=_STAGE_COLOURS[stage], lw=0, label=stage
        )
    middles = (edges[:-1] + edges[1:]) / 2
    cut = middles[tops[-1] > ceiling]
    if len(cut):
        axes.plot(cut, [ceiling * scale] * len(cut), "^", color=INK, ms=3, clip_on=False)
        title += f" (▲ up to {duration(tallest)})"
    axes.set(title=title, ylabel=unit, ylim=(0, ceiling * scale))
    axes.grid(axis="y")


def _draw_events(axes: Axes, events: dict[str, list[int]]) -> None:
    for row, (cause, rounds) in enumerate(events.items()):
        colour = INK if cause == "resumed" else RED
        axes.vlines(
            rounds, row - 0.35, row + 0.35, color=colour, lw=1, rasterized=len(rounds) > _MOST_MARKS
        )
    axes.set_yticks(range(len(events)), [cause[:20] for cause in events], parse_math=False)
    axes.set(title="Faults", ylim=(len(events) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y")
