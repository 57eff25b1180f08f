"""From a collection to arrays, with a row for each party: one author in one conversation."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import zstandard
from msgspec import msgpack
from scipy.sparse import csr_matrix

from erisk_client.errors import InputError
from erisk_client.features.cleaning import REVISION, Words, words_of
from erisk_client.formats.dates import DAY, time_of_day
from erisk_client.formats.xml import Conversation, Message, read_conversations
from erisk_client.model.arrays import Bools, Floats, Ints, Sparse, offsets
from erisk_client.terminal import progress

_MESSAGES_AT_ONCE = 20_000
_decode = msgpack.Decoder(list[Conversation]).decode

MIN_MESSAGES = 6
"""Messages an author, on average."""

_JUNK = re.compile(r"[^\w\s]{20,}")
_JUNK_RUNS = 3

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


class Collection:
    def __init__(self, conversations: Iterable[Conversation]) -> None:
        self.conversations = self.messages = 0
        self._packed: list[bytes] = []
        batch, packed_messages = [], 0
        for conversation in conversations:
            batch.append(conversation)
            self.conversations += 1
            self.messages += len(conversation.messages)
            if self.messages - packed_messages >= _MESSAGES_AT_ONCE:
                self._pack(batch)
                batch, packed_messages = [], self.messages
        self._pack(batch)

    @classmethod
    def read(cls, path: Path) -> "Collection":
        collection = cls(progress(read_conversations(path), f"Reading {path}"))
        if not collection.messages:
            raise InputError(f"{path}: there are no messages in it")
        return collection

    def authors(self) -> set[str]:
        return {message.author for conversation in self for message in conversation.messages}

    def batches(self) -> Iterator[list[Conversation]]:
        return (_decode(zstandard.decompress(packed)) for packed in self._packed)

    def __iter__(self) -> Iterator[Conversation]:
        return chain.from_iterable(self.batches())

    def _pack(self, batch: list[Conversation]) -> None:
        # The compressor's result keeps its worst-case allocation; a copy does not.
        self._packed.append(memoryview(zstandard.compress(msgpack.encode(batch), 1)).tobytes())


def reason_to_drop(conversation: Conversation, min_messages: int) -> str | None:
    messages = conversation.messages
    authors = len({message.author for message in messages})
    if authors < 2:
        return "one author"
    if len(messages) < min_messages * authors:
        return "too few messages"
    runs = _JUNK.findall("\n".join([message.text for message in messages]))
    return "junk" if len(runs) >= _JUNK_RUNS else None


@dataclass
class Parties:
    authors: list[str]
    sizes: Ints
    """How many parties each conversation has. Their rows are consecutive."""
    words: Words
    behaviour: Floats

    @classmethod
    def of(cls, conversations: Sequence[Conversation], revision: int = REVISION) -> "Parties":
        """`revision` is that of the cleaning."""
        authors: list[str] = []
        texts: list[list[str]] = []
        rows, sizes = [], []
        for conversation in conversations:
            row_of = {}
            for author in conversation.authors:
                row_of[author] = len(authors)
                authors.append(author)
                texts.append([])
            sizes.append(len(row_of))
            for message in conversation.messages:
                row = row_of[message.author]
                rows.append(row)
                texts[row].append(message.text)
        messages = [message for conversation in conversations for message in conversation.messages]
        behaviour = behaviour_of(messages, np.array(rows), np.arange(len(sizes)).repeat(sizes))
        return cls(authors, np.array(sizes), words_in(map("\n".join, texts), revision), behaviour)

    @cached_property
    def conversation(self) -> Ints:
        """Of each party."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def members(self) -> Sparse:
        """Conversations × parties."""
        count = len(self.authors)
        return csr_matrix((np.ones(count, np.int32), np.arange(count), offsets(self.sizes)))

    def conversations_with(self, chosen: Bools) -> Bools:
        """For each conversation, whether any of the chosen parties is in it."""
        return np.asarray(self.members @ chosen > 0)


def words_in(texts: Iterable[str], revision: int) -> Words:
    """Punctuation and emoticons count: in chat they say much of who is writing."""
    return Words.of(words_of(text, symbols=True, revision=revision) for text in texts)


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
