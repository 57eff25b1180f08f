"""Putting the practice server on a socket."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from erisk_client.corpus.read import Paths, as_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError
from erisk_client.lab.practice.faults import Faults
from erisk_client.lab.practice.server import MAX_RUNS, PracticeLab
from erisk_client.lab.protocols import Kind, Protocol

_DAY = 24 * 3600


class _Connection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Without this, each small reply waits 40 ms for an acknowledgement.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # ASGI has no way to drop a connection, which a fault must do.
        self.app_state = {"transport": transport}


@contextmanager
def serving(lab: PracticeLab, port: int = 0, host: str = "127.0.0.1") -> Iterator[str]:
    """Run a practice server in a thread while the block lasts, and give its base address."""
    six = ":" in host
    try:
        family = socket.AF_INET6 if six else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(
            f"cannot listen on {host}, port {port}: {cause}. --port 0 picks a free port"
        ) from None
    config = uvicorn.Config(
        lab.app(),
        loop="asyncio",  # The default can replace the event loop policy of the whole process.
        http=_Connection,
        ws="none",
        lifespan="off",
        # Its log would show addresses, and so tokens.
        access_log=False,
        log_config=None,
        log_level="critical",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            name = f"[{host}]" if six else host
            yield f"http://{name}:{listener.getsockname()[1]}/challenge-service"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def practice_server(
    corpus: Corpus | Paths,
    *,
    port: int = 0,
    host: str = "127.0.0.1",
    runs: int | None = None,
    protocol: str | None = None,
    kind: str = "reject",
    delay: float = 0,
    faults: float = 0,
    seed: int = 0,
    stall: float = 30,
    one_doubt: bool = False,
    gzip: bool = False,
    token: str | None = None,
    log: Callable[[str], None] | None = None,
) -> Iterator[str]:
    """Serve a corpus as the lab would while the block lasts, and give the base address.

    The server has a thread and an event loop of its own, so it works in a notebook too.
    `BASE/filed/TOKEN` gives what it has filed, as CSV.

    Args:
        corpus: A `Corpus` or its paths. Each round has one writing of each subject.
        port: The port to listen on; 0 picks a free one.
        host: The address to listen on. Whoever can reach it can read the corpus.
        runs: How many runs must answer. None takes the number from this package's client, and
            expects five of any other.
        protocol: "writings" or "discussions". None serves both.
        kind: What a run's second POST in a round does: "reject", "overwrite" or "append".
        delay: Seconds that each request takes.
        faults: The share of requests to spoil, from 0 to 1.
        seed: Decides which requests are spoilt, and how.
        stall: Seconds that a stalled request hangs.
        one_doubt: Spoil the POSTs of one run a round at most.
        gzip: Compress replies.
        token: The only token allowed. With None, each token gets a campaign of its own.
        log: Called with a line for each round, fault and incomplete answer. With None, only
            incomplete answers are told, on standard error.

    Example:
        with practice_server("test.jsonl", faults=0.1, stall=1) as server:
            run("models", "rehearsal.db", server=server, token="anything", retry_wait=0.1)
    """
    _check_choice("kind", kind, list(Kind))
    _check_choice("protocol", protocol, [*Protocol, None])
    _check_choice("runs", runs, [*range(1, MAX_RUNS + 1), None])
    _check_number("port", port, 65535)
    _check_number("faults", faults, 1)
    _check_number("delay", delay, _DAY)
    _check_number("stall", stall, _DAY)
    spoiler = Faults(faults, seed, stall, one_doubt)
    lab = PracticeLab(as_corpus(corpus), runs, protocol, kind, spoiler, delay, gzip, token, log)
    with serving(lab, port, host) as base:
        yield base


def _check_choice(name: str, value: object, choices: list[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def _check_number(name: str, value: object, most: int) -> None:
    if not (isinstance(value, int | float) and 0 <= value <= most):
        raise InputError(f"{name} must be a number from 0 to {most}, not {value!r}")
