"""The one module that talks HTTP. What leaves it holds no token and no foreign exception."""

import asyncio
import socket
import ssl
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx

from erisk_client.errors import InputError
from erisk_client.lab import wire
from erisk_client.lab.protocols import RUNS_HEADER, SETTLE_HEADER
from erisk_client.lab.settings import Secret, Settings
from erisk_client.retry import retry_after_seconds

SEE_DOCS = "See docs/resuming.md"

_CONNECT_SECONDS = 60
_EXCERPT = 200


@dataclass(eq=False, repr=False)
class RequestError(Exception):
    """A request that did not get the lab's proper reply."""

    outcome: str
    detail: str = ""
    status: int = 0
    lasting: bool = False
    """Waiting will not fix it, unless the address has worked before: see `Poller`."""
    retry_after: float = 0
    unreadable: bytes | None = None
    """The body of a 200 that is not a round. It may hold posts."""
    in_a_row: int = 1
    """How often this request has now failed, as counted by whoever repeats it."""

    def __post_init__(self) -> None:
        self.args = (f"{self.outcome} ({self.detail})" if self.detail else self.outcome,)

    @property
    def refused(self) -> bool:
        """The server read the request and said no."""
        return 400 <= self.status < 500 and not self.turned_away

    @property
    def turned_away(self) -> bool:
        """The server asked us to come back later, so it very likely filed nothing."""
        return self.status in (408, 429, 503)


def next_step(failure: RequestError, settings: Settings) -> str:
    """Say what a person should do about a failure that waiting will not fix."""
    if failure.status in (401, 403):
        return "Check ERISK_TOKEN, and that the task is open to your team"
    if failure.status in (404, 405):
        other = settings.protocol.other
        return f"Check --server and ERISK_TOKEN, and whether the task needs --protocol {other}"
    if failure.outcome == "tls failed":
        return "Check --server; SSL_CERT_FILE names a private authority's certificate"
    if 300 <= failure.status < 400:
        return "Check --server; if the task has moved, --same-campaign takes the new address"
    return SEE_DOCS


@asynccontextmanager
async def connect(settings: Settings, *, runs: int | None = None) -> AsyncIterator["Client"]:
    """A client on one kept-alive connection."""
    secret = Secret(settings.token)
    async with _http_client(settings) as http:
        with secret.hidden_from_logs():
            yield Client(http, settings, secret, runs)


def _http_client(settings: Settings) -> httpx.AsyncClient:
    try:
        if settings.encrypted:
            authorities = httpx.create_ssl_context()
        else:  # Loading them takes a while, and plain HTTP needs none.
            authorities = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return httpx.AsyncClient(
            headers={
                "Accept": "application/json, */*",
                "Accept-Encoding": "gzip",
                "Cache-Control": "no-cache",
                "Pragma": "no-cache",
                "User-Agent": "erisk-client",
            },
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            # Servers often drop an idle connection at 5 s; a POST racing that would be in doubt.
            limits=httpx.Limits(keepalive_expiry=4),
            follow_redirects=False,
            verify=authorities,
            # A proxy only tunnels HTTPS, but would read the token in a plain request.
            trust_env=settings.encrypted and not settings.local,
        )
    except OSError as error:
        raise InputError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be read: {error}") from None
    except (ValueError, ImportError, httpx.InvalidURL):
        raise InputError(
            "HTTPS_PROXY and ALL_PROXY must be http:// or https:// addresses"
        ) from None


