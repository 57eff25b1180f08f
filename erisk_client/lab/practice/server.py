"""The practice server's rules and routes."""

import asyncio
import gzip
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from textwrap import shorten

import msgspec
import numpy as np
from numpy.typing import NDArray
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError
from erisk_client.formats.csv_writing import csv_field
from erisk_client.lab import wire
from erisk_client.lab.practice.faults import Fault, Faults
from erisk_client.lab.protocols import RUNS_HEADER, SETTLE_HEADER, Kind, Protocol
from erisk_client.terminal import note

MAX_ANSWER_BYTES = 64_000_000
MAX_RUNS = 5
_JSON = "application/json"
_LEEWAY_SECONDS = 0.1
_ODD_REPLIES = {
    "page": ("<html><body>Down for maintenance</body></html>", "text/html"),
    "foreign acknowledgement": ("Decisiones guardadas", "text/plain"),
    "not stored": ('{"stored": false}', _JSON),
    "false end": ("[]", _JSON),
}

Filed = tuple[NDArray[np.bool_], NDArray[np.float64]]


class IncompleteAnswerError(Exception):
    """An answer leaves subjects out. The lab seems to acknowledge one, and then not to advance."""


class AnswerSheet:
    """The lab's rules for one team: what is served, what is accepted, and where it is filed."""

    def __init__(self, subjects: Sequence[str], rounds: int, runs: int, kind: str) -> None:
        self.subjects = subjects
        self._rounds = rounds
        self._kind = kind
        self.number = 0
        self._shown = 0
        self._shown_until = 0.0
        self.answers: list[list[Filed]] = [[] for _ in range(runs)]
        """For each run, its decisions and scores by round, in the subjects' order."""

    @property
    def finished(self) -> bool:
        return self.number >= self._rounds

    def serve(self) -> int:
        """The round that a GET is given."""
        if self._kind == Kind.REJECT:
            self._advance()
        if time.monotonic() >= self._shown_until:
            self._shown = self.number
        return self._shown

    def hold_back(self, seconds: float) -> None:
        """Go on showing the current round for a while, though all may have answered it."""
        self._shown, self._shown_until = self.number, time.monotonic() + seconds

    def file(self, run: int, entries: list[wire.Decision]) -> None:
        if run >= len(self.answers):
            raise HTTPException(400, f"no run {run}: this server expects {len(self.answers)} runs")
        if self.finished:
            raise HTTPException(400, "the campaign is over")
        answer, filed = self._arrays(entries), self.answers[run]
        if len(filed) == self.number or self._kind == Kind.APPEND:
            filed.append(answer)
        elif self._kind == Kind.OVERWRITE:
            filed[-1] = answer
        else:
            raise HTTPException(400, f"run {run} has already answered round {self.number}")
        if self._kind != Kind.REJECT:
            self._advance()

    def _advance(self) -> None:
        self.number = min(map(len, self.answers))

    def _arrays(self, entries: list[wire.Decision]) -> Filed:
        given = {entry.nick: entry for entry in entries}
        if len(given) < len(entries):
            raise HTTPException(400, "a subject has more than one entry")
        if unknown := given.keys() - self.subjects:
            raise HTTPException(400, f"unknown subject {min(unknown)!r}")
        if missing := [repr(subject) for subject in self.subjects if subject not in given]:
            names = shorten(", ".join(missing), 200)
            raise IncompleteAnswerError(f"{len(missing)} of {len(self.subjects)} subjects: {names}")
        ordered = [given[subject] for subject in self.subjects]
        decisions = np.array([entry.decision for entry in ordered], bool)
        return decisions, np.array([entry.score for entry in ordered])


