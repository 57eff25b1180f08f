"""Short lists of labels, ids or line numbers; and names as they are typed in different places."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import category, normalize

from erisk_client.errors import InputError
from erisk_client.formats.columns import LABEL, PERSON, Columns, parse_number
from erisk_client.formats.csv_writing import csv_field, unguard
from erisk_client.formats.opening import OtherContentError, read_lines
from erisk_client.formats.tables import HEADER_WITHIN, SEPARATORS, cells_of, without_total
from erisk_client.terminal import note

_LABEL_WORDS = {
    **dict.fromkeys(("false", "no", "neg", "negative", "control"), 0),
    **dict.fromkeys(("true", "yes", "pos", "positive"), 1),
}
_PEOPLE = (
    f"{PERSON} id ids users userids subjectids authors authorids "
    "offender offenders offenderid offenderids predator predators predatorid predatorids"
)
_CONVERSATION = "conversationid conversation conversations id"
_LINE = "line lines linenumber lineid messageline message messageid number"

_PADDING = SEPARATORS + " \r\n\ufeff"
_NOTHING = re.compile(rf'(?:"?sep=|```\w*+)?[{_PADDING}"]*+')
"""An empty row, Excel's line that names the separator, or a fence that was pasted with a list."""
_TOTAL = re.compile(r"(?i)[\W_]*(?:grand |sub)?totals?\W+\d[\W\d]*")
"""With no figure beside it, `Total` may be somebody's name, as `Mean` and `Count` may with one."""

_Item = tuple[str, int | None]
"""A line's key and value. The key is empty if the line cannot be read."""


class _List(NamedTuple):
    """A kind of list, with a key on each line and perhaps a value, and their names in a header."""

    keys: str
    values: str
    parse_value: Callable[[str], int | None]
    lone_keys: bool = False

    def read(self, path: Path, known: Collection[str] = ()) -> Iterator[tuple[int, _Item]]:
        """The numbered lines, less comments, a header and a title above the header."""
        numbered = enumerate(read_lines(path), 1)
        lines = ((number, line) for number, line in numbered if not _NOTHING.fullmatch(line))
        top = list(islice(lines, HEADER_WITHIN))
        read_line: Callable[[str], _Item] = self._plain
        header = ""
        for index, (_, line) in enumerate(top):
            key, value = self._plain(line)
            if value is not None or key in known:
                break
            if under_header := self._reader_under(line):
                read_line, header, top = under_header, line.strip(_PADDING), top[index + 1 :]
                break
            if key and self.lone_keys:
                break  # Only a first row can be a header: further down, `user` is somebody's name.
        for number, line in without_total(chain(top, lines), _TOTAL.fullmatch, path):
            key, value = read_line(line)
            is_item = value is not None or (self.lone_keys and key not in ("", "#"))
            # A header met again comes from joining files.
            if is_item or not (line.lstrip().startswith("#") or line.strip(_PADDING) == header):
                yield number, (key, value)

    def _plain(self, line: str) -> _Item:
        line = line.strip(_PADDING)
        for separator in SEPARATORS + " ":
            cells = list(filter(None, cells_of(line, separator)))
            is_pair = len(cells) == 2 and "\t" not in cells[0]
            if is_pair and (value := self.parse_value(cells[1])) is not None:
                return unguard(cells[0]), value
        word = re.fullmatch(r'[\s"]*+([^\s,;"]++)[\s,;"]*+', line)
        return unguard(word[1]) if word else "", None

    def _reader_under(self, header: str) -> Callable[[str], _Item] | None:
        """How to read the lines under this one, if it is a header."""
        separators = [separator for separator in SEPARATORS if separator in header] or ["\t"]
        for separator in [*separators, " "]:
            cells = cells_of(header, separator)
            positions = Columns(cells, {"key": self.keys, "value": self.values}).positions
            key, value = (positions.get(column, [None])[0] for column in ("key", "value"))
            named = list(filter(None, cells))
            if key is not None and (value is not None or len(named) == 1):
                return partial(self._in_columns, separator, key, value)
            # With two columns, one known name is enough: `subject,depression`. A digit is a value.
            if len(named) == 2 and (key == 0 or value == 1) and not named[1][0].isdigit():
                return partial(self._in_columns, separator, 0, 1)
        return None

    def _in_columns(self, separator: str, key: int, value: int | None, line: str) -> _Item:
        cells = cells_of(line, separator)
        if value is None:
            return self._plain(cells[-1] if key else line)
        if max(key, value) >= len(cells):
            return self._plain(line)
        parsed = self.parse_value(cells[value])
        return (unguard(cells[key]), parsed) if cells[key] and parsed is not None else ("", None)


