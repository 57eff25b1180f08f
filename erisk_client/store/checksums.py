"""A checksum for each row that an answer depends on. SQLite itself checks no content."""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xxhash
from sqlalchemy import Table

from erisk_client.store import schema
from erisk_client.store.disk import damaged_file


class Checked(NamedTuple):
    """A table whose rows have checksums. Its first column is a round's or a subject's number."""

    columns: slice
    """Those that the checksum covers."""
    has_part: bool
    """Whether the second column is part of the key."""
    row: str
    """What one row is, for people."""


CHECKED = {
    schema.subjects: Checked(slice(1, 2), False, "the name of subject number {number}"),
    schema.rounds: Checked(slice(3, 4), False, "the list of who wrote in round {number}"),
    schema.writings: Checked(slice(1, 2), False, "the writings of round {number}"),
    schema.state: Checked(slice(1, 2), False, "the state of subject number {number}"),
    schema.counts: Checked(slice(2, 3), True, "the term counts of {part!r} in round {number}"),
    schema.memories: Checked(slice(2, 3), True, "what {part!r} kept of subject number {number}"),
    schema.scores: Checked(slice(2, 3), True, "the scores of {part!r} in round {number}"),
    schema.answers: Checked(slice(2, 5), True, "the answer of run {part} in round {number}"),
}

_BINARY = (bytes, memoryview)

Key = tuple[int, str]
"""A row's round or subject, and its part or run as text, or "" if it has none."""


def checksums_of(table: Table, rows: Iterable[Sequence[Any]]) -> dict[Key, int]:
    columns, has_part, _ = CHECKED[table]
    checksums = {}
    for row in rows:
        digest = xxhash.xxh3_64()
        for value in row[columns]:
            if isinstance(value, _BINARY):
                digest.update(value)
            else:  # Damage can change a value's type and nothing else.
                digest.update(f"{type(value).__name__} {value}".encode())
        # One bit goes, as SQLite's integers are signed.
        checksums[row[0], str(row[1]) if has_part else ""] = digest.intdigest() >> 1
    return checksums


def checksum_rows(table: Table, rows: Iterable[Sequence[Any]]) -> list[tuple[str, int, str, int]]:
    """For the table `checksums`."""
    name = str(table.name)  # The driver is slow to bind SQLAlchemy's own type of string.
    return [(name, *key, value) for key, value in checksums_of(table, rows).items()]


def describe(table: Table, keys: Collection[Key]) -> str:
    number, part = min(keys)
    first = CHECKED[table].row.format(number=number, part=part)
    return first if len(keys) == 1 else f"{first}, and {len(keys) - 1:,} more"


def check_outline(driver: sqlite3.Connection, path: Path) -> None:
    """Refuse damage that no row's checksum would show: to a column's name, or to a table's end."""
    present = set()
    for name, table in schema.metadata.tables.items():
        columns = [column[1] for column in driver.execute(f"PRAGMA main.table_info({name})")]
        if columns and columns != table.c.keys():
            raise damaged_file(path)
        if columns:
            present.add(table)
    if schema.checksums not in present:
        return
    for table in (schema.subjects, schema.rounds):
        query = (
            f"SELECT coalesce((SELECT max({table.c[0].name}) FROM main.{table.name}), -1)"
            " < (SELECT max(number) FROM main.checksums WHERE source = ?)"
        )
        if driver.execute(query, [table.name]).fetchone()[0]:
            raise damaged_file(path)
