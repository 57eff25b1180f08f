"""Getting one model's answer to a prompt: from the cache, or from a server that may misbehave."""

import asyncio
import json
import logging
import math
import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from erisk_client.cache import Cache
from erisk_client.errors import NeedsPersonError, TryAgainError
from erisk_client.llm.endpoint import Endpoint, FaultError, RejectedError, Variables, with_reason
from erisk_client.llm.replies import REFUSALS, Form, Reply, UnusableReplyError, find
from erisk_client.model.scorer import UNUSABLE, key_of

_MANY = 10
_LATELY = 200  # Replies. With fewer, a model that fails now and then would stop by chance.
_FAULTS = 5  # Of one prompt, before a harmless one is tried.
_TOKENS_TO_REASON = 4000
_SMALLEST_CONTEXT = 128
_OURS = ("model", "messages", "stream", "n", "max_tokens")
_HARMLESS = [{"role": "user", "content": "Say hi in JSON."}]

Messages = list[dict[str, str]]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChatSettings:
    model: str
    endpoint: str | None = None
    max_tokens: int | None = None
    """If it is not given, it suits the form of the answer, and grows for a model that reasons."""
    params: Mapping[str, Any] = field(default_factory=dict)
    timeout: float = 120.0
    max_unusable: float = 0.2

    def __post_init__(self) -> None:
        Variables.of(self.endpoint)
        if taken := self.params.keys() & _OURS:
            raise ValueError(f"params cannot set {min(taken)}")


class Answer(NamedTuple):
    value: Any = None
    """What the form read from the reply."""
    unusable: str = ""
    """The cause, if there is no value."""

    @property
    def refused(self) -> bool:
        return self.unusable in REFUSALS


class _Unusable(NamedTuple):
    why: UnusableReplyError
    reply: Reply | None
    cache: Cache


class _Share(NamedTuple):
    """Of the replies that are unusable."""

    unusable: int
    total: int

    @classmethod
    def of(cls, usage: Counter[str]) -> "_Share":
        return cls(usage[UNUSABLE], usage["calls"] + usage["cached"])

    def exceeds(self, most: float) -> bool:
        return self.unusable / max(self.total, 1) > most


class Chat:
    """Asks one model for one form of answer, and pays for each prompt once.

    All calls to `ask` must come from one event loop. Follow each round of them with `review`.
    """

    def __init__(self, settings: ChatSettings, form: Form) -> None:
        self._settings = settings
        self._form = form
        self._model = _Model(settings, form)
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unreviewed: dict[str, _Unusable] = {}
        self._lately: deque[_Share] = deque()

    async def ask(self, system: str, prompt: str, cache: Cache, usage: Counter[str]) -> Answer:
        """One attempt, which raises `TryAgainError` for a passing fault."""
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": prompt})
        await self._model.identify(usage)
        # Callers with the same prompt wait for one call.
        async with self._asking.setdefault(key_of(messages), asyncio.Lock()):
            try:
                return Answer(await self._value(messages, cache, usage))
            except UnusableReplyError as why:
                usage.update([UNUSABLE, f"{UNUSABLE}: {why.cause}"])
                return Answer(unusable=why.cause)

    def stop_early_if_hopeless(self, usage: Counter[str]) -> None:
        """Spares the rest of a long round, such as a training corpus, that `review` would stop."""
        now = _Share.of(usage)
        is_known = now.total >= _LATELY and now.unusable >= _MANY
        if is_known and now.exceeds(self._settings.max_unusable):
            self.review(usage, is_first=False)

    def review(self, usage: Counter[str], is_first: bool) -> None:
        """Stop if many of a round's replies were unusable, and warn of a few."""
        unreviewed, self._unreviewed = self._unreviewed, {}
        now = _Share.of(usage)
        lately = self._add_to_lately(now)
        if not now.unusable:
            return
        account = self._account(now, usage, [each.why for each in unreviewed.values()])
        most = self._settings.max_unusable
        # In a small round a few refusals make a large share, and must not stop the campaign.
        # But if the first round fails whole, so would all the others.
        fails_whole = now.unusable == now.total and now.total >= (2 if is_first else 3)
        are_many = (now.unusable >= _MANY or fails_whole) and now.exceeds(most)
        if are_many or (lately.unusable >= _MANY and lately.exceeds(most)):
            if not are_many:
                account += f", which makes {lately.unusable} of the latest {lately.total}"
            self._lately.clear()
            raise NeedsPersonError(
                f"{account}. Fix the prompt, the settings or the server, or raise max_unusable"
            )
        _log.warning("%s", account)
        # Only now, so that a round that has stopped is asked about again once the server is fixed.
        for key, (_, reply, cache) in unreviewed.items():
            if reply is not None:
                cache.keep(key, json.dumps(reply).encode())

    async def _value(self, messages: Messages, cache: Cache, usage: Counter[str]) -> Any:
        key = self._key(messages)
        if (kept := cache.get(key)) is not None:
            usage["cached"] += 1
            return self._form.read(Reply(*json.loads(kept)))
        if key in self._unreviewed:
            usage["cached"] += 1
            raise self._unreviewed[key].why
        reply = None
        try:
            reply = await self._model.reply(messages, usage)
            key = self._key(messages)  # The reply may have come from another model than expected.
            usage["calls"] += 1
            self._form.read(reply)
        except UnusableReplyError as why:
            usage["calls"] += reply is None
            self._unreviewed[key] = _Unusable(why, reply, cache)
            raise
        # Another process may have been first, and its reply is then the truth.
        kept = cache.keep(key, json.dumps(reply).encode())
        return self._form.read(Reply(*json.loads(kept)))

    def _key(self, messages: Messages) -> str:
        """The address is left out, so that a server can move."""
        settings = self._settings
        model = [settings.model, Variables.of(settings.endpoint).address, self._model.identity]
        return key_of([model, messages, self._form.options, settings.max_tokens, settings.params])

    def _add_to_lately(self, now: _Share) -> _Share:
        """The sum over the fewest latest rounds that hold `_LATELY` replies."""
        if now.total:
            self._lately.append(now)
        total = sum(each.total for each in self._lately)
        while self._lately and total - self._lately[0].total >= _LATELY:
            total -= self._lately.popleft().total
        return _Share(sum(each.unusable for each in self._lately), total)

    def _account(self, now: _Share, usage: Counter[str], errors: list[UnusableReplyError]) -> str:
        reasons = {error.cause: error.reason for error in errors if error.reason}
        causes = []
        for name, count in sorted(usage.items()):
            if name.startswith(f"{UNUSABLE}: "):
                cause = name.removeprefix(f"{UNUSABLE}: ")
                reason = f', as in "{reasons[cause]}"' if cause in reasons else ""
                causes.append(f"{cause}: {count}{reason}")
        replies = f"{now.unusable} of {now.total} replies from {self._settings.model}"
        return f"{replies} were unusable ({'; '.join(causes)})"


