"""A corpus from Reddit by the recipe of Loyola et al. (2021), from dumps or from the API."""

import heapq
import hmac
import os
import re
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, urlencode, urlsplit
from xml.sax.saxutils import unescape

import msgspec
import requests
import zstandard
from msgspec import Meta, Struct

from erisk_client.cache import Cache
from erisk_client.data.corpus import Corpus, PackedHistory
from erisk_client.data.text import is_deleted
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError, NeedsPersonError, TryAgainError
from erisk_client.formats.json_values import parse_json
from erisk_client.formats.opening import MAX_LINE, files_in, kind_of, read_blocks
from erisk_client.retry import current_retries, retry, retry_after_seconds
from erisk_client.terminal import note, progress

_BOTS = {"automoderator", "loansbot", "goodbot_badbot", "b0trank"}
_BOT_SPEAKING = re.compile(
    r"\b(?:this is|i am|i['’]?m) (?:just |only )?an? (?:automated )?(?:ro)?bot\b"
    r"|\bthis action was performed automatically\b"
)

MENTION_TOKEN = "usermention"
_MENTION = re.compile(
    r"(?:https?://)?(?:\w{1,9}\.)?reddit\.com/u(?:ser)?/[\w\\-]+"
    r"|(?<![^\W_])(?:/?u|/user)\\?/[\w\\-]{3,}",
    re.IGNORECASE,
)

_KINDS = (".zst", ".jsonl", ".ndjson", ".json")
_PACKED_BLOCK = 2048  # So few bytes can unpack to 64 MB.
_WINDOW = 2**31  # Dumps are compressed with a longer window than zstd accepts by default.

API_URL = "https://oauth.reddit.com"
AUTH_URL = "https://www.reddit.com"
_SPACING = 60 / 100  # The free tier allows 100 requests a minute.
_TIMEOUT = 60
_LONGEST_WAIT = 900
_NO_ANSWER = "Reddit did not answer ({}); if stopped, the same command resumes"

_PAGE = 100
_LISTING = 1000  # Reddit ends every listing at about this many.


class Post(Struct, gc=False, omit_defaults=True):
    id: str
    author: str | None = None
    subreddit: str | None = None
    created_utc: Annotated[float, Meta(ge=0, lt=1e11)] = 0
    score: int | None = None
    title: str | None = None
    selftext: str | None = None
    body: str | None = None
    link_id: str | None = None
    """Of a comment: `t3_` and its submission's id."""

    @property
    def is_comment(self) -> bool:
        return self.body is not None

    @property
    def person(self) -> str:
        """Reddit's names ignore letter case."""
        return (self.author or "").lower()

    @property
    def community(self) -> str:
        return (self.subreddit or "").lower()

    @property
    def text(self) -> str:
        return self.body or self.selftext or ""

    @property
    def is_by_a_person(self) -> bool:
        if self.person in _BOTS or self.person in ("", "[deleted]", "[removed]"):
            return False
        text = self.text.lower()
        if "bot" not in text and "automatically" not in text:
            return True
        # Bots sign in superscript and italics: `^I ^am ^a ^bot`.
        return not _BOT_SPEAKING.search(re.sub(r"[\^*_()]", "", text))


@dataclass(frozen=True)
class Recipe:
    main: str
    general: tuple[str, ...]
    main_submissions: int = 1000
    general_submissions: int = 100
    min_writings: int = 31
    min_words: float = 15
    keep_main: bool = False


def subreddit_name(given: str) -> str:
    if match := re.fullmatch(r"(?:/?r/)?(\w{2,24})/?", given.strip(), re.ASCII):
        return match[1].lower()
    raise InputError(f"'{given}' is not the name of a subreddit")


