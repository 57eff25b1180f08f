"""What a campaign tells its team, on standard error and by message. Neither holds a post."""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from erisk_client.errors import EriskError, InputError, TryAgainError
from erisk_client.terminal import note, printable

if TYPE_CHECKING:
    from rich.status import Status

    from erisk_client.campaign.settings import Environment


_PROGRESS_LINE_SECONDS = 30
_LAST_MESSAGE_SECONDS = 20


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


@contextmanager
def notifying(environment: "Environment") -> Iterator[Callable[[str], None]]:
    """How to send a message. One is sent too if the block ends so that a person is needed."""
    if environment.notify is None:
        yield lambda message: None
        return
    notifier = Notifier(environment)
    try:
        yield notifier.send
    except TryAgainError:
        raise
    except Exception as error:
        # A bug's text might quote a post.
        known = isinstance(error, EriskError | OSError)
        cause = str(error) if known else f"it crashed with {type(error).__name__}"
        notifier.send(f"the campaign has stopped, and needs a person: {cause}")
        raise
    finally:
        notifier.finish()


class Notifier:
    """Sends to Apprise addresses. A message that fails never disturbs the campaign.

    The addresses are secrets, so no message and no log line quotes one.
    """

    def __init__(self, environment: "Environment") -> None:
        import apprise

        # Its warnings can quote an address.
        logging.getLogger("apprise").disabled = True
        self._services = apprise.Apprise()
        self._as_text = apprise.NotifyFormat.TEXT
        addresses = environment.require("notify").get_secret_value().split()
        for number, address in enumerate(addresses, 1):
            if not self._services.add(address):
                raise InputError(
                    f"ERISK_NOTIFY: address {number} is not one that Apprise knows; an example is"
                    " ntfys://ntfy.example.org/your-topic"
                )
        self._title = f"erisk: {environment.require('db').name}"
        self._log = Log(environment.log_format)
        self._hide = environment.without_token
        self._sending: list[threading.Thread] = []

    def send_now(self, message: str) -> bool:
        """Whether every service took it."""
        try:
            body, title = self._hide(message), self._hide(self._title)
            return bool(self._services.notify(body, title, body_format=self._as_text))
        except Exception:  # Any of a hundred plug-ins may raise anything.
            return False

    def send(self, message: str) -> None:
        """Returns at once."""

        def work() -> None:
            if not self.send_now(message):
                self._log.event("warning", "a message to ERISK_NOTIFY could not be sent")

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._sending = [each for each in self._sending if each.is_alive()] + [thread]

    def finish(self) -> None:
        """Give the last messages a little time to leave before the process ends."""
        deadline = time.monotonic() + _LAST_MESSAGE_SECONDS
        for thread in self._sending:
            thread.join(max(deadline - time.monotonic(), 0))
