"""A launch's record of itself: where its time went, how it stands, and how far a round has got.

Time is kept by laps. Each charges all time since the last to one stage, so slices cannot overlap
and always add up. Rows wait in memory for the next commit that the campaign needs anyway.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Table

from erisk_client.campaign.log import Log
from erisk_client.engine.calls import Watcher
from erisk_client.engine.state import Timing
from erisk_client.errors import EriskError
from erisk_client.lab.client import RequestError
from erisk_client.store import schema
from erisk_client.store.schema import LaunchDetails
from erisk_client.store.write import Writer
from erisk_client.versions import hardware, peak_memory, versions

HEARTBEAT_SECONDS = 5.0
TELL_SECONDS = 1.0


class _Slice(NamedTuple):
    round: int | None
    stage: str
    part: str = ""


class _Condition(NamedTuple):
    state: str = "running"
    reason: str = ""
    due: float | None = None


@dataclass
class _Attempt:
    round: int | None
    run: int | None
    started: float
    seconds: float
    outcome: str
    pause: float = 0


class TimingLog:
    def __init__(self, writer: Writer, log: Log, started: float) -> None:
        self.launch_id = writer.next_launch()
        self.round: int | None = None
        self.stage = "startup"
        """What the time now passing is charged to, unless a request is in flight."""
        self._writer = writer
        self._log = log
        self._epoch = time.time() - time.monotonic()
        self._started = self._lapped = min(started, self.now())
        self._condition = _Condition()
        self._in_flight = 0
        self._open_slice: int | None = None
        # These three wait for the next commit.
        self._slices: dict[_Slice, float] = defaultdict(float)
        self._attempts: list[_Attempt] = []
        self._rows: dict[Table, list[tuple[Any, ...]]] = defaultdict(list)

    def now(self) -> float:
        """Unix time, as it would be had the system's clock not been set since the launch began."""
        return self._epoch + time.monotonic()

    @property
    def reason(self) -> str:
        """Why the launch is waiting, if it is."""
        return self._condition.reason

    def lap(self, stage: str | None = None) -> None:
        now = max(self.now(), self._lapped)
        self._slices[_Slice(self.round, stage or self._current_stage)] += now - self._lapped
        self._lapped = now

    def itemise(self, timings: Sequence[Timing]) -> None:
        """Account for part of the current lap by the engine's own measurements."""
        for stage, part, seconds in timings:
            self._slices[_Slice(self.round, stage, part)] += seconds
            self._lapped += seconds

    @contextmanager
    def request(self, run: int | None) -> Iterator[None]:
        """Time a run's POST, or with None a GET."""
        self.lap()
        started, outcome = self._lapped, "interrupted"
        self._in_flight += 1
        try:
            yield
            outcome = "ok"
        except RequestError as failure:
            outcome = failure.outcome
            raise
        finally:
            self._in_flight -= 1
            self.lap("network" if outcome == "ok" else "timeouts")
            seconds = self._lapped - started
            self._attempts.append(_Attempt(self.round, run, started, seconds, outcome))

    async def pause(self, seconds: float, reason: str) -> None:
        message = f"{reason}; trying again in {seconds:.3g} s"
        self._log.event("retry", message, round=self.round, pause=seconds)
        if self._attempts:
            self._attempts[-1].pause = seconds
        self.stand("waiting", reason, self.now() + seconds)
        self.stage = "timeouts"
        try:
            await asyncio.sleep(seconds)
        finally:
            self.lap()
            self.stage = "other"
            self._condition = _Condition()

    def stand(self, state: str, reason: str = "", due: float | None = None) -> None:
        self._condition = _Condition(state, reason, due)
        self.commit()

    def add(self, table: Table, row: tuple[Any, ...]) -> None:
        """A row for the next commit."""
        self._rows[table].append(row)

    def commit(self) -> None:
        with self.transaction():
            pass

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One commit for what the caller writes inside and all that is waiting here."""
        self.lap()
        with self._writer.transaction():
            yield
            self.lap("store")
            self._write_waiting(seen=self._lapped)
        self._forget_waiting()
        self.lap("store")

    async def beat(self) -> None:
        """Keep long waits on disk, for `status` and in case of a kill."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            # The campaign's own next commit reports a full disk.
            with suppress(EriskError):
                self._write_heartbeat()

    def _write_heartbeat(self) -> None:
        now = max(self.now(), self._lapped)
        # Not a lap, since a request's stage is known only when it ends. The next write drops it.
        so_far = (self.launch_id, self.round, self._current_stage, "", now - self._lapped)
        with self._writer.transaction():
            self._write_waiting(seen=now)
            open_slice = self._writer.add_open_slice(so_far)
        self._forget_waiting()
        self._open_slice = open_slice

    @property
    def _current_stage(self) -> str:
        return "network" if self._in_flight else self.stage

    def _write_waiting(self, seen: float) -> None:
        put, launch = self._writer.put, self.launch_id
        # `status` holds these times against the system's clock, which may have been set.
        shift = round(time.time() - self.now())
        if self._open_slice is not None:
            self._writer.drop_open_slice(self._open_slice)
        put(schema.timings, [(launch, *key, seconds) for key, seconds in self._slices.items()])
        attempts = [replace(each, started=each.started + shift) for each in self._attempts]
        put(schema.attempts, [(launch, *astuple(each)) for each in attempts])
        for table, rows in self._rows.items():
            put(table, rows)
        state, reason, due = self._condition
        if due is not None:
            due += shift
        put(schema.launches, [(launch, self._started + shift, seen + shift, state, reason, due)])

    def _forget_waiting(self) -> None:
        self._open_slice = None
        self._slices.clear()
        self._attempts.clear()
        self._rows.clear()