class _Model:
    """A model on a server. This finds out which it is, and which fields of a request it takes."""

    def __init__(self, settings: ChatSettings, form: Form) -> None:
        self._settings = settings
        self._endpoint = Endpoint(settings.endpoint, settings.timeout)
        self._options = {"temperature": 0, **form.options}
        # An answer of one token is read from its probabilities, and more would not help.
        is_one_token = self._options["max_tokens"] == 1
        self._may_reason = settings.max_tokens is None and not is_one_token
        if settings.max_tokens is not None and not is_one_token:
            self._options["max_tokens"] = settings.max_tokens
        if "max_completion_tokens" in settings.params:
            del self._options["max_tokens"]
        for name in settings.params:
            self._options.pop(name, None)
        self._options_work = False
        self._trying = asyncio.Lock()
        self._listed: dict[str, Any] | None = None
        self._answered_as = settings.model
        self._identified_until = -math.inf
        self._faults: Counter[str] = Counter()
        self._context: int | None = None

    @property
    def identity(self) -> dict[str, Any]:
        """What the server says that it runs when it is asked for this model."""
        return self._listed or {"id": self._answered_as}

    async def identify(self, usage: Counter[str]) -> None:
        """Bring `identity` up to date. A server with one model can be restarted with another."""
        async with self._trying:
            if time.monotonic() < self._identified_until:
                return
            models = await self._endpoint.models()
            listed = _identity_among(models, self._settings.model)
            if listed is None:
                await self._try_harmless(usage)
            elif self._listed not in (None, listed):
                _log.warning("the LLM's server has changed its model, and runs %r", listed["id"])
            self._listed = listed
            self._identified_until = time.monotonic() + (2 if len(models) == 1 else 300)

    async def reply(self, messages: Messages, usage: Counter[str]) -> Reply:
        options = self._options
        try:
            completion = await self._complete(messages, usage)
        except RejectedError:
            await self._check_options(usage)
            if self._options == options:
                raise
            return await self.reply(messages, usage)
        await self._check_read_whole(messages, completion, usage)
        reply = Reply.of(completion)
        if reply.ending == "length" and reply.reasoned:
            self._options = self._with_room_to_reason(self._options)
            if self._options != options:
                usage["trial calls"] += 1
                return await self.reply(messages, usage)
        return reply

    async def _complete(self, messages: Messages, usage: Counter[str]) -> dict[str, Any]:
        """A prompt that keeps failing while a harmless one is answered must not block the rest."""
        key = key_of(messages)
        is_last_try = self._faults[key] >= _FAULTS
        if is_last_try:
            await self._try_harmless(usage)
        try:
            completion = await self._send(messages, self._options, usage)
        except FaultError as fault:
            if is_last_try:
                raise RejectedError(fault.cause, fault.reason) from None
            self._faults[key] += 1
            # A wrong key can get 403, and llama-cpp-python answers 500 to a format that it lacks.
            if fault.cause == "http 403" or "response_format" in fault.reason:
                await self._check_options(usage)
            raise
        self._faults.pop(key, None)
        return completion

    async def _send(
        self, messages: Messages, options: dict[str, Any], usage: Counter[str]
    ) -> dict[str, Any]:
        request = {"model": self._settings.model, "messages": messages}
        try:
            completion = await self._endpoint.complete(
                {**request, **options, **self._settings.params}
            )
        except TryAgainError:
            if self._listed:  # The server may be restarting, and asking it again is free.
                self._identified_until = -math.inf
            raise
        self._options_work = True
        self._answered_as = str(completion.get("model") or self._settings.model)
        for ours, theirs in [("prompt", "prompt_tokens"), ("reply", "completion_tokens")]:
            if isinstance(tokens := find(completion, "usage", theirs), int):
                usage[f"{ours} tokens"] += tokens
        return completion

    async def _check_options(self, usage: Counter[str]) -> None:
        """Until the server has answered once, it may be our request that it objects to."""
        async with self._trying:
            if not self._options_work:
                await self._try_harmless(usage)

    async def _try_harmless(self, usage: Counter[str]) -> None:
        """Have a prompt with no post answered, and give up the options that stand in the way."""
        options = self._options
        while True:
            usage["trial calls"] += 1
            try:
                await self._send(_HARMLESS, options, usage)
            except (RejectedError, FaultError) as error:
                accepted = self._adapted(options, error)
                if accepted == options:
                    raise self._blame_the_set_up(error) from None
                options = accepted
            else:
                self._options = options
                return

    def _adapted(
        self, options: dict[str, Any], error: RejectedError | FaultError
    ) -> dict[str, Any]:
        options = dict(options)
        if "response_format" in error.reason and "response_format" in options:
            del options["response_format"]
        elif isinstance(error, FaultError):
            return options
        elif "max_completion_tokens" in error.reason and "max_tokens" in options:
            options["max_completion_tokens"] = options.pop("max_tokens")
            return self._with_room_to_reason(options)
        elif "temperature" in error.reason and "temperature" in options:
            del options["temperature"]
        elif options.get("top_logprobs", 0) > 5:
            options["top_logprobs"] = 5
        else:  # Servers turn down structured output in all sorts of words.
            options.pop("response_format", None)
        return options

    def _blame_the_set_up(self, error: RejectedError | FaultError) -> Exception:
        failure = with_reason(
            f"{error.cause} from the LLM, even for a harmless prompt", error.reason
        )
        if isinstance(error, RejectedError):
            return NeedsPersonError(f"{failure}; check the model's name and its settings")
        if error.cause == "http 403":
            return NeedsPersonError(f"{failure}; check {self._endpoint.variables.key}")
        return error

    def _with_room_to_reason(self, options: dict[str, Any]) -> dict[str, Any]:
        limits = (
            options.keys() & {"max_tokens", "max_completion_tokens"} if self._may_reason else ()
        )
        return options | {name: max(options[name], _TOKENS_TO_REASON) for name in limits}

    async def _check_read_whole(
        self, messages: Messages, completion: dict[str, Any], usage: Counter[str]
    ) -> None:
        """Ollama drops the start of a prompt that is too long, and tells only by its token count.

        It keeps its context or half of that, which is often a power of two. A count that looks so
        is put to the test: it is a limit if a longer prompt gets the same.
        """
        tokens = find(completion, "usage", "prompt_tokens")
        if not isinstance(tokens, int) or tokens < _SMALLEST_CONTEXT:
            return
        words = sum(len(message["content"].split()) for message in messages)
        is_round = tokens > 1000 and abs(tokens - 2 ** round(math.log2(tokens))) <= 2
        if tokens != self._context and (tokens < words or is_round):
            usage["trial calls"] += 1
            longer = {"role": "user", "content": "Hello. " * 10 + messages[-1]["content"]}
            again = await self._send([*messages[:-1], longer], self._options, usage)
            if find(again, "usage", "prompt_tokens") == tokens:
                self._context = tokens
        if tokens == self._context:
            raise RejectedError(
                "prompt cut by the server",
                f"it read only {tokens} tokens: give it a longer context, or lower max_characters",
            )


def _identity_among(models: list[dict[str, Any]], name: str) -> dict[str, Any] | None:
    """A server's only model answers to any name. Its other facts tell models of one alias apart."""
    spellings = (name, f"{name}:latest", f"models/{name}")
    named = models if len(models) == 1 else [each for each in models if each["id"] in spellings]
    if not named:
        return None
    facts = {
        "id": named[0]["id"],
        "path": find(named[0], "root"),  # From vLLM; the next two are from llama.cpp.
        "parameters": find(named[0], "meta", "n_params"),
        "bytes": find(named[0], "meta", "size"),
    }
    return {fact: value for fact, value in facts.items() if value is not None}
