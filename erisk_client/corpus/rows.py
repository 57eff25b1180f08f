"""One writing a row: tables, JSON Lines, JSON lists, Parquet, DataFrames and dicts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import msgspec

from erisk_client.corpus.lab_files import Contents, checked_thread, is_thread, read_threads
from erisk_client.corpus.order import date_column, order_rows, settle_dates
from erisk_client.data.corpus import PackedHistory
from erisk_client.data.text import is_deleted
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.dates import MISSING, is_plain
from erisk_client.formats.json_values import is_json_lines, read_json_lines, read_json_list
from erisk_client.formats.labels import add_label, parse_label
from erisk_client.formats.names import exact_name, report_near_names
from erisk_client.formats.opening import (
    Choices,
    OtherContentError,
    check_expansion,
    located,
    read_lines,
)
from erisk_client.formats.tables import (
    HEADER_WITHIN,
    WRITINGS,
    Columns,
    Header,
    Row,
    find_header,
    parse_number,
    read_objects,
    read_table,
)
from erisk_client.formats.threads import as_in_threads
from erisk_client.terminal import note

ROWS = Path("the rows")
"""What messages call rows that come from no file."""

_ROWS_AT_ONCE = 2000


def corpus_header(path: Path, by: str | None = None) -> Header | None:
    return find_header(read_lines(path), WRITINGS, "subject", "text", by=by)


def read_csv(path: Path, choices: Choices) -> Contents:
    if header := corpus_header(path, choices.by):
        return read_table(path, header, choices.quoted, lambda rows: _gather(rows, path, choices))
    raise OtherContentError(
        f"{path}: no header with the columns {choices.by or 'subject'} and text in the first "
        f"{HEADER_WITHIN} lines; --by names the subject's column"
    )


def read_json(path: Path, choices: Choices) -> Contents:
    """Rows, or a release's threads."""
    values: Iterator[tuple[int, Any]]
    if is_json_lines(path):
        values, unit = read_json_lines(path), "line"
        if (first := next(values, None)) is None:
            return Contents()
        values = chain([first], values)
        if is_thread(first[1]) and first[1].keys() & {"targetSubject", "submission"}:
            return read_threads([value for _, value in values], path, choices)
    else:
        items = read_json_list(path)
        if not items or any(map(is_thread, items)):
            return read_threads(items, path, choices)
        values, unit = enumerate(items, 1), "item"
    return _read_objects(values, path, choices, unit)


def read_rows(rows: Any, choices: Choices) -> Contents:
    """A pandas DataFrame, or dicts. Rows count from 0, as `iloc` does."""
    if not hasattr(rows, "iloc"):
        return _read_objects(enumerate(rows), ROWS, choices, "row", _json_value)
    header = list(map(str, rows.columns))
    cells = [rows.iloc[:, position].array for position in range(len(header))]
    for level, name in enumerate(rows.index.names):
        index = rows.index.get_level_values(level)
        if name is None and index.dtype.kind == "M":
            name = "time"
        if name is not None and name not in header:
            header.append(str(name))
            cells.append(index.array)

    def values(column: Any) -> Any:
        # Python's times are made several times faster than pandas' own.
        return column.to_pydatetime() if hasattr(column, "to_pydatetime") else column.astype(object)

    def batches(used: list[int]) -> Iterator[list[Any]]:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            yield [values(cells[position][start : start + _ROWS_AT_ONCE]) for position in used]

    return _read_batches(header, batches, ROWS, choices)


def read_parquet(path: Path, choices: Choices) -> Contents:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InputError(f"{path}: Parquet needs: pip install 'erisk-client[parquet]'") from None

    def values(column: Any) -> Any:
        if pyarrow.types.is_timestamp(column.type):  # Python's times have no nanoseconds.
            column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
            if not column.type.tz:  # Through NumPy it is several times faster.
                return column.to_numpy(zero_copy_only=False).tolist()
        return column.to_pylist()

    def batches(used: list[int]) -> Iterator[list[Any]]:
        names, size = [header[position] for position in used], 0
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
            size += batch.nbytes
            check_expansion(path, size, path.stat().st_size)
            yield [values(batch[name]) for name in names]

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            header = file.schema_arrow.names
            return _read_batches(header, batches, path, choices)
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from None


def _read_objects(
    values: Iterable[tuple[int, Any]],
    path: Path,
    choices: Choices,
    unit: str,
    convert: Callable[[Any], Any] | None = None,
) -> Contents:
    failure: type[InputError] = OtherContentError  # Until one object has been a writing.

    def columns_of(keys: Sequence[str]) -> Columns:
        nonlocal failure
        columns = Columns(list(map(str, keys)), WRITINGS, choices.by, convert)
        if not _holds_writings(columns):
            raise failure(f'expected an object with "{choices.by or "subject"}" and "text"')
        failure = InputError
        return columns

    return _gather(read_objects(values, f"{path}, {unit}", columns_of), path, choices, unit)


