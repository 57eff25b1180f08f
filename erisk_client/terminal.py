"""Talking to a person on standard error. Names and posts are untrusted, so they are escaped."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from functools import cache, partial
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 30
_DRAWING = Lock()  # Parts that are fitted side by side each have a bar.


def printable(text: str) -> str:
    """One line in which control characters are spelt out rather than obeyed."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(message: str) -> None:
    print(f"{printable(message)}\n", end="", file=sys.stderr, flush=True)  # Whole, among threads.


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """The items, with a progress bar or, if standard error is no terminal, a line now and then."""
    if isinstance(items, Sized):
        total = len(items)
    with _bar(description, total) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def stage(description: str) -> Iterator[None]:
    """A moving bar for work of unknown length, and a line when it is done."""
    started = time.perf_counter()
    with _bar(description, None):
        yield
    note(f"  {description}: {time.perf_counter() - started:.1f} s")


def is_worker() -> bool:
    """Whether another process has started this one, to share its work among the cores."""
    from multiprocessing import parent_process

    return parent_process() is not None


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    if is_worker():  # Its bars would fight with its parent's.
        yield lambda: None
        return
    if not sys.stderr.isatty():
        with _lines(description, total) as advance:
            yield advance
        return
    from rich.markup import escape

    with _DRAWING:
        bars = _bars()
        task = bars.add_task(escape(printable(description)), total=total)
        bars.start()
    try:
        yield partial(bars.advance, task)
    finally:
        with _DRAWING:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()


@contextmanager
def _lines(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """In a log, a line now and then stands in for the bar, even while nothing is counted."""
    started, done, ended = time.perf_counter(), 0, Event()

    def advance() -> None:
        nonlocal done
        done += 1

    def tell() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            out_of = f" of {total:,}" if total else ""
            counted = f"{done:,}{out_of}, " if done else ""
            note(f"    {description}: {counted}{time.perf_counter() - started:.0f} s so far")

    Thread(target=tell, daemon=True).start()
    try:
        yield advance
    finally:
        ended.set()


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
