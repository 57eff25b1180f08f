"""Short lists of labels, ids or line numbers; and names as they are typed in different places."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import category, normalize

from erisk_client.errors import InputError
from erisk_client.formats.csv_writing import csv_field, unguard
from erisk_client.formats.opening import OtherContentError, read_lines
from erisk_client.formats.tables import (
    HEADER_WITHIN,
    LABEL,
    PERSON,
    SEPARATORS,
    Columns,
    Names,
    cells_of,
    parse_number,
    without_total,
)
from erisk_client.terminal import note

_LABEL_WORDS = {
    **dict.fromkeys(("false", "no", "neg", "negative", "control"), 0),
    **dict.fromkeys(("true", "yes", "pos", "positive"), 1),
}
_PADDING = SEPARATORS + " \r\n\ufeff"
_NOTHING = re.compile(rf'(?:"?sep=|```\w*+)?[{_PADDING}"]*+')
"""An empty row, Excel's line that names the separator, or a fence that was pasted with a list."""
_TOTAL = re.compile(r"(?i)[\W_]*(?:grand |sub)?totals?\W+\d[\W\d]*")
"""With no figure beside it, `Total` may be somebody's name, as `Mean` and `Count` may with one."""


def parse_label(cell: str) -> int | None:
    spelt = cell.strip().lower()
    number = re.fullmatch(r"([01])(?:[.,]0+)?(?:e[+-]?0+)?", spelt)
    return int(number[1]) if number else _LABEL_WORDS.get(spelt)


class _Form(NamedTuple):
    """A kind of list: a key on each line, and perhaps a value."""

    names: Names
    parse_value: Callable[[str], int | None]
    lone_keys: bool = False


_PEOPLE = f"{PERSON} id ids users userids subjectids authors authorids " + " ".join(
    f"{who} {who}s {who}id {who}ids" for who in ("offender", "predator")
)
_LABELS = _Form({"key": _PEOPLE, "value": LABEL}, parse_label)
_IDS = _LABELS._replace(lone_keys=True)
_LINES = _Form(
    {
        "key": "conversationid conversation conversations id",
        "value": "line lines linenumber lineid messageline message messageid number",
    },
    parse_number,
)


class _Item(NamedTuple):
    """One line. The key is empty if the line cannot be read, and has no value if it is alone."""

    key: str = ""
    value: int | None = None


class _Layout(NamedTuple):
    """What a header says: the separator, and the positions of the key and the value."""

    separator: str
    key: int
    value: int | None


def read_label_lines(path: Path) -> dict[str, int]:
    """`subject label` a line, or a table with those columns."""
    labels: dict[str, int] = {}
    items = _items(path, _LABELS)
    for number, (subject, label) in items:
        if label is not None:
            add_label(labels, subject, label, f"{path}, line {number}")
            continue
        problem = f"{path}, line {number}: expected a subject and its label, 0 or 1"
        following = [item for _, item in islice(items, HEADER_WITHIN)]
        if labels or any(item.value is not None for item in following):
            raise InputError(problem)
        if subject and all(item.key for item in following):
            problem += (
                ", but this is a list of ids. If they are PAN's offenders, make labels with: "
                f"erisk corpus labels CORPUS.xml --labels {path} > labels.txt (with replay's --by)"
            )
        raise OtherContentError(problem)
    if not labels:
        raise OtherContentError(f"{path}: there are no labels in it")
    return labels


def read_ids(path: Path, known: Collection[str] = ()) -> set[str]:
    """One id a line, or the subjects labelled 1 in a labels file.

    A first row such as `user` is a header, unless it is among the `known` ids.
    """
    labels: dict[str, int] = {}
    alone = set()
    for number, (author, label) in _items(path, _IDS, known):
        alone.add(label is None)
        if not author or author.startswith("<") or len(alone) > 1:
            raise InputError(
                f"{path}, line {number}: expected one author's id a line, "
                "or an id and its label on every line"
            )
        add_label(labels, author, 1 if label is None else label, f"{path}, line {number}")
    return {author for author, label in labels.items() if label}


