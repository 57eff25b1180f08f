"""Labels, paired with a campaign's subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erisk_client.corpus.read import Labels, as_labels
from erisk_client.errors import InputError
from erisk_client.evaluation.unusable import some_names, unusable_in_words, unusable_replies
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


def shared_truths(
    campaigns: Sequence[Snapshot], labels: Labels, skip_unlabelled: bool
) -> list[Truth]:
    """For each campaign, the labelled subjects that all of them have, and all their remarks."""
    known, source = as_labels(labels), "labels" if isinstance(labels, Mapping) else str(labels)
    truths = [match_labels(each, known, source, skip_unlabelled) for each in campaigns]
    remarks = [remark for truth in truths for remark in truth.remarks]
    shared = set.intersection(*(set(truth.names) for truth in truths))
    if any(len(truth.names) > len(shared) for truth in truths):
        if len({known[name] for name in shared}) < 2:
            raise InputError("the campaigns must share a positive and a negative subject")
        remarks.append(f"the campaigns' subjects differ, so only the {len(shared):,} in all count")
    narrowed = []
    for truth in truths:
        kept = np.array([name in shared for name in truth.names], dtype=bool)
        narrowed.append(Truth(truth.ids[kept], truth.positive[kept], sorted(shared), remarks))
    return narrowed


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
        remarks += [f"{campaign.path}, {phrase}" for phrase in unusable_in_words(each)]
    ids = np.array([id_of[name] for name in names], dtype=np.intp)
    return Truth(ids, positive, names, remarks)
