"""Saving files. They name subjects and can hold posts, so only their owner may read them."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from erisk_client.errors import InputError

OWNER_ONLY = 0o600


def nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.resolve().parents if parent.exists())


def check_writable(path: Path) -> None:
    """Refuse a place where nothing can be made. Only trying tells, on a network disk."""
    folder = nearest_folder(path)
    try:
        tempfile.TemporaryDirectory(prefix=".erisk-", dir=folder).cleanup()
    except OSError as error:
        raise InputError(f"{path}: cannot be written in {folder}: {error.strerror}") from None


def check_output(path: Path, force: bool) -> None:
    """Refuse, before any work is done, a file that cannot be saved or would replace another."""
    check_writable(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file")
    if path.exists() and not force:
        raise InputError(f"{path} exists; choose another name, or replace it with --force")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to make a file or a folder that takes the path's place once it is whole."""
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".erisk-", dir=target.parent) as scratch:
            draft = Path(scratch, "new")
            yield draft
            if draft.is_dir() and target.is_dir():
                # A rename cannot replace a folder that holds anything.
                target.rename(Path(scratch, "old"))
            draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


@contextmanager
def whole(path: Path) -> Iterator[BufferedIOBase]:
    """An open file that takes the path's place only once all of it is written."""
    with replacing(path) as draft, open(draft, "wb", opener=for_owner) as file:
        yield file


def save(path: Path, chunks: Iterable[bytes]) -> None:
    with whole(path) as file:
        file.writelines(chunks)


def for_owner(path: str, flags: int) -> int:
    """An `opener` for `open`: a file that it creates is for its owner only."""
    return os.open(path, flags, OWNER_ONLY)
