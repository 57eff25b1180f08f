"""Messages to a team that is not watching. A message that fails never disturbs the campaign."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from erisk_client.campaign.log import Log
from erisk_client.campaign.settings import Environment
from erisk_client.errors import EriskError, InputError, TryAgainError

_LAST_MESSAGE_SECONDS = 20


@contextmanager
def notifying(environment: Environment) -> Iterator[Callable[[str], None]]:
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
    """Sends to Apprise addresses. They are secrets, so no message and no log line quotes one."""

    def __init__(self, environment: Environment) -> None:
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
