"""A large language model as a scorer, behind any OpenAI-compatible chat endpoint."""

import asyncio
import logging
from collections import Counter, defaultdict, deque
from dataclasses import field
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from msgspec import Meta

from erisk_client.errors import NeedsPersonError
from erisk_client.llm import prompts
from erisk_client.llm.endpoint import (
    Endpoint,
    InternalServerError,
    RejectedError,
    UnusableReplyError,
)
from erisk_client.model.inputs import Batch
from erisk_client.model.part import Count, Positive
from erisk_client.model.scorer import UNUSABLE, Subject, SubjectScorer, key_of
from erisk_client.scorers.posts import ReadsPosts, latest

_LAST = 5
_LEAST_ROOM = 200  # Characters for the posts.
_MANY = 10
_LATELY = 200  # Replies. With fewer, a model that fails now and then would stop by chance.
_SERVER_ERRORS = 5
_HARMLESS = "I repotted the basil this morning."
_OURS = ("model", "messages", "stream", "n", "max_tokens")

_ASK_FOR_RISK = 'Reply with only a JSON object: {"risk": <a number from 0 to 1>}'
_ASK_FOR_NOTES = (
    'Reply with only a JSON object: {"risk": <a number from 0 to 1>, '
    '"notes": "<a short summary of what you know so far>"}'
)
_ASK_YES_OR_NO = "Reply with one word: yes or no."

_log = logging.getLogger(__name__)


class _Replies(NamedTuple):
    unusable: int
    total: int

    @property
    def share(self) -> float:
        return self.unusable / self.total


class _Unusable(NamedTuple):
    subject: Subject
    request: dict[str, Any]
    why: UnusableReplyError


