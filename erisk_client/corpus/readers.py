"""A reader for each kind of file: eRisk XML and JSON, PAN XML, and rows of writings."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import msgspec

from erisk_client.corpus.order import date_column, oldest_first, order_rows, settle_dates
from erisk_client.data.corpus import PackedHistory, with_author
from erisk_client.data.text import is_deleted
from erisk_client.data.writing import Thread, Writing
from erisk_client.errors import InputError
from erisk_client.formats.dates import MISSING, is_plain
from erisk_client.formats.json_values import (
    as_text,
    is_json_lines,
    read_json_lines,
    read_json_list,
    strict_text,
)
from erisk_client.formats.labels import (
    add_label,
    exact_name,
    loose_name,
    parse_label,
    read_offenders,
    report_near_names,
)
from erisk_client.formats.opening import (
    Choices,
    OtherContentError,
    check_expansion,
    kind_of,
    located,
    read_lines,
    stem_of,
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
from erisk_client.formats.threads import (
    JsonObject,
    as_in_threads,
    from_thread,
    is_target,
    posts_of,
    read_thread,
)
from erisk_client.formats.xml import (
    PAN_ROOT,
    fault,
    plain_name,
    read_children,
    read_conversations,
    root_tag,
    text_in,
)
from erisk_client.terminal import note

MAX_WRITINGS = 200_000
"""In one subject's file. The lab's have up to about 2,000."""

ROWS = Path("the rows")
"""What messages call rows that come from no file."""

_ROWS_AT_ONCE = 2000
_CHUNK_FOLDER = re.compile(r"chunk[ _-]*(\d+)", re.IGNORECASE)


@dataclass
class Contents:
    histories: Mapping[str, Sequence[Writing]] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    label_fault: str = ""
    """What is wrong with the label column, which matters only if its labels are wanted."""
    position: int | None = None
    """Where a file that holds only a stretch of each history belongs among the others."""
    is_round: bool = False
    """Whether all its writings have one `number`, as in a saved reply of the server."""
    is_whole: bool = False
    """Whether it is a corpus in itself, like a table, and not one of a release's many files."""
    dates_are_settled: bool = False
    """If not, they are settled together with those of the files around it."""


def read_individual(path: Path, choices: Choices) -> Contents:
    root = root_tag(path)
    if plain_name(root) == PAN_ROOT:
        raise InputError(f"{path}: this is PAN XML; name the file itself, not its folder")
    if plain_name(root) != "individual":
        raise OtherContentError(f"{path}: the root element is <{root[:40]}>, not <INDIVIDUAL>")
    subject, rows = "", []
    for count, element in enumerate(read_children(path, root)):
        if count > MAX_WRITINGS:
            raise fault(path, element, f"over {MAX_WRITINGS:,} writings; use JSON Lines")
        name = plain_name(element.tag)
        if name == "writing" and (fields := list(element)):
            columns = _columns_of(tuple([field.tag for field in fields]))
            rows.append(columns.read(list(map(text_in, fields))))
        elif name == "writing":
            rows.append({"text": text_in(element)} if element.text else {})
        elif name == "id":
            if subject not in ("", text_in(element)):
                raise fault(path, element, "a second <ID>; keep one file a subject")
            subject = text_in(element)
        elif len(element) or name in ("text", "title"):
            raise fault(path, element, f"expected <WRITING>, not <{element.tag[:40]}>")
    if rows and not any("text" in row or "title" in row for row in rows):
        raise InputError(f"{path}: no <WRITING> has a <TEXT> or a <TITLE>")
    subject, chunk = _identity(path, subject)
    writings = [
        Writing(subject, row.get("text", ""), row.get("title", ""), row.get("date", ""))
        for row in rows
    ]
    history = PackedHistory(subject, oldest_first(writings, path, choices.day_first))
    plain = all(is_plain(writing.date) for writing in writings)
    return Contents({subject: history}, position=chunk, dates_are_settled=plain)


@lru_cache(256)
def _columns_of(tags: tuple[str, ...]) -> Columns:
    names = {column: WRITINGS[column] for column in ("text", "title", "date")}
    return Columns(list(map(plain_name, tags)), names)


def _identity(path: Path, given: str) -> tuple[str, int | None]:
    """The subject, and the number of the chunk if the file is one."""
    stem = stem_of(path)
    numbered = re.fullmatch(r"(.+)_(\d+)", stem)
    if folder := _CHUNK_FOLDER.fullmatch(path.absolute().parent.name):
        if numbered and int(numbered[2]) == int(folder[1]) and given in ("", stem):
            return numbered[1], int(folder[1])
        return given or stem, int(folder[1])
    if numbered and numbered[1] == given:
        return given, int(numbered[2])
    return given or stem, None


def is_thread(value: object) -> bool:
    if not isinstance(value, dict) or "text" in value or "subject" in value:
        return False
    nests = isinstance(value.get("submission"), dict) or isinstance(value.get("comments"), list)
    return nests or "targetSubject" in value or "submissionId" in value


def checked_thread(entry: object, subject: str) -> Thread:
    """Unlike a live round, a file is refused if a post in it cannot be read. Raises ValueError."""
    if not isinstance(entry, dict) or not entry:
        raise ValueError("expected a submission and its comments")
    comments = entry.get("comments") or []
    if not isinstance(comments, list) or not set(map(type, comments)) <= {dict}:
        raise ValueError("a thread's comments must be a list of objects")
    try:
        return read_thread(entry, subject, strict_text)
    except ValueError as error:
        raise ValueError(f"each field of a thread's posts {error}") from None


