"""Figures fit for a paper. They hold no name and no post."""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from erisk_client.evaluation.campaign import Measures, RunMeasures
from erisk_client.evaluation.ranking import alert_overlap, rank_correlation, ranked
from erisk_client.evaluation.truth import Truth
from erisk_client.model.scorer import LOWEST_SCORE
from erisk_client.report.failures import Sweep
from erisk_client.report.tables import ANY_SCORE, STAGES, Record, duration, heading, plural, share
from erisk_client.store.snapshot import Snapshot

if TYPE_CHECKING:
    from erisk_client.report.explain import Moment, Why

# In inches: a paper's text width, and one column of it or a phone.
WIDE, NARROW = 7.0, 3.4

# More marks in a row, or bars in a figure, are drawn as pixels, which keeps a file small.
_MOST_MARKS, _MOST_BARS = 200, 3500
_SUBJECTS_OF_A_GROUP = 12  # More lines than that hide one another.
_POINTS_OF_A_LINE = 100
_TIME_BARS = 200

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"
PINK, RED, SKY = "#cc79a7", "#d55e00", "#56b4e9"
INK, SLATE, GREY, PALE = "#1f2933", "#5f6b77", "#98a2ad", "#e6eaee"
_COLOURS = dict(zip(STAGES, [SLATE, ORANGE, BLUE, GREEN, PINK, SKY, RED, GREY], strict=True))
_SHADES = LinearSegmentedColormap.from_list("agreement", [RED, "white", BLUE])

# Dashes as well as colours, for print in black and white and for lines that coincide.
_LINES: list[dict[str, Any]] = [
    {"color": BLUE, "ls": "-"},
    {"color": ORANGE, "ls": (0, (4, 1.2))},
    {"color": GREEN, "ls": (0, (1, 1))},
    {"color": PINK, "ls": (0, (5, 1, 1, 1))},
    {"color": INK, "ls": (0, (2, 2))},
]
_CURVES = dict(zip(["f_latency", "precision", "recall", "erde5", "erde50"], _LINES, strict=True))
_DOT: dict[str, Any] = {"marker": "o", "ms": 4.5, "mec": "white", "mew": 0.5, "ls": "", "zorder": 4}

_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.06,
    "grid.color": PALE,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "erisk",
}

Panel = Callable[[Axes], None]


@dataclass(frozen=True)
class Plot:
    """A grid of panels, under one legend of all that they label."""

    name: str
    title: str
    caption: str
    panels: Mapping[str, Panel]
    """By title."""
    row_height: float
    xlabel: str = ""
    ylabel: str = ""
    columns: int = 1
    narrow_columns: int = 1

    def draw(self, narrow: bool = False) -> Figure:
        columns = min(self.narrow_columns if narrow else self.columns, len(self.panels))
        rows = math.ceil(len(self.panels) / columns)
        size = (NARROW if narrow else WIDE, rows * self.row_height + 0.5)
        figure, legend = Figure(size, layout="constrained"), {}
        for at, (title, panel) in enumerate(self.panels.items()):
            axes = figure.add_subplot(rows, columns, at + 1, title=title)
            if at >= len(self.panels) - columns:
                axes.set_xlabel(self.xlabel)
            if at % columns == 0:
                axes.set_ylabel(self.ylabel)
            panel(axes)
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
                legend[label] = handle
        if legend:
            ncols = 3 if narrow else 7
            figure.legend(legend.values(), legend, loc="outside upper center", ncols=ncols)
        return figure

    def render(self, form: str, narrow: bool = False) -> bytes:
        file = io.BytesIO()
        with matplotlib.style.context(["default", _STYLE]):
            self.draw(narrow).savefig(file, format=form, dpi=300)
        return file.getvalue()

    def data_url(self, narrow: bool = False) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.render("svg", narrow)).decode()


def _whole_numbers() -> MaxNLocator:
    return MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def _named_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[:].set_visible(False)
    axes.grid(False)


