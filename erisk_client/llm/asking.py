"""Asking about many prompts at once, with retries, for the `llm` feature and a team's own code."""

import asyncio
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, NotRequired, TypedDict, Unpack

import msgspec

from erisk_client.cache import reply_cache
from erisk_client.errors import InputError
from erisk_client.llm.chat import MANY, Answer, Chat, ChatSettings, Share
from erisk_client.llm.endpoint import ALLOWED_HOSTS, Variables
from erisk_client.llm.replies import Form, Numbers
from erisk_client.model.arrays import Progress, unwatched
from erisk_client.model.scorer import key_of
from erisk_client.retry import Retries, current_retries, retry_async

CONCURRENCY = 8

_ENOUGH_TO_JUDGE = 200  # Replies, after which too many unusable ones end the calls early.
# Only the tokens of common chat templates, since a team's own prompt may well use tags.
_CONTROL_TOKEN = re.compile(r"<(?=[|｜]|/?s>|\w+_of_turn>)|\[(?=/?INST\])")

_log = logging.getLogger(__name__)
_chats: dict[str, Chat] = {}


class Options(TypedDict):
    model: str
    system: NotRequired[str]
    fields: NotRequired[Sequence[str] | None]
    endpoint: NotRequired[str | None]
    max_tokens: NotRequired[int | None]
    params: NotRequired[Mapping[str, Any]]
    concurrency: NotRequired[int]
    timeout: NotRequired[float]
    max_unusable: NotRequired[float]


def ask_llm(prompts: str | Iterable[str], **options: Unpack[Options]) -> Any:
    """Ask the configured chat model about one prompt, or about many at once.

    Each prompt is paid for once, across folds, trainings and campaigns. Passing faults are waited
    out. It works in `fit`, features, scorers and notebooks; in an `async def`, await
    `ask_llm_async`, so that other calls go on meanwhile.

    Args:
        prompts: One prompt, or several. An empty one causes no call.
        **options: `model` is required. With `fields`, a list of names, the model is asked for a
            number under each. `system`, `endpoint`, `max_tokens`, `params`, `concurrency`,
            `timeout` and `max_unusable` are as for the `llm` scorer.

    Returns:
        The model's answer without its reasoning or, with `fields`, a dict of the numbers. For
        several prompts, a list of those. An answer is empty if the reply was unusable, as when it
        was refused or cut off; the log says why.

    Raises:
        NeedsPersonError: Many replies were unusable, or the key or the credit is at fault.

    Example:
        prompts = [f"Summarise these posts: {texts[:20]}" for texts in data.histories]
        summaries = ask_llm(prompts, model="my-model")
    """
    asking = _start(_ask_for_team(prompts, options))
    try:
        return asking.result()
    finally:
        asking.cancel()


async def ask_llm_async(prompts: str | Iterable[str], **options: Unpack[Options]) -> Any:
    """`ask_llm` for an `async def`, on any event loop.

    Example:
        async def score(self, subject):
            prompt = f"Rate the worry in this post from 0 to 1: {subject.texts[-1]}"
            answer = await ask_llm_async(prompt, model="my-model", fields=["worry"])
            return answer.get("worry", 0.0)
    """
    return await asyncio.wrap_future(_start(_ask_for_team(prompts, options)))


class Round:
    """Prompts that are asked about together, and reviewed together."""

    def __init__(
        self, chat: Chat, system: str, prompts: Sequence[str], concurrency: int, retries: Retries
    ) -> None:
        self.usage: Counter[str] = Counter()
        self._chat = chat
        self._system = system
        self._prompts = prompts
        self._concurrency = concurrency
        self._retries = retries
        self._cache = reply_cache()
        self._waiting = iter(range(len(prompts)))
        self._answers = [Answer()] * len(prompts)

    def wait(self, is_first: bool, progress: Progress = unwatched) -> list[Answer]:
        """`run`, for a caller that has no event loop."""
        finished: SimpleQueue[object] = SimpleQueue()
        asking = _start(self.run(is_first, finished.put))
        asking.add_done_callback(finished.put)
        try:
            for _ in progress(range(len(self._prompts)), "asking the LLM"):
                if not asking.done():
                    finished.get()
            return list(asking.result())
        finally:
            asking.cancel()

    async def run(
        self, is_first: bool, finished: Callable[[int], None] = lambda place: None
    ) -> list[Answer]:
        """An answer for each prompt, with no value for an empty one."""
        count = min(self._concurrency, len(self._prompts))
        workers = [asyncio.create_task(self._work(finished)) for _ in range(count)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        self._chat.review(self.usage, is_first)
        return self._answers

    async def _work(self, finished: Callable[[int], None]) -> None:
        for place in self._waiting:
            if prompt := self._prompts[place]:
                attempt = partial(self._chat.ask, self._system, prompt, self._cache, self.usage)
                self._answers[place] = await retry_async(attempt, self._retries, before_pause=_warn)
            finished(place)
            share = Share.of(self.usage)
            is_known = share.total >= _ENOUGH_TO_JUDGE and share.unusable >= MANY
            if is_known and share.exceeds(self._chat.settings.max_unusable):
                self._chat.review(self.usage, is_first=False)  # It raises.


def _warn(error: BaseException, pause: float) -> None:
    _log.warning("%s; trying again in %.3g s", error, pause)


async def _ask_for_team(prompts: str | Iterable[str], options: Options) -> Any:
    listed = [prompts] if isinstance(prompts, str) else list(prompts)
    try:
        _check(listed, options)
        settings: dict[str, Any] = dict(options)
        system, fields = settings.pop("system", ""), settings.pop("fields", None)
        concurrency = settings.pop("concurrency", CONCURRENCY)
        form = Form() if fields is None else Numbers(list(fields))
        chat_settings = ChatSettings(**settings)
    except ValueError as error:
        raise InputError(f"ask_llm: {error}") from None
    retries = current_retries()
    chat = await retry_async(partial(_chat_for, chat_settings, form), retries, before_pause=_warn)
    whole = [_as_sent(prompt, form) for prompt in listed]
    answers = await Round(chat, system, whole, concurrency, retries).run(is_first=False)
    values = [answer.value or ("" if fields is None else {}) for answer in answers]
    return values[0] if isinstance(prompts, str) else values


def _check(prompts: list[str], options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise ValueError(f"there is no option {min(unknown)!r}")
    msgspec.convert(options, Options)
    if not all(isinstance(prompt, str) for prompt in prompts):
        raise ValueError("each prompt must be a string")
    if options.get("concurrency", CONCURRENCY) < 1 or options.get("timeout", 1) <= 0:
        raise ValueError("concurrency and timeout must be above 0")


def _as_sent(prompt: str, form: Form) -> str:
    if not prompt.strip():
        return ""
    return "\n\n".join(filter(None, [_CONTROL_TOKEN.sub(r"\g<0> ", prompt), form.instruction]))


async def _chat_for(settings: ChatSettings, form: Form) -> Chat:
    """A chat keeps its connections and what it knows of the server, while the variables stay."""
    variables = [*Variables.of(settings.endpoint), ALLOWED_HOSTS]
    environment = [os.environ.get(variable) for variable in variables]
    key = key_of([os.getpid(), vars(settings), form.instruction, environment])
    if key not in _chats:
        _chats[key] = Chat(settings, form)
    return _chats[key]


def _start(work: Any) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(work, _loop_of_process(os.getpid()))


@cache
def _loop_of_process(pid: int) -> asyncio.AbstractEventLoop:
    """Not the loop of a notebook or of the async scorers, which a caller may be blocking.

    A forked process has none of its parent's threads, and gets a loop of its own.
    """
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop
