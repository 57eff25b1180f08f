"""Asking about many prompts at once, with retries, for the `llm` feature and a team's own code."""

import asyncio
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import nullcontext
from functools import partial
from threading import Semaphore
from typing import Annotated, Any, Required, TypedDict, TypeVar, Unpack

import msgspec

from erisk_client.cache import reply_cache
from erisk_client.engine.calls import Interrupted, background_loop, running_calls
from erisk_client.errors import InputError
from erisk_client.llm.chat import Answer, Chat, ChatSettings
from erisk_client.llm.endpoint import ALLOWED_HOSTS, Variables
from erisk_client.llm.replies import Form, Numbers
from erisk_client.model.arrays import Progress
from erisk_client.model.part import Positive
from erisk_client.model.scorer import key_of
from erisk_client.retry import current_retries, retry_async

T = TypeVar("T")

CONCURRENCY = 8

_POLL_SECONDS = 0.1
# Only the tokens of common chat templates, since a team's own prompt may well use tags.
_CONTROL_TOKEN = re.compile(r"<(?=[|｜]|/?s>|\w+_of_turn>)|\[(?=/?INST\])")

_log = logging.getLogger(__name__)
_chats: dict[str, Chat] = {}


class Options(TypedDict, total=False):
    model: Required[str]
    system: str
    fields: Sequence[str] | None
    endpoint: str | None
    max_tokens: int | None
    params: dict[str, Any]
    concurrency: Annotated[int, msgspec.Meta(ge=1)]
    timeout: Positive
    max_unusable: float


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
    asking = _start_for_team(prompts, options)
    try:
        while wait([asking], _POLL_SECONDS).not_done:
            _check_not_stopping()
        return asking.result()
    finally:
        asking.cancel()


async def ask_llm_async(prompts: str | Iterable[str], **options: Unpack[Options]) -> Any:
    """`ask_llm` for an `async def`, on any event loop. It takes the same `prompts` and `options`.

    Example:
        async def score(self, subject):
            prompt = f"Rate the worry in this post from 0 to 1: {subject.texts[-1]}"
            answer = await ask_llm_async(prompt, model="my-model", fields=["worry"])
            return answer.get("worry", 0.0)
    """
    return await asyncio.wrap_future(_start_for_team(prompts, options))


def ask_all(
    chat: Chat, system: str, prompts: list[str], concurrency: int, progress: Progress
) -> list[Answer]:
    """An answer for each prompt, with no value for an empty one."""
    finished = Semaphore(0)
    asking = _start(_ask_all(chat, system, prompts, concurrency, finished.release))
    asking.add_done_callback(lambda _: finished.release())
    try:
        for _ in progress(prompts, "asking the LLM"):
            while not asking.done() and not finished.acquire(timeout=_POLL_SECONDS):
                _check_not_stopping()
        return asking.result()
    finally:
        asking.cancel()


async def _ask_all(
    chat: Chat,
    system: str,
    prompts: list[str],
    concurrency: int,
    finished: Callable[[], None] = lambda: None,
) -> list[Answer]:
    replies, waiting = reply_cache(), enumerate(prompts)
    answers = [Answer()] * len(prompts)
    usage: Counter[str] = Counter()

    async def work() -> None:
        for place, prompt in waiting:
            if prompt:
                answers[place] = await _retried(partial(chat.ask, system, prompt, replies, usage))
                chat.stop_early_if_hopeless(usage)
            finished()

    workers = [asyncio.create_task(work()) for _ in range(min(concurrency, len(prompts)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    chat.review(usage)
    if calls := running_calls():
        calls.usage.update(usage)
    return answers


async def _retried(call: Callable[[], Awaitable[T]]) -> T:
    """While a part is being stepped, its waits show in `erisk status` and `erisk timings`."""
    calls = running_calls()
    with calls.attempts() if calls else nullcontext(_warn) as before_pause:
        return await retry_async(call, current_retries(), before_pause=before_pause)


def _warn(error: BaseException, pause: float) -> None:
    _log.warning("%s; trying again in %.3g s", error, pause)


def _check_not_stopping() -> None:
    calls = running_calls()
    if calls and calls.stopping.is_set():
        raise Interrupted


def _start_for_team(prompts: str | Iterable[str], options: Options) -> Future[Any]:
    # In the caller's thread, since a generator of prompts may itself call `ask_llm`.
    listed = [prompts] if isinstance(prompts, str) else list(prompts)
    try:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise ValueError(f"there is no option {min(unknown)!r}")
        if not all(isinstance(prompt, str) for prompt in listed):
            raise ValueError("each prompt must be a string")
        given: dict[str, Any] = dict(msgspec.convert(options, Options))
        system, concurrency = given.pop("system", ""), given.pop("concurrency", CONCURRENCY)
        fields, max_tokens = given.pop("fields", None), given.pop("max_tokens", None)
        form = Form() if fields is None else Numbers(fields)
        settings = ChatSettings(**given)
    except ValueError as error:
        raise InputError(f"ask_llm: {error}") from None

    async def find_chat() -> Chat:
        """It keeps its connections and what it knows of the server, while the variables stay."""
        variables = map(os.environ.get, [*Variables.of(settings.endpoint), ALLOWED_HOSTS])
        key = key_of([os.getpid(), vars(settings), fields, max_tokens, *variables])
        if key not in _chats:
            _chats[key] = Chat(settings, form, max_tokens)
        return _chats[key]

    async def ask() -> Any:
        whole = [_as_sent(prompt, form) for prompt in listed]
        answers = await _ask_all(await _retried(find_chat), system, whole, concurrency)
        values = [answer.value or ("" if fields is None else {}) for answer in answers]
        return values[0] if isinstance(prompts, str) else values

    return _start(ask())


def _as_sent(prompt: str, form: Form) -> str:
    if not prompt.strip():
        return ""
    return "\n\n".join(filter(None, [_CONTROL_TOKEN.sub(r"\g<0> ", prompt), form.instruction]))


def _start(work: Coroutine[Any, Any, T]) -> Future[T]:
    # Training listens for this, so that a part that asks an LLM is not held to stored scores.
    sys.audit("erisk_client.ask_llm")
    # Not the loop of a notebook or of the async scorers, which a caller may be blocking.
    return asyncio.run_coroutine_threadsafe(work, background_loop("ask_llm"))
