"""Tables: the names that people give to columns, and CSV and TSV as spreadsheets save them."""

import importlib.util
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from erisk_client.data.text import is_deleted
from erisk_client.errors import InputError
from erisk_client.formats.csv_writing import unguard
from erisk_client.formats.dates import fullest_date, tidy_date
from erisk_client.formats.json_values import strict_text
from erisk_client.formats.opening import (
    CHAT_SUBJECTS,
    MAX_LINE,
    AmbiguityError,
    located,
    read_lines,
)
from erisk_client.terminal import note

Row = dict[str, Any]
"""A row's values under our own column names: text, except for threads."""

Names = dict[str, str]
"""Each of our columns, and the names that it goes by, the best first."""

PERSON = (
    "subjectid subject subjects nick user userid username author individual "
    "authorid authorname nickname screenname participant participantid poster sender from"
)
LABEL = (
    "label labels class risk truth groundtruth goldentruth gold goldlabel goldlabels goldenlabel "
    "goldstandard truelabel truthlabel groundtruthlabel classlabel risklabel subjectlabel userlabel"
)

WRITINGS: Names = {
    "subject": PERSON,
    "text": "text content body selftext message",
    "title": "title",
    "date": "date createdutc timestamp datetime createdat created postdate postedat time",
    "number": "number",
    "label": LABEL,
    "thread": "thread",
    "more_threads": "morethreads",
    "target": "target",
}
MESSAGES: Names = {
    "author": "author nick nickname user username sender from name",
    "text": "text message content body msg",
    "date": "timestamp datetime createdat createdutc ts time date day",
    "channel": "channel room chat conversation conversationid channelid chatid",
}

# A spreadsheet may write 12 as 12.0 or 1.2E+01. `1,000` could be 1 or 1000, so it is neither.
_WHOLE_NUMBER = re.compile(r"(?![1-9]\d?\d?[.,]000$)\d{1,15}(?:[.,]\d+)?(?:[eE]\+?0?\d)?")

T = TypeVar("T")

SEPARATORS = "\t,;|"
HEADER_WITHIN = 50

_OBJECTS = (dict, Mapping)  # The first is there because it is checked much faster.
_PADDING = ' "\ufeff'
_NOT_TEXT = ("thread", "more_threads", "target")
_THREAD_IDS = {"submissionid", "commentid", "parentid", "linkid", "threadid"}
_LONGEST_HEADER = 1_000_000
_TOTAL = re.compile(r"(?i)[\W_]*(?:grand )?(?:totals?|subtotal|sum|count|average|mean)\b[\W\d]*")


class Columns:
    """Where a header, or an object's keys, has the columns that we know.

    `by` is the user's name for the subject's column. `convert` turns a cell into a JSON value.
    """

    def __init__(
        self,
        header: Sequence[str],
        names: Names,
        by: str | None = None,
        convert: Callable[[Any], Any] | None = None,
    ) -> None:
        self.header, self._convert = header, convert
        self._plain = list(map(_plain, header))
        # PAN's words may be meant for another of the files, so a table need not have them.
        if by and (by not in CHAT_SUBJECTS or by in self._plain):
            names = names | {"subject": _plain(by)}
        elif names is WRITINGS and self._has_release_tags():
            names = names | {"subject": "id"}
        self.positions: dict[str, list[int]] = {}
        for column, known in names.items():
            found = [
                i for name in known.split() for i, own in enumerate(self._plain) if own == name
            ]
            if found:
                self.positions[column] = found
        self._single = [(c, found[0]) for c, found in self.positions.items() if len(found) == 1]
        self._several = [(c, found) for c, found in self.positions.items() if len(found) > 1]

    @property
    def person(self) -> int:
        """The position of the column that says who wrote."""
        return (self.positions.get("subject") or self.positions["author"])[0]

    def has(self, *columns: str) -> bool:
        return all(column in self.positions for column in columns)

    def read(self, cells: Sequence[Any]) -> Row:
        """Where a column goes by several names, every one of them counts. Raises InputError."""
        row = {}
        for column, position in self._single:
            cell = cells[position]
            row[column] = cell if type(cell) is str else self._value(column, cell)
        for column, positions in self._several:
            row[column] = self._combined(column, [cells[position] for position in positions])
        if "date" in row:
            row["date"] = tidy_date(row["date"])
        if "target" in row:
            self._check_target(row["target"])
        return row

    def _has_release_tags(self) -> bool:
        """Among a release's tags, ID is the subject's. Elsewhere it is more often the post's."""
        has_tags = "info" in self._plain or {"ID", "TEXT"} <= set(self.header)
        return has_tags and set(PERSON.split()).isdisjoint(self._plain)

    def _value(self, column: str, cell: Any) -> Any:
        try:
            value = self._convert(cell) if self._convert else cell
            return value if column in _NOT_TEXT else strict_text(value)
        except ValueError as error:
            raise InputError(f"the {column} {error}") from None

    def _combined(self, column: str, cells: list[Any]) -> Any:
        texts = [self._value(column, cell) for cell in cells]
        if column in _NOT_TEXT:
            return texts[0]
        if column in ("text", "title"):
            distinct = {text.strip(): text for text in texts}
            return "\n".join(text for key, text in distinct.items() if key and not is_deleted(key))
        if column == "date" and len(texts) > 1:
            return fullest_date(texts)
        if column == "subject":
            self._check_one_person(texts)
        return next(filter(str.strip, texts), "")

    def _check_target(self, cell: object) -> None:
        """An export of threads has bystanders' rows too. Elsewhere a 0 there is only a label."""
        spelt = "" if cell is None else str(cell).strip().lower()
        if spelt == "false" or (
            spelt in ("", "0", "0.0", "no") and not _THREAD_IDS.isdisjoint(self._plain)
        ):
            raise InputError(
                "the column 'target' says that this row is not a subject's. Keep only the rows "
                "in which it is true, or read the release's JSON to keep the threads; if the "
                "column holds labels, rename it 'label'"
            )

    def _check_one_person(self, names: list[str]) -> None:
        """In mail and forum exports, `subject` is the topic."""
        best, *others = self.positions["subject"]
        if self._plain[best] != "subject":
            return
        for position, name in zip(others, names[1:], strict=True):
            if name.strip() and names[0].strip() not in ("", name.strip()):
                one, other = self.header[best], self.header[position]
                raise AmbiguityError(
                    f"the person could be in the column '{one}' or in '{other}'; "
                    f"pass --by {shlex.quote(one)} or --by {shlex.quote(other)}"
                )


