"""Labels, paired with a campaign's subjects."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erisk_client.corpus.read import Labels, as_labels
from erisk_client.errors import InputError
from erisk_client.evaluation.unusable import some_names, subjects_by_cause, unusable_replies
from erisk_client.store.snapshot import Snapshot


@dataclass(frozen=True)
class Truth:
    """The labelled subjects in order of name, so that two campaigns list them alike."""

    ids: NDArray[np.intp]
    positive: NDArray[np.bool_]
    names: list[str]
    remarks: list[str]
    """Who was left out, which the user must be told."""

    def pick(self, values: NDArray[np.floating]) -> NDArray[np.float64]:
        """The labelled subjects' values in one round's answer; NaN for one not seen yet."""
        seen = self.ids < len(values)
        picked = np.full(len(self.ids), np.nan)
        picked[seen] = values[self.ids[seen]]
        return picked

    def only(self, names: Collection[str]) -> "Truth":
        kept = np.array([name in names for name in self.names], dtype=bool)
        kept_names = [name for name in self.names if name in names]
        return Truth(self.ids[kept], self.positive[kept], kept_names, self.remarks)


def labels_and_source(labels: Labels) -> tuple[Mapping[str, int], str]:
    """The labels, and what messages call them."""
    return as_labels(labels), "labels" if isinstance(labels, Mapping) else str(labels)


def match_labels(
    campaign: Snapshot,
    labels: Mapping[str, int],
    source: str = "labels",
    skip_unlabelled: bool = False,
) -> Truth:
    """Pairs labels with subjects. `source` names the labels in messages."""
    id_of = {name: number for number, name in enumerate(campaign.subjects)}
    names = sorted(name for name in id_of if name in labels)
    unlabelled = [name for name in id_of if name not in labels]
    remarks = []
    if unlabelled:
        remark = (
            f"{source}: no label for {len(unlabelled):,} of the {len(id_of):,} "
            f"subjects of {campaign.path} ({some_names(unlabelled)})"
        )
        if not names:
            raise InputError(f"{remark}; are these another corpus's labels?")
        if not skip_unlabelled:
            raise InputError(f"{remark}; add them, or leave them out with --skip-unlabelled")
        remarks.append(f"{remark}; they are left out")

    for name in names:
        if labels[name] not in (0, 1):
            raise InputError(f"{source}: the label of {name} is {labels[name]!r}, not 0 or 1")
    positive = np.array([labels[name] for name in names], dtype=bool)
    if len(set(positive)) == 1:
        raise InputError(
            f"{source}: every subject of {campaign.path} is labelled {int(positive[0])}; "
            "the measures need both classes"
        )

    absent = sorted(set(labels) - set(names))
    if names and absent:
        positives = sum(labels[name] == 1 for name in absent)
        remarks.append(
            f"{source}: {campaign.path} has no writing by {len(absent):,} of the labelled subjects "
            f"({some_names(absent)}), {positives:,} of them positive; they are left out"
        )
    for each in unusable_replies(campaign):
        share = f"{each.scorer}: {each.unusable:,} of {each.replies:,} replies were unusable"
        remarks.append("; ".join([f"{campaign.path}, {share}", *subjects_by_cause(each.subjects)]))
    ids = np.array([id_of[name] for name in names], dtype=np.intp)
    return Truth(ids, positive, names, remarks)
