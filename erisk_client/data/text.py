"""What a part reads of a writing: the subject's words, and the conversation around them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from erisk_client.data.writing import Comment, Thread, Writing

Text = Literal["own", "parents", "replies", "thread", "context"]
"""Whose words a part reads. "context" is what `context = true` means: own words and parents."""

MAX_TEXT = 100_000
"""Characters of one writing that are scored. Reddit allows 40,000; the rest is stored unread."""

MARKS_EXPLAINED = (
    "Each post starts with a mark in square brackets: its number, who wrote it, and what it "
    "answers. Only posts marked Subject, or not marked at all, are by the person to assess."
)
"""What to tell an LLM that is given marked passages."""

_LONGEST_DELETION_MARK = 40
_DELETION_MARK = re.compile(
    r"\\?\[ ?(?:deleted|removed)(?: by [a-z ]{1,20})? ?\\?\]"
    r"|deleted by user|removed by (?:moderator|reddit)",
    re.IGNORECASE,
)
# Only a speaker's mark has square brackets. A line break would not set it apart, since many
# tokenizers drop those. Tokenizers also turn the wide and the upright forms into plain brackets.
_OPENING_BRACKET = re.compile("[\\[\uff3b\ufe47]")
_CLOSING_BRACKET = re.compile("[\\]\uff3d\ufe48]")
_OPENING_POST = 0


class Passage(NamedTuple):
    """One post of a conversation."""

    text: str
    mark: str = ""
    """Who speaks to whom, such as `[#2 Subject, to #1 Person 1]`. Plain text has none."""
    distance: int = 0
    """Replies between this post and the subject's nearest: 1 for a parent or a direct reply."""

    @property
    def own(self) -> bool:
        return self.distance == 0

    def marked(self) -> str:
        """Its later lines are indented, so that only a mark starts a line."""
        return self.mark + " " + self.text.replace("\n", "\n  ") if self.mark else self.text


def text_of(writing: Writing, text: Text = "own") -> str:
    """What a part reads of a writing, in at most `MAX_TEXT` characters. Only "thread" has marks."""
    if text == "thread":
        return transcript(writing, MAX_TEXT)
    pieces = [writing.title, writing.text] if text in ("own", "context") else []
    if text == "context":
        # Context goes last, so that the limit never cuts the subject's own words for it.
        for thread in writing.threads:
            pieces += _context(writing.subject, thread)
    elif text != "own":
        for thread in writing.threads:
            pieces += _Tree(writing.subject, thread, text).texts.values()
    return join_texts(pieces)[:MAX_TEXT]


def transcript(writing: Writing, max_characters: int | None = None) -> str:
    """The branches of a thread that the subject took part in, in order, with each speaker marked.

    A branch is one of the subject's posts, all that led up to it, and all that came in reply.
    Other speakers are numbered, and never named. Square brackets in a post become round ones, so
    that no post can forge a mark. If the subject wrote nothing, the transcript is empty.

    Args:
        writing: A writing, with or without a thread.
        max_characters: The most to return. Other people's text goes first, the farthest from
            the subject before the nearest; then the marks; then the end of the subject's words.

    Example:
        >>> reply = Comment("c1", "bob", body="Are you ok?", parent="t1")
        >>> thread = Thread("t1", "ann", body="Long week.", comments=(reply,))
        >>> print(transcript(Writing("ann", "Long week.", thread=thread)))
        [#1 Subject] Long week.
        [#2 Person 1, to #1 Subject] Are you ok?
    """
    passages = passages_of(writing, "thread")
    if max_characters is None:
        return "\n".join(map(Passage.marked, passages))
    if max_characters < 0:
        raise ValueError(f"max_characters must be 0 or more, not {max_characters}")
    return "".join(fit([passages], max_characters))[:max_characters]


