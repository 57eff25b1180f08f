"""Finding the team's files and modules that a file imports, and hashing them."""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path

from erisk_client.engine.failure import is_installed

Read = Callable[[str], bytes | None]
"""Gives the file at a path such as "package/module.py", if it is the team's."""


_RELATIVE_PATH = re.compile(r"(?:\w[\w .-]{0,99}/)*\w[\w .-]{0,99}")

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


def data_files_of(source: bytes, read: Read) -> dict[str, bytes]:
    """The files that a module names and may open beside itself, by way of `__file__`."""
    found = {}
    for node in _nodes_of(source) if b"__file__" in source else ():
        name = node.value if isinstance(node, ast.Constant) else None
        if isinstance(name, str) and _RELATIVE_PATH.fullmatch(name) and (content := read(name)):
            found[name] = content
    return found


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


def _nodes_of(source: bytes) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError):  # Running it will say so.
        yield from ast.walk(ast.parse(source))


def _imports_in(path: str, source: bytes) -> Iterator[str]:
    """Every module that a file may import, inside functions too, after the packages above it."""
    package = ".".join(Path(path).parent.parts)
    names = [package] if package else []
    for node in _nodes_of(source):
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
        has_libraries = any(Path(place).parent.glob("*.dist-info"))  # As from pip's --target.
        if place and file.is_file() and not is_installed(file) and not has_libraries:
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
