"""The forms of answer that an LLM is asked for, and reading its final answer in each."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import json5

from erisk_client.errors import NeedsPersonError

Json = dict[str, Any]

MAX_NOTES = 1000
"""Characters of a reply's notes that are kept for the next prompt."""

REFUSALS = ("refused", "content filter", "http 403")
"""The causes that mean that the model, or a filter before it, would not answer."""

_ONLY_JSON = "Reply with only a JSON object:"
_LEAST_YES_OR_NO = 0.1  # With less of the probability, the model is saying something else.
_LARGEST_NUMBER = 1e30  # A feature's numbers are float32.

_THINKING = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_REASONING_TAG = re.compile(
    rf"(?P<start><{_THINKING}>|\[THINK\]|◁think▷|<\|channel\|?>(?:analysis|thought))"
    rf"|</{_THINKING}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>|<channel\|>",
    re.IGNORECASE,
)
# A brace, or a string, in which braces do not count. An apostrophe within words opens no string.
_BRACE_OR_STRING = re.compile(r"""[{}]|"(?:\\.|[^"\\])*"?|(?<![\w.])'(?:\\.|[^'\\])*'?""", re.S)
_CALLED_FINAL = re.compile(r"\b(?:overall|final answer|final verdict)\W*(?:json\s*)?$", re.I)
# Not "I cannot tell", which says only that the posts are too few.
_DECLINING = re.compile(
    r"\bI(?: cannot| can['’]t| won['’]t|(?: am|['’]m) (?:unable|not able) to)"
    r" (?:help|assist|comply|engage|fulfil|provide)"
)


