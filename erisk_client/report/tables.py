"""One kind of table, written as text, Markdown, LaTeX or CSV. Names stay text in each."""

import json
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from erisk_client.formats.csv_writing import csv_field
from erisk_client.terminal import printable

MISSING = "-"
BOLD_FORMS = ("markdown", "latex")
_WIDEST_RULE = 130

Record = dict[str, Any]
"""A table's row, or an object of a command's JSON."""


class Column(NamedTuple):
    key: str
    heading: str
    show: Callable[[Any], str] | None = None
    """How a number is shown; None for a column of text."""


class Cell(NamedTuple):
    text: str
    bold: bool = False


RUN_COLUMNS = [Column("run", "Run"), Column("name", "Name")]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]
    """Values by key. Under "bold", a row may list the keys of the values to set in bold."""
    footer: Sequence[Mapping[str, Any]] = ()
    """Totals and baselines, which are set apart."""
    note: str = ""

    def cells(self) -> list[list[Cell]]:
        """The rows and then the footer, as people read them."""
        rows = [*self.rows, *self.footer]
        return [[_cell(row, column) for column in self.columns] for row in rows]


def _cell(row: Mapping[str, Any], column: Column) -> Cell:
    if column.key not in row:
        return Cell("")
    value = row[column.key]
    if value is None:
        return Cell(MISSING)
    text = column.show(value) if column.show else printable(str(value))
    return Cell(text, bold=column.key in row.get("bold", ()))


def fixed(places: int) -> Callable[[float], str]:
    return lambda value: f"{value:,.{places}f}"


count = fixed(0)


def signed(places: int) -> Callable[[float], str]:
    return lambda value: f"{value:+,.{places}f}"


def share(value: float) -> str:
    return f"{value:.1%}"


def duration(seconds: float) -> str:
    # Each limit is where rounding would give one digit too many.
    length = abs(seconds)
    if 0 < length < 0.00995:
        return f"{seconds * 1000:.1f} ms"
    if length < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if length < 9.995:
        return f"{seconds:.2f} s"
    if length < 99.95:
        return f"{seconds:.1f} s"
    if length < 5997:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


def size(bytes_: int) -> str:
    """In powers of two, as memory is sold."""
    if bytes_ < 2**30:
        return f"{bytes_ / 2**20:,.0f} MiB"
    return f"{bytes_ / 2**30:,.1f} GiB"


def clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def plural(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{ending}"


def round_list(numbers: Sequence[int], most: int = 8) -> str:
    """Ascending rounds in words, such as "rounds 3 to 5, 9"."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    shown = [f"{span[0]} to {span[-1]}" if len(span) > 1 else str(span[0]) for span in spans[:most]]
    text = ("round " if len(numbers) == 1 else "rounds ") + ", ".join(shown)
    if len(spans) > most:
        text += f" and {sum(map(len, spans[most:])):,} more"
    return text


def excerpt(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), 100, break_long_words=False, break_on_hyphens=False)


def as_text(table: Table) -> str:
    headings = [column.heading for column in table.columns]
    rows = [[cell.text for cell in row] for row in table.cells()]
    head, *body = ("  ".join(row).rstrip() for row in _aligned(table, [headings, *rows]))
    rule = "-" * min(max(map(len, [head, *body])), _WIDEST_RULE)
    if table.footer and table.rows:
        body.insert(len(table.rows), rule)
    lines = [printable(table.title), head, rule, *body, _wrapped(table.note)]
    return "\n".join(line for line in lines if line)


# What Markdown reads as formatting, and the parts of an address that would make it a link.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=//)|(?<=www)\.")


def _markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def as_markdown(table: Table) -> str:
    def write(cell: Cell) -> str:
        text = _markdown_text(cell.text)
        return f"**{text}**" if cell.bold else text

    rows = [
        [column.heading for column in table.columns],
        ["---:" if column.show else "---" for column in table.columns],
        *([write(cell) for cell in row] for row in table.cells()),
    ]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in _aligned(table, rows))
    return f"**{_markdown_text(table.title)}**\n\n{lines}\n\n{_markdown_text(table.note)}".rstrip()


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # they would extend a row's `\\`
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
        # pdfLaTeX stops at Greek letters, and the names of runs often hold these.
        "γ": r"$\gamma$",
        "δ": r"$\delta$",
        "λ": r"$\lambda$",
    }
)


def _latex_text(text: str) -> str:
    return printable(text).translate(_LATEX)


def as_latex(table: Table) -> str:
    """A float that needs the booktabs package."""

    def write(cell: Cell) -> str:
        text = _latex_text(cell.text)
        return rf"\textbf{{{text}}}" if cell.bold else text

    def line(cells: Iterable[Cell]) -> str:
        return " & ".join(map(write, cells)) + r" \\"

    body = [line(row) for row in table.cells()]
    if table.footer:
        body.insert(len(table.rows), r"\midrule")
    headings = line(Cell(column.heading) for column in table.columns)
    caption = _latex_text(f"{table.title}. {table.note}".strip())
    alignment = "".join("r" if column.show else "l" for column in table.columns)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            re.sub(r"ERDE(\d+)", r"ERDE$_{\1}$", headings),
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def as_csv(table: Table) -> str:
    """The rows at full precision under their keys. No footer, so that columns can be summed."""

    def write(value: object) -> str:
        return csv_field(printable(value) if isinstance(value, str) else value)

    keys = [column.key for column in table.columns]
    rows: list[list[Any]] = [keys, *([row.get(key) for key in keys] for row in table.rows)]
    return "\n".join(",".join(map(write, row)) for row in rows)


def as_json(result: object) -> str:
    return json.dumps(result, indent=2)


def render(tables: Iterable[Table], form: str) -> str:
    writer = {"table": as_text, "markdown": as_markdown, "latex": as_latex, "csv": as_csv}[form]
    return "\n\n".join(map(writer, tables))


def paragraph(text: str, form: str) -> str:
    return {"table": _wrapped, "markdown": _markdown_text, "latex": _latex_text}[form](text)


def _aligned(table: Table, rows: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, texts)) for texts in zip(*rows, strict=True)]
    return [
        [
            text.rjust(width) if column.show else text.ljust(width)
            for text, width, column in zip(row, widths, table.columns, strict=True)
        ]
        for row in rows
    ]
