"""A whole corpus, compressed in memory, so that it is parsed once and gone through often."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import zstandard
from msgspec import msgpack

from erisk_client.errors import InputError
from erisk_client.formats.pan_xml import Conversation, read_conversations
from erisk_client.terminal import progress

_MESSAGES_AT_ONCE = 20_000
_decode = msgpack.Decoder(list[Conversation]).decode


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
