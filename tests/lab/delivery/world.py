"""A model of the lab, the network, the clock and the disk. It shares no code with `erisk serve`."""

import asyncio
import heapq
import itertools
from collections import defaultdict
from contextlib import nullcontext

import msgspec

from erisk_client.data.writing import Writing
from erisk_client.lab.client import RequestError
from erisk_client.lab.delivery.courier import Courier, Pending
from erisk_client.lab.delivery.state import DeliveryState
from erisk_client.lab.settings import Settings
from erisk_client.lab.wire import Round, shape_of

KINDS = ["reject", "overwrite", "append"]

# How a server says "filed", and how it says "not filed", both with status 200.
WORDINGS = {
    "list": ('[{"nick": "a", "decision": 0, "score": 0.RUN}]', "[]"),
    "spanish": ("Decisiones de la ejecución RUN guardadas", "<p>Servicio en mantenimiento</p>"),
    "html": ("<p>Gracias</p>", ""),
    "object": ('{"stored": true, "run": RUN}', '{"error": "busy"}'),
}


class KilledError(Exception):
    pass


def http(status):
    lasting = 300 <= status < 500 and status not in (408, 429)
    return RequestError(f"http {status}", status=status, lasting=lasting)


def once(*faults):
    """Each (round, run, fault) strikes the first such request that is left. Run None is a GET."""
    left = list(faults)

    def draw(number, run):
        for found in left:
            if found[:2] == (number, run):
                left.remove(found)
                return found[2]
        return None

    return draw


