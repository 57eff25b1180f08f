"""From raw chat logs to a collection, made as PAN's was."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from erisk_client.corpus.write import labels_path
from erisk_client.errors import InputError
from erisk_client.files import check_output, save
from erisk_client.formats.csv_writing import csv_lines, unguard
from erisk_client.formats.dates import (
    DAY,
    DateColumn,
    has_day,
    has_time,
    order_by_time,
    seconds_of,
    unclear_date,
)
from erisk_client.formats.names import report_near_names
from erisk_client.formats.opening import read_lines
from erisk_client.formats.tables import SEPARATORS, cells_of
from erisk_client.formats.xml import EMAIL, Conversation, Message, conversations_xml
from erisk_client.pan.logs import ChatLog, LoggedMessage, log_files, read_log
from erisk_client.terminal import note, printable, progress

_Stretch = list[tuple[float, LoggedMessage]]
"""Messages with their times in seconds."""

# Starting only where a run starts keeps the search linear.
_ADDRESS = re.compile(r"(?<![\w.%+'-])[\w.%+'-]++@[\w-]++(?:\.[\w-]++)+")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_LONGEST_NAME = 16
_JOINING_WORDS = {"the", "and", "from", "for", "with", "who", "del", "der", "los", "las", "von"}
"""In a name such as Ann from the Shop, these name nobody."""


@dataclass(frozen=True)
class Rules:
    silence: float = 25
    """Minutes."""
    max_messages: int = 150
    day_first: bool | None = None
    quoted: bool | None = None


@dataclass(frozen=True)
class Built:
    conversations: int
    messages: int
    authors: int
    conversations_too_long: int
    other_lines: int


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
) -> Built:
    """Write the collection; with `names`, who each id is; with `offenders`, labels beside it."""
    files = log_files(paths)
    _check_outputs(out, names, offenders, files, force)
    logs = [read_log(file, rules.quoted) for file in progress(files, "Reading")]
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
    notices = sum(log.notices for log in logs)
    return Built(len(kept), sum(map(len, kept)), len(authors), len(stretches) - len(kept), notices)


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
