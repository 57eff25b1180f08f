"""The practice server's rules and routes."""

import asyncio
import gzip
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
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
_MOST_NAMED = 10
_ODD_REPLIES = {
    "page": ("<html><body>Down for maintenance</body></html>", "text/html"),
    "foreign acknowledgement": ("Decisiones guardadas", "text/plain"),
    "not stored": ('{"stored": false}', _JSON),
    "false end": ("[]", _JSON),
}

Filed = tuple[NDArray[np.bool_], NDArray[np.float64]]


class RefusalError(Exception):
    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


class IncompleteAnswerError(Exception):
    """An answer leaves subjects out. The lab seems to acknowledge one, and then not to advance."""


class AnswerSheet:
    """The lab's rules for one team: what is served, what is accepted, and where it is filed."""

    def __init__(self, subjects: Sequence[str], rounds: int, runs: int, kind: Kind) -> None:
        self.subjects = subjects
        self._ids = {subject: id_ for id_, subject in enumerate(subjects)}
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
        if self._kind is Kind.REJECT:
            self._advance()
        if time.monotonic() >= self._shown_until:
            self._shown = self.number
        return self._shown

    def hold_back(self, seconds: float) -> None:
        """Go on showing the current round for a while, though all may have answered it."""
        self._shown, self._shown_until = self.number, time.monotonic() + seconds

    def file(self, run: int, entries: list[wire.Decision]) -> None:
        if run >= len(self.answers):
            raise RefusalError(f"no run {run}: this server expects {len(self.answers)} runs")
        if self.finished:
            raise RefusalError("the campaign is over")
        answer, filed = self._arrays(entries), self.answers[run]
        if len(filed) == self.number or self._kind is Kind.APPEND:
            filed.append(answer)
        elif self._kind is Kind.OVERWRITE:
            filed[-1] = answer
        else:
            raise RefusalError(f"run {run} has already answered round {self.number}")
        if self._kind is not Kind.REJECT:
            self._advance()

    def filed(self) -> Iterator[tuple[int, int, Filed]]:
        """Every answer, with the round and the run that it is filed under."""
        for number in range(max(map(len, self.answers))):
            for run, filed in enumerate(self.answers):
                if number < len(filed):
                    yield number, run, filed[number]

    def _advance(self) -> None:
        self.number = min(map(len, self.answers))

    def _arrays(self, entries: list[wire.Decision]) -> Filed:
        try:
            ids = np.array([self._ids[entry.nick] for entry in entries], int)
        except KeyError as error:
            raise RefusalError(f"unknown subject {error}") from None
        counts = np.bincount(ids, minlength=len(self._ids))
        if counts.max() > 1:
            subject = self.subjects[int(counts.argmax())]
            raise RefusalError(f"{counts.max()} entries for {subject!r}; each subject needs 1")
        if missing := [self.subjects[id_] for id_ in np.flatnonzero(counts == 0).tolist()]:
            names = ", ".join(map(repr, missing[:_MOST_NAMED]))
            more = ", ..." if len(missing) > _MOST_NAMED else ""
            raise IncompleteAnswerError(f"{len(missing)} of {len(counts)} subjects: {names}{more}")
        order = ids.argsort()
        decisions = np.array([entry.decision for entry in entries], bool)
        return decisions[order], np.array([entry.score for entry in entries])[order]


