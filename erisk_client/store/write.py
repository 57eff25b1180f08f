"""Writing to a campaign's file, which one client at a time may do."""

import errno
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, delete, update

from erisk_client.data.writing import Writing
from erisk_client.engine.state import Answer, Field, Rows, Step
from erisk_client.errors import DamagedError, EriskError, InputError, NeedsPersonError
from erisk_client.files import OWNER_ONLY
from erisk_client.retry import Retries, retry
from erisk_client.signals import asked_to_stop
from erisk_client.store import schema
from erisk_client.store.backup import rescue
from erisk_client.store.connect import (
    check_outline,
    check_sqlite,
    connect,
    driver_of,
    warn_if_log_is_missing,
    wrapped,
)
from erisk_client.store.disk import (
    BusyError,
    beside,
    check_log_fits,
    check_not_a_folder,
    is_shared,
    translated,
    unwritable,
)
from erisk_client.store.identity import Identity
from erisk_client.store.lock import LAPSE_SECONDS, Claim, claiming, may_look_stale
from erisk_client.store.migrations import add_mark, format_of, migrate, remove_mark
from erisk_client.store.read import Reader
from erisk_client.terminal import note

# A change rewrites whole pages. Large ones commit a full round a third faster. With small ones, a
# round in which few subjects write takes a quarter of the bytes, which counts over a network.
_LOCAL_PAGE_BYTES = 65_536
_SHARED_PAGE_BYTES = 8192
# Every round rewrites the same state pages, and a checkpoint copies only the latest of each.
_LONGEST_LOG_BYTES = 256 << 20
_LARGE_ROUND_BYTES = 4 << 20
_CHECKPOINT_SHARE = 0.005


class MovedError(NeedsPersonError):
    """The file that this client has open is no longer the one at its path."""


@contextmanager
def open_writing(path: Path) -> Iterator[Connection]:
    """The only writing connection to a campaign, whose file is created or migrated as needed.

    Write to it through a `Writer`.
    """
    check_sqlite()
    check_not_a_folder(path)
    asked_to_stop.clear()
    with translated(path), _claiming_file(path) as claim, ExitStack() as stack:
        driver = stack.enter_context(closing(connect(path, "mode=rw")))
        if is_shared(path):
            # A write-ahead log needs memory that all its users share. Only in exclusive mode can
            # one that is left from a local disk be taken in without it.
            driver.execute("PRAGMA locking_mode = EXCLUSIVE")
        _when_unlocked(path, lambda: format_of(driver, path))
        lost_log = warn_if_log_is_missing(driver, path)
        _when_unlocked(path, lambda: _prepare(driver, path, lost_log))
        connection = stack.enter_context(wrapped(driver))
        files = [path.absolute()] if is_shared(path) else [path.absolute(), beside(path, "-wal")]
        opened = {file: file.stat() for file in files}
        connection.info["check_still_ours"] = partial(_check_still_ours, opened, claim)
        connection.info["lock"] = threading.RLock()  # Scorers' threads read histories on it too.
        try:
            yield connection
        except MovedError as error:
            raise NeedsPersonError(f"{error}. {rescue(driver, path)}") from None
        finally:
            with suppress(EriskError, sqlite3.Error):  # An earlier error is the one to tell.
                driver.rollback()
                claim.check()
                remove_mark(driver, schema.IN_USE)


@contextmanager
def _claiming_file(path: Path) -> Iterator[Claim]:
    with ExitStack() as stack:
        try:
            if not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(OWNER_ONLY)
            with suppress(DamagedError):
                _glance(path)  # Before anything is put beside a file that may not be ours.
            may_be_stale = may_look_stale(path)
            claim = stack.enter_context(claiming(path))
            check_log_fits(path)
            if may_be_stale:
                _wait_for_true_size(path)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.ESTALE):
                raise unwritable(path, error.strerror) from None
            raise InputError(f"{path}: cannot be written: {error.strerror}") from None
        yield claim


def _check_still_ours(opened: Mapping[Path, os.stat_result], claim: Claim) -> None:
    for file, as_opened in opened.items():
        try:
            in_place = os.path.samestat(file.stat(), as_opened)
        except FileNotFoundError:
            in_place = False
        except OSError as error:
            raise unwritable(file, error.strerror) from None
        if not in_place:
            raise MovedError(
                f"{file}: was deleted, renamed or replaced while the campaign ran,"
                " so nothing more was sent"
            )
    claim.check()


