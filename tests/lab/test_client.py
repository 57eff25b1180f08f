"""The HTTP client against scripted bytes on a real socket."""

import asyncio
import gzip
import logging
import shutil
import socket
import ssl
import subprocess
import time
import traceback
import tracemalloc
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate
from urllib.parse import quote

import pytest

from erisk_client.errors import InputError
from erisk_client.lab.client import RequestError, connect
from erisk_client.lab.settings import Settings

TOKEN = "Zq7invented0Token+ForTests4Only9xKp2Lm5Nv8B"
ROUND = b'[{"number": 0, "nick": "s", "content": "Hello"}]'


def reply(body=b"", status=200, *headers):
    head = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(head).encode() + body


class Script:
    """Sends each reply in turn. A list is trickled; an unfinished reply ends in a hang-up."""

    def __init__(self, *replies, tls=None):
        self.replies, self.tls, self.heads, self.connections = list(replies), tls, [], 0

    async def handle(self, reader, writer):
        self.connections += 1
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while self.replies:
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                await reader.readexactly(2 * head.startswith("POST"))
                pieces = self.replies.pop(0)
                for piece in pieces if isinstance(pieces, list) else [pieces]:
                    writer.write(piece)
                    await asyncio.sleep(0.02)
        writer.close()

    @asynccontextmanager
    async def client(self, **settings):
        server = await asyncio.start_server(self.handle, "127.0.0.1", 0, ssl=self.tls)
        base = f"http{'s' * bool(self.tls)}://127.0.0.1:{server.sockets[0].getsockname()[1]}/t1"
        async with (
            server,
            connect(Settings(base, TOKEN, "writings", **settings)) as lab,
        ):
            yield lab

    def fetch(self, **settings):
        async def fetch():
            async with self.client(**settings) as lab:
                return await lab.fetch()

        return asyncio.run(fetch())

    def failure(self, **settings):
        with pytest.raises(RequestError) as caught:
            self.fetch(**settings)
        return caught.value


def test_the_real_paths_gzip_and_one_connection():
    script = Script(reply(gzip.compress(ROUND), 200, "Content-Encoding: gzip"), reply(b"[]"))
    seen = []

    async def talk():
        async with script.client() as lab:
            assert (await lab.fetch()).writings[0].text == "Hello"
            await lab.submit(3, b"[]", lambda: seen.append(len(script.heads)))

    asyncio.run(talk())
    assert script.heads[0].startswith(f"GET /t1/getwritings/{TOKEN} ")
    assert "Accept-Encoding: gzip" in script.heads[0]
    assert "Cache-Control: no-cache" in script.heads[0]
    assert script.heads[1].startswith(f"POST /t1/submit/{TOKEN}/3 ")
    assert "Content-Type: application/json" in script.heads[1]
    assert (seen, script.connections) == ([1], 1)


@pytest.mark.parametrize("status", [200, 201, 202, 204])
def test_a_post_may_succeed_with_another_status(status):
    script = Script(reply(b"", status))

    async def submit():
        async with script.client() as lab:
            await lab.submit(0, b"[]", lambda: None)

    asyncio.run(submit())
    assert len(script.heads) == 1


def test_a_refused_connection_is_not_sending():
    async def submit(port):
        async with connect(Settings(f"http://127.0.0.1:{port}", TOKEN)) as lab:
            await lab.submit(0, b"[]", lambda: pytest.fail("nothing could be sent"))

    with socket.socket() as deaf, pytest.raises(RequestError, match="no connection") as caught:
        deaf.bind(("127.0.0.1", 0))
        asyncio.run(submit(deaf.getsockname()[1]))
    assert not caught.value.lasting


