"""Reading CSV and TSV as spreadsheets save them."""

import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from erisk_client.errors import InputError
from erisk_client.formats.columns import Columns, Names, Records
from erisk_client.formats.csv_writing import unguard
from erisk_client.formats.opening import MAX_LINE, AmbiguityError, read_lines
from erisk_client.terminal import note

T = TypeVar("T")

SEPARATORS = "\t,;|"
HEADER_WITHIN = 50

_PADDING = ' "\ufeff'
_LONGEST_HEADER = 1_000_000
_TOTAL = re.compile(r"(?i)[\W_]*(?:grand )?(?:totals?|subtotal|sum|count|average|mean)\b[\W\d]*")

# A second copy of the csv parser, since its limit on a cell holds for all who share it.
_spec: Any = importlib.util.find_spec("_csv")
_csv = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_LINE)


class _QuotingError(InputError):
    pass


class Table(NamedTuple):
    path: Path
    header_line: int
    separator: str
    columns: Columns

    def read(self, quoted: bool | None, use: Callable[[Records], T]) -> T:
        """What `use` makes of the rows below the header. It may be called a second time."""
        try:
            return use(self._records(quoted))
        except _QuotingError:
            # Many programs write TSV with no quoting at all, so a text may start with a quote.
            if self.separator == "\t" and quoted is None:
                with suppress(InputError):
                    return use(self._records(quoted=False))
            raise

    def _records(self, quoted: bool | None) -> Records:
        path, columns, header = self.path, self.columns, self.columns.header
        least, most = max(map(max, columns.positions.values())) + 1, len(header)
        for number, cells in without_total(self._cells(quoted), self._is_total, path):
            starts_alike = cells[0].strip(_PADDING) == header[0]
            if starts_alike and [cell.strip(_PADDING) for cell in cells] == header:
                continue  # A header met again comes from joining files.
            if len(cells) != most and (len(cells) < least or "".join(cells[most:]).strip()):
                raise InputError(
                    f"{path}, line {number}: {len(cells)} cells where the header has {most}; "
                    "a text that holds the separator or a line break needs quotes"
                )
            if quoted is False and self._shows_quoting(cells[0]):
                raise InputError(f"{path}, line {number}: the first cell has quotes; pass --quoted")
            yield number, columns, cells

    def _cells(self, quoted: bool | None) -> Iterator[tuple[int, list[str]]]:
        """Those of each row that is not empty, with the number of its first line."""
        lines: list[str] = []  # Those of the row being read.

        def remembered() -> Iterator[str]:
            for line in islice(read_lines(self.path), self.header_line, None):
                lines.append(line)
                yield line

        reader = _csv.reader(
            remembered(),
            delimiter=self.separator,
            quoting=_csv.QUOTE_NONE if quoted is False else _csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        number, doubt = self.header_line + 1, ""
        person = self.columns.positions["subject"][0]
        people: set[str] = set()
        swallowed: dict[str, str] = {}  # Whose row a quoted text's last line would be, and where.
        try:
            for cells in reader:
                if len(lines) > 1 and not quoted and not self._shows_quoting(lines[0]):
                    place = f"lines {number} to {number + len(lines) - 1}"
                    if not doubt and self._could_be_rows(lines[1:]):
                        doubt = place
                    if name := self._name_in(lines[-1], person):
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
                f"{self.path}, line {number}: the quotes do not match ({error}); double those "
                "inside a quoted text, or pass --unquoted if every quote is part of a text"
            ) from None
        # Only now, since a later line may have shown that the file has no quoting.
        doubt = doubt or next((swallowed[name] for name in swallowed if name in people), "")
        if doubt:
            raise AmbiguityError(
                f"{self.path}, {doubt}: these could be one row with a quoted text, or several rows "
                "with stray quotes; pass --quoted for one row, or --unquoted for several"
            )

    def _is_total(self, cells: list[str]) -> bool:
        """A word such as Total, and figures. A row with a text is somebody's, whatever the name."""
        if not _TOTAL.fullmatch(" ".join(cells)):
            return False
        texts = self.columns.positions["text"] + self.columns.positions.get("title", [])
        if has_text := any(cell.strip() for i, cell in enumerate(cells) if i in texts):
            note(f"{self.path}: the last row has a text, so it is read; delete it if it is a total")
        return not has_text

    def _shows_quoting(self, start_of_row: str) -> bool:
        """A text may start with a stray quote, but a name or a date does not."""
        return start_of_row.startswith('"') and 0 not in self.columns.positions["text"]

    def _could_be_rows(self, lines: list[str]) -> bool:
        """Whether each further line of a row would be a whole row, if the quotes were only text."""
        rows = [line.split(self.separator) for line in lines if line.strip()]
        width = len(self.columns.header)
        if not rows or any(len(cells) != width for cells in rows):
            return False
        # Prose has commas too, but with a space after them, and seldom on line after line.
        spaced = any(cell.startswith(" ") for cells in rows for cell in cells)
        return self.separator == "\t" or (not spaced and (len(rows) > 1 or width > 2))

    def _name_in(self, line: str, person: int) -> str:
        """The person's cell, if the line could be a row. `Ann, hello` and `1,000` are prose."""
        cells = line.rstrip().split(self.separator)
        if len(cells) <= max(person, 1) or cells[1].startswith(" ") or cells[person].isdigit():
            return ""
        return cells[person]


def find_table(
    path: Path, top: Iterable[str], names: Names, *needed: str, by: str | None = None
) -> Table | None:
    """Its header is the first of the top lines to name the needed columns. A title may be above."""
    for number, line in enumerate(islice(top, HEADER_WITHIN), 1):
        for separator in SEPARATORS:
            columns = Columns(cells_of(line, separator), names, by)
            if columns.has(*needed):
                return Table(path, number, separator, columns)
    return None


def cells_of(line: str, separator: str) -> list[str]:
    """The cells of a header or a line of a list, without their padding."""
    if len(line) > _LONGEST_HEADER:
        return [""]
    cells = next(_csv.reader([line.strip(" \r\n")], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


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
