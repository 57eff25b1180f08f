"""Trying again after a passing fault, with pauses that double up to a cap."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

from tenacity import AsyncRetrying, RetryCallState, Retrying, retry_if_exception

from erisk_client.errors import InputError, OutOfPatienceError, TryAgainError

T = TypeVar("T")

_VARIABLES = {
    "first": "ERISK_RETRY_WAIT",
    "longest": "ERISK_RETRY_MAX_WAIT",
    "patience": "ERISK_PATIENCE",
}


@dataclass(frozen=True)
class Retries:
    """How long to wait, in seconds."""

    first: float = 5
    longest: float = 300
    patience: float = 7 * 24 * 3600

    def pause(self, error: BaseException, failures: int) -> float:
        """The pause after so many failures in a row. An error's `after` can make it longer."""
        doubled = min(self.first * 2 ** min(failures - 1, 32), self.longest)
        return float(max(doubled, getattr(error, "after", None) or 0))


_in_force: ContextVar[Retries | None] = ContextVar("retries", default=None)


def current_retries() -> Retries:
    """The settings of the command that is running, or else those of the environment."""
    if in_force := _in_force.get():
        return in_force
    given = {}
    for name, variable in _VARIABLES.items():
        if text := os.environ.get(variable, "").strip():
            given[name] = _seconds(variable, text)
    return Retries(**given)


@contextmanager
def using_retries(retries: Retries) -> Iterator[None]:
    """While inside, `current_retries` gives these."""
    token = _in_force.set(retries)
    try:
        yield
    finally:
        _in_force.reset(token)


def _is_try_again(error: BaseException) -> bool:
    """A call inside this one may have used up the patience already."""
    return isinstance(error, TryAgainError) and not isinstance(error, OutOfPatienceError)


def _ignore(error: BaseException, pause: float) -> None:
    pass


def retry(
    call: Callable[[], T],
    retries: Retries,
    *,
    when: Callable[[BaseException], bool] = _is_try_again,
    before_pause: Callable[[BaseException, float], None] = _ignore,
    sleep: Callable[[float], None] = time.sleep,
    clock: Callable[[], float] = time.monotonic,
) -> T:
    """Repeat a call while `when` holds of its error.

    The last error is raised once the next pause would end after the patience does.
    """
    return Retrying(sleep=sleep, **_rules(retries, when, before_pause, clock))(call)


async def retry_async(
    call: Callable[[], Awaitable[T]],
    retries: Retries,
    *,
    when: Callable[[BaseException], bool] = _is_try_again,
    before_pause: Callable[[BaseException, float], None] = _ignore,
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    clock: Callable[[], float] = time.monotonic,
) -> T:
    """`retry` for a call that is awaited."""
    async for attempt in AsyncRetrying(sleep=sleep, **_rules(retries, when, before_pause, clock)):
        with attempt:
            result = await call()
    return result


def _rules(
    retries: Retries,
    when: Callable[[BaseException], bool],
    before_pause: Callable[[BaseException, float], None],
    clock: Callable[[], float],
) -> dict[str, Any]:
    give_up = clock() + retries.patience

    def wait(state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        assert error is not None
        pause = retries.pause(error, state.attempt_number)
        if clock() + pause > give_up:
            raise error
        before_pause(error, pause)
        return pause

    return {"retry": retry_if_exception(when), "wait": wait}


def _seconds(variable: str, text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"{variable} must be a number above 0")
    return seconds


def retry_after_seconds(header: str) -> float:
    """It is a count of seconds or a date. Anything else asks for no wait."""
    try:
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else float(header)
    except (ValueError, OverflowError):
        return 0
    return max(0, seconds) if math.isfinite(seconds) else 0
