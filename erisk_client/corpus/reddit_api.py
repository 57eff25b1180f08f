"""People and their posts from Reddit's API."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
import requests
import zstandard

from erisk_client.cache import Cache
from erisk_client.corpus.reddit import Post, Recipe
from erisk_client.data.corpus import compressed
from erisk_client.errors import InputError, NeedsPersonError, TryAgainError
from erisk_client.formats.json_values import parse_json
from erisk_client.retry import current_retries, retry, retry_after_seconds
from erisk_client.terminal import note, progress

_SAFE_URL = re.compile(r"https://[^/]|http://(127\.0\.0\.1|\[::1\]|localhost)(:\d+)?(/|$)")
_CREDENTIALS = ("REDDIT_CLIENT_ID", "REDDIT_CLIENT_SECRET", "REDDIT_USER_AGENT")
_SPACING = 60 / 100  # The free tier allows 100 requests a minute.
_TIMEOUT = 60
_LONGEST_WAIT = 900
_NO_ANSWER = "Reddit did not answer ({}); if stopped, the same command resumes"

_PAGE = 100
_LISTING = 1000  # Reddit ends every listing at about this many.


class Session:
    """Signs in with the credentials in the environment, and keeps to Reddit's rate limit."""

    def __init__(
        self,
        api_url: str | None,
        auth_url: str | None,
        sleep: Callable[[float], None] = time.sleep,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if bool(api_url) != bool(auth_url):
            raise InputError("give --api-url and --auth-url together")
        self.api_url = (api_url or "https://oauth.reddit.com").rstrip("/")
        self._auth_url = (auth_url or "https://www.reddit.com").rstrip("/")
        if not (_SAFE_URL.match(self.api_url) and _SAFE_URL.match(self._auth_url)):
            raise InputError("credentials go only to https addresses, or to this machine")
        given = {name: os.environ.get(name, "").strip() for name in _CREDENTIALS}
        if bad := [name for name, value in given.items() if not re.fullmatch("[ -~]+", value)]:
            raise InputError(f"set {', '.join(bad)} in the environment, as one line of plain ASCII")
        self._client_id, self._client_secret, user_agent = given.values()
        self._sleep, self._clock = sleep, clock
        self._http = requests.Session()
        self._http.headers["User-Agent"] = user_agent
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
        url, auth = self._auth_url + "/api/v1/access_token", (self._client_id, self._client_secret)
        response = self._send("POST", url, data={"grant_type": "client_credentials"}, auth=auth)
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
        return retry(
            lambda: self._send_once(method, url, **options),
            current_retries(),
            before_pause=lambda error, pause: note(f"{error}. Trying again in {pause:.0f} s"),
            sleep=self._sleep,
            clock=self._clock,
        )

    def _send_once(self, method: str, url: str, **options: Any) -> requests.Response:
        self._sleep(max(self._next_request - self._clock(), 0))
        try:
            response = self._http.request(
                method, url, timeout=_TIMEOUT, allow_redirects=False, **options
            )
        except requests.RequestException as error:
            # Its message holds the address, and so perhaps a person's name.
            raise TryAgainError(_NO_ANSWER.format(type(error).__name__)) from None
        signed_in = method == "POST" and response.ok
        pause = 0 if signed_in else min(_pause_after(response), _LONGEST_WAIT)
        if response.status_code == 429 or response.status_code >= 500:
            raise TryAgainError(_NO_ANSWER.format(f"HTTP {response.status_code}"), after=pause)
        self._next_request = self._clock() + pause
        return response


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


class _Page(msgspec.Struct):
    posts: list[Post] = []
    after: str | None = None
    folded: list[str] = []
    """Comments behind "load more comments"."""
    continued: list[str] = []
    """Comments whose replies are behind "continue this thread"."""
    gone: bool = False


class Crawl:
    """Each page is kept once fetched, so a crawl resumes by starting again."""

    def __init__(self, session: Session, pages: Cache) -> None:
        self._session = session
        self._pages = pages

    def find_people(self, recipe: Recipe) -> tuple[set[str], set[str]]:
        submissions = self._submissions(recipe.main, "new", recipe.main_submissions)
        submissions += self._submissions(recipe.main, "top", recipe.main_submissions)
        controls = set()
        for name in recipe.general:
            controls |= _people(self._submissions(name, "new", recipe.general_submissions))
        positives = _people(submissions)
        for thread in progress(sorted({p.id for p in submissions}), f"Reading r/{recipe.main}"):
            positives |= _people(self._comments(thread))
        return positives, controls

    def posts_by(self, people: set[str]) -> Iterator[Post]:
        gone = 0
        for person in progress(sorted(people), "Fetching histories"):
            path = f"/user/{quote(person, safe='')}"
            submitted = self._listing(f"{path}/submitted", _LISTING, sort="new")
            if submitted is None:
                gone += 1
                continue
            yield from submitted
            yield from self._listing(f"{path}/comments", _LISTING, sort="new") or ()
        if gone:
            note(f"{gone} accounts are deleted or suspended")

    def _submissions(self, subreddit: str, order: str, count: int) -> list[Post]:
        period = {"t": "all"} if order == "top" else {}
        posts = self._listing(f"/r/{subreddit}/{order}", count, **period)
        if posts is None:
            raise InputError(f"r/{subreddit} does not exist, or is private or banned")
        return posts

    def _listing(self, path: str, count: int, **query: str) -> list[Post] | None:
        page = self._page(path, limit=_PAGE, **query)
        if page.gone:
            return None
        posts = list(page.posts)
        while page.after and page.posts and len(posts) < count:
            page = self._page(path, limit=_PAGE, after=page.after, count=len(posts), **query)
            posts += page.posts
        return posts[:count]

    def _comments(self, submission: str) -> list[Post]:
        path = f"/comments/{quote(submission, safe='')}"
        pages = [self._page(path, limit=500)]
        unfolded: set[str] = set()
        followed: set[str] = set()
        for page in pages:  # Grows as it is read: a page can point to further pages.
            folded = [id for id in page.folded if id not in unfolded]
            unfolded.update(folded)
            for start in range(0, len(folded), _PAGE):
                children = ",".join(folded[start : start + _PAGE])
                query = {"api_type": "json", "link_id": f"t3_{submission}", "children": children}
                pages.append(self._page("/api/morechildren", **query))
            for comment in sorted(set(page.continued) - followed):
                followed.add(comment)
                pages.append(self._page(path, limit=500, comment=comment))
        return [post for page in pages for post in page.posts]

    def _page(self, path: str, **query: str | int) -> _Page:
        key = f"{self._session.api_url}{path}?{urlencode(query)}"
        if kept := self._pages.get(key):
            return msgspec.json.decode(zstandard.decompress(kept), type=_Page)
        reply = self._session.get(path, query)
        page = _Page(gone=reply is None)
        try:
            _collect(reply or [], page)
        except (msgspec.ValidationError, KeyError, TypeError):
            raise NeedsPersonError("Reddit's reply is not in the form that it documents") from None
        self._pages.keep(key, compressed(msgspec.json.encode(page)))
        return page


def _collect(thing: Any, page: _Page) -> None:
    """Add to the page every post in a reply, however deep in the tree of comments."""
    match thing:
        case list():
            for item in thing:
                _collect(item, page)
        case {"json": {"data": {"things": things}}}:
            _collect(things, page)
        case {"kind": "Listing", "data": data}:
            _collect(data["children"], page)
            page.after = data.get("after")
        case {"kind": "more", "data": {"children": [], "parent_id": parent}}:
            page.continued.append(parent.removeprefix("t1_"))
        case {"kind": "more", "data": data}:
            page.folded += data["children"]
        case {"kind": "t1" | "t3", "data": data}:
            page.posts.append(msgspec.convert(data, Post, strict=False))
            _collect(data.get("replies") or [], page)
        case _:
            raise TypeError


def _people(posts: list[Post]) -> set[str]:
    return {post.person for post in posts if post.is_by_a_person}
