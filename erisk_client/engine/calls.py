"""Calling one part in one round: retries, progress, stopping, and subjects side by side."""

import asyncio
import copy
import hashlib
import inspect
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache, partial
from queue import Empty, SimpleQueue
from threading import Event, Lock, Thread
from time import perf_counter
from typing import Any, ParamSpec, TypeVar

import msgspec
import numpy as np

from erisk_client.cache import Cache
from erisk_client.engine.failure import is_ours, type_and_place
from erisk_client.engine.graph import Graph
from erisk_client.errors import ContractError, OutOfPatienceError, TryAgainError
from erisk_client.model.arrays import Floats
from erisk_client.model.inputs import Batch
from erisk_client.model.part import hooks_of, inputs_of, pack
from erisk_client.model.scorer import UNUSABLE, Subject, SubjectScorer
from erisk_client.retry import Retries, current_retries, retry, retry_async, using_retries


class Watcher:
    """Hears how a round is going, from any thread. This one ignores it."""

    def progressed(self, part: str, done: int, total: int) -> None:
        """A part has got through this many of the round's subjects, or of its own batches."""

    def retrying(self, part: str, reason: str, seconds: float) -> None:
        """A part asked to try again, and will after this pause. The reason holds no post."""

    def retried(self, part: str, retries: int, seconds: float) -> None:
        """A part that was retried has finished, or been cut short, and lost this long to that."""


@dataclass(frozen=True)
class Services:
    checkpoints: Cache | None = None
    """The finished subjects of a round that is not yet committed."""
    replies: Cache = field(default_factory=Cache)
    """The replies of remote models, which outlast any one campaign."""
    watcher: Watcher = field(default_factory=Watcher)
    retries: Retries = field(default_factory=current_retries)


P = ParamSpec("P")
T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """In a thread that never keeps the process alive, since a team's call may hang for ever."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future


def background_loop(purpose: str) -> asyncio.AbstractEventLoop:
    """One loop for each purpose in a process, so that connections outlast a round."""
    return _loop_of_process(os.getpid(), purpose)  # A fork has none of its parent's threads.


@cache
def _loop_of_process(pid: int, purpose: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_BackgroundExecutor())
    in_background(loop.run_forever)
    return loop


class _BackgroundExecutor(ThreadPoolExecutor):
    """For `asyncio.to_thread`. Python waits at exit for the threads of an ordinary pool."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return in_background(partial(fn, *args, **kwargs))


Span = tuple[float, float]


class Interrupted(KeyboardInterrupt):
    """The engine was told to stop. Not an Exception, so that no scorer takes it for a failure."""


