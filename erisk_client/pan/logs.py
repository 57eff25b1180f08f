"""Reading raw chat logs (text, tables or JSON Lines), and cutting them into conversations."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from erisk_client.errors import InputError
from erisk_client.formats import dates
from erisk_client.formats.columns import Columns, Records, records_of
from erisk_client.formats.dates import DAY, STAMP, has_day, has_time
from erisk_client.formats.json_values import read_json_lines
from erisk_client.formats.opening import kind_of, located, read_lines
from erisk_client.formats.tables import find_table
from erisk_client.terminal import note

_TIME_FIRST = re.compile(
    rf"(?P<bracket>[\[(])?(?P<stamp>{STAMP})(?(bracket)[\])]:?\s*|\s+)(?P<dash>[-–] )?"
)
_NICKNAME_FIRST = re.compile(
    rf"(?P<nickname>[^:()]{{1,100}}) \((?P<stamp>{STAMP})\): ?(?P<text>.*)"
)
# What may follow the time.
_IRC = re.compile(r"<[ @+%&~]?(?P<nickname>[^<>]{1,64})> ?(?P<text>.*)")
_WEECHAT = re.compile(r"[@+%&~]?(?![-<*=\s])(?P<nickname>[^\t:]{1,64})\t(?P<text>.*)")
_MESSENGER = re.compile(
    r"(?:~\s*)?(?![-<*=!]+\s|[<\s])(?P<nickname>[^:\t]{1,100}):(?:\s|$)(?P<text>.*)"
)

_NOTICE = re.compile(r"--- |\*\*\*|Session (?:Start|Close|Time|Ident)")
_IRC_NOTICE = re.compile(r"-!-|-->|<--|--\s|\*+\s|=!=")
_NEW_DAY = re.compile(r"--- (?:Day changed|Log opened)|Session Start")
_LIKE_A_MESSAGE = re.compile(
    r"<[^<>]{1,64}> |.{0,40}?\d[:.h]\d\d.{1,200}?(?:\S: |[^\W\d]:[^\W\d]|> |\t)"
)
# No-break spaces become plain ones, and the marks for the direction of writing go.
_INVISIBLE = str.maketrans("\xa0\u202f", "  ", "\ufeff\u200e\u200f\u202a\u202c")

_COLUMNS = {
    "subject": "author nick nickname user username sender from name",
    "text": "text message content body msg",
    "date": "timestamp datetime createdat createdutc ts time date day",
    "channel": "channel room chat conversation conversationid channelid chatid",
}
_NEEDED = ("date", "subject", "text")


class LoggedMessage(Struct, gc=False):
    line: int
    stamp: str
    nickname: str
    text: str
    channel: str = ""
    new_day: bool = False
    """Whether the log said that a day began just before this."""


Stretch = list[tuple[float, LoggedMessage]]
"""Messages with their times in seconds."""


class ChatLog(NamedTuple):
    path: Path
    entries: list[LoggedMessage]
    in_order: bool
    """Whether a chat program wrote it line by line. A table may have been sorted any way."""
    notices: int = 0


class _Line(NamedTuple):
    """A line with a time. With no nickname, it is a notice such as someone joining."""

    stamp: str
    marks: str
    """What stands round the time, which a program writes alike on every line."""
    nickname: str = ""
    text: str = ""
    is_irc: bool = False


def read_log(path: Path, quoted: bool | None) -> ChatLog:
    if kind_of(path) in (".jsonl", ".ndjson"):
        return _of_rows(path, records_of(read_json_lines(path), partial(Columns, names=_COLUMNS)))
    # A message that happens to list the columns' names is no header.
    top = takewhile(lambda line: not _TIME_FIRST.match(line), read_lines(path))
    if table := find_table(path, top, _COLUMNS, *_NEEDED):
        return table.read(quoted, partial(_of_rows, path))
    if kind_of(path) in (".csv", ".tsv"):
        raise InputError(f"{path}: no header with the columns time, author and text near its top")
    return _read_text_log(path)


def _of_rows(path: Path, records: Records) -> ChatLog:
    entries = []
    for number, columns, cells in records:
        try:
            row = columns.read(cells)
            if "date" not in row or "text" not in row or not row.get("subject", "").strip():
                raise ValueError("expected a time, an author and a text")
        except ValueError as error:
            raise located(error, f"{path}, line {number}") from None
        author, channel = row["subject"].strip(), row.get("channel", "").strip()
        entries.append(LoggedMessage(number, row["date"], author, row["text"], channel))
    return ChatLog(path, entries, in_order=False)


def _read_text_log(path: Path) -> ChatLog:
    messages: list[LoggedMessage] = []
    continued: dict[int, list[str]] = defaultdict(list)
    doubtful: list[int] = []
    others = first_unread = 0
    first: _Line | None = None
    in_message = new_day = False
    for number, raw in enumerate(read_lines(path), 1):
        line = (raw if raw.isascii() else raw.translate(_INVISIBLE)).strip()
        if not line:
            continue
        timed = _parse(line)
        if timed and first and in_message and not _written_like(timed, first):
            timed = None  # Somebody typed that time.
        if timed and timed.nickname:
            _check_nickname(timed, path, number)
            message = LoggedMessage(number, timed.stamp, timed.nickname, timed.text, "", new_day)
            messages.append(message)
            first = first or timed
            in_message, new_day = True, False
            continue
        is_notice = _NOTICE.match(line) or (timed and _IRC_NOTICE.match(timed.text))
        if not is_notice and _LIKE_A_MESSAGE.match(line):
            doubtful.append(number)
        if in_message and not timed and not is_notice:
            continued[len(messages) - 1].append(line)
        else:
            others += 1
            in_message = False
            if not (timed or is_notice or first_unread):
                first_unread = number
            new_day = new_day or bool(_NEW_DAY.match(line))
    if not messages and (doubtful or first_unread):
        raise InputError(
            f"{path}, line {doubtful[0] if doubtful else first_unread}: expected a time, a name "
            "and a text, as in '[2024-01-02 10:00] <ann> hello'; other logs can be saved as CSV"
        )
    if doubtful:
        more = f" and {len(doubtful) - 20} more" if len(doubtful) > 20 else ""
        note(
            f"{path}, line {', '.join(map(str, doubtful[:20]))}{more}: looks like a message, but "
            "is laid out unlike the others, so it counts as a notice or continues the one above"
        )
    for position, lines in continued.items():
        messages[position].text += "\n" + "\n".join(lines)
    return ChatLog(path, messages, in_order=True, notices=others)


def _parse(line: str) -> _Line | None:
    if start := _TIME_FIRST.match(line):
        marks = (start["bracket"] or "") + ("-" if start["dash"] else "")
        is_export = has_day(start["stamp"]) and marks != ""
        for pattern in (_IRC, _WEECHAT, _MESSENGER):
            said = pattern.match(line, start.end())
            if said and (pattern is not _MESSENGER or _is_name(said["nickname"], is_export)):
                nickname = said["nickname"].strip()
                return _Line(start["stamp"], marks, nickname, said["text"], pattern is _IRC)
        return _Line(start["stamp"], marks, text=line[start.end() :])
    if said := _NICKNAME_FIRST.match(line):
        return _Line(said["stamp"], "nickname (", said["nickname"].strip(), said["text"])
    return None


def _is_name(words: str, is_export: bool) -> bool:
    """A notice can hold a colon too. Only a messenger's export has names of many words."""
    if words.count('"') % 2 or words.count("“") > words.count("”"):
        return False
    return len(words.split()) <= 5 or (is_export and ". " not in words and "(" not in words)


