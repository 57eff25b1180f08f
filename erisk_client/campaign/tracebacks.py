"""A model's traceback can quote a post, so it goes to a file for the owner, and not to the log."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from erisk_client.errors import InputError, PartError
from erisk_client.files import save
from erisk_client.store.disk import DamagedError, beside


@contextmanager
def keeping_traceback(db: Path) -> Iterator[None]:
    try:
        yield
    except PartError as error:
        if isinstance(error.__cause__, DamagedError):  # The model only asked for a history.
            raise error.__cause__ from None
        path = beside(db, ".error")
        try:
            save(path, [error.details.encode(errors="backslashreplace")])
        except InputError:
            raise error from error.__cause__
        message = f"{error}. The whole traceback, which may quote posts, is in {path}"
        raise PartError(message, error.details) from error.__cause__
