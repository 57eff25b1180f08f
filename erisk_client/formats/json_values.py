"""JSON as servers and scripts really write it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from erisk_client.errors import InputError
from erisk_client.formats.opening import not_utf8, read_blocks, read_lines

MAX_DOCUMENT = 512_000_000
"""Bytes in a JSON file, which is parsed whole. JSON Lines has no such limit."""
MAX_VALUES = 20_000_000
"""In one document. Each takes up to about 100 bytes of memory, however few it takes as text."""

_HEX = "[0-9a-fA-F]"
_PAIR = rf"u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_HALF_A_PAIR = rf"u[dD][89a-fA-F]{_HEX}{{2}}"
_ESCAPE = re.compile(rf'\\(?:{_PAIR}|(?P<half>{_HALF_A_PAIR})|u{_HEX}{{4}}|["\\/bfnrt])?')


def parse_json(data: bytes | str) -> Any:
    """The value. Raises ValueError; a json.JSONDecodeError names the place.

    What strict JSON forbids but a post may hold does not stop it. Bad UTF-8 and half an emoji
    become U+FFFD, a backslash that starts no escape and raw control characters stay as they are,
    and NaN is null.
    """
    marks: Any = ",[{" if isinstance(data, str) else b",[{"  # A value follows one of these.
    if len(data) > MAX_VALUES and sum(map(data.count, marks)) > MAX_VALUES:
        raise ValueError(f"over {MAX_VALUES:,} values; split it, or use JSON Lines")
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        pass
    text = data if isinstance(data, str) else data.decode("utf-8", "replace")
    text = _ESCAPE.sub(_fixed, text.removeprefix("\ufeff").rstrip())
    try:
        return json.loads(text, strict=False, parse_int=_integer, parse_constant=lambda _: None)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def parse_json_in(path: Path, text: str, line: int = 1) -> Any:
    """The value of a text that starts at this line of the file."""
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{path}, {place}: not JSON: {error.msg.removesuffix(' at')}") from None
    except ValueError as error:
        raise InputError(f"{path}, line {line}: {error}") from None


def is_json_lines(path: Path) -> bool:
    """People name either form after the other, so the first line decides."""
    first = next(read_blocks(path, 1 << 16), b"").lstrip().partition(b"\n")[0]
    return not first.startswith(b"[") and first.strip() != b"{"


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Each line's number and value."""
    for number, line in enumerate(read_lines(path), 1):
        if not line.isspace():
            yield number, parse_json_in(path, line, number)


def read_json_list(path: Path) -> list[Any]:
    """The items of the file's list, or its one value."""
    document = bytearray()
    for block in read_blocks(path, 1 << 20):
        document += block
        if len(document) > MAX_DOCUMENT:
            raise InputError(f"{path}: over {MAX_DOCUMENT:,} bytes; split it, or use JSON Lines")
    try:
        value = parse_json_in(path, document.decode())
    except UnicodeDecodeError as error:
        raise not_utf8(path, error.object.count(b"\n", 0, error.start) + 1) from None
    return value if isinstance(value, list) else [value]


def strict_text(value: object) -> str:
    """As `as_text`, for a file, where a list or an object must not vanish. Raises ValueError."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    if isinstance(value, list | dict):
        raise ValueError("must be text, not a list or an object")
    return str(value)


def as_text(value: object) -> str:
    """A string or a number as text. Anything else is empty."""
    if type(value) is str:
        return value
    return str(value) if type(value) in (int, float) else ""


def _fixed(escape: re.Match[str]) -> str:
    if escape["half"]:
        return r"\ufffd"
    return r"\\" if escape[0] == "\\" else escape[0]


def _integer(digits: str) -> int | str:
    """Python refuses to convert thousands of digits."""
    return int(digits) if len(digits) < 100 else digits
