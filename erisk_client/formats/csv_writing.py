"""Writing CSV that a spreadsheet shows, and never runs."""

import re
from collections.abc import Iterable, Iterator, Sequence

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+@-])")


def guard(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return "'" + cell if _FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def csv_field(value: object, quote_if: str = r'[",;\t\r\n]') -> str:
    """One cell. A text is guarded, and is quoted if the pattern is found in it."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    return _quoted(value) if re.search(quote_if, value) else guard(value)


def csv_lines(
    header: Sequence[str], rows: Iterable[Iterable[object]], separator: str = ","
) -> Iterator[bytes]:
    """A table of what people wrote.

    Every text is quoted. That keeps its leading spaces, and stops a spreadsheet that expects
    another separator from finding a formula in the middle of it.
    """
    yield f"{separator.join(header)}\r\n".encode()
    for row in rows:
        cells = [_quoted(cell) if isinstance(cell, str) else str(cell) for cell in row]
        yield f"{separator.join(cells)}\r\n".encode()


def _quoted(text: str) -> str:
    return '"' + guard(text).replace('"', '""') + '"'
