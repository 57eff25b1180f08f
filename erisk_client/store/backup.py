"""Copying a campaign into one file that needs no other beside it."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from erisk_client.errors import EriskError, InputError
from erisk_client.files import OWNER_ONLY, check_output, replacing
from erisk_client.store import schema
from erisk_client.store.connect import connect, driver_of, open_reading, read_consistently
from erisk_client.store.disk import belongs_to, beside, has_log, translated
from erisk_client.store.lock import is_running
from erisk_client.store.migrations import add_mark, remove_mark


def back_up(db: Path, out: Path, force: bool = False) -> None:
    """Copy a campaign, running or not. With `force`, `out` is replaced once the copy is whole."""
    if belongs_to(db, out):
        raise InputError(f"{out} belongs to the campaign itself; choose another name")
    check_output(out, force)
    if is_running(out):
        raise InputError(f"{out}: a client is running it; choose another name")
    if has_log(out) or beside(out, "-journal").exists():  # SQLite would apply it to the copy.
        raise InputError(f"{out}: has a -wal or -journal file beside it; choose another name")
    with open_reading(db) as connection, replacing(out) as draft:
        driver = driver_of(connection)
        read_consistently(driver, db, lambda: _fill(draft, driver, out))
        with translated(out), closing(connect(draft, "mode=rw")) as copy:
            add_mark(copy, schema.COPY)


def rescue(driver: sqlite3.Connection, path: Path) -> str:
    """A deleted file can still be read through the open connection, and only so."""
    out = path.with_name(f"{path.stem}-rescued-{time.strftime('%Y%m%d-%H%M%S')}{path.suffix}")
    try:
        driver.rollback()
        with replacing(out) as draft:
            _fill(draft, driver, out)
    except EriskError as error:
        return f"A copy could not be saved: {error}"
    finally:
        # The log stays under the old name, so a renamed file must be whole without it.
        with suppress(sqlite3.Error):
            remove_mark(driver, schema.IN_USE)
            driver.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return f"All that was committed is saved in {out}: resume with that as --db"


def _fill(draft: Path, source: sqlite3.Connection, out: Path) -> None:
    source.execute("SELECT count(*) FROM main.sqlite_master").fetchall()  # Takes the read lock.
    draft.unlink(missing_ok=True)
    draft.touch(OWNER_ONLY)
    with translated(out), closing(connect(draft, "mode=rw")) as copy:
        copy.execute("PRAGMA locking_mode = EXCLUSIVE")
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
