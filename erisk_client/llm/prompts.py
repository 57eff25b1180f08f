"""The settings that the `llm` scorer and feature share, and putting posts into their prompt."""

import json
import math
import re
from collections.abc import Sequence
from typing import ClassVar

from erisk_client.data.text import MARKS_EXPLAINED, Passage, fit
from erisk_client.llm.chat import Chat, ChatSettings
from erisk_client.llm.replies import MAX_NOTES, Form
from erisk_client.model.part import BuiltIn, Count

_LEAST_ROOM = 200  # Characters for the posts.
_DEFAULT_TOKENS = 300

_SLOT = re.compile(r"\{(writings|notes)\}")
# A server reads <|im_end|>, </s> or [INST] as control tokens, even inside a message.
_TOKEN_OPENING = re.compile(r"<(?=[|｜]|/?[A-Za-z][\w:]*[|>])|\[(?=/?[A-Z_]+\])")


class Prompted(ChatSettings, BuiltIn):
    """A part that puts posts into a prompt, and asks a chat model."""

    remote: ClassVar[bool] = True
    speed_settings: ClassVar[tuple[str, ...]] = ("concurrency", "timeout", "max_unusable")

    prompt: str
    system: str = ""
    max_characters: Count = 8000
    max_tokens: Count = _DEFAULT_TOKENS
    refusal_score: float | None = None

    def __post_init__(self) -> None:
        if self.prompt.count("{writings}") != 1:
            raise ValueError("the prompt must hold {writings} once, where the posts go")
        if "{writings}" in self.system or "{notes}" in self.system:
            raise ValueError("{writings} and {notes} go in the prompt, not in system")
        ChatSettings.__post_init__(self)
        notes = self.prompt.count("{notes}") * MAX_NOTES
        least = len(self.system) + len(self._template()) + notes + _LEAST_ROOM
        if self.max_characters < least:
            raise ValueError(f"max_characters must be {least} or more, to leave room for the posts")

    @property
    def form(self) -> Form:
        raise NotImplementedError

    def check_ready(self) -> None:
        max_tokens = None if self.max_tokens == _DEFAULT_TOKENS else self.max_tokens
        self._chat = Chat(self, self.form, max_tokens)

    def prompt_for(self, writings: Sequence[Sequence[Passage]], notes: str = "") -> str:
        """The prompt for these writings, oldest first, each as its passages."""
        limit = self.max_characters - len(self.system)
        texts = ("\n".join(each.text for each in passages if each.own) for passages in writings)
        own_words = [text for text in texts if text]
        if any(passage.mark for passages in writings for passage in passages):
            template = self._template(MARKS_EXPLAINED)
            if _room(template, notes, limit) < _LEAST_ROOM:
                template = self._template()
            posts = fit(writings, _room(template, notes, limit), _length_as_lines)
            if posts != own_words:
                return fill(template, posts, notes, limit)
        # With no marks to explain, the subject's words get all the room.
        return fill(self._template(), own_words, notes, limit)

    def _template(self, remark: str = "") -> str:
        return "\n\n".join(filter(None, [self.prompt.strip(), remark, self.form.instruction]))


def fill(template: str, posts: list[str], notes: str, limit: int) -> str:
    """A prompt of at most `limit` characters, with as much of the newest posts as fits.

    Each post is a JSON string on a line of its own. All other braces stay as they are.
    """
    room = _room(template, notes, limit)
    lines = []
    for post in reversed(posts):
        line = _quoted_start(post, room - 1)
        if line == '""':
            break
        lines.append(line)
        room -= len(line) + 1
    return _filled(template, "\n".join(reversed(lines)), notes)


def _filled(template: str, writings: str, notes: str) -> str:
    values = {"writings": writings, "notes": _quoted_start(notes, MAX_NOTES)}
    return _SLOT.sub(lambda slot: values[slot[1]], template)


def _room(template: str, notes: str, limit: int) -> int:
    return limit - len(_filled(template, "", notes))


def _length_as_lines(posts: list[str]) -> int:
    return sum(len(json.dumps(_defused(post), ensure_ascii=False)) + 1 for post in posts)


def _defused(text: str) -> str:
    return _TOKEN_OPENING.sub(r"\g<0> ", text)


def _quoted_start(text: str, limit: int) -> str:
    """The start of the text, as a JSON string of at most `limit` characters; or an empty one."""
    text = _defused(text)[: max(limit - 2, 0)]
    while len(quoted := json.dumps(text, ensure_ascii=False)) > limit and text:
        # An escape makes up to six characters of one.
        text = text[: -math.ceil((len(quoted) - limit) / 6)]
    return quoted
