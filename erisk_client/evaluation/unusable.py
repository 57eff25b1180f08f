"""The subjects whom an LLM refused, or on whom its reply could not be used."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from erisk_client.model.scorer import UNUSABLE
from erisk_client.store import schema
from erisk_client.store.snapshot import Snapshot

_NAMED = 20
"""Subjects named for one cause. `erisk status --json` names them all."""
_MEMORIES_AT_ONCE = 256


def unusable_replies(campaign: Snapshot) -> list[dict[str, Any]]:
    """By part: counts over all rounds, and the cause for each subject whose latest was one."""
    found = []
    for part, counts in campaign.usage().items():
        if counts.get(UNUSABLE):
            memories = stored_memories(campaign, part, campaign.subject_ids()).items()
            causes = {name: str(kept["unusable"]) for name, kept in memories if "unusable" in kept}
            row = {"scorer": part, "unusable": counts[UNUSABLE], "subjects": causes}
            found.append(row | {"replies": counts.get("calls", 0) + counts.get("cached", 0)})
    return found


def unusable_in_words(row: dict[str, Any]) -> list[str]:
    """The count, and then the subjects of each cause."""
    subjects = defaultdict(list)
    for name, cause in sorted(row["subjects"].items()):
        subjects[cause].append(name)
    phrases = [f"{row['unusable']:,} of {row['replies']:,} replies were unusable"]
    for cause, names in subjects.items():
        phrases.append(f"no usable latest reply ({cause}) for {some_names(names, _NAMED)}")
    return [f"{row['scorer']}: {phrase}" for phrase in phrases]


def stored_memories(campaign: Snapshot, part: str, ids: range) -> dict[str, dict[str, Any]]:
    """What a part remembers of these subjects after the latest round, by name."""
    rows = campaign.rows(schema.memories, ids, part, at_once=_MEMORIES_AT_ONCE)
    return {campaign.subjects[subject]: json.loads(memory) for subject, _, memory in rows}


def some_names(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(name[:60] for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
