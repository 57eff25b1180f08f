"""What a training leaves beside its models, and which parts the next can therefore keep."""

import hashlib
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError
from erisk_client.features.cleaning import CLEANINGS
from erisk_client.lineup.changes import (
    digest,
    file_digest,
    files_at,
    fingerprints,
    named_words,
    outside_code,
    unchanged,
)
from erisk_client.lineup.folder import TRAINING
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.models import Models, folder_of
from erisk_client.lineup.proof import failed_proofs
from erisk_client.model.arrays import Floats, Ints, offsets
from erisk_client.model.part import hooks_of, imports, learned_by, learns, settings_of
from erisk_client.model.policy import Trajectories
from erisk_client.model.scorer import is_stacked
from erisk_client.terminal import note
from erisk_client.training.splitting import TextHashes, count_seen


class Sources(msgspec.Struct):
    """What the models were made from. It holds no text and no name."""

    corpus: str | None = None
    """A hash of the subjects' own writings and labels."""
    threads: str | None = None
    """The same with threads, if any part could read those."""
    missing: list[str] = []
    """The kinds of text that the corpus lacks."""
    splitting: str = "5 folds"
    files: dict[str, dict[str, str]] = {}
    """For each part, hashes of the files and folders that its settings name, by setting."""
    code: dict[str, dict[str, str]] = {}
    """For each part, hashes of the code that it runs and that is not in the model folder."""
    located: dict[str, list[str]] = {}
    """For each part, the paths that its `import_model` asked for."""

    def made_of(self, lineup: Lineup, for_scores: bool) -> dict[str, Any]:
        """What each part's learning, or else its out-of-fold scores, would follow from."""
        found: dict[str, list[Any]] = {}
        for name, part in lineup.parts.items():
            files = dict(self.files.get(name, {}))
            if imports(part):
                files.setdefault("path", str(settings_of(part).get("path")))
            found[name] = [files, self.code.get(name, {})]
            if learns(part) or for_scores:
                reads_threads = any(map(lineup.may_read_threads, lineup.needs(name)))
                found[name] += [self.corpus, self.threads if reads_threads else None]
            if for_scores:
                found[name].append(self.splitting)
        return found


