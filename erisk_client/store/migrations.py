"""The database's formats, and all that the store does for the sake of an older one.

Entry N of `MIGRATIONS` turns format N into N + 1; add entries, never edit one.
"""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from erisk_client.data.corpus import Corpus, PackedHistory, has_threads
from erisk_client.errors import InputError
from erisk_client.store import schema

APPLICATION_ID = int.from_bytes(b"eRsk")
"""Marks a SQLite file as a campaign. `user_version` holds its format."""

MIGRATIONS = [
    """
    CREATE TABLE campaign (
        source TEXT NOT NULL, protocol TEXT NOT NULL, credential TEXT NOT NULL,
        fingerprint TEXT NOT NULL, models TEXT NOT NULL, runs JSON NOT NULL);
    CREATE TABLE subjects (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, first_round INTEGER NOT NULL);
    CREATE TABLE rounds (
        number INTEGER PRIMARY KEY, committed FLOAT NOT NULL, active INTEGER NOT NULL,
        active_ids BLOB NOT NULL);
    CREATE TABLE writings (round INTEGER PRIMARY KEY, writings BLOB NOT NULL);
    CREATE TABLE state (subject INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE counts (
        round INTEGER NOT NULL, feature TEXT NOT NULL, added BLOB NOT NULL,
        PRIMARY KEY (round, feature));
    CREATE TABLE answers (
        round INTEGER NOT NULL, run INTEGER NOT NULL, decisions BLOB NOT NULL,
        thresholds BLOB NOT NULL, scores BLOB NOT NULL, PRIMARY KEY (round, run));
    CREATE TABLE deliveries (
        round INTEGER NOT NULL, run INTEGER NOT NULL, status TEXT NOT NULL,
        PRIMARY KEY (round, run)) WITHOUT ROWID;
    CREATE TABLE launches (
        id INTEGER PRIMARY KEY, started FLOAT NOT NULL, seen FLOAT NOT NULL, state TEXT NOT NULL,
        reason TEXT NOT NULL, due FLOAT);
    CREATE TABLE timings (
        launch INTEGER NOT NULL, round INTEGER, stage TEXT NOT NULL, part TEXT NOT NULL,
        seconds FLOAT NOT NULL);
    CREATE TABLE attempts (
        launch INTEGER NOT NULL, round INTEGER, run INTEGER, started FLOAT NOT NULL,
        seconds FLOAT NOT NULL, outcome TEXT NOT NULL, pause FLOAT NOT NULL);
    """,
    """
    CREATE TABLE delivery_state (id INTEGER PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE incidents (
        launch INTEGER NOT NULL, round INTEGER, run INTEGER, time FLOAT NOT NULL,
        kind TEXT NOT NULL, detail TEXT NOT NULL);
    CREATE TABLE checksums (
        source TEXT NOT NULL, number INTEGER NOT NULL, part TEXT NOT NULL, value INTEGER NOT NULL,
        PRIMARY KEY (source, number, part)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY);
    CREATE TABLE state_format (id INTEGER PRIMARY KEY, layout JSON NOT NULL, parts JSON NOT NULL);
    CREATE TABLE memories (
        subject INTEGER NOT NULL, scorer TEXT NOT NULL, memory BLOB NOT NULL,
        PRIMARY KEY (subject, scorer));
    CREATE TABLE scores (
        round INTEGER NOT NULL, scorer TEXT NOT NULL, scores BLOB NOT NULL,
        PRIMARY KEY (round, scorer));
    CREATE TABLE usage (
        round INTEGER NOT NULL, part TEXT NOT NULL, what TEXT NOT NULL, count INTEGER NOT NULL);
    CREATE TABLE former_models (
        last_round INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL, models TEXT NOT NULL,
        runs JSON NOT NULL);
    CREATE TABLE launch_details (launch INTEGER PRIMARY KEY, details JSON NOT NULL);
    """,
]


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


def stand_in_for_later_tables(driver: sqlite3.Connection) -> None:
    """A reader does not migrate. It gets an empty temporary table for each that the file lacks."""
    present = tables_in(driver)
    for name, table in schema.metadata.tables.items():
        if name not in present:
            driver.execute(f"CREATE TEMP TABLE {name} ({', '.join(table.c.keys())})")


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


def older_readings(corpus: Corpus) -> Iterator[Corpus]:
    """A replay knows its corpus by a digest, and format 1 dated each writing by its thread."""
    if not any(map(has_threads, corpus.histories.values())):
        return
    histories = {}
    for subject, history in corpus.histories.items():
        dated = (replace(w, date=w.thread.date) if w.thread else w for w in history)
        histories[subject] = PackedHistory(subject, dated)
    yield Corpus(histories)