@dataclass
class PracticeLab:
    """A stand-in for the lab's server, which `hosting.serving` puts on a socket.

    `hosting.practice_server` does both steps, and describes the settings.
    """

    corpus: Corpus = field(repr=False)
    runs: int | None = None
    protocol: str | None = None
    kind: str = Kind.REJECT
    faults: Faults = field(default_factory=Faults)
    delay: float = 0
    gzip: bool = False
    token: str | None = field(default=None, repr=False)
    log: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        self.kind = Kind(self.kind)
        if not self.corpus.rounds:
            raise InputError("the corpus has no writing to serve")
        self._subjects = sorted(writing.subject for writing in self.corpus.round(0))
        self._plain = self.corpus.without_threads()
        self._log = self.log or (lambda line: None)
        self.sheets: dict[str, AnswerSheet] = {}

    @property
    def settle(self) -> float:
        """No POST is filed later than this after it left."""
        lateness = self.faults.lateness if self.faults.rate else 0
        return self.delay + 1.5 * lateness + _LEEWAY_SECONDS

    def app(self) -> Starlette:
        routes = [
            Route("/{base:path}submit/{token:path}/{run}", self._post, methods=["POST"]),
            Route("/{base:path}filed/{token:path}", self._get_filed),
        ]
        for protocol in Protocol:
            path = f"/{{base:path}}{protocol.endpoint}/{{token:path}}"
            routes.append(Route(path, partial(self._get, protocol)))
        return Starlette(routes=routes)

    def sheet(self, token: str, runs: int = MAX_RUNS) -> AnswerSheet:
        """The token's campaign, which begins with its first request."""
        if token not in self.sheets:
            rounds = self.corpus.rounds
            self.sheets[token] = AnswerSheet(self._subjects, rounds, self.runs or runs, self.kind)
        return self.sheets[token]

    async def _get(self, protocol: Protocol, request: Request) -> Response:
        if self.protocol not in (None, protocol):
            raise HTTPException(404, f"this server sends {self.protocol}, not {protocol}")
        sheet = self._sheet(request)
        corpus = self._plain if protocol is Protocol.WRITINGS else self.corpus
        fault = self.faults.draw(sheet.number, None)

        def serve() -> bytes:
            stale = fault and fault.reply == "stale round"
            number = max(sheet.number - 1, 0) if stale else sheet.serve()
            return wire.encode_round(number, corpus.round(number), protocol)

        response = await self._reply(request, sheet, fault, serve)
        response.headers[SETTLE_HEADER] = f"{self.settle:g}"
        response.headers[RUNS_HEADER] = str(len(sheet.answers))
        return response

    async def _post(self, request: Request) -> Response:
        sheet, run = self._sheet(request), _small_number(request.path_params["run"])
        if run is None:
            raise HTTPException(400, "a run is a number, from 0")
        body = await _read_body(request)

        def file() -> bytes:
            try:
                sheet.file(run, wire.decode_answer(body))
            except (ValueError, RecursionError) as error:
                raise HTTPException(400, f"not an answer: {error}") from None
            except IncompleteAnswerError as missing:
                warn = self.log or note  # The reply gives no sign, so this is never silent.
                warn(
                    f"round {sheet.number}, run {run}: acknowledged but not filed, since the"
                    f" answer lacks {missing}"
                )
            return body

        return await self._reply(request, sheet, self.faults.draw(sheet.number, run), file)

    async def _get_filed(self, request: Request) -> Response:
        return StreamingResponse(_as_csv(self._sheet(request)), media_type="text/csv")

    def _sheet(self, request: Request) -> AnswerSheet:
        token = request.path_params["token"]
        if not token or self.token not in (None, token):
            raise HTTPException(401, "unknown token")
        return self.sheet(token, _small_number(request.headers.get(RUNS_HEADER, "")) or MAX_RUNS)

    async def _reply(
        self, request: Request, sheet: AnswerSheet, fault: Fault | None, handle: Callable[[], bytes]
    ) -> Response:
        def handle_unheard() -> None:
            with suppress(HTTPException):  # Its sender has gone, and cannot be refused.
                handle()

        number, body = sheet.number, b""
        await asyncio.sleep(self.delay)
        if fault:
            sender = f"run {request.path_params['run']}" if request.method == "POST" else "GET"
            self._log(f"round {number}, {sender}: fault, {fault.reply}, handled {fault.handled}")
            if fault.reply == "slow advance":
                sheet.hold_back(self.faults.stall / 20)
            if fault.reply in ("slow advance", "stale round"):
                fault = None  # The reply itself is a proper one.
        if fault is None or fault.handled == "first":
            body = handle()
        elif fault.handled == "late":
            asyncio.get_running_loop().call_later(self.faults.lateness, handle_unheard)
        if sheet.number > number:
            ending = ": that was the last" if sheet.finished else ""
            self._log(f"round {number} is answered{ending}")
        if fault:
            return await self._spoil(request, fault, body)
        if self.gzip and "gzip" in request.headers.get("Accept-Encoding", ""):
            return Response(gzip.compress(body, 1), 200, {"Content-Encoding": "gzip"}, _JSON)
        return Response(body, media_type=_JSON)

    async def _spoil(self, request: Request, fault: Fault, body: bytes) -> Response:
        if isinstance(fault.reply, int):
            headers = {"Retry-After": str(int(self.faults.stall / 10))}
            return Response("Try later", fault.reply, headers if fault.reply == 429 else None)
        if fault.reply in _ODD_REPLIES:
            text, media_type = _ODD_REPLIES[fault.reply]
            return Response(text, media_type=media_type)
        socket: asyncio.Transport = request.state.transport
        if fault.reply == "stall":
            await asyncio.sleep(self.faults.stall)
        elif fault.reply == "cut":
            head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
            socket.write(head + body[: len(body) // 2])
        socket.close()
        # Wait for the hang-up, so that this response goes nowhere.
        while (await request.receive())["type"] != "http.disconnect":
            pass
        return Response()


def _small_number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 3 else None


async def _read_body(request: Request) -> bytes:
    if not request.headers.get("Content-Type", "").lower().startswith(_JSON):
        raise HTTPException(415, f"Content-Type must be {_JSON}")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise HTTPException(413, f"an answer may have {MAX_ANSWER_BYTES} bytes at most")
    return bytes(body)


def _as_csv(sheet: AnswerSheet) -> Iterator[str]:
    """In the very spelling of `erisk export`, so that `diff` can compare the two."""
    yield "round,run,subject,decision,score\n"
    names = list(map(csv_field, sheet.subjects))
    for number, answers in enumerate(zip_longest(*sheet.answers)):
        for run, answer in enumerate(answers):
            if answer is not None:
                decisions, scores = answer
                digits = msgspec.json.encode(scores.tolist())[1:-1].decode().split(",")
                rows = zip(names, decisions.tolist(), digits, strict=True)
                yield "".join(f"{number},{run},{name},{d:d},{score}\n" for name, d, score in rows)
