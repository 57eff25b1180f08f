"""How to reach the lab, how long to wait for it, and how to keep the token secret."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from erisk_client.errors import InputError
from erisk_client.lab.protocols import Protocol
from erisk_client.retry import Retries

MASK = "<token>"
SHORTEST_TOKEN = 16
"""A shorter one is a rehearsal's, and can be an ordinary word that must stay in people's posts."""

_FRAGMENT = 12  # Characters in a row that are taken for a token that was cut short.
_LOGGERS = ("httpx", "httpcore.http11", "httpcore.proxy")
_EXAMPLE = "such as https://erisk.irlab.org/challenge-t2"


@dataclass
class Settings:
    """Times are in seconds. `Environment` has checked the numbers."""

    server: str
    token: str = field(repr=False)
    protocol: Protocol = Protocol.DISCUSSIONS
    timeout: float = 900
    retry_wait: float = Retries.first
    retry_max_wait: float = Retries.longest
    patience: float = Retries.patience
    max_reply: float = 256
    """In megabytes, unpacked."""
    parallel_posts: bool = False
    settle: float | None = None
    """How long a POST in doubt may still be filed. None: as the server states, or `timeout`."""

    def __post_init__(self) -> None:
        self.protocol = Protocol(self.protocol)
        self.token = self.token.strip()
        if not re.fullmatch(r"[!-~]+", self.token):
            raise InputError("ERISK_TOKEN is empty, or holds a space or a non-ASCII character")
        self.server = _base(self.server.strip(), self.token)

    @property
    def encrypted(self) -> bool:
        return self.server.startswith("https:")

    @property
    def exposed(self) -> bool:
        """Whether the token and the posts would cross a network as plain text."""
        return not self.encrypted and not self.local

    @property
    def local(self) -> bool:
        return bool(re.fullmatch(r"localhost|::1|127[.\d]+", urlsplit(self.server).hostname or ""))


def _base(server: str, token: str) -> str:
    """The address in one spelling. It is never quoted back, since it may hold the token."""
    try:
        url = urlsplit(server)
        named = (url.hostname or "").encode("idna")
        valid = url.scheme in ("http", "https") and bool(named) and url.port != 0
    except ValueError:
        valid = False
    if not valid or not server.isprintable() or " " in server:
        raise InputError(f"--server (ERISK_SERVER) must be an http or https address, {_EXAMPLE}")
    endpoint = re.search(r"/(getwritings|getdiscussions|submit)(/|$)", url.path)
    holds_token = len(token) >= SHORTEST_TOKEN and token in unquote(server)
    if endpoint or holds_token or url.query or url.fragment or "@" in url.netloc:
        raise InputError(
            "--server (ERISK_SERVER) must be the task's base alone, with no endpoint, token,"
            f" password or query, {_EXAMPLE}"
        )
    host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
    return f"{url.scheme}://{host}{url.path.rstrip('/')}"


class Secret:
    """Keeps the token out of all that is shown or stored, however a server spells it."""

    def __init__(self, token: str) -> None:
        self.in_path = quote(token, safe="+=")
        # Letters and digits survive any escaping; what lies between them, such as "+", may not.
        words = re.findall(r"[A-Za-z0-9]+", token) or [re.escape(token)]
        fragments = []
        for word in words:
            for start in range(len(word) - _FRAGMENT + 1):
                fragments.append(word[start : start + _FRAGMENT])
        whole = ".{1,8}?".join(words)
        if len(token) < _FRAGMENT:
            whole = rf"(?<![a-z])(?:{whole})(?![a-z])"
        spellings = [whole, *(rf"{fragment}[\w+%]*" for fragment in fragments)]
        self._pattern = re.compile("|".join(spellings), re.IGNORECASE)
        echoes = set()
        if len(token) >= SHORTEST_TOKEN:
            echoes = {token, quote(token, safe=""), token.replace("+", " ")}
        self._echoes = [echo.encode() for echo in echoes]

    def hide(self, message: str) -> str:
        # UTF-16 that is read as UTF-8 has a NUL beside each letter.
        return self._pattern.sub(MASK, message.replace("\0", ""))

    def hide_in_round(self, body: bytes) -> bytes:
        for echo in self._echoes:
            body = body.replace(echo, MASK.encode())
        return body

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.hide(record.getMessage()), ()
        return True

    @contextmanager
    def hidden_from_logs(self) -> Iterator[None]:
        """httpx logs each address, and httpcore each reply's headers."""
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self)
        try:
            yield
        finally:
            for name in _LOGGERS:
                logging.getLogger(name).removeFilter(self)
