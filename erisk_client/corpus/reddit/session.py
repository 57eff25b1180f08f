"""The only module that talks to Reddit: application-only OAuth, its rate limit, and retries."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import requests

from erisk_client.errors import InputError, NeedsPersonError, TryAgainError
from erisk_client.formats.json_values import parse_json
from erisk_client.retry import retry_after_seconds
from erisk_client.terminal import note

API_URL = "https://oauth.reddit.com"
AUTH_URL = "https://www.reddit.com"
_SPACING = 60 / 100  # The free tier allows 100 requests a minute.
_ATTEMPTS = 6
_TIMEOUT = 60
_LONGEST_WAIT = 900


@dataclass(frozen=True, repr=False)
class Credentials:
    client_id: str
    client_secret: str
    user_agent: str

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Credentials":
        names = ("REDDIT_CLIENT_ID", "REDDIT_CLIENT_SECRET", "REDDIT_USER_AGENT")
        values = {name: environment.get(name, "").strip() for name in names}
        if missing := [name for name, value in values.items() if not value]:
            raise InputError(f"set {', '.join(missing)} in the environment, for your Reddit app")
        for name, value in values.items():
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"{name} must be one line of plain ASCII")
        return cls(*values.values())


class Session:
    def __init__(
        self,
        credentials: Credentials,
        api_url: str,
        auth_url: str,
        sleep: Callable[[float], None] = time.sleep,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.api_url, self._auth_url = _checked(api_url), _checked(auth_url)
        self._credentials = credentials
        self._sleep, self._clock = sleep, clock
        self._http = requests.Session()
        self._http.headers["User-Agent"] = credentials.user_agent
        self._token = ""
        self._token_ends = self._next_request = float("-inf")

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, query: Mapping[str, str | int]) -> Any:
        """The reply, or None if what was asked for is deleted, suspended or private."""
        for _ in range(2):
            if self._clock() >= self._token_ends:
                self._sign_in()
            params = {**query, "raw_json": 1}
            response = self._send("GET", self.api_url + path, params=params, auth=self._bearer)
            if response.status_code != 401:
                break
            self._token_ends = float("-inf")
        status, body = response.status_code, _json(response)
        if status == 200 and body is not None:
            return body
        # A refusal of one account comes as JSON. A page of HTML means that we are the ones
        # refused, and taking that for a private account would empty the corpus in silence.
        if status in (302, 404) or (status in (403, 451) and body is not None):
            return None
        raise NeedsPersonError(
            f"Reddit answered HTTP {status} with no data; check that your app is approved "
            "and that REDDIT_USER_AGENT describes it"
        )

    def _sign_in(self) -> None:
        response = self._send(
            "POST",
            self._auth_url + "/api/v1/access_token",
            data={"grant_type": "client_credentials"},
            auth=(self._credentials.client_id, self._credentials.client_secret),
        )
        match _json(response):
            case {"access_token": str(token), "expires_in": int(seconds)} if token.isprintable():
                self._token, self._token_ends = token, self._clock() + seconds - 60
            case _:
                raise NeedsPersonError(
                    f"Reddit gave no access token (HTTP {response.status_code}); "
                    "check REDDIT_CLIENT_ID and REDDIT_CLIENT_SECRET"
                )

    def _bearer(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # As `auth` and not as a header, which an entry in ~/.netrc would replace.
        request.headers["Authorization"] = f"bearer {self._token}"
        return request

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        for attempt in range(_ATTEMPTS):
            self._sleep(min(max(self._next_request - self._clock(), 0), _LONGEST_WAIT))
            try:
                response = self._http.request(
                    method, url, timeout=_TIMEOUT, allow_redirects=False, **options
                )
            except requests.RequestException as error:
                # Its message holds the address, and so perhaps a person's name.
                failure, pause = type(error).__name__, 2.0**attempt
            else:
                signed_in = method == "POST" and response.ok
                pause = 0 if signed_in else _pause_after(response)
                if response.status_code != 429 and response.status_code < 500:
                    self._next_request = self._clock() + pause
                    return response
                failure, pause = f"HTTP {response.status_code}", max(pause, 2.0**attempt)
            self._next_request = self._clock() + pause
            if attempt + 1 < _ATTEMPTS:
                note(f"Reddit did not answer ({failure}); trying again in {pause:.0f} s")
        raise TryAgainError(f"Reddit did not answer ({failure}); the same command resumes")


def _pause_after(response: requests.Response) -> float:
    """Spread the requests that are left over the time until the allowance is renewed."""

    def header(name: str) -> float | None:
        value = response.headers.get(name, "")
        return float(value) if value.replace(".", "", 1).isdecimal() else None

    reset, remaining = header("X-Ratelimit-Reset"), header("X-Ratelimit-Remaining")
    if response.status_code == 429:
        return retry_after_seconds(response.headers.get("Retry-After", "")) or reset or 60
    if reset is None or remaining is None:
        return _SPACING
    return reset / remaining if remaining >= 1 else reset + 1


def _json(response: requests.Response) -> Any:
    try:
        return parse_json(response.content)
    except ValueError:
        return None


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        local = parts.scheme == "http" and parts.hostname in ("127.0.0.1", "::1", "localhost")
        if local or (parts.scheme == "https" and parts.hostname):
            return url.rstrip("/")
    except ValueError:
        pass
    raise InputError(f"{url}: credentials go only to https addresses, or to this machine")