def build_corpus(source: "Dumps | Crawl", recipe: Recipe) -> Corpus:
    """With no salt, one is drawn and forgotten, so that no one can test a name against it."""
    if recipe.main in recipe.general:
        raise InputError(f"r/{recipe.main} cannot be both the main subreddit and a general one")
    positives, controls = source.find_people(recipe)
    if not positives:
        raise InputError(f"found no one who wrote in r/{recipe.main}")
    if not controls:
        raise InputError(f"found no submissions in r/{', r/'.join(recipe.general)}")
    note(f"Found {len(positives)} people in r/{recipe.main} and {len(controls)} possible controls")

    packed: dict[str, bytearray] = defaultdict(bytearray)  # Millions of objects would not fit.
    for post in source.posts_by(positives | controls):
        if post.community == recipe.main:
            positives.add(post.person)
        packed[post.person] += msgspec.json.encode(post) + b"\n"

    key = os.environ.get("ERISK_REDDIT_SALT", "").encode() or secrets.token_bytes(32)
    histories, labels = {}, {}
    for person in list(packed):
        subject = "subject_" + hmac.new(key, person.encode(), "sha256").hexdigest()[:16]
        posts = msgspec.json.Decoder(Post).decode_lines(packed.pop(person))
        writings = _writings(subject, posts, recipe)
        words = sum(len(w.title.split()) + len(w.text.split()) for w in writings)
        if len(writings) >= recipe.min_writings and words >= recipe.min_words * len(writings):
            histories[subject] = PackedHistory(subject, writings)
            labels[subject] = int(person in positives)
    _report(Counter(labels.values()), len(positives | controls), recipe)
    return Corpus(histories, labels).subset(sorted(histories))


def _writings(subject: str, posts: list[Post], recipe: Recipe) -> list[Writing]:
    left_out = {"copypasta"} if recipe.keep_main else {"copypasta", recipe.main}
    distinct = {(post.created_utc, post.is_comment, post.id): post for post in posts}
    writings = []
    for _, post in sorted(distinct.items()):
        title, text = post.title or "", post.text
        removed = is_deleted(title) or is_deleted(text)
        if post.is_by_a_person and post.community not in left_out and not removed:
            date = datetime.fromtimestamp(post.created_utc, UTC).isoformat()
            writings.append(
                Writing(subject, _without_mentions(text), _without_mentions(title), date)
            )
    return writings


def _without_mentions(text: str) -> str:
    return _MENTION.sub(MENTION_TOKEN, text) if "/" in text else text


def _report(kept: Counter[int], found: int, recipe: Recipe) -> None:
    rule = f"{recipe.min_writings} writings of {recipe.min_words:g} words on average"
    if not recipe.keep_main:
        rule += f" outside r/{recipe.main}"
    if not kept[0] or not kept[1]:
        raise InputError(
            f"no {'control' if kept[1] else 'positive'} has {rule}; bring more of people's "
            "histories, or lower --min-writings and --min-words"
        )
    note(f"Kept {kept[1]} positives and {kept[0]} controls; {found - kept.total()} lacked {rule}")


class Dumps:
    def __init__(self, paths: Sequence[Path], skip_broken: bool = False) -> None:
        self._files = [file for path in paths for file in _files(path)]
        self._skip_broken = skip_broken

    def find_people(self, recipe: Recipe) -> tuple[set[str], set[str]]:
        """Those who wrote in the main subreddit's chosen threads, and candidate controls."""
        scores: dict[str, int] = {}
        times: dict[str, float] = {}
        writers: dict[str, set[str]] = defaultdict(set)
        newest: dict[str, list[tuple[float, str, str]]] = {name: [] for name in recipe.general}
        for post in self._posts("Finding people in"):
            community = post.community
            if community == recipe.main:
                thread = (post.link_id or "").removeprefix("t3_") if post.is_comment else post.id
                if post.is_by_a_person:
                    writers[thread].add(post.person)
                if not post.is_comment:
                    scores[thread], times[thread] = post.score or 0, post.created_utc
            elif community in newest and not post.is_comment and post.is_by_a_person:
                _keep_newest(newest[community], post, recipe.general_submissions)
        if writers and not times:
            raise InputError(f"the dumps have comments of r/{recipe.main} but not its submissions")
        chosen = heapq.nlargest(recipe.main_submissions, times, lambda id: (times[id], id))
        chosen += heapq.nlargest(recipe.main_submissions, scores, lambda id: (scores[id], id))
        positives = {person for thread in chosen for person in writers[thread]}
        return positives, {person for heap in newest.values() for _, _, person in heap}

    def posts_by(self, people: set[str]) -> Iterator[Post]:
        for post in self._posts("Gathering writings from"):
            if post.person in people:
                # Dumps keep Reddit's escaping of &, < and >.
                post.title = post.title and unescape(post.title)
                post.selftext = post.selftext and unescape(post.selftext)
                post.body = post.body and unescape(post.body)
                yield post

    def _posts(self, doing: str) -> Iterator[Post]:
        decode = msgspec.json.Decoder(Post, strict=False).decode
        for file in self._files:
            note(f"{doing} {file}")
            broken = 0
            for number, line in enumerate(_lines(file), 1):
                try:
                    yield decode(line)
                except (ValueError, RecursionError):
                    try:
                        if text := line.decode("utf-8-sig", "replace").strip("\0 \t\r"):
                            yield msgspec.convert(parse_json(text), Post, strict=False)
                    except ValueError as error:
                        broken += 1
                        if not self._skip_broken:
                            raise InputError(
                                f"{file}, line {number}: not a submission or comment "
                                f"({getattr(error, 'msg', error)}); --skip-broken passes over it"
                            ) from None
            if broken:
                note(f"{file}: passed over {broken} broken lines")