def read_offenders(path: Path, authors: Collection[str]) -> set[str]:
    """Those of the authors who are listed. Another corpus's list would make everyone innocent."""
    listed = read_ids(path, authors)
    absent = sorted(offender for offender in listed if offender not in authors)
    if not listed:
        raise InputError(f"{path}: there are no offenders in it; expected one author's id a line")
    if len(absent) == len(listed):
        raise InputError(
            f"{path}: none of its ids, such as {absent[0]}, is an author in the corpus"
        )
    if absent:
        note(f"{path}: {len(absent)} of its ids, such as {absent[0]}, wrote nothing in the corpus")
    return listed.difference(absent)


def read_line_numbers(path: Path) -> set[tuple[str, int]]:
    """A conversation's id and a line number on each line."""
    lines = set()
    for number, (conversation, line) in _items(path, _LINES):
        if line is None:
            raise InputError(f"{path}, line {number}: expected a conversation's id and a line")
        lines.add((conversation, line))
    return lines


def add_label(labels: dict[str, int], subject: str, label: int, place: str) -> None:
    if labels.setdefault(subject, label) != label:
        raise InputError(f"{place}: {subject} is labelled both 0 and 1")


def label_lines(labels: Mapping[str, int]) -> str:
    """What `read_label_lines` reads back."""
    needs_quotes = r'[ ",;|]'
    return "".join(f"{csv_field(name, needs_quotes)} {label}\n" for name, label in labels.items())


def _items(path: Path, form: _Form, known: Collection[str] = ()) -> Iterator[tuple[int, _Item]]:
    """The numbered lines, less comments, a header and a title above the header."""
    numbered = enumerate(read_lines(path), 1)
    lines = ((number, line) for number, line in numbered if not _NOTHING.fullmatch(line))
    top = list(islice(lines, HEADER_WITHIN))
    layout, header = None, ""
    for index, (_, line) in enumerate(top):
        item = _plain_item(line, form)
        if item.value is not None or item.key in known:
            break
        if layout := _layout(line, form):
            header, top = line.strip(_PADDING), top[index + 1 :]
            break
        if item.key and form.lone_keys:
            break  # Only a first row can be a header: further down, `user` is somebody's name.
    for number, line in without_total(chain(top, lines), _TOTAL.fullmatch, path):
        item = _table_item(line, form, layout) if layout else _plain_item(line, form)
        is_id = form.lone_keys and item.key not in ("", "#")
        is_comment = line.lstrip().startswith("#")
        # A header met again comes from joining files.
        if item.value is not None or is_id or not (is_comment or line.strip(_PADDING) == header):
            yield number, item


def _plain_item(line: str, form: _Form) -> _Item:
    line = line.strip(_PADDING)
    for separator in SEPARATORS + " ":
        cells = list(filter(None, cells_of(line, separator)))
        value = form.parse_value(cells[1]) if len(cells) == 2 and "\t" not in cells[0] else None
        if value is not None:
            return _Item(unguard(cells[0]), value)
    word = re.fullmatch(r'[\s"]*+([^\s,;"]++)[\s,;"]*+', line)
    return _Item(unguard(word[1])) if word else _Item()


def _layout(line: str, form: _Form) -> _Layout | None:
    separators = [separator for separator in SEPARATORS if separator in line] or ["\t"]
    for separator in [*separators, " "]:
        cells = cells_of(line, separator)
        positions = Columns(cells, form.names).positions
        key, value = (positions.get(column, [None])[0] for column in ("key", "value"))
        named = list(filter(None, cells))
        if key is not None and (value is not None or len(named) == 1):
            return _Layout(separator, key, value)
        # With two columns, one known name is enough: `subject,depression`. A digit is a value.
        if len(named) == 2 and (key == 0 or value == 1) and not named[1][0].isdigit():
            return _Layout(separator, 0, 1)
    return None


def _table_item(line: str, form: _Form, layout: _Layout) -> _Item:
    cells = cells_of(line, layout.separator)
    if layout.value is None:
        return _plain_item(cells[-1] if layout.key else line, form)
    if max(layout.key, layout.value) >= len(cells):
        return _plain_item(line, form)
    key, value = unguard(cells[layout.key]), form.parse_value(cells[layout.value])
    return _Item(key, value) if key and value is not None else _Item()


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
