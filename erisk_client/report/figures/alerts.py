"""When the runs alert, and how far they agree."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray

from erisk_client.evaluation.agreement import alert_overlap, rank_correlation
from erisk_client.evaluation.truth import Truth
from erisk_client.report.figures.plot import (
    BLUE,
    GREEN,
    INK,
    ORANGE,
    PINK,
    RED,
    Plot,
    round_ticks,
    side_by_side,
    writings_axis,
)
from erisk_client.store.snapshot import Snapshot

# Dashes as well as colours, for print in black and white and for runs whose lines coincide.
_LINES: list[tuple[str, Any]] = [
    (BLUE, "-"),
    (ORANGE, (0, (4, 1.2))),
    (GREEN, (0, (1, 1))),
    (PINK, (0, (5, 1, 1, 1))),
    (INK, (0, (2, 2))),
]
_SHADES = LinearSegmentedColormap.from_list("agreement", [RED, "white", BLUE])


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
                colour, dashes = _LINES[run % len(_LINES)]
                label = f"Run {run}" if axes is grid[0] else None
                axes.step(
                    steps,
                    totals,
                    where="post",
                    color=colour,
                    ls=dashes,
                    label=label,
                    marker="o" if last == 1 else None,
                    clip_on=False,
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
