"""What a campaign's file holds: its tables, their columns' formats, and their rows' checksums.

Times are Unix seconds.
"""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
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

metadata = MetaData()

# One row: what makes this campaign this one.
campaign = Table(
    "campaign",
    metadata,
    Column("source", Text, nullable=False),  # the server's base, or a replayed corpus
    Column("protocol", Text, nullable=False),  # writings, discussions or replay
    Column("credential", Text, nullable=False),  # a salted hash of the token, or of the corpus
    Column("fingerprint", Text, nullable=False),  # of the models
    Column("models", Text, nullable=False),  # where the model folder last was
    Column("runs", JSON, nullable=False),  # [{name, scorer, policy, parts, fingerprint}]
)

# What `campaign` held before each rebuild.
former_models = Table(
    "former_models",
    metadata,
    Column("last_round", Integer, primary_key=True, autoincrement=False),  # that they answered
    Column("fingerprint", Text, nullable=False),
    Column("models", Text, nullable=False),
    Column("runs", JSON, nullable=False),
)

# What the file says of itself: IN_USE or COPY, below.
marks = Table("marks", metadata, Column("name", Text, primary_key=True))

# One row: how to read `state`, and what made it. A campaign of format 1 has none until it resumes.
state_format = Table(
    "state_format",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("layout", JSON, nullable=False),  # [[owner, key, type, shape, offset, size]]
    Column("parts", JSON, nullable=False),  # the fingerprint of each feature, scorer and run
)

subjects = Table(
    "subjects",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False, unique=True),
    Column("first_round", Integer, nullable=False),
)

rounds = Table(
    "rounds",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("committed", Float, nullable=False),
    Column("active", Integer, nullable=False),  # how many subjects wrote
    Column("active_ids", LargeBinary, nullable=False),
)

writings = Table(
    "writings",
    metadata,
    Column("round", Integer, primary_key=True, autoincrement=False),
    Column("writings", LargeBinary, nullable=False),
)

# Fixed-size state, overwritten when it changes.
state = Table(
    "state",
    metadata,
    Column("subject", Integer, primary_key=True, autoincrement=False),
    Column("record", LargeBinary, nullable=False),
)

# Term counts grow with the history, so a round appends only what it added.
counts = Table(
    "counts",
    metadata,
    Column("round", Integer, primary_key=True),
    Column("feature", Text, primary_key=True),
    Column("added", LargeBinary, nullable=False),
)

# What a scorer keeps of a subject as JSON, overwritten when it changes.
memories = Table(
    "memories",
    metadata,
    Column("subject", Integer, primary_key=True),
    Column("scorer", Text, primary_key=True),
    Column("memory", LargeBinary, nullable=False),
)

# Today's scorers' scores of those who wrote, so that a rebuild need not compute them again.
scores = Table(
    "scores",
    metadata,
    Column("round", Integer, primary_key=True),
    Column("scorer", Text, primary_key=True),
    Column("scores", LargeBinary, nullable=False),
)

answers = Table(
    "answers",
    metadata,
    Column("round", Integer, primary_key=True),
    Column("run", Integer, primary_key=True),
    Column("decisions", LargeBinary, nullable=False),
    Column("thresholds", LargeBinary, nullable=False),
    Column("scores", LargeBinary, nullable=False),
)

checksums = Table(
    "checksums",
    metadata,
    Column("source", Text, primary_key=True),  # the table that the row is in
    Column("number", Integer, primary_key=True),  # its round or subject
    Column("part", Text, primary_key=True),  # its feature, scorer or run, or ""
    Column("value", Integer, nullable=False),
)

# Apart from the answers, so that a change of status does not rewrite them.
deliveries = Table(
    "deliveries",
    metadata,
    Column("round", Integer, primary_key=True),
    Column("run", Integer, primary_key=True),
    Column("status", Text, nullable=False),  # new, in doubt, delivered, stale or missed
)

# One row: what the delivery rule must remember across launches, as JSON.
delivery_state = Table(
    "delivery_state",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("state", Text, nullable=False),
)

