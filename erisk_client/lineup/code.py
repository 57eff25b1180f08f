"""Loading a team's own code, which a line-up names, with the team's modules that it imports."""

import builtins
import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import Any, NamedTuple

from erisk_client.features.pretrained import scratch_folder
from erisk_client.lineup.notebook import notebook_digest
from erisk_client.lineup.sources import (
    data_files_of,
    files_imported_by,
    module_digest,
    module_of,
    own_modules_imported_by,
)

_PREFIX = "erisk_code_"
_INSTALLING = Lock()


class Source(NamedTuple):
    """A folder that holds only a team's file, and the modules beside it that it imports."""

    folder: Path
    file: str


class Digests(NamedTuple):
    """What identifies the code of one kind."""

    own: str
    outside: dict[str, str]
    """For each piece of it that does not travel in the model folder, a hash."""


@dataclass
class Code:
    """The code that a line-up names, as `file.py:Name` or `package.module:Name`."""

    allowed: bool = False
    folder: Path = Path()
    files: dict[str, bytes] = field(default_factory=dict)
    """Files travel in the model folder, and modules stay where they are installed."""
    origins: dict[str, Path] = field(default_factory=dict)
    digests: dict[str, Digests] = field(default_factory=dict)
    """By kind."""
    kinds: dict[type, str] = field(default_factory=dict)
    """How each class of a team's own is spelt."""
    defined: dict[str, Any] = field(default_factory=dict)
    """What each kind names, if it is in a module or a notebook."""
    located: dict[str, list[str]] = field(default_factory=dict)
    """For each part, the paths that its `import_model` asked for."""

    @property
    def is_in_notebook(self) -> bool:
        """Whether a notebook or the running script defines any of it."""
        return any(kind.startswith("__main__:") for kind in self.defined)

    def resolve(self, kind: str) -> tuple[str, Any]:
        """The kind as a model folder spells it, and what it names."""
        self._check_allowed(kind)
        place, _, name = kind.rpartition(":")
        try:
            if place.endswith(".py"):
                module = _Importer.load(self._take_in(kind), self.folder / place)
            else:
                module = import_module(place)
        except Exception as error:
            raise ValueError(f"loading {place}: {type(error).__name__}: {error}") from error
        if place == "__main__" and not hasattr(module, name):
            raise ValueError(
                f"{name} was defined in a notebook or script, and is not defined here; "
                f'run its cell, or move it to a file, and name it as "file.py:{name}"'
            )
        if not hasattr(module, name):
            raise ValueError(f"{place} has no {name!r}")
        if not place.endswith(".py"):
            self.defined[kind] = getattr(module, name)
            self.digests[kind] = _digests_now(kind, self.defined[kind])
        return _spelt(kind), getattr(module, name)

    def refreshed(self) -> "Code":
        """With the digests of what may have been edited since, in a notebook."""
        now = {kind: _digests_now(kind, defined) for kind, defined in self.defined.items()}
        return replace(self, digests=self.digests | now)

    def offer_modules(self) -> None:
        """Have plain names mean this code's modules, though another version has been loaded."""
        prefixes = tuple(f"{_PREFIX}{each.own[:16]}_" for each in self.digests.values())
        for name, module in list(sys.modules.items()):
            if name.startswith(prefixes):
                _offer(module, name[len(prefixes[0]) :])

    def locate(self, kind: str) -> tuple[str, Source]:
        """Like `resolve`, for a file that another interpreter runs, so that we must not."""
        self._check_allowed(kind)
        place = kind.rpartition(":")[0]
        if not place.endswith(".py"):
            raise ValueError('with python, the kind names a file, as in "predict.py:score"')
        try:
            files = self._take_in(kind, runs_here=False)
        except OSError as error:
            raise ValueError(f"loading {place}: {error.strerror}") from error
        folder = scratch_folder()
        write_files(folder, files)
        return _spelt(kind), Source(folder, Path(place).name)

    def digests_of(self, cls: type) -> Digests:
        """Empty for a class that is built in."""
        return self.digests.get(self.kinds.get(cls, ""), Digests("", {}))

    def respell(self, kind: str, folder: Path) -> str:
        """A kind as a line-up in that folder would name it."""
        file, _, name = kind.rpartition(":")
        if file not in self.origins:
            return kind
        return f"{relative(self.origins[file], folder)}:{name}"

    def _check_allowed(self, kind: str) -> None:
        if not self.allowed:
            raise ValueError(
                f"{kind!r} is code, which would be run; to allow it, pass --allow-code"
            )

    def _take_in(self, kind: str, runs_here: bool = True) -> dict[str, bytes]:
        """The kind's file, and those beside it that it imports, by their paths from its folder."""
        place = kind.rpartition(":")[0]
        path = self.folder / place

        def beside(name: str) -> bytes | None:
            if place in self.origins:  # A worker on another machine has only the bytes.
                return self.files.get(name)
            file = path.parent / name
            return file.read_bytes() if file.is_file() else None

        source = self.files[place] if place in self.origins else path.read_bytes()
        files, others = files_imported_by(path.name, source, beside)
        if runs_here:  # A function in another environment names its own, in `files`.
            files |= data_files_of(source, beside)
        for name, content in files.items():
            if self.files.setdefault(name, content) != content:
                raise ValueError(f"two different files are called {name}")
        self.origins.setdefault(path.name, path)
        outside = own_modules_imported_by(*others) if runs_here else {}
        self.digests[_spelt(kind)] = Digests(_digest_of(files), outside)
        return files


