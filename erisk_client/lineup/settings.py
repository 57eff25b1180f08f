"""Checking a line-up's tables of settings, and saying where in its file a mistake is."""

import json
import math
import re
import tomllib
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import MISSING, dataclass, fields
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from erisk_client.errors import InputError

MAX_KEY_PARTS = 32
"""In a key such as `a.b.c`. tomllib's time and memory grow with the square of their number."""

_STRING = re.compile(r""""(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?""")
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_KEY_PARTS}}}")


def parse_toml(text: str) -> dict[str, Any]:
    """The document's tables. Raises ValueError."""
    for number, line in enumerate(text.split("\n"), 1):
        if _LONG_KEY.search(_STRING.sub("string", line)):
            raise ValueError(f"a key has over {MAX_KEY_PARTS} dotted parts (at line {number})")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{error}{_invisible_cause(text, error)}") from None


def _invisible_cause(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Text that is copied from a web page or a paper brings characters that look ordinary."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    if place is None:
        return ""
    line, column = map(int, place.groups())
    character = text.split("\n")[line - 1][column - 1 : column]
    if character.isascii():
        return ""
    name = unicodedata.name(character, "special character").lower()
    return f": there is a {name} there (U+{ord(character):04X}); type it again"


class SettingError(ValueError):
    def __init__(self, message: str, word: str = "") -> None:
        super().__init__(message)
        self.word = word
        """What to look for in the file, to give the line."""


def pick(word: object, choices: Collection[str], what: str) -> str:
    """The choice that a word means, in any letter case and with `-` or `_`."""
    if isinstance(word, str) and word in choices:
        return word
    for choice in choices:
        if _folded(choice) == _folded(str(word)):
            return choice
    close = get_close_matches(str(word), choices, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"there are: {', '.join(choices) or 'none'}"
    raise SettingError(f"unknown {what} {word!r}; {hint}", str(word))


def known_keys(table: object, keys: Collection[str]) -> dict[str, Any]:
    checked = {pick(key, keys, "key"): value for key, value in as_table(table).items()}
    if len(checked) < len(as_table(table)):
        raise SettingError("a key is given twice, in two spellings")
    return checked


def split_keys(table: object, keys: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the keys that the table has, in any spelling, and the rest of the table."""
    given, rest = {}, {}
    for key, value in as_table(table).items():
        if _folded(str(key)) in keys:
            given[key] = value
        else:
            rest[key] = value
    return known_keys(given, keys), rest


def as_table(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise SettingError(f"expected a table of settings, got {value!r:.40}")
    return value


def convert(key: str, value: Any, annotation: Any) -> Any:
    if get_origin(annotation) is Literal and isinstance(get_args(annotation)[0], str):
        return pick(value, get_args(annotation), key)
    try:
        converted = msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        raise SettingError(f"{key} = {value!r:.40}: {error}", key) from None
    if isinstance(converted, float) and not math.isfinite(converted):
        raise SettingError(f"{key} must be a finite number", key)
    return converted


def settings_for(cls: Any, table: Mapping[str, Any]) -> dict[str, Any]:
    try:
        annotations = get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise SettingError(f"an annotation of {cls.__name__} cannot be read: {error}") from None
    given = known_keys(table, [field.name for field in fields(cls)])
    for field in fields(cls):
        required = field.default is MISSING and field.default_factory is MISSING
        if required and field.name not in given:
            raise SettingError(f"{field.name} is missing")
        value = given.get(field.name, field.default)
        # The model folder and `tune` write settings down, and TOML has no None.
        if value is not MISSING and not _writable(value, may_be_none=field.default is None):
            raise SettingError(
                f"{field.name} = {value!r:.40}: a setting is text, a number, true or false, "
                "or a list or table of those",
                field.name,
            )
    return {key: convert(key, value, annotations[key]) for key, value in given.items()}


def _writable(value: object, may_be_none: bool) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return value is not None or may_be_none


def _folded(word: str) -> str:
    return word.strip().casefold().replace("-", "_")


@dataclass(frozen=True)
class Places:
    source: str
    text: str = ""
    """Empty if the line-up was given as Python's tables."""

    def in_table(self, table: str) -> AbstractContextManager[None]:
        """Blames a ValueError on a table such as "scorers.linear", or on the whole file for ""."""
        return self._blaming(table, f"[{table}]" if table else "", 0)  # "[]" is an empty list.

    def in_run(self, number: int) -> AbstractContextManager[None]:
        return self._blaming(f"run {number}", "[[runs]]", number)

    @contextmanager
    def _blaming(self, place: str, heading: str, occurrence: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            word = error.word if isinstance(error, SettingError) else ""
            line = self._line_of(word, heading, occurrence) if word else ""
            where = ", ".join(filter(None, [self.source, line, place]))
            raise InputError(f"{where}: {error}") from error

    def _line_of(self, word: str, heading: str, occurrence: int) -> str:
        """The first line with the word, from that heading on, or else from the top."""
        lines = [line.partition("#")[0] for line in self.text.split("\n")]
        headings = [index for index, line in enumerate(lines) if heading in line]
        start = headings[occurrence] if occurrence < len(headings) else 0
        whole_word = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])")
        for index in range(start, len(lines)):
            if whole_word.search(lines[index]):
                return f"line {index + 1}"
        return ""
