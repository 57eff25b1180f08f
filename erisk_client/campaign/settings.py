"""Settings come from options, then the environment, then an env file."""

import difflib
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from dotenv.parser import Binding, parse_stream
from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator

from erisk_client.campaign.log import LogFormat
from erisk_client.errors import InputError
from erisk_client.lab.protocols import Protocol
from erisk_client.lab.settings import SHORTEST_TOKEN, Secret, Settings
from erisk_client.retry import Retries, using_retries
from erisk_client.signals import on_signals

_MAX_CHARACTERS = 1_000_000
_ANOTHER_SETTING = re.compile(r"ERISK_[A-Z_]+\s*=", re.IGNORECASE)
_RAW_VALUES = "ERISK_RAW_VALUES"

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Environment(BaseModel):
    """Each field is the variable ERISK_ and its name. No message quotes a value."""

    token: SecretStr | None = None
    server: str | None = None
    protocol: Protocol | None = None
    models: Path | None = None
    db: Path | None = None
    allow_code: bool = False
    timeout: Positive = Settings.timeout
    settle: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    retry_wait: Positive = Retries.first
    retry_max_wait: Positive = Retries.longest
    patience: Positive = Retries.patience
    max_reply: Positive = Settings.max_reply
    parallel_posts: bool = Settings.parallel_posts
    max_time: Positive | None = None
    notify: SecretStr | None = None
    log_format: LogFormat = LogFormat.AUTO

    @field_validator("protocol", "log_format", mode="before")
    @classmethod
    def _in_any_case(cls, word: object) -> object:
        return word.lower() if isinstance(word, str) else word

    @field_validator("models", "db")
    @classmethod
    def _from_home(cls, path: Path | None) -> Path | None:
        return path.expanduser() if path else None

    def require(self, name: str) -> Any:
        value = getattr(self, name)
        if value is None:
            option = "" if name in ("token", "notify") else f"give --{name}, or "
            raise InputError(
                f"no {name}: {option}set {variable(name)} in the environment or an --env-file"
            )
        return value

    def without_token(self, message: str) -> str:
        """A slip in an env file can put the token in a path, and so in a message."""
        token = self.token.get_secret_value() if self.token else ""
        return Secret(token).hide(message) if len(token) >= SHORTEST_TOKEN else message

    def lab_settings(self, stored_protocol: str | None = None) -> Settings:
        """A campaign that has begun keeps its protocol, unless another is asked for."""
        values = {field.name: getattr(self, field.name) for field in fields(Settings)}
        values["server"] = self.require("server")
        values["token"] = self.require("token").get_secret_value()
        values["protocol"] = self.protocol or stored_protocol or Settings.protocol
        return Settings(**values)


def variable(name: str) -> str:
    return f"ERISK_{name.upper()}"


@contextmanager
def settings_in_force(
    options: Mapping[str, Any], env_file: str | Path | None = None
) -> Iterator[Environment]:
    """While inside, models see the env file and the retry settings, and a signal raises `Stopped`.

    Nothing stays behind, so that a notebook's next call can have another file.
    """
    if unknown := options.keys() - Environment.model_fields.keys():
        known = ", ".join(Environment.model_fields)
        raise InputError(f"there is no setting {min(unknown)!r}; the settings are {known}")
    before = set(os.environ)
    environment = read_environment(options, Path(env_file) if env_file else None)
    from_file = set(os.environ) - before
    retries = Retries(environment.retry_wait, environment.retry_max_wait, environment.patience)
    try:
        with on_signals(), using_retries(retries):
            yield environment
    finally:
        for key in from_file:
            os.environ.pop(key, None)


def read_environment(options: Mapping[str, Any], env_file: Path | None = None) -> Environment:
    """An option that is None was not given, and an empty variable is not set."""
    if os.environ.pop(_RAW_VALUES, None):
        _parse_raw_values()
    in_file = _given(_read_env_file(env_file)) if env_file else {}
    variables = {key.upper(): text for key, text in _given(os.environ).items()}
    values, sources = {}, {}
    for name in Environment.model_fields:
        key = variable(name)
        if key in in_file:
            values[name], sources[name] = in_file.pop(key), f"{env_file}: {key}"
        if key in variables:
            if _ANOTHER_SETTING.search(variables[key]):
                raise InputError(f"{key} holds another setting; is a line break missing?")
            values[name], sources[name] = variables[key], key
        if options.get(name) is not None:
            values[name], sources[name] = options[name], f"--{name.replace('_', '-')} ({key})"
    try:
        environment = Environment.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        expected = problem["msg"].removeprefix("Input ").partition(", unable")[0]
        raise InputError(f"{sources[str(problem['loc'][0])]} {expected}") from None
    # Models read the rest, such as OPENAI_API_KEY, for themselves.
    for key, text in in_file.items():
        os.environ.setdefault(key, text)
    return environment


def _parse_raw_values() -> None:
    """Compose hands over an env file's values unparsed, as its own parser would expand `$`."""
    for key, text in os.environ.items():
        binding = next(parse_stream(io.StringIO(f"NAME={text}")))
        if binding.error:
            raise InputError(f"{key}: a quote in its value is not closed, or text follows it")
        os.environ[key] = _value_of(binding)


def _given(values: Mapping[str, str]) -> dict[str, str]:
    return {name: text.strip() for name, text in values.items() if text.strip()}


def _read_env_file(path: Path) -> dict[str, str]:
    """No message quotes a line, since any of them might be the token."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"{path}: too large for an env file")
    if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError(f"{path}: save it as UTF-8; PowerShell's > and >> write UTF-16")
    known = [variable(name) for name in Environment.model_fields]
    values = {}
    for binding in parse_stream(io.StringIO(text)):
        place = f"{path}, line {_line_of(binding)}"
        if binding.error or (binding.key and binding.value is None):
            raise InputError(f"{place}: expected NAME=value, or a # comment")
        if _ANOTHER_SETTING.search(_value_of(binding)):
            raise InputError(f"{place}: holds two settings; put a line break between them")
        key = (binding.key or "").upper()
        if key not in known and (close := difflib.get_close_matches(key, known, 1, 0.85)):
            raise InputError(f"{place}: unknown setting; did you mean {close[0]}?")
        if binding.key:
            values[key if key in known else binding.key] = _value_of(binding)
    return values


def _line_of(binding: Binding) -> int:
    """A binding starts with the blank lines above it."""
    source = binding.original.string
    blank = source.removesuffix(source.lstrip())
    return binding.original.line + blank.count("\n")


def _value_of(binding: Binding) -> str:
    """With nothing before it, the parser takes a trailing comment for the value."""
    after_name = binding.original.string.partition("=")[2]
    return "" if after_name.lstrip().startswith("#") else binding.value or ""
