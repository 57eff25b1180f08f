"""Raw chat logs: the lines that chat programs write, tables or JSON Lines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from erisk_client.errors import InputError
from erisk_client.formats.dates import STAMP, has_day
from erisk_client.formats.json_values import read_json_lines
from erisk_client.formats.opening import check_rereadable, files_in, kind_of, read_lines
from erisk_client.formats.tables import (
    HEADER_WITHIN,
    MESSAGES,
    Columns,
    Row,
    find_header,
    read_objects,
    read_table,
)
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

_NEEDED = ("date", "author", "text")


class LoggedMessage(NamedTuple):
    line: int
    stamp: str
    nickname: str
    text: str
    channel: str = ""
    new_day: bool = False
    """Whether the log said that a day began just before this."""


class _Line(NamedTuple):
    """A line with a time. With no nickname, it is a notice such as someone joining."""

    stamp: str
    marks: str
    """What stands round the time, which a program writes alike on every line."""
    nickname: str = ""
    text: str = ""
    is_irc: bool = False


def starts_with_time(line: str) -> bool:
    return bool(_TIME_FIRST.match(line))


def read_text_log(path: Path) -> tuple[list[LoggedMessage], int]:
    """The messages, and the number of other lines."""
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
            messages.append(
                LoggedMessage(number, timed.stamp, timed.nickname, timed.text, "", new_day)
            )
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
            f"{path}, line {doubtful[0] if doubtful else first_unread}: expected a time, a "
            "nickname and a text, as in '[2024-01-02 10:00] <ann> hello'; other logs can be saved "
            "as CSV"
        )
    if doubtful:
        _report(path, doubtful)
    for position, lines in continued.items():
        message = messages[position]
        messages[position] = message._replace(text="\n".join([message.text, *lines]))
    return messages, others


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


def _report(path: Path, lines: list[int]) -> None:
    more = f" and {len(lines) - 20} more" if len(lines) > 20 else ""
    note(
        f"{path}, line {', '.join(map(str, lines[:20]))}{more}: looks like a message, but is not "
        "laid out like the others, so it was taken as a notice or as part of the message above"
    )


class ChatLog(NamedTuple):
    path: Path
    entries: list[LoggedMessage]
    in_order: bool
    """Whether a chat program wrote it line by line. A table may have been sorted any way."""
    notices: int = 0


def log_files(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        found = files_in(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: there are no files in this folder")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def read_log(path: Path, quoted: bool | None = None) -> ChatLog:
    check_rereadable(path)
    if kind_of(path) in (".jsonl", ".ndjson"):
        return _of_rows(read_objects(read_json_lines(path), f"{path}, line", _columns_of), path)
    # A message that happens to list the columns' names is no header.
    top = takewhile(lambda line: not starts_with_time(line), read_lines(path))
    if header := find_header(top, MESSAGES, *_NEEDED):
        return read_table(path, header, quoted, lambda rows: _of_rows(rows, path))
    if kind_of(path) in (".csv", ".tsv"):
        raise InputError(
            f"{path}: no header with the columns time, author and text in the first "
            f"{HEADER_WITHIN} lines"
        )
    entries, notices = read_text_log(path)
    return ChatLog(path, entries, in_order=True, notices=notices)


def _columns_of(keys: Sequence[str]) -> Columns:
    columns = Columns(keys, MESSAGES)
    if not columns.has(*_NEEDED):
        raise InputError('expected an object with "time", "author" and "text"')
    return columns


def _of_rows(rows: Iterable[tuple[int, Row]], path: Path) -> ChatLog:
    entries = []
    for number, row in rows:
        author, channel = row["author"].strip(), row.get("channel", "").strip()
        if not author:
            raise InputError(f"{path}, line {number}: the message has no author")
        entries.append(LoggedMessage(number, row["date"], author, row["text"], channel))
    return ChatLog(path, entries, in_order=False)