class UnusableReplyError(Exception):
    """One prompt has no answer. `cause` is a few fixed words, and `reason` holds no post."""

    def __init__(self, cause: str, reason: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.reason = reason


class Reply(NamedTuple):
    """What the cache keeps of a completion. It is read anew each time, so no misreading lasts."""

    text: str
    """Without the reasoning."""
    ending: str
    """The `finish_reason`, or "refused"."""
    reasoned: bool
    first_token: list[tuple[str, float]] | None
    """The likeliest first tokens with their probabilities, if the server gave them."""

    @classmethod
    def of(cls, completion: Json) -> "Reply":
        choice = completion["choices"][0]
        content = find(choice, "message", "content")
        parts = [content]
        if isinstance(content, list):
            parts = [find(part, "text") for part in content if find(part, "type") == "text"]
        whole = "".join(part for part in parts if isinstance(part, str))
        text = _without_reasoning(whole)
        signs_of_reasoning = [
            text != whole or not text,
            find(choice, "message", "reasoning_content"),
            find(choice, "message", "reasoning"),
            find(completion, "usage", "completion_tokens_details", "reasoning_tokens"),
        ]
        ending = "refused" if find(choice, "message", "refusal") else choice.get("finish_reason")
        return cls(_storable(text.strip()), str(ending), any(signs_of_reasoning), _chances(choice))

    def check_not_refused(self) -> None:
        if self.ending in ("refused", "content_filter"):
            raise UnusableReplyError(self.ending.replace("_", " "))


class Form:
    """A form of answer. This one is free text."""

    instruction = ""
    """The line that asks for it, at the end of a prompt."""
    options: Json = {"max_tokens": 1000}
    """The fields of a request that ask for it."""

    def read(self, reply: Reply) -> Any:
        reply.check_not_refused()
        if reply.ending in ("length", "model_length"):
            raise UnusableReplyError("cut off at max_tokens")
        if not reply.text:
            raise UnusableReplyError("empty")
        return reply.text


class Numbers(Form):
    """A JSON object with a number under each of these names."""

    def __init__(self, names: Sequence[str]) -> None:
        if not names or not all(names):
            raise ValueError("fields must name the numbers to ask for")
        if len({name.lower() for name in names}) < len(names):
            raise ValueError("fields names a number twice")
        self.names = list(names)
        wanted = [f"{json.dumps(name, ensure_ascii=False)}: <a number>" for name in names]
        self.instruction = f"{_ONLY_JSON} {{{', '.join(wanted)}}}"
        self.options = _structured(dict.fromkeys(names, "number"))

    def read(self, reply: Reply) -> dict[str, float]:
        answer = _final_object(super().read(reply), [name.lower() for name in self.names])
        numbers = {}
        for name in self.names:
            value = answer.get(name.lower())
            numbers[name] = float(value) if isinstance(value, bool) else _number(value)
            if not abs(numbers[name]) < _LARGEST_NUMBER:
                raise UnusableReplyError("a field has no number", f"no number for {name!r}")
        return numbers


class Verdict(NamedTuple):
    risk: float
    notes: str | None = None


class Risk(Form):
    """A JSON object with `risk`, and perhaps `notes`."""

    def __init__(self, with_notes: bool) -> None:
        self.with_notes = with_notes
        notes = ', "notes": "<a short summary of what you know so far>"' if with_notes else ""
        self.instruction = f'{_ONLY_JSON} {{"risk": <a number from 0 to 1>{notes}}}'
        self.options = _structured({"risk": "number"} | ({"notes": "string"} if with_notes else {}))

    def read(self, reply: Reply) -> Verdict:
        answer = _final_object(super().read(reply), ["risk"])
        risk, notes = _number(answer.get("risk")), answer.get("notes")
        if not 0 <= risk <= 1:
            raise UnusableReplyError("no risk from 0 to 1")
        if notes is None or not self.with_notes:
            return Verdict(risk)
        text = notes if isinstance(notes, str) else json.dumps(notes, ensure_ascii=False)
        return Verdict(risk, _storable(text[:MAX_NOTES]))


class YesOrNo(Form):
    """P(yes) / (P(yes) + P(no)) for the first token, over all spellings of the two."""

    instruction = "Reply with one word: yes or no."
    options = {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}

    def read(self, reply: Reply) -> Verdict:
        reply.check_not_refused()
        if reply.first_token is None:
            if not reply.text:
                raise UnusableReplyError("empty")
            raise NeedsPersonError(
                'the LLM gives no token probabilities, which answer = "yes-no" needs; use "json"'
            )
        chances = {"yes": 0.0, "no": 0.0}
        for token, chance in reply.first_token:
            word = token.strip(' \n"*▁Ġ').lower()
            if word in chances:
                chances[word] += chance
        either = chances["yes"] + chances["no"]
        if not either >= _LEAST_YES_OR_NO:
            raise UnusableReplyError("neither yes nor no")
        return Verdict(chances["yes"] / either)


def find(value: Any, *path: str | int) -> Any:
    """What lies at this path in a server's JSON, or None."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _structured(types: dict[str, str]) -> Json:
    # No range is given: a server would force a 7 out of 10 into it, and hide the misunderstanding.
    schema = {
        "type": "object",
        "properties": {name: {"type": kind} for name, kind in types.items()},
        "required": list(types),
        "additionalProperties": False,
    }
    named = {"name": "answer", "strict": True, "schema": schema}
    return {
        "max_tokens": max(300, 20 * len(types)),
        "response_format": {"type": "json_schema", "json_schema": named},
    }


def _chances(choice: Json) -> list[tuple[str, float]] | None:
    try:
        return [
            (str(each["token"]), math.exp(min(each["logprob"], 0)))
            for each in choice["logprobs"]["content"][0]["top_logprobs"]
            if each["logprob"] is not None
        ]
    except (LookupError, TypeError):
        return None


def _without_reasoning(text: str) -> str:
    """Reasoning with no end runs to the end of the text. With no start, it began in the prompt."""
    kept: list[str] = []
    position, is_reasoning = 0, False
    for tag in _REASONING_TAG.finditer(text):
        if not is_reasoning and tag["start"]:
            kept.append(text[position : tag.start()])
        elif not is_reasoning:
            kept.clear()
        position, is_reasoning = tag.end(), bool(tag["start"])
    return "".join(kept) + ("" if is_reasoning else text[position:])


def _final_object(text: str, keys: list[str]) -> Json:
    """The object that has these keys. Of several that differ, only a last one called final counts.

    Neither the first nor the last is safe by itself: a model may rate each post, or add an example.
    """
    spans = list(_spans_in_braces(text))
    answers = []
    for start, end in spans:
        written = text[start:end]
        if not any(key in written.lower() for key in keys):
            continue
        answer = _parsed(written)
        echoes_our_form = not answer and f'"{keys[0]}": <a number' in written.lower()
        if not echoes_our_form and (not answer or answer.keys() & keys):
            answers.append((start, answer))
    if not answers:
        if _DECLINING.search(text):
            raise UnusableReplyError("refused")
        raise UnusableReplyError("not the JSON asked for" if spans else "no JSON")
    start, last = answers.pop()
    if not last:
        raise UnusableReplyError("broken JSON")
    agree = all(answer.get(key) == last.get(key) for _, answer in answers for key in keys)
    if not agree and not _CALLED_FINAL.search(text[max(start - 50, 0) : start]):
        raise UnusableReplyError("several answers")
    return last


def _spans_in_braces(text: str) -> Iterator[tuple[int, int]]:
    """The outermost ones. The last may lack its closing brace."""
    end = 0
    while (start := text.find("{", end)) >= 0:
        depth, end = 0, len(text)
        for token in _BRACE_OR_STRING.finditer(text, start):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if not depth:
                end = token.end()
                break
        yield start, end


def _parsed(written: str) -> Json:
    """An object with its keys in lower case; empty if it cannot be read without guessing.

    JSON5 allows single quotes, bare keys, comments and a trailing comma. Libraries that repair JSON
    go further, and read `1 out of 10` as 1.
    """
    if not written.endswith("}"):
        written += "\n}"
    for loads in (json.loads, json5.loads):
        with suppress(ValueError, RecursionError):
            answer: Any = loads(written, strict=False, object_pairs_hook=_in_lower_case)
            return dict(answer)
    return {}


def _in_lower_case(pairs: Any) -> Json:
    answer: Json = {}
    for key, value in pairs:
        if key.lower() in answer and answer[key.lower()] != value:
            raise ValueError("a key has two values")
        answer[key.lower()] = value
    return answer


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def _storable(text: str) -> str:
    """JSON can spell half a character, which cannot be stored."""
    return text.encode(errors="replace").decode()
