"""Stopping cleanly when asked to. The command line imports this, so it stays light."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

asked_to_stop = threading.Event()
"""While it is set, the client does not wait for another program to unlock the database."""


class Stopped(KeyboardInterrupt):
    """Not an Exception, so that it is never taken for a scorer's failure."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_code = 128 + number


def stop(number: int) -> None:
    raise Stopped(number)


@contextmanager
def on_signals(handle: Callable[[int], object] = stop) -> Iterator[None]:
    """Call `handle` at SIGINT and SIGTERM. Signals reach only the main thread."""

    def on_signal(number: int, frame: object) -> None:
        asked_to_stop.set()
        handle(number)

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            before[number] = signal.signal(number, on_signal)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)  # None if Python did not set it.
