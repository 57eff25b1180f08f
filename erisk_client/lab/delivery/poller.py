"""Asking where the server stands, and how long to pause before asking again."""

import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from erisk_client.data.writing import Writing
from erisk_client.errors import NeedsPersonError, TryAgainError
from erisk_client.lab.client import SEE_DOCS, Client, RequestError, next_step
from erisk_client.lab.delivery.state import DeliveryState
from erisk_client.lab.settings import Settings
from erisk_client.lab.wire import NO_NUMBER, Round, shape_of
from erisk_client.retry import Retries, retry_async

_LOOKS_TO_CONFIRM = 3
_UNREADABLE_TO_TELL = 3
_UNREADABLE_TO_STOP = 6
_SHARE_OF_WAIT = 0.25  # So a slow round is seen at most a quarter late.
_SHORTEST_REHEARSAL_PAUSE = 0.05
_LONGEST_RETRY_AFTER = 24 * 3600
_JITTER = 1.25  # Keeps teams from all coming back at once after an outage.
_TEMPORARY_REDIRECTS = set(range(300, 400)) - {301, 308}

T = TypeVar("T")


class DeliveryLog(Protocol):
    """A clock and a record, which reaches the disk with the next commit or pause, all or none."""

    def now(self) -> float:
        """Seconds on a clock that never jumps, and that goes on between launches."""

    def request(self, run: int | None) -> AbstractContextManager[None]:
        """Time a run's POST, or with None a GET."""

    def served(self, number: int | None) -> None: ...

    def record(self, state: DeliveryState, statuses: list[str]) -> None: ...

    def incident(self, kind: str, number: int | None, run: int | None, detail: str) -> None:
        """Record something that the team must hear of."""

    def keep_reply(self, body: bytes) -> str:
        """Save a reply for a person to look at, and say where it is."""

    def commit(self) -> None: ...

    async def pause(self, seconds: float, reason: str) -> None: ...


