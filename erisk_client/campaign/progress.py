"""How far a launch has got inside a slow round, for the terminal and for `status`."""

import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from erisk_client.campaign.log import Log
from erisk_client.engine.calls import Watcher
from erisk_client.errors import EriskError
from erisk_client.store.schema import Hardware, LaunchDetails
from erisk_client.store.write import Writer
from erisk_client.versions import versions

TELL_SECONDS = 1.0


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
        telling = threading.Thread(target=self._tell, args=[over], daemon=True)
        telling.start()
        try:
            yield
            self.latest = self._now()
        finally:
            over.set()
            telling.join()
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
        self._writer.put_details(self._launch, details)

    def _store_now(self) -> None:
        # The round's own commit reports a full disk.
        with suppress(EriskError), self._writer.transaction():
            self.store()

    def _tell(self, over: threading.Event) -> None:
        told = None
        while not over.wait(TELL_SECONDS):
            line, retry = self._line, self._retry
            if (line, retry) == told:
                continue
            told = line, retry
            self._log.progress(f"{line} ({retry})" if retry else line)
            self._store_now()


def hardware() -> Hardware:
    return Hardware(_processor(), _cores(), _memory(), _gpu())


def peak_memory() -> int:
    """The most bytes that this process has held."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@cache
def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _cores() -> int:
    """A cluster gives a job only some of a machine's cores."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _memory() -> int:
    return int(psutil.virtual_memory().total)


def _gpu() -> str:
    """Asking must neither import PyTorch nor start CUDA."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return ""
    return str(cuda.get_device_name())
