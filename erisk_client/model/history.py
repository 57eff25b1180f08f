"""Every subject's writings so far, for the parts that read them."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from threading import Lock
from typing import Any, TypeVar, overload

import zstandard
from msgspec import msgpack

from erisk_client.data.text import Text, text_of
from erisk_client.data.writing import Writing
from erisk_client.formats.threads import one_each

T = TypeVar("T")
StoredRound = Callable[[int], Sequence[Writing]]
"""Gives the writings of an earlier round, by its number."""

_decode = msgpack.Decoder(Writing).decode


class Histories:
    """Keeps only what scorers ask for: texts or whole writings, as far back as they have read.

    Anything else is read from `stored_round`. Without that, every round is kept.
    """

    def __init__(self, stored_round: StoredRound | None = None) -> None:
        self._stored_round = stored_round
        self._rounds: dict[int, Sequence[Writing]] = {}
        self._number = -1
        self._windows: dict[Text | None, _Windows] = {}  # None has whole writings.
        self._lock = Lock()

    def add(self, number: int, writings: Sequence[Writing]) -> None:
        """Begin a round. It has one writing for each subject who wrote."""
        if self._stored_round:
            self._rounds.clear()
        self._number, self._rounds[number] = number, writings
        for windows in self._windows.values():
            windows.append(number, writings)

    def of(self, subject: str, read: int, text: Text) -> "SubjectHistory":
        """The history of a subject who has just written, and has had `read` writings in all."""
        return SubjectHistory(partial(self._item, subject, read), read, text)

    def _item(self, subject: str, read: int, text: Text | None, position: int) -> Any:
        with self._lock:
            if text not in self._windows:
                form = _packed if text is None else partial(text_of, text=text)
                self._windows[text] = _Windows(form, self._number + 1)
            item = self._windows[text].latest(subject, read - position, self._round)
        return _decode(zstandard.decompress(item)) if isinstance(item, bytes) else item

    def _round(self, number: int) -> Iterable[Writing]:
        if number in self._rounds:
            return self._rounds[number]
        assert self._stored_round is not None and number >= 0
        return one_each(self._stored_round(number)).values()


def _packed(writing: Writing) -> Writing | bytes:
    if not writing.thread:
        return writing
    # The compressor's result keeps its worst-case allocation; a copy does not.
    return memoryview(zstandard.compress(msgpack.encode(writing), 1)).tobytes()


class _Window:
    """All that one subject has written from `first_round` on, and in which rounds."""

    def __init__(self, first_round: int) -> None:
        self.first_round = first_round
        self.items: deque[object] = deque()
        self.rounds: deque[int] = deque()


class _Windows:
    """Every subject's latest writings, in one form."""

    def __init__(self, form: Callable[[Writing], object], first_round: int) -> None:
        self._form = form
        self._first_round = first_round  # A subject with no window has not written since.
        self._windows: dict[str, _Window] = {}
        self._deepest = 0

    def append(self, number: int, writings: Iterable[Writing]) -> None:
        # With some to spare, a scorer that reads whole histories never needs the store.
        most = self._deepest + self._deepest // 4 + 2
        for writing in writings:
            window = self._of(writing.subject)
            window.items.append(self._form(writing))
            window.rounds.append(number)
            while len(window.items) > most:
                window.items.popleft()
                window.first_round = window.rounds.popleft() + 1

    def latest(self, subject: str, back: int, read: Callable[[int], Iterable[Writing]]) -> object:
        """A subject's newest item is 1 back."""
        self._deepest = max(self._deepest, back)
        window = self._of(subject)
        while len(window.items) < back:
            number = window.first_round - 1
            self._prepend(number, read(number))
        return window.items[-back]

    def _prepend(self, number: int, writings: Iterable[Writing]) -> None:
        """Extend every window that ends at this round, since the others will want it too."""
        for writing in writings:
            if writing.subject in self._windows or self._first_round == number + 1:
                window = self._of(writing.subject)
                if window.first_round == number + 1:
                    window.items.appendleft(self._form(writing))
                    window.rounds.appendleft(number)
        for window in self._windows.values():
            if window.first_round == number + 1:
                window.first_round = number
        if self._first_round == number + 1:
            self._first_round = number

    def _of(self, subject: str) -> _Window:
        if subject not in self._windows:
            self._windows[subject] = _Window(self._first_round)
        return self._windows[subject]


class _OnDemand(Sequence[T]):
    """Like a list, but an item is made only when it is read."""

    def __init__(self, item_at: Callable[[int], T], length: int) -> None:
        self._item_at = item_at
        self._positions = range(length)

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self._item_at(position) for position in self._positions[index]]
        return self._item_at(self._positions[index])


class SubjectHistory(_OnDemand[Writing]):
    """One subject's writings, oldest first. `history[-5:]` costs five, however many there are."""

    def __init__(self, item_at: Callable[[Text | None, int], Any], length: int, text: Text) -> None:
        super().__init__(partial(item_at, None), length)
        self.texts: Sequence[str] = _OnDemand(partial(item_at, text), length)
        """The same as text, of the words that the scorer's `text` chooses."""
