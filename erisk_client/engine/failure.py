"""Telling of an exception in a model without its text, which can quote a post."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from erisk_client.engine.graph import Graph, run_owner
from erisk_client.errors import (
    ContractError,
    DamagedError,
    EriskError,
    InputError,
    OutOfPatienceError,
    PartError,
)
from erisk_client.files import save

_PACKAGE = Path(__file__).parents[1]
_PYTHON = Path(sysconfig.get_path("stdlib"))


@contextmanager
def blaming(graph: Graph, owner: str) -> Iterator[None]:
    """Turns a model's exception into an error that names it, and the runs that need it."""
    try:
        yield
    except (OutOfPatienceError, DamagedError):  # The model only waited, or asked for a history.
        raise
    except (Exception, SystemExit) as error:  # A model's sys.exit() must not pass for the end.
        culprit = repr(owner) if owner in graph.parts else f"{owner}: its policy"
        if runs := graph.runs_on(owner):
            culprit = f"{', '.join(map(run_owner, runs))}: {culprit}"
        raise PartError(f"{culprit} {cause_of(error)}", details_of(error)) from error


@contextmanager
def keeping_traceback(file: Path) -> Iterator[None]:
    """A model's traceback can quote a post, so it goes to a file for the owner, not to the log."""
    try:
        yield
    except PartError as error:
        with suppress(InputError):
            save(file, [error.details.encode(errors="backslashreplace")])
            error.args = (f"{error}. The whole traceback, which may quote posts, is in {file}",)
        raise


def cause_of(error: BaseException) -> str:
    """What went wrong, in words that are fit for a log. They follow the name of the model."""
    if isinstance(error, ContractError):
        return str(error)
    if is_ours(error):
        return f"stopped: {error}"
    return f"raised {type_and_place(error)}"


def is_ours(error: BaseException) -> bool:
    """Whether this package wrote the message, which is then known to hold no post."""
    frames = traceback.extract_tb(error.__traceback__)
    return isinstance(error, EriskError) and _is_in_package(frames[-1])


def type_and_place(error: BaseException) -> str:
    """Such as "KeyError at judge.py, line 12": in the team's own file, if it has a part in it."""
    frames = traceback.extract_tb(error.__traceback__)
    foreign = [f for f in frames if not _is_in_package(f) and not _only_retries(f)]
    teams = [frame for frame in foreign if not is_installed(Path(frame.filename))]
    if teams:
        frame = teams[-1]
    elif foreign:
        frame = foreign[0]  # A team's installed package is the first that we call.
    else:
        frame = frames[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}, line {frame.lineno}"


def details_of(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def _is_in_package(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).is_relative_to(_PACKAGE)


def is_installed(file: Path) -> bool:
    """Whether a file is Python's or a library's, rather than the team's."""
    if file.suffix != ".py":  # A compiled extension, or a module frozen into Python.
        return True
    if file.is_relative_to(_PYTHON):
        return True
    return "site-packages" in file.parts or "dist-packages" in file.parts


def _only_retries(frame: traceback.FrameSummary) -> bool:
    """Every call to a model goes through tenacity, and the futures that it uses."""
    return "tenacity" in Path(frame.filename).parts or "concurrent" in Path(frame.filename).parts