def _written_like(line: _Line, first: _Line) -> bool:
    """Whether the program that wrote the log's first message wrote this line too."""
    if line.is_irc:
        return True
    # Pidgin, which puts times in round brackets, gives the day only on some lines.
    lost_its_day = has_day(first.stamp) and not has_day(line.stamp) and "(" not in first.marks
    return line.marks == first.marks and not lost_its_day


def _check_nickname(line: _Line, path: Path, number: int) -> None:
    """In `11:40 vorm. - Ann: hello`, a word for the morning would pass for part of the name."""
    if not line.marks and not line.is_irc and re.search(r"\s[-–] ", line.nickname):
        raise InputError(
            f"{path}, line {number}: '{line.nickname[:40]}' could be a nickname, or the end of "
            "the time and a nickname; export the log with a 24-hour clock, or as CSV"
        )


def cut(log: ChatLog, silence: float, day_first: bool | None) -> list[Stretch]:
    """Each channel's messages, parted at any silence of more than so many seconds."""
    column = dates.DateColumn((entry.stamp for entry in log.entries), day_first)
    channels: dict[str, list[LoggedMessage]] = defaultdict(list)
    for entry in log.entries:
        if column.in_seconds:
            entry.stamp = column.respelt(entry.stamp)
        channels[entry.channel].append(entry)

    def stretches(day_first: bool) -> Iterator[Stretch]:
        for _, entries in sorted(channels.items()):
            channel = _timed(log, entries, silence, day_first)
            start = 0
            for position in range(1, len(channel)):
                if abs(channel[position][0] - channel[position - 1][0]) > silence:
                    yield channel[start:position]
                    start = position
            yield channel[start:]

    readings = [list(stretches(reading)) for reading in column.readings]
    shapes = [sorted([entry.line for _, entry in stretch] for stretch in r) for r in readings]
    if shapes[0] != shapes[-1]:
        entry = next(entry for entry in log.entries if has_day(entry.stamp))
        raise dates.unclear_date(f"{log.path}, line {entry.line}: the cuts depend", entry.stamp)
    return readings[0]


def _timed(log: ChatLog, entries: list[LoggedMessage], silence: float, day_first: bool) -> Stretch:
    """One channel's messages in order. One with no time has that of the message before it."""
    times: list[float | None] = []
    previous, dated = None, True
    for entry in entries:
        try:
            seconds = dates.seconds_of(entry.stamp, day_first) if entry.stamp else 0
        except ValueError as error:
            raise located(error, f"{log.path}, line {entry.line}") from None
        if not has_time(entry.stamp):
            times.append(None)
            continue
        if not has_day(entry.stamp):
            dated = False
            if previous is not None:
                seconds = _after(previous, seconds, entry.new_day, silence)
        times.append(seconds)
        previous = seconds
    order = dates.order_by_time(times) if dated and not log.in_order else range(len(times))
    latest = next((times[position] for position in order if times[position] is not None), None)
    if latest is None:
        raise InputError(f"{log.path}, line {entries[0].line}: no message has a time of day")
    channel = []
    for position in order:
        if (time := times[position]) is not None:
            latest = time
        channel.append((latest, entries[position]))
    return channel


def _after(previous: float, time_of_day: float, new_day: bool, silence: float) -> float:
    """When a bare time is: a clock that runs back further than disorder would has met midnight."""
    same_day = previous // DAY * DAY + time_of_day
    return same_day + DAY if new_day or same_day < previous - min(silence, DAY / 2) else same_day
