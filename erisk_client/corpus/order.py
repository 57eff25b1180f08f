"""Settling a corpus's dates, and the order of each subject's writings."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from msgspec.structs import replace

from erisk_client.data.corpus import PackedHistory, dates_of
from erisk_client.data.writing import Writing, with_threads
from erisk_client.formats.dates import DateColumn, has_day, seconds_of, unclear_date
from erisk_client.formats.opening import AmbiguityError, located
from erisk_client.formats.threads import as_in_threads
from erisk_client.terminal import note

Histories = dict[str, Sequence[Writing]]


def date_column(histories: Iterable[Sequence[Writing]], day_first: bool | None) -> DateColumn:
    return DateColumn(chain.from_iterable(map(dates_of, histories)), day_first)


def settle_dates(histories: Histories, column: DateColumn, place: object) -> None:
    """Respell the dates if a scorer would misread any. Others stay, as a replay knows them so."""
    if column.unclear and column.day_first is None:
        if column.is_mixed:
            raise unclear_date(f"{place} has both orders, and times depend", column.unclear)
        note(
            f"{place}: no date tells whether the day or the month comes first in "
            f"'{column.unclear}'. Scorers get the month first, unless you pass --day-first"
        )
    if column.in_seconds:
        note(f"{place}: all dates that are numbers are read as seconds, since some must be")
    if column.in_seconds or (column.day_first and column.unclear):
        for subject, history in histories.items():
            histories[subject] = PackedHistory(subject, (_respelt(w, column) for w in history))


def order_rows(
    histories: Histories, numbers: dict[str, list[int | None]], column: DateColumn, place: object
) -> None:
    """Order each subject's rows by number, else by date, and else leave them as in the file."""
    unsorted = []
    for subject, history in histories.items():
        dates, own = dates_of(history), numbers.get(subject, [])
        try:
            order = _order_of_rows(dates, own, column)
        except (AmbiguityError, ValueError) as error:
            raise located(error, f"{place}, subject {subject}") from None
        if order is None and (any(own) or sum(map(has_day, dates)) > 1):
            unsorted.append(subject)
        elif order and order != sorted(order):
            histories[subject] = PackedHistory(subject, map(history.__getitem__, order))
    if unsorted:
        note(
            f"{place}: {len(unsorted)} subjects, such as {unsorted[0]}, are in the order of the "
            "file, which may not be oldest first: some dates or numbers are missing or unreadable"
        )


def needs_numbers(histories: Sequence[Sequence[Writing]]) -> bool:
    """Whether rows of these writings would be read back in another order, or not at all."""
    column = date_column(histories, None)
    try:
        orders = (_order_of_rows(dates_of(history), [], column) for history in histories)
        return any(order and order != sorted(order) for order in orders)
    except (ValueError, AmbiguityError):
        return True


def oldest_first(writings: list[Writing], place: object, day_first: bool | None) -> list[Writing]:
    """For a release. Some list the newest first, so the dates decide even if a few are missing."""
    dates = [writing.date for writing in writings]
    try:
        return [writings[position] for position in DateColumn(dates, day_first).order(dates)]
    except (AmbiguityError, ValueError) as error:
        raise located(error, place) from None


def _order_of_rows(
    dates: list[str], numbers: list[int | None], column: DateColumn
) -> list[int] | None:
    """The rows' positions, first to last; None if neither numbers nor dates tell."""
    known = [number for number in numbers if number is not None]
    numbered = len(known) == len(dates)
    order = None
    dates_decide = not numbered or len(set(known)) < len(known)
    if dates_decide and len(dates) > 1 and all(map(has_day, dates)) and any(map(_is_date, dates)):
        order = column.order(dates)
    return sorted(order or range(len(dates)), key=known.__getitem__) if numbered else order


def _is_date(date: str) -> bool:
    try:
        seconds_of(date)
    except ValueError:
        return False
    return True


def _respelt(writing: Writing, column: DateColumn) -> Writing:
    def respelt(dated: Any) -> Any:
        return replace(dated, date=column.respelt(dated.date))

    if not writing.thread:
        return replace(writing, date=column.respelt(writing.date))
    threads = [
        replace(respelt(thread), comments=tuple(map(respelt, thread.comments)))
        for thread in writing.threads
    ]
    return as_in_threads(with_threads(respelt(writing), threads))
