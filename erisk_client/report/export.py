"""Every stored answer as CSV."""

from collections.abc import Iterator

import msgspec
import numpy as np

from erisk_client.formats.csv_writing import csv_field
from erisk_client.store.snapshot import Snapshot, incident_summary
from erisk_client.terminal import printable


def doubts(campaign: Snapshot) -> list[str]:
    """Why the lab may hold other answers than these."""
    kinds = [each.kind for each in campaign.incidents() if each.kind in ("stale", "unsure", "gap")]
    if not kinds:
        return []
    summary = incident_summary(kinds)
    return [f"these are the answers as computed; at the lab, the campaign has {summary}"]


def export(
    campaign: Snapshot,
    run: int | None = None,
    rounds: range | None = None,
    to_terminal: bool = False,
) -> Iterator[bytes]:
    """The header, then one answer at a time.

    A campaign has tens of millions of rows, so no Python code runs for a single row.
    """
    if run is not None:
        campaign.run(run)
    names = map(printable, campaign.subjects) if to_terminal else campaign.subjects
    fields = [csv_field(name) for name in names]
    alerted = np.array([f"{field},1,".encode() for field in fields], dtype=object)
    quiet = np.array([f"{field},0,".encode() for field in fields], dtype=object)
    yield b"round,run,subject,decision,score"
    for number, answered, answer in campaign.answers(run, rounds):
        size = len(answer.scores)
        if not size:
            continue
        # JSON has the shortest digits that read back exactly, and is far faster than repr.
        scores = msgspec.json.encode(answer.scores.tolist()).strip(b"[]").split(b",")
        # Each row is three pieces: its round and run, its subject and decision, and its score.
        pieces = [b"\n%d,%d," % (number, answered)] * (3 * size)
        pieces[1::3] = np.where(answer.decisions, alerted[:size], quiet[:size]).tolist()
        pieces[2::3] = scores
        yield b"".join(pieces)
    yield b"\n"
