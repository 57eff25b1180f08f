"""Putting posts into an LLM's prompt, as data, and reading the verdict from its reply."""

import json
import math
import re
from typing import Any, NamedTuple

from erisk_client.errors import NeedsPersonError
from erisk_client.llm.endpoint import UnusableReplyError

MAX_NOTES = 1000
"""Characters of a reply's notes that are kept for the next prompt."""

_SLOT = re.compile(r"\{(writings|notes)\}")
# A server reads <|im_end|>, </s> or [INST] as control tokens, even inside a message.
_TOKEN_OPENING = re.compile(r"<(?=[|｜]|/?[A-Za-z][\w:]*[|>])|\[(?=/?[A-Z_]+\])")
_LEAST_YES_OR_NO = 0.1  # With less of the probability, the model is saying something else.


class Verdict(NamedTuple):
    risk: float
    notes: str | None = None


def fill(template: str, posts: list[str], notes: str, limit: int) -> str:
    """A prompt of at most `limit` characters, with as much of the newest posts as fits.

    Each post is a JSON string on a line of its own. All other braces stay as they are.
    """
    values = {"notes": _quoted(notes, MAX_NOTES), "writings": ""}

    def filled() -> str:
        return _SLOT.sub(lambda slot: values[slot[1]], template)

    room = limit - len(filled())
    lines = []
    for post in reversed(posts):
        line = _quoted(post, room - 1)
        if line == '""':
            break
        lines.append(line)
        room -= len(line) + 1
    values["writings"] = "\n".join(reversed(lines))
    return filled()


def _quoted(text: str, limit: int) -> str:
    """The start of the text, as a JSON string of at most `limit` characters; or an empty one."""
    text = _TOKEN_OPENING.sub(r"\g<0> ", text)[: max(limit - 2, 0)]
    while len(quoted := json.dumps(text, ensure_ascii=False)) > limit and text:
        # An escape makes up to six characters of one.
        text = text[: -math.ceil((len(quoted) - limit) / 6)]
    return quoted


def read_json(choice: dict[str, Any]) -> Verdict:
    """The first JSON object after any reasoning, whatever words or code fences surround it."""
    content = _content(choice).rpartition("</think>")[2]
    try:
        if "<think>" in content:
            raise ValueError("the reasoning has no end")
        answer, _ = json.JSONDecoder(strict=False).raw_decode(content, content.index("{"))
    except (ValueError, RecursionError):
        was_cut = choice.get("finish_reason") == "length"
        raise UnusableReplyError("cut off at max_tokens" if was_cut else "no JSON") from None
    try:
        risk = float(str(answer.get("risk")))
    except ValueError:
        risk = math.nan
    if not 0 <= risk <= 1:
        raise UnusableReplyError("no risk from 0 to 1")
    notes = answer.get("notes")
    if notes is None:
        return Verdict(risk)
    text = notes if isinstance(notes, str) else json.dumps(notes, ensure_ascii=False)
    # JSON can spell half a character, which cannot be stored.
    return Verdict(risk, text[:MAX_NOTES].encode(errors="replace").decode())


def read_yes_no(choice: dict[str, Any]) -> Verdict:
    """P(yes) / (P(yes) + P(no)) for the first token, over all spellings of the two."""
    chances = {"yes": 0.0, "no": 0.0}
    try:
        for candidate in choice["logprobs"]["content"][0]["top_logprobs"]:
            word = candidate["token"].strip(' \n"*▁Ġ').lower()
            if word in chances and candidate["logprob"] is not None:
                chances[word] += math.exp(min(candidate["logprob"], 0))
    except (LookupError, TypeError, AttributeError):
        _content(choice)  # A refusal has no probabilities either.
        raise NeedsPersonError(
            'the LLM gives no token probabilities, which answer = "yes-no" needs; use "json"'
        ) from None
    either = chances["yes"] + chances["no"]
    if not either >= _LEAST_YES_OR_NO:
        raise UnusableReplyError("neither yes nor no")
    return Verdict(chances["yes"] / either)


def _content(choice: dict[str, Any]) -> str:
    message = choice.get("message")
    if not isinstance(message, dict):
        raise UnusableReplyError("empty")
    if message.get("refusal") or choice.get("finish_reason") == "content_filter":
        raise UnusableReplyError("refused")
    content = message.get("content")
    if not isinstance(content, str) or not content:
        was_cut = choice.get("finish_reason") == "length"
        raise UnusableReplyError("cut off at max_tokens" if was_cut else "empty")
    return content
