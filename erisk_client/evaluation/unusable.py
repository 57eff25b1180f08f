"""The subjects whom an LLM refused, or on whom its reply could not be used."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from erisk_client.model.scorer import UNUSABLE
from erisk_client.store import schema
from erisk_client.store.snapshot import Snapshot

_NAMED = 20
"""Subjects named for one cause. `erisk status --json` names them all."""
_MEMORIES_AT_ONCE = 256


class UnusableReplies(NamedTuple):
    """What a part that calls an LLM could not use, over all rounds."""

    scorer: str
    unusable: int
    replies: int
    subjects: dict[str, str]
    """The cause for each subject whose latest reply was unusable."""


def unusable_replies(campaign: Snapshot) -> list[UnusableReplies]:
    found = []
    for part, counts in campaign.usage().items():
        if counts.get(UNUSABLE):
            memories = stored_memories(campaign, part, campaign.subject_ids()).items()
            causes = {name: str(kept["unusable"]) for name, kept in memories if "unusable" in kept}
            replies = counts.get("calls", 0) + counts.get("cached", 0)
            found.append(UnusableReplies(part, counts[UNUSABLE], replies, causes))
    return found


def stored_memories(campaign: Snapshot, part: str, ids: range) -> dict[str, dict[str, Any]]:
    """What a part remembers of these subjects after the latest round, by name."""
    rows = campaign.rows(schema.memories, ids, part, at_once=_MEMORIES_AT_ONCE)
    return {campaign.subjects[subject]: json.loads(memory) for subject, _, memory in rows}


def subjects_by_cause(causes: Mapping[str, str]) -> list[str]:
    """A phrase for each cause, which names its subjects."""
    subjects = defaultdict(list)
    for name, cause in sorted(causes.items()):
        subjects[cause].append(name)
    return [
        f"no usable latest reply ({cause}) for {some_names(names, _NAMED)}"
        for cause, names in subjects.items()
    ]


def some_names(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(name[:60] for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
