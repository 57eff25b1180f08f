"""What a campaign's file holds: its tables, their columns' formats, and their rows' checksums.

Entry N of `MIGRATIONS` turns format N into N + 1. Add entries, and never change a statement in
one. Times are Unix seconds.
"""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash
import zstandard
from msgspec import Struct
from numpy.typing import NDArray
from sqlalchemy import JSON, Column, Float, Integer, LargeBinary, MetaData, Table, Text

from erisk_client.data.writing import Writing
from erisk_client.engine.state import Answer
from erisk_client.versions import Hardware

MIGRATIONS = [
    """
    -- One row: an `Identity`, where the model folder last was, and the runs as
    -- [{name, scorer, policy, parts, fingerprint}].
    CREATE TABLE campaign (
        source TEXT NOT NULL, protocol TEXT NOT NULL, credential TEXT NOT NULL,
        fingerprint TEXT NOT NULL, models TEXT NOT NULL, runs JSON NOT NULL);
    CREATE TABLE subjects (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, first_round INTEGER NOT NULL);
    -- `active` is how many subjects wrote.
    CREATE TABLE rounds (
        number INTEGER PRIMARY KEY, committed FLOAT NOT NULL, active INTEGER NOT NULL,
        active_ids BLOB NOT NULL);
    CREATE TABLE writings (round INTEGER PRIMARY KEY, writings BLOB NOT NULL);
    -- Fixed-size state, overwritten when it changes.
    CREATE TABLE state (subject INTEGER PRIMARY KEY, record BLOB NOT NULL);
    -- Term counts grow with the history, so a round appends only what it added.
    CREATE TABLE counts (
        round INTEGER NOT NULL, feature TEXT NOT NULL, added BLOB NOT NULL,
        PRIMARY KEY (round, feature));
    CREATE TABLE answers (
        round INTEGER NOT NULL, run INTEGER NOT NULL, decisions BLOB NOT NULL,
        thresholds BLOB NOT NULL, scores BLOB NOT NULL, PRIMARY KEY (round, run));
    -- Apart from the answers, so that a change of status does not rewrite them.
    CREATE TABLE deliveries (
        round INTEGER NOT NULL, run INTEGER NOT NULL, status TEXT NOT NULL,
        PRIMARY KEY (round, run)) WITHOUT ROWID;
    -- A launch's timings cover `started` to `seen`, its latest write. It is running, waiting,
    -- paused, stopped or finished. `due` is when a waiting one retries.
    CREATE TABLE launches (
        id INTEGER PRIMARY KEY, started FLOAT NOT NULL, seen FLOAT NOT NULL, state TEXT NOT NULL,
        reason TEXT NOT NULL, due FLOAT);
    -- Slices of wall-clock time that never overlap. `round` is null for start-up and for the
    -- request that meets the end. `part` is a feature, a scorer, "run N" or "".
    CREATE TABLE timings (
        launch INTEGER NOT NULL, round INTEGER, stage TEXT NOT NULL, part TEXT NOT NULL,
        seconds FLOAT NOT NULL);
    -- Requests. `run` is null for a GET, `outcome` is "ok" or a cause such as "http 503", and
    -- `pause` is the seconds waited afterwards.
    CREATE TABLE attempts (
        launch INTEGER NOT NULL, round INTEGER, run INTEGER, started FLOAT NOT NULL,
        seconds FLOAT NOT NULL, outcome TEXT NOT NULL, pause FLOAT NOT NULL);
    """,
    """
    -- One row: what the delivery rule must remember across launches, as JSON.
    CREATE TABLE delivery_state (id INTEGER PRIMARY KEY, state TEXT NOT NULL);
    -- What bears on the answers that the lab holds: a resend, stale, unsure, gap or unreadable.
    CREATE TABLE incidents (
        launch INTEGER NOT NULL, round INTEGER, run INTEGER, time FLOAT NOT NULL,
        kind TEXT NOT NULL, detail TEXT NOT NULL);
    -- `source` is the table that a row is in, and `number` and `part` are its `Key`.
    CREATE TABLE checksums (
        source TEXT NOT NULL, number INTEGER NOT NULL, part TEXT NOT NULL, value INTEGER NOT NULL,
        PRIMARY KEY (source, number, part)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY);
    -- One row: how to read `state`, and the fingerprints of the parts and runs that made it.
    CREATE TABLE state_format (id INTEGER PRIMARY KEY, layout JSON NOT NULL, parts JSON NOT NULL);
    -- What a scorer keeps of a subject as JSON, overwritten when it changes.
    CREATE TABLE memories (
        subject INTEGER NOT NULL, scorer TEXT NOT NULL, memory BLOB NOT NULL,
        PRIMARY KEY (subject, scorer));
    -- Today's scorers' scores of those who wrote, so that a rebuild need not compute them again.
    CREATE TABLE scores (
        round INTEGER NOT NULL, scorer TEXT NOT NULL, scores BLOB NOT NULL,
        PRIMARY KEY (round, scorer));
    -- What a part counted, such as calls, prompt tokens, cached or skipped.
    CREATE TABLE usage (
        round INTEGER NOT NULL, part TEXT NOT NULL, what TEXT NOT NULL, count INTEGER NOT NULL);
    -- What `campaign` held before each rebuild, and the last round that those models answered.
    CREATE TABLE former_models (
        last_round INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL, models TEXT NOT NULL,
        runs JSON NOT NULL);
    CREATE TABLE launch_details (launch INTEGER PRIMARY KEY, details JSON NOT NULL);
    """,
]