def _read_batches(
    header: list[str],
    batches: Callable[[list[int]], Iterator[list[Any]]],
    path: Path,
    choices: Choices,
) -> Contents:
    """`batches(positions)` gives those columns, some rows at a time."""
    columns = Columns(header, WRITINGS, choices.by, _json_value)
    if not _holds_writings(columns):
        raise OtherContentError(
            f"{path}: expected the columns {choices.by or 'subject'} and text among "
            f"{', '.join(header)[:200]}; rename them, or name the subject's column with --by"
        )
    used = sorted(set(chain.from_iterable(columns.positions.values())))

    def whole_rows(batch: list[Any]) -> Iterator[Sequence[Any]]:
        given = dict(zip(used, batch, strict=True))
        return zip(*(given.get(p, repeat("")) for p in range(used[-1] + 1)), strict=False)

    def rows() -> Iterator[tuple[int, Row]]:
        for number, cells in enumerate(chain.from_iterable(map(whole_rows, batches(used)))):
            try:
                yield number, columns.read(cells)
            except InputError as error:
                raise located(error, f"{path}, row {number}") from None

    return _gather(rows(), path, choices, "row")


def _holds_writings(columns: Columns) -> bool:
    return any(columns.has("subject", text) for text in ("text", "title", "thread"))


def _json_value(value: Any) -> Any:
    """A value of pandas, NumPy or Python as a file would give it. Whatever is missing is None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        if math.isnan(value):
            return None
        # One missing cell turns a column of whole numbers, such as ids, into floats.
        return int(value) if value.is_integer() else value
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas need not be installed.
        return None
    if isinstance(value, datetime):
        return datetime.isoformat(value, " ")
    if isinstance(value, timedelta):
        return _json_value(value.total_seconds())
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return list(map(_json_value, value))
    if hasattr(value, "dtype"):
        if value.dtype.kind in "Mm":  # In nanoseconds, NumPy would give a bare number.
            value = value.astype(f"{value.dtype.kind}8[us]")
        return _json_value(value.item())
    return value


def _gather(
    rows: Iterable[tuple[int, Row]], path: Path, choices: Choices, unit: str = "line"
) -> Contents:
    histories: dict[str, Any] = {}
    contents = Contents(histories, is_whole=True, dates_are_settled=True)
    numbers: dict[str, list[int | None]] = defaultdict(list)
    spellings: dict[str, str] = {}
    date_starts = set()  # Plain dates then need no second look.
    for line, row in rows:
        name = row["subject"].strip()
        subject = name if name.isascii() else spellings.setdefault(exact_name(name), name)
        try:
            if (history := histories.get(subject)) is None:
                history = histories[subject] = _new_history(subject)
            if "thread" in row and isinstance(row["thread"], dict):
                history.append(_with_threads(subject, row))
            elif "text" not in row and "title" not in row and row["thread"]:
                raise ValueError("the thread must be an object, or the row must have a text")
            else:
                history.append_text(row.get("text", ""), row.get("title", ""), row.get("date", ""))
        except ValueError as error:
            raise InputError(f"{path}, {unit} {line}: {error}") from None
        date_starts.add(row.get("date", "")[:5])
        if "number" in row:
            numbers[subject].append(parse_number(row["number"]))
        if "label" in row and row["label"].strip() and not is_deleted(subject):
            _take_label(contents, subject, row["label"], f"{path}, {unit} {line}")
    for mark in list(filter(is_deleted, histories)):
        note(f"{path}: passed over {len(histories.pop(mark))} rows by {mark}, who is no one person")
    plain = all(map(is_plain, date_starts))
    dates = date_column([] if plain else histories.values(), choices.day_first)
    order_rows(histories, numbers, dates, path)
    settle_dates(histories, dates, path)
    report_near_names(histories, path)
    distinct = set(chain.from_iterable(numbers.values()))
    if len(distinct) == 1 and None not in distinct:
        contents.position, contents.is_round = distinct.pop(), True
    return contents


def _new_history(subject: str) -> PackedHistory:
    if not subject:
        raise ValueError("there is no subject")
    if len(subject) > 200 or not subject.isprintable():
        raise ValueError("a subject's name must be one line of at most 200 characters")
    return PackedHistory(subject)


def _with_threads(subject: str, row: Row) -> Writing:
    text, title, date = row.get("text", ""), row.get("title", ""), row.get("date", "")
    more = row.get("more_threads") or []
    if not isinstance(more, list):
        raise ValueError("more_threads must be a list of threads")
    first, *rest = (checked_thread(entry, subject) for entry in [row["thread"], *more])
    return as_in_threads(Writing(subject, text, title, date, first, tuple(rest)))


def _take_label(contents: Contents, subject: str, cell: str, place: str) -> None:
    if cell.strip().lower() in MISSING:
        return
    try:
        if (label := parse_label(cell)) is None:
            raise InputError(f"{place}: the label of {subject} is '{cell[:20]}', not 0 or 1")
        add_label(contents.labels, subject, label, place)
    except InputError as error:
        contents.label_fault = contents.label_fault or str(error)
