"""Getting one model's answer to a prompt: from the cache, or from a server that may misbehave."""

import asyncio
import json
import logging
import math
import time
from collections import Counter, deque
from dataclasses import field
from typing import Annotated, Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec import Meta

from erisk_client.cache import Cache
from erisk_client.errors import NeedsPersonError, TryAgainError
from erisk_client.llm.endpoint import Endpoint, FaultError, RejectedError, Variables, described
from erisk_client.llm.replies import REFUSALS, Form, Json, Reply, UnusableReplyError, find
from erisk_client.model.part import Configurable, Positive
from erisk_client.model.scorer import UNUSABLE, key_of

_MANY = 10
_LATELY = 200  # Replies. With fewer, a model that fails now and then would stop by chance.
_FAULTS = 5  # Of one prompt, before a harmless one is tried.
_TOKENS_TO_REASON = 4000
_SMALLEST_CONTEXT = 128
_OURS = ("model", "messages", "stream", "n", "max_tokens")
_HARMLESS = [{"role": "user", "content": "Say hi in JSON."}]

Messages = list[dict[str, str]]
Failure = RejectedError | FaultError

_log = logging.getLogger(__name__)


class ChatSettings(Configurable):
    model: str
    endpoint: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    timeout: Positive = 120.0
    max_unusable: Annotated[float, Meta(ge=0, le=1)] = 0.2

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


class _Share(NamedTuple):
    """Of the replies that are unusable."""

    unusable: int
    total: int

    @classmethod
    def of(cls, usage: Counter[str]) -> "_Share":
        return cls(usage[UNUSABLE], usage["calls"] + usage["cached"])

    def exceeds(self, most: float, least: int = _MANY) -> bool:
        """In a small round a few refusals make a large share, so it takes a `least` number too."""
        return self.unusable >= least and self.unusable / self.total > most


class Chat:
    """Asks one model for one form of answer, and pays for each prompt once.

    All calls to `ask` must come from one event loop. Follow each round of them with `review`.
    """

    def __init__(self, settings: ChatSettings, form: Form, max_tokens: int | None) -> None:
        """With no `max_tokens`, the limit suits the form, and grows for a model that reasons."""
        self._settings = settings
        self._form = form
        self._model = _Model(settings, form, max_tokens)
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unreviewed: dict[str, tuple[UnusableReplyError, Reply | None, Cache]] = {}
        self._rounds: deque[_Share] = deque(maxlen=_LATELY)  # The latest first.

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
        if now.total >= _LATELY and now.exceeds(self._settings.max_unusable):
            self.review(usage)

    def review(self, usage: Counter[str], is_first: bool = False) -> None:
        """Stop if many of a round's replies were unusable, and warn of a few."""
        unreviewed, self._unreviewed = self._unreviewed, {}
        now, most = _Share.of(usage), self._settings.max_unusable
        if now.total:
            self._rounds.appendleft(now)
        if not now.unusable:
            return
        account = f"{now.unusable} of {now.total} replies from {self._settings.model} were unusable"
        account += f" ({_causes(usage, [why for why, _, _ in unreviewed.values()])})"
        # If a whole round fails, above all the first, so would the others.
        fails_whole = now.unusable == now.total and now.exceeds(most, least=2 if is_first else 3)
        are_many = fails_whole or now.exceeds(most)
        if not are_many and (lately := self._lately()).exceeds(most):
            account += f", which makes {lately.unusable} of the latest {lately.total}"
            are_many = True
        if are_many:
            self._rounds.clear()
            advice = "Fix the prompt, the settings or the server, or raise max_unusable"
            raise NeedsPersonError(f"{account}. {advice}")
        _log.warning("%s", account)
        # Only now, so that a round that has stopped is asked about again once the server is fixed.
        for key, (_, reply, cache) in unreviewed.items():
            if reply is not None:
                cache.keep(key, json.dumps(reply).encode())

    async def _value(self, messages: Messages, cache: Cache, usage: Counter[str]) -> Any:
        key = self._model.key(messages)
        if (kept := cache.get(key)) is not None:
            usage["cached"] += 1
            return self._form.read(Reply(*json.loads(kept)))
        if key in self._unreviewed:
            usage["cached"] += 1
            raise self._unreviewed[key][0]
        reply = None
        try:
            reply = await self._model.reply(messages, usage)
            key = self._model.key(messages)  # Another model than expected may have replied.
            usage["calls"] += 1
            self._form.read(reply)
        except UnusableReplyError as why:
            usage["calls"] += reply is None
            self._unreviewed[key] = why, reply, cache
            raise
        # Another process may have been first, and its reply is then the truth.
        kept = cache.keep(key, json.dumps(reply).encode())
        return self._form.read(Reply(*json.loads(kept)))

    def _lately(self) -> _Share:
        """The sum over the fewest latest rounds that hold `_LATELY` replies."""
        unusable = total = 0
        for each in self._rounds:
            if total < _LATELY:
                unusable, total = unusable + each.unusable, total + each.total
        return _Share(unusable, total)


