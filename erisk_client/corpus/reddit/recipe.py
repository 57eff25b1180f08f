"""The recipe of Loyola et al. (2021): who is at risk, who is a control, and what is kept."""

import hmac
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

import msgspec

from erisk_client.corpus.reddit.posts import Post
from erisk_client.data.corpus import Corpus, PackedHistory
from erisk_client.data.text import is_deleted
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.terminal import note

MENTION_TOKEN = "usermention"
_MENTION = re.compile(
    r"(?:https?://)?(?:\w{1,9}\.)?reddit\.com/u(?:ser)?/[\w\\-]+"
    r"|(?<![^\W_])(?:/?u|/user)\\?/[\w\\-]{3,}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Recipe:
    main: str
    general: tuple[str, ...]
    main_submissions: int = 1000
    general_submissions: int = 100
    min_writings: int = 31
    min_words: float = 15
    keep_main: bool = False


class Source(Protocol):
    def find_people(self, recipe: Recipe) -> tuple[set[str], set[str]]:
        """Those who wrote in the main subreddit's chosen threads, and candidate controls."""

    def posts_by(self, people: set[str]) -> Iterable[Post]: ...


def subreddit_name(given: str) -> str:
    if match := re.fullmatch(r"(?:/?r/)?(\w{2,24})/?", given.strip(), re.ASCII):
        return match[1].lower()
    raise InputError(f"'{given}' is not the name of a subreddit")


def build_corpus(source: Source, recipe: Recipe, salt: str = "") -> Corpus:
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

    key = salt.encode() or secrets.token_bytes(32)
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
            writings.append(Writing(subject, _nameless(text), _nameless(title), date))
    return writings


def _nameless(text: str) -> str:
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