def read_objects(
    objects: Iterable[tuple[int, Any]], place: str, columns_of: Callable[[Sequence[str]], Columns]
) -> Iterator[tuple[int, Row]]:
    """Numbered JSON objects as rows. `columns_of` raises InputError for keys that will not do."""
    cached = lru_cache(256)(columns_of)
    for number, value in objects:
        try:
            columns = cached(tuple(value) if isinstance(value, _OBJECTS) else ())
            row = columns.read(list(value.values()))
        except InputError as error:
            raise located(error, f"{place} {number}") from None
        yield number, row


def parse_number(cell: str) -> int | None:
    """A writing's number or a message's line."""
    if not _WHOLE_NUMBER.fullmatch(cell.strip()):
        return None
    number = float(cell.replace(",", "."))
    return int(number) if number.is_integer() else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _own_csv_module() -> Any:
    """A second copy of the csv parser, since its limit on a cell holds for all who share it."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_LINE)
    return module


_csv = _own_csv_module()


class Header(NamedTuple):
    line: int
    separator: str
    columns: Columns


class _QuotingError(InputError):
    pass


def cells_of(line: str, separator: str) -> list[str]:
    """The cells of a header or a line of a list, without their padding."""
    if len(line) > _LONGEST_HEADER:
        return [""]
    cells = next(_csv.reader([line.strip(" \r\n")], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def find_header(
    lines: Iterable[str], names: Names, *needed: str, by: str | None = None
) -> Header | None:
    """The first line that names the needed columns; a title may stand above it."""
    for number, line in enumerate(islice(lines, HEADER_WITHIN), 1):
        for separator in SEPARATORS:
            columns = Columns(cells_of(line, separator), names, by)
            if columns.has(*needed):
                return Header(number, separator, columns)
    return None


def read_table(
    path: Path, header: Header, quoted: bool | None, use: Callable[[Iterator[tuple[int, Row]]], T]
) -> T:
    """What `use` makes of the numbered rows below the header. It may be called a second time."""
    try:
        return use(_rows(path, header, quoted))
    except _QuotingError:
        # Many programs write TSV with no quoting at all, so a text may start with a quote.
        if header.separator == "\t" and quoted is None:
            with suppress(InputError):
                return use(_rows(path, header, quoted=False))
        raise


def without_total(
    rows: Iterable[tuple[int, T]], is_total: Callable[[T], object], path: Path
) -> Iterator[tuple[int, T]]:
    """The numbered rows, less a last one that is a spreadsheet's total."""
    last = None
    for row in rows:
        if last:
            yield last
        last = row
    if last and is_total(last[1]):
        note(f"{path}, line {last[0]}: passed over, as it is a spreadsheet's total")
    elif last:
        yield last