def _causes(usage: Counter[str], errors: list[UnusableReplyError]) -> str:
    examples = {error.cause: f', as in "{error.reason}"' for error in errors if error.reason}
    causes = []
    for name, count in sorted(usage.items()):
        if cause := name.partition(f"{UNUSABLE}: ")[2]:
            causes.append(f"{cause}: {count}{examples.get(cause, '')}")
    return "; ".join(causes)


class _Model:
    """A model on a server. This finds out which it is, and which fields of a request it takes."""

    def __init__(self, settings: ChatSettings, form: Form, max_tokens: int | None) -> None:
        self._settings = settings
        self._as_given = [form.options, max_tokens, settings.params]
        self._endpoint = Endpoint(settings.endpoint, settings.timeout)
        self._options = {"temperature": 0, **form.options}
        # An answer of one token is read from its probabilities, and more would not help.
        is_one_token = self._options["max_tokens"] == 1
        self._may_reason = max_tokens is None and not is_one_token
        if max_tokens is not None and not is_one_token:
            self._options["max_tokens"] = max_tokens
        if "max_completion_tokens" in settings.params:
            del self._options["max_tokens"]
        for name in settings.params:
            self._options.pop(name, None)
        self._options_work = False
        self._trying = asyncio.Lock()
        self._listed: Json | None = None
        self._answered_as = settings.model
        self._identified_until = -math.inf
        self._faults: Counter[str] = Counter()
        self._context: int | None = None

    def key(self, messages: Messages) -> str:
        """A reply's key has what the server says it runs, but no address, so that it can move."""
        identity = self._listed or {"id": self._answered_as}
        model = [self._settings.model, self._endpoint.variables.address, identity]
        return key_of([model, messages, *self._as_given])

    async def identify(self, usage: Counter[str]) -> None:
        """Ask what the server runs. A server with one model can be restarted with another."""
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

    async def _complete(self, messages: Messages, usage: Counter[str]) -> Json:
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

    async def _send(self, messages: Messages, options: Json, usage: Counter[str]) -> Json:
        request = {"model": self._settings.model, "messages": messages, **options}
        try:
            completion = await self._endpoint.complete(request | self._settings.params)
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

    def _adapted(self, options: Json, error: Failure) -> Json:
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

    def _blame_the_set_up(self, error: Failure) -> Exception:
        if isinstance(error, RejectedError):
            suspect = "the model's name and its settings"
        elif error.cause == "http 403":
            suspect = self._endpoint.variables.key
        else:
            return error
        failure = described(error.cause, error.reason)
        return NeedsPersonError(f"{failure}, even for a harmless prompt; check {suspect}")

    def _with_room_to_reason(self, options: Json) -> Json:
        limits = options.keys() & {"max_tokens", "max_completion_tokens"}
        raised = {name: max(options[name], _TOKENS_TO_REASON) for name in limits}
        return options | raised if self._may_reason else options

    async def _check_read_whole(
        self, messages: Messages, completion: Json, usage: Counter[str]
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


def _identity_among(models: list[Json], name: str) -> Json | None:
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
