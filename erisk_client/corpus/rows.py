"""Rows of writings, from CSV, JSON, Parquet, a DataFrame or dicts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any

import msgspec

from erisk_client.corpus.order import date_column, order_rows, settle_dates
from erisk_client.corpus.releases import Claims, Contents, is_thread, read_threads
from erisk_client.data.corpus import PackedHistory
from erisk_client.data.text import is_deleted
from erisk_client.data.writing import Writing, with_threads
from erisk_client.errors import InputError
from erisk_client.formats.columns import WRITINGS, Columns, Records, Row, parse_number, records_of
from erisk_client.formats.dates import MISSING, is_plain
from erisk_client.formats.json_values import is_json_lines, read_json_lines, read_json_list
from erisk_client.formats.labels import exact_name, parse_label, report_near_names
from erisk_client.formats.opening import (
    Choices,
    OtherContentError,
    check_expansion,
    located,
    read_lines,
)
from erisk_client.formats.tables import HEADER_WITHIN, Table, find_table
from erisk_client.formats.threads import as_in_threads, checked_thread
from erisk_client.terminal import note

_IN_MEMORY = Path("the rows")
"""What messages call rows that come from no file."""
_ROWS_AT_ONCE = 2000


def corpus_table(path: Path, by: str | None = None) -> Table | None:
    return find_table(path, read_lines(path), WRITINGS, "subject", "text", by=by)


def read_csv(path: Path, choices: Choices) -> Contents:
    if table := corpus_table(path, choices.by):
        return table.read(choices.quoted, lambda records: _gather(records, path, choices, "line"))
    raise OtherContentError(
        f"{path}: no header with the columns {choices.by or 'subject'} and text in the first "
        f"{HEADER_WITHIN} lines; --by names the subject's column"
    )


def read_json(path: Path, choices: Choices) -> Contents:
    """Rows, or a release's threads."""
    values: Iterator[tuple[int, Any]]
    if is_json_lines(path):
        values, unit = read_json_lines(path), "line"
        first: Any = next(read_json_lines(path), (0, None))[1]
        if is_thread(first) and first.keys() & {"targetSubject", "submission"}:
            return read_threads([value for _, value in values], path, choices)
    else:
        items = read_json_list(path)
        if not items or any(map(is_thread, items)):
            return read_threads(items, path, choices)
        values, unit = enumerate(items, 1), "item"
    records = records_of(values, partial(Columns, names=WRITINGS, by=choices.by))
    return _gather(records, path, choices, unit)


def read_rows(rows: Any, choices: Choices) -> Contents:
    """A pandas DataFrame, or dicts. Rows count from 0, as `iloc` does."""
    if not hasattr(rows, "iloc"):
        columns_of = partial(Columns, names=WRITINGS, by=choices.by, convert=_json_value)
        return _gather(records_of(enumerate(rows), columns_of), _IN_MEMORY, choices, "row")
    header = list(map(str, rows.columns))
    cells = [rows.iloc[:, position].array for position in range(len(header))]
    for level, name in enumerate(rows.index.names):
        index = rows.index.get_level_values(level)
        if name is None and index.dtype.kind == "M":
            name = "time"
        if name is not None and name not in header:
            header.append(str(name))
            cells.append(index.array)

    def column(position: int) -> Iterator[Any]:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = cells[position][start : start + _ROWS_AT_ONCE]
            # Python's times are made several times faster than pandas' own.
            is_times = hasattr(some, "to_pydatetime")
            yield from some.to_pydatetime() if is_times else some.astype(object)

    return _read_columns(header, column, _IN_MEMORY, choices)


