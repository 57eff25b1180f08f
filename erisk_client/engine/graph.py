"""What the engine steps: features and scorers, how they are connected, and the runs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from erisk_client.data.text import Text
from erisk_client.model.arrays import Bools, Floats
from erisk_client.model.feature import Feature
from erisk_client.model.part import Part, inputs_of
from erisk_client.model.policy import Policy
from erisk_client.model.scorer import Scorer


@dataclass(frozen=True)
class Run:
    name: str
    scorer: str
    policy: Policy


def run_owner(number: int) -> str:
    """The name under which a run's policy has its state, its timings and its fingerprint."""
    return f"run {number}"


@dataclass(frozen=True)
class Gate:
    """A line-up's `only_if`: whom a costly scorer is asked about."""

    scorer: str | None = None
    above: float | None = None
    skip_alerted: bool = True


@dataclass(frozen=True)
class Wiring:
    """What a line-up says of a part besides its own settings."""

    context: bool | None = None
    """Whether its texts include what the subject was answering; None follows the line-up."""
    text: Text | None = None
    """Whose words it reads, in place of what `context` says."""
    reads: tuple[str, ...] = ()
    """Other scorers whose scores it is handed."""
    only_if: Gate | None = None
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """For an input that it names, the part that supplies it: a cleaning of its own text."""


_PLAIN = Wiring()


@dataclass(frozen=True, kw_only=True)
class Graph:
    parts: dict[str, Part]
    """Features and scorers by name, each after those that it reads."""
    runs: list[Run]
    context: bool = False
    wiring: Mapping[str, Wiring] = field(default_factory=dict)
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """Of each part and run, once they are stored. Each covers all that its owner depends on."""
    watched: Collection[Path] = ()
    """The files that settings name, which must not change while it is stepped."""

    def scorer(self, name: str) -> Scorer:
        scorer = self.parts[name]
        assert isinstance(scorer, Scorer)
        return scorer

    @property
    def scorers(self) -> list[str]:
        return [name for name, part in self.parts.items() if isinstance(part, Scorer)]

    @property
    def owners(self) -> list[str]:
        """All that can have state: the parts, and then the runs."""
        return [*self.parts, *map(run_owner, range(len(self.runs)))]

    def wiring_of(self, name: str) -> Wiring:
        return self.wiring.get(name, _PLAIN)

    def context_of(self, name: str) -> bool:
        own = self.wiring_of(name).context
        return self.context if own is None else own

    def text_of(self, name: str) -> Text:
        return self.wiring_of(name).text or ("context" if self.context_of(name) else "own")

    def inputs_of(self, name: str) -> list[str]:
        """The parts whose results this one needs in the same round."""
        wiring = self.wiring_of(name)
        inputs = [wiring.stand_ins.get(each, each) for each in inputs_of(self.parts[name])]
        inputs += wiring.reads
        if wiring.only_if and wiring.only_if.scorer:
            inputs.append(wiring.only_if.scorer)
        return list(dict.fromkeys(inputs))

    def scorers_read_by(self, name: str) -> list[str]:
        inputs = self.inputs_of(name)
        return [each for each in inputs if not isinstance(self.parts.get(each), Feature)]

    def needs(self, *names: str, known: Collection[str] = ()) -> list[str]:
        """These parts and all that they read, in order, less the scorers that are `known`."""
        needed = set(names)
        for name in reversed(self.parts):
            if name in needed:
                needed.update(each for each in self.inputs_of(name) if each not in known)
        return [name for name in self.parts if name in needed]

    def runs_on(self, name: str) -> list[int]:
        """The numbers of the runs that depend on a part."""
        return [number for number, run in enumerate(self.runs) if name in self.needs(run.scorer)]

    def let_through(
        self, name: str, subjects: int, scores: Mapping[str, Floats], alerts: Sequence[Bools]
    ) -> Bools:
        """Whom a scorer's `only_if` has it asked about, given each run's earlier alerts."""
        asked = np.ones(subjects, bool)
        gate = self.wiring_of(name).only_if
        if gate is None:
            return asked
        if gate.scorer and gate.above is not None:
            asked &= scores[gate.scorer] > gate.above
        runs = self.runs_on(name)
        if gate.skip_alerted and runs:
            asked &= ~np.all([alerts[number] for number in runs], axis=0)
        return asked

    def with_runs(self, runs: Iterable[Run]) -> Self:
        """Other runs, and only the parts that those need."""
        runs = list(runs)
        needed = self.needs(*(run.scorer for run in runs))
        return replace(self, runs=runs, parts={name: self.parts[name] for name in needed})

    def with_parts(self, names: Iterable[str], known: Collection[str] = ()) -> Self:
        """No runs, and only these parts and what they read, less the scorers that are `known`."""
        needed = self.needs(*names, known=known)
        return replace(self, runs=[], parts={name: self.parts[name] for name in needed})

    def to_redo(self, changed: Collection[str], stored: Collection[str]) -> list[str]:
        """The parts and runs to step again through a campaign's rounds, once these have changed.

        `stored` are the unchanged scorers whose scores are at hand for every round.
        """
        parts = [name for name in self.parts if name in changed]
        runs = []
        for number, run in enumerate(self.runs):
            redone = run_owner(number) in changed
            if redone:
                runs.append(run_owner(number))
            if run.scorer not in stored or (redone and run.policy.reads_scorer_state):
                parts.append(run.scorer)
        return self.needs(*parts, known=stored) + runs