def passages_of(writing: Writing, text: Text) -> list[Passage]:
    """The posts that `text` names, in the thread's order, for a model that reads marks.

    Under "own", and under "context" with no thread, there is one passage with no mark.
    """
    if text == "own" or (text == "context" and not writing.thread):
        words = text_of(writing)
        return [Passage(words)] if words else []
    speakers = {writing.subject: "Subject"}
    passages: list[Passage] = []
    for thread in writing.threads:
        passages += _Tree(writing.subject, thread, text).passages(speakers, len(passages) + 1)
    if text in ("parents", "replies"):
        return passages
    # The subject may have lines that are in none of the threads.
    held = {line for passage in passages if passage.own for line in passage.text.split("\n")}
    lines = _unforgeable(join_texts([writing.title, writing.text])).split("\n")
    if rest := "\n".join(line for line in lines if line not in held):
        passages.append(Passage(rest, f"[#{len(passages) + 1} Subject]"))
    # With none of the subject's words, a model would score the other people alone.
    return passages if any(passage.own for passage in passages) else []


def _characters(texts: list[str]) -> int:
    return len("\n".join(texts))


def fit(
    writings: Sequence[Sequence[Passage]],
    room: int,
    length: Callable[[list[str]], int] = _characters,
) -> list[str]:
    """A text for each writing that has any, with as much of other people's words as fits.

    Args:
        writings: The passages of each writing, oldest first.
        room: The most that `length` may give for the result.
        length: Measures a list of texts as the model will get it, in any unit. It is called some
            twenty times at most, on little more than the room holds and the subject's own words.

    The subject's words are never cut here. If there is no room for them with their marks, they are
    returned alone and unmarked, and the caller cuts them as it does under "own".
    """
    choice = _Choice(writings)
    # The search is for the number of characters of other people's text to keep.
    enough, too_many = 0, max(room, 1)
    while length(texts := choice.texts(too_many)) <= room:
        if too_many >= choice.characters_of_others:
            return texts
        enough, too_many = too_many, 2 * too_many
    if not enough and length(choice.texts(0)) > room:
        own = [[each.text for each in passages if each.own] for passages in writings]
        return ["\n".join(posts) for posts in own if posts]
    while too_many - enough > 1:
        middle = (enough + too_many) // 2
        if length(choice.texts(middle)) <= room:
            enough = middle
        else:
            too_many = middle
    return choice.texts(enough)


def tidy_text(text: str) -> str:
    """The text without its padding; empty if it was deleted."""
    return "" if not text or is_deleted(text) else text.strip()


def join_texts(texts: Iterable[str]) -> str:
    """The texts one under another, without their padding and without those that were deleted."""
    return "\n".join(filter(None, map(tidy_text, texts)))


def is_deleted(text: str) -> bool:
    """Whether this is Reddit's mark in place of a text, such as `[deleted by user]`."""
    text = text.strip()
    return len(text) <= _LONGEST_DELETION_MARK and bool(_DELETION_MARK.fullmatch(text))


def _context(subject: str, thread: Thread) -> list[str]:
    """The title, and each text by someone else that the subject replied to.

    Models that were trained with `context = true` depend on exactly these strings.
    """
    others = {comment.id: comment.body for comment in thread.comments if comment.author != subject}
    title = []
    if thread.author != subject:
        others[thread.id] = thread.body
        title = [thread.title]
    parents = dict.fromkeys(c.parent for c in thread.comments if c.author == subject)
    return title + [others.get(parent, "") for parent in parents]