class NotYetError(Exception):
    """No request failed, but the next one must wait."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class _Pauses(Retries):
    def pause(self, error: BaseException, failures: int) -> float:
        # `failures` counts every pause of the round, but only failed requests may make one longer.
        if isinstance(error, NotYetError):
            return error.seconds
        assert isinstance(error, RequestError)
        doubled = min(super().pause(error, error.in_a_row), self.longest / _JITTER)
        asked_for = min(error.retry_after, _LONGEST_RETRY_AFTER)
        return max(doubled * random.uniform(1, _JITTER), asked_for)


@dataclass
class _Repeats:
    """How often in a row the same thing has been seen, and since when."""

    what: object = None
    times: int = 0
    since: float = 0

    def clear(self) -> None:
        self.times = 0

    def add(self, what: object, now: float) -> None:
        if self.times == 0 or what != self.what:
            self.what, self.times, self.since = what, 0, now
        self.times += 1


class Poller:
    """Believes a surprise only when it is repeated. A request's `run` is None for a GET."""

    def __init__(self, lab: Client, settings: Settings, log: DeliveryLog, worked: bool) -> None:
        self._lab = lab
        self._settings = settings
        self._log = log
        self._address_worked = worked
        self._saw_our_round = False
        self._failures: Counter[int | None] = Counter()
        self._surprises = _Repeats()
        self._unreadable = _Repeats()
        self._not_found = {"GET": _Repeats(), "POST": _Repeats()}

    @property
    def settle(self) -> float:
        """How long after it left a POST may still be filed."""
        if self._settings.settle is not None:
            return self._settings.settle
        if self._lab.stated_settle is not None:
            return min(self._lab.stated_settle, self._settings.timeout)
        return self._settings.timeout

    @property
    def between_looks(self) -> float:
        """The pause between two GETs that must agree."""
        stated = math.inf if self._lab.stated_settle is None else self._lab.stated_settle
        return min(self._settings.retry_wait, max(stated, _SHORTEST_REHEARSAL_PAUSE))

    def pause_after(self, waited: float) -> float:
        """How long to leave a server that has kept us waiting for so long already."""
        pause = max(waited * _SHARE_OF_WAIT, self.between_looks / 5)
        return min(pause, self._settings.retry_max_wait)

    async def retry(self, action: Callable[[], Awaitable[T]]) -> T:
        """Repeat the action until it works, or until `--patience` runs out."""
        settings, reason = self._settings, ""
        self._failures.clear()

        def note_reason(error: BaseException, pause: float) -> None:
            nonlocal reason
            reason = str(error)

        try:
            return await retry_async(
                action,
                _Pauses(settings.retry_wait, settings.retry_max_wait, settings.patience),
                when=lambda error: isinstance(error, RequestError | NotYetError),
                before_pause=note_reason,
                sleep=lambda seconds: self._log.pause(float(seconds), reason),
                clock=self._log.now,
            )
        except (RequestError, NotYetError) as error:
            raise TryAgainError(
                f"no progress in {settings.patience:g} s; last, {error}."
                " Nothing is lost: run the same command to go on"
            ) from None

    async def look(self, number: int, writings: Sequence[Writing]) -> Round | None:
        """The round at the server, or None at the end. Ours is `number`, or -1 before the first."""
        served = await self._fetch(number) or await self._confirm_end(number)
        if served is None:
            return None
        if served.number == NO_NUMBER:
            served = self._numbered(served, number, writings)
        elif served.number < number:
            self._wait_out_old_round(served.number, number)
        elif served.number > number + 1:
            self._confirm(f"the server is at round {served.number}")
        self._surprises.clear()
        self._saw_our_round = True
        return served

    async def _confirm_end(self, number: int) -> Round | None:
        """Look twice more, over a tenth of the settling time, for a round that disproves it."""
        self._surprises.clear()
        pause = max(self.settle / 20, self.pause_after(0))
        for _ in range(_LOOKS_TO_CONFIRM - 1):
            reason = "the server says that the campaign is over; looking again to be sure"
            await self._log.pause(pause, reason)
            if served := await self._fetch(number):
                return served
        return None

    def _confirm(self, surprise: str) -> None:
        self._surprises.add(surprise, self._log.now())
        if self._surprises.times < _LOOKS_TO_CONFIRM:
            raise NotYetError(f"{surprise}; looking again to be sure", self.between_looks)

    def _numbered(self, served: Round, number: int, writings: Sequence[Writing]) -> Round:
        """A round with no number is ours if it has our writings, and otherwise the next."""
        if set(served.writings) == set(writings):
            return served._replace(number=number)
        self._confirm("the server sent a round with no number")
        self._log.served(number + 1)
        detail = "it came with no number, and was taken as the next since its writings are new"
        self._log.incident("unreadable", number + 1, None, detail)
        return served._replace(number=number + 1)

    def _wait_out_old_round(self, served: int, number: int) -> None:
        """An old round is a cache's reply or, if it lasts, a server that was reset."""
        surprise = f"the server is back at round {served}"
        self._confirm(surprise)
        lasted = self._log.now() - self._surprises.since
        if self._saw_our_round and lasted < self.settle:
            raise NotYetError(f"{surprise}; waiting for a fresh reply", self.pause_after(lasted))
        raise NeedsPersonError(
            f"the server is at round {served}, but this database ends at round {number}. The server"
            " was reset, as it is after a trial; if that was meant, start again with a new --db."
            f" {SEE_DOCS}"
        )

    async def _fetch(self, number: int) -> Round | None:
        try:
            with self._log.request(None):
                served = await self._lab.fetch()
                if served is None:
                    self._log.served(None)
                elif served.number >= max(number, 0):
                    self._log.served(served.number)
        except RequestError as failure:
            self._surprises.clear()
            self.note_failure(failure, None)
            if failure.unreadable is not None:
                self._note_unreadable(failure.unreadable)
            if self.is_lasting(failure, None):
                raise NeedsPersonError(f"{failure}. {next_step(failure, self._settings)}") from None
            raise
        self._address_worked = True
        self._unreadable.clear()
        self.note_success(None)
        return served

    def note_success(self, run: int | None) -> None:
        del self._failures[run]
        self._not_found[_method(run)].clear()

    def note_failure(self, failure: RequestError, run: int | None) -> None:
        """Count the failure, and make its message name the request."""
        failure.args = (f"GET: {failure}" if run is None else f"POST of run {run}: {failure}",)
        self._failures[run] += 1
        failure.in_a_row = self._failures[run]
        self._not_found[_method(run)].add(failure.status == 404, self._log.now())

    def is_lasting(self, failure: RequestError, run: int | None) -> bool:
        """Whether to stop for it. An address that has worked is given time to recover."""
        if not self._address_worked:
            return failure.lasting
        if failure.status == 404:  # It can come from a gateway whose server is restarting.
            not_found = self._not_found[_method(run)]
            lasted = self._log.now() - not_found.since
            return not_found.times >= _LOOKS_TO_CONFIRM and lasted >= self.settle
        # A maintenance page goes away, and a certificate that has expired is renewed.
        if failure.status in _TEMPORARY_REDIRECTS or failure.outcome == "tls failed":
            return False
        return failure.lasting

    def _note_unreadable(self, body: bytes) -> None:
        is_list = body.lstrip().startswith(b"[")
        # A list that is cut off in another place each time may yet come whole.
        self._unreadable.add(len(body) if is_list else shape_of(200, body), self._log.now())
        times = self._unreadable.times
        # A maintenance page passes. A list is the lab's own reply, and will not change.
        hopeless = is_list and times >= _UNREADABLE_TO_STOP
        if times == _UNREADABLE_TO_TELL or hopeless:
            place = self._log.keep_reply(body)
            detail = f"the same reply came {times} times, and is not a round; {place}"
            if hopeless:
                raise NeedsPersonError(f"{detail}. Show it to the organisers")
            self._log.incident("unreadable", None, None, detail)


def _method(run: int | None) -> str:
    return "GET" if run is None else "POST"