@dataclass
class Record:
    """A model folder's `training.npz`."""

    sources: Sources = field(default_factory=Sources)
    out_of_fold: dict[str, Trajectories] = field(default_factory=dict)
    texts: TextHashes | None = None
    """Of the corpus, if anything was learned from it."""

    def add_corpus(self, corpus: Corpus, with_threads: bool) -> None:
        self.sources.corpus = _corpus_digest(corpus.without_threads())
        self.sources.threads = _corpus_digest(corpus) if with_threads else None
        self.texts = TextHashes.of(corpus)

    def add_parts(self, lineup: Lineup) -> None:
        for name, part in lineup.parts.items():
            self.sources.code[name] = outside_code(lineup, part)
            self.sources.files[name] = {}
            for key, words in named_words(part).items():
                files = [file for word in words for file in files_at(word, lineup.origin).values()]
                if files:
                    self.sources.files[name][key] = digest([file_digest(file) for file in files])

    def add_fitted(self, lineup: Lineup) -> None:
        """What only fitting shows: the files that were taken in, and a pickle's modules."""
        self.sources.located = lineup.code.located
        for name, part in lineup.parts.items():
            if hooks_of(part).code_modules():
                self.sources.code[name] = outside_code(lineup, part)
        if not self.out_of_fold and not any(map(learns, lineup.parts.values())):
            self.texts = None

    def save(self, folder: Path) -> None:
        sources = np.frombuffer(msgspec.json.encode(self.sources, order="sorted"), np.uint8)
        arrays: dict[str, Any] = {"sources": sources}
        if self.texts:
            arrays |= {f"text {name}": values for name, values in self.texts._asdict().items()}
        for name, each in self.out_of_fold.items():
            rounds = len(each.scores)
            arrays |= {"lengths": each.lengths, "labels": each.labels, "rounds": np.array(rounds)}
            arrays[f"scores of {name}"] = each.scores.T[np.arange(rounds) < each.lengths[:, None]]
        np.savez(folder / TRAINING, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, models: Models) -> "Record":
        """Empty for a folder that has none."""
        path = models.folder / TRAINING
        if not path.exists():
            return cls()
        try:
            with np.load(path, allow_pickle=False) as arrays:
                record = cls(msgspec.json.decode(arrays["sources"].tobytes(), type=Sources))
                if "text hashes" in arrays:
                    record.texts = TextHashes(*(arrays[f"text {n}"] for n in TextHashes._fields))
                for name in models.scorers:
                    if f"scores of {name}" in arrays:
                        record.out_of_fold[name] = _trajectories(arrays, name, models)
        except (ValueError, KeyError, IndexError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: is damaged; delete it, or train without --reuse") from error
        return record


def _trajectories(arrays: Mapping[str, Any], name: str, models: Models) -> Trajectories:
    lengths, rounds = arrays["lengths"], int(arrays["rounds"])
    scores = by_round(arrays[f"scores of {name}"], lengths.clip(max=rounds), rounds)
    return Trajectories(scores, lengths, arrays["labels"], models.scorer(name).probability)


class Earlier:
    """An earlier training."""

    def __init__(self, models: Models | str | Path, allow_code: bool) -> None:
        self.models = Models.load(folder_of(models), allow_code=allow_code)
        self.record = Record.load(self.models)

    def keep_cleaning(self, lineup: Lineup) -> None:
        """Without a corpus, models cannot be fitted again to a newer revision of the cleaning."""
        revision = self.models.document().get("cleaning")
        for part in lineup.parts.values():
            if revision and hooks_of(part).is_cleaning:
                vars(part)["revision"] = revision

    def hand_over(self, lineup: Lineup, record: Record) -> dict[str, Path]:
        """Give the unchanged parts what they learned, and the new record their scores.

        Returns those parts, each with the model folder that has its files.
        """
        sources, before, old = record.sources, self.record.sources, self.models
        for name in lineup.parts.keys() & old.parts.keys():
            self._fill_in(sources, lineup, name)

        def same(for_scores: bool) -> set[str]:
            then = fingerprints(old, before.made_of(old, for_scores), gates=for_scores)
            now = fingerprints(lineup, sources.made_of(lineup, for_scores), gates=for_scores)
            return unchanged(then, now)

        same_learning, same_scores = same(for_scores=False), same(for_scores=True)
        # What scores differently here, as under another version of a library, is made again.
        spoilt = set(old.needs(*failed_proofs(old.to_step()))) - set(CLEANINGS.values())
        kept = {}
        for name, part in lineup.parts.items():
            is_same = name in (same_scores if is_stacked(part) else same_learning)
            if is_same and spoilt.isdisjoint(lineup.needs(name)):
                vars(part).update(learned_by(old.parts[name]))
                kept[name] = old.folder
                words = [word for own in named_words(part).values() for word in own]
                lineup.code.located[name] = before.located.get(name, words if imports(part) else [])
                if name in same_scores and name in self.record.out_of_fold:
                    record.out_of_fold[name] = self.record.out_of_fold[name]
        named = [name for name, part in lineup.parts.items() if not hooks_of(part).is_cleaning]
        kept_names = ", ".join(name for name in named if name in kept) or "nothing"
        new_names = ", ".join(name for name in named if name not in kept) or "nothing"
        note(f"Kept from {old.folder}: {kept_names}. New or changed: {new_names}")
        return kept

    def _fill_in(self, sources: Sources, lineup: Lineup, name: str) -> None:
        """Add what only the earlier part can tell: the files that are gone, and its modules."""
        old, before = self.models.parts[name], self.record.sources
        settings, old_settings = settings_of(lineup.parts[name]), settings_of(old)
        for key, hashed in before.files.get(name, {}).items():
            if settings.get(key) == old_settings.get(key):
                sources.files[name].setdefault(key, hashed)
        if hooks_of(old).code_modules():
            sources.code[name] = outside_code(self.models, old)


def warn_if_trained_on(corpus: Corpus, models: Models) -> None:
    """Say so if the corpus has people whom the models learned from."""
    try:
        texts = Record.load(models.with_parts([])).texts
    except InputError:  # A campaign does without the record.
        return
    if texts and (seen := count_seen(corpus, texts)):
        note(
            f"{seen:,} of these {len(corpus.histories):,} subjects were in the models' training"
            " corpus, so measures and thresholds that are found on them will be too good"
        )


def by_round(scores: Floats, lengths: Ints, rounds: int) -> Floats:
    """Rounds × subjects, from each subject's scores in turn. The silent keep their last."""
    starts = offsets(lengths)[:-1]
    latest = np.minimum(np.arange(rounds)[:, None], lengths - 1)
    return np.asarray(scores[starts + latest])


def _corpus_digest(corpus: Corpus) -> str:
    hashed = hashlib.sha256()
    for subject in corpus.subjects:
        label, writings = int(corpus.labels[subject]), list(corpus.histories[subject])
        hashed.update(msgspec.msgpack.encode([label, writings]))
    return hashed.hexdigest()