def _is_total(cells: list[str], columns: Columns, path: Path) -> bool:
    """A word such as Total, and figures. A row with any text is somebody's, whatever the name."""
    if not _TOTAL.fullmatch(" ".join(cells)):
        return False
    texts = columns.positions["text"] + columns.positions.get("title", [])
    if any(cell.strip() for position, cell in enumerate(cells) if position in texts):
        note(f"{path}: the last row has a text, so it is read; delete it if it is a total")
        return False
    return True


def _rows(path: Path, header: Header, quoted: bool | None) -> Iterator[tuple[int, Row]]:
    columns = header.columns
    least = max(map(max, columns.positions.values())) + 1
    most, first_name = len(columns.header), columns.header[0]
    records = _records(path, header, quoted)
    for number, cells in without_total(records, lambda row: _is_total(row, columns, path), path):
        if cells[0].strip(_PADDING) == first_name and _unpadded(cells) == columns.header:
            continue  # A header met again comes from joining files.
        try:
            if len(cells) != most and (len(cells) < least or "".join(cells[most:]).strip()):
                raise InputError(
                    f"{len(cells)} cells where the header has {most}; "
                    "a text that holds the separator or a line break needs quotes"
                )
            if quoted is False and _shows_quoting(cells[0], header):
                raise InputError("the first cell has quotes, so the table is not unquoted")
            row = columns.read(cells)
        except InputError as error:
            raise located(error, f"{path}, line {number}") from None
        yield number, row


def _unpadded(cells: list[str]) -> list[str]:
    return [cell.strip(_PADDING) for cell in cells]


def _records(path: Path, header: Header, quoted: bool | None) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not empty, with the number of its first line."""
    lines: list[str] = []  # Those of the row being read.

    def remembered() -> Iterator[str]:
        for line in islice(read_lines(path), header.line, None):
            lines.append(line)
            yield line

    reader = _csv.reader(
        remembered(),
        delimiter=header.separator,
        quoting=_csv.QUOTE_NONE if quoted is False else _csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    number, doubt = header.line + 1, ""
    people: set[str] = set()
    swallowed: dict[str, str] = {}  # Whose row the last line of a quoted text would be, and where.
    person = header.columns.person
    try:
        for cells in reader:
            if len(lines) > 1 and not quoted and not _shows_quoting(lines[0], header):
                place = f"lines {number} to {number + len(lines) - 1}"
                if not doubt and _could_be_rows(lines[1:], header):
                    doubt = place
                if name := _name_in(lines[-1], header):
                    swallowed.setdefault(name, place)
            if len(lines) > 1 or "'" in lines[0]:
                cells = [unguard(cell) if "'" in cell else cell for cell in cells]
            if len(cells) > person:
                people.add(cells[person])
            if cells and (cells[0].strip() or any(map(str.strip, cells))):
                yield number, cells
            number += len(lines)
            lines.clear()
    except _csv.Error as error:
        raise _QuotingError(
            f"{path}, line {number}: the quotes do not match ({error}); double those inside a "
            "quoted text, or pass --unquoted if every quote is part of a text"
        ) from None
    # Only now, since a later line may have shown that the file has no quoting.
    doubt = doubt or next((swallowed[name] for name in swallowed if name in people), "")
    if doubt:
        raise AmbiguityError(
            f"{path}, {doubt}: these could be one row with a quoted text, or several rows with "
            "stray quotes; pass --quoted for one row, or --unquoted for several"
        )


def _shows_quoting(start_of_row: str, header: Header) -> bool:
    """A text may start with a stray quote, but a name or a date does not."""
    return start_of_row.startswith('"') and 0 not in header.columns.positions["text"]


def _could_be_rows(lines: list[str], header: Header) -> bool:
    """Whether each further line of a row would be a whole row, if the quotes were only text."""
    rows = [line.split(header.separator) for line in lines if line.strip()]
    width = len(header.columns.header)
    if not rows or any(len(cells) != width for cells in rows):
        return False
    if header.separator == "\t":
        return True
    # Prose has commas too, but with a space after them, and seldom on line after line.
    spaced = any(cell.startswith(" ") for cells in rows for cell in cells)
    return not spaced and (len(rows) > 1 or width > 2)


def _name_in(line: str, header: Header) -> str:
    """The person's cell, if the line could be a row. `Ann, hello` and `1,000` are prose."""
    cells = line.rstrip().split(header.separator)
    if len(cells) <= max(header.columns.person, 1) or cells[1].startswith(" "):
        return ""
    name = cells[header.columns.person]
    return "" if name.isdigit() else name
