"""From raw chat logs (text, tables or JSON Lines) to a collection, made as PAN's was."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from erisk_client.corpus.write import labels_path
from erisk_client.errors import InputError
from erisk_client.files import check_output, save
from erisk_client.formats.csv_writing import csv_lines, unguard
from erisk_client.formats.dates import (
    DAY,
    STAMP,
    DateColumn,
    has_day,
    has_time,
    order_by_time,
    seconds_of,
    unclear_date,
)
from erisk_client.formats.json_values import read_json_lines
from erisk_client.formats.labels import report_near_names
from erisk_client.formats.opening import check_rereadable, files_in, kind_of, read_lines
from erisk_client.formats.tables import (
    HEADER_WITHIN,
    MESSAGES,
    SEPARATORS,
    Columns,
    Row,
    cells_of,
    find_header,
    read_objects,
    read_table,
)
from erisk_client.formats.xml import EMAIL, Conversation, Message, conversations_xml
from erisk_client.terminal import note, printable, progress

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

# Starting only where a run starts keeps the search linear.
_ADDRESS = re.compile(r"(?<![\w.%+'-])[\w.%+'-]++@[\w-]++(?:\.[\w-]++)+")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_LONGEST_NAME = 16
_JOINING_WORDS = {"the", "and", "from", "for", "with", "who", "del", "der", "los", "las", "von"}
"""In a name such as Ann from the Shop, these name nobody."""


class LoggedMessage(NamedTuple):
    line: int
    stamp: str
    nickname: str
    text: str
    channel: str = ""
    new_day: bool = False
    """Whether the log said that a day began just before this."""


_Stretch = list[tuple[float, LoggedMessage]]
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
        more = f" and {len(doubtful) - 20} more" if len(doubtful) > 20 else ""
        note(
            f"{path}, line {', '.join(map(str, doubtful[:20]))}{more}: looks like a message, but "
            "is not laid out like the others, so it was taken as a notice or as part of the "
            "message above"
        )
    for position, lines in continued.items():
        message = messages[position]
        messages[position] = message._replace(text="\n".join([message.text, *lines]))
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


def _log_files(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        found = files_in(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: there are no files in this folder")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def _read_log(path: Path, quoted: bool | None) -> ChatLog:
    check_rereadable(path)
    if kind_of(path) in (".jsonl", ".ndjson"):
        return _of_rows(read_objects(read_json_lines(path), f"{path}, line", _columns_of), path)
    # A message that happens to list the columns' names is no header.
    top = takewhile(lambda line: not _TIME_FIRST.match(line), read_lines(path))
    if header := find_header(top, MESSAGES, *_NEEDED):
        return read_table(path, header, quoted, lambda rows: _of_rows(rows, path))
    if kind_of(path) in (".csv", ".tsv"):
        raise InputError(
            f"{path}: no header with the columns time, author and text in the first "
            f"{HEADER_WITHIN} lines"
        )
    return _read_text_log(path)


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


@dataclass(frozen=True)
class Rules:
    silence: float = 25
    """Minutes."""
    max_messages: int = 150
    day_first: bool | None = None
    quoted: bool | None = None


class Pseudonyms:
    """Ids follow from `salt` and the order of first messages, so no nickname can be guessed."""

    def __init__(self, nicknames: Iterable[str], salt: bytes) -> None:
        self._salt, self._made = salt, 0
        self._ids: dict[str, str] = {}
        self.nicknames: dict[str, str] = {}
        """By id, as first spelt."""
        for nickname in dict.fromkeys(nicknames):
            if _folded(nickname) not in self._ids:
                self._ids[_folded(nickname)] = author = self.new_id()
                self.nicknames[author] = nickname
        self._mentions: dict[tuple[str, ...], str] = {}
        for author, nickname in self.nicknames.items():
            self._mentions.setdefault(_words(nickname), author)
        for author, nickname in self.nicknames.items():
            for name in nickname.split():  # Ann Lee is mostly called Ann.
                if name.isalpha() and len(name) > 2 and name.lower() not in _JOINING_WORDS:
                    self._mentions.setdefault(_words(name), author)
        self._longest: dict[str, int] = {}
        for words in self._mentions:
            if len("".join(words)) > 1:  # Someone called "I" is not given away by the word.
                self._longest[words[0]] = max(len(words), self._longest.get(words[0], 0))

    def new_id(self) -> str:
        self._made += 1
        return hashlib.sha256(self._salt + str(self._made).encode()).hexdigest()[:32]

    def id_of(self, nickname: str) -> str | None:
        return self._ids.get(_folded(nickname))

    def scrub(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text)
        pieces = _ADDRESS.split(text) if "@" in text else [text]
        return EMAIL.join(map(self._without_names, pieces))

    def _without_names(self, text: str) -> str:
        words = list(map(_folded, _WORD.findall(text)))
        if self._longest.keys().isdisjoint(words):
            return text
        spans = [match.span() for match in _WORD.finditer(text)]
        pieces, done = [], 0
        for first, word in enumerate(words):
            if spans[first][0] < done:
                continue
            for length in range(min(self._longest.get(word, 0), len(words) - first), 0, -1):
                if author := self._mentions.get(tuple(words[first : first + length])):
                    pieces += [text[done : spans[first][0]], author]
                    done = spans[first + length - 1][1]
                    break
        return "".join([*pieces, text[done:]])


def build(
    paths: Sequence[Path],
    out: Path,
    rules: Rules,
    names: Path | None,
    offenders: Path | None,
    force: bool,
) -> dict[str, int]:
    """Write the collection; with `names`, who each id is; with `offenders`, labels beside it."""
    files = _log_files(paths)
    _check_outputs(out, names, offenders, files, force)
    logs = [_read_log(file, rules.quoted) for file in progress(files, "Reading")]
    stretches = [stretch for log in logs for stretch in cut(log, rules)]
    kept = [stretch for stretch in stretches if len(stretch) <= rules.max_messages]
    if not stretches:
        raise InputError(f"{paths[0]}: there are no messages in it")
    if not kept:
        raise InputError(
            f"{paths[0]}: every conversation has over {rules.max_messages} messages; "
            "raise --max-messages"
        )
    # The times tell one collection from another, and say nothing of any nickname.
    salt = hashlib.sha256(repr([float(stretch[0][0]) for stretch in stretches]).encode()).digest()
    pseudonyms = Pseudonyms((e.nickname for stretch in stretches for _, e in stretch), salt)
    report_near_names(pseudonyms.nicknames.values(), paths[0])
    authors = {pseudonyms.id_of(n) for n in {e.nickname for stretch in kept for _, e in stretch}}
    labelled = _offender_ids(offenders, pseudonyms) if offenders else []
    conversations = (_conversation(stretch, pseudonyms) for stretch in progress(kept, "Writing"))
    save(out, map(str.encode, conversations_xml(conversations)))
    if names:
        rows = ((author, printable(name)) for author, name in pseudonyms.nicknames.items())
        save(names, csv_lines(("author", "nickname"), rows))
    if offenders:
        save(labels_path(out), (f"{author}\n".encode() for author in labelled))
    return {
        "conversations": len(kept),
        "messages": sum(map(len, kept)),
        "authors": len(authors),
        "conversations_too_long": len(stretches) - len(kept),
        "other_lines": sum(log.notices for log in logs),
    }


def cut(log: ChatLog, rules: Rules) -> list[_Stretch]:
    """Each channel's messages, parted wherever the silence is longer than the rules allow."""
    dates = DateColumn((entry.stamp for entry in log.entries), rules.day_first)
    if dates.in_seconds:
        entries = [entry._replace(stamp=dates.respelt(entry.stamp)) for entry in log.entries]
        log = log._replace(entries=entries)
    readings = [
        list(_stretches(log, rules.silence * 60, day_first)) for day_first in dates.readings
    ]
    shapes = [sorted([entry.line for _, entry in stretch] for stretch in r) for r in readings]
    if shapes[0] != shapes[-1]:
        entry = next(entry for entry in log.entries if has_day(entry.stamp))
        raise unclear_date(f"{log.path}, line {entry.line}: the conversations depend", entry.stamp)
    return readings[0]


