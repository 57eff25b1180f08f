"""A line-up: which runs a team wants, and the features and scorers that they need."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from erisk_client.engine.graph import Graph, Run
from erisk_client.errors import InputError
from erisk_client.features.cleaning import Cleaning
from erisk_client.lineup.code import Code, relative
from erisk_client.lineup.kinds import built_in_kind
from erisk_client.model.part import Origin, Part, imports, settings_of
from erisk_client.model.policy import Policy
from erisk_client.model.scorer import Scorer
from erisk_client.policies.search import Search

_FILE_SETTINGS = {"path", "symptoms"}


@dataclass(frozen=True)
class RunToTune(Run):
    """A run with an `aim`. Training replaces it by a `Run` with the best policy that it finds."""

    search: Search


@dataclass(frozen=True, kw_only=True)
class Lineup(Graph):
    """A plan that was read from tables of settings, and can be written as those again."""

    source: str = "the line-up"
    """What messages call it."""
    code: Code = field(default_factory=Code)

    @property
    def origin(self) -> Origin:
        return Origin(self.code.folder, self.code.allowed)

    def is_teams(self, part: Part | Policy) -> bool:
        """Whether its code is a team's own."""
        return type(part) in self.code.kinds

    def may_read_threads(self, name: str) -> bool:
        part = self.parts[name]
        return self.context_of(name) or part.reads_history or self.is_teams(part)

    @property
    def reads_threads(self) -> bool:
        """If not, a corpus's threads can be left out, which is much faster."""
        return bool(self.code.kinds) or any(map(self.may_read_threads, self.parts))

    def use_symptoms(self, names_or_files: Sequence[str | Path]) -> None:
        """Screen for these instead, if any. Files are named from the working folder."""
        if not names_or_files:
            return
        screens = [part for part in self.parts.values() if self.table(part)["kind"] == "sentences"]
        if not screens:
            raise InputError(f'{self.source}: has no feature of kind "sentences" for symptoms')
        paths = map(Path, names_or_files)
        chosen = [str(path.resolve() if path.is_file() else path) for path in paths]
        for screen in screens:
            vars(screen)["symptoms"] = chosen

    def table(self, part: Part | Policy) -> dict[str, Any]:
        """Every setting is spelt out, so that a later change of defaults cannot reach it."""
        kind = self.code.kinds.get(type(part)) or built_in_kind(_group(part), type(part))
        return {"kind": kind} | _without_none(settings_of(part))

    def wiring_table(self, name: str) -> dict[str, Any]:
        wiring = self.wiring_of(name)
        only_if = _without_none(asdict(wiring.only_if)) if wiring.only_if else None
        reads = list(wiring.reads) or None
        return _without_none({"context": wiring.context, "reads": reads, "only_if": only_if})

    def document(self) -> dict[str, Any]:
        """What `parse_lineup` reads, with each run's policy as it now stands."""
        document: dict[str, Any] = {"context": self.context, "features": {}, "scorers": {}}
        for name, part in self.parts.items():
            if isinstance(part, Cleaning):
                document["cleaning"] = part.revision
            else:
                document[_group(part)][name] = self.table(part) | self.wiring_table(name)
        document["runs"] = [
            {"name": run.name, "scorer": run.scorer, "policy": self.table(run.policy)}
            for run in self.runs
        ]
        return document

    def document_in(self, folder: Path) -> dict[str, Any]:
        """With files spelt as a line-up in that folder would name them."""
        document = self.document()
        policies = [run["policy"] for run in document["runs"]]
        for table in [*document["features"].values(), *document["scorers"].values(), *policies]:
            table["kind"] = self.code.respell(table["kind"], folder)
        for name, part in self.parts.items():
            if imports(part):
                table = document[_group(part)][name]
                for key in table.keys() & _FILE_SETTINGS:
                    table[key] = self._respelt(table[key], folder)
        return document

    def _respelt(self, value: Any, folder: Path) -> Any:
        if isinstance(value, list):
            return [self._respelt(each, folder) for each in value]
        if isinstance(value, str) and self.origin.locate(value).exists():
            return relative(self.origin.locate(value), folder)
        return value


def _group(part: Part | Policy) -> str:
    if isinstance(part, Policy):
        return "policies"
    return "scorers" if isinstance(part, Scorer) else "features"


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    """TOML cannot spell None."""
    return {key: value for key, value in table.items() if value is not None}
