"""Hashing a class or function that has no file, since a notebook or the script defines it."""

import dis
import hashlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from erisk_client.lineup.sources import own_modules_imported_by

_MUTATORS = {"append", "add", "extend", "update", "setdefault", "pop", "clear", "put"}


def notebook_digest(defined: object) -> str:
    """It covers all there that the code refers to, and is the same in a restarted notebook."""
    describer = _Describer()
    list(describer.describe(defined))  # This finds out which names the code itself changes.
    description = "\0".join(describer.describe(defined))
    return hashlib.sha256(description.encode(errors="surrogatepass")).hexdigest()


class _Describer:
    def __init__(self) -> None:
        self._changed: set[str] = set()
        """Globals and attributes that are the code's own state, such as a cache."""

    def describe(self, value: Any, inside: frozenset[int] = frozenset()) -> Iterator[str]:
        """Words that change when the value does."""
        if isinstance(value, str | bytes | int | float | Path | None):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(repr(list(self.describe(item))) for item in value)
        elif isinstance(value, ModuleType):
            yield repr((value.__name__, own_modules_imported_by(value.__name__)))
        elif isinstance(value, type | FunctionType) and value.__module__ != "__main__":
            yield repr((value.__qualname__, own_modules_imported_by(value.__module__ or "")))
        elif id(value) in inside:
            yield "again"
        elif _is_data(value):
            import joblib

            yield str(joblib.hash(value))
        else:
            pieces = self._pieces_of(value)
            yield f"{type(value).__name__} of {len(pieces)}"
            for piece in pieces:
                yield from self.describe(piece, inside | {id(value)})

    def _pieces_of(self, value: Any) -> list[Any]:
        """Empty for a library's object, such as a client, which changes as it is used."""
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, type):
            members = {key: each for key, each in vars(value).items() if _is_written(key, each)}
            settings = [each.name for each in fields(value)] if is_dataclass(value) else []
            return [value.__name__, value.__bases__, settings, self._constant(members)]
        if isinstance(value, FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = {name: value.__globals__.get(name) for name in self._globals_of(value.__code__)}
            defaults = [value.__defaults__, value.__kwdefaults__]
            return [value.__code__, defaults, cells, self._constant(used)]
        if isinstance(value, CodeType):
            steps = dis.get_instructions(value)
            modules = own_modules_imported_by(
                *(s.argval for s in steps if s.opname == "IMPORT_NAME")
            )
            return [value.co_code, value.co_consts, value.co_names, modules]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, cached_property):
            return [value.func]
        if hasattr(value, "__wrapped__"):  # A static method, or a cached function.
            return [value.__wrapped__]
        if hasattr(value, "named_parameters"):  # torch's pickles differ from process to process.
            weights = [each.detach().float().cpu().numpy() for each in value.parameters()]
            return [type(value), weights]
        if hasattr(value, "pattern"):
            return [value.pattern]
        if type(value).__module__ == "__main__":
            return [type(value), self._constant(getattr(value, "__dict__", {}))]
        return []

    def _constant(self, values: dict[str, Any]) -> dict[str, Any]:
        return {
            key: each for key, each in values.items() if callable(each) or key not in self._changed
        }

    def _globals_of(self, code: CodeType) -> list[str]:
        """The globals that code reads. What it changes is noted on the way."""
        steps = list(dis.get_instructions(code))
        # `calls.append` and `self.cache[key] = value` start where what they change does.
        changed_at = {_start(step) for step in steps if _changes_a_container(step)}
        stores = ("STORE_GLOBAL",) if code.co_name == "__init__" else ("STORE_GLOBAL", "STORE_ATTR")
        for step in steps:
            is_load = step.opname in ("LOAD_GLOBAL", "LOAD_ATTR")
            if step.opname in stores or (is_load and _start(step) in changed_at):
                self._changed.add(step.argval)
        names = [step.argval for step in steps if step.opname == "LOAD_GLOBAL"]
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                names += self._globals_of(inner)
        return names


def _is_data(value: Any) -> bool:
    """An array, a table or a library's estimator."""
    if type(value).__module__ == "__main__" or isinstance(value, type):
        return False
    is_table = type(value).__module__.startswith("pandas")
    return isinstance(value, np.ndarray | np.generic) or is_table or hasattr(value, "get_params")


def _is_written(name: str, member: Any) -> bool:
    """Whether the team wrote this member of a class, rather than Python or dataclasses."""
    if not name.startswith(("__", "_abc")):
        return True
    code = getattr(member, "__code__", None)
    is_made_up = code is None or hasattr(member, "__wrapped__") or code.co_filename == "<string>"
    return not is_made_up


def _changes_a_container(step: dis.Instruction) -> bool:
    is_method = step.opname in ("LOAD_METHOD", "LOAD_ATTR")
    return step.opname == "STORE_SUBSCR" or (is_method and step.argval in _MUTATORS)


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    assert step.positions is not None
    return step.positions.lineno, step.positions.col_offset
