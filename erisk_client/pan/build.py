"""From raw chat logs to a collection with no nicknames in it, made as PAN's was."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from erisk_client.corpus.write import labels_path
from erisk_client.errors import InputError
from erisk_client.files import check_output, save
from erisk_client.formats.csv_writing import csv_lines, unguard
from erisk_client.formats.dates import DAY
from erisk_client.formats.labels import report_near_names
from erisk_client.formats.opening import Choices, files_at, read_lines
from erisk_client.formats.tables import SEPARATORS, cells_of
from erisk_client.formats.xml import EMAIL, Conversation, Message, conversations_xml
from erisk_client.pan.logs import Stretch, cut, read_log
from erisk_client.terminal import note, printable, progress

# Starting only where a run starts keeps the search linear.
_ADDRESS = re.compile(r"(?<![\w.%+'-])[\w.%+'-]++@[\w-]++(?:\.[\w-]++)+")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_LONGEST_NAME = 16
_JOINING_WORDS = {"the", "and", "from", "for", "with", "who", "del", "der", "los", "las", "von"}
"""In a name such as Ann from the Shop, these name nobody."""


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
    names: Path | None,
    offenders: Path | None,
    silence: float,
    max_messages: int,
    choices: Choices,
    force: bool,
) -> dict[str, int]:
    """Write the collection; with `names`, who each id is; with `offenders`, labels beside it."""
    files = list({file.resolve(): file for path in paths for file in files_at(path)}.values())
    _check_outputs(out, names, offenders, files, force)
    logs = [read_log(file, choices.quoted) for file in progress(files, "Reading")]
    stretches = [stretch for log in logs for stretch in cut(log, silence, choices.day_first)]
    kept = [stretch for stretch in stretches if len(stretch) <= max_messages]
    if not stretches:
        raise InputError(f"{paths[0]}: there are no messages in it")
    if not kept:
        raise InputError(f"{paths[0]}: every conversation is too long; raise --max-messages")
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


def _conversation(stretch: Stretch, pseudonyms: Pseudonyms) -> Conversation:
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
