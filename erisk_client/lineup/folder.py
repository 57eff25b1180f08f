"""The files of a model folder: a manifest, a team's code, and what each part learned."""

import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from erisk_client.errors import ContractError, InputError
from erisk_client.features.cleaning import Cleaning
from erisk_client.files import check_writable, replacing
from erisk_client.lineup.changes import digest, file_digest
from erisk_client.lineup.code import Code, write_files
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.parse import parse_parts
from erisk_client.lineup.settings import Places
from erisk_client.lineup.sources import module_digest
from erisk_client.model.part import Part, hooks_of, learned_by
from erisk_client.scorers.estimators import read_skops
from erisk_client.versions import versions

FORMAT = 3
MANIFEST = "manifest.json"
TRAINING = "training.npz"
"""What `erisk train --reuse` needs. A campaign does without it."""

Manifest = dict[str, Any]

_NO_FINDINGS: Manifest = {"watched": {}, "proof": None, "measures": []}
"""What training finds out once the folder can be loaded. Formats 1 and 2 have none of it."""


def fingerprint_of_format_2(manifest: Manifest, lineup: Lineup) -> str:
    """Unfinished campaigns know their models by this. It covers fewer modules than today's."""
    names = [kind.rpartition(":")[0] for kind in lineup.code.digests]
    names += [name for part in lineup.parts.values() for name in hooks_of(part).code_modules()]
    modules = {name: module_digest(name) for name in names if not name.endswith(".py")}
    return digest([manifest["fingerprint"], modules]) if modules else str(manifest["fingerprint"])


def check_target(out: Path, overwrite: bool) -> None:
    """Refuse early, before the training that would fill it."""
    if out.is_mount() or out.resolve() == Path.cwd():
        raise InputError(f"{out}: cannot be replaced, as it is in use; name a folder inside it")
    check_writable(out)
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / MANIFEST).is_file():
        raise InputError(f"{out}: exists and is not a model folder; choose another --out")
    if not overwrite:
        raise InputError(
            f"{out}: holds models already; replace them with --force or overwrite=True"
        )
    ours = {MANIFEST, TRAINING, "parts", "code"}
    if others := sorted(path.name for path in out.iterdir() if path.name not in ours):
        raise InputError(f"{out}: also holds {others[0]}, which --force would delete; move it")


@contextmanager
def drafting(out: Path, overwrite: bool) -> Iterator[Path]:
    """An empty folder that becomes `out` once it is whole."""
    check_target(out, overwrite)
    with replacing(out) as draft:
        draft.mkdir()
        yield draft
        check_target(out, overwrite)


def write_folder(
    folder: Path,
    lineup: Lineup,
    notes: Mapping[str, Any] | None = None,
    copied: Mapping[str, Path] | None = None,
) -> None:
    """`copied` gives, for parts that are unchanged, the model folder that has their files."""
    for name, part in lineup.parts.items():
        own = folder / "parts" / name
        if copied and name in copied:
            copy_folder(copied[name] / "parts" / name, own)
            continue
        try:
            _write_learned(own, learned_by(part), lineup.code.allowed)
        except OSError:
            raise
        except Exception as error:
            raise InputError(f"{lineup.source}, {name}: {' '.join(str(error).split())}") from error
    write_files(folder / "code", lineup.code.files)
    content = {"lineup": lineup.document(), "notes": notes or {}, "files": _hashes(folder)}
    manifest = {"format": FORMAT, "fingerprint": digest(content), "libraries": versions()} | content
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")


def add_findings(folder: Path, findings: Manifest) -> None:
    manifest = json.loads((folder / MANIFEST).read_bytes()) | findings
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")


