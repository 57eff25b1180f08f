"""Telling a database's format, and all that the store does for the sake of an older one."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from erisk_client.data.corpus import Corpus, PackedHistory, has_threads
from erisk_client.errors import InputError
from erisk_client.store import schema
from erisk_client.store.schema import MIGRATIONS

APPLICATION_ID = int.from_bytes(b"eRsk")
"""Marks a SQLite file as a campaign. `user_version` holds its format."""


def migrate(driver: sqlite3.Connection, found: int) -> None:
    """Bring a database from format `found` to the latest, wholly or not at all."""
    if found == len(MIGRATIONS):
        return
    driver.executescript(f"BEGIN EXCLUSIVE; {';'.join(MIGRATIONS[found:])}")
    if found == 1:  # It had no checksums. Its rows are taken as they are.
        for table in schema.CHECKED:
            schema.add_checksums(driver, table, driver.execute(f"SELECT * FROM {table.name}"))
    driver.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    driver.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    driver.commit()


def format_of(driver: sqlite3.Connection, path: Path) -> int:
    """The file's format, or 0 if it is blank. Refuses a file that this release cannot read."""
    application, found, tables = driver.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or found or tables):
        raise InputError(f"{path}: not a campaign database; another program made it")
    if found > len(MIGRATIONS):
        raise InputError(
            f"{path}: has format {found}, newer than this release's {len(MIGRATIONS)};"
            " upgrade erisk-client"
        )
    return int(found)


def tables_in(driver: sqlite3.Connection) -> set[str]:
    query = "SELECT name FROM main.sqlite_master WHERE type = 'table'"
    return {name for (name,) in driver.execute(query)}


def has_mark(driver: sqlite3.Connection, mark: str) -> bool:
    if "marks" not in tables_in(driver):
        return False
    return bool(driver.execute("SELECT 1 FROM marks WHERE name = ?", [mark]).fetchall())


def add_mark(driver: sqlite3.Connection, mark: str) -> None:
    """Format 1 lacks the table, and the version that reads that format does not mind it."""
    driver.execute("CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY)")
    driver.execute("INSERT OR IGNORE INTO marks VALUES (?)", [mark])


def remove_mark(driver: sqlite3.Connection, mark: str) -> None:
    driver.execute("DELETE FROM marks WHERE name = ?", [mark])


def older_readings(corpus: Corpus) -> Iterator[Corpus]:
    """A replay knows its corpus by a digest, and format 1 dated each writing by its thread."""
    if not any(map(has_threads, corpus.histories.values())):
        return
    histories = {}
    for subject, history in corpus.histories.items():
        dated = (replace(w, date=w.thread.date) if w.thread else w for w in history)
        histories[subject] = PackedHistory(subject, dated)
    yield Corpus(histories)
