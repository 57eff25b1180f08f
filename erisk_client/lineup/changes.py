"""A fingerprint for each feature, scorer and run, so that one change recomputes one thing."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from erisk_client.engine.graph import run_owner
from erisk_client.errors import InputError
from erisk_client.lineup.code import source_digest
from erisk_client.lineup.folder import digest
from erisk_client.lineup.lineup import Lineup
from erisk_client.model.part import (
    Part,
    hooks_of,
    imports,
)
from erisk_client.model.policy import Policy
from erisk_client.model.scorer import SubjectScorer
from erisk_client.scorers.pipeline import TrainedPipeline


def recipe(lineup: Lineup, part: Part | Policy) -> dict[str, Any]:
    """The settings and the code that decide what it does."""
    table = lineup.table(part)
    speed_settings = hooks_of(part).speed_settings if isinstance(part, Part) else ()
    if isinstance(part, SubjectScorer):
        speed_settings += ("concurrency",)
    for key in speed_settings:
        table.pop(key, None)
    if isinstance(part, Part) and imports(part):
        table.pop("path", None)  # What counts is what the file holds.
    return {"table": table, "code": lineup.code.digest(type(part))}


def pickled_modules(part: Part) -> dict[str, str]:
    """The hashes, as they are now, of the modules whose code a stored pickle names."""
    if not isinstance(part, TrainedPipeline):
        return {}
    found = {}
    for name in part.code_modules():
        try:
            found[name] = source_digest(import_module(name))
        except Exception as error:
            raise InputError(
                f"{part.path} needs the module {name}: {type(error).__name__}: {error}"
            ) from error
    return found


def whole_fingerprint(lineup: Lineup, stored: str) -> str:
    """The manifest's fingerprint, joined by those of the modules that are not in the folder."""
    modules = dict(lineup.code.modules)
    for part in lineup.parts.values():
        modules |= pickled_modules(part)
    return digest([stored, modules]) if modules else stored


def fingerprints(lineup: Lineup, files: Mapping[str, str]) -> dict[str, str]:
    """Each covers those of all that its owner reads. `files` are the manifest's hashes."""
    found: dict[str, str] = {}
    for name, part in lineup.parts.items():
        own_files = {path: files[path] for path in files if path.startswith(f"parts/{name}/")}
        if isinstance(part, TrainedPipeline):
            # Its copy has other bytes at every training, so the file that it came from counts.
            own_files = {"source": part.source_digest, **pickled_modules(part)}
        wiring = lineup.wiring_table(name) | {"context": lineup.context_of(name)}
        inputs = [found[each] for each in lineup.inputs_of(name)]
        found[name] = digest([recipe(lineup, part), own_files, wiring, inputs])
    for number, run in enumerate(lineup.runs):
        found[run_owner(number)] = digest([recipe(lineup, run.policy), found[run.scorer]])
    return found
