"""Dates and times, however they are spelt, and putting things in order by them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from erisk_client.data.writing import Writing
from erisk_client.formats.opening import AmbiguityError

DAY = 86_400

CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[AaPp](?:\.\s?)?[Mm]\b\.?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_CALENDAR = (
    rf"(?:[A-Z][a-z]{{2,8}},? )?(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}"
    rf"|\d\d?[- ]{_MONTH}[- ,]{{1,2}}\d{{2,4}}|{_MONTH} \d\d?(?:,? \d{{4}})?)"
)
_ZONE = r"Z| ?(?:UTC|GMT)| ?[+-]\d\d:?\d\d"
_EPOCH = r"\d{9,19}(?:\.\d*)?"
STAMP = (
    rf"(?:{CLOCK}, {_CALENDAR}(?=\])|(?:{_CALENDAR}(?:T|,? +| at ))?{CLOCK}(?:{_ZONE})?|{_EPOCH})"
)
"""A pattern that finds the time in a line of a chat log."""

_BARE_CLOCK = re.compile(rf"{CLOCK}(?:{_ZONE})?")
_ANY_CLOCK = re.compile(rf"(?<![\d:]){CLOCK}")
_NUMBER = re.compile(r"\d{1,19}(?:\.\d*)?")
_COMPACT = re.compile(r"\d{8}|\d{14}")  # YYYYMMDD[HHMMSS]
_SERIAL = re.compile(r"[3-5]\d{4}(?:\.\d+)?")  # A spreadsheet's days since 1900.
_PART_OF_DAY = re.compile(r"0[.,]\d+")  # A spreadsheet's time of day.
_SERIAL_OF_1970 = 25_569
_YEAR_LAST = re.compile(r"(?<![\d/.:-])(\d\d?)[/.-](\d\d?)[/.-]\d\d")
_DAY_AND_CLOCK = re.compile(rf"({_CALENDAR})(?:T|,? +| at )({CLOCK})")
MISSING = {"none", "null", "nan", "nat", "na", "n/a", "#n/a", "<na>", "undefined", "unknown", "-"}
"""What programs and people write in a cell that has no value."""
_START = datetime(1970, 1, 1)
_LEAP_YEAR = datetime(2000, 1, 1)  # For dates that give no year.


class DateColumn:
    """How to read a column of dates, decided once from all of them.

    Attributes:
        day_first: None if neither the dates nor the user tell.
        is_mixed: Whether some dates have the day first and others the month.
        unclear: A date with a time of day whose day and month could be either way round.
        in_seconds: Whether numbers that alone would be a day, such as 45292, are seconds here.
    """

    def __init__(self, dates: Iterable[str], day_first: bool | None = None) -> None:
        shown: set[bool] = set()
        has_pairs = has_day_numbers = has_seconds = False
        self.unclear = ""
        for date in dates:
            if is_plain(date):
                continue
            if _NUMBER.fullmatch(date):
                if _SERIAL.fullmatch(date) or _COMPACT.fullmatch(date):
                    has_day_numbers = True
                elif not has_seconds:
                    has_seconds = float(date) > 0  # A 0 often stands for no date.
            elif pair := _YEAR_LAST.search(date):
                has_pairs, first, second = True, int(pair[1]), int(pair[2])
                if (first > 12) != (second > 12):
                    shown.add(first > 12)
                elif first != second and not self.unclear and has_time(date):
                    self.unclear = date
        self.in_seconds = has_seconds and has_day_numbers
        self.is_mixed = len(shown) > 1
        self.day_first = day_first if has_pairs else False
        if len(shown) == 1:
            self.day_first = shown.pop()

    @property
    def readings(self) -> list[bool]:
        """Each value of `day_first` that is possible."""
        return [False, True] if self.day_first is None else [self.day_first]

    def respelt(self, date: str) -> str:
        """The date as YYYY-MM-DD HH:MM:SS in UTC, if its kind needs the column to be read."""
        with suppress(ValueError, OverflowError):
            if self.in_seconds and _NUMBER.fullmatch(date):
                return str(_START + timedelta(seconds=_epoch_seconds(date)))
            if self.day_first and _YEAR_LAST.search(date):
                moment = _START + timedelta(seconds=seconds_of(date, day_first=True))
                return str(moment) if has_time(date) else str(moment).removesuffix(" 00:00:00")
        return date

    def order(self, dates: Sequence[str]) -> list[int]:
        """The positions of some of its dates, oldest first. Raises AmbiguityError or ValueError."""
        if {date[4:5] for date in dates} == {"-"}:
            # Most dates are ISO's. Python does not compare those with a zone to those without.
            with suppress(ValueError, TypeError):
                return order_by_time(list(map(datetime.fromisoformat, dates)))
        if self.in_seconds:
            dates = list(map(self.respelt, dates))
        orders = [
            order_by_time([seconds_of(date, reading) if date else None for date in dates])
            for reading in self.readings
        ]
        if orders[0] != orders[-1]:
            raise unclear_date("the order depends", next(filter(_YEAR_LAST.search, dates)))
        return orders[0]


def time_of(writing: Writing) -> datetime | None:
    """When it was written, in UTC; None if its `date` gives no time of day, or cannot be read.

    Args:
        writing: A `date` that names no zone is taken as UTC.

    Example:
        >>> time_of(Writing("ann", date="2024-01-02T03:04:05+01:00")).hour
        2
    """
    if has_time(writing.date):
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromtimestamp(seconds_of(writing.date), UTC)
    return None


def tidy_date(cell: str) -> str:
    """The date without padding or brackets; empty for `None` and the other words for no date."""
    date = cell.strip()
    if "," in date and _SERIAL.fullmatch(date.replace(",", ".")):
        return date.replace(",", ".")
    if date[:1].isdigit():
        return date
    if date.startswith(("[", "(")):
        date = date.strip("[]() ")
    return "" if date.lower() in MISSING else date


def is_plain(date: str) -> bool:
    """Whether it is empty or starts as ISO's dates do, so that there is nothing to settle."""
    return (date[4:5] == "-" and date[:4].isdigit()) or not date


