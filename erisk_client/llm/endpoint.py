"""An OpenAI-compatible chat endpoint. No error that leaves this module holds the key or a post.

The lab's agreements restrict passing posts on. So the address comes only from the environment,
never from a model folder, and one on the public internet must be allowed by name.
"""

import asyncio
import ipaddress
import json
import os
import re
import socket
from typing import Any, NamedTuple

import httpx

from erisk_client.errors import InputError, NeedsPersonError, TryAgainError
from erisk_client.llm.replies import Json, UnusableReplyError, find
from erisk_client.retry import retry_after_seconds

ALLOWED_HOSTS = "ERISK_LLM_ALLOW_HOST"
MAX_REPLY_BYTES = 4 << 20

_BUSY = (408, 409, 425, 429, 503, 529)
_REJECTED = (400, 413, 422)
_LONGEST_REASON = 300
# Not "exceeded your current quota", which Gemini also says of a limit for each minute.
_NO_CREDIT = re.compile(r"insufficient[ _](?:quota|credit|balance)|credit balance|budget_exceeded")
_FILTERED = re.compile(r"content_filter|content_policy|moderation|flagged|data_inspection_failed")
_ESCAPE_OR_NOT_ASCII = re.compile(r"\\+(?:U\w{8}|u\w{4}|x\w\w|[nrt])|[^ -~]")


class RejectedError(UnusableReplyError):
    """No model has read the prompt, so another setting of the server may well change that."""


class FaultError(TryAgainError):
    """A failure that may be the server's, or may come of this one prompt."""

    def __init__(self, cause: str, reason: str = "", after: float | None = None) -> None:
        super().__init__(described(cause, reason), after)
        self.cause = cause
        self.reason = reason


class Variables(NamedTuple):
    """The names of an endpoint's environment variables."""

    address: str
    key: str

    @classmethod
    def of(cls, endpoint: str | None) -> "Variables":
        if endpoint is not None and not re.fullmatch(r"\w+", endpoint, re.ASCII):
            raise ValueError('endpoint is a name, such as "BIG" for OPENAI_BASE_URL_BIG')
        ending = f"_{endpoint.upper()}" if endpoint else ""
        return cls(f"OPENAI_BASE_URL{ending}", f"OPENAI_API_KEY{ending}")


class Endpoint:
    def __init__(self, name: str | None, timeout: float) -> None:
        """Reads and checks the environment, and sends nothing."""
        self.variables = Variables.of(name)
        address = _address(self.variables)
        is_private = _check_host(address, self.variables.address)
        self._key = os.environ.get(self.variables.key, "").strip()
        if not self._key.isascii() or not self._key.isprintable():
            raise InputError(f"{self.variables.key} holds a character that no key has")
        authorization = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._timeout = timeout
        self._client = httpx.AsyncClient(
            base_url=address,
            headers={"Content-Type": "application/json", **authorization},
            timeout=None,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            verify=httpx.create_ssl_context(),
            # A proxy from the environment would carry posts out of the private network.
            trust_env=not is_private,
        )

    async def models(self) -> list[Json]:
        """The models that the server says it has. Some servers do not say."""
        try:
            response, body = await self._call("GET", "models")
        except (FaultError, UnusableReplyError):
            return []
        if response.status_code in _BUSY:
            raise TryAgainError(f"http {response.status_code} from the LLM", _pause(response))
        listed = find(body, "data")
        if not isinstance(listed, list):
            return []
        return [model for model in listed if isinstance(find(model, "id"), str)]

    async def complete(self, request: Json) -> Json:
        """A chat completion that has at least one choice."""
        response, body = await self._call("POST", "chat/completions", json.dumps(request))
        choice = find(body, "choices", 0)
        if response.status_code == 200 and isinstance(choice, dict):
            if choice.get("finish_reason") == "error" or choice.get("error"):
                raise self._failure(response, choice.get("error") or "no reason", request)
            return dict(body)
        # Gemini puts its error in a list.
        error = find(body, "error") or find(body, 0, "error")
        if response.status_code == 200 and not error:
            raise FaultError("no chat completion", f"check {self.variables.address}")
        raise self._failure(response, error or body, request)

    async def _call(self, method: str, path: str, content: str = "") -> tuple[httpx.Response, Any]:
        """The response with its JSON, or else its text."""
        body = bytearray()
        try:
            # httpx's own timeouts are for each read, which a trickling reply never reaches.
            async with (
                asyncio.timeout(self._timeout),
                self._client.stream(method, path, content=content) as response,
            ):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise RejectedError("too long")
        except TimeoutError:
            raise FaultError(f"no reply in {self._timeout:g} s") from None
        except (httpx.ConnectError, httpx.ProxyError) as error:
            raise TryAgainError(
                f"the LLM at {self.variables.address} cannot be reached: {type(error).__name__}"
            ) from None
        except httpx.RequestError:
            raise FaultError("a lost connection") from None
        try:
            return response, json.loads(body)
        except (ValueError, RecursionError):
            return response, body.decode(errors="replace")

    def _failure(self, response: httpx.Response, error: Any, request: Json) -> Exception:
        """Servers quote the key and the prompt in their errors, so neither is believed or shown."""
        private = " ".join([self._key, *(each["content"] for each in request["messages"])]).lower()
        message = _message_of(error)
        said = f"{find(error, 'type')} {find(error, 'code')} {message}".lower()
        reason = _without(private, message)

        def says(pattern: re.Pattern[str]) -> bool:
            return any(words not in private for words in pattern.findall(said))

        status = response.status_code
        if status == 200 and find(error, "code") in (402, *_BUSY):
            status = error["code"]  # A gateway had sent its 200 before the provider failed.
        cause = "an error" if status == 200 else f"http {status}"
        if status == 402 or says(_NO_CREDIT):
            return NeedsPersonError(f"the credit is used up: {described(cause, reason)}")
        if status in _BUSY:
            return TryAgainError(described(cause, reason), _pause(response))
        if status in (200, 403, *_REJECTED) and says(_FILTERED):
            return RejectedError("content filter", reason)
        if status in _REJECTED:
            return RejectedError(cause, reason)
        if status in (200, 403, 424) or status >= 500:
            return FaultError(cause, reason, _pause(response))
        address, key = self.variables
        hints = {401: key, 404: f"the model's name, and that {address} ends as in /v1"}
        return NeedsPersonError(f"{described(cause, reason)}; check {hints.get(status, address)}")


