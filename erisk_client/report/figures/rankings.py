"""Where the positives rank, after figures 4 and 5 of Loyola et al. (2021)."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from numpy.typing import NDArray

from erisk_client.evaluation.campaign import ranking_moments
from erisk_client.evaluation.filed import Filed
from erisk_client.evaluation.ranking import ranked
from erisk_client.evaluation.truth import Truth
from erisk_client.report.figures.plot import BLUE, PALE, Plot, panels, round_ticks
from erisk_client.report.tables import plural
from erisk_client.store.snapshot import Snapshot

_HALF_HEIGHT = 0.38
_MOST_BARS = 3500
"""More are drawn as pixels, which keeps a file small."""


def rankings(campaign: Snapshot, truth: Truth) -> Plot:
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
    axes.barh(runs, subjects, 2 * _HALF_HEIGHT, left=0.5, color=PALE)
    for run, ranks in enumerate(by_run):
        # A bar is one rank wide, but rare ones are widened so that they show in print.
        half_width = max(1, subjects / max(700, 5 * len(ranks))) / 2
        corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) * (half_width, _HALF_HEIGHT)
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
