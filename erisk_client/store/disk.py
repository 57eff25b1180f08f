"""A campaign's disk, the files beside its database, and what can go wrong with them."""

import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from sqlalchemy.exc import DBAPIError

from erisk_client.errors import (
    DamagedError,
    EriskError,
    InputError,
    NeedsPersonError,
    TryAgainError,
)
from erisk_client.files import nearest_folder

SIDE_FILES = (
    *("-wal", "-shm", "-journal", ".lock", ".claim"),
    *(".round", ".rebuild", ".error", ".unreadable-reply"),
)

# Any other file system may be shared between machines. Caution there costs only speed.
_LOCAL = {
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "bcachefs", "zfs", "f2fs", "tmpfs", "ramfs"),
    *("overlay", "ecryptfs", "apfs", "hfs", "ufs", "ntfs", "ntfs3", "refs", "vfat", "exfat"),
}


def beside(db: Path, ending: str) -> Path:
    return Path(f"{db.resolve()}{ending}")


def belongs_to(db: Path, path: Path) -> bool:
    """Whether the path is the campaign's database or one of its side files."""
    return any(path.resolve() == beside(db, ending) for ending in ("", *SIDE_FILES))


def check_not_a_folder(db: Path) -> None:
    if db.is_dir():
        raise InputError(f"{db}: is a folder; name a file, such as campaign.db")


def has_log(db: Path) -> bool:
    """Whether SQLite's write-ahead log is there. Readers leave an empty one, which is none."""
    try:
        return beside(db, "-wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def is_in_log_mode(db: Path) -> bool:
    """By the file's header. Ask only while no client runs: closing the file frees our locks."""
    with suppress(OSError), db.open("rb") as file:
        return file.read(19)[18:] == b"\2"
    return False


def check_log_fits(db: Path) -> None:
    """SQLite would apply a dead client's log to a backup that was copied over its database."""
    if has_log(db) and db.stat().st_size and not is_in_log_mode(db):
        raise InputError(
            f"{db}-wal belongs to the database that {db.name} has replaced, and would spoil it;"
            " move it away"
        )


def file_system(db: Path) -> str:
    """Its type as `mount` shows it, such as ext4, nfs4 or lustre."""
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = db.resolve()
    for path in (real, *real.parents):
        if path in mounts:
            return str(mounts[path]).lower()
    return "unknown"


def is_shared(db: Path) -> bool:
    """Whether other machines may see this file too."""
    return file_system(db) not in _LOCAL


def has_locks(db: Path) -> bool:
    """Whether SQLite can lock a file here. Whether other machines respect it cannot be told."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with tempfile.TemporaryFile(prefix=".erisk-", dir=nearest_folder(db)) as probe:
            fcntl.lockf(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def describe_disk(db: Path) -> str:
    """For people: what the disk is, and how a campaign is kept on it."""
    if not is_shared(db):
        return f"a local disk ({file_system(db)}), so the database uses a write-ahead log"
    shared = f"a shared disk ({file_system(db)}), so the database uses a rollback journal"
    if has_locks(db):
        return shared
    return f"{shared}; it has no file locks, so `erisk backup` needs a quiet moment"


_NOTHING_LOST = "Nothing committed is lost"


class BusyError(TryAgainError):
    """Another process is in the way for the moment."""


@contextmanager
def translated(path: Path) -> Iterator[None]:
    """SQLite's failures as ours. Those that can only be bugs pass through."""
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        if failure := _failure(path, error.orig if isinstance(error, DBAPIError) else error):
            raise failure from None
        raise
    except UnicodeDecodeError as error:
        # The driver cannot decode SQLite's complaint, which quotes the damaged bytes.
        if error.object.startswith(b"malformed database schema"):
            raise damaged_file(path) from None
        raise


def damaged_file(path: Path) -> DamagedError:
    return DamagedError(f"{path}: the database is damaged or cut short; restore a backup")


def unwritable(path: Path, cause: str | None) -> NeedsPersonError:
    advice = f"{_NOTHING_LOST}: fix that and run the same command"
    return NeedsPersonError(f"{path}: cannot be written: {cause}. {advice}")


def _failure(path: Path, cause: BaseException | None) -> EriskError | None:
    name: str = getattr(cause, "sqlite_errorname", "")
    if name == "SQLITE_NOTADB":
        return InputError(f"{path}: not a campaign database")
    # The driver's own message would quote the bytes, which may be a post's.
    if name.startswith("SQLITE_CORRUPT") or str(cause).startswith("Could not decode"):
        return damaged_file(path)
    if name == "SQLITE_READONLY_ROLLBACK":
        return BusyError(
            f"{path}: a client is in the middle of a commit, or was killed in one; try again in a"
            f" minute, and do not delete {path.name}-journal"
        )
    if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
        return BusyError(f"{path}: another program keeps it locked; close that and try again")
    if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
        return InputError(f"{path}: {cause}; check its and its folder's owner")
    if name in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
        return unwritable(path, "the disk is full")
    if name in ("SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC"):
        return unwritable(path, f"a quota is used up, or the disk is full or failing ({name})")
    again = f"({name}). {_NOTHING_LOST}: run the same command, and check the disk if it recurs"
    if name == "SQLITE_PROTOCOL" or name.endswith(("LOCK", "SHMOPEN", "SHMMAP")):
        return TryAgainError(f"{path}: the file system refused a lock {again}")
    if name.startswith("SQLITE_IOERR"):
        return TryAgainError(f"{path}: the disk did not answer {again}")
    return None