class Lost(NamedTuple):
    retries: int
    seconds: float


class _Retry(NamedTuple):
    reason: str
    pause: float
    due: float

    def __str__(self) -> str:
        return f"{self.reason}; trying again in {self.pause:.3g} s"


class RoundProgress(Watcher):
    """The engine's threads only leave word here. A thread of its own stores and logs that."""

    def __init__(self, writer: Writer, log: Log, launch: int, now: Callable[[], float]) -> None:
        self._writer = writer
        self._log = log
        self._launch = launch
        self._now = now
        self._round = 0
        self._line = ""
        self._retry: _Retry | None = None
        self.lost: dict[str, Lost] = {}
        """For each part that was retried in the latest round."""
        self.latest = now()
        """When a subject or a round was last finished, or else when the launch started."""

    def progressed(self, part: str, done: int, total: int) -> None:
        line = f"round {self._round}, {part}, {done} of {total}"
        if done and line != self._line:
            self.latest = self._now()
            retry = self._retry
            if retry and retry.due <= self.latest:  # Or else others go on while one call waits.
                self._retry = None
        self._line = line

    def retrying(self, part: str, reason: str, seconds: float) -> None:
        before = self._retry
        self._retry = retry = _Retry(f"{part}: {reason}", seconds, self._now() + seconds)
        if str(retry) != str(before):  # Many calls tend to fail together.
            self._log.event("retry", str(retry), round=self._round, pause=seconds)
        if not self._line:  # A part is getting ready, and no thread tells of it.
            self._store_now()

    def retried(self, part: str, retries: int, seconds: float) -> None:
        self.lost[part] = Lost(retries, seconds)
        self._retry = None
        if not self._line:
            self._store_now()

    @contextmanager
    def of_round(self, number: int) -> Iterator[None]:
        """While inside, the round's progress is stored and shown."""
        self._round, self._line = number, f"round {number}"
        self.lost = {}
        over = threading.Event()
        helper = threading.Thread(target=self._in_background, args=[over], daemon=True)
        helper.start()
        try:
            yield
            self.latest = self._now()
        finally:
            over.set()
            helper.join()
            self._line, self._retry = "", None

    def store(self) -> None:
        """Inside a transaction."""
        retry = self._retry
        details = LaunchDetails(
            hardware(),
            versions(),
            peak_memory(),
            progress=self._line,
            progressed=self.latest,
            retry=retry.reason if retry else "",
            retry_due=retry.due if retry else None,
        )
        row = (self._launch, msgspec.json.encode(details).decode())
        self._writer.put(schema.launch_details, [row])

    def _store_now(self) -> None:
        # The round's own commit reports a full disk.
        with suppress(EriskError), self._writer.transaction():
            self.store()

    def _in_background(self, over: threading.Event) -> None:
        self._writer.extend_log()
        told = None
        while not over.wait(TELL_SECONDS):
            line, retry = self._line, self._retry
            if (line, retry) == told:
                continue
            told = line, retry
            self._log.progress(f"{line} ({retry})" if retry else line)
            self._store_now()