def has_day(date: str) -> bool:
    """Not so for an empty date, or for a time of day alone."""
    return date[4:5] == "-" or (date != "" and not _BARE_CLOCK.fullmatch(date))


def has_time(date: str) -> bool:
    """Not so for an empty date, or for a day alone."""
    return ":" in date or bool(re.fullmatch(_EPOCH, date) or _SERIAL.fullmatch(date))


def fullest_date(cells: Iterable[str]) -> str:
    """The most exact date that a row's cells give. The day and the time may be in two cells."""
    dates = [date for date in map(tidy_date, cells) if date]
    if any(has_day(date) and not _NUMBER.fullmatch(date) for date in dates):
        # Beside a day that is spelt out, 45292 is no spreadsheet's day.
        dates = [date for date in dates if not (date.isdigit() and _SERIAL.fullmatch(date))]
    elif len(dates) == 2 and dates[0].isdigit() and _SERIAL.fullmatch(dates[0]):
        if _PART_OF_DAY.fullmatch(dates[1]):
            return f"{dates[0]}.{dates[1][2:]}"
        if (seconds := time_of_day(dates[1])) >= 0:
            return str(int(dates[0]) + seconds / DAY)
    days, times = list(filter(has_day, dates)), list(filter(has_time, dates))
    if whole := [date for date in days if date in times]:
        return whole[0]
    return " ".join(days[:1] + times[:1])


def seconds_of(date: str, day_first: bool = False) -> float:
    """Seconds since 1970, or since midnight for a time of day alone. Raises ValueError."""
    if date[4:5] == "-":
        try:
            return _timestamp(datetime.fromisoformat(date.removesuffix(" UTC")))
        except ValueError:
            pass
    try:
        if _SERIAL.fullmatch(date):
            return round((float(date) - _SERIAL_OF_1970) * DAY)
        if _NUMBER.fullmatch(date) and not _COMPACT.fullmatch(date):
            return _epoch_seconds(date)
        # Apart, each day is parsed once for all of its times, which is many times faster.
        if parts := _DAY_AND_CLOCK.fullmatch(date):
            seconds = _parsed(parts[1], day_first) + time_of_day(parts[2])
        else:
            seconds = time_of_day(date) if _BARE_CLOCK.fullmatch(date) else _parsed(date, day_first)
    except (ValueError, ArithmeticError):
        seconds = math.nan
    if math.isnan(seconds):
        raise ValueError(f"'{date[:40]}' is not a date; write it as YYYY-MM-DD HH:MM:SS")
    return seconds


@lru_cache(1 << 17)
def time_of_day(time: str) -> float:
    """Seconds since midnight; NaN if there is no time of day in it."""
    if not (clock := _ANY_CLOCK.search(time)):
        return math.nan
    hours, minutes, seconds, *_ = [*map(int, re.findall(r"\d+", clock[0])), 0]
    if half := re.search("[ap]", clock[0].lower()):
        hours = hours % 12 + (12 if half[0] == "p" else 0)
    is_real = hours <= 24 and minutes <= 59 and seconds <= 60
    return hours * 3600 + minutes * 60 + seconds if is_real else math.nan


def unclear_date(what_depends: str, example: str) -> AmbiguityError:
    return AmbiguityError(
        f"{what_depends} on whether the day or the month comes first in dates such as "
        f"'{example}'; pass --day-first or --month-first"
    )


def order_by_time(times: Sequence[Any]) -> list[int]:
    """The times' positions, earliest first. One that is None stays after the one before it."""
    positions = list(range(len(times)))
    known = [time for time in times if time is not None]
    # Turning a newest-first list round before sorting also puts ties the right way round.
    if known and known[0] > known[-1]:
        positions.reverse()
    if len(known) < len(times):
        times, previous = list(times), float("-inf")
        for position in positions:
            if times[position] is None:
                times[position] = previous
            previous = times[position]
    return sorted(positions, key=times.__getitem__)


def _epoch_seconds(date: str) -> float:
    number = float(date)
    while number > 1e11:  # So large a number is milli-, micro- or nanoseconds.
        number /= 1000
    return number


@lru_cache(1 << 14)
def _parsed(date: str, day_first: bool) -> float:
    from dateutil import parser

    if len(date) > 100:
        raise ValueError(date)
    # Told that the day is first, dateutil would also read 2020/01/02 as the first of February.
    day_first = day_first and bool(_YEAR_LAST.search(date))
    date = re.sub(r"(?i)([ap])\.\s?m\b\.?", r"\1m", date)
    # A zone with only a name is UTC; dateutil's reading would depend on this computer's zone.
    moment = parser.parse(date, default=_LEAP_YEAR, dayfirst=day_first, tzinfos=lambda _, s: s or 0)
    return _timestamp(moment)


def _timestamp(moment: datetime) -> float:
    """A time with no zone is taken as UTC."""
    return moment.timestamp() if moment.tzinfo else (moment - _START).total_seconds()