def _writings_axis(axes: Axes, last: int) -> None:
    """Writings read, from 1. Most happens early, so a long campaign gets a logarithmic scale."""
    axes.xaxis.set_major_locator(_whole_numbers())
    if last > 30:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if last < 300 else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _score_axis(axes: Axes, side: Literal["x", "y"], scores: NDArray[np.float64]) -> None:
    """A score that sums over words grows so large that a linear scale would hide its start."""
    if np.nanmax(abs(scores), initial=0) > 200:
        axes.set(**{f"{side}scale": "symlog"})
        axes.locator_params(side, numticks=4)
        (axes.xaxis if side == "x" else axes.yaxis).set_major_formatter("{x:,.0f}")


def rankings(measured: Measures) -> Plot:
    """Where the positives rank, after figures 4 and 5 of Loyola et al. (2021)."""
    runs, truth = measured.runs, measured.truth
    subjects, positives = len(truth.ids), int(truth.positive.sum())
    as_pixels = len(runs[0].scores) * len(runs) * positives > _MOST_BARS
    # A bar is one rank wide, but rare ones are widened so that they show in print.
    width, height = max(1, subjects / max(700, 5 * positives)), 0.76
    corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) * (width / 2, height / 2)

    def strips(read: int, axes: Axes) -> None:
        axes.barh(range(len(runs)), subjects, height, left=0.5, color=PALE)
        for run in runs:
            ranks = np.flatnonzero(truth.positive[ranked(run.scores[read], truth.names)]) + 1
            # One path for all the bars is far smaller in a file than one for each.
            bars = np.array([corners + np.array([rank, run.number]) for rank in ranks])
            path = Path.make_compound_path_from_polys(bars)
            axes.add_artist(PathPatch(path, color=BLUE, lw=0, rasterized=as_pixels))
        ticks = _whole_numbers().tick_values(0, subjects)
        axes.set_xticks([1, *(tick for tick in ticks if 1 < tick <= subjects)])
        axes.set_xlim(subjects + 0.5, 0.5)
        _named_rows(axes, [f"Run {run.number}" for run in runs])

    panels = {f"After {plural(read, 'writing')}": partial(strips, read) for read in runs[0].scores}
    caption = (
        f"Each strip holds all {subjects:,} subjects, with the highest score on the right. "
        f"The {positives:,} positives are blue: a good run gathers them on the right."
    )
    title, row_height = "Where the positives rank", 0.45 + 0.19 * len(runs)
    return Plot("rankings", title, caption, panels, row_height, "Rank", columns=2)


def threshold_curves(runs: Sequence[RunMeasures], sweeps: Sequence[Sweep]) -> Plot:
    # One scale for all the runs. ERDE50 never exceeds ERDE5.
    worst = max(swept.measures["erde5"].max() for swept in sweeps)
    worst = max(worst, *(run.decisions["erde5"].value for run in runs))

    def curves(run: RunMeasures, swept: Sweep, names: list[str], axes: Axes) -> None:
        for name in names:
            line = _CURVES[name]
            axes.plot(swept.thresholds, swept.measures[name], label=heading(name), **line)
            if swept.own_threshold is not None:
                at = np.clip(swept.own_threshold, swept.thresholds[0], swept.thresholds[-1])
                axes.plot(at, run.decisions[name].value, color=line["color"], **_DOT)
        axes.set_ylim(0, 1.04 * (worst if "erde5" in names else 1))
        _score_axis(axes, "x", swept.thresholds)

    panels = {}
    for run, swept in zip(runs, sweeps, strict=True):
        panels[f"Run {run.id}"] = partial(curves, run, swept, ["precision", "recall", "f_latency"])
        panels[f"Run {run.id}, ERDE"] = partial(curves, run, swept, ["erde5", "erde50"])
    caption = (
        "Each curve alerts at a subject's first score above one fixed threshold, in the rounds in "
        "which the run's policy could alert. For ERDE, lower is better. Dots are the run's real "
        "results, at its latest threshold, so a policy that does more lies off the curves. A "
        "threshold picked here is fitted to these labels, and will do less well on others."
    )
    if any(run.caveats["rebuilt_rounds"] for run in runs):
        caption += " The curves of a rebuilt run mix the scores of its scorers."
    title = "Measures at other thresholds"
    return Plot("thresholds", title, caption, panels, 1.2, "Threshold", columns=2, narrow_columns=2)