def _keep_newest(heap: list[tuple[float, str, str]], post: Post, count: int) -> None:
    entry = (post.created_utc, post.id, post.person)
    is_newer = len(heap) < count or entry > heap[0]
    if is_newer and entry not in heap:  # Dumps can overlap.
        heapq.heappush(heap, entry)
        if len(heap) > count:
            heapq.heappop(heap)


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        if not path.is_file() or kind_of(path) in (".bz2", ".xz", ".zip"):
            raise InputError(f"{path}: a dump is a file of JSON Lines: plain, .gz or .zst")
        return [path]
    files = [file for file in files_in(path) if kind_of(file) in _KINDS]
    if not files:
        raise InputError(f"{path}: no {', '.join(_KINDS)} files in this folder")
    return files


def _lines(file: Path) -> Iterator[bytes]:
    rest = bytearray()
    for block in _unpacked(file) if kind_of(file) == ".zst" else read_blocks(file, 1 << 20):
        *lines, tail = block.split(b"\n")
        if lines:
            lines[0] = bytes(rest) + lines[0]
            rest.clear()
            yield from lines
        rest += tail
        if len(rest) > MAX_LINE:
            raise InputError(f"{file}: a line is over {MAX_LINE:,} bytes")
    yield bytes(rest)


def _unpacked(path: Path) -> Iterator[bytes]:
    """Frame by frame, since zstd's file reader takes a download that was cut short as whole."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=_WINDOW)
    frame = decompressor.decompressobj()
    try:
        for block in read_blocks(path, _PACKED_BLOCK):
            while block:
                if frame.eof:
                    frame = decompressor.decompressobj()
                yield frame.decompress(block)
                block = frame.unused_data  # The start of the next frame, if one has ended.
    except zstandard.ZstdError as error:
        raise InputError(f"{path}: not a sound zstd file ({error})") from None
    if not frame.eof:
        raise InputError(f"{path}: the file is cut short; fetch it again")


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
        self.api_url, self._auth_url = _checked(api_url or API_URL), _checked(auth_url or AUTH_URL)
        self._client_id, self._client_secret, user_agent = _credentials()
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
        response = self._send(
            "POST",
            self._auth_url + "/api/v1/access_token",
            data={"grant_type": "client_credentials"},
            auth=(self._client_id, self._client_secret),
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


def _credentials() -> list[str]:
    names = ("REDDIT_CLIENT_ID", "REDDIT_CLIENT_SECRET", "REDDIT_USER_AGENT")
    values = {name: os.environ.get(name, "").strip() for name in names}
    if missing := [name for name, value in values.items() if not value]:
        raise InputError(f"set {', '.join(missing)} in the environment, for your Reddit app")
    for name, value in values.items():
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"{name} must be one line of plain ASCII")
    return list(values.values())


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


class _Page(Struct):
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
        # The compressor's result keeps its worst-case allocation; a copy does not.
        self._pages.keep(key, memoryview(zstandard.compress(msgspec.json.encode(page))).tobytes())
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