# What a team should hear of, since it bears on what the lab holds.
incidents = Table(
    "incidents",
    metadata,
    Column("launch", Integer, nullable=False),
    Column("round", Integer),
    Column("run", Integer),
    Column("time", Float, nullable=False),
    Column("kind", Text, nullable=False),  # resend, stale, unsure, gap or unreadable
    Column("detail", Text, nullable=False),  # a sentence for people
)

launches = Table(
    "launches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("started", Float, nullable=False),
    Column("seen", Float, nullable=False),  # its latest write; its timings cover started to seen
    Column("state", Text, nullable=False),  # running, waiting, paused, stopped or finished
    Column("reason", Text, nullable=False),  # why it waits or stopped
    Column("due", Float),  # when a waiting launch retries
)

launch_details = Table(
    "launch_details",
    metadata,
    Column("launch", Integer, primary_key=True, autoincrement=False),
    Column("details", JSON, nullable=False),  # a `LaunchDetails`
)

usage = Table(
    "usage",
    metadata,
    Column("round", Integer, nullable=False),
    Column("part", Text, nullable=False),
    Column("what", Text, nullable=False),  # such as calls, prompt tokens, cached or skipped
    Column("count", Integer, nullable=False),
)

# Slices of wall-clock time that never overlap.
timings = Table(
    "timings",
    metadata,
    Column("launch", Integer, nullable=False),
    Column("round", Integer),  # null for start-up and for the request that meets the end
    # startup, preprocess, features, predict, store, network, timeouts or other
    Column("stage", Text, nullable=False),
    Column("part", Text, nullable=False),  # a feature, a scorer, "run N", or ""
    Column("seconds", Float, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("launch", Integer, nullable=False),
    Column("round", Integer),
    Column("run", Integer),  # null for a GET
    Column("started", Float, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("outcome", Text, nullable=False),  # "ok", or a short cause such as "timeout", "http 503"
    Column("pause", Float, nullable=False),  # seconds waited after it
)

# Marks.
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
    has_part: bool
    """Whether the second column is part of the key."""
    row: str
    """What one row is, for people."""


# SQLite itself checks no content, so each row that an answer depends on has a checksum.
CHECKED = {
    subjects: Checked(slice(1, 2), False, "the name of subject number {number}"),
    rounds: Checked(slice(3, 4), False, "the list of who wrote in round {number}"),
    writings: Checked(slice(1, 2), False, "the writings of round {number}"),
    state: Checked(slice(1, 2), False, "the state of subject number {number}"),
    counts: Checked(slice(2, 3), True, "the term counts of {part!r} in round {number}"),
    memories: Checked(slice(2, 3), True, "what {part!r} kept of subject number {number}"),
    scores: Checked(slice(2, 3), True, "the scores of {part!r} in round {number}"),
    answers: Checked(slice(2, 5), True, "the answer of run {part} in round {number}"),
}

_BINARY = (bytes, memoryview)

Key = tuple[int, str]
"""A row's round or subject, and its part or run as text, or "" if it has none."""


def add_checksums(driver: sqlite3.Connection, table: Table, rows: Iterable[Sequence[Any]]) -> None:
    checksums = [(*key, value) for key, value in checksums_of(table, rows).items()]
    driver.executemany(f"REPLACE INTO checksums VALUES ('{table.name}', ?, ?, ?)", checksums)


def checksums_of(table: Table, rows: Iterable[Sequence[Any]]) -> dict[Key, int]:
    columns, has_part, _ = CHECKED[table]
    return {(row[0], str(row[1]) if has_part else ""): _checksum(row[columns]) for row in rows}


def _checksum(values: Sequence[Any]) -> int:
    data = _bytes_of(values[0]) if len(values) == 1 else b"".join(map(_bytes_of, values))
    return xxhash.xxh3_64_intdigest(data) >> 1  # One bit goes, as SQLite's integers are signed.


def _bytes_of(value: object) -> bytes | memoryview:
    if isinstance(value, _BINARY):
        return value
    return f"{type(value).__name__} {value}".encode()  # Damage can change a type and nothing else.


def describe(table: Table, keys: Collection[Key]) -> str:
    number, part = min(keys)
    first = CHECKED[table].row.format(number=number, part=part)
    return first if len(keys) == 1 else f"{first}, and {len(keys) - 1:,} more"