def alerts_over_time(campaign: Snapshot, truth: Truth | None) -> Plot:
    last = len(campaign.rounds)
    groups = {"All subjects": campaign.delays}
    if truth:
        delays = campaign.delays[:, truth.ids]
        groups = {"Positives": delays[:, truth.positive], "Negatives": delays[:, ~truth.positive]}

    def steps(delays: NDArray[np.int64], axes: Axes) -> None:
        for run, own in enumerate(delays):
            alerts = np.sort(own[own > 0])
            read = np.unique([1, *alerts, last])
            totals = np.searchsorted(alerts, read, side="right")
            line: Record = _LINES[run % len(_LINES)] | {"marker": "o" if last == 1 else None}
            axes.step(read, totals, where="post", label=f"Run {run}", clip_on=False, **line)
        axes.set_ylim(0, max((delays > 0).sum(-1).max(), 1) * 1.06)
        axes.yaxis.set_major_locator(_whole_numbers())
        _writings_axis(axes, last)

    panels = {f"{name} ({each.shape[1]:,})": partial(steps, each) for name, each in groups.items()}
    caption = "How many subjects each run had alerted on after each number of writings."
    if not campaign.delays.any():
        caption += " No run has alerted."
    labels = "Writings read", "Subjects alerted on"
    return Plot("alerts", "Alerts over time", caption, panels, 1.8, *labels, columns=2)


def agreement(campaign: Snapshot) -> Plot:
    last = campaign.rounds[-1].number
    scores = np.array([campaign.answer(run.number, last).scores for run in campaign.runs])
    panels = {
        "Overlap of alerts": partial(_draw_matrix, alert_overlap(campaign.delays > 0)),
        "Correlation of scores": partial(_draw_matrix, rank_correlation(scores)),
    }
    caption = "Overlap is the share of the subjects alerted on by either run that both alerted on. "
    caption += "Correlation is Spearman's, of the latest scores. A dash means that it is undefined."
    height = 0.3 + 0.25 * len(scores)
    return Plot("agreement", "Agreement between runs", caption, panels, height, columns=2)


def _draw_matrix(matrix: NDArray[np.float64], axes: Axes) -> None:
    shown = np.where(np.eye(len(matrix)), np.nan, matrix)
    axes.pcolormesh(shown, shading="nearest", cmap=_SHADES, vmin=-1, vmax=1, ec="white", lw=1.5)
    for (row, column), value in np.ndenumerate(matrix):
        if row != column:
            text = "–" if np.isnan(value) else f"{value:.2f}"
            colour = "white" if abs(value) > 0.75 else INK
            axes.text(column, row, text, ha="center", va="center", color=colour)
    names = [f"Run {run}" for run in range(len(matrix))]
    axes.set_xticks(range(len(names)), names)
    _named_rows(axes, names)


