"""The files of a model folder: a manifest, a team's code, and what each part learned."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from erisk_client.errors import InputError
from erisk_client.files import check_writable, replacing
from erisk_client.lineup.learned import check_loads, copy_folder, read_learned, write_learned
from erisk_client.lineup.lineup import Lineup
from erisk_client.versions import versions

MANIFEST = "manifest.json"
TRAINING = "training.npz"
"""What `erisk train --reuse` needs. A campaign does without it."""

Manifest = dict[str, Any]


def _name_the_cleaning(manifest: Manifest) -> Manifest:
    """Format 1 knew only the first revision of the cleaning, and its models must keep that."""
    return manifest | {"lineup": manifest["lineup"] | {"cleaning": 1}}


MIGRATIONS: list[Callable[[Manifest], Manifest]] = [_name_the_cleaning]
"""Append only. Entry n turns the manifest of format n + 1 into the next format's, in memory."""

FORMAT = len(MIGRATIONS) + 1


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
        raise InputError(f"{out}: holds models already; pass --force to replace them")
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
            write_learned(own, part.learned())
            check_loads(own, lineup.code.allowed)
        except OSError:
            raise
        except Exception as error:
            raise InputError(f"{lineup.source}, {name}: {' '.join(str(error).split())}") from error
    for name, source in lineup.code.files.items():
        (folder / "code").mkdir(exist_ok=True)
        (folder / "code" / name).write_bytes(source)
    content = {"lineup": lineup.document(), "notes": notes or {}, "files": _hashes(folder)}
    manifest = {
        "format": FORMAT,
        "fingerprint": digest(content),
        "libraries": versions(),
        **content,
    }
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
    for migrate in MIGRATIONS[manifest["format"] - 1 :]:
        manifest = migrate(manifest)
    return manifest


def fill_parts(folder: Path, lineup: Lineup) -> None:
    """Give each part what it learned."""
    for name, part in lineup.parts.items():
        own = folder / "parts" / name
        try:
            vars(part).update(read_learned(own, lineup.code.allowed))
        except Exception as error:
            raise InputError(f"{own}: cannot be loaded: {error}") from error
        if part.runs_code and not lineup.code.allowed:
            raise InputError(
                f"{own}: holds code, which would be run; to allow it, pass --allow-code"
            )


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hashes(folder: Path) -> dict[str, str]:
    """Of every file that loading may read. File managers' hidden files do not count."""
    paths = sorted([*folder.glob("parts/**/*"), *folder.glob("code/*")])
    return {
        path.relative_to(folder).as_posix(): file_digest(path)
        for path in paths
        if path.is_file() and not path.name.startswith(".")
    }