@lru_cache(256)
def parse_label(cell: str) -> int | None:
    spelt = cell.strip().lower()
    number = re.fullmatch(r"([01])(?:[.,]0+)?(?:e[+-]?0+)?", spelt)
    return int(number[1]) if number else _LABEL_WORDS.get(spelt)


def read_label_lines(path: Path) -> dict[str, int]:
    """`subject label` a line, or a table with those columns."""
    labels: dict[str, int] = {}
    items = _List(_PEOPLE, LABEL, parse_label).read(path)
    for number, (subject, label) in items:
        if label is None:
            problem = f"{path}, line {number}: expected a subject and its label, 0 or 1"
            if labels or any(value is not None for _, (_, value) in islice(items, HEADER_WITHIN)):
                raise InputError(problem)
            raise OtherContentError(
                f"{problem}. If this is a list of ids of PAN's offenders, make labels with: "
                f"erisk corpus labels CORPUS.xml --labels {path} > labels.txt (with replay's --by)"
            )
        if labels.setdefault(subject, label) != label:
            raise InputError(f"{path}, line {number}: {subject} is labelled both 0 and 1")
    if not labels:
        raise OtherContentError(f"{path}: there are no labels in it")
    return labels


def read_ids(path: Path, known: Collection[str] = ()) -> set[str]:
    """One id a line, or the subjects labelled 1 in a labels file.

    A first row such as `user` is a header, unless it is among the `known` ids.
    """
    labels: dict[str, int | None] = {}
    alone = set()
    items = _List(_PEOPLE, LABEL, parse_label, lone_keys=True).read(path, known)
    for number, (author, label) in items:
        alone.add(label is None)
        if not author or author.startswith("<") or len(alone) > 1:
            raise InputError(f"{path}, line {number}: expected an id a line, or labels throughout")
        if labels.setdefault(author, label) != label:
            raise InputError(f"{path}, line {number}: {author} is labelled both 0 and 1")
    return {author for author, label in labels.items() if label != 0}


def read_offenders(path: Path, authors: Collection[str]) -> set[str]:
    """Those of the authors who are listed. Another corpus's list would make everyone innocent."""
    listed = read_ids(path, authors)
    absent = sorted(offender for offender in listed if offender not in authors)
    if len(absent) == len(listed):
        raise InputError(f"{path}: none of its ids is an author in the corpus")
    if absent:
        note(f"{path}: {len(absent)} of its ids, such as {absent[0]}, wrote nothing in the corpus")
    return listed.difference(absent)


def read_line_numbers(path: Path) -> set[tuple[str, int]]:
    """A conversation's id and a line number on each line."""
    lines = set()
    for number, (conversation, line) in _List(_CONVERSATION, _LINE, parse_number).read(path):
        if line is None:
            raise InputError(f"{path}, line {number}: expected a conversation's id and a line")
        lines.add((conversation, line))
    return lines


def label_lines(labels: Mapping[str, int]) -> str:
    """What `read_label_lines` reads back."""
    needs_quotes = r'[ ",;|]'
    return "".join(f"{csv_field(name, needs_quotes)} {label}\n" for name, label in labels.items())


def exact_name(name: str) -> str:
    """Without padding, and with an accent spelt one way: it can be one character or two."""
    return normalize("NFC", name.strip())


def loose_name(name: str) -> str:
    """Also without letter case, accents, invisible characters and punctuation at its ends."""
    name = normalize("NFKD", name).casefold()
    if not name.isascii():
        name = "".join(c for c in name if category(c) != "Cf" and not "\u0300" <= c <= "\u036f")
    return " ".join(name.strip(" .,:;_-'`").split())


def report_near_names(names: Iterable[str], place: object) -> None:
    """Names can differ so little and be two people's, but more often that is a slip."""
    seen: dict[str, str] = {}
    pairs = []
    for name in names:
        other = seen.setdefault(loose_name(name), name)
        if other != name:
            pairs.append(f"'{other}' and '{name}'")
    if pairs:
        more = f", as are {len(pairs) - 3} more such pairs" if len(pairs) > 3 else ""
        note(f"{place}: {', '.join(pairs[:3])} are taken as different people{more}")
