"""What a campaign tells its team, on standard error and by message. Neither holds a post."""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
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


class Log(logging.Handler):
    def __init__(self, format_: LogFormat = LogFormat.AUTO) -> None:
        super().__init__(logging.WARNING)
        self._format = LogFormat(format_)
        self._status: Status | None = None
        self._last_line = time.monotonic()

    @contextmanager
    def showing(self) -> Iterator[None]:
        """While inside, the models' warnings are shown, and a terminal has a live line."""
        logging.getLogger("erisk_client").addHandler(self)
        try:
            if self._format is LogFormat.AUTO and sys.stderr.isatty():
                from rich.console import Console

                self._status = Console(stderr=True).status("starting")
            with self._status or nullcontext():
                yield
        finally:
            self._status = None
            logging.getLogger("erisk_client").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.event("warning", record.getMessage())

    def progress(self, message: str) -> None:
        """How far a slow round has got. A log file gets a line only after a long silence."""
        if self._status or time.monotonic() - self._last_line >= _PROGRESS_LINE_SECONDS:
            self.event("progress", message)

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


@contextmanager
def notifying(environment: "Environment") -> Iterator[Callable[[str], None]]:
    """Gives a function that starts to send a message. One that fails is only logged.

    A message is sent too if the block ends so that a person is needed.
    """
    if not environment.notify:
        yield lambda message: None
        return
    send_now, sending = sender(environment), []

    def send_or_warn(message: str) -> None:
        if not send_now(message):
            warning = "a message to ERISK_NOTIFY could not be sent"
            Log(environment.log_format).event("warning", warning)

    def send(message: str) -> None:
        sending.append(threading.Thread(target=send_or_warn, args=[message], daemon=True))
        sending[-1].start()

    try:
        yield send
    except TryAgainError:
        raise
    except Exception as error:
        # A bug's text might quote a post.
        known = isinstance(error, EriskError | OSError)
        cause = str(error) if known else f"it crashed with {type(error).__name__}"
        send(f"the campaign has stopped, and needs a person: {cause}")
        raise
    finally:
        deadline = time.monotonic() + _LAST_MESSAGE_SECONDS
        for thread in sending:
            thread.join(max(deadline - time.monotonic(), 0))


def sender(environment: "Environment") -> Callable[[str], bool]:
    """A function that sends a message through Apprise, and says whether every service took it."""
    import apprise

    # The addresses are secrets, and its warnings can quote one.
    logging.getLogger("apprise").disabled = True
    services = apprise.Apprise()
    for number, address in enumerate(environment.require("notify").get_secret_value().split(), 1):
        if not services.add(address):
            raise InputError(
                f"ERISK_NOTIFY: address {number} is not one that Apprise knows; an example is"
                " ntfys://ntfy.example.org/your-topic"
            )
    title = environment.without_token(f"erisk: {environment.require('db').name}")

    def send(message: str) -> bool:
        body = environment.without_token(message)
        try:
            return bool(services.notify(body, title, body_format=apprise.NotifyFormat.TEXT))
        except Exception:  # Any of a hundred plug-ins may raise anything.
            return False

    return send
