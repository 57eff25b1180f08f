"""Asking where the server stands, and believing a surprise only when it is repeated."""

import math
from collections.abc import Sequence

from erisk_client.data.writing import Writing
from erisk_client.errors import NeedsPersonError
from erisk_client.lab.client import RequestError
from erisk_client.lab.delivery import advice
from erisk_client.lab.delivery.log import DeliveryLog, Lab
from erisk_client.lab.delivery.patience import NotYetError
from erisk_client.lab.replies import form_of
from erisk_client.lab.settings import Settings
from erisk_client.lab.wire import NO_NUMBER, Round

_LOOKS_TO_CONFIRM = 3
_UNREADABLE_TO_TELL = 3
_UNREADABLE_TO_STOP = 6
_SHORTEST_PAUSE = 0.05
_TEMPORARY_REDIRECTS = set(range(300, 400)) - {301, 308}


class _Repeats:
    """How often in a row the same thing has been seen, and since when."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.what: object = None
        self.times = 0
        self.since = 0.0

    def add(self, what: object, now: float) -> None:
        if self.times == 0 or what != self.what:
            self.what, self.times, self.since = what, 0, now
        self.times += 1


class Lookout:
    def __init__(
        self, lab: Lab, settings: Settings, log: DeliveryLog, address_worked: bool
    ) -> None:
        self._lab = lab
        self._settings = settings
        self._log = log
        self._address_worked = address_worked
        self._saw_our_round = False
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

    def look_again(self, reason: str, at_most: float = math.inf) -> NotYetError:
        """A server that states its settling time changes nothing later than that."""
        if self._lab.stated_settle is not None:
            at_most = min(at_most, max(self._lab.stated_settle, _SHORTEST_PAUSE))
        return NotYetError(reason, at_most)

    async def look(self, number: int, writings: Sequence[Writing]) -> Round | None:
        """The round at the server, or None at the end. Ours is `number`, or -1 before the first."""
        served = await self._fetch(number)
        if served is None:
            self._confirm("the server says that the campaign is over")
        elif served.number == NO_NUMBER:
            served = self._numbered(served, number, writings)
        elif served.number < number:
            self._wait_out_old_round(served.number, number)
        elif served.number > number + 1:
            self._confirm(f"the server is at round {served.number}")
        self._surprises.clear()
        self._saw_our_round = True
        return served

    def _confirm(self, surprise: str) -> None:
        self._surprises.add(surprise, self._log.now())
        if self._surprises.times < _LOOKS_TO_CONFIRM:
            raise self.look_again(f"{surprise}; looking again to be sure")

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
        """It is a cache's old reply or, if it lasts, a server that was reset."""
        surprise = f"the server is back at round {served}"
        self._confirm(surprise)
        if self._saw_our_round and self._log.now() - self._surprises.since < self.settle:
            raise self.look_again(f"{surprise}; waiting for a fresh reply")
        raise advice.server_behind(served, number)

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
            failure.args = (f"GET: {failure}",)
            if failure.unreadable is not None:
                self._note_unreadable(failure.unreadable)
            if self.is_lasting(failure, "GET"):
                raise advice.lasting_failure(failure, self._settings) from None
            raise
        self._address_worked = True
        self._unreadable.clear()
        self.worked("GET")
        return served

    def worked(self, method: str) -> None:
        self._not_found[method].clear()

    def is_lasting(self, failure: RequestError, method: str) -> bool:
        """Whether to stop for it. An address that has worked is given time to recover."""
        not_found = self._not_found[method]
        if failure.status != 404:
            not_found.clear()
        if not self._address_worked:
            return failure.lasting
        if failure.status == 404:  # It can come from a gateway whose server is restarting.
            not_found.add(404, self._log.now())
            lasted = self._log.now() - not_found.since
            return not_found.times >= _LOOKS_TO_CONFIRM and lasted >= self.settle
        # A maintenance page goes away, and a certificate that has expired is renewed.
        if failure.status in _TEMPORARY_REDIRECTS or failure.outcome == "tls failed":
            return False
        return failure.lasting

    def _note_unreadable(self, body: bytes) -> None:
        self._unreadable.add(form_of(200, body).shape, self._log.now())
        times = self._unreadable.times
        # A maintenance page passes. A list is the lab's own reply, and will not change.
        hopeless = times >= _UNREADABLE_TO_STOP and body.lstrip().startswith(b"[")
        if times == _UNREADABLE_TO_TELL or hopeless:
            place = self._log.keep_reply(body)
            detail = f"the same reply came {times} times, and is not a round; {place}"
            if hopeless:
                raise NeedsPersonError(f"{detail}. Show it to the organisers")
            self._log.incident("unreadable", None, None, detail)