class World:
    """`faults` gives one for each request in turn, or is a function of (round, run).

    A GET's: None, an HTTP status, "dropped", "no connection", "killed", "stale", "false end".
    A POST's: None, a status, "dropped", "no connection", "reply lost", "filed, 504",
    "killed before", "killed after", "not filed", "odd reply", or a pair of seconds and "late",
    "late, killed", "late, timeout" or "slow advance".
    """

    stated_settle = None

    def __init__(self, kind, faults=(), runs=3, rounds=3, wording="list", delay=1, **settings):
        self.kind, self.runs, self.rounds, self.delay = kind, runs, rounds, delay
        queue = None if callable(faults) else iter(faults)
        self.draw = faults if callable(faults) else lambda number, run: next(queue, None)
        self.filed_reply, self.unfiled_reply = WORDINGS[wording]
        self.settings = Settings("http://127.0.0.1", "token", **settings)
        self.number, self.filed, self.advanced_at = 0, defaultdict(list), []
        self.always_slow, self.shown, self.shown_until = 0, 0, 0
        self.landing, self.order = [], itertools.count()
        self.clock, self.pauses, self.requests, self.kept = 0.0, [], [], []
        self.disk, self.state, self.incidents = {}, b"{}", []
        self.unsaved, self.unsaved_incidents = None, []

    # The server.

    def file(self, run, answer):
        if run >= self.runs or self.number == self.rounds:
            raise http(400)
        if len(self.filed[run]) > self.number:
            if self.kind == "reject":
                raise http(400)
            if self.kind == "overwrite":
                self.filed[run].pop()
        self.filed[run].append(answer)
        if self.kind != "reject":
            self.advance()

    def advance(self):
        while all(len(self.filed[run]) > self.number for run in range(self.runs)):
            self.shown_until = max(self.shown_until, self.clock + self.always_slow)
            self.number += 1
            self.advanced_at.append(self.clock)

    def tick(self, seconds):
        end = self.clock + seconds
        while self.landing and self.landing[0][0] <= end:
            self.clock, _, run, answer = heapq.heappop(self.landing)
            try:
                self.file(run, answer)
            except RequestError:
                continue  # Nobody hears the refusal.
        self.clock = end

    def begin_request(self, run):
        self.requests.append(run)
        self.tick(self.delay)
        fault = self.draw(self.number, run)
        if isinstance(fault, Exception):
            raise fault
        if fault == "no connection":
            raise RequestError(fault)
        return fault

    async def fetch(self):
        fault = self.begin_request(None)
        if isinstance(fault, int):
            raise http(fault)
        if fault == "killed":
            raise KilledError
        if fault == "dropped":
            raise RequestError("connection lost")
        if fault == "false end":
            return None
        if fault == "stale":
            return self.round(max(self.number - 1, 0))
        self.advance()
        if self.clock >= self.shown_until:
            self.shown = self.number
        return self.round(self.shown)

    def round(self, number):
        return Round(number, [Writing("a", f"{number}")]) if number < self.rounds else None

    async def submit(self, run, answer, before_sending):
        fault = self.begin_request(run)
        seconds, fault = fault if isinstance(fault, tuple) else (0, fault)
        before_sending()
        assert self.disk[answer[0]][run] == "in doubt"
        if isinstance(fault, int):
            raise http(fault)
        if fault == "slow advance":
            self.shown_until, fault = self.clock + seconds, None
        if fault in ("late", "late, killed", "late, timeout"):
            heapq.heappush(self.landing, (self.clock + seconds, next(self.order), run, answer))
        if fault in (None, "reply lost", "filed, 504", "killed after", "odd reply"):
            self.file(run, answer)
        if fault == "filed, 504":
            raise http(504)
        if fault == "late, timeout":
            self.tick(self.settings.timeout)
        reply = {None: self.filed_reply, "not filed": self.unfiled_reply, "odd reply": '{"ok": 1}'}
        if fault in reply:
            return shape_of(200, reply[fault].replace("RUN", str(run)).encode())
        raise KilledError if "killed" in fault else RequestError("connection lost")

    # The clock and the disk.

    def now(self):
        return self.clock

    def request(self, run):
        return nullcontext()

    def served(self, number):
        pass

    def record(self, state, statuses):
        self.unsaved = (state.round, list(statuses), msgspec.json.encode(state))

    def incident(self, kind, number, run, detail):
        self.unsaved_incidents.append((kind, number, run))

    def keep_reply(self, body):
        self.kept.append(body)
        return "kept"

    def commit(self):
        if self.unsaved:
            number, self.disk[number], self.state = self.unsaved
        self.incidents += self.unsaved_incidents
        self.unsaved, self.unsaved_incidents = None, []

    async def pause(self, seconds, reason):
        self.commit()
        self.pauses.append(seconds)
        self.tick(seconds)

    # The client.

    async def launch(self, runs, resend, accept_gap):
        state = msgspec.json.decode(self.state, type=DeliveryState)
        how = {"address_worked": bool(self.disk), "accept_gap": accept_gap}
        courier = Courier(self, self.settings, self, state, **how)

        def pending(number):
            answers = [(number, run) for run in range(runs)]
            return Pending(number, [Writing("a", f"{number}")], answers, list(self.disk[number]))

        if self.disk:
            served = await courier.resume(pending(max(self.disk)), resend)
        else:
            served = await courier.first_round()
        while served:
            self.commit()
            self.disk[served.number] = ["new"] * runs
            served = await courier.deliver(pending(served.number))
        self.commit()

    def campaign(self, runs=None, resend=(), accept_gap=False, downtime=1):
        while True:
            try:
                return asyncio.run(self.launch(runs or self.runs, resend, accept_gap))
            except KilledError:
                self.unsaved, self.unsaved_incidents = None, []
                self.tick(downtime)

    def places(self, run):
        """Whose answer sits in each round's place."""
        return [answer[0] for answer in self.filed[run]]

    def told(self, kind):
        return [(number, run) for found, number, run in self.incidents if found == kind]

    def assert_exact(self):
        for run in range(self.runs):
            assert self.places(run) == list(range(self.rounds)), run
        assert not self.landing
        assert {status for row in self.disk.values() for status in row} == {"delivered"}
