"""Connecting to a campaign's file, and reading it without harm to a client that is running it."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, ExceptionContext, StaticPool, create_engine, event

from erisk_client.errors import DamagedError, InputError
from erisk_client.retry import Retries, retry
from erisk_client.store import schema
from erisk_client.store.disk import (
    BusyError,
    beside,
    check_log_fits,
    damaged_file,
    has_locks,
    has_log,
    is_in_log_mode,
    is_shared,
    translated,
)
from erisk_client.store.lock import is_running, may_look_stale
from erisk_client.store.migrations import format_of, has_mark, tables_in
from erisk_client.terminal import note

T = TypeVar("T")

OLDEST_SQLITE = (3, 26)
_READING_RETRIES = Retries(first=0.01, longest=0.01, patience=30)
_LARGE = {"writings", "state", "counts", "memories", "scores", "answers", "checksums"}


def check_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise InputError(
            f"this Python uses SQLite {sqlite3.sqlite_version}, and a campaign needs {oldest} or"
            " later. Use a Python that brings its own, such as conda's or uv's"
        )


def connect(path: Path, *options: str) -> sqlite3.Connection:
    """`options` are SQLite's URI parameters. The wait for a lock is short, as it blocks signals."""
    if is_shared(path) and not has_locks(path):
        options = (*options, "vfs=unix-none")  # The claim keeps a second writer out.
    address = f"{path.resolve().as_uri()}?{'&'.join(options)}"
    return sqlite3.connect(
        address, timeout=1, isolation_level=None, check_same_thread=False, uri=True
    )


def wrapped(driver: sqlite3.Connection) -> Connection:
    def stay_connected(error: ExceptionContext) -> None:
        # Or Ctrl+C during a statement would close the connection before we say why we stopped.
        error.is_disconnect = False

    engine = create_engine(
        "sqlite://", creator=lambda: driver, poolclass=StaticPool, hide_parameters=True
    )
    event.listen(engine, "handle_error", stay_connected)
    return engine.connect()