def read_manifest(folder: Path, maker: str) -> Manifest:
    """Refuses a folder in which anything has changed. `maker` is the command that makes one."""
    path = folder / MANIFEST
    if not path.is_file():
        problem = f"has no {MANIFEST}" if folder.is_dir() else "no such folder"
        raise InputError(f"{folder}: {problem}; {maker} makes a model folder")
    try:
        manifest: Manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{folder}: its format {manifest['format']} is newer than {FORMAT}, "
                "the newest that this version reads; upgrade erisk-client"
            )
        content = {key: manifest[key] for key in ("lineup", "notes", "files")}
        if digest(content) != manifest["fingerprint"]:
            raise InputError(
                f"{path}: was changed after training; edit the line-up and train again"
            )
        expected = dict(manifest["files"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a manifest of ours: {error!r}") from None
    found = _hashes(folder)
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            raise InputError(f"{folder / name}: is missing, added or changed since training")
    if manifest["format"] == 1:  # It knew only this revision, and its models must keep to that.
        manifest["lineup"]["cleaning"] = 1
    return _NO_FINDINGS | manifest


def fill_parts(folder: Path, lineup: Lineup) -> None:
    """Give each part what it learned."""
    for name, part in lineup.parts.items():
        own = folder / "parts" / name
        try:
            vars(part).update(read_learned(own, lineup.code.allowed))
        except Exception as error:
            raise InputError(f"{own}: cannot be loaded: {error}") from error
        if hooks_of(part).runs_code and not lineup.code.allowed:
            raise InputError(
                f"{own}: holds code, which would be run; to allow it, pass --allow-code"
            )


def _hashes(folder: Path) -> dict[str, str]:
    """Of every file that loading may read. File managers' hidden files do not count."""
    paths = sorted([*folder.glob("parts/**/*"), *folder.glob("code/**/*")])
    return {
        path.relative_to(folder).as_posix(): file_digest(path)
        for path in paths
        if path.is_file() and not path.name.startswith(".") and path.suffix != ".pyc"
    }


def check_storable(key: str, value: object) -> None:
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"
    is_folder = isinstance(value, Path) and value.is_dir()
    is_model = is_torch(value) or hasattr(value, "get_params")
    if not (is_array or is_folder or is_model or _is_json(value)):
        raise ContractError(
            f"cannot store its attribute {key!r}, a {type(value).__name__}: use numeric arrays, "
            "scikit-learn estimators, torch modules, or plain lists and dicts of text and numbers"
        )


def _write_learned(folder: Path, learned: Mapping[str, Any], allow_code: bool) -> None:
    arrays, plain = {}, {}
    folder.mkdir(parents=True)
    for key, value in learned.items():
        check_storable(key, value)
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, np.ndarray):
            arrays[key] = np.array(value, order="C")
        elif isinstance(value, Path):
            copy_folder(value, folder / key)
        elif is_torch(value) or hasattr(value, "get_params"):
            _write_model(value, folder, key, allow_code)
        else:
            plain[key] = value
    (folder / "values.json").write_text(json.dumps(plain), "utf-8")
    (folder / "arrays.safetensors").write_bytes(safetensors.numpy.save(arrays))


def _write_model(model: object, folder: Path, key: str, allow_code: bool) -> None:
    try:
        if is_torch(model):
            sys.modules["torch"].save(model, folder / f"{key}.pt")
        else:
            import skops.io

            skops.io.dump(model, folder / f"{key}.skops")
            read_skops(folder / f"{key}.skops", allow_code)  # It writes a lambda, but reads none.
    except OSError:
        raise
    except Exception as error:
        raise ValueError(
            f"cannot store its attribute {key!r} ({error}); its classes and functions "
            "must be defined with class or def, at the top of their file"
        ) from error


def copy_folder(source: Path, target: Path) -> None:
    """Without the source's modes: a temporary folder's would shut a container's user out."""
    target.mkdir(parents=True)
    for path in source.iterdir():
        if path.is_dir():
            copy_folder(path, target / path.name)
        else:
            shutil.copyfile(path, target / path.name)


def read_learned(folder: Path, allow_code: bool) -> dict[str, Any]:
    learned: dict[str, Any] = json.loads((folder / "values.json").read_bytes())
    learned |= safetensors.numpy.load_file(folder / "arrays.safetensors")
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            learned[path.name] = path
        elif path.suffix == ".skops":
            learned[path.stem] = read_skops(path, allow_code)
        elif path.suffix == ".pt" and not allow_code:
            raise ValueError("it holds a pickle, which is code; to allow it, pass --allow-code")
        elif path.suffix == ".pt":
            import torch

            device = None if torch.cuda.is_available() else "cpu"
            learned[path.stem] = torch.load(path, device, weights_only=False)
    return learned


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module | torch.Tensor)


def _is_json(value: object) -> bool:
    """A Counter is not: it would come back equal, but as a dict, which behaves otherwise."""
    if type(value) is dict:
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return isinstance(value, str | int | float | None)


def build_parts(tables: Mapping[str, Any]) -> dict[str, Part]:
    """From tables of `features` and `scorers`, as a line-up has them."""
    return _parsed(tables, "the parts").parts


def save_parts(
    parts: Mapping[str, Part], out: Path, notes: Mapping[str, Any], overwrite: bool = False
) -> None:
    with drafting(out, overwrite) as folder:
        write_folder(folder, Lineup(parts=dict(parts), runs=[], source=str(out)), notes)


def load_parts(folder: Path, note: str, maker: str) -> tuple[dict[str, Part], Any]:
    """The parts, and the note of that name, which only the command `maker` writes."""
    manifest = read_manifest(folder, maker)
    if note not in manifest["notes"]:
        raise InputError(f"{folder}: erisk train made it, for run and replay; use {maker}")
    lineup = _parsed(manifest["lineup"], str(folder / MANIFEST))
    fill_parts(folder, lineup)
    return lineup.parts, manifest["notes"][note]


def _parsed(tables: Mapping[str, Any], source: str) -> Lineup:
    lineup = parse_parts(tables, Places(source), Code())
    named = [name for name, part in lineup.parts.items() if not isinstance(part, Cleaning)]
    return lineup.with_parts(named)
