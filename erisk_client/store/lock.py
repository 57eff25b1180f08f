"""One client at a time, on one machine or on several.

A file lock can be deleted, and on a shared disk it may reach no further than its own machine. So a
client also writes its name in a claim file, and renews that every second. A claim ends when its
process is known to be gone, or lapses when it is no longer renewed. The claim is not kept in the
database, since opening that beside a writer is itself unsafe where locks do not work.
"""

import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import psutil
from filelock import BaseFileLock, FileLock, Timeout

from erisk_client.errors import TryAgainError
from erisk_client.files import OWNER_ONLY
from erisk_client.store.disk import beside, has_log, is_shared
from erisk_client.terminal import note

RENEW_SECONDS = 1.0
LAPSE_SECONDS = 60.0
_CLAIM_BYTES = 1024
_IN_USE = "another client is running this campaign"


class Holder(msgspec.Struct):
    """What a claim file holds."""

    token: str
    host: str
    process: int
    process_table: str
    """Which machine and container the process number belongs to."""
    lock: int | None
    """The inode of the lock file that the process holds, on a local disk."""
    renewed: float
    released: bool = False


class Claim:
    def __init__(self, db: Path, lock: int | None) -> None:
        self._db = db
        host, process = socket.gethostname(), os.getpid()
        self._holder = Holder(secrets.token_hex(16), host, process, _process_table(), lock, 0)
        self._write()

    def check(self) -> None:
        """Refuse to go on if this process stood still for so long that another took over."""
        holder = _holder(self._db)
        if holder and holder.token != self._holder.token:
            raise TryAgainError(
                f"{self._db}: a client on {holder.host} has taken this campaign over,"
                " so this one stops"
            )

    def renew_until(self, done: threading.Event) -> None:
        """Its last write releases the claim."""
        while not self._holder.released:
            self._holder.released = done.wait(RENEW_SECONDS)
            with suppress(OSError, TryAgainError):  # The next commit reports either.
                self.check()
                self._write()

    def _write(self) -> None:
        self._holder.renewed = time.time()
        # In place and at one size: it is never seen empty, and works on a full disk. Closing
        # the file is what makes NFS show it to other machines.
        handle = os.open(beside(self._db, ".claim"), os.O_WRONLY | os.O_CREAT, OWNER_ONLY)
        with os.fdopen(handle, "wb") as file:
            file.write(msgspec.json.encode(self._holder).ljust(_CLAIM_BYTES))


@contextmanager
def claiming(db: Path) -> Iterator[Claim]:
    """Be the campaign's only client. After a death elsewhere, this waits up to a minute."""
    db = db.resolve()  # The working folder may change while the claim is held.
    with ExitStack() as stack:
        shared, lock = is_shared(db), None
        if not shared:
            try:
                # Long enough to outlast a glance by `is_running`, or a client that was just killed.
                stack.enter_context(_lock(db).acquire(timeout=1))
            except Timeout:
                raise TryAgainError(f"{db}: {_IN_USE}; stop it first") from None
            lock = _lock_inode(db)
        _wait_until_free(db, shared)
        claim, done = Claim(db, lock), threading.Event()
        renewing = threading.Thread(target=claim.renew_until, args=[done], daemon=True)
        renewing.start()
        stack.callback(renewing.join)
        stack.callback(done.set)
        if shared:
            time.sleep(RENEW_SECONDS / 2)  # Of two that start together, the later write wins.
            claim.check()
        yield claim


def is_running(db: Path) -> bool:
    """Whether a client is alive on this campaign, or died elsewhere in the last minute."""
    if _is_locked(db):
        return True
    holder = _holder(db)
    if holder is None or _has_ended(db, holder):
        return False
    return time.time() - holder.renewed < LAPSE_SECONDS


def may_look_stale(db: Path) -> bool:
    """Whether a client has worked so lately that this machine may remember an older file size.

    The file then seems to be cut short, until the network disk's cache expires.
    """
    holder = _holder(db)
    return holder is not None and is_shared(db) and time.time() - holder.renewed < LAPSE_SECONDS


def _wait_until_free(db: Path, shared: bool) -> None:
    """A live client shows itself by renewing, whatever the two machines' clocks say."""
    holder = _holder(db)
    seconds = 3 * RENEW_SECONDS
    if holder is None:
        # If someone deleted a live client's claim, it is about to come back.
        may_be_in_use = has_log(db) or (shared and db.stat().st_size > 0)
        if not may_be_in_use:
            return
    elif _has_ended(db, holder):
        return
    else:
        age = max(time.time() - holder.renewed, 0)
        seconds = max(seconds, LAPSE_SECONDS - age)
        note(f"{db}: waiting up to {seconds:.0f} s, in case its client on {holder.host} is alive")
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 10)
        latest = _holder(db)
        if latest and latest.released:
            return
        if latest and latest != holder:
            raise TryAgainError(f"{db}: {_IN_USE} (process {latest.process} on {latest.host})")


def _has_ended(db: Path, holder: Holder) -> bool:
    """Whether the holder is known to be gone. Ask only if no other process has the lock."""
    if holder.released:
        return True
    if holder.lock is not None and holder.lock == _lock_inode(db) and not is_shared(db):
        return True
    return holder.process_table == _process_table() and not psutil.pid_exists(holder.process)


def _holder(db: Path) -> Holder | None:
    try:
        return msgspec.json.decode(beside(db, ".claim").read_bytes(), type=Holder)
    except (OSError, ValueError):
        return None


def _process_table() -> str:
    namespace = Path("/proc/self/ns/pid")
    if not namespace.exists():  # Not Linux.
        return socket.gethostname()
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {namespace.readlink()}"


def _lock(db: Path) -> BaseFileLock:
    return FileLock(beside(db, ".lock"), mode=OWNER_ONLY)


def _lock_inode(db: Path) -> int | None:
    try:
        return beside(db, ".lock").stat().st_ino
    except FileNotFoundError:
        return None


def _is_locked(db: Path) -> bool:
    if not beside(db, ".lock").exists() or is_shared(db):
        return False
    try:
        # The short wait tells a client from another caller of this function.
        with _lock(db).acquire(timeout=0.05, poll_interval=0.01):
            return False
    except Timeout:
        return True
    except OSError:  # A read-only copy.
        return False
