"""How far a measure would move with another sample of subjects.

The subjects are drawn again, with replacement, and measured again (Efron's percentile bootstrap).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from erisk_client.evaluation import PENALTY
from erisk_client.evaluation.decisions import MEASURES, decision_measures
from erisk_client.evaluation.ranking import DEPTH, measure_top, ranked, ranking_measures

RESAMPLES = 2000
_AT_ONCE = 20
"""Resamples measured in one call: few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class Estimate:
    """A measure on the real subjects, and on each resample of them. NaN means undefined."""

    value: float
    resampled: NDArray[np.float64]

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The middle 95% of the resamples in which the measure is defined."""
        defined = self.resampled[~np.isnan(self.resampled)]
        if np.isnan(self.value) or not len(defined):
            return None
        low, high = np.percentile(defined, [2.5, 97.5])
        return float(low), float(high)

    @property
    def beyond_noise(self) -> bool:
        """For a difference: whether its interval leaves out zero."""
        interval = self.interval
        return interval is not None and (interval[0] > 0 or interval[1] < 0)

    @property
    def always_zero(self) -> bool:
        """For a difference: whether it is zero, and so is all of its interval."""
        return self.value == 0 and self.interval == (0, 0)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference. Both must come from one `Bootstrap`."""
        return Estimate(self.value - other.value, self.resampled - other.resampled)


class Bootstrap:
    """Measures every run on the same resamples, so that runs can be compared in pairs.

    Args:
        labels: For each subject, 1 for a positive and 0 for a negative.
        resamples: How many times the subjects are drawn, with a fixed seed; 0 for no intervals.

    Example:
        >>> bootstrap = Bootstrap([1, 0] * 50)
        >>> exact = bootstrap.decisions([3, 0] * 50)["precision"]
        >>> everyone = bootstrap.decisions([1, 1] * 50)["precision"]
        >>> lead = exact - everyone
        >>> lead.value, [round(end, 1) for end in lead.interval]
        (0.5, [0.4, 0.6])
    """

    def __init__(self, labels: ArrayLike, resamples: int = RESAMPLES) -> None:
        self._positive = np.asarray(labels, dtype=bool)
        subjects = len(self._positive)
        random = np.random.default_rng(0)
        self._drawn = random.integers(subjects, size=(resamples, subjects))
        self._drawn_positives = self._positive[self._drawn].sum(-1)
        self._blocks = np.array_split(self._drawn, resamples // _AT_ONCE + 1)

    def decisions(self, delays: ArrayLike, p: float = PENALTY) -> dict[str, Estimate]:
        """One run's decision measures, from a delay for each subject."""
        delays = np.asarray(delays)
        if not len(delays):
            return dict.fromkeys(MEASURES, Estimate(np.nan, np.empty(0)))
        blocks = [decision_measures(delays[ids], self._positive[ids], p) for ids in self._blocks]
        real = decision_measures(delays, self._positive, p)
        return {
            name: Estimate(float(real[name]), np.concatenate([block[name] for block in blocks]))
            for name in MEASURES
        }

    def ranking(self, scores: ArrayLike, names: Sequence[str]) -> dict[str, Estimate]:
        """One ranking's measures, from a score and a name for each subject."""
        order = ranked(scores, names)
        place_of_subject = np.argsort(order).astype(np.int32)
        top_places = np.sort(place_of_subject[self._drawn])[:, :DEPTH]
        resampled = measure_top(self._positive[order][top_places], self._drawn_positives)
        real = ranking_measures(scores, self._positive, names)
        return {name: Estimate(value, resampled[name]) for name, value in real.items()}
