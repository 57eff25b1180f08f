"""What has changed: one fingerprint for each feature, scorer and run.

A resume, a rebuild and `train --reuse` all compare these. They differ only in what they say that a
part is made of: its stored files, or the corpus and the files that it would be trained from.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from erisk_client.engine.graph import run_owner
from erisk_client.errors import InputError
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.sources import module_digest, own_modules_imported_by
from erisk_client.model.part import (
    BuiltIn,
    Origin,
    Part,
    hooks_of,
    imports,
    inputs_of,
    learned_by,
    settings_of,
)
from erisk_client.model.policy import BuiltInPolicy, Policy
from erisk_client.model.scorer import SubjectScorer

MAX_FILES = 1000
"""A folder with more is taken for a data set or a cache, and not for part of a model."""

_BUILT_IN_FILES = ("path", "model", "symptoms")


def fingerprints(lineup: Lineup, made_of: Mapping[str, Any], gates: bool = True) -> dict[str, str]:
    """Each covers its owner's settings and code, what it is `made_of`, and all that it reads.

    Without `gates`, `only_if` and `reads` are left out. They change scores, not what is learned.
    """
    found: dict[str, str] = {}
    for name, part in lineup.parts.items():
        wiring = lineup.wiring_table(name) | {"context": lineup.context_of(name)}
        inputs = lineup.inputs_of(name)
        if not gates:
            wiring = {"text": lineup.text_of(name)}
            inputs = inputs[: len(inputs_of(part))]
        own = made_of.get(name, {})
        found[name] = digest([_recipe(lineup, part), own, wiring, [found[each] for each in inputs]])
    for number, run in enumerate(lineup.runs):
        covered = [_recipe(lineup, run.policy), found[run.scorer]]
        if own := made_of.get(run_owner(number)):
            covered.append(own)
        found[run_owner(number)] = digest(covered)
    return found


def unchanged(before: Mapping[str, str], now: Mapping[str, str]) -> set[str]:
    return {owner for owner, fingerprint in now.items() if before.get(owner) == fingerprint}


def outside_code(lineup: Lineup, member: Part | Policy) -> dict[str, str]:
    """The hashes, as they are now, of the code that it runs and that is in no model folder."""
    found = dict(lineup.code.digests_of(type(member)).outside)
    for name in member.code_modules() if isinstance(member, BuiltIn) else ():
        try:
            import_module(name)
        except Exception as error:
            raise InputError(
                f"a stored model needs the module {name}: {type(error).__name__}: {error}"
            ) from error
        found |= {name: module_digest(name), **own_modules_imported_by(name)}
    return found


def named_words(member: Part | Policy) -> dict[str, list[str]]:
    """For each setting that could name files or folders, its words."""
    settings = settings_of(member)
    if isinstance(member, BuiltIn | BuiltInPolicy):
        is_local = isinstance(member, BuiltIn) and not member.remote
        settings = {key: settings.get(key) for key in _BUILT_IN_FILES if is_local}
    settings.pop("feature", None)
    return {key: _words_in(value) for key, value in settings.items()}


def files_at(word: str, origin: Origin) -> dict[str, Path]:
    """The file or the folder's files that a word names, each spelt as the word would spell it."""
    # A setting such as a prompt may be too long for a path, or start with "~".
    with suppress(OSError, RuntimeError, ValueError):
        for path in (origin.locate(word), Path(word)):
            if path.is_file():
                return {word: path}
            if path.is_dir() and not Path.cwd().is_relative_to(path.resolve()):
                found = list(islice(filter(Path.is_file, path.rglob("*")), MAX_FILES + 1))
                if len(found) <= MAX_FILES:
                    return {str(word / each.relative_to(path)): each for each in sorted(found)}
    return {}


def digests_of_named_files(lineup: Lineup) -> dict[Path, str]:
    """Hash the files that the settings of a team's own classes name."""
    words = [word for member in lineup.members.values() for word in _teams_words(member)]
    files = [file for word in words for file in files_at(word, lineup.origin).values()]
    return {file.resolve(): file_digest(file) for file in files}


def files_to_watch(lineup: Lineup, before: dict[Path, str]) -> dict[str, dict[str, str]]:
    """For each part and run, hashes of the named files that it may read during a campaign.

    A file that `import_model` took in is left out, unless the part has kept its path. So is one
    that is not as it was `before` training, since the part writes to it.
    """
    watched: dict[str, dict[str, str]] = {}
    for owner, member in lineup.members.items():
        located = lineup.code.located.get(owner, [])
        words = [word for word in _teams_words(member) if word not in located]
        stored = learned_by(lineup.parts[owner]).values() if located else ()
        names = tuple(Path(word).name for word in located)
        words += [value for value in stored if isinstance(value, str) and value.endswith(names)]
        for word in words:
            for spelling, file in files_at(word, lineup.origin).items():
                if before.get(file.resolve()) == file_digest(file):
                    watched.setdefault(owner, {})[spelling] = before[file.resolve()]
    return watched


def _teams_words(member: Part | Policy) -> list[str]:
    return [] if isinstance(member, BuiltIn) else _words_in(named_words(member))


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _recipe(lineup: Lineup, member: Part | Policy) -> dict[str, Any]:
    """The settings and the code that decide what it does."""
    table = lineup.table(member)
    if isinstance(member, Part):
        for key in hooks_of(member).speed_settings:
            table.pop(key, None)
        if isinstance(member, SubjectScorer):
            table.pop("concurrency", None)
        if imports(member):
            table.pop("path", None)  # What counts is what the file holds.
    return {"table": table, "code": lineup.code.digests_of(type(member)).own}


def _words_in(value: object) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [word for item in value for word in _words_in(item)]
    return [value] if isinstance(value, str) and value else []