def read_threads(entries: list[Any], path: Path, choices: Choices) -> Contents:
    """A thread belongs to its `targetSubject`, or else to whom the file is named for."""
    owner = stem_of(path)
    objects = [entry for entry in entries if isinstance(entry, dict)]
    unnamed = [entry for entry in objects if not _target_subject(entry)]
    alias = _name_inside(unnamed, path) if unnamed else owner
    writings = []
    for number, entry in enumerate(entries, 1):
        subject = _target_subject(entry)
        try:
            thread = checked_thread(entry, subject or alias)
        except ValueError as error:
            raise InputError(f"{path}, thread {number}: {error}") from None
        if not subject and alias != owner:
            thread = with_author(thread, alias, owner)
        writings.append(from_thread(subject or owner, thread))
    given = (parse_number(as_text(entry.get("number"))) for entry in entries)
    numbers = [number for number in given if number is not None]
    # The server's numbers are the order that a campaign would see; without them, dates tell.
    numbered = len(numbers) == len(entries) and len(set(numbers)) > 1
    if numbered:
        writings = [writings[i] for i in sorted(range(len(numbers)), key=numbers.__getitem__)]
    by_subject: dict[str, list[Writing]] = defaultdict(list)
    for writing in writings:
        by_subject[writing.subject].append(writing)
    histories = {}
    for subject, own in by_subject.items():
        if not numbered and len(own) > 1:
            own = oldest_first(own, path, choices.day_first)
        histories[subject] = PackedHistory(subject, own)
    return Contents(
        histories or {owner: PackedHistory(owner)},
        position=min(numbers, default=None),
        is_round=len(set(numbers)) == 1,
        is_whole=kind_of(path) != ".json",
    )


def _target_subject(entry: object) -> str:
    return as_text(entry.get("targetSubject")).strip() if isinstance(entry, dict) else ""


def _name_inside(entries: list[JsonObject], path: Path) -> str:
    """The name that the subject whom the file is named for goes by inside it."""

    def author(post: JsonObject) -> str:
        return exact_name(as_text(post.get("author")) or as_text(post.get("user_id")))

    owner = stem_of(path)
    posts = [post for entry in entries for post in posts_of(entry)]
    marked = {loose_name(author(post)): author(post) for post in posts if is_target(post)}
    others = [name for key, name in marked.items() if key not in ("", loose_name(owner))]
    if loose_name(owner) in marked or exact_name(owner) in map(author, posts):
        if others:
            note(f"{path}: {others[0]} is marked as the target too, but is not taken for {owner}")
        return owner
    if len(others) > 1:
        raise InputError(
            f"{path}: {len(others)} authors are marked as the target; "
            "keep one file a subject, or give each thread a targetSubject"
        )
    if not marked:
        note(f"{path}: {owner} wrote nothing in any thread, and no author is marked as the target")
    return others[0] if others else owner


def is_pan(path: Path) -> bool:
    return kind_of(path) == ".xml" and path.is_file() and plain_name(root_tag(path)) == PAN_ROOT


def read_chats(path: Path, labels: Path | None, by_author: bool) -> Contents:
    """Each message is a writing, in the file's order: PAN's times have no day and may run back.

    `labels` lists the offenders. A conversation is positive if one of them writes in it.
    """
    histories: dict[str, PackedHistory] = {}
    subjects_of: dict[str, list[str]] = defaultdict(list)
    for conversation in read_conversations(path):
        for message in conversation.messages:
            subject = message.author if by_author else conversation.id
            if subject not in histories:
                histories[subject] = PackedHistory(subject)
            histories[subject].append_text(message.text)
        for author in conversation.authors:
            subjects_of[author].append(author if by_author else conversation.id)
    if not labels:
        return Contents(histories)
    offenders = read_offenders(labels, subjects_of)
    positives = {subject for offender in offenders for subject in subjects_of[offender]}
    return Contents(histories, {subject: int(subject in positives) for subject in histories})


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

    def column(position: int) -> Iterator[Any]:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = cells[position][start : start + _ROWS_AT_ONCE]
            # Python's times are made several times faster than pandas' own.
            yield from (
                some.to_pydatetime() if hasattr(some, "to_pydatetime") else some.astype(object)
            )

    return _read_columns(header, column, ROWS, choices)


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


def _read_columns(
    header: list[str], column: Callable[[int], Iterator[Any]], path: Path, choices: Choices
) -> Contents:
    """`column(position)` gives that column's cells. Only those that we use are asked for."""
    columns = Columns(header, WRITINGS, choices.by, _json_value)
    if not _holds_writings(columns):
        raise OtherContentError(
            f"{path}: expected the columns {choices.by or 'subject'} and text among "
            f"{', '.join(header)[:200]}; rename them, or name the subject's column with --by"
        )
    used = set(chain.from_iterable(columns.positions.values()))
    table = [column(p) if p in used else repeat("") for p in range(max(used) + 1)]

    def rows() -> Iterator[tuple[int, Row]]:
        for number, cells in enumerate(zip(*table, strict=False)):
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