@dataclass
class PracticeLab:
    """A stand-in for the lab's server, which `hosting.serving` puts on a socket.

    `hosting.practice_server` does both steps, and describes the settings.
    """

    corpus: Corpus = field(repr=False)
    runs: int | None = None
    protocol: Protocol | None = None
    kind: Kind = Kind.REJECT
    faults: Faults = field(default_factory=Faults)
    delay: float = 0
    gzip: bool = False
    token: str | None = field(default=None, repr=False)
    log: Callable[[str], None] | None = None

    def __post_init__(self) -> None:
        self.kind = Kind(self.kind)
        self.protocol = Protocol(self.protocol) if self.protocol else None
        if not self.corpus.rounds:
            raise InputError("the corpus has no writing to serve")
        self._subjects = sorted(writing.subject for writing in self.corpus.round(0))
        self._plain = self.corpus.without_threads()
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
        return Starlette(routes=routes, exception_handlers={RefusalError: _refuse})

    def sheet(self, token: str, runs: int = MAX_RUNS) -> AnswerSheet:
        """The token's campaign, which begins with its first request."""
        if token not in self.sheets:
            rounds = self.corpus.rounds
            self.sheets[token] = AnswerSheet(self._subjects, rounds, self.runs or runs, self.kind)
        return self.sheets[token]

    async def _get(self, protocol: Protocol, request: Request) -> Response:
        if self.protocol not in (None, protocol):
            raise RefusalError(f"this server sends {self.protocol}, not {protocol}", 404)
        sheet = self._sheet(request)
        corpus = self._plain if protocol is Protocol.WRITINGS else self.corpus

        def encoded(number: int) -> bytes:
            return wire.encode_round(number, corpus.round(number), protocol)

        fault = self.faults.draw(sheet.number, None)
        if fault and fault.reply == "stale round":
            self._log_fault(sheet.number, "GET", fault)
            response = Response(encoded(max(sheet.number - 1, 0)), media_type=_JSON)
        else:
            response = await self._reply(request, sheet, fault, lambda: encoded(sheet.serve()))
        response.headers[SETTLE_HEADER] = f"{self.settle:g}"
        response.headers[RUNS_HEADER] = str(len(sheet.answers))
        return response

    async def _post(self, request: Request) -> Response:
        sheet, run = self._sheet(request), _small_number(request.path_params["run"])
        if run is None:
            raise RefusalError("a run is a number, from 0")
        body = await _read_body(request)

        def file() -> bytes:
            try:
                entries = wire.decode_answer(body)
            except (ValueError, RecursionError) as error:
                raise RefusalError(f"not an answer: {error}") from None
            try:
                sheet.file(run, entries)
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
            raise RefusalError("unknown token", 401)
        return self.sheet(token, _small_number(request.headers.get(RUNS_HEADER, "")) or MAX_RUNS)

    async def _reply(
        self, request: Request, sheet: AnswerSheet, fault: Fault | None, handle: Callable[[], bytes]
    ) -> Response:
        number, body = sheet.number, b""
        await asyncio.sleep(self.delay)
        if fault:
            run = request.path_params.get("run")
            self._log_fault(number, "GET" if run is None else f"run {run}", fault)
        if fault and fault.reply == "slow advance":
            sheet.hold_back(self.faults.slowness)
            fault = None
        if fault is None or fault.handled == "first":
            body = handle()
        elif fault.handled == "late":
            asyncio.get_running_loop().call_later(self.faults.lateness, _unheard, handle)
        if sheet.number > number:
            ending = ": that was the last" if sheet.finished else ""
            self._log(f"round {number} is answered{ending}")
        if fault:
            return await self._spoil(request, fault, body)
        if self.gzip and "gzip" in request.headers.get("Accept-Encoding", ""):
            return Response(gzip.compress(body, 1), 200, {"Content-Encoding": "gzip"}, _JSON)
        return Response(body, media_type=_JSON)

    def _log(self, line: str) -> None:
        if self.log:
            self.log(line)

    def _log_fault(self, number: int, request: str, fault: Fault) -> None:
        self._log(f"round {number}, {request}: fault, {fault}")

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


def _unheard(handle: Callable[[], bytes]) -> None:
    """Handle a request whose sender has gone, and so cannot be refused."""
    with suppress(RefusalError):
        handle()


def _small_number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 3 else None


async def _read_body(request: Request) -> bytes:
    if not request.headers.get("Content-Type", "").lower().startswith(_JSON):
        raise RefusalError(f"Content-Type must be {_JSON}", 415)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_ANSWER_BYTES:
                raise RefusalError(f"an answer may have {MAX_ANSWER_BYTES} bytes at most", 413)
    except ClientDisconnect:
        raise RefusalError("the request was cut off") from None
    return bytes(body)


def _refuse(request: Request, error: Exception) -> Response:
    assert isinstance(error, RefusalError)
    return JSONResponse({"error": str(error)}, error.status)


def _as_csv(sheet: AnswerSheet) -> Iterator[str]:
    """In the very spelling of `erisk export`, so that `diff` can compare the two."""
    yield "round,run,subject,decision,score\n"
    names = list(map(csv_field, sheet.subjects))
    for number, run, (decisions, scores) in sheet.filed():
        digits = msgspec.json.encode(scores.tolist())[1:-1].decode().split(",")
        rows = zip(names, decisions.tolist(), digits, strict=True)
        yield "".join(f"{number},{run},{name},{alert:d},{score}\n" for name, alert, score in rows)