class Llm(ReadsPosts, SubjectScorer):
    """Asks about each subject who wrote. After an unusable reply, the last score stays."""

    speed_settings: ClassVar[tuple[str, ...]] = ("concurrency", "timeout", "max_unusable")

    model: str
    prompt: str
    system: str = ""
    answer: Literal["json", "yes-no"] = "json"
    max_characters: Count = 8000
    max_tokens: Count = 300
    params: dict[str, Any] = field(default_factory=dict)
    timeout: Positive = 120.0
    max_unusable: Annotated[float, Meta(ge=0, le=1)] = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prompt.count("{writings}") != 1:
            raise ValueError("the prompt must hold {writings} once, where the posts go")
        if "{writings}" in self.system or "{notes}" in self.system:
            raise ValueError("{writings} and {notes} go in the prompt, not in system")
        if "{notes}" in self.prompt and self.answer != "json":
            raise ValueError('{notes} needs answer = "json": a yes or no has no notes')
        if taken := self.params.keys() & _OURS:
            raise ValueError(f"params cannot set {min(taken)}")
        notes = self.prompt.count("{notes}") * prompts.MAX_NOTES
        least = len(self.system) + len(self._template) + notes + _LEAST_ROOM
        if self.max_characters < least:
            raise ValueError(f"max_characters must be {least} or more, to leave room for the posts")

    @property
    def probability(self) -> bool:
        return True

    def check_ready(self) -> None:
        self._endpoint = Endpoint(self.timeout)
        self._lately: deque[_Replies] = deque()
        # These three are by request, and last for a round.
        self._asking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._server_errors: Counter[str] = Counter()
        self._unusable: dict[str, _Unusable] = {}

    async def score(self, subject: Subject) -> float:
        last_score = self.lowest if subject.last_score is None else subject.last_score
        posts = self._posts_if_new(subject)
        if not posts:
            subject.count("skipped")
            return last_score
        reply = await self._reply(self._request(posts, subject.memory.get("notes", "")), subject)
        if "unusable" in reply:
            subject.count(UNUSABLE)
            subject.count(f"{UNUSABLE}: {reply['unusable']}")
            return last_score
        if reply["notes"] is not None and "{notes}" in self.prompt:
            subject.memory["notes"] = reply["notes"]
        return float(reply["risk"])

    def review(self, batch: Batch, usage: Counter[str]) -> None:
        now = _Replies(usage[UNUSABLE], usage["calls"] + usage["cached"])
        lately = self._add_to_lately(now)
        if now.unusable:
            self._stop_or_warn(now, lately, _causes(usage), is_first=batch.read.max() == 1)
        # Only now, so that a round that has stopped is asked about again once the server is mended.
        for subject, request, why in self._unusable.values():
            if not isinstance(why, RejectedError):
                subject.keep(request, {"unusable": str(why)})
        self._asking.clear()
        self._server_errors.clear()
        self._unusable.clear()

    def _add_to_lately(self, now: _Replies) -> _Replies:
        """The sum over the fewest latest rounds that hold `_LATELY` replies."""
        if now.total:
            self._lately.append(now)
        total = sum(each.total for each in self._lately)
        while self._lately and total - self._lately[0].total >= _LATELY:
            total -= self._lately.popleft().total
        return _Replies(sum(each.unusable for each in self._lately), total)

    def _stop_or_warn(self, now: _Replies, lately: _Replies, causes: str, is_first: bool) -> None:
        account = (
            f"{now.unusable} of {now.total} replies from {self.model} were unusable ({causes})"
        )
        advice = "Mend the prompt, the settings or the server, or raise max_unusable"
        # In a small round a few refusals make a large share, and must not stop the campaign.
        # But if the first round fails whole, so would all the others.
        fails_whole = now.unusable == now.total and now.total >= (2 if is_first else 3)
        if (now.unusable >= _MANY or fails_whole) and now.share > self.max_unusable:
            raise NeedsPersonError(f"{account}. {advice}")
        if lately.unusable >= _MANY and lately.share > self.max_unusable:
            raise NeedsPersonError(
                f"{account}, which makes {lately.unusable} of the latest {lately.total}. {advice}"
            )
        _log.warning("%s; those subjects keep their last scores", account)

    @cached_property
    def _template(self) -> str:
        if self.answer == "yes-no":
            instruction = _ASK_YES_OR_NO
        else:
            instruction = _ASK_FOR_NOTES if "{notes}" in self.prompt else _ASK_FOR_RISK
        return f"{self.prompt.strip()}\n\n{instruction}"

    def _posts_if_new(self, subject: Subject) -> list[str]:
        if not self.queue:
            last, read = self.last or _LAST, len(subject.texts)
            # More than one writing is new after rounds in which `only_if` skipped the subject.
            new = min(read - subject.memory.get("read", 0), last)
            subject.memory["read"] = read
            return latest(subject.texts, last) if latest(subject.texts, new) else []
        queue = subject[self.queue]
        is_new = queue.version != subject.memory.get("queue version")
        subject.memory["queue version"] = queue.version
        return queue.sentences if is_new else []

    def _request(self, posts: list[str], notes: str) -> dict[str, Any]:
        prompt = prompts.fill(self._template, posts, notes, self.max_characters - len(self.system))
        messages = [{"role": "system", "content": self.system}] if self.system else []
        messages.append({"role": "user", "content": prompt})
        request = {"model": self.model, "messages": messages, "temperature": 0}
        if self.answer == "yes-no":
            request |= {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}
        elif "max_completion_tokens" not in self.params:  # Some servers know only this name.
            request["max_tokens"] = self.max_tokens
        return request | self.params

    async def _reply(self, request: dict[str, Any], subject: Subject) -> Any:
        """Subjects with the same prompt wait for one call."""
        key = key_of(request)
        async with self._asking[key]:
            if (reply := subject.recall(request)) is not None:
                return reply
            if key in self._unusable:
                subject.count("cached")
            else:
                try:
                    return subject.keep(request, await self._ask(request, subject))
                except UnusableReplyError as why:
                    self._unusable[key] = _Unusable(subject, request, why)
            return {"unusable": str(self._unusable[key].why)}

    async def _complete(self, request: dict[str, Any], subject: Subject) -> dict[str, Any]:
        """A prompt that keeps failing while a harmless one is answered must not block the rest."""
        key = key_of(request)
        is_last_try = self._server_errors[key] >= _SERVER_ERRORS
        if is_last_try:
            subject.count("trial calls")
            await self._endpoint.complete(self._request([_HARMLESS], ""))
        try:
            return await self._endpoint.complete(request)
        except InternalServerError:
            if is_last_try:
                raise RejectedError("http 500") from None
            self._server_errors[key] += 1
            raise

    async def _ask(self, request: dict[str, Any], subject: Subject) -> dict[str, Any]:
        subject.count("calls")
        completion = await self._complete(request, subject)
        usage = completion.get("usage")
        for ours, theirs in [("prompt", "prompt_tokens"), ("reply", "completion_tokens")]:
            if isinstance(usage, dict) and isinstance(usage.get(theirs), int):
                subject.count(f"{ours} tokens", usage[theirs])
        read = prompts.read_yes_no if self.answer == "yes-no" else prompts.read_json
        return read(completion["choices"][0])._asdict()


def _causes(usage: Counter[str]) -> str:
    return ", ".join(
        f"{name.removeprefix(f'{UNUSABLE}: ')}: {count}"
        for name, count in sorted(usage.items())
        if name.startswith(f"{UNUSABLE}: ")
    )