def _glance(path: Path) -> None:
    """Refuse a foreign file. This takes no lock, so a commit can make the file look damaged."""
    with translated(path), closing(connect(path, "mode=ro", "immutable=1")) as driver:
        format_of(driver, path)


def _wait_for_true_size(path: Path) -> None:
    def may_pass(error: BaseException) -> bool:
        return isinstance(error, DamagedError) and not beside(path, "-journal").exists()

    with suppress(DamagedError):  # A journal will fix it, or else opening it reports it.
        retry(partial(_glance, path), Retries(0.5, 0.5, LAPSE_SECONDS), when=may_pass)


def _prepare(driver: sqlite3.Connection, path: Path, lost_log: bool) -> None:
    # SQLite gives new side files the database's permissions.
    for ending in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError, PermissionError):
            beside(path, ending).chmod(OWNER_ONLY)
    if is_shared(path):
        driver.executescript(
            f"PRAGMA page_size = {_SHARED_PAGE_BYTES}; PRAGMA journal_mode = DELETE;"
            "PRAGMA locking_mode = NORMAL; PRAGMA synchronous = EXTRA"
        )
    else:
        driver.execute(f"PRAGMA page_size = {_LOCAL_PAGE_BYTES}")
        (page_bytes,) = driver.execute("PRAGMA page_size").fetchone()  # An old file keeps its own.
        driver.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            f"PRAGMA wal_autocheckpoint = {_LONGEST_LOG_BYTES // page_bytes};"
            f"PRAGMA journal_size_limit = {2 * _LONGEST_LOG_BYTES}"
        )
    driver.executescript(
        "PRAGMA fullfsync = ON; PRAGMA secure_delete = OFF; PRAGMA cache_size = -65536"
    )
    migrate(driver, format_of(driver, path))
    check_outline(driver, path)
    if lost_log:
        add_mark(driver, schema.COPY)
    add_mark(driver, schema.IN_USE)


def _when_unlocked(path: Path, work: Callable[[], object]) -> None:
    """With a rollback journal a reader holds the writer up. That is no reason to stop."""
    attempt = translated(path)(work)

    def may_wait(error: BaseException) -> bool:
        return isinstance(error, BusyError) and not asked_to_stop.is_set()

    try:
        retry(attempt, Retries(0.01, 0.01, patience=10), when=may_wait)
    except BusyError as error:
        if not may_wait(error):
            raise
        note(f"{path}: another program has it locked; waiting up to an hour")
        retry(attempt, Retries(0.01, 0.01, patience=3600), when=may_wait)


def _views(records: Rows) -> list[memoryview]:
    """Slicing one view is much faster than asking NumPy for a view of each row."""
    flat, size = records.reshape(-1).data, records.shape[1]
    return [flat[row * size : (row + 1) * size] for row in range(len(records))]


@cache
def _statement_to_put(table: Table) -> str:
    statement = f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(table.c))})"
    if not table.primary_key:
        return statement
    # Unlike a REPLACE, an update of the same size reuses its row's pages.
    key = ", ".join(column.name for column in table.primary_key)
    changes = ", ".join(f"{c.name} = excluded.{c.name}" for c in table.c if not c.primary_key)
    return f"{statement} ON CONFLICT ({key}) DO UPDATE SET {changes}"