metadata = MetaData()
_TYPES = {"INTEGER": Integer, "FLOAT": Float, "TEXT": Text, "BLOB": LargeBinary, "JSON": JSON}


def _table(blank: sqlite3.Connection, name: str) -> Table:
    """As the migrations make it. SQLAlchemy's own reflection would slow every command's start."""
    table = Table(name, metadata)
    for _, title, type_, needed, _, key in blank.execute(f"PRAGMA table_info({name})"):
        table.append_column(Column(title, _TYPES[type_], nullable=not needed, primary_key=key > 0))
    return table


with closing(sqlite3.connect(":memory:")) as _blank:
    _blank.executescript("".join(MIGRATIONS))
    campaign = _table(_blank, "campaign")
    former_models = _table(_blank, "former_models")
    marks = _table(_blank, "marks")
    state_format = _table(_blank, "state_format")
    subjects = _table(_blank, "subjects")
    rounds = _table(_blank, "rounds")
    writings = _table(_blank, "writings")
    state = _table(_blank, "state")
    counts = _table(_blank, "counts")
    memories = _table(_blank, "memories")
    scores = _table(_blank, "scores")
    answers = _table(_blank, "answers")
    checksums = _table(_blank, "checksums")
    deliveries = _table(_blank, "deliveries")
    delivery_state = _table(_blank, "delivery_state")
    incidents = _table(_blank, "incidents")
    launches = _table(_blank, "launches")
    launch_details = _table(_blank, "launch_details")
    usage = _table(_blank, "usage")
    timings = _table(_blank, "timings")
    attempts = _table(_blank, "attempts")

# Marks: what the file says of itself.
IN_USE = "in use"
"""A client has opened it and not closed it. Its write-ahead log must then be beside it."""
COPY = "copy"
"""It is a backup, or lost its log, so the lab may have been sent more than it knows of."""

# How an answer stands on its way to the lab.
NEW = "new"
"""Stored, and never sent."""
IN_DOUBT = "in doubt"
"""Sent, but the lab may or may not hold it."""
DELIVERED = "delivered"
STALE = "stale"
"""The lab holds an older answer in its place."""
MISSED = "missed"
"""Its round went by without this database."""


class LaunchDetails(Struct, frozen=True):
    hardware: Hardware
    versions: dict[str, str]
    """Of Python and of the libraries that can change a score."""
    peak_memory: int
    """In bytes."""
    progress: str
    """Such as "round 2, judge, 20 of 44". Empty between rounds."""
    progressed: float
    """When the launch last finished a subject or a round, or else when it started."""
    retry: str = ""
    """Why a feature or a scorer waits to try again, if one does."""
    retry_due: float | None = None