@dataclass(repr=False)
class Client:
    _http: httpx.AsyncClient
    _settings: Settings
    _secret: Secret
    _runs: int | None
    stated_settle: float | None = None
    """The settling time that the server has stated, as the practice server does."""

    async def fetch(self) -> wire.Round | None:
        protocol = self._settings.protocol
        headers = {RUNS_HEADER: str(self._runs)} if self._runs else {}
        path = f"{protocol.endpoint}/{self._secret.in_path}"
        response, body = await self._request("GET", path, headers=headers)
        self._heed_practice_server(response.headers)
        body = self._secret.hide_in_round(body)
        try:
            return wire.decode_round(body, protocol)
        except wire.OtherProtocolError:
            advice = f"the server sends {protocol.other}: use --protocol {protocol.other}"
            raise RequestError("wrong protocol", advice, lasting=True) from None
        except wire.NotARoundError:
            # No excerpt: a damaged reply may hold posts.
            detail = f"{len(body)} bytes that are not a round"
            raise RequestError("bad reply", detail, unreadable=body) from None

    def _heed_practice_server(self, headers: httpx.Headers) -> None:
        if SETTLE_HEADER in headers:
            self.stated_settle = retry_after_seconds(headers[SETTLE_HEADER])
        expected = headers.get(RUNS_HEADER, "")
        if self._runs and expected.isdecimal() and expected != str(self._runs):
            detail = (
                f"the server expects {expected[:_EXCERPT]} runs, and the models have {self._runs}:"
                " start `erisk serve` without --runs, and use a new token"
            )
            raise RequestError("wrong number of runs", detail, lasting=True)

    async def submit(self, run: int, answer: bytes, before_sending: Callable[[], None]) -> str:
        """POST once, and return the reply's shape.

        `before_sending` is called when connected, before the first byte leaves.
        """

        async def trace(event: str, info: dict[str, Any]) -> None:
            # A proxy's CONNECT passes here too.
            if event.endswith("send_request_headers.started") and info["request"].method == b"POST":
                before_sending()

        response, body = await self._request(
            "POST",
            f"submit/{self._secret.in_path}/{run}",
            content=answer,
            headers={"Content-Type": "application/json"},
            extensions={"trace": trace},
        )
        return wire.shape_of(response.status_code, body)

    async def _request(
        self, method: str, path: str, **options: Any
    ) -> tuple[httpx.Response, bytes]:
        address = f"{self._settings.server}/{path}"
        try:
            # httpx's own time-outs are for each read, which a trickle never trips.
            async with (
                asyncio.timeout(self._settings.timeout),
                self._http.stream(method, address, **options) as response,
            ):
                _acknowledge_headers(response)
                if response.status_code == 200 or (method == "POST" and response.is_success):
                    return response, await self._read(response)
                failure = await self._status_failure(response)
        except (TimeoutError, httpx.TimeoutException):
            failure = RequestError("timeout")
        except (httpx.ConnectError, httpx.ProxyError) as error:
            detail = self._excerpt(str(error))
            tls = "[SSL" in detail and "EOF" not in detail
            failure = RequestError("tls failed" if tls else "no connection", detail, lasting=tls)
        except zlib.error:
            failure = RequestError("bad reply", "damaged gzip")
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            # Not its message, which can quote the reply.
            failure = RequestError("connection lost", type(error).__name__)
        # Raised out here, so that its context holds no httpx error, and so no address.
        raise failure

    async def _read(self, response: httpx.Response) -> bytes:
        """The body, unpacked no further than the limit."""
        limit = int(self._settings.max_reply * 1e6)
        packed = "gzip" in response.headers.get("Content-Encoding", "").lower()
        inflater = zlib.decompressobj(wbits=31)
        body = bytearray()
        async with aclosing(response.aiter_raw()) as chunks:  # type: ignore[type-var]
            async for chunk in chunks:
                if packed:
                    chunk = inflater.decompress(chunk, limit + 1 - len(body))
                body += chunk
                if len(body) > limit:
                    advice = f"over {self._settings.max_reply:g} MB; --max-reply raises the limit"
                    raise RequestError("reply too large", advice, lasting=True)
        if packed and body and not inflater.eof:
            raise zlib.error
        return bytes(body)

    async def _status_failure(self, response: httpx.Response) -> RequestError:
        status, body, said = response.status_code, await self._read(response), ""
        if response.is_redirect:
            said = f"not following a redirect to {response.headers.get('Location', 'nowhere')}"
        elif response.is_client_error and not body.lstrip().startswith((b"<", b"[")):
            said = body[: 20 * _EXCERPT].decode(errors="replace")
        failure = RequestError(f"http {status}", self._excerpt(said), status)
        failure.lasting = response.is_redirect or failure.refused
        failure.retry_after = retry_after_seconds(response.headers.get("Retry-After", ""))
        return failure

    def _excerpt(self, text: str) -> str:
        return " ".join(self._secret.hide(text).split())[:_EXCERPT]


def _acknowledge_headers(response: httpx.Response) -> None:
    """Many servers hold the body until TCP acknowledges the headers, which Linux delays 40 ms."""
    if hasattr(socket, "TCP_QUICKACK"):
        connection = response.extensions["network_stream"].get_extra_info("socket")
        with suppress(OSError):  # The server has hung up already.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
