"""Measuring stored campaigns from Python."""

import warnings
from pathlib import Path
from typing import Any

from erisk_client.corpus.read import Labels, Paths, as_paths
from erisk_client.evaluation import PENALTY
from erisk_client.evaluation.campaign import lettered, read_measures


def evaluate(
    db: str | Path, labels: Labels, *, penalty: float = PENALTY, skip_unlabelled: bool = False
) -> list[dict[str, Any]]:
    """The measures of each run, as `erisk evaluate --json` prints them.

    Args:
        db: A campaign's database. It may be running.
        labels: A file of labels, or 1 or 0 for each subject's name.
        penalty: How fast the measure of speed falls with the delay.
        skip_unlabelled: Leave out subjects who have no label, with a warning.

    Example:
        for run in evaluate("try.db", "test-labels.txt"):
            print(run["name"], run["f_latency"])
    """
    measured = read_measures({"": Path(db)}, labels, penalty, skip_unlabelled)
    _warn(measured.truth.remarks)
    return measured.records()


def compare(
    dbs: Paths, labels: Labels, *, penalty: float = PENALTY, skip_unlabelled: bool = False
) -> dict[str, Any]:
    """The `runs` of several campaigns and their `differences`, as `erisk compare --json` prints.

    Args:
        dbs: The campaigns' databases. The first one's runs are A0, A1, …, the second's B0, ….
        labels, penalty, skip_unlabelled: As for `evaluate`.

    Example:
        found = compare(["sent.db", "ablation.db"], "test-labels.txt")
        print([row for row in found["differences"] if row["beyond_noise"]])
    """
    measured = read_measures(lettered(as_paths(dbs)), labels, penalty, skip_unlabelled)
    _warn(measured.truth.remarks)
    return measured.comparison()


def _warn(remarks: list[str]) -> None:
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)
