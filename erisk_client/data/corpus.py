"""A corpus: subjects, their writings in order, and what labels are known."""

import copy
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import zstandard
from msgspec import Raw, msgpack
from msgspec.structs import replace

from erisk_client.data.writing import Thread, Writing, with_threads

_encode = msgpack.Encoder().encode
_decode_fields = msgpack.Decoder(tuple[str, str, str]).decode
_decode_dates = msgpack.Decoder(list[tuple[Raw, Raw, str]]).decode  # Skips texts and titles.
_decode_threads = msgpack.Decoder(tuple[Thread, ...]).decode


def compressed(data: bytes) -> bytes:
    """The compressor's own result keeps its worst-case allocation; a copy does not."""
    return memoryview(zstandard.compress(data, 1)).tobytes()


class PackedHistory(Sequence[Writing]):
    """Costs about the size of its text; threads, which are mostly others' text, are compressed."""

    def __init__(self, subject: str, writings: Iterable[Writing] = ()) -> None:
        self.subject = subject
        self._fields = bytearray()
        self._offsets = array("Q", [0])
        self._threads: dict[int, bytes] = {}
        for writing in writings:
            self.append(writing)

    def append(self, writing: Writing) -> None:
        if writing.thread:
            self._threads[len(self)] = compressed(_encode(writing.threads))
        self.append_text(writing.text, writing.title, writing.date)

    def append_text(self, text: str, title: str = "", date: str = "") -> None:
        """A writing with no thread."""
        self._fields += _encode((text, title, date))
        self._offsets.append(len(self._fields))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> Writing: ...
    @overload
    def __getitem__(self, index: slice) -> list[Writing]: ...
    def __getitem__(self, index: int | slice) -> Writing | list[Writing]:
        positions = range(len(self._offsets) - 1)
        if isinstance(index, slice):
            return [self._unpack(position) for position in positions[index]]
        return self._unpack(positions[index])

    def __iter__(self) -> Iterator[Writing]:
        return map(self._unpack, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<History of {self.subject}: {len(self)} writings>"

    def _unpack(self, position: int) -> Writing:
        offsets = self._offsets
        text, title, date = _decode_fields(self._fields[offsets[position] : offsets[position + 1]])
        if position not in self._threads:
            return Writing(self.subject, text, title, date)
        threads = _decode_threads(zstandard.decompress(self._threads[position]))
        return Writing(self.subject, text, title, date, threads[0], threads[1:])


def has_threads(history: Sequence[Writing]) -> bool:
    if isinstance(history, PackedHistory):
        return bool(history._threads)
    return any(writing.thread for writing in history)


def dates_of(history: Sequence[Writing]) -> list[str]:
    if not isinstance(history, PackedHistory):
        return [writing.date for writing in history]
    array_header = b"\xdd" + len(history).to_bytes(4)  # MessagePack's, to decode all in one call.
    return [date for _, _, date in _decode_dates(array_header + history._fields)]


def without_threads(history: Sequence[Writing]) -> Sequence[Writing]:
    if not isinstance(history, PackedHistory):
        return [with_threads(writing, ()) for writing in history]
    bare = copy.copy(history)
    bare._threads = {}
    return bare


def renamed(writing: Writing, subject: str) -> Writing:
    """The same writing under another name, inside its threads too."""

    def post(old: Any) -> Any:
        return replace(old, author=subject) if old.author == writing.subject else old

    threads = [replace(post(t), comments=tuple(map(post, t.comments))) for t in writing.threads]
    return with_threads(replace(writing, subject=subject), threads)


@dataclass(frozen=True)
class Corpus:
    """Subjects and their writings. `read_corpus` makes one from files.

    Args:
        histories: Each subject's writings, oldest first.
        labels: 1 for a subject at risk and 0 for a control. Only training needs them.

    Example:
        >>> ann = [Writing("ann", "I repotted the basil."), Writing("ann", "It grew.")]
        >>> bob = [Writing("bob", "The bus was late.")]
        >>> corpus = Corpus({"ann": ann, "bob": bob}, labels={"ann": 1, "bob": 0})
        >>> corpus.rounds, [writing.text for writing in corpus.round(1)]
        (2, ['It grew.'])
    """

    histories: Mapping[str, Sequence[Writing]]
    labels: Mapping[str, int] = field(default_factory=dict)

    @property
    def subjects(self) -> list[str]:
        """The names, sorted."""
        return sorted(self.histories)

    @property
    def rounds(self) -> int:
        """The length of the longest history."""
        return max(map(len, self.histories.values()), default=0)

    def round(self, number: int) -> list[Writing]:
        """One writing from each subject who still has one. Rounds count from 0."""
        return [history[number] for history in self.histories.values() if number < len(history)]

    def subset(self, subjects: Iterable[str]) -> "Corpus":
        """Only these subjects, in this order, with their labels."""
        histories = {subject: self.histories[subject] for subject in subjects}
        return Corpus(histories, {s: self.labels[s] for s in histories if s in self.labels})

    def without_threads(self) -> "Corpus":
        """Each subject's own text alone, which is much faster to step through than threads."""
        return Corpus({s: without_threads(h) for s, h in self.histories.items()}, self.labels)
