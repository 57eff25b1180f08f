"""Trained models, as read from their folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Writing
from erisk_client.engine.graph import Graph
from erisk_client.errors import InputError
from erisk_client.lineup.changes import fingerprints, whole_fingerprint
from erisk_client.lineup.code import Code
from erisk_client.lineup.folder import (
    MANIFEST,
    drafting,
    fill_parts,
    read_manifest,
    write_folder,
)
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.parse import parse_lineup
from erisk_client.lineup.settings import Places
from erisk_client.model.feature import Feature
from erisk_client.model.inputs import Examples
from erisk_client.model.part import hooks_of
from erisk_client.model.scorer import Explanation
from erisk_client.policies.search import EVERYONE


@dataclass(frozen=True, kw_only=True, repr=False)
class Models(Graph):
    """Trained features and scorers, and runs whose policies are settled. `train` makes them.

    Attributes:
        runs: Each has a `name`, the name of its `scorer`, and a `policy`.
        parts: The features and scorers, by name.
        folder: Where they were read from.
        fingerprint: Changes with any setting, learned value or code that could change an answer.
        fingerprints: The same for each feature and scorer by name, and for "run 0" and so on.
        lineup: Their settings, with the policies that training chose.

    Example:
        models = Models.load("models")
        replay("test.jsonl", models, "try.db")
    """

    folder: Path
    fingerprint: str
    lineup: Lineup

    @classmethod
    def load(cls, folder: Path | str, *, allow_code: bool = False) -> "Models":
        """Read a model folder, and refuse one that has changed since training.

        Args:
            folder: What `train` wrote.
            allow_code: Run the Python that the folder holds or names.
        """
        folder = Path(folder)
        manifest = read_manifest(folder, "erisk train")
        if "pan" in manifest["notes"]:
            raise InputError(
                f"{folder}: erisk pan train made it, for pan identify; use erisk train"
            )
        code = Code(allow_code, folder / "code")
        lineup = parse_lineup(manifest["lineup"], Places(str(folder / MANIFEST)), code)
        fill_parts(folder, lineup)
        return cls(
            parts=lineup.parts,
            runs=lineup.runs,
            context=lineup.context,
            wiring=lineup.wiring,
            fingerprints=fingerprints(lineup, manifest["files"]),
            folder=folder,
            fingerprint=whole_fingerprint(lineup, manifest["fingerprint"]),
            lineup=lineup,
        )

    @classmethod
    def save(cls, lineup: Lineup, out: Path) -> "Models":
        """Write a fitted line-up and read it back, so that what is tried is what was stored."""
        with drafting(out, overwrite=False) as folder:
            write_folder(folder, lineup)
        return cls.load(out, allow_code=lineup.code.allowed)

    def __repr__(self) -> str:
        return f"<Models in {self.folder}: {', '.join(run.name for run in self.runs)}>"

    @property
    def reads_threads(self) -> bool:
        return self.lineup.reads_threads

    def describe(self) -> list[dict[str, Any]]:
        """For each run, its name, scorer and policy, and every feature and scorer that it needs."""
        return [
            {
                "name": run.name,
                "scorer": run.scorer,
                "policy": in_words(self.lineup.table(run.policy)),
                "parts": self.needs(run.scorer),
            }
            for run in self.runs
        ]

    def explain(self, run: int, writings: Sequence[Writing]) -> Explanation | None:
        """The run's score after one subject's writings, by word; None if it has no such account."""
        scorer = self.runs[run].scorer
        needed = self.needs(scorer)
        readers = [name for name in needed if hooks_of(self.parts[name]).is_cleaning]
        contexts = {self.context_of(name) for name in readers or [scorer]}
        if len(contexts) > 1:
            return None  # Its parts have read different words.
        history = Examples(Corpus({"": writings}), contexts.pop())
        for name in readers:
            cleaning = self.parts[name]
            assert isinstance(cleaning, Feature)
            history.encoded[name] = cleaning.encode(history)
        for name in needed:
            for asked_for, supplier in self.wiring_of(name).stand_ins.items():
                history.encoded[asked_for] = history[supplier]
        return hooks_of(self.scorer(scorer)).explain(history)


def in_words(table: dict[str, Any]) -> str:
    """A policy's table in a few words."""
    shown = []
    for key, value in table.items():
        if key in ("kind", "weights") or (key == "after" and value == 0):
            continue
        if value == EVERYONE:
            shown.append(f"{key} none")
        elif isinstance(value, float):
            shown.append(f"{key} {value:.4g}")
        else:
            shown.append(f"{key} {value}")
    return f"{table['kind']} ({', '.join(shown)})"


def as_models(models: Models | str | Path, allow_code: bool) -> Models:
    """What a public function was given as its models."""
    return models if isinstance(models, Models) else Models.load(models, allow_code=allow_code)
