"""The text of a writing that is scored."""

import re
from collections.abc import Iterable
from typing import Literal

from erisk_client.data.writing import Thread, Writing

Text = Literal["own", "parents", "replies", "thread", "context"]
"""Whose words a part reads. "context" is what `context = true` means: own words and parents."""

MAX_TEXT = 100_000
"""Characters of one writing that are scored. Reddit allows 40,000; the rest is stored unread."""

_LONGEST_MARK = 40
_DELETION_MARK = re.compile(
    r"\\?\[ ?(?:deleted|removed)(?: by [a-z ]{1,20})? ?\\?\]"
    r"|deleted by user|removed by (?:moderator|reddit)",
    re.IGNORECASE,
)


def text_of(writing: Writing, text: Text = "own") -> str:
    """What a part reads of a writing."""
    pieces = [writing.title, writing.text]
    if text == "context":
        # Context goes last, so that the limit never cuts the subject's own words for it.
        for thread in writing.threads:
            pieces += _context(writing.subject, thread)
    return join_texts(pieces)[:MAX_TEXT]


def transcript(writing: Writing, max_characters: int | None = None) -> str:
    """The branches that the subject took part in, with each speaker marked."""
    return text_of(writing, "thread")[:max_characters]


def tidy_text(text: str) -> str:
    """The text without its padding; empty if it was deleted."""
    return "" if not text or is_deleted(text) else text.strip()


def join_texts(texts: Iterable[str]) -> str:
    """The texts one under another, without their padding and without those that were deleted."""
    return "\n".join(filter(None, map(tidy_text, texts)))


def is_deleted(text: str) -> bool:
    """Whether this is Reddit's mark in place of a text, such as `[deleted by user]`."""
    text = text.strip()
    return len(text) <= _LONGEST_MARK and bool(_DELETION_MARK.fullmatch(text))


def _context(subject: str, thread: Thread) -> list[str]:
    """The title, and each text by someone else that the subject replied to."""
    others = {comment.id: comment.body for comment in thread.comments if comment.author != subject}
    title = []
    if thread.author != subject:
        others[thread.id] = thread.body
        title = [thread.title]
    parents = dict.fromkeys(c.parent for c in thread.comments if c.author == subject)
    return title + [others.get(parent, "") for parent in parents]