def read_parquet(path: Path, choices: Choices) -> Contents:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InputError(f"{path}: Parquet needs: pip install '.[parquet]'") from None
    unpacked = 0

    def values(column: Any) -> Any:
        if pyarrow.types.is_timestamp(column.type):  # Python's times have no nanoseconds.
            column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
            if not column.type.tz:  # Through NumPy it is several times faster.
                return column.to_numpy(zero_copy_only=False).tolist()
        return column.to_pylist()

    def column(position: int) -> Iterator[Any]:
        nonlocal unpacked
        name = header[position]
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[name], use_threads=False):
            unpacked += batch.nbytes
            check_expansion(path, unpacked, path.stat().st_size)
            yield from values(batch[name])

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            header = file.schema_arrow.names
            return _read_columns(header, column, path, choices)
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from None


def _read_columns(
    header: list[str], column: Callable[[int], Iterator[Any]], path: Path, choices: Choices
) -> Contents:
    """`column(position)` gives that column's cells. Only those that we use are asked for."""
    columns = Columns(header, WRITINGS, choices.by, _json_value)
    used = set(chain.from_iterable(columns.positions.values()))
    table = [column(p) if p in used else repeat("") for p in range(max(used, default=0) + 1)]
    return _gather(zip(count(), repeat(columns), zip(*table, strict=False)), path, choices, "row")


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


def _gather(records: Records, path: Path, choices: Choices, unit: str) -> Contents:
    """The one place where rows become writings. `unit` is what messages call a row."""
    histories: dict[str, Any] = {}
    labels: Claims = {}
    numbers: dict[str, list[int | None]] = defaultdict(list)
    spellings: dict[str, str] = {}
    date_starts = set()  # Plain dates then need no second look.
    for line, columns, cells in records:
        try:
            if not columns.has_writings:
                raise (InputError if histories else OtherContentError)(
                    f"expected the columns {choices.by or 'subject'} and text among "
                    f"[{', '.join(columns.header)[:200]}]; --by names the subject's column"
                )
            row = columns.read(cells)
            name = row["subject"].strip()
            subject = name if name.isascii() else spellings.setdefault(exact_name(name), name)
            if (history := histories.get(subject)) is None:
                history = histories[subject] = _new_history(subject)
            if "thread" in row:
                history.append(_with_threads(subject, row))
            else:
                history.append_text(row.get("text", ""), row.get("title", ""), row.get("date", ""))
        except (InputError, ValueError) as error:
            raise located(error, f"{path}, {unit} {line}") from None
        date_starts.add(row.get("date", "")[:5])
        if "number" in row:
            numbers[subject].append(parse_number(row["number"]))
        if "label" in row and (label := row["label"].strip().lower()):
            claim = subject, parse_label(label)
            if claim not in labels and label not in MISSING and not is_deleted(subject):
                labels[claim] = f"{path}, {unit} {line}"
    for mark in list(filter(is_deleted, histories)):
        note(f"{path}: passed over {len(histories.pop(mark))} rows by {mark}, who is no one person")
    plain = all(map(is_plain, date_starts))
    dates = date_column([] if plain else histories.values(), choices.day_first)
    order_rows(histories, numbers, dates, path)
    settle_dates(histories, dates, path)
    report_near_names(histories, path)
    distinct = set(chain.from_iterable(numbers.values()))
    position = distinct.pop() if len(distinct) == 1 else None
    return Contents(path, histories, labels, position, is_round=position is not None)


def _new_history(subject: str) -> PackedHistory:
    if not subject:
        raise ValueError("there is no subject")
    if len(subject) > 200 or not subject.isprintable():
        raise ValueError("a subject's name must be one line of at most 200 characters")
    return PackedHistory(subject)


def _with_threads(subject: str, row: Row) -> Writing:
    writing = Writing(subject, row.get("text", ""), row.get("title", ""), row.get("date", ""))
    thread, more = row["thread"], row.get("more_threads") or []
    if not isinstance(thread, dict):  # In a forum's export, it is the thread's name or number.
        if thread and "text" not in row and "title" not in row:
            raise ValueError("the thread must be an object, or the row must have a text")
        return writing
    if not isinstance(more, list):
        raise ValueError("more_threads must be a list of threads")
    threads = [checked_thread(entry, subject) for entry in [thread, *more]]
    return as_in_threads(with_threads(writing, threads))
