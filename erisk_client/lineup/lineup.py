"""A line-up: which runs a team wants, and the features and scorers that they need."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Self

from erisk_client.data.text import Text
from erisk_client.engine.graph import Graph, Run, Wiring, run_owner
from erisk_client.errors import InputError
from erisk_client.features.cleaning import CLEANINGS, REVISION, Cleaning
from erisk_client.lineup.code import Code, relative
from erisk_client.lineup.kinds import built_in_kind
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

    @property
    def members(self) -> dict[str, Part | Policy]:
        """The parts and then the runs' policies, under the names that own their state."""
        policies = {run_owner(number): run.policy for number, run in enumerate(self.runs)}
        return {**self.parts, **policies}

    def connected(self) -> Self:
        """With a cleaning for each text that is read, and in the order in which it is stepped."""
        parts, wiring = dict(self.parts), dict(self.wiring)
        usual: Text = "context" if self.context else "own"
        for name, part in self.parts.items():
            stand_ins, text = {}, self.text_of(name)
            for wanted in inputs_of(part):
                if text != usual and hooks_of(parts[wanted]).is_cleaning:
                    stand_in = f"{wanted}+{'no-context' if text == 'own' else text}"
                    parts[stand_in] = replace(parts[wanted])
                    # Own words and context are spelt as `context`, which stored models know.
                    is_old = text in ("own", "context")
                    wiring[stand_in] = Wiring(text != "own") if is_old else Wiring(text=text)
                    stand_ins[wanted] = stand_in
            wiring[name] = replace(self.wiring_of(name), stand_ins=stand_ins)
        lineup = replace(self, parts=parts, wiring=wiring)
        return replace(lineup, parts={name: parts[name] for name in lineup._in_order()})

    def to_step(self) -> Self:
        """With copies of the parts, since what a step leaves on one must not be stored with it."""
        return replace(self, parts={name: copy(part) for name, part in self.parts.items()})

    def to_fit(self, unfitted: Collection[str] = ()) -> Self:
        """With new parts, which have learned what these have unless they are `unfitted`."""
        parts = {name: replace(part) for name, part in self.parts.items()}
        for name, part in parts.items():
            if name not in unfitted:
                vars(part).update(learned_by(self.parts[name]))
            # A part that reads through a stand-in was linked to a cleaning that may be gone.
            stand_ins = self.wiring_of(name).stand_ins
            hooks_of(part).link(parts | {old: parts[new] for old, new in stand_ins.items()})
        return replace(self, parts=parts)

    def _in_order(self) -> list[str]:
        """The order decides the layout of stored state, so it must not depend on the file's."""
        inputs = {name: self.inputs_of(name) for name in self.parts}
        try:
            inputs_first = list(TopologicalSorter(inputs).static_order())
        except CycleError as error:
            raise InputError(f"{self.source}: {' needs '.join(error.args[1])}") from None
        depth: dict[str, int] = {}
        for name in inputs_first:
            depth[name] = 1 + max((depth[each] for each in inputs[name]), default=0)
        return sorted(depth, key=lambda name: (depth[name], name))

    def is_teams(self, part: Part | Policy) -> bool:
        """Whether its code is a team's own."""
        return type(part) in self.code.kinds

    def reads_text(self, name: str) -> bool:
        """False for a built-in part that reads only what other parts made of the text."""
        part = self.parts[name]
        if not isinstance(part, BuiltIn):
            return True
        return all(wanted in CLEANINGS.values() for wanted in inputs_of(part))

    def cleanings(self) -> dict[str, Part]:
        """The two that every line-up can use, whether or not this one does."""
        return cleanings(self.document().get("cleaning", REVISION))

    def may_read_threads(self, name: str) -> bool:
        part = self.parts[name]
        return self.text_of(name) != "own" or part.reads_history or self.is_teams(part)

    @property
    def reads_threads(self) -> bool:
        """If not, a corpus's threads can be left out, which is much faster."""
        return bool(self.code.kinds) or any(map(self.may_read_threads, self.parts))

    def use_symptoms(self, names_or_files: Sequence[str | Path]) -> None:
        """Screen for these instead, if any. Files are named from the working folder."""
        if not names_or_files:
            return
        built_in = [part for part in self.parts.values() if isinstance(part, BuiltIn)]
        screens = [part for part in built_in if "symptoms" in settings_of(part)]
        if not screens:
            raise InputError(f'{self.source}: has no feature of kind "sentences" for symptoms')
        paths = map(Path, names_or_files)
        chosen = [str(path.resolve() if path.is_file() else path) for path in paths]
        for screen in screens:
            vars(screen)["symptoms"] = chosen

    def table(self, part: Part | Policy) -> dict[str, Any]:
        """Every setting is spelt out, so that a later change of defaults cannot reach it."""
        kind = self.code.kinds.get(type(part)) or built_in_kind(group_of(part), type(part))
        return {"kind": kind} | _without_none(settings_of(part))

    def wiring_table(self, name: str) -> dict[str, Any]:
        wiring = self.wiring_of(name)
        only_if = _without_none(asdict(wiring.only_if)) if wiring.only_if else None
        reads = list(wiring.reads) or None
        table = {"context": wiring.context, "text": wiring.text, "reads": reads, "only_if": only_if}
        return _without_none(table)

    def document(self) -> dict[str, Any]:
        """What `parse_lineup` reads, with each run's policy as it now stands."""
        document: dict[str, Any] = {"context": self.context, "features": {}, "scorers": {}}
        for name, part in self.parts.items():
            if isinstance(part, Cleaning):
                document["cleaning"] = part.revision
            else:
                document[group_of(part)][name] = self.table(part) | self.wiring_table(name)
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
                table = document[group_of(part)][name]
                for key in table.keys() & _FILE_SETTINGS:
                    table[key] = self._respelt(table[key], folder)
        return document

    def _respelt(self, value: Any, folder: Path) -> Any:
        if isinstance(value, list):
            return [self._respelt(each, folder) for each in value]
        if isinstance(value, str) and self.origin.locate(value).exists():
            return relative(self.origin.locate(value), folder)
        return value


def cleanings(revision: int) -> dict[str, Part]:
    return {
        name: Cleaning(symbols=symbols, revision=revision) for symbols, name in CLEANINGS.items()
    }


def group_of(part: Part | Policy) -> str:
    if isinstance(part, Policy):
        return "policies"
    return "scorers" if isinstance(part, Scorer) else "features"


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    """TOML cannot spell None."""
    return {key: value for key, value in table.items() if value is not None}