def _stretches(log: ChatLog, silence: float, day_first: bool) -> Iterator[_Stretch]:
    channels: dict[str, list[LoggedMessage]] = defaultdict(list)
    for entry in log.entries:
        channels[entry.channel].append(entry)
    for _, entries in sorted(channels.items()):
        channel = _timed(log, entries, silence, day_first)
        start = 0
        for position in range(1, len(channel)):
            if abs(channel[position][0] - channel[position - 1][0]) > silence:
                yield channel[start:position]
                start = position
        yield channel[start:]


def _timed(log: ChatLog, entries: list[LoggedMessage], silence: float, day_first: bool) -> _Stretch:
    """One channel's messages in order. One with no time has that of the message before it."""
    times: list[float | None] = []
    previous, dated = None, True
    for entry in entries:
        try:
            seconds = seconds_of(entry.stamp, day_first) if entry.stamp else 0
        except ValueError:
            raise InputError(
                f"{log.path}, line {entry.line}: '{entry.stamp[:40]}' is not a time; "
                "write it as YYYY-MM-DD HH:MM:SS"
            ) from None
        if not has_time(entry.stamp):
            times.append(None)
            continue
        if not has_day(entry.stamp):
            dated = False
            if previous is not None:
                seconds = _after(previous, seconds, entry.new_day, silence)
        times.append(seconds)
        previous = seconds
    order = order_by_time(times) if dated and not log.in_order else range(len(times))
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


