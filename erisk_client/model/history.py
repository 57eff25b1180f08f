"""Every subject's writings so far, for the parts that read them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from threading import Lock
from typing import TypeVar, overload

from erisk_client.data.corpus import PackedHistory
from erisk_client.data.text import text_of
from erisk_client.data.writing import Writing
from erisk_client.formats.threads import merged

T = TypeVar("T")


def one_each(writings: Iterable[Writing]) -> dict[str, Writing]:
    """A round's writings by subject. One who appears twice has written both."""
    by_subject = defaultdict(list)
    for writing in writings:
        by_subject[writing.subject].append(writing)
    return {subject: merged(own) for subject, own in by_subject.items()}


class Histories:
    """Rounds from before a resume are read from the store, only as far back as is asked for."""

    def __init__(self, earlier: Iterable[Sequence[Writing]] = ()) -> None:
        self._earlier = iter(earlier)
        self._before: dict[str, PackedHistory] = {}  # Newest first.
        self._since: dict[str, PackedHistory] = {}  # Oldest first.
        self._loading = Lock()
        self._failure: Exception | None = None

    def add(self, writings: Iterable[Writing]) -> None:
        _append(self._since, writings)

    def of(self, subject: str, read: int, context: bool) -> "SubjectHistory":
        """The history of a subject who has just written, and has had `read` writings in all."""
        since = self._since[subject]
        earlier = read - len(since)

        def writing_at(position: int) -> Writing:
            if position >= earlier:
                return since[position - earlier]
            return self._from_before(subject, back=earlier - 1 - position)

        return SubjectHistory(writing_at, read, context)

    def _from_before(self, subject: str, back: int) -> Writing:
        with self._loading:
            while len(self._before.get(subject, ())) <= back:
                _append(self._before, one_each(self._next_round()).values())
            return self._before[subject][back]

    def _next_round(self) -> Sequence[Writing]:
        """A round that could not be read fails every later caller too, for the same reason."""
        if self._failure is None:
            try:
                return next(self._earlier)
            except Exception as error:
                self._failure = error
        raise self._failure


def _append(histories: dict[str, PackedHistory], writings: Iterable[Writing]) -> None:
    for writing in writings:
        if writing.subject not in histories:
            histories[writing.subject] = PackedHistory(writing.subject)
        histories[writing.subject].append(writing)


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

    def __init__(self, writing_at: Callable[[int], Writing], length: int, context: bool) -> None:
        super().__init__(writing_at, length)
        self.texts: Sequence[str] = _OnDemand(
            lambda at: text_of(writing_at(at), "context" if context else "own"), length
        )
        """The same as text: title and body, with context if the line-up asks for it."""
