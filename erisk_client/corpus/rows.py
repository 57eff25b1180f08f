"""One writing a row: tables, JSON Lines, and JSON lists of the same objects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any
from unicodedata import normalize

from erisk_client.corpus.lab_files import Contents, checked_thread, is_thread, read_threads
from erisk_client.corpus.order import is_date, order_of_rows
from erisk_client.data.corpus import PackedHistory, dates_of
from erisk_client.data.text import is_deleted
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.dates import day_first_readings, has_day, seconds_of
from erisk_client.formats.json_values import is_json_lines, read_json_lines, read_json_list
from erisk_client.formats.labels import add_label, parse_label
from erisk_client.formats.opening import (
    AmbiguityError,
    Choices,
    OtherContentError,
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

_Numbers = dict[str, list[int | None]]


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
    failure: type[InputError] = OtherContentError  # Until one object has been a writing.

    def columns_of(keys: Sequence[str]) -> Columns:
        nonlocal failure
        columns = Columns(keys, WRITINGS, choices.by)
        if not any(columns.has("subject", text) for text in ("text", "title", "thread")):
            raise failure(f'expected an object with "{choices.by or "subject"}" and "text"')
        failure = InputError
        return columns

    return _gather(read_objects(values, f"{path}, {unit}", columns_of), path, choices, unit)


def _gather(
    rows: Iterable[tuple[int, Row]], path: Path, choices: Choices, unit: str = "line"
) -> Contents:
    histories: dict[str, PackedHistory] = {}
    contents = Contents(histories, is_whole=True)
    numbers: _Numbers = defaultdict(list)
    spellings: dict[str, str] = {}
    for line, row in rows:
        name = row["subject"].strip()
        # An accent can be one character or two, depending on where the name was typed.
        subject = name if name.isascii() else spellings.setdefault(normalize("NFC", name), name)
        try:
            if (history := histories.get(subject)) is None:
                history = histories[subject] = _new_history(subject)
            if "thread" in row and isinstance(row["thread"], dict):
                history.append(_with_threads(subject, row))
            else:
                history.append_text(row.get("text", ""), row.get("title", ""), row.get("date", ""))
        except ValueError as error:
            raise InputError(f"{path}, {unit} {line}: {error}") from None
        if "number" in row:
            numbers[subject].append(parse_number(row["number"]))
        if "label" in row and row["label"].strip() and not is_deleted(subject):
            _take_label(contents, subject, row["label"], f"{path}, {unit} {line}")
    for mark in list(filter(is_deleted, histories)):
        note(f"{path}: passed over {len(histories.pop(mark))} rows by {mark}, who is no one person")
    _put_in_order(histories, numbers, path, choices.day_first)
    _report_twins(histories, path)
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
    try:
        if (label := parse_label(cell)) is None:
            raise InputError(f"{place}: the label of {subject} is '{cell[:20]}', not 0 or 1")
        add_label(contents.labels, subject, label, place)
    except InputError as error:
        contents.label_fault = contents.label_fault or str(error)


def _report_twins(subjects: Iterable[str], path: Path) -> None:
    """Ids can differ by letter case alone, but more often that is a slip."""
    seen: dict[str, str] = {}
    for subject in subjects:
        twin = seen.setdefault(normalize("NFKC", subject).casefold().rstrip("."), subject)
        if twin != subject:
            note(f"{path}: '{twin}' and '{subject}' are taken as different people")
            return


def _put_in_order(
    histories: dict[str, PackedHistory], numbers: _Numbers, path: Path, day_first: bool | None
) -> None:
    @cache
    def day_first_in_file() -> bool | None:
        dates = chain.from_iterable(map(dates_of, histories.values()))
        readings = day_first_readings(dates, day_first)
        return readings[0] if len(readings) == 1 else None

    unsorted = []
    for subject, history in histories.items():
        dates, own = dates_of(history), numbers.get(subject, [])
        try:
            try:
                order = order_of_rows(dates, own)
            except AmbiguityError:
                order = order_of_rows(dates, own, day_first_in_file())
        except AmbiguityError as error:
            raise located(error, f"{path}, subject {subject}") from None
        except ValueError as error:
            raise InputError(
                f"{path}: for {subject}, {error}, or give the order in a column called number"
            ) from None
        if order != list(range(len(order))):
            histories[subject] = PackedHistory(subject, map(history.__getitem__, order))
        elif _may_be_out_of_order(dates, own):
            unsorted.append(subject)
    if unsorted:
        note(
            f"{path}: {len(unsorted)} subjects, such as {unsorted[0]}, are in the order of the "
            "file, which may not be oldest first: some dates or numbers are missing or unreadable"
        )


def _may_be_out_of_order(dates: list[str], numbers: list[int | None]) -> bool:
    if any(numbers):
        return None in numbers and not all(map(is_date, dates))
    given = list(filter(None, dates))
    if len(given) < 2 or not has_day(given[0]):
        return False
    if not is_date(given[0]) or not is_date(given[-1]):
        return True
    return len(given) < len(dates) and seconds_of(given[0]) > seconds_of(given[-1])