def trajectories(campaign: Snapshot, truth: Truth | None) -> Plot:
    blue_name, grey_name = "alerted on", "never alerted on"
    ids, is_blue = np.arange(len(campaign.subjects)), np.any(campaign.delays, axis=0)
    if truth:
        blue_name, grey_name = "positive", "negative"
        ids, is_blue = truth.ids, truth.positive
    random = np.random.default_rng(0)
    grey = random.permutation(ids[~is_blue])[:_SUBJECTS_OF_A_GROUP]
    blue = random.permutation(ids[is_blue])[:_SUBJECTS_OF_A_GROUP]
    lines = {subject: {"color": GREY, "label": grey_name} for subject in grey.tolist()}
    lines |= {subject: {"color": BLUE, "label": blue_name} for subject in blue.tolist()}
    ends = np.zeros(len(campaign.subjects), dtype=np.int64)
    for number, active in campaign.activity():
        ends[active] = number + 1

    panels = {f"Run {r.number}": _paths(campaign, r.number, lines, ends) for r in campaign.runs}
    caption = (
        f"The same {plural(len(lines), 'subject')} in each run, drawn at random: "
        f"{len(blue)} {blue_name} and {len(grey)} {grey_name}. "
        "A line ends with its subject's writings. The threshold is the subjects' median."
    )
    labels, columns = ("Writings read", "Score"), 2 if len(panels) == 4 else 3
    return Plot("trajectories", "Score trajectories", caption, panels, 1.6, *labels, columns)


def _paths(
    campaign: Snapshot, run: int, lines: dict[int, Record], ends: NDArray[np.int64]
) -> Panel:
    """One run's scores for the subjects in `lines`, which has the style of each."""
    last, delays = len(campaign.rounds), campaign.delays[run]
    read = np.arange(1, last + 1)
    if last > _POINTS_OF_A_LINE:
        evenly_on_a_log_scale = np.geomspace(1, last, _POINTS_OF_A_LINE).round()
        read = read[np.isin(read, evenly_on_a_log_scale) | np.isin(read, delays[list(lines)])]
    scores, thresholds = np.full((len(read), len(ends)), np.nan), np.full(len(read), np.nan)
    for at, writings in enumerate(read.tolist()):
        answer = campaign.answer(run, writings - 1)
        scores[at, : len(answer.scores)] = answer.scores
        named = answer.thresholds[np.isfinite(answer.thresholds)]
        if len(named):
            thresholds[at] = np.median(named)

    def draw(axes: Axes) -> None:
        for subject, line in lines.items():
            shown, delay = read <= max(ends[subject], delays[subject]), delays[subject]
            _draw_scores(axes, read[shown], scores[shown, subject], delay, lw=0.7, **line)
        _draw_thresholds(axes, read, thresholds)
        _writings_axis(axes, last)

    return draw


def against_threshold(why: "Why") -> Plot:
    def draw(moments: list["Moment"], axes: Axes) -> None:
        rounds, scores, thresholds, _ = np.array(moments, dtype=np.float64).T
        _draw_scores(axes, rounds, scores, why.alert_round, color=BLUE, label="score")
        _draw_thresholds(axes, rounds, thresholds)
        axes.xaxis.set_major_locator(_whole_numbers())

    panels = {"All rounds": partial(draw, why.history)}
    early = [moment for moment in why.history if moment.round <= why.moment.round]
    if 1 < len(early) < len(why.history) / 3:
        panels = {f"Up to round {why.moment.round}": partial(draw, early), **panels}
    caption = "The score sent after each round, and the score that the policy asked for."
    if any(moment.threshold is None for moment in why.history):
        caption += " Where the threshold is missing, no score would have raised an alert."
    return Plot("score", "Score against threshold", caption, panels, 1.8, "Round", "Score", 2)


def _draw_scores(
    axes: Axes, at: NDArray[Any], scores: NDArray[np.float64], alert_at: int | None, **line: Any
) -> None:
    scores = np.where(scores == LOWEST_SCORE, np.nan, scores)
    lone = np.isfinite(scores).sum() == 1
    axes.plot(at, scores, marker="." if lone else None, **line)
    if (alert := at == alert_at).any():
        axes.plot(at[alert], scores[alert], color=RED, label="alert", **_DOT)
    _score_axis(axes, "y", scores)


def _draw_thresholds(axes: Axes, at: NDArray[Any], thresholds: NDArray[np.float64]) -> None:
    """One that any score passes is left out, since it would stretch the axis to 1e30."""
    if (thresholds < ANY_SCORE).any():
        axes.set_title(f"{axes.get_title('left')} (any score alerts)")
    shown = thresholds >= ANY_SCORE
    if shown.any():
        # A policy may name a threshold in a single round, where a line would not show.
        marker = "_" if shown.sum() == 1 else None
        levels = np.where(shown, thresholds, np.nan)
        axes.plot(at, levels, color=INK, ls="--", lw=0.9, marker=marker, label="threshold")