# A round is stored as whole arrays: a row for each score would be slow.
ACTIVE_IDS = np.dtype("<i4")
DECISIONS = np.dtype("?")
THRESHOLDS = np.dtype("<f4")
SCORES = np.dtype("<f8")


def pack_array(values: NDArray[Any], dtype: np.dtype[Any]) -> bytes:
    return zstandard.compress(values.astype(dtype).tobytes(), 1)


def unpack_array(blob: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.frombuffer(zstandard.decompress(blob), dtype)


def pack_writings(writings: Sequence[Writing]) -> bytes:
    return zstandard.compress(msgspec.json.encode(writings), 1)


def unpack_writings(blob: bytes) -> list[Writing]:
    return msgspec.json.decode(zstandard.decompress(blob), type=list[Writing])


def pack_answer(answer: Answer) -> tuple[bytes, bytes, bytes]:
    """The columns `decisions`, `thresholds` and `scores`."""
    return (
        pack_array(answer.decisions, DECISIONS),
        pack_array(answer.thresholds, THRESHOLDS),
        pack_array(answer.scores, SCORES),
    )


def unpack_answer(decisions: bytes, thresholds: bytes, scores: bytes) -> Answer:
    return Answer(
        decisions=unpack_array(decisions, DECISIONS),
        scores=unpack_array(scores, SCORES),
        thresholds=unpack_array(thresholds, THRESHOLDS),
    )


class Checked(NamedTuple):
    """A table whose rows have checksums. Its first column is a round's or a subject's number."""

    columns: slice
    """Those that the checksum covers."""
    row: str
    """What one row is, for people."""


# SQLite itself checks no content, so each row that an answer depends on has a checksum.
CHECKED = {
    subjects: Checked(slice(1, 2), "the name of subject number {number}"),
    rounds: Checked(slice(3, 4), "the list of who wrote in round {number}"),
    writings: Checked(slice(1, 2), "the writings of round {number}"),
    state: Checked(slice(1, 2), "the state of subject number {number}"),
    counts: Checked(slice(2, 3), "the term counts of {part!r} in round {number}"),
    memories: Checked(slice(2, 3), "what {part!r} kept of subject number {number}"),
    scores: Checked(slice(2, 3), "the scores of {part!r} in round {number}"),
    answers: Checked(slice(2, 5), "the answer of run {part} in round {number}"),
}

Key = tuple[int, str]
"""A row's round or subject, and its part or run as text, or "" if it has none."""


def add_checksums(driver: sqlite3.Connection, table: Table, rows: Iterable[Sequence[Any]]) -> None:
    checksums = [(*key, value) for key, value in checksums_of(table, rows).items()]
    driver.executemany(f"REPLACE INTO checksums VALUES ('{table.name}', ?, ?, ?)", checksums)


def checksums_of(table: Table, rows: Iterable[Sequence[Any]]) -> dict[Key, int]:
    columns, has_part = CHECKED[table].columns, len(table.primary_key) == 2
    return {(row[0], str(row[1]) if has_part else ""): _checksum(row[columns]) for row in rows}


def _checksum(values: Sequence[Any]) -> int:
    data = _bytes_of(values[0]) if len(values) == 1 else b"".join(map(_bytes_of, values))
    return xxhash.xxh3_64_intdigest(data) >> 1  # One bit goes, as SQLite's integers are signed.


def _bytes_of(value: object) -> bytes | memoryview:
    if isinstance(value, (bytes, memoryview)):
        return value
    return f"{type(value).__name__} {value}".encode()  # Damage can change a type and nothing else.


def describe(table: Table, keys: Collection[Key]) -> str:
    number, part = min(keys)
    first = CHECKED[table].row.format(number=number, part=part)
    return first if len(keys) == 1 else f"{first}, and {len(keys) - 1:,} more"