class Calls:
    """One part's calls in one round. It is used from every thread that scores subjects."""

    def __init__(self, part: str, services: Services, stopping: Event) -> None:
        self.part = part
        self.services = services
        self.stopping = stopping
        self.usage: Counter[str] = Counter()
        self._useful: list[Span] = []
        self._wasted: list[Span] = []
        self._failing: dict[str, None] = {}  # Subjects, the longest failing first.
        self._lock = Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        """While inside, `running_calls` gives these. Afterwards, the watcher hears of retries."""
        token = _running.set(self)
        try:
            with using_retries(self.services.retries):
                yield
        finally:
            _running.reset(token)
            if self.retries:
                self.services.watcher.retried(self.part, self.retries, self.seconds_lost)

    def retry(self, call: Callable[[], T], subject: str = "", stopping: Event | None = None) -> T:
        """The result of the first attempt that does not ask to try again."""

        def sleep(seconds: float) -> None:
            if (stopping or self.stopping).wait(seconds):
                raise Interrupted from None

        with self.attempts(subject) as failed:
            return retry(call, self.services.retries, before_pause=failed, sleep=sleep)

    @contextmanager
    def attempts(self, subject: str = "") -> Iterator[Callable[[BaseException, float], None]]:
        """Times the attempts at one call. Gives the function to tell of each that fails."""
        began = latest_began = perf_counter()

        def failed(error: BaseException, pause: float) -> None:
            nonlocal latest_began
            self.services.watcher.retrying(self.part, self._reason(error, subject), pause)
            self._wasted.append((latest_began, perf_counter() + pause))
            latest_began = perf_counter() + pause

        try:
            yield failed
        except OutOfPatienceError:
            raise
        except TryAgainError as error:
            seconds, reason = perf_counter() - began, self._reason(error, subject)
            raise OutOfPatienceError(
                f"{self.part!r} still fails after {seconds:.0f} s: {reason}"
            ) from error
        self._useful.append((latest_began, perf_counter()))
        with self._lock:
            self._failing.pop(subject, None)

    def _reason(self, error: BaseException, subject: str) -> str:
        """Names only the subject that has failed longest, so that an outage floods no log."""
        reason = str(error) if is_ours(error) else type_and_place(error)
        if not subject:
            return reason
        with self._lock:
            self._failing[subject] = None
            first, *others = self._failing
        return f"{reason}, for {first}{' and others' if others else ''}"

    @property
    def retries(self) -> int:
        return len(self._wasted)

    @property
    def seconds_lost(self) -> float:
        """The time in which the part did nothing but fail and wait."""
        now = perf_counter()  # A pause may have been cut short.
        wasted = [(start, min(end, now)) for start, end in self._wasted]
        return _length(self._useful + wasted) - _length(self._useful)

    def progress(self, items: Iterable[T], description: str) -> Iterator[T]:
        """What an array scorer has as `batch.progress`."""
        if not isinstance(items, Sized):
            items = list(items)
        total = len(items)
        self.services.watcher.progressed(self.part, 0, total)
        for done, item in enumerate(items, 1):
            if self.stopping.is_set():
                raise Interrupted
            yield item
            self.services.watcher.progressed(self.part, done, total)


_running: ContextVar[Calls | None] = ContextVar("calls", default=None)


def running_calls() -> Calls | None:
    """The calls of the part that is being stepped, for what that part calls in turn."""
    return _running.get()


def _length(spans: list[Span]) -> float:
    """The time that at least one of the spans covers."""
    length, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        if end > reached:
            length += end - max(start, reached)
            reached = end
    return length


GRACE_SECONDS = 2.0
"""How long the calls in flight get to finish, and be saved, when a round is given up."""

_ASYNC_CONCURRENCY = 8
_POLL_SECONDS = 0.1


