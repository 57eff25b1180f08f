"""An OpenAI-compatible chat endpoint. What leaves this module holds neither the key nor a post.

The lab's agreements restrict passing posts on. So the address comes only from the environment,
never from a model folder, and one on the public internet must be allowed by name.
"""

import asyncio
import ipaddress
import json
import os
import socket
from typing import Any

import httpx

from erisk_client.errors import InputError, NeedsPersonError, TryAgainError
from erisk_client.retry import retry_after_seconds

ADDRESS, KEY, ALLOWED_HOST = "OPENAI_BASE_URL", "OPENAI_API_KEY", "ERISK_LLM_ALLOW_HOST"
MAX_REPLY_BYTES = 4 << 20

_PASSING = (408, 409, 425, 429)
_ABOUT_THE_PROMPT = (400, 413, 422)  # Such as a content filter, or too many tokens.
_HINTS = {401: KEY, 403: KEY, 404: f"the model's name, and that {ADDRESS} ends as in /v1"}


class UnusableReplyError(Exception):
    """The endpoint gave no score for this one subject. The message is a few fixed words."""


class InternalServerError(TryAgainError):
    """HTTP 500, which may be about the server or about one prompt."""


class RejectedError(UnusableReplyError):
    """No model has answered, so another setting of the server may well change that."""


class Endpoint:
    def __init__(self, timeout: float) -> None:
        """Reads and checks the environment, and sends nothing."""
        address = _address()
        is_private = _is_private(address.host)
        if not is_private:
            _check_allowed(address)
        self._timeout = timeout
        self._client = httpx.AsyncClient(
            base_url=address,
            headers={"Content-Type": "application/json", **_authorization()},
            timeout=None,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            verify=httpx.create_ssl_context(),
            # A proxy from the environment would carry posts out of the private network.
            trust_env=not is_private,
        )

    async def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        """A chat completion that has at least one choice."""
        try:
            # httpx's own timeouts are for each read, which a trickling reply never reaches.
            async with asyncio.timeout(self._timeout):
                body = await self._post(json.dumps(request))
        except TimeoutError:
            raise TryAgainError(f"no reply from the LLM in {self._timeout:g} s") from None
        except httpx.RequestError as error:
            raise TryAgainError(f"the LLM cannot be reached: {type(error).__name__}") from None
        try:
            completion: dict[str, Any] = json.loads(body)
            is_completion = isinstance(completion["choices"][0], dict)
        except (ValueError, LookupError, TypeError, RecursionError):
            is_completion = False
        if not is_completion:
            raise TryAgainError(f"the reply is no chat completion; check {ADDRESS}")
        return completion

    async def _post(self, request: str) -> bytearray:
        body = bytearray()
        async with self._client.stream("POST", "chat/completions", content=request) as response:
            _check_status(response)
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise UnusableReplyError("too long")
        return body


def _check_status(response: httpx.Response) -> None:
    """An error's body is never read: servers quote the key and the prompt there."""
    status = response.status_code
    if status == 200:
        return
    if status in _PASSING or status >= 500:
        after = retry_after_seconds(response.headers.get("Retry-After", ""))
        fault = InternalServerError if status == 500 else TryAgainError
        raise fault(f"http {status} from the LLM", after=after or None)
    if status in _ABOUT_THE_PROMPT:
        raise RejectedError(f"http {status}")
    raise NeedsPersonError(f"http {status} from the LLM; check {_HINTS.get(status, ADDRESS)}")


def _address() -> httpx.URL:
    example = "such as http://127.0.0.1:8000/v1"
    given = os.environ.get(ADDRESS, "").strip()
    if not given:
        raise InputError(f"an llm scorer needs {ADDRESS} in the environment, {example}")
    try:
        address = httpx.URL(given.rstrip("/").removesuffix("/chat/completions"))
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise InputError(f"{ADDRESS} is no address {example}")
    if address.userinfo or address.query:  # httpx logs addresses.
        raise InputError(f"{ADDRESS} must hold no password and no query; put the key in {KEY}")
    return address


def _is_private(host: str) -> bool:
    """Whether every address of the host is this machine's, or on a private network."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        if _is_allowed(host):  # Perhaps only a proxy can look it up.
            return False
        raise TryAgainError(f"{ADDRESS}: the host {host} cannot be found") from None
    return not any(ipaddress.ip_address(place[0]).is_global for *_, place in found)


def _is_allowed(host: str) -> bool:
    return os.environ.get(ALLOWED_HOST, "").strip().lower() == host


def _check_allowed(address: httpx.URL) -> None:
    if not _is_allowed(address.host):
        raise InputError(
            f"{address.host} is outside your network, and would be sent people's posts. "
            f"If your agreement with the lab permits that, set {ALLOWED_HOST}={address.host}"
        )
    if address.scheme != "https":
        raise InputError(f"{ADDRESS} must start with https:// for a host outside your network")


def _authorization() -> dict[str, str]:
    key = os.environ.get(KEY, "").strip()
    if not key.isascii() or not key.isprintable():
        raise InputError(f"{KEY} holds a line break or another character that no key has")
    return {"Authorization": f"Bearer {key}"} if key else {}