def time_by_stage(time: Record) -> Plot:
    def draw(axes: Axes) -> None:
        rows = time["by_stage"]
        shares = [row["share"] for row in rows]
        bars = axes.barh(range(len(rows)), shares, 0.72, color=list(_COLOURS.values()))
        labels = [f"{share(row['share'])}  ({duration(row['seconds'])})" for row in rows]
        axes.bar_label(bars, labels, padding=4, fontsize=7)
        axes.set_xticks([])
        _named_rows(axes, STAGES)

    caption = (
        f"Each stage's share of {duration(time['wall'])} of wall time. Timeouts are failed "
        "requests, and the pauses before a request or a scorer tries again."
    )
    return Plot("time-by-stage", "Time by stage", caption, {"": draw}, 1.4)


def time_by_round(time: Record) -> Plot:
    rows, events = time["by_round"], _events(time)
    width = math.ceil(len(rows) / _TIME_BARS)
    starts = range(0, len(rows), width)
    edges = np.array([*starts, len(rows)]) - 0.5
    # Requests may be failing for a round that has not arrived yet.
    end = max([edges[-1], *(max(rounds) + 0.5 for rounds in events.values())])

    def stack(stages: Sequence[str], axes: Axes) -> None:
        seconds = np.array([[row[stage] for row in rows] for stage in stages])
        means = np.add.reduceat(seconds, starts, axis=1) / np.diff(edges)
        _draw_stack(axes, dict(zip(stages, means, strict=True)), edges)
        axes.set_xlim(edges[0], end)
        axes.xaxis.set_major_locator(_whole_numbers())

    def faults(axes: Axes) -> None:
        for row, (cause, rounds) in enumerate(events.items()):
            colour, many = INK if cause == "resumed" else RED, len(rounds) > _MOST_MARKS
            axes.vlines(rounds, row - 0.3, row + 0.3, color=colour, lw=1, rasterized=many)
        _named_rows(axes, [cause[:20] for cause in events])
        axes.set_xlim(edges[0], end)
        axes.xaxis.set_major_locator(_whole_numbers())

    computing = ["preprocess", "features", "predict", "store", "other"]
    panels: dict[str, Panel] = {"Computing": partial(stack, computing)}
    if time["requests"] or time["stages"]["timeouts"]:
        panels["Waiting"] = partial(stack, ["network", "timeouts"])
    caption = "The time that each round took"
    caption += f", as the mean of every {width} rounds." if width > 1 else "."
    if events:
        panels["Faults"] = faults
        caption += " Ticks mark the rounds of each failed request, incident and resume."
    return Plot("time-by-round", "Time round by round", caption, panels, 1.35, "Round")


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


def _draw_stack(axes: Axes, means: dict[str, NDArray[Any]], edges: NDArray[np.float64]) -> None:
    tops = np.cumsum(list(means.values()), axis=0)
    for (stage, mean), top in zip(means.items(), tops, strict=True):
        axes.stairs(top, edges, baseline=top - mean, fill=True, color=_COLOURS[stage], label=stage)
    axes.set(ylabel="Seconds", ylim=(0, None))
    tallest, usual = tops.max(), np.percentile(tops[-1], 90)
    if tallest > 6 * usual > 0:  # One long timeout would flatten every other round.
        ceiling, middles = 3 * usual, (edges[:-1] + edges[1:]) / 2
        cut = middles[tops[-1] > ceiling]
        axes.plot(cut, [ceiling] * len(cut), "^", color=INK, ms=3, clip_on=False)
        axes.set_title(f"{axes.get_title('left')} (▲ up to {duration(tallest)})")
        axes.set_ylim(0, ceiling)
