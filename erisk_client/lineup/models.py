"""Trained models, as read from their folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from erisk_client.data.corpus import Corpus
from erisk_client.data.text import Text
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.lineup.changes import digest, file_digest, fingerprints, outside_code
from erisk_client.lineup.code import Code
from erisk_client.lineup.folder import (
    MANIFEST,
    Manifest,
    drafting,
    fill_parts,
    fingerprint_of_format_2,
    read_manifest,
    write_folder,
)
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.parse import parse_lineup
from erisk_client.lineup.settings import Places
from erisk_client.model.feature import Feature
from erisk_client.model.inputs import Examples
from erisk_client.model.part import BuiltIn, Part, hooks_of
from erisk_client.model.policy import Policy
from erisk_client.model.scorer import Combiner, Explanation
from erisk_client.policies.search import EVERYONE
from erisk_client.terminal import note


@dataclass(frozen=True, kw_only=True, repr=False)
class Models(Lineup):
    """Trained features and scorers, and runs whose policies are settled. `train` makes them.

    Attributes:
        runs: Each has a `name`, the name of its `scorer`, and a `policy`.
        parts: The features and scorers, by name.
        folder: Where they were read from.
        fingerprint: Changes with any setting, learned value or code that could change an answer.
        fingerprints: The same for each feature and scorer by name, and for "run 0" and so on.
        measures: For each run that training cross-validated, what `erisk train` prints.
        lineup: The same object. `lineup.document()` gives its settings and tuned policies.

    Example:
        models = Models.load("models")
        replay("test.jsonl", models, "try.db")
    """

    folder: Path
    manifest: Manifest
    fingerprint: str = ""

    @property
    def measures(self) -> list[dict[str, Any]]:
        return list(self.manifest["measures"])

    @property
    def lineup(self) -> Lineup:
        return self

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
        models = cls(**vars(lineup), folder=folder, manifest=manifest)
        return models._with_fingerprints()

    def refreshed(self) -> "Models":
        """With the fingerprints that a team's code and its named files have now."""
        return replace(self, code=self.code.refreshed())._with_fingerprints()

    def _with_fingerprints(self) -> "Models":
        manifest, members = self.manifest, self.members
        outside = {owner: outside_code(self, member) for owner, member in members.items()}
        watched = []
        for owner in outside.keys() & manifest["watched"].keys():
            outside[owner] |= _watched_now(owner, manifest["watched"][owner])
            watched += [Path(word).expanduser() for word in manifest["watched"][owner]]
        whole = manifest["fingerprint"]
        if manifest["format"] < 3:
            whole = fingerprint_of_format_2(manifest, self)
        elif any(outside.values()):
            whole = digest([whole, outside])
        made_of = {}
        for owner, member in members.items():
            made_of[owner] = _stored_files(owner, member, manifest) | outside[owner]
            made_of[owner].pop("kind", None)  # Every fingerprint covers the kind's own code.
        each = fingerprints(self, made_of)
        return replace(self, fingerprint=whole, fingerprints=each, watched=watched)

    @classmethod
    def save(cls, lineup: Lineup, out: Path) -> "Models":
        """Write a fitted line-up and read it back, so that what is tried is what was stored."""
        with drafting(out, overwrite=False) as folder:
            write_folder(folder, lineup)
        return cls.load(out, allow_code=lineup.code.allowed)

    def __repr__(self) -> str:
        return f"<Models in {self.folder}: {', '.join(run.name for run in self.runs)}>"

    def describe(self) -> list[dict[str, Any]]:
        """For each run, its name, scorer and policy, and every feature and scorer that it needs."""
        return [
            {
                "name": run.name,
                "scorer": run.scorer,
                "policy": in_words(self.table(run.policy)),
                "parts": self.needs(run.scorer),
            }
            for run in self.runs
        ]

    def explain(self, run: int, writings: Sequence[Writing]) -> Explanation | None:
        """The run's score after one subject's writings, by word; None if it has no such account."""
        return self._explain(self.runs[run].scorer, writings)

    def _explain(self, name: str, writings: Sequence[Writing]) -> Explanation | None:
        scorer = self.scorer(name)
        if isinstance(scorer, Combiner):
            members = {member: self._explain(member, writings) for member in scorer.inputs()}
            texts = {member: self._texts_read_by(member) for member in members}
            for member, account in members.items():
                # Other people's words must not pass for the subject's.
                if account and texts[member] != {"own"} and {"own"} in texts.values():
                    members[member] = account.lumped(f"[{min(texts[member] - {'own'})}]")
            return scorer.explain_from(members)
        text, *others = self._texts_read_by(name)
        if others:
            return None
        history = Examples(Corpus({"": writings}), text)
        for each in self.needs(name):
            part = self.parts[each]
            if isinstance(part, Feature) and hooks_of(part).is_cleaning:
                history.encoded[each] = part.encode(history)
            for asked_for, supplier in self.wiring_of(each).stand_ins.items():
                history.encoded[asked_for] = history[supplier]
        return hooks_of(scorer).explain(history)

    def _texts_read_by(self, name: str) -> set[Text]:
        cleanings = [each for each in self.needs(name) if hooks_of(self.parts[each]).is_cleaning]
        return set(map(self.text_of, cleanings or [name]))


def _stored_files(owner: str, member: Part | Policy, manifest: Manifest) -> dict[str, str]:
    if isinstance(member, BuiltIn) and member.source_digest:
        return {"source": member.source_digest}
    files: dict[str, str] = manifest["files"]
    return {path: files[path] for path in files if path.startswith(f"parts/{owner}/")}


def _watched_now(owner: str, at_training: Mapping[str, str]) -> dict[str, str]:
    """A file that is gone is no change: whatever needs it will say so."""
    found = {}
    for word, before in at_training.items():
        path = Path(word).expanduser()
        found[f"file {word}"] = now = file_digest(path) if path.is_file() else before
        if now != before:
            note(f"{word}, which {owner} names, has changed since training")
    return found


def in_words(table: dict[str, Any]) -> str:
    """A policy's table in a few words."""
    if table.get("threshold") == EVERYONE and table["kind"] == "threshold":
        wait = table.get("after", 0)
        return f"alert on everyone, {f'after {wait} writings' if wait else 'at once'}"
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
    if isinstance(models, Models):
        return models.refreshed()
    return Models.load(models, allow_code=allow_code)


def folder_of(models: Models | str | Path) -> Path:
    return models.folder if isinstance(models, Models) else Path(models)
