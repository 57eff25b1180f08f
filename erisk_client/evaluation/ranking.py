"""How well a run's scores put the positives first, and how far runs agree with one another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

RANKED_AFTER = (1, 100, 250, 500, 1000)
"""The numbers of writings after which the lab has ranked the subjects, in one year or another."""

RANKING_MEASURES = ("p10", "ndcg10", "ndcg100")
DEPTH = 100
"""No measure looks below this rank."""


def ranking_measures(
    scores: ArrayLike, labels: ArrayLike, names: Sequence[str]
) -> dict[str, float]:
    """P@10, NDCG@10 and NDCG@100 of one ranking.

    Args:
        scores: One for each subject. The highest ranks first, and NaN ranks last.
        labels: For each subject, 1 for a positive and 0 for a negative.
        names: The subjects' names, which settle ties.

    Example:
        >>> ranking_measures([0.9, 0.4, 0.1], [1, 0, 0], ["ash", "birch", "cedar"])
        {'p10': 0.1, 'ndcg10': 1.0, 'ndcg100': 1.0}
    """
    positive = np.asarray(labels, dtype=bool)
    top = positive[ranked(scores, names)[:DEPTH]]
    return {name: float(value) for name, value in measure_top(top, positive.sum()).items()}


def ranked(scores: ArrayLike, names: Sequence[str]) -> NDArray[np.intp]:
    """Indices from the highest score down, with ties in order of name and NaN last."""
    by_name = np.array(sorted(range(len(names)), key=names.__getitem__), dtype=np.intp)
    return by_name[np.argsort(-np.asarray(scores, dtype=np.float64)[by_name], kind="stable")]


def measure_top(top: NDArray[np.bool_], positives: ArrayLike) -> dict[str, NDArray[np.float64]]:
    """The measures, from the labels of the first `DEPTH` ranks and the count of all positives.

    Ranks are the last axis, so many rankings can be measured at once.
    """
    return {
        "p10": top[..., :10].sum(-1) / 10,
        "ndcg10": _ndcg(top[..., :10], positives),
        "ndcg100": _ndcg(top[..., :100], positives),
    }


def _ndcg(top: NDArray[np.bool_], positives: ArrayLike) -> NDArray[np.float64]:
    """Järvelin and Kekäläinen's (2002) form, which the lab uses: ranks 1 and 2 both weigh 1."""
    ranks = np.arange(1, top.shape[-1] + 1)
    weights = 1 / np.log2(np.maximum(ranks, 2))
    ideal_top = ranks <= np.asarray(positives)[..., None]
    gain, ideal = (weights * top).sum(-1), (weights * ideal_top).sum(-1)
    # The ideal is at least 1 unless there is no positive, and then the gain is 0.
    return np.asarray(gain / np.maximum(ideal, 1))


def alert_overlap(alerted: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Jaccard's index for each pair of rows; NaN where neither has an alert."""
    both = (alerted[:, None] & alerted).sum(-1)
    either = (alerted[:, None] | alerted).sum(-1)
    with np.errstate(invalid="ignore"):
        return np.asarray(both / either)


def rank_correlation(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Spearman's coefficient for each pair of rows; NaN where a row is all ties."""
    # Not at the top: these take longer to import than `erisk evaluate` takes to run.
    from scipy.spatial.distance import cdist
    from scipy.stats import rankdata

    ranks = rankdata(scores, axis=1)
    return np.asarray(1 - cdist(ranks, ranks, "correlation"))
