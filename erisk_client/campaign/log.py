"""What a campaign tells its operator, on standard error. It never holds a post."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from erisk_client.terminal import note, printable

if TYPE_CHECKING:
    from rich.status import Status


_PROGRESS_LINE_SECONDS = 30


class LogFormat(StrEnum):
    AUTO = "auto"
    """Live progress on a terminal; otherwise plain."""
    PLAIN = "plain"
    JSON = "json"
    NONE = "none"


class Log:
    def __init__(self, format_: LogFormat = LogFormat.AUTO) -> None:
        self._format = LogFormat(format_)
        self._status: Status | None = None
        self._last_line = time.monotonic()

    @contextmanager
    def showing(self) -> Iterator[None]:
        """While inside, the models' warnings are shown, and a terminal has a live line."""
        handler, models_logger = _Warnings(self), logging.getLogger("erisk_client")
        models_logger.addHandler(handler)
        try:
            with self._live_line():
                yield
        finally:
            models_logger.removeHandler(handler)

    def progress(self, message: str) -> None:
        """How far a slow round has got. A log file gets a line only after a long silence."""
        if self._status or time.monotonic() - self._last_line >= _PROGRESS_LINE_SECONDS:
            self.event("progress", message)

    @contextmanager
    def _live_line(self) -> Iterator[None]:
        if self._format is not LogFormat.AUTO or not sys.stderr.isatty():
            yield
            return
        from rich.console import Console

        try:
            with Console(stderr=True).status("starting") as self._status:
                yield
        finally:
            self._status = None

    def event(self, event: str, message: str, **facts: object) -> None:
        now, self._last_line = datetime.now(UTC), time.monotonic()
        # A closed terminal or a full log file is no reason to stop a campaign.
        with suppress(OSError):
            if self._format is LogFormat.JSON:
                line = {"time": now.isoformat(), "event": event, "message": message, **facts}
                print(json.dumps(line), file=sys.stderr, flush=True)
            elif self._status and event in ("round", "progress"):
                from rich.text import Text

                self._status.update(Text(printable(message)))
            elif self._format is not LogFormat.NONE:
                note(f"{now:%Y-%m-%dT%H:%M:%SZ} {message}")


class _Warnings(logging.Handler):
    def __init__(self, log: Log) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.event("warning", record.getMessage())