def _conversation(stretch: _Stretch, pseudonyms: Pseudonyms) -> Conversation:
    messages = []
    for line, (seconds, entry) in enumerate(stretch, 1):
        hours, minutes = divmod(int(seconds % DAY // 60), 60)
        author, text = pseudonyms.id_of(entry.nickname) or "", pseudonyms.scrub(entry.text.strip())
        messages.append(Message(line, author, f"{hours:02}:{minutes:02}", text))
    return Conversation(pseudonyms.new_id(), tuple(messages))


def _offender_ids(path: Path, pseudonyms: Pseudonyms) -> list[str]:
    """A nickname can hold spaces and commas, so each line is first tried as it stands."""
    found, absent = set(), []
    for line in filter(None, map(str.strip, read_lines(path))):
        cells = (unguard(cells_of(line, separator)[0]) for separator in SEPARATORS)
        if author := next(filter(None, map(pseudonyms.id_of, [line, *cells])), None):
            found.add(author)
        elif line.strip(SEPARATORS):
            absent.append(line)
    if not found:
        raise InputError(f"{path}: no line of it is a nickname in the logs")
    if absent:
        note(f"{path}: {len(absent)} lines, such as '{absent[0][:40]}', match nobody")
    return sorted(found)


def _check_outputs(
    out: Path, names: Path | None, offenders: Path | None, logs: list[Path], force: bool
) -> None:
    if out.suffix.lower() != ".xml":
        raise InputError(f"{out}: the name must end in .xml")
    taken = {path.resolve() for path in logs}
    outputs = [out, names] if names else [out]
    if offenders:
        taken.add(offenders.resolve())
        outputs.append(labels_path(out))
    for path in outputs:
        if path.resolve() in taken:
            raise InputError(f"{path}: this command uses that file already; choose another name")
        taken.add(path.resolve())
        check_output(path, force)


def _folded(nickname: str) -> str:
    return unicodedata.normalize("NFKC", nickname).casefold()


def _words(nickname: str) -> tuple[str, ...]:
    words = _WORD.findall(unicodedata.normalize("NFC", nickname))
    return tuple(map(_folded, words[:_LONGEST_NAME]))
