"""Measures of when and whom a run alerts on, as the eRisk organisers compute them.

ERDE is from Losada and Crestani (2016); speed and F-latency are from Sadeque et al. (2018).
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from erisk_client.evaluation import PENALTY

MEASURES = ("precision", "recall", "f1", "erde5", "erde50", "latency", "speed", "f_latency")
LOWER_IS_BETTER = ("erde5", "erde50", "latency")


def lateness_cost(delays: ArrayLike, deadline: int) -> NDArray[np.float64]:
    """What ERDE charges for a true alert after k writings: 1 / (1 + e^(deadline - k))."""
    # The same curve written with tanh, which cannot overflow.
    return np.asarray(0.5 + 0.5 * np.tanh((np.asarray(delays) - deadline) / 2))


def speed_penalty(delays: ArrayLike, p: float = PENALTY) -> NDArray[np.float64]:
    """What a true alert after k writings loses in speed: 2 / (1 + e^(-p (k - 1))) - 1."""
    return np.asarray(np.tanh(p * (np.asarray(delays) - 1) / 2))


def decision_measures(
    delays: ArrayLike, labels: ArrayLike, p: float = PENALTY, share: float | None = None
) -> dict[str, NDArray[np.float64]]:
    """Every decision measure of one run, or of many at once.

    Args:
        delays: For each subject, the number of the first alert's round plus one, or 0 for no
            alert. Subjects are the last axis. Leading axes, such as runs, are measured apart.
        labels: For each subject, 1 for a positive and 0 for a negative.
        p: How fast speed falls with the delay.
        share: Measure as if this share of the subjects were positive, by counting each negative
            more or less than once. Latency and speed do not depend on it.

    Returns:
        An array for each name in `MEASURES`, with the shape of the leading axes. With no true
        positive, latency and speed are NaN and F-latency is 0.

    Example:
        >>> measures = decision_measures(delays=[7, 0, 3], labels=[1, 1, 0])
        >>> float(measures["f1"]), float(measures["latency"])
        (0.5, 7.0)
    """
    delays, positive = np.broadcast_arrays(np.asarray(delays), np.asarray(labels, dtype=bool))
    alerted = delays > 0
    hit = alerted & positive
    hits, false_alerts = hit.sum(-1), (alerted & ~positive).sum(-1)
    positives, negatives = positive.sum(-1), (~positive).sum(-1)
    if share is not None:
        weight = np.maximum(positives, 1) * (1 - share) / share / np.maximum(negatives, 1)
        false_alerts, negatives = weight * false_alerts, weight * negatives
    alerts, subjects = hits + false_alerts, positives + negatives

    def erde(deadline: int) -> NDArray[np.float64]:
        # A table is much faster. Forty writings after the deadline, the cost is exactly 1.
        costs = lateness_cost(np.arange(deadline + 41), deadline)
        lateness = costs.take(delays.astype(int), mode="clip").sum(-1, where=hit)
        false_cost = false_alerts * positives / subjects
        return np.asarray((lateness + false_cost + positives - hits) / subjects)

    middle = _middle_two(delays, hit)
    f1 = 2 * hits / np.maximum(alerts + positives, 1)
    # The median of the penalties, which is not the penalty of the median when the count is even.
    speed = 1 - speed_penalty(middle, p).mean(-1)
    measures = {
        "precision": hits / np.maximum(alerts, 1),
        "recall": hits / np.maximum(positives, 1),
        "f1": f1,
        "erde5": erde(5),
        "erde50": erde(50),
        "latency": middle.mean(-1),
        "speed": speed,
        "f_latency": np.where(hits > 0, f1 * speed, 0.0),
    }
    return {name: np.asarray(value, dtype=np.float64) for name, value in measures.items()}


def _middle_two(values: NDArray[np.int64], chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The two chosen values whose mean is the median; NaN where none is chosen."""
    ordered = np.sort(np.where(chosen, values, np.nan), axis=-1)  # NaN sorts last
    count = chosen.sum(-1)
    places = np.stack([(count - 1) // 2, count // 2], axis=-1)
    return np.take_along_axis(ordered, places, axis=-1)