def driver_of(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


@contextmanager
def open_reading(path: Path) -> Iterator[Connection]:
    """A campaign as it stands now, running or not. Read its large tables through a `Reader`."""
    with translated(path), ExitStack() as stack:

        def attempt() -> Connection:
            # A new connection each time, since one that has met stale pages remembers them.
            stack.close()
            connection = stack.enter_context(connect_reading(path))
            _take_snapshot(driver_of(connection), path)
            return connection

        connection = _retry_reading(path, attempt)
        warn_if_log_is_missing(driver_of(connection), path)
        yield connection


@contextmanager
def connect_reading(path: Path) -> Iterator[Connection]:
    """A connection that cannot write, and holds no snapshot. Read inside `read_consistently`."""
    check_sqlite()
    if not path.is_file():
        raise InputError(f"{path}: no such campaign database")
    if not path.stat().st_size:
        # Beside an empty file, even a reader would delete the journal of the first commit.
        raise InputError(f"{path}: holds no campaign yet")
    if has_log(path) and not is_running(path):
        check_log_fits(path)
    # A dead client can leave a log that a reader cannot take in where it lies.
    left = beside(path, "-journal").exists() or (has_log(path) and is_shared(path))
    with ExitStack() as stack:
        copy = stack.enter_context(_private_copy(path)) if left and not is_running(path) else None
        # A client that has started meanwhile may have spoilt the copy, and will fix the file.
        if copy and not is_running(path):
            driver = connect(copy, "mode=rw")
            driver.execute("PRAGMA locking_mode = EXCLUSIVE")  # This works on any disk.
        else:
            driver = connect(path, "mode=ro", *_options(path))
        stack.enter_context(closing(driver))
        yield stack.enter_context(wrapped(driver))


def read_consistently(driver: sqlite3.Connection, path: Path, read: Callable[[], T]) -> T:
    """What `read` gives in one short transaction.

    Where locks do not reach the writer's machine, a commit can change the file under the reader.
    So a reading counts only if no commit came during it.
    """
    if driver.in_transaction:
        with translated(path):
            return read()
    return _retry_reading(path, lambda: _read_once(driver, path, read))


def warn_if_log_is_missing(driver: sqlite3.Connection, path: Path) -> bool:
    """Returns whether this is a file that was parted from its write-ahead log."""
    if has_log(path) or driver.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
        return False
    if not has_mark(driver, schema.IN_USE):
        return False
    note(
        f"{path}: its client did not close it, and {path.name}-wal is missing. If this is a copy,"
        " it may lack the latest rounds: copy both files, or use `erisk backup`. If another SQLite"
        " program has opened it since, that took the -wal file in, and nothing is lost"
    )
    return True


def check_outline(driver: sqlite3.Connection, path: Path) -> None:
    """Refuse damage that no row's checksum would show: to a column's name, or to a table's end."""
    for name, table in schema.metadata.tables.items():
        columns = [column[1] for column in driver.execute(f"PRAGMA main.table_info({name})")]
        if columns and columns != table.c.keys():
            raise damaged_file(path)
    if "checksums" not in tables_in(driver):
        return
    for name, key in [("subjects", "id"), ("rounds", "number")]:
        query = (
            f"SELECT coalesce((SELECT max({key}) FROM main.{name}), -1)"
            f" < (SELECT max(number) FROM main.checksums WHERE source = '{name}')"
        )
        if driver.execute(query).fetchone()[0]:
            raise damaged_file(path)


def _retry_reading(path: Path, attempt: Callable[[], T]) -> T:
    def may_pass(error: BaseException) -> bool:
        if isinstance(error, DamagedError):
            return may_look_stale(path)
        return isinstance(error, BusyError)

    return retry(attempt, _READING_RETRIES, when=may_pass)


def _take_snapshot(driver: sqlite3.Connection, path: Path) -> None:
    """With a write-ahead log, an open transaction is one, and holds nobody up.

    With a rollback journal it would hold the writer up. So the small tables are copied to temporary
    ones, which SQLite prefers to the file's. Rounds are only ever added to the large ones.
    """

    def prepare() -> None:
        if not format_of(driver, path) or not driver.execute("SELECT 1 FROM campaign").fetchall():
            is_bare = not has_log(path) and not is_running(path) and is_in_log_mode(path)
            hint = f"; if it is a copy, {path.name}-wal is missing beside it" if is_bare else ""
            raise InputError(f"{path}: holds no campaign yet{hint}")
        check_outline(driver, path)
        present = tables_in(driver)
        for name, table in schema.metadata.tables.items():
            if name not in present:  # A reader does not migrate, so an empty table stands in.
                driver.execute(f"CREATE TEMP TABLE {name} ({', '.join(table.c.keys())})")
            elif mode != "wal" and name not in _LARGE:
                driver.execute(f"CREATE TEMP TABLE {name} AS SELECT * FROM main.{name}")

    (mode,) = _read_once(driver, path, lambda: driver.execute("PRAGMA journal_mode").fetchone())
    if mode == "wal":
        driver.execute("BEGIN")
        prepare()
    else:
        _read_once(driver, path, prepare)


def _read_once(driver: sqlite3.Connection, path: Path, read: Callable[[], T]) -> T:
    def version() -> object:
        with translated(path):
            _refresh(path)
            return driver.execute("PRAGMA data_version").fetchall()

    def check_unchanged() -> None:
        if version() != before:
            raise BusyError(f"{path}: it changes faster than it can be read here; try again later")

    version()  # A commit that begins during this look is caught by the next.
    before = version()
    try:
        with translated(path), driver:
            driver.execute("BEGIN")
            result = read()
    except DamagedError:
        driver.execute("PRAGMA shrink_memory")  # Forget the pages, in case they were stale.
        check_unchanged()
        raise
    check_unchanged()
    return result


def _refresh(path: Path) -> None:
    """Network disks drop what they have cached of a file when it is opened.

    SQLite must do the opening: closing any other handle would free this process's locks.
    """
    sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True).close()


@contextmanager
def _private_copy(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="erisk-") as scratch:
        copy = Path(scratch, "campaign.db")
        try:
            for ending in ("-journal", "-wal", ""):
                with suppress(FileNotFoundError):
                    shutil.copyfile(beside(path, ending), beside(copy, ending))
        except OSError as error:
            raise InputError(
                f"{path}: its client was killed, so it is read from a copy in"
                f" {tempfile.gettempdir()}, which failed: {error.strerror}"
            ) from None
        yield copy


def _options(path: Path) -> list[str]:
    """To read in write-ahead mode, SQLite makes side files and shares one as memory."""
    if is_shared(path):
        if is_running(path):
            return ["readonly_shm=1"]  # In case the client is on the disk's own machine.
        return ["immutable=1"] if is_in_log_mode(path) else []
    has_side_file = beside(path, "-wal").exists() or beside(path, "-journal").exists()
    read_only = not os.access(path.resolve().parent, os.W_OK)
    return ["immutable=1"] if read_only and not has_side_file else []
