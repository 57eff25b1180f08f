"""Seeded misbehaviour, of the kinds that a slow server behind a proxy shows."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple


class Fault(NamedTuple):
    reply: str | int
    """An HTTP status, or one of the words in `FAULTS`."""
    handled: str = "never"
    """When the server acts on the request: "never", "first" or "late", after its reply."""


_ANY_REQUEST = [
    *(Fault(reply) for reply in ("drop", "stall", "page", 404, 408, 429, 500, 502, 503)),
    *(Fault(reply, "first") for reply in ("drop", "stall", "page", "cut", 500, 504)),
]
FAULTS = {
    "GET": [*_ANY_REQUEST, Fault("stale round"), Fault("false end")],
    "POST": [
        *_ANY_REQUEST,
        Fault("drop", "late"),
        Fault(502, "late"),
        Fault("not stored"),
        Fault("foreign acknowledgement", "first"),
        Fault("slow advance", "first"),
    ],
}

_LIES = (Fault("stale round"), Fault("false end"))


@dataclass
class Faults:
    """Spoils a share of the requests; with `one_doubt`, the POSTs of one run a round at most."""

    rate: float = 0
    seed: int = 0
    stall: float = 30
    one_doubt: bool = False

    def __post_init__(self) -> None:
        self.injected: Counter[Fault] = Counter()
        self._spoilt: dict[int, object] = {}
        self._random = random.Random(self.seed)
        self._just_lied = False

    @property
    def lateness(self) -> float:
        """How long a late POST takes to land."""
        return self.stall / 2

    def draw(self, number: int, run: int | None) -> Fault | None:
        """What goes wrong, if anything, with a run's POST in this round; None is a GET."""
        fault = None
        if self._random.random() < self.rate:
            fault = self._random.choice(FAULTS["GET" if run is None else "POST"])
        if number == 0 and fault == Fault(404):
            fault = None  # At an address that has never worked, it would mean a wrong address.
        if run is None:
            # A lie that is repeated with no true reply between would fool any client.
            if fault in _LIES and self._just_lied:
                fault = None
            if fault is None or fault in _LIES:
                self._just_lied = fault is not None
        elif fault and fault.reply != "slow advance" and not self.may_doubt(number, run):
            fault = None
        if fault:
            self.injected[fault] += 1
        return fault

    def may_doubt(self, number: int, cause: object) -> bool:
        """Under `one_doubt`, a round's doubt goes to the first cause that asks for it."""
        return not self.one_doubt or self._spoilt.setdefault(number, cause) == cause