def described(cause: str, reason: str) -> str:
    return f"{cause} from the LLM ({reason})" if reason else f"{cause} from the LLM"


def _pause(response: httpx.Response) -> float:
    return retry_after_seconds(response.headers.get("Retry-After", ""))


def _message_of(error: Any) -> str:
    """The words of an error, in the shapes that OpenAI, Ollama, vLLM and FastAPI give it."""
    if isinstance(error, str):
        return "" if error.lstrip().startswith("<") else error  # A proxy's page tells nothing.
    if problem := find(error, "detail", 0, "msg"):
        return f"{find(error, 'detail', 0, 'loc', -1)}: {problem}"
    # OpenRouter's own message is only "Provider returned error".
    pieces = [find(error, "message") or find(error, "detail"), find(error, "metadata", "raw")]
    return ": ".join(piece for piece in pieces if isinstance(piece, str))


def _without(private: str, message: str) -> str:
    """The start of a message, less each word that is anywhere in `private`, whole or cut short."""

    def hide(word: re.Match[str]) -> str:
        return "…" if word[0].lower() in private else word[0]

    plain = _ESCAPE_OR_NOT_ASCII.sub(" ", message[: 10 * _LONGEST_REASON])
    hidden = re.sub(r"\w+", hide, plain)
    return " ".join(re.sub(r"…(?:\W*…)+", "…", hidden).split())[:_LONGEST_REASON]


def _address(variables: Variables) -> httpx.URL:
    example = "such as http://127.0.0.1:8000/v1"
    given = os.environ.get(variables.address, "").strip()
    if not given:
        raise InputError(f"an LLM needs {variables.address} in the environment, {example}")
    try:
        address = httpx.URL(given.rstrip("/").removesuffix("/chat/completions"))
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise InputError(f"{variables.address} is no address {example}")
    if address.userinfo or address.query:  # httpx logs addresses.
        raise InputError(f"{variables.address} must hold no password or query; use {variables.key}")
    return address


def _check_host(address: httpx.URL, variable: str) -> bool:
    """Refuses a public host that is not allowed. Returns whether all its addresses are private."""
    host = address.host
    is_allowed = host in os.environ.get(ALLOWED_HOSTS, "").lower().replace(",", " ").split()
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        if not any(ipaddress.ip_address(place[0]).is_global for *_, place in found):
            return True
    except (OSError, UnicodeError):
        if not is_allowed:  # If it is, perhaps only a proxy can look it up.
            raise TryAgainError(f"{variable}: the host {host} cannot be found") from None
    if not is_allowed:
        raise InputError(
            f"{host} is outside your network, and would be sent people's posts. "
            f"If your agreement with the lab permits that, set {ALLOWED_HOSTS}={host}"
        )
    if address.scheme != "https":
        raise InputError(f"{variable} must start with https:// for a host outside your network")
    return False
