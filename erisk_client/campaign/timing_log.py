"""A launch's record of itself: where its time went, how it stands, and how far a round has got.

Time is kept by laps. Each charges all time since the last to one stage, so slices cannot overlap
and always add up. Rows wait in memory for the next commit that the campaign needs anyway.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Table, func, insert, select

from erisk_client.campaign.log import Log
from erisk_client.engine.calls import Watcher
from erisk_client.engine.state import Timing
from erisk_client.errors import EriskError
from erisk_client.lab.client import RequestError
from erisk_client.store import schema
from erisk_client.store.write import Writer
from erisk_client.versions import hardware, peak_memory, versions

TELL_SECONDS = 1.0


class TimingLog:
    def __init__(self, writer: Writer, log: Log, started: float) -> None:
        earlier = writer.connection.scalar(select(func.max(schema.launches.c.id)))
        self.launch_id: int = (earlier or 0) + 1
        self.round: int | None = None
        self.stage = "startup"
        """What the time now passing is charged to, unless a request is in flight."""
        self.reason = ""
        """Why the launch is waiting, or has ended."""
        self._state = "running"
        self._due: float | None = None
        self._writer = writer
        self._log = log
        self._epoch = time.time() - time.monotonic()
        self._started = self._lapped = min(started, self.now())
        self._in_flight = 0
        self._open_slice: int | None = None
        self._slices: dict[tuple[int | None, str, str], float] = defaultdict(float)
        """Seconds by round, stage and part."""
        self._rows: dict[Table, list[tuple[Any, ...]]] = defaultdict(list)

    def now(self) -> float:
        """Unix time, as it would be had the system's clock not been set since the launch began."""
        return self._epoch + time.monotonic()

    def lap(self, stage: str | None = None) -> None:
        now = max(self.now(), self._lapped)
        self._slices[self.round, stage or self._current_stage, ""] += now - self._lapped
        self._lapped = now

    def itemise(self, timings: Sequence[Timing]) -> None:
        """Account for part of the current lap by the engine's own measurements."""
        for stage, part, seconds in timings:
            self._slices[self.round, stage, part] += seconds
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
            left, seconds = self._by_system_clock(started), self._lapped - started
            self.add(schema.attempts, (self.launch_id, self.round, run, left, seconds, outcome, 0))

    async def pause(self, seconds: float, reason: str) -> None:
        message = f"{reason}; trying again in {seconds:.3g} s"
        self._log.event("retry", message, round=self.round, pause=seconds)
        if attempts := self._rows[schema.attempts]:
            *request, _ = attempts.pop()
            attempts.append((*request, seconds))
        self.stand("waiting", reason, self._by_system_clock(self.now() + seconds))
        self.stage = "timeouts"
        try:
            await asyncio.sleep(seconds)
        finally:
            self.lap()
            self.stage = "other"
            self._state, self.reason, self._due = "running", "", None

    def stand(self, state: str, reason: str = "", due: float | None = None) -> None:
        self._state, self.reason, self._due = state, reason, due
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
        self._forget_waiting(open_slice=None)
        self.lap("store")

    def beat(self) -> None:
        """Keep a long wait on disk, for `status` and in case of a kill."""
        now = max(self.now(), self._lapped)
        # Not a lap, since a request's stage is known only when it ends. The next write drops it.
        so_far = (self.launch_id, self.round, self._current_stage, "", now - self._lapped)
        with suppress(EriskError):  # The campaign's own next commit reports a full disk.
            with self._writer.transaction():
                self._write_waiting(seen=now)
                added = self._writer.connection.execute(insert(schema.timings).values(so_far))
            self._forget_waiting(open_slice=added.lastrowid)

    @property
    def _current_stage(self) -> str:
        return "network" if self._in_flight else self.stage

    def _by_system_clock(self, moment: float) -> float:
        """`status` holds stored times against that clock, which may have been set."""
        return moment + round(time.time() - self.now())

    def _write_waiting(self, seen: float) -> None:
        put, launch = self._writer.put, self.launch_id
        if self._open_slice is not None:
            drop = f"DELETE FROM timings WHERE rowid = {self._open_slice}"
            self._writer.connection.exec_driver_sql(drop)
        put(schema.timings, [(launch, *key, seconds) for key, seconds in self._slices.items()])
        for table, rows in self._rows.items():
            put(table, rows)
        started, seen = self._by_system_clock(self._started), self._by_system_clock(seen)
        put(schema.launches, [(launch, started, seen, self._state, self.reason, self._due)])

    def _forget_waiting(self, open_slice: int | None) -> None:
        self._open_slice = open_slice
        self._slices.clear()
        self._rows.clear()


class _Retry(NamedTuple):
    reason: str = ""
    message: str = ""
    due: float | None = None


class RoundProgress(Watcher):
    """The engine's threads only leave word here. A thread of its own stores and logs that."""

    def __init__(self, writer: Writer, log: Log, timing_log: TimingLog) -> None:
        self._writer = writer
        self._log = log
        self._launch = timing_log.launch_id
        self._now = timing_log.now
        self._round = 0
        self._line = ""
        self._retry = _Retry()
        self.lost: dict[str, tuple[int, float]] = {}
        """The retries and the seconds of each part that was retried in the latest round."""
        self.latest = self._now()
        """When a subject or a round was last finished, or else when the launch started."""

    def progressed(self, part: str, done: int, total: int) -> None:
        line = f"round {self._round}, {part}, {done} of {total}"
        if done and line != self._line:
            self.latest = self._now()
            if (self._retry.due or 0) <= self.latest:  # Or else others go on while one call waits.
                self._retry = _Retry()
        self._line = line

    def retrying(self, part: str, reason: str, seconds: float) -> None:
        before, reason = self._retry, f"{part}: {reason}"
        message = f"{reason}; trying again in {seconds:.3g} s"
        self._retry = _Retry(reason, message, self._now() + seconds)
        if message != before.message:  # Many calls tend to fail together.
            self._log.event("retry", message, round=self._round, pause=seconds)
        if not self._line:  # A part is getting ready, and no thread tells of it.
            self.commit()

    def retried(self, part: str, retries: int, seconds: float) -> None:
        self.lost[part] = retries, seconds
        self._retry = _Retry()
        if not self._line:
            self.commit()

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
            self._line, self._retry = "", _Retry()

    def store(self) -> None:
        """Inside a transaction."""
        reason, _, due = self._retry
        details = schema.LaunchDetails(
            hardware(), versions(), peak_memory(), self._line, self.latest, reason, due
        )
        row = (self._launch, msgspec.json.encode(details).decode())
        self._writer.put(schema.launch_details, [row])

    def commit(self) -> None:
        # The round's own commit reports a full disk.
        with suppress(EriskError), self._writer.transaction():
            self.store()

    def _in_background(self, over: threading.Event) -> None:
        self._writer.extend_log()
        told = None
        while not over.wait(TELL_SECONDS):
            line, retry = self._line, self._retry
            if (line, retry) != told:
                told = line, retry
                self._log.progress(f"{line} ({retry.message})" if retry.due else line)
                self.commit()
