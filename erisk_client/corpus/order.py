"""The order of a subject's writings: by number, else by date, else as in the file."""

from collections.abc import Sequence
from pathlib import Path

from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.dates import has_day, order_by_date, seconds_of
from erisk_client.formats.opening import AmbiguityError, located


def order_of_rows(
    dates: Sequence[str], numbers: Sequence[int | None] = (), day_first: bool | None = None
) -> list[int]:
    """The rows' positions, first to last. If the dates decide, it fails as `order_by_date`."""
    known = [number for number in numbers if number is not None]
    numbered = len(known) == len(dates)
    order = list(range(len(dates)))
    dates_decide = not numbered or len(set(known)) < len(known)
    if dates_decide and len(dates) > 1 and all(map(has_day, dates)) and any(map(is_date, dates)):
        order = order_by_date(dates, day_first)
    return sorted(order, key=known.__getitem__) if numbered else order


def needs_numbers(dates: Sequence[str]) -> bool:
    """Whether rows with these dates would be read back in another order, or not at all."""
    try:
        return order_of_rows(dates) != list(range(len(dates)))
    except (ValueError, AmbiguityError):
        return True


def oldest_first(writings: list[Writing], path: Path, day_first: bool | None) -> list[Writing]:
    """For a release. Some list the newest first, so the dates decide even if a few are missing."""
    try:
        order = order_by_date([writing.date for writing in writings], day_first)
    except AmbiguityError as error:
        raise located(error, path) from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return [writings[position] for position in order]


def is_date(date: str) -> bool:
    try:
        seconds_of(date)
    except ValueError:
        return False
    return True
