"""Out-of-fold scores: each subject is streamed through scorers that never saw it."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from erisk_client.cache import reply_cache
from erisk_client.engine.calls import Services, Watcher
from erisk_client.engine.engine import Engine
from erisk_client.engine.state import Known
from erisk_client.errors import InputError, PartError, TrainingError
from erisk_client.lineup.code import Code
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.parse import parse_parts
from erisk_client.lineup.settings import Places
from erisk_client.model.arrays import Floats, Ints
from erisk_client.model.feature import Feature, Vectors
from erisk_client.model.inputs import Batch, Examples
from erisk_client.model.part import (
    State,
    hooks_of,
    learned_by,
    learns,
)
from erisk_client.model.policy import Trajectories
from erisk_client.scorers.classifier import Classifier
from erisk_client.scorers.ensemble import Ensemble
from erisk_client.terminal import note, progress, stage
from erisk_client.training.fitting import fit_scorers, stoppable_threads

MAX_ROUNDS = 2000
MAX_SCORES = 10_000_000
"""Trajectories stop at the lab's last round, or sooner if they would hold more scores than this."""

Found = dict[str, Trajectories]


def out_of_fold(
    lineup: Lineup,
    data: Examples | None,
    names: Iterable[str],
    folds: int = 5,
    jobs: int = 1,
    known: Mapping[str, Trajectories] | None = None,
) -> Found:
    """For these scorers and those that they read. Ensembles are stacked here.

    Features, and scorers that do not learn, must be fitted. Without `data`, all but the
    ensembles must be `known`.
    """
    found = dict(known or {})
    waiting = still_to_score(lineup, names, found)
    while waiting:
        ready = [name for name in waiting if found.keys() >= set(lineup.scorers_read_by(name))]
        learning, ready_made = [], []
        for name in ready:
            scorer = lineup.scorer(name)
            if isinstance(scorer, Ensemble):
                found[name] = _combined(scorer, [found[member] for member in scorer.members])
            elif learns(scorer):
                learning.append(name)
            else:
                ready_made.append(name)
        if learning or ready_made:
            assert data is not None
            scores = _cross_validated(lineup, data, learning, found, folds, jobs)
            scores |= _streamed(lineup, data, ready_made, found)
            for name, values in scores.items():
                probability = lineup.scorer(name).probability
                found[name] = Trajectories(values, data.lengths, data.labels, probability)
        waiting = [name for name in waiting if name not in found]
    return found


def still_to_score(lineup: Lineup, names: Iterable[str], known: Mapping[str, Any]) -> list[str]:
    """These scorers and those that they read, in order, as far as their scores are not known."""
    needed = lineup.needs(*(name for name in names if name not in known), known=known)
    return [name for name in lineup.scorers if name in needed]