class FanOut:
    """Steps a `SubjectScorer`: several subjects at once, each saved as soon as it is finished."""

    def __init__(self, scorer: SubjectScorer, batch: Batch, calls: Calls, graph: Graph) -> None:
        self._scorer = scorer
        self._batch = batch
        self._calls = calls
        self._fingerprint = graph.fingerprints.get(calls.part, "")
        self._others = graph.scorers_read_by(calls.part)
        self._checkpoints = calls.services.checkpoints
        self._histories, self._memories = batch.histories, batch.memory
        self._scores = np.empty(len(batch))
        self._keys: dict[int, str] = {}
        self._waiting: SimpleQueue[int] = SimpleQueue()
        self._done = 0
        self._failure: BaseException | None = None
        self._giving_up = Event()
        self._closed = False
        self._lock = Lock()

    def scores(self) -> Floats:
        for row in range(len(self._batch)):
            if not self._restore(row):
                self._waiting.put(row)
        self._report()
        workers = self._start_workers()
        try:
            while wait(workers, _POLL_SECONDS).not_done and self._failure is None:
                if self._calls.stopping.is_set():
                    raise Interrupted
        finally:
            self._close(workers)
        if self._failure is not None:
            raise self._failure
        hooks_of(self._scorer).review(self._batch, self._batch.usage)
        return self._scores

    def _start_workers(self) -> list[Future[None]]:
        is_async = inspect.iscoroutinefunction(self._scorer.score)
        concurrency = self._scorer.concurrency or (_ASYNC_CONCURRENCY if is_async else 1)
        workers = range(min(concurrency, self._waiting.qsize()))
        if is_async:
            loop = background_loop("scorers")
            return [asyncio.run_coroutine_threadsafe(self._work_async(), loop) for _ in workers]
        return [in_background(self._work) for _ in workers]

    def _close(self, workers: list[Future[None]]) -> None:
        self._giving_up.set()
        try:
            wait(workers, GRACE_SECONDS)
        finally:
            # A thread cannot be ended, but it must not write to a store that is being closed.
            with self._lock:
                self._closed = True
            for worker in workers:
                worker.cancel()

    def _work(self) -> None:
        try:
            for row in self._rows():
                name = self._batch.writings[row].subject
                self._calls.retry(partial(self._attempt, row), name, self._giving_up)
        except BaseException as error:
            self._fail(error)

    def _attempt(self, row: int) -> None:
        subject = self._subject(row)
        self._finish(row, subject, self._scorer.score(subject))

    async def _work_async(self) -> None:
        try:
            for row in self._rows():
                with self._calls.attempts(self._batch.writings[row].subject) as failed:
                    attempt = partial(self._attempt_async, row)
                    await retry_async(attempt, self._calls.services.retries, before_pause=failed)
        except BaseException as error:
            self._fail(error)

    async def _attempt_async(self, row: int) -> None:
        if self._giving_up.is_set():  # It was given up during the pause.
            return
        subject = self._subject(row)
        pending: Any = self._scorer.score(subject)
        self._finish(row, subject, await pending)

    def _rows(self) -> Iterator[int]:
        """Each worker takes the next subject that nobody has."""
        while not self._giving_up.is_set():
            try:
                row = self._waiting.get_nowait()
            except Empty:
                return
            yield row

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            if self._giving_up.is_set():
                return
            if not isinstance(error, Exception):
                # Such as a cancelled task, which would pass for our own stopping.
                self._failure = ContractError(f"raised {type_and_place(error)}")
                self._failure.__cause__ = error
            else:
                self._failure = error
            self._giving_up.set()

    def _subject(self, row: int) -> Subject:
        """A fresh one for each attempt, so that a failed attempt leaves no trace."""
        batch, history = self._batch, self._histories[row]
        last_score = float(batch.last_scores[row])
        return Subject(
            name=batch.writings[row].subject,
            writings=history,
            texts=history.texts,
            memory=copy.deepcopy(self._memories[row]),
            scores={name: float(batch[name][row]) for name in self._others},
            last_score=None if math.isnan(last_score) else last_score,
            features={name: batch[name][row] for name in inputs_of(self._scorer)},
            replies=self._calls.services.replies,
            text=batch.text,
        )

    def _finish(self, row: int, subject: Subject, score: object) -> None:
        result = {
            "score": _as_score(score, subject.name),
            "memory": subject.memory,
            "usage": dict(subject.usage),
        }
        packed = pack(result)
        with self._lock:
            if self._closed:
                return
            if self._checkpoints is not None and not subject.usage[UNUSABLE]:
                self._checkpoints.keep(self._keys[row], packed)
            self._accept(row, packed)
            self._report()

    def _restore(self, row: int) -> bool:
        """Whether an earlier launch had finished this subject."""
        if self._checkpoints is None:
            return False
        self._keys[row] = self._key(row)
        packed = self._checkpoints.get(self._keys[row])
        if packed is not None:
            self._accept(row, packed)
        return packed is not None

    def _key(self, row: int) -> str:
        """It covers what the call is handed, so that a checkpoint never answers another call."""
        batch = self._batch
        scores = [float(batch[name][row]) for name in self._others]
        handed = [self._calls.part, self._fingerprint, int(batch.read[row]), scores]
        digest = hashlib.sha256(json.dumps([handed, self._memories[row]]).encode())
        digest.update(msgspec.json.encode(batch.writings[row]))
        return digest.hexdigest()

    def _accept(self, row: int, packed: bytes) -> None:
        result = json.loads(packed)
        self._scores[row] = result["score"]
        self._memories[row].clear()
        self._memories[row].update(result["memory"])
        self._batch.usage.update(result["usage"])
        self._done += 1

    def _report(self) -> None:
        self._calls.services.watcher.progressed(self._calls.part, self._done, len(self._batch))


def _as_score(score: Any, subject: str) -> float:
    if not hasattr(score, "__float__") or np.ndim(score):
        raise ContractError(f"gave a {type(score).__name__} for {subject}, not a number")
    if not math.isfinite(score):
        raise ContractError(f"gave {float(score)} for {subject}")
    return float(score)
