"""The names that people give to columns, and one kind of row from any kind of table."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from erisk_client.data.text import is_deleted
from erisk_client.formats.dates import fullest_date, tidy_date
from erisk_client.formats.json_values import strict_text
from erisk_client.formats.opening import CHAT_SUBJECTS, AmbiguityError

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

# A spreadsheet may write 12 as 12.0 or 1.2E+01. `1,000` could be 1 or 1000, so it is neither.
_WHOLE_NUMBER = re.compile(r"(?![1-9]\d?\d?[.,]000$)\d{1,15}(?:[.,]\d+)?(?:[eE]\+?0?\d)?")

_OBJECTS = (dict, Mapping)  # The first is there because it is checked much faster.
_NOT_TEXT = ("thread", "more_threads", "target")
_THREAD_IDS = {"submissionid", "commentid", "parentid", "linkid", "threadid"}


class Columns:
    """Where a header, or an object's keys, has the columns that we know.

    `by` is the user's name for the subject's column. `convert` turns a cell into a JSON value.
    """

    def __init__(
        self, header: Iterable[object], names: Names, by: str | None = None, convert: Any = None
    ) -> None:
        self.header, self._convert = list(map(str, header)), convert
        self._plain = plain = list(map(_plain, self.header))
        # Among a release's tags, ID is the subject's. Elsewhere it is more often the post's.
        has_tags = "info" in plain or {"ID", "TEXT"} <= set(self.header)
        # PAN's words may be meant for another of the files, so a table need not have them.
        if by and (by not in CHAT_SUBJECTS or by in plain):
            names = names | {"subject": _plain(by)}
        elif names is WRITINGS and has_tags and set(PERSON.split()).isdisjoint(plain):
            names = names | {"subject": "id"}
        self.positions: dict[str, list[int]] = {}
        for column, known in names.items():
            if found := [i for name in known.split() for i, own in enumerate(plain) if own == name]:
                self.positions[column] = found
        self._single = [(c, found[0]) for c, found in self.positions.items() if len(found) == 1]
        self._several = [(c, found) for c, found in self.positions.items() if len(found) > 1]
        self.has_writings = any(self.has("subject", text) for text in ("text", "title", "thread"))

    def has(self, *columns: str) -> bool:
        return all(column in self.positions for column in columns)

    def read(self, cells: Sequence[Any]) -> Row:
        """Where a column goes by several names, every one of them counts. Raises ValueError."""
        row = {}
        for column, position in self._single:
            cell = cells[position]
            row[column] = cell if type(cell) is str else self._value(column, cell)
        for column, positions in self._several:
            row[column] = self._combined(column, [self._value(column, cells[p]) for p in positions])
        if "date" in row:
            row["date"] = tidy_date(row["date"])
        if "target" in row:
            self._check_target(row["target"])
        return row

    def _value(self, column: str, cell: Any) -> Any:
        try:
            value = self._convert(cell) if self._convert else cell
            return value if column in _NOT_TEXT else strict_text(value)
        except ValueError as error:
            raise ValueError(f"the {column} {error}") from None

    def _combined(self, column: str, texts: list[Any]) -> Any:
        if column in _NOT_TEXT:
            return texts[0]
        if column in ("text", "title"):
            distinct = {text.strip(): text for text in texts}
            return "\n".join(text for key, text in distinct.items() if key and not is_deleted(key))
        if column == "date":
            return fullest_date(texts)
        if column == "subject":
            self._check_one_person(texts)
        return next(filter(str.strip, texts), "")

    def _check_target(self, cell: object) -> None:
        """An export of threads has bystanders' rows too. Elsewhere a 0 there is only a label."""
        spelt = "" if cell is None else str(cell).strip().lower()
        is_export = not _THREAD_IDS.isdisjoint(self._plain)
        if spelt == "false" or (is_export and spelt in ("", "0", "0.0", "no")):
            raise ValueError(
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


Records = Iterator[tuple[int, Columns, Sequence[Any]]]
"""What every kind of table gives: each row's number, its columns and its cells."""


def records_of(objects: Iterable[tuple[int, Any]], columns_of: Callable[[Any], Columns]) -> Records:
    """From numbered JSON objects, each of which has keys of its own."""
    columns_of = lru_cache(256)(columns_of)
    for number, value in objects:
        fields = value if isinstance(value, _OBJECTS) else {}
        yield number, columns_of(tuple(fields)), list(fields.values())


def parse_number(cell: str) -> int | None:
    """A writing's number or a message's line."""
    if not _WHOLE_NUMBER.fullmatch(cell.strip()):
        return None
    number = float(cell.replace(",", "."))
    return int(number) if number.is_integer() else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
