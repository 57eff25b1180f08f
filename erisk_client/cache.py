"""Finished work that must outlive a kill: a round's scored subjects, remote replies and vectors.

A cache is one file that is only appended to, a line for each entry, and a key's first entry
counts. So every process agrees on a key's value for ever. A line that a crash cut short is ignored.
What a cache has read stays in memory, so bulky work is spread over several.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import msgspec
import xxhash

from erisk_client.errors import InputError, NeedsPersonError
from erisk_client.files import for_owner

CACHE_VARIABLE = "ERISK_CACHE"

_decode = msgspec.json.Decoder(tuple[str, bytes, int]).decode


class Cache:
    """Bytes by key, for any number of threads and processes. With no path it is only in memory."""

    def __init__(self, path: Path | None = None, advice: str = "") -> None:
        """`advice` ends the message about a file that cannot be written."""
        self._path = path
        self._advice = advice
        self._values: dict[str, bytes] = {}
        self._read_up_to = 0
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        with self._lock:
            if key not in self._values:
                self._read_new_entries()
            return self._values.get(key)

    def keep(self, key: str, value: bytes) -> bytes:
        """Store a value, unless the key has one. Returns the value that the key now has."""
        with self._lock:
            if key not in self._values and self._path:
                line = msgspec.json.encode((key, value, _checksum(key, value)))
                with self._appending() as file:
                    file.write(b"\n" + line)  # The break goes first, to end a line cut short.
                self._read_new_entries()
            return self._values.setdefault(key, value)

    def items(self) -> list[tuple[str, bytes]]:
        """Every key with its value, oldest first."""
        with self._lock:
            self._read_new_entries()
            return list(self._values.items())

    def check_writable(self) -> None:
        with self._appending():
            pass

    def clear(self) -> None:
        with self._lock:
            self._values, self._read_up_to = {}, 0
            if self._path:
                self._path.unlink(missing_ok=True)

    def __reduce__(self) -> tuple[object, ...]:
        """A lock cannot be pickled, and a file can be read again."""
        return Cache, (self._path, self._advice), {"_values": {} if self._path else self._values}

    @contextmanager
    def _appending(self) -> Iterator[BinaryIO]:
        assert self._path is not None
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._path, "ab", opener=for_owner) as file:
                # On a network disk, only a lock keeps two machines from appending at one place.
                with suppress(ImportError, OSError):  # Windows and some disks have none.
                    import fcntl

                    fcntl.lockf(file, fcntl.LOCK_EX)
                yield file
        except OSError as error:
            raise NeedsPersonError(
                f"{self._path}: cannot be written: {error.strerror}. Nothing committed is lost:"
                f" fix that and run the same command{self._advice}"
            ) from None

    def _read_new_entries(self) -> None:
        try:
            if self._path is None or self._path.stat().st_size <= self._read_up_to:
                return
            with self._path.open("rb") as file:
                file.seek(self._read_up_to)
                for line in file:
                    # A last line that is not whole may still be being written.
                    if self._add(line) or line.endswith(b"\n"):
                        self._read_up_to += len(line)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise InputError(f"{self._path}: cannot be read: {error.strerror}") from None

    def _add(self, line: bytes) -> bool:
        try:
            key, value, checksum = _decode(line)
        except ValueError:
            return False
        if checksum == _checksum(key, value):
            self._values.setdefault(key, value)
        return True


def reply_cache() -> Cache:
    """The replies of remote models, which all of this user's commands share."""
    return _replies_in(cache_folder() / "replies")


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "erisk-client"


@cache
def _replies_in(folder: Path) -> Cache:
    replies = Cache(folder / "replies.log", f", or name another folder in {CACHE_VARIABLE}")
    if not (folder / "replies.log").exists():
        # Format 2 kept a file for each process, with the same lines. They have been paid for.
        for path in sorted(folder.glob("*.jsonl"), key=os.path.getmtime):
            with replies._appending() as file:
                file.write(path.read_bytes())
    return replies


def _checksum(key: str, value: bytes) -> int:
    return xxhash.xxh3_64_intdigest(key.encode() + value)