@pytest.mark.parametrize(
    ("sent", "outcome", "lasting"),
    [
        (b"", "connection lost", False),
        (b"not HTTP\r\n\r\n", "connection lost", False),
        (reply(b"[]" + b" " * 9)[:-3], "connection lost", False),
        (reply(b"<html>Sign in</html>"), "bad reply", False),
        (reply(gzip.compress(b"[]")[:-4], 200, "Content-Encoding: gzip"), "bad reply", False),
        (reply(ROUND, 200, "Content-Encoding: gzip"), "bad reply", False),
        (reply(b"", 204), "http 204", False),
        *((reply(b"[]", status), f"http {status}", False) for status in (408, 429, 500, 503)),
        *((reply(b"[]", status), f"http {status}", True) for status in (400, 401, 403, 404)),
        (reply(b'[{"targetSubject": "s", "number": 0}]'), "wrong protocol", True),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_what_waiting_can_fix(sent, outcome, lasting):
    failure = Script(sent).failure()
    assert (failure.outcome, failure.lasting) == (outcome, lasting)


def test_the_deadline_is_for_the_whole_request():
    trickle = [bytes([byte]) for byte in reply(ROUND)]
    assert Script(trickle).failure(timeout=0.2).outcome == "timeout"


def test_retry_after_in_either_spelling():
    def asked(value):
        return Script(reply(b"", 429, f"Retry-After: {value}")).failure().retry_after

    assert asked(120) == 120
    assert asked(formatdate(time.time() + 600, usegmt=True)) == pytest.approx(600, abs=30)
    assert asked("soon") == asked("nan") == 0


@pytest.mark.parametrize("status", [301, 302])
def test_redirects_are_never_followed(status):
    script = Script(reply(b"", status, "Location: /elsewhere"), reply(ROUND))
    failure = script.failure()
    assert "redirect to /elsewhere" in str(failure)
    assert (failure.lasting, len(script.heads)) == (True, 1)


def test_a_gzip_bomb_is_not_unpacked():
    script = Script(reply(gzip.compress(b" " * 40_000_000), 200, "Content-Encoding: gzip"))
    Script(reply(ROUND)).fetch()  # So that no import is counted.
    tracemalloc.start()
    failure = script.failure(max_reply=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (failure.outcome, failure.lasting) == ("reply too large", True)
    assert peak < 10_000_000


@pytest.mark.parametrize(
    "echo",
    [
        TOKEN,
        quote(TOKEN, safe=""),
        quote(quote(TOKEN, safe=""), safe=""),
        TOKEN.replace("+", " "),
        TOKEN.replace("+", "\\u002B"),
        TOKEN.replace("+", "&#43;"),
        TOKEN.lower()[:31],
        "." * 185 + TOKEN,
    ],
    ids=range(8),
)
def test_an_echoed_token_reaches_no_message_traceback_or_log(echo, caplog):
    caplog.set_level(logging.DEBUG)
    for sent in (
        reply(f"no such team: {echo}".encode(), 403),
        reply(f"no such team: {echo}".encode("utf-16"), 403),
        reply(b"", 302, f"Location: /login?next={echo}"),
        f"HTTP/9 {echo}\r\n\r\n".encode(),
    ):
        shown = "".join(traceback.format_exception(Script(sent).failure())) + caplog.text
        shown = shown.replace("\0", "")
        assert "zq7invented" not in shown.lower()
        assert "fortests4" not in shown.lower()


def test_a_token_echoed_in_a_writing_is_masked():
    served = Script(reply(ROUND.replace(b"Hello", f"Hi {TOKEN}".encode()))).fetch()
    assert served.writings[0].text == "Hi <token>"


def test_no_proxy_sees_a_plain_request(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert Script(reply(ROUND)).fetch().number == 0


def test_an_https_proxy_gets_only_a_connect_which_is_not_sending(monkeypatch):
    proxy = Script(reply(b"", 502))

    async def submit():
        async with await asyncio.start_server(proxy.handle, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{port}")
            monkeypatch.setenv("no_proxy", "")
            async with connect(Settings("https://lab.invalid/t1", TOKEN)) as lab:
                await lab.submit(0, b"[]", lambda: pytest.fail("nothing could be sent"))

    with pytest.raises(RequestError, match="no connection"):
        asyncio.run(submit())
    [head] = proxy.heads
    assert head.startswith("CONNECT lab.invalid:443 ")
    assert TOKEN not in head


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_certificates_are_verified(tmp_path, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
        " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    script = Script(reply(ROUND), tls=tls)
    failure = script.failure()
    assert (failure.outcome, failure.lasting, script.heads) == ("tls failed", True, [])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="SSL_CERT_FILE"):
        script.fetch()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    assert script.fetch().number == 0


@pytest.mark.parametrize(
    "server",
    [
        "lab.invalid/t1",
        "ftp://lab.invalid",
        "https://",
        "https://lab.invalid:port",
        "https://lab..invalid",
        "https://me:secret@lab.invalid",
        "https://:secret@lab.invalid",
        "https://lab.invalid/t1#part",
        "https://lab.invalid/t1/getwritings",
        f"https://lab.invalid/t1/{TOKEN}",
        f"https://lab.invalid/t1?token={TOKEN[:9]}",
    ],
)
def test_a_bad_address_is_refused_without_being_quoted(server):
    with pytest.raises(InputError, match="--server") as caught:
        Settings(server, TOKEN)
    assert "lab.invalid" not in str(caught.value)


def test_one_address_has_one_spelling_and_the_token_has_no_repr():
    settings = Settings(" HTTPS://Lab.invalid:443/T1/ ", TOKEN + "\r\n")
    assert (settings.server, settings.token) == ("https://lab.invalid/T1", TOKEN)
    assert TOKEN not in repr(settings)