def rounds_kept(lengths: Ints) -> int:
    return min(int(lengths.max()), MAX_ROUNDS, max(100, MAX_SCORES // len(lengths)))


def _combined(ensemble: Ensemble, members: list[Trajectories]) -> Trajectories:
    if ensemble.combine != "mean":
        ensemble.stack(members)
    scores = ensemble.merge([member.scores for member in members], members[0].read)
    return replace(members[0], scores=scores, probability=ensemble.probability)


def _streamed(
    lineup: Lineup, data: Examples, scorers: list[str], found: Found
) -> dict[str, Floats]:
    """A scorer that has learned nothing from the corpus needs no folds."""
    if not scorers:
        return {}
    # Copies, since what a step leaves on a scorer must not be stored with it.
    copies = replace(lineup, parts={name: copy.copy(part) for name, part in lineup.parts.items()})
    known = {name: found[name].scores for name in _read_by(lineup, scorers)}
    with stage("scoring the corpus"):
        return stream(copies, scorers, data, known, rounds_kept(data.lengths))


def _cross_validated(
    lineup: Lineup, data: Examples, scorers: list[str], found: Found, folds: int, jobs: int
) -> dict[str, Floats]:
    if not scorers:
        return {}
    rounds = rounds_kept(data.lengths)
    # Scorers of one feature share a pass through the corpus. In a single process, all do.
    groups = defaultdict(list)
    for name in scorers:
        groups[() if jobs == 1 else tuple(lineup.inputs_of(name))].append(name)
    work = [(group, kept, held) for kept, held in _splits(data, folds) for group in groups.values()]
    scores: dict[str, Floats] = {name: np.empty((rounds, len(data.labels))) for name in scorers}
    with stage("cross-validation"), warnings.catch_warnings():
        # joblib replaces a worker that has grown, as by importing torch, and loses no work.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        prepared = (_fold(lineup, data, found, *each) for each in work)
        if jobs == 1 and _only_classifiers(lineup, scorers):
            results = _overlapped(prepared, data, rounds)
        else:
            pool = Parallel(jobs, return_as="generator", pre_dispatch="n_jobs", batch_size=1)
            results = pool(delayed(_score_fold)(fold, rounds) for fold in prepared)
        for (_, _, held), result in zip(progress(work, "folds"), results, strict=True):
            for name, values in result.items():
                scores[name][:, held] = values
    return scores


def _only_classifiers(lineup: Lineup, scorers: list[str]) -> bool:
    """Other scorers, and a team's code, may not bear being fitted and stepped at the same time."""
    return not lineup.code.kinds and all(type(lineup.parts[s]) is Classifier for s in scorers)


def _read_by(lineup: Lineup, scorers: list[str]) -> set[str]:
    return {other for name in scorers for other in lineup.scorers_read_by(name)}


def _splits(data: Examples, folds: int) -> list[tuple[Ints, Ints]]:
    from sklearn.model_selection import StratifiedKFold

    rarest = int(np.bincount(data.labels).min())
    if rarest < 3:
        raise InputError(
            f"cross-validation needs 3 subjects of each class, and one has {rarest}; "
            "a line-up with no aim and no stacked ensemble, such as quick, needs none"
        )
    splitter = StratifiedKFold(min(folds, rarest), shuffle=True, random_state=0)
    return list(splitter.split(data.labels, data.labels))


@dataclass
class _Fold:
    """Plain data, so that it can travel to another process or machine, a team's code included."""

    document: dict[str, Any]
    source: str
    code: Code
    features: dict[str, dict[str, Any]]
    """What each has learned."""
    scorers: list[str]
    kept: Examples
    held: Examples
    known: dict[str, Floats]
    """The held-out subjects' scores from the scorers that these read."""


def _fold(
    lineup: Lineup, data: Examples, found: Found, scorers: list[str], kept: Ints, held: Ints
) -> _Fold:
    known = {name: found[name].scores[:, held] for name in _read_by(lineup, scorers)}
    stepped = lineup.with_parts(scorers, known)
    features = {name: part for name, part in stepped.parts.items() if isinstance(part, Feature)}
    read = {each for name in scorers for each in lineup.inputs_of(name) if each in features}
    return _Fold(
        document=lineup.with_parts(scorers).document(),
        source=lineup.source,
        code=replace(lineup.code, kinds={}),  # Classes cannot travel, and are found again.
        features={name: learned_by(feature) for name, feature in features.items()},
        scorers=scorers,
        kept=data.subset(kept, sorted(read)),
        held=data.subset(held, costly_features(stepped)),
        known=known,
    )


def _fitted(fold: _Fold) -> Lineup:
    lineup = parse_parts(fold.document, Places(fold.source), fold.code)
    for name, learned in fold.features.items():
        vars(lineup.parts[name]).update(learned)
    fit_scorers(lineup, fold.kept, fold.scorers, announce=False)
    return lineup


def _score_fold(fold: _Fold, rounds: int) -> dict[str, Floats]:
    return stream(_fitted(fold), fold.scorers, fold.held, fold.known, rounds)


def _overlapped(folds: Iterable[_Fold], data: Examples, rounds: int) -> Iterator[dict[str, Floats]]:
    """Each fold is streamed while the next is fitted. Two fits at once would double the memory."""
    # Both threads limit BLAS, and neither must lift the other's limit.
    with threadpool_limits(1, "blas"), stoppable_threads(1, data) as (pool, watched):
        streaming = []
        for fold in folds:
            held = replace(fold.held, progress=watched.progress)
            streaming.append(
                pool.submit(stream, _fitted(fold), fold.scorers, held, fold.known, rounds)
            )
            if len(streaming) > 1:
                yield streaming.pop(0).result()
        yield streaming.pop().result()


def stream(
    lineup: Lineup, scorers: list[str], data: Examples, known: Mapping[str, Floats], rounds: int
) -> dict[str, Floats]:
    """Rounds × subjects for each scorer. `known` has the same for the scorers that they read."""
    plan = _with_encodings(lineup, data).with_parts(scorers, known)
    scores: dict[str, Floats] = {name: np.empty((rounds, len(data.lengths))) for name in scorers}
    with _in_cross_validation(lineup):
        engine = Engine(plan, Services(replies=reply_cache(), watcher=NotingRetries()))
        for number in data.progress(range(min(rounds, data.corpus.rounds)), "rounds"):
            wrote = np.flatnonzero(data.lengths > number)
            handed = Known({name: values[number, wrote] for name, values in known.items()})
            step = engine.step(data.corpus.round(number), handed)
            for name, values in scores.items():
                values[number] = values[number - 1]  # The silent keep their scores.
                values[number, wrote] = step.scores[name]
    for values in scores.values():
        values[number:] = values[number]
    return scores


@contextmanager
def _in_cross_validation(lineup: Lineup) -> Iterator[None]:
    try:
        yield
    except PartError as error:
        message = f"{lineup.source}, in cross-validation: {error}"
        raise TrainingError(message, error.details) from error


def costly_features(lineup: Lineup) -> list[str]:
    parts = lineup.parts.items()
    return [name for name, part in parts if isinstance(part, Vectors) or hooks_of(part).costly]


def _with_encodings(lineup: Lineup, data: Examples) -> Lineup:
    parts, wiring = dict(lineup.parts), dict(lineup.wiring)
    for name in costly_features(lineup):
        if name in data.encoded:
            parts[name] = _Encoded(encoded=data[name], starts=data.starts)
            wiring.pop(name, None)
    return replace(lineup, parts=parts, wiring=wiring)


class _Encoded(Feature):
    """Stands in for a costly feature, with what that made of the corpus for training."""

    encoded: Floats
    starts: Ints

    def step(self, batch: Batch, state: State) -> Floats:
        return self.encoded[self.starts[batch.ids] + batch.read - 1]


class NotingRetries(Watcher):
    """For work outside a campaign, which has no log."""

    def retrying(self, part: str, reason: str, seconds: float) -> None:
        note(f"{part}: {reason}; trying again in {seconds:.3g} s")
