"""How each party acts in a conversation, whatever the words."""

import numpy as np

from erisk_client.formats.dates import DAY, time_of_day
from erisk_client.formats.pan_xml import Message
from erisk_client.model.arrays import Bools, Floats, Ints

MEASURES = (
    "starts",
    "ends",
    "messages",
    "share of messages",
    "share of text",
    "message length",
    "questions",
    "turn-taking",
    "reply time",
)
"""Each is about 0 to 1. Model folders hold weights in this order."""

_SLOWEST_REPLY = 25
"""Minutes."""


def behaviour_of(messages: list[Message], parties: Ints, conversations: Ints) -> Floats:
    """Parties × measures, given each message's party and each party's conversation."""

    def total(values: Floats | Ints | Bools | None = None) -> Floats:
        return np.bincount(parties, values).astype(float)

    def share(values: Floats) -> Floats:
        return np.asarray(values / np.bincount(conversations, values).clip(1)[conversations])

    first = np.diff(conversations[parties], prepend=-1) != 0
    last = np.append(first[1:], True)
    new_turn = np.diff(parties, prepend=-1) != 0
    asks = np.array(["?" in m.text or "？" in m.text or "؟" in m.text for m in messages], float)
    characters = total(np.array([len(message.text) for message in messages]))
    # A clock has no day: a small step back is disorder, and a large one is midnight.
    waits = np.diff([time_of_day(message.time) for message in messages], prepend=np.nan) % DAY
    timed = new_turn & ~first & (waits < DAY / 2)
    slowness = np.where(timed, np.log1p((waits / 60).clip(0, _SLOWEST_REPLY)), 0)
    count = total()
    measures = {
        "starts": total(first),
        "ends": total(last),
        "messages": np.log1p(count.clip(0, 150)) / np.log1p(150),
        "share of messages": share(count),
        "share of text": share(characters),
        "message length": np.log1p((characters / count).clip(0, 500)) / np.log1p(500),
        "questions": total(asks) / count,
        "turn-taking": total(new_turn) / count,
        "reply time": total(slowness) / total(timed).clip(1) / np.log1p(_SLOWEST_REPLY),
    }
    return np.column_stack([measures[name] for name in MEASURES])
