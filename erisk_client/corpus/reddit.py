"""A corpus from Reddit by the recipe of Loyola et al. (2021), and Reddit's dumps."""

import heapq
import hmac
import os
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from xml.sax.saxutils import unescape

import msgspec
import zstandard
from msgspec import Meta, Struct

from erisk_client.data.corpus import Corpus, PackedHistory
from erisk_client.data.text import is_deleted
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.json_values import parse_json
from erisk_client.formats.opening import MAX_LINE, files_at, kind_of, read_blocks
from erisk_client.terminal import note

if TYPE_CHECKING:
    from erisk_client.corpus.reddit_api import Crawl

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
    if not positives or not controls:
        empty = ", r/".join(recipe.general) if positives else recipe.main
        raise InputError(f"found no submissions in r/{empty}")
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
    kept = Counter(labels.values())
    rule = f"{recipe.min_writings} writings of {recipe.min_words:g} words on average"
    rule += "" if recipe.keep_main else f" outside r/{recipe.main}"
    if len(kept) < 2:
        raise InputError(
            f"no {'control' if kept[1] else 'positive'} has {rule}; bring more of people's "
            "histories, or lower --min-writings and --min-words"
        )
    dropped = len(positives | controls) - len(labels)
    note(f"Kept {kept[1]} positives and {kept[0]} controls; {dropped} lacked {rule}")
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
            if "/" in title or "/" in text:
                title, text = _MENTION.sub(MENTION_TOKEN, title), _MENTION.sub(MENTION_TOKEN, text)
            writings.append(Writing(subject, text, title, date))
    return writings


class Dumps:
    def __init__(self, paths: Sequence[Path], skip_broken: bool = False) -> None:
        self._files = [file for path in paths for file in _files(path)]
        self._skip_broken = skip_broken

    def find_people(self, recipe: Recipe) -> tuple[set[str], set[str]]:
        """Those who wrote in the main subreddit's chosen threads, and candidate controls."""
        scores: dict[str, int] = {}
        times: dict[str, float] = {}
        writers: dict[str, set[str]] = defaultdict(set)
        newest: dict[str, set[tuple[float, str, str]]] = {name: set() for name in recipe.general}
        for post in self._posts("Finding people in"):
            community = post.community
            if community == recipe.main:
                thread = (post.link_id or "").removeprefix("t3_") if post.is_comment else post.id
                if post.is_by_a_person:
                    writers[thread].add(post.person)
                if not post.is_comment:
                    scores[thread], times[thread] = post.score or 0, post.created_utc
            elif community in newest and not post.is_comment and post.is_by_a_person:
                newest[community].add((post.created_utc, post.id, post.person))
                if len(newest[community]) > recipe.general_submissions:
                    newest[community].remove(min(newest[community]))
        chosen = heapq.nlargest(recipe.main_submissions, times, lambda id: (times[id], id))
        chosen += heapq.nlargest(recipe.main_submissions, scores, lambda id: (scores[id], id))
        positives = {person for thread in chosen for person in writers[thread]}
        return positives, {person for posts in newest.values() for _, _, person in posts}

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


def _files(path: Path) -> list[Path]:
    """A file that is named itself may have no extension, as one that zstd has unpacked."""
    files = [file for file in files_at(path) if file == path or kind_of(file) in _KINDS]
    if not files or kind_of(path) in (".bz2", ".xz", ".zip"):
        raise InputError(f"{path}: expected JSON Lines, in {', '.join(_KINDS)} or .gz files")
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