class Writer(Reader):
    """Adds to a campaign, on the connection that `open_writing` gives."""

    def __init__(self, connection: Connection, path: Path) -> None:
        super().__init__(connection, path)
        self._driver = driver_of(connection)
        self._check_still_ours = connection.info["check_still_ours"]
        self._lock = connection.info["lock"]
        self._next_checkpoint = 0.0
        self._log = beside(path, "-wal")
        self._round_bytes = 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """What is written inside is on disk afterwards, or else none of it is."""
        with self._lock, translated(self.path):
            try:
                self._check_still_ours()
                # With all its locks taken now, the commit cannot be turned away by a reader.
                begin = partial(self.connection.exec_driver_sql, "BEGIN EXCLUSIVE")
                _when_unlocked(self.path, begin)
                yield
                self._check_still_ours()
                self.connection.commit()
            finally:
                self.connection.rollback()
                # SQLAlchemy leaves the driver alone if it was the commit that failed.
                self._driver.rollback()
            self._checkpoint_if_due()

    def put(self, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
        """Add whole rows, or overwrite those with the same key."""
        if not rows:
            return
        self._driver.executemany(_statement_to_put(table), rows)
        if table in schema.CHECKED:
            schema.add_checksums(self._driver, table, rows)

    def drop(self, table: Table, part: str | int) -> None:
        """Delete one part's or one run's rows from a checked table."""
        self.connection.execute(delete(table).where(table.c[1] == part))
        checksums = delete(schema.checksums).filter_by(source=table.name, part=str(part))
        self.connection.execute(checksums)

    def claim(self, identity: Identity, models: str, runs: list[dict[str, Any]]) -> None:
        source = (identity.source, identity.protocol, identity.credential())
        self.connection.execute(delete(schema.campaign))
        self.put(schema.campaign, [(*source, identity.fingerprint, models, json.dumps(runs))])

    def add_round(self, number: int, writings: Sequence[Writing], step: Step, status: str) -> None:
        first = len(step.answers[0].scores) - len(step.new_subjects)
        arrivals = [(id_, name, number) for id_, name in enumerate(step.new_subjects, first)]
        active = schema.pack_array(step.active, schema.ACTIVE_IDS)
        self.put(schema.subjects, arrivals)
        self.put(schema.rounds, [(number, time.time(), len(step.active), active)])
        self.put(schema.writings, [(number, schema.pack_writings(writings))])
        self.put(schema.state, list(zip(step.changed.tolist(), _views(step.records), strict=True)))
        self.put(schema.counts, [(number, *added) for added in step.counts.items()])
        self.put(schema.memories, [(id_, scorer, kept) for scorer, id_, kept in step.memories])
        for scorer, scores in step.scores.items():
            self.put(schema.scores, [(number, scorer, schema.pack_array(scores, schema.SCORES))])
        for part, counted in step.usage.items():
            self.put(schema.usage, [(number, part, *count) for count in counted.items()])
        self.add_answers(number, dict(enumerate(step.answers)), status)
        remove_mark(self._driver, schema.COPY)  # With a round of its own, it is behind no other.
        self._round_bytes = step.records.nbytes * 4 // 3  # With gaps in pages, and the other rows.

    def put_state_format(self, layout: list[Field], parts: Mapping[str, str]) -> None:
        self.put(schema.state_format, [(1, json.dumps(layout), json.dumps(dict(parts)))])

    def add_answers(self, number: int, answers: Mapping[int, Answer], status: str) -> None:
        rows = [(number, run, *schema.pack_answer(answer)) for run, answer in answers.items()]
        self.put(schema.answers, rows)
        self.put(schema.deliveries, [(number, run, status) for run in answers])

    def replace_models(self, fingerprint: str, models: str, runs: list[dict[str, Any]]) -> None:
        """Name other models, and note the last round that the old ones answered."""
        # Of two rebuilds in a row, the first one's models answered nothing.
        self.connection.exec_driver_sql(
            "INSERT OR IGNORE INTO former_models"
            " SELECT (SELECT max(number) FROM rounds), fingerprint, models, runs FROM campaign"
            " WHERE fingerprint != ?",
            (fingerprint,),
        )
        self.connection.execute(
            update(schema.campaign).values(fingerprint=fingerprint, models=models, runs=runs)
        )
        for run in range(len(runs), len(self.statuses(0))):
            self.drop(schema.answers, run)
        self.connection.execute(
            delete(schema.deliveries).where(schema.deliveries.c.run >= len(runs))
        )

    def extend_log(self) -> None:
        """Make room in the write-ahead log for a round like the last, until it has its full length.

        Overwriting a disk's blocks is faster than getting new ones, so call this while the round is
        scored. SQLite ignores zeros after the last commit, and appending cannot touch its bytes.
        """
        if self._round_bytes < _LARGE_ROUND_BYTES:
            return
        with self._lock, suppress(OSError):  # There is no log, or the commit will report it.
            handle = os.open(self._log, os.O_WRONLY | os.O_APPEND)
            with os.fdopen(handle, "ab", buffering=0) as log:
                if log.tell() < _LONGEST_LOG_BYTES:
                    log.write(bytes(self._round_bytes))
                    os.fsync(handle)

    def _checkpoint_if_due(self) -> None:
        """Copy the write-ahead log into the file itself, as often as a small share of time allows.

        After a kill, the file alone is then nearly whole.
        """
        started = time.monotonic()
        if started >= self._next_checkpoint:
            self.connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
            self._next_checkpoint = started + (time.monotonic() - started) / _CHECKPOINT_SHARE
