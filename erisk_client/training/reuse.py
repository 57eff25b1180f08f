"""What a training leaves beside the models, so that the next need not repeat its work."""

import hashlib
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError
from erisk_client.features.cleaning import Cleaning
from erisk_client.lineup.changes import pickled_modules, recipe
from erisk_client.lineup.folder import TRAINING, digest, file_digest
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.models import Models
from erisk_client.model.arrays import Bools, Floats, Ints, offsets
from erisk_client.model.inputs import Examples
from erisk_client.model.part import Origin, Part, inputs_of, learned_by, learns, settings_of
from erisk_client.model.policy import Trajectories
from erisk_client.scorers.ensemble import Ensemble


class Sources(msgspec.Struct):
    """Digests of what the models were made from. They hold no text and no name."""

    corpus: str | None = None
    """Of the subjects' own writings and labels."""
    threads: str | None = None
    """The same with threads, if any part could read those."""
    files: dict[str, dict[str, str]] = {}
    """For each part, of the files and folders that its settings name, by setting."""
    code: dict[str, dict[str, str]] = {}
    """For each part, of the modules that it runs and that are not in the model folder."""


@dataclass
class Record:
    sources: Sources = field(default_factory=Sources)
    out_of_fold: dict[str, Trajectories] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        sources = np.frombuffer(msgspec.json.encode(self.sources), np.uint8)
        arrays: dict[str, Any] = {"sources": sources}
        for name, each in self.out_of_fold.items():
            arrays["lengths"], arrays["labels"] = each.lengths, each.labels
            arrays[f"scores of {name}"] = each.scores.T[_written(each.lengths, len(each.scores))]
            arrays["rounds"] = np.array(len(each.scores))
        np.savez(folder / TRAINING, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, folder: Path, lineup: Lineup) -> "Record":
        """Empty for a folder that has none."""
        path = folder / TRAINING
        if not path.exists():
            return cls()
        try:
            with np.load(path, allow_pickle=False) as arrays:
                record = cls(msgspec.json.decode(arrays["sources"].tobytes(), type=Sources))
                for name in lineup.scorers:
                    if f"scores of {name}" in arrays:
                        lengths, rounds = arrays["lengths"], int(arrays["rounds"])
                        record.out_of_fold[name] = Trajectories(
                            by_round(arrays[f"scores of {name}"], lengths.clip(max=rounds), rounds),
                            lengths,
                            arrays["labels"],
                            lineup.scorer(name).probability,
                        )
        except (ValueError, KeyError, IndexError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: is damaged; delete it, or train without --reuse") from error
        return record


def by_round(scores: Floats, lengths: Ints, rounds: int) -> Floats:
    """Rounds × subjects, from each subject's scores in turn. The silent keep their last."""
    starts = offsets(lengths)[:-1]
    latest = np.minimum(np.arange(rounds)[:, None], lengths - 1)
    return np.asarray(scores[starts + latest])


def sources_of(lineup: Lineup, data: Examples | None) -> Sources:
    sources = Sources(files={name: _named_files(lineup, name) for name in lineup.parts})
    if data is not None:
        sources.corpus = _corpus_digest(data.corpus.without_threads())
        if lineup.reads_threads:
            sources.threads = _corpus_digest(data.corpus)
    return sources


def outside_code(lineup: Lineup, part: Part) -> dict[str, str]:
    """The hashes, as they are now, of the modules that `Sources.code` is about."""
    own = lineup.code.module_digest(type(part))
    return pickled_modules(part) if own is None else {"kind": own}


def _written(lengths: Ints, rounds: int) -> Bools:
    """Subjects × rounds."""
    return np.arange(rounds) < lengths[:, None]


def _corpus_digest(corpus: Corpus) -> str:
    hashed = hashlib.sha256()
    for subject in corpus.subjects:
        label, writings = int(corpus.labels[subject]), list(corpus.histories[subject])
        hashed.update(msgspec.msgpack.encode([label, writings]))
    return hashed.hexdigest()


def _named_files(lineup: Lineup, name: str) -> dict[str, str]:
    """A setting that names a file counts. So does a folder, if it is the `path` or the `model`."""
    found: dict[str, str] = {}
    if lineup.table(lineup.parts[name])["kind"] == "llm":
        return found  # Its `model` is a name on a server.
    for key, value in settings_of(lineup.parts[name]).items():
        files = []
        for word in value if isinstance(value, list) else [value]:
            if isinstance(word, str) and word:
                files += _files_at(word, lineup.origin, may_be_folder=key in ("path", "model"))
        if files:
            found[key] = digest([file_digest(file) for file in files])
    return found


def _files_at(word: str, origin: Origin, may_be_folder: bool) -> list[Path]:
    # A setting such as a prompt may be too long for a path, or start with "~".
    with suppress(OSError, RuntimeError):
        for path in (origin.locate(word), Path(word)):
            if path.is_file():
                return [path]
            if may_be_folder and path.is_dir():
                return sorted(each for each in path.rglob("*") if each.is_file())
    return []


def is_stacked(part: Part) -> bool:
    """Whether it learns from its members' out-of-fold scores."""
    return isinstance(part, Ensemble) and part.combine != "mean"


@dataclass(frozen=True)
class Reused:
    parts: dict[str, Path] = field(default_factory=dict)
    """For each part that is kept, the model folder that has its files."""
    out_of_fold: dict[str, Trajectories] = field(default_factory=dict)


@dataclass(frozen=True)
class Earlier:
    """An earlier training."""

    models: Models
    record: Record

    @classmethod
    def load(cls, folder: Path, allow_code: bool) -> "Earlier":
        models = Models.load(folder, allow_code=allow_code)
        return cls(models, Record.load(folder, models.lineup))

    def hand_over(self, lineup: Lineup, sources: Sources) -> Reused:
        """Give the unchanged parts what they learned, and complete `sources` for them."""
        before = self.record.sources
        if sources.corpus is None:
            sources.corpus, sources.threads = before.corpus, before.threads
            self._keep_cleaning(lineup)
        reused = Reused()
        same_scores: set[str] = set()
        for name, part in lineup.parts.items():
            # Whom a scorer is asked about changes its scores, but not what it learns.
            gated_alike = lineup.wiring_of(name) == self.models.wiring_of(name)
            same_inputs = same_scores.issuperset(lineup.inputs_of(name))
            if not self._same_making(lineup, name, sources, reused):
                continue
            if is_stacked(part) and not same_inputs:
                continue
            vars(part).update(learned_by(self.models.parts[name]))
            reused.parts[name] = self.models.folder
            sources.files[name] = before.files.get(name, {})
            if gated_alike and same_inputs:
                same_scores.add(name)
                if name in self.record.out_of_fold and self._same_corpus(lineup, name, sources):
                    reused.out_of_fold[name] = self.record.out_of_fold[name]
        return reused

    def unchanged_in(self, models: Models) -> list[str]:
        """The parts and runs that do just what they did."""
        before = self.models.fingerprints
        same = [owner for owner, now in models.fingerprints.items() if before.get(owner) == now]
        return [owner for owner in same if owner not in models.parts or self._same_code(owner)]

    def _keep_cleaning(self, lineup: Lineup) -> None:
        """Without a corpus, models cannot be fitted again to a newer revision of the cleaning."""
        for part in lineup.parts.values():
            if isinstance(part, Cleaning):
                part.revision = self.models.lineup.document().get("cleaning", part.revision)

    def _same_making(self, lineup: Lineup, name: str, sources: Sources, reused: Reused) -> bool:
        part, old = lineup.parts[name], self.models.parts.get(name)
        if old is None or recipe(lineup, part) != recipe(self.models.lineup, old):
            return False
        if not self._same_code(name):
            return False
        if lineup.context_of(name) != self.models.context_of(name):
            return False
        stand_ins = lineup.wiring_of(name).stand_ins
        if any(stand_ins.get(each, each) not in reused.parts for each in inputs_of(part)):
            return False
        if (learns(part) or is_stacked(part)) and not self._same_corpus(lineup, name, sources):
            return False
        return self._same_files(name, part, sources)

    def _same_code(self, name: str) -> bool:
        """Loading hashes a module as it is now. Only the record knows what it was in training."""
        now = outside_code(self.models.lineup, self.models.parts[name])
        return now == self.record.sources.code.get(name, {})

    def _same_corpus(self, lineup: Lineup, name: str, sources: Sources) -> bool:
        before = self.record.sources
        if any(map(lineup.may_read_threads, lineup.needs(name))):
            return sources.threads == before.threads and sources.corpus == before.corpus
        return sources.corpus == before.corpus

    def _same_files(self, name: str, part: Part, sources: Sources) -> bool:
        """A file that has gone since is no change, as long as the line-up still names it."""
        now, before = sources.files[name], self.record.sources.files.get(name, {})
        if any(before.get(key) != hashed for key, hashed in now.items()):
            return False
        old_path = settings_of(self.models.parts[name]).get("path")
        return "path" in now or settings_of(part).get("path") == old_path