class _Tree:
    """The posts of a thread that `text` names, each known by its place. The opening post is first.

    A comment that names no parent answers the opening post. One whose parent is missing answers an
    empty post by nobody, which answers the opening post.
    """

    def __init__(self, subject: str, thread: Thread, text: Text) -> None:
        opening = Comment(thread.id, thread.author, body=join_texts([thread.title, thread.body]))
        self._posts = posts = [opening, *thread.comments]
        self._own = [place for place, post in enumerate(posts) if post.author == subject]
        places = {"": _OPENING_POST}
        for place, post in enumerate(posts):
            places.setdefault(post.id, place)
        missing = len(posts)
        posts.append(Comment())
        self._parents = {missing: _OPENING_POST}
        for place, comment in enumerate(thread.comments, start=1):
            parent = places.get(comment.parent, missing)
            self._parents[place] = missing if parent == place else parent

        self._distances = self._branches() if text == "thread" else self._neighbours(text)
        texts = {place: tidy_text(posts[place].body) for place in self._distances}
        is_a_guest = self._own and _OPENING_POST not in self._own
        if text in ("parents", "context") and is_a_guest and _OPENING_POST not in texts:
            # The title says what the thread is about, however far away it is.
            texts[_OPENING_POST], self._distances[_OPENING_POST] = tidy_text(thread.title), 2
        self.texts = {place: texts[place] for place in sorted(texts) if texts[place]}

    def passages(self, speakers: dict[str, str], first: int) -> list[Passage]:
        """Numbered from `first`. New speakers are added to those of the writing's other threads."""

        def speaker(place: int) -> str:
            author = self._posts[place].author
            if author not in speakers and tidy_text(author):
                speakers[author] = f"Person {len(speakers)}"
            return speakers.get(author, "someone")

        names = {place: f"#{n} {speaker(place)}" for n, place in enumerate(self.texts, first)}
        passages = []
        for place, words in self.texts.items():
            mark = names[place]
            if (parent := self._parents.get(place)) is not None:
                mark += f", to {names.get(parent) or speaker(parent)}"
            passages.append(Passage(_unforgeable(words), f"[{mark}]", self._distances[place]))
        return passages

    def _neighbours(self, text: Text) -> dict[int, int]:
        own = dict.fromkeys(self._own, 0)
        if text == "replies":
            near = [place for place, parent in self._parents.items() if parent in own]
        else:
            near = [self._parents[place] for place in own if place in self._parents]
        others = {place: 1 for place in near if place not in own}
        return others | own if text == "context" else others

    def _branches(self) -> dict[int, int]:
        replies = defaultdict(list)
        for place, parent in self._parents.items():
            replies[parent].append(place)
        above = self._walk({place: [parent] for place, parent in self._parents.items()})
        below = self._walk(replies)
        return below | {place: min(up, below.get(place, up)) for place, up in above.items()}

    def _walk(self, steps: dict[int, list[int]]) -> dict[int, int]:
        """Breadth first from the subject's posts. No post is visited twice, so a loop ends."""
        distances = dict.fromkeys(self._own, 0)
        queue = list(self._own)
        for place in queue:
            for neighbour in steps.get(place, ()):
                if neighbour not in distances:
                    distances[neighbour] = distances[place] + 1
                    queue.append(neighbour)
        return distances


def _unforgeable(text: str) -> str:
    """The text with no square brackets, no empty lines and one kind of line break."""
    text = _CLOSING_BRACKET.sub(")", _OPENING_BRACKET.sub("(", text))
    return "\n".join(filter(None, map(str.strip, text.splitlines())))


class _Choice:
    """Which passages are kept, for a given number of characters of other people's text."""

    def __init__(self, writings: Sequence[Sequence[Passage]]) -> None:
        self._own: dict[tuple[int, int], str] = {}
        others = []
        for number, passages in enumerate(writings):
            for place, passage in enumerate(passages):
                line = passage.marked()
                if passage.own:
                    self._own[number, place] = line
                else:
                    # The nearest first, then the newest. Then the shortest, so that one long post
                    # does not silence all the others.
                    rank = (passage.distance, -number, len(line))
                    others.append((rank, (number, place), line, len(passage.mark)))
        self._others = [other[1:] for other in sorted(others)]
        self.characters_of_others = sum(len(line) for _, line, _ in self._others)

    def texts(self, characters: int) -> list[str]:
        kept = dict(self._own)
        for key, line, mark_length in self._others:
            if len(line) > characters:
                if characters > mark_length + len(" …"):
                    kept[key] = line[: characters - 1].rstrip() + "…"
                break
            kept[key] = line
            characters -= len(line)
        lines = defaultdict(list)
        for (number, _), line in sorted(kept.items()):
            lines[number].append(line)
        return ["\n".join(each) for each in lines.values()]