class _Importer(Loader):
    """Runs one version of a team's files, under names that no other version has.

    It runs the bytes in hand, since an ordinary import would write a cache into the model folder.
    """

    def __init__(self, files: Mapping[str, bytes], main: Path) -> None:
        self.name = _PREFIX + _digest_of(files)[:16]
        self._files = files
        self._main = main
        modules = {module_of(path): path for path in files if path.endswith(".py")}
        self._paths = {self._renamed(module): path for module, path in modules.items()}
        self._top_names = {module.partition(".")[0] for module in modules} - {main.stem}

    @classmethod
    def load(cls, files: Mapping[str, bytes], main: Path) -> ModuleType:
        importer = cls(files, main)
        with _INSTALLING:
            installed = [each.name for each in sys.meta_path if isinstance(each, cls)]
            if importer.name not in installed:
                sys.meta_path.insert(0, importer)
        return import_module(importer.name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        has_modules = any(other.startswith(f"{name}.") for other in self._paths)
        if name not in self._paths and not has_modules:
            return None
        is_package = has_modules or self._paths[name].endswith("__init__.py")
        return ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ != self.name:
            _offer(module, module.__name__.removeprefix(f"{self.name}_"))
        if path := self._paths.get(module.__name__):
            module.__file__ = str(self._main.parent / path)
            if self._top_names:
                vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            exec(compile(self._files[path], module.__file__, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        # A helper may import the main file, but that may itself import a library of its own name.
        is_main = name == self._main.stem and (globals or {}).get("__name__") != self.name
        if level == 0 and (is_main or name.partition(".")[0] in self._top_names):
            name = self._renamed(name)
        return __import__(name, globals, locals, fromlist, level)

    def _renamed(self, module: str) -> str:
        return self.name if module == self._main.stem else f"{self.name}_{module}"


def _digests_now(kind: str, defined: object) -> Digests:
    module = kind.rpartition(":")[0]
    if module == "__main__":
        own, helpers = notebook_digest(defined), {}
    else:
        own, helpers = module_digest(module), own_modules_imported_by(module)
        helpers.pop(module, None)
    return Digests(own, {"kind": own, **helpers})


def _offer(module: ModuleType, plain_name: str) -> None:
    """A team's pickles name its modules plainly. Those names are given, if nothing has them."""
    taken = find_spec(plain_name.partition(".")[0])
    if taken is None or taken.name.startswith(_PREFIX):
        sys.modules[plain_name] = module


def _digest_of(files: Mapping[str, bytes]) -> str:
    """For a file that stands alone, its own hash. Stored estimators name their code by it."""
    main, *helpers = files
    digest = hashlib.sha256(files[main])
    for name in sorted(helpers):
        digest.update(f"\0{name}\0".encode() + files[name])
    return digest.hexdigest()


def _spelt(kind: str) -> str:
    place, _, name = kind.rpartition(":")
    return f"{Path(place).name}:{name}"


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)


def relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()
