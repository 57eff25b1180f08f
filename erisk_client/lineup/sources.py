"""Finding all of a team's code that a class depends on, and hashing it."""

import ast
import dis
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property, partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from erisk_client.engine.failure import is_installed

Read = Callable[[str], bytes | None]
"""Gives the file at a path such as "package/module.py", if it is the team's."""

_MUTATORS = {"append", "add", "extend", "update", "setdefault", "pop", "clear", "put"}

_as_imported: dict[str, tuple[ModuleSpec, bytes]] = {}


def module_of(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def files_imported_by(path: str, source: bytes, read: Read) -> tuple[dict[str, bytes], set[str]]:
    """This file and all that it imports through `read`; and the modules that are not there."""
    files, others, waiting = {path: source}, set(), [path]
    while waiting:
        importing = waiting.pop()
        for module in _imports_in(importing, files[importing]):
            found = _file_of(module, read)
            if found is None:
                others.add(module)
            elif found[0] not in files:
                files[found[0]] = found[1]
                waiting.append(found[0])
    own = {module_of(name).partition(".")[0] for name in files}
    return files, {module for module in others if module.partition(".")[0] not in own}


def module_digest(name: str) -> str:
    """Of an importable module's file; empty if it has none."""
    module = sys.modules[name]
    file = Path(getattr(module, "__file__", None) or "")
    return hashlib.sha256(_as_loaded(name, file)).hexdigest() if file.is_file() else ""


def own_modules_imported_by(*modules: str) -> dict[str, str]:
    """Hashes of the team's modules among these, and of those that they import in turn.

    A module is the team's unless it is part of Python or lies in site-packages.
    """
    digests = {}
    for module in modules:
        if found := _file_of(module, _read_own):
            files, _ = files_imported_by(*found, _read_own)
            for path, source in files.items():
                digests[module_of(path)] = hashlib.sha256(source).hexdigest()
    return digests


def _imports_in(path: str, source: bytes) -> Iterator[str]:
    """Every module that a file may import, inside functions too, after the packages above it."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Running it will say so.
        return
    package = ".".join(Path(path).parent.parts)
    names = [package] if package else []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
    for name in names:
        parts = name.split(".")
        for length in range(1, len(parts) + 1):
            yield ".".join(parts[:length])


def _file_of(module: str, read: Read) -> tuple[str, bytes] | None:
    if module.partition(".")[0] in (*sys.stdlib_module_names, "erisk_client"):
        return None
    stem = module.replace(".", "/")
    for path in (f"{stem}/__init__.py", f"{stem}.py"):
        if (source := read(path)) is not None:
            return path, source
    return None


def _read_own(path: str) -> bytes | None:
    try:
        spec = find_spec(module_of(path).partition(".")[0])
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    for place in spec.submodule_search_locations or [spec.origin or ""]:
        file = Path(place).parent / path
        if place and file.is_file() and not is_installed(file):
            return _as_loaded(module_of(path), file)
    return None


def _as_loaded(name: str, file: Path) -> bytes:
    """In a notebook, an edit takes effect only with a reload, which gives a module a new spec."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return file.read_bytes()
    if name not in _as_imported or _as_imported[name][0] is not spec:
        _as_imported[name] = spec, file.read_bytes()
    return _as_imported[name][1]


def notebook_digest(defined: object) -> str:
    """Of a class or function in a notebook or script, and of all there that it refers to."""
    description = "\0".join(_describe(defined, seen=set()))
    return hashlib.sha256(description.encode(errors="surrogatepass")).hexdigest()


def _describe(value: Any, seen: set[int]) -> Iterator[str]:
    """Words that change when the value does, and are the same in a restarted notebook."""
    if isinstance(value, str | bytes | int | float | Path | None):
        yield repr(value)
    elif isinstance(value, set | frozenset):
        yield from sorted(repr(list(_describe(item, set()))) for item in value)
    elif isinstance(value, ModuleType):
        yield repr((value.__name__, sorted(own_modules_imported_by(value.__name__).items())))
    elif _is_library_code(value):
        yield value.__qualname__
        yield from _describe(sys.modules.get(value.__module__), seen)
    elif id(value) in seen:
        yield "again"
    elif (pieces := _pieces_of(value)) is not None:
        yield f"{type(value).__name__} of {len(pieces)}"
        for piece in pieces:
            yield from _describe(piece, seen | {id(value)})
    else:
        import joblib

        try:
            yield str(joblib.hash(value))
        except Exception:  # Such as a client with open connections.
            yield type(value).__qualname__


def _is_library_code(value: Any) -> bool:
    return isinstance(value, type | FunctionType) and value.__module__ != "__main__"


def _pieces_of(value: Any) -> list[Any] | None:
    """What a value is made of, or None for data that can be hashed whole."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, type):
        members = {key: each for key, each in vars(value).items() if _is_written(key, each)}
        settings = [each.name for each in fields(value)] if is_dataclass(value) else []
        return [value.__name__, value.__bases__, settings, members]
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = {name: value.__globals__.get(name) for name in _constants_read_by(value.__code__)}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]
    if isinstance(value, CodeType):
        steps = list(dis.get_instructions(value))
        imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
        return [value.co_code, value.co_consts, value.co_names, own_modules_imported_by(*imported)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, cached_property):
        return [value.func]
    if hasattr(value, "__wrapped__"):  # A static method, or a cached function.
        return [value.__wrapped__]
    if hasattr(value, "state_dict"):  # torch's own pickles differ from one process to the next.
        weights = [each.float().cpu().numpy() for each in value.state_dict().values()]
        return [type(value), weights]
    if type(value).__module__ == "__main__":
        return [type(value), getattr(value, "__dict__", None)]
    return None


def _is_written(name: str, member: Any) -> bool:
    """Whether the team wrote this member of a class, rather than Python or dataclasses."""
    if not name.startswith(("__", "_abc")):
        return True
    code = getattr(member, "__code__", None)
    return (
        code is not None and not hasattr(member, "__wrapped__") and code.co_filename != "<string>"
    )


def _constants_read_by(code: CodeType) -> list[str]:
    """The globals that code reads, less those that it changes, such as a list of calls."""
    read: set[str] = set()
    changed: set[str] = set()
    waiting = [code]
    while waiting:
        inner = waiting.pop()
        waiting += [each for each in inner.co_consts if isinstance(each, CodeType)]
        steps = list(dis.get_instructions(inner))
        changed_at = {_start(step) for step in steps if _changes_a_container(step)}
        for step in steps:
            if step.opname == "STORE_GLOBAL":
                changed.add(step.argval)
            elif step.opname == "LOAD_GLOBAL":
                (changed if _start(step) in changed_at else read).add(step.argval)
    return sorted(read - changed)


def _changes_a_container(step: dis.Instruction) -> bool:
    is_method = step.opname in ("LOAD_METHOD", "LOAD_ATTR")
    return step.opname == "STORE_SUBSCR" or (is_method and step.argval in _MUTATORS)


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    """`calls.append` and `calls[key]` start where `calls` does."""
    assert step.positions is not None
    return step.positions.lineno, step.positions.col_offset
