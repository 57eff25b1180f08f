"""A team's plain function from texts to scores, in this process or in another Python."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, ClassVar, Literal, cast

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from erisk_client.errors import InputError, PartError, TryAgainError
from erisk_client.features.pretrained import scratch_folder
from erisk_client.model.arrays import Floats
from erisk_client.model.inputs import Batch
from erisk_client.model.part import BuiltIn, Count, InitialState, Origin, State
from erisk_client.model.scorer import LOWEST_SCORE, Scorer, checked_scores
from erisk_client.scorers.imported import score_histories

Function = Callable[[list[str]], ArrayLike]
Source = tuple[Path, str]
"""A folder with a team's file and the modules that it imports, and the name of that file."""

_TEXTS_AT_ONCE = 1024  # Bounds the memory that whole histories take, and the time of one call.
_TIMEOUT = 600.0
_ATTEMPTS = 3
_PRINTS_KEPT = 10_000  # Bytes.
_WORKER = Path(__file__).with_name("function_worker.py")
# Our secrets, and what would lead another Python to our libraries.
_WITHHELD = ("ERISK_", "REDDIT_", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


class FunctionScorer(BuiltIn, Scorer):
    """The function scores each new text or, with `last`, each subject's latest writings joined.

    `pool` says how a subject's scores so far become one.
    """

    function: ClassVar[Function]
    lowest = LOWEST_SCORE

    pool: Literal["latest", "mean", "max"] = "latest"
    last: Count | Literal["all"] | None = None

    @staticmethod
    def of(function: Function) -> "type[FunctionScorer]":
        return type("FunctionScorer", (FunctionScorer,), {"function": staticmethod(function)})

    @staticmethod
    def elsewhere(name: str, source: Source) -> "type[FunctionScorer]":
        """For a function that only the interpreter in the setting `python` may import."""
        return type("FunctionScorer", (FunctionElsewhere,), {"name": name, "source": source})

    @property
    def reads_history(self) -> bool:
        return self.last is not None

    @property
    def remembers(self) -> bool:
        return bool(self.initial_state())

    def initial_state(self) -> InitialState:
        if self.last is None:
            return {"sum": 0.0, "max": -np.inf}
        # `only_if` can skip a subject, who then has fewer scores than writings.
        return {} if self.pool == "latest" else {"sum": 0.0, "max": -np.inf, "count": 0}

    def step(self, batch: Batch, state: State) -> ArrayLike:
        scores = self._scores(batch)
        if not state:
            return scores
        state["sum"] += scores
        state["max"] = np.maximum(state["max"], scores)
        if "count" in state:
            state["count"] += 1
        if self.pool == "mean":
            return np.asarray(state["sum"] / state.get("count", batch.read))
        return state["max"] if self.pool == "max" else scores

    def _scores(self, batch: Batch) -> Floats:
        if self.last is None:
            return self._score(list(batch.texts))
        last = None if self.last == "all" else self.last
        return score_histories(self._score, batch, last, _TEXTS_AT_ONCE)

    def _score(self, texts: list[str]) -> Floats:
        return checked_scores(self._call(texts), len(texts))

    def _call(self, texts: list[str]) -> ArrayLike:
        return type(self).function(texts)


class FunctionElsewhere(FunctionScorer):
    """The function runs in the interpreter `python`, with its data `files` beside it."""

    runs_code = True
    name: ClassVar[str]
    source: ClassVar[Source]
    speed_settings: ClassVar[tuple[str, ...]] = ("timeout",)

    python: str
    files: list[str] | None = None
    timeout: Annotated[float, Meta(gt=0, le=1_000_000)] | None = None

    # Annotations would make these settings.
    data = cast("Path | None", None)
    _worker = cast("_Worker | None", None)
    _failures = 0

    def __post_init__(self) -> None:
        for file in map(Path, self.files or []):
            if file.is_absolute() or ".." in file.parts or not file.name:
                raise ValueError(f"files: '{file}' must lie in the line-up's folder, or below it")

    def import_model(self, origin: Origin) -> None:
        self.interpreter = str(Path(self.python).expanduser())
        if "/" in self.python and not Path(self.interpreter).is_absolute():
            # A virtual environment's interpreter is a link, which must not be followed.
            program = origin.locate(self.python)
            self.interpreter = str(program.parent.resolve() / program.name)
        if not self.files:
            return
        self.data = scratch_folder()
        for name in self.files:
            file, copy = origin.locate(name), self.data / name
            try:
                copy.parent.mkdir(parents=True, exist_ok=True)
                if file.is_dir():
                    shutil.copytree(file, copy, dirs_exist_ok=True)
                else:
                    shutil.copyfile(file, copy)
            except OSError as error:
                raise InputError(f"files: {file}: {error.strerror or error}") from error

    def check_ready(self) -> None:
        with self._lock:
            self._running()

    def _scores(self, batch: Batch) -> Floats:
        """A crash or a hang may pass, so the round is tried again in a fresh process."""
        try:
            scores = super()._scores(batch)
        except TryAgainError as error:
            self._failures += 1
            if self._failures % _ATTEMPTS:
                raise
            raise PartError(f"{error}, {_ATTEMPTS} times in a row") from error
        self._failures = 0
        return scores

    def _call(self, texts: list[str]) -> ArrayLike:
        with self._lock:
            worker = self._running()
            reply = worker.ask(texts)
        if "error" not in reply:
            scores: ArrayLike = reply["scores"]
            return scores
        # The exception's words may quote a post, so they stay out of our own message.
        cause = RuntimeError(reply["words"])
        cause.add_note(worker.prints())
        raise PartError(f"its function raised {reply['error']}") from cause

    def _running(self) -> "_Worker":
        if self._worker is not None and self._worker.close.alive:
            return self._worker
        program = shutil.which(self.interpreter)
        if program is None:
            raise InputError(f"python: there is no program {self.interpreter} on this machine")
        worker = _Worker(program, self.timeout or _TIMEOUT)
        code, file = self.source
        request = {"code": str(code), "data": str(self.data or ""), "file": file, "name": self.name}
        try:
            reply = worker.ask(request)
        except TryAgainError as error:
            # It has seen no post yet, so what it says can be shown.
            reply = {"error": str(error), "words": worker.prints().strip().rpartition("\n")[2]}
        if "error" in reply:
            worker.close()
            cause = ": ".join(filter(None, [reply["error"], reply["words"][:500]]))
            if cause.startswith("FileNotFoundError"):
                cause += "; list the data files that it opens in the setting `files`"
            raise InputError(f"{program} cannot load {file}:{self.name}: {cause}")
        self._worker = worker
        return worker

    @cached_property
    def _lock(self) -> Lock:
        return Lock()


class _Worker:
    """A process that runs `function_worker.py`. It ends with this object, or with our process."""

    def __init__(self, program: str, timeout: float) -> None:
        self._timeout = timeout
        # What it prints may quote a post, so that goes to no log, and to no file with a name.
        self._prints = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.settimeout(timeout)
            try:
                self._process = subprocess.Popen(
                    [program, "-B", "-u", _WORKER, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=self._prints,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    env=_environment(program),
                    start_new_session=True,  # Ctrl-C is for the client to act on.
                )
            except OSError as error:
                raise InputError(f"python: {program} cannot be run: {error.strerror}") from None
            self._channel = ours.makefile("rwb")
        self.close = weakref.finalize(self, _end, self._process, self._channel)

    def ask(self, request: object) -> dict[str, Any]:
        """The reply. If none comes, the process is ended and `TryAgainError` says why."""
        self._prints.truncate(0)
        try:
            pickle.dump(request, self._channel, protocol=4)
            self._channel.flush()
            return dict(pickle.load(self._channel))
        except BaseException as error:
            self.close()  # After Ctrl-C too, or its reply would answer the next request.
            if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise
            failure = TryAgainError(f"its process {self._what_happened(error)}")
            failure.add_note(self.prints())
            raise failure from None

    def _what_happened(self, error: Exception) -> str:
        code = self._process.returncode
        if isinstance(error, TimeoutError):
            return f"did not answer within timeout = {self._timeout:g} s"
        if code - 128 in signal.valid_signals():
            return f"was ended by a signal ({signal.strsignal(code - 128)})"
        return f"exited with status {code}"

    def prints(self) -> str:
        """The end of what it has printed since the latest request."""
        size = self._prints.seek(0, os.SEEK_END)
        self._prints.seek(max(size - _PRINTS_KEPT, 0))
        return self._prints.read().decode(errors="replace")


def _environment(program: str) -> dict[str, str]:
    # With these defaults, a resumed campaign gets the same bits on any number of cores.
    environment = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
    for name, value in os.environ.items():
        if not name.upper().startswith(_WITHHELD):
            environment[name] = value
    path = os.pathsep.join([str(Path(program).parent), *os.get_exec_path()])
    return environment | {"PATH": path, "PYTHONIOENCODING": "utf-8:backslashreplace"}


def _end(process: "subprocess.Popen[bytes]", channel: Any) -> None:
    try:
        process.communicate(timeout=5)  # It ends itself, and all that it started, when stdin does.
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    with suppress(OSError):  # Closing sends what is left of a request.
        channel.close()
