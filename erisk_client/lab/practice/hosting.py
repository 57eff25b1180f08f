"""Putting the practice server on a socket."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from erisk_client.corpus.read import Paths, as_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError
from erisk_client.lab.practice.server import PracticeLab


class _Connection(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Without this, each small reply waits 40 ms for an acknowledgement.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # ASGI has no way to drop a connection, which a fault must do.
        self.app_state = {"transport": transport}


@contextmanager
def serving(lab: PracticeLab, port: int = 0, host: str = "127.0.0.1") -> Iterator[str]:
    """Run a practice server in a thread while the block lasts, and give its base address.

    Args:
        lab: What to serve.
        port: The port to listen on; 0 picks a free one.
        host: The address to listen on.

    Example:
        with serving(PracticeLab(corpus)) as base:
            print(base)  # http://127.0.0.1:40123/challenge-service
    """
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
def practice_server(corpus: Corpus | Paths) -> Iterator[str]:
    """Serve a corpus as the lab would while the block lasts, and give the base address."""
    with serving(PracticeLab(as_corpus(corpus))) as base:
        yield base
