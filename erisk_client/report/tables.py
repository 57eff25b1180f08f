"""One kind of table, written as text, Markdown, LaTeX or CSV. Names stay text in each."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from erisk_client.evaluation.decisions import MEASURES
from erisk_client.formats.csv_writing import csv_field
from erisk_client.model.scorer import LOWEST_SCORE
from erisk_client.terminal import printable

MISSING = "-"
ANY_SCORE = -1e15
"""A threshold below this is no real one: tuning chose to alert on everyone."""
_BOLD_NOTE = "Bold marks the best, if its lead is beyond noise (95%, paired bootstrap)."
_WIDEST_RULE = 130

Record = dict[str, Any]
"""A table's row, or an object of a command's JSON."""


def count(number: float) -> str:
    return f"{number:,.0f}"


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


def excerpt(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


def lines(texts: Iterable[str]) -> str:
    return "\n".join(map(printable, texts))


STAGES = ("startup", "preprocess", "features", "predict", "store", "network", "timeouts", "other")

# A key means the same in every table. One that is not listed here holds text.
NUMBERS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(["round", "first_round", "last_round"], str),
    **dict.fromkeys(["alerts", "writings", "times", "cores", "gets", "posts", "retries"], count),
    **dict.fromkeys(
        ["calls", "prompt_tokens", "reply_tokens", "saved", "cached", "skipped"], count
    ),
    **dict.fromkeys([*STAGES, "seconds", "median", "p95", "max", "downtime_before"], duration),
    **dict.fromkeys(["own", "shared", "sending", "waited", "failing", "paused"], duration),
    **dict.fromkeys(["time", "started"], clock),
    **dict.fromkeys(["memory", "peak_memory"], size),
    **dict.fromkeys([*MEASURES, "expected"], "{:.3f}".format),
    **dict.fromkeys(["change", "contribution"], "{:+,.4f}".format),
    "latency": "{:,.1f}".format,
    "similarity": "{:.2f}".format,
    "share": share,
    "score": lambda score: "not scored" if score == LOWEST_SCORE else f"{score:.4f}",
    "threshold": lambda threshold: "any score" if threshold < ANY_SCORE else f"{threshold:.4f}",
}
_HEADINGS = {
    "precision": "P",
    "recall": "R",
    "erde5": "ERDE5",
    "erde50": "ERDE50",
    "f_latency": "F-latency",
    "p10": "P@10",
    "ndcg10": "NDCG@10",
    "ndcg100": "NDCG@100",
    "seconds": "Total",
    "p95": "95th pct",
    "time": "Time (UTC)",
    "started": "Started (UTC)",
    "gets": "GETs",
    "posts": "POSTs",
    "gpu": "GPU",
}


def heading(key: str) -> str:
    return _HEADINGS.get(key) or key[0].upper() + key[1:].replace("_", " ")


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Mapping[str, Any]]
    """Values by column. Under "bold", a row may list the columns to set in bold."""
    footer: Sequence[Mapping[str, Any]] = ()
    """Totals and baselines, which are set apart."""
    note: str = ""
    numbers: Mapping[str, Callable[[Any], str]] = field(default_factory=dict)
    """How to show the numbers in columns that only this table has."""

    def is_number(self, column: str) -> bool:
        return column in self.numbers or column in NUMBERS

    def cell(self, row: Mapping[str, Any], column: str) -> str:
        if column not in row:
            return ""
        show = self.numbers.get(column) or NUMBERS.get(column, str)
        return MISSING if row[column] is None else printable(show(row[column]))

    def grid(self, escape: Callable[[str], str] = str, bold: str = "%s") -> list[list[str]]:
        """The headings, the rows and the footer, as people read them."""

        def write(row: Mapping[str, Any], column: str) -> str:
            text = escape(self.cell(row, column))
            return bold % text if column in row.get("bold", ()) else text

        body = [[write(row, key) for key in self.columns] for row in [*self.rows, *self.footer]]
        return [[escape(heading(key)) for key in self.columns], *body]

    @property
    def caption(self) -> str:
        """The note, for the forms that have bold type."""
        has_bold = any(row.get("bold") for row in self.rows)
        return f"{self.note} {_BOLD_NOTE}".strip() if has_bold else self.note


def _aligned(table: Table, grid: list[list[str]]) -> list[tuple[str, ...]]:
    columns = []
    for column, texts in zip(table.columns, zip(*grid, strict=True), strict=True):
        width = max(map(len, texts))
        pad = str.rjust if table.is_number(column) else str.ljust
        columns.append([pad(text, width) for text in texts])
    return list(zip(*columns, strict=True))


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), 100, break_long_words=False, break_on_hyphens=False)


def as_text(table: Table) -> str:
    head, *body = ("  ".join(row).rstrip() for row in _aligned(table, table.grid()))
    rule = "-" * min(max(map(len, [head, *body])), _WIDEST_RULE)
    if table.footer and table.rows:
        body.insert(len(table.rows), rule)
    written = [printable(table.title), head, rule, *body, _wrapped(table.note)]
    return "\n".join(line for line in written if line)


# What Markdown reads as formatting, and the parts of an address that would make it a link.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=//)|(?<=www)\.")


def _markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def as_markdown(table: Table) -> str:
    grid = table.grid(_markdown_text, bold="**%s**")
    grid.insert(1, ["---:" if table.is_number(column) else "---" for column in table.columns])
    body = "\n".join(f"| {' | '.join(row)} |" for row in _aligned(table, grid))
    title, caption = _markdown_text(table.title), _markdown_text(table.caption)
    return f"**{title}**\n\n{body}\n\n{caption}".rstrip()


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
    head, *body = (" & ".join(row) + r" \\" for row in table.grid(_latex_text, r"\textbf{%s}"))
    if table.footer:
        body.insert(len(table.rows), r"\midrule")
    caption = _latex_text(f"{table.title}. {table.caption}".strip())
    alignment = "".join("r" if table.is_number(column) else "l" for column in table.columns)
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            re.sub(r"ERDE(\d+)", r"ERDE$_{\1}$", head),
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

    body = [[write(row.get(column)) for column in table.columns] for row in table.rows]
    return "\n".join(",".join(row) for row in [table.columns, *body])


def render(tables: Iterable[Table], form: str) -> str:
    writer = {"table": as_text, "markdown": as_markdown, "latex": as_latex, "csv": as_csv}[form]
    return "\n\n".join(map(writer, tables))


def paragraph(text: str, form: str) -> str:
    return {"table": _wrapped, "markdown": _markdown_text, "latex": _latex_text}[form](text)
