"""Out-of-fold scores: each subject is streamed through scorers that never saw it."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from erisk_client.cache import reply_cache
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.engine.state import Known, Saved
from erisk_client.errors import PartError, TrainingError
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.parse import parse_parts
from erisk_client.lineup.settings import Places
from erisk_client.model.arrays import Floats, Ints
from erisk_client.model.feature import Feature, Vectors
from erisk_client.model.inputs import Batch, Examples
from erisk_client.model.part import State, hooks_of, learned_by, learns
from erisk_client.model.policy import Trajectories
from erisk_client.model.scorer import Combiner
from erisk_client.terminal import progress, stage
from erisk_client.training.fitting import NotingRetries, fit_scorers, stoppable_threads
from erisk_client.training.splitting import Splitting

MAX_ROUNDS = 2000
MAX_SCORES = 10_000_000
"""Trajectories stop at the lab's last round, or sooner if they would hold more scores than this."""

Found = dict[str, Trajectories]


def out_of_fold(
    lineup: Lineup,
    data: Examples | None,
    names: Iterable[str],
    splitting: Splitting,
    known: Mapping[str, Trajectories] | None = None,
    jobs: int = 1,
) -> Found:
    """For these scorers and those that they read. Ensembles are stacked here.

    Features, and scorers that do not learn, must be fitted. Without `data`, all but the
    ensembles must be `known`.
    """
    found = dict(known or {})
    waiting = _still_to_score(lineup, names, found)
    while waiting:
        ready = [name for name in waiting if found.keys() >= set(lineup.scorers_read_by(name))]
        learning, ready_made = [], []
        for name in ready:
            scorer = lineup.scorer(name)
            if isinstance(scorer, Combiner):
                found[name] = scorer.out_of_fold(found)
            elif learns(scorer):
                learning.append(name)
            else:
                ready_made.append(name)
        if learning or ready_made:
            assert data is not None
            scored = data
            if splitting.validation:
                scored = data.subset(splitting.scored(data.labels), costly_features(lineup, data))
            rounds = rounds_kept(scored.lengths)
            scores = _cross_validated(lineup, data, learning, found, splitting, jobs, rounds)
            if ready_made:  # These have learned nothing from the corpus, so they need no folds.
                read = {name: found[name].scores for name in _read_by(lineup, ready_made)}
                with stage("scoring the corpus"):
                    scores |= stream(lineup.to_step(), ready_made, scored, read, rounds)
            for name, values in scores.items():
                probability = lineup.scorer(name).probability
                found[name] = Trajectories(values, scored.lengths, scored.labels, probability)
        waiting = [name for name in waiting if name not in found]
    return found


def _still_to_score(lineup: Lineup, names: Iterable[str], known: Mapping[str, Any]) -> list[str]:
    """These scorers and those that they read, in order, as far as their scores are not known."""
    needed = lineup.needs(*(name for name in names if name not in known), known=known)
    return [name for name in lineup.scorers if name in needed]


def still_to_stream(lineup: Lineup, names: Iterable[str], known: Mapping[str, Any]) -> list[str]:
    """The scorers that must read the corpus for `out_of_fold`."""
    waiting = _still_to_score(lineup, names, known)
    return [name for name in waiting if not isinstance(lineup.parts[name], Combiner)]


def rounds_kept(lengths: Ints) -> int:
    return min(int(lengths.max()), MAX_ROUNDS, max(100, MAX_SCORES // len(lengths)))


def _cross_validated(
    lineup: Lineup,
    data: Examples,
    scorers: list[str],
    found: Found,
    splitting: Splitting,
    jobs: int,
    rounds: int,
) -> dict[str, Floats]:
    if not scorers:
        return {}
    # Scorers of one feature share a pass through the corpus. In a single process, all do.
    groups = defaultdict(list)
    for name in scorers:
        groups[() if jobs == 1 else tuple(lineup.inputs_of(name))].append(name)
    splits, scored = splitting.of(data.labels), splitting.scored(data.labels)
    work = [(group, kept, held) for kept, held in splits for group in groups.values()]

    def fold_of(group: list[str], kept: Ints, held: Ints) -> _Fold:
        columns = np.searchsorted(scored, held)
        known = {name: found[name].scores[:, columns] for name in _read_by(lineup, group)}
        stepped = lineup.with_parts(group, known)
        inputs = {each for name in group for each in lineup.inputs_of(name) if each not in known}
        return _Fold(
            lineup=lineup.with_parts(group).to_fit(unfitted=lineup.scorers),
            scorers=group,
            kept=data.subset(kept, sorted(inputs)),
            held=data.subset(held, costly_features(stepped, data)),
            known=known,
        )

    scores: dict[str, Floats] = {name: np.empty((rounds, len(scored))) for name in scorers}
    with stage("cross-validation"), warnings.catch_warnings():
        # joblib replaces a worker that has grown, as by importing torch, and loses no work.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        prepared = (fold_of(*each) for each in work)
        may_overlap = all(hooks_of(lineup.parts[name]).steps_while_fitting for name in scorers)
        if jobs == 1 and may_overlap and not lineup.code.kinds:
            results = _overlapped(prepared, data, rounds)
        else:
            pool = Parallel(jobs, return_as="generator", pre_dispatch="n_jobs", batch_size=1)
            results = pool(delayed(_score_fold)(fold, rounds) for fold in prepared)
        for (_, _, held), result in zip(progress(work, "folds"), results, strict=True):
            for name, values in result.items():
                scores[name][:, np.searchsorted(scored, held)] = values
    return scores


def _read_by(lineup: Lineup, scorers: list[str]) -> set[str]:
    return {other for name in scorers for other in lineup.scorers_read_by(name)}


@dataclass
class _Fold:
    """It travels to another process or machine as plain data, a team's code included."""

    lineup: Lineup
    scorers: list[str]
    kept: Examples
    held: Examples
    known: dict[str, Floats]
    """The held-out subjects' scores from the scorers that these read."""

    def fit(self) -> None:
        fit_scorers(self.lineup, self.kept, self.scorers, announce=False)

    def score(self, rounds: int) -> dict[str, Floats]:
        return stream(self.lineup, self.scorers, self.held, self.known, rounds)

    def __getstate__(self) -> dict[str, Any]:
        lineup = self.lineup
        learned = {name: learned_by(part) for name, part in lineup.parts.items()}
        code = replace(lineup.code, kinds={}, defined={})  # Classes cannot travel.
        return vars(self) | {"lineup": (lineup.document(), lineup.source, code, learned)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        document, source, code, learned = state["lineup"]
        vars(self).update(state, lineup=parse_parts(document, Places(source), code))
        for name, values in learned.items():
            vars(self.lineup.parts[name]).update(values)


def _score_fold(fold: _Fold, rounds: int) -> dict[str, Floats]:
    fold.fit()
    return fold.score(rounds)


def _overlapped(folds: Iterable[_Fold], data: Examples, rounds: int) -> Iterator[dict[str, Floats]]:
    """Each fold is streamed while the next is fitted. Two fits at once would double the memory."""
    # Both threads limit BLAS, and neither must lift the other's limit.
    with threadpool_limits(1, "blas"), stoppable_threads(1, data) as (pool, watched):
        streaming = []
        for fold in folds:
            fold.fit()
            fold.held.progress = watched.progress
            streaming.append(pool.submit(fold.score, rounds))
            if len(streaming) > 1:
                yield streaming.pop(0).result()
        yield streaming.pop().result()


def stream(
    lineup: Lineup, scorers: list[str], data: Examples, known: Mapping[str, Floats], rounds: int
) -> dict[str, Floats]:
    """Rounds × subjects for each scorer. `known` has the same for the scorers that they read."""
    plan = _with_encodings(lineup, data).with_parts(scorers, known)
    scores: dict[str, Floats] = {name: np.empty((rounds, len(data.lengths))) for name in scorers}
    try:
        engine = Engine(plan, Services(replies=reply_cache(), watcher=NotingRetries()))
        engine.restore(Saved(stored_round=data.corpus.round))
        for number in data.progress(range(min(rounds, data.corpus.rounds)), "rounds"):
            wrote = np.flatnonzero(data.lengths > number)
            handed = Known({name: values[number, wrote] for name, values in known.items()})
            step = engine.step(data.corpus.round(number), handed)
            for name, values in scores.items():
                values[number] = values[number - 1]  # The silent keep their scores.
                values[number, wrote] = step.scores[name]
    except PartError as error:
        message = f"{lineup.source}, in cross-validation: {error}"
        raise TrainingError(message, error.details) from error
    for values in scores.values():
        values[number:] = values[number]
    return scores


def costly_features(lineup: Lineup, data: Examples) -> list[str]:
    """Those whose encoding of the corpus is reused, so that a fold does not step them."""
    encoded = [(name, part) for name, part in lineup.parts.items() if name in data.encoded]
    return [name for name, part in encoded if isinstance(part, Vectors) or hooks_of(part).costly]


def _with_encodings(lineup: Lineup, data: Examples) -> Lineup:
    parts, wiring = dict(lineup.parts), dict(lineup.wiring)
    for name in costly_features(lineup, data):
        parts[name] = _Encoded(encoded=data[name], starts=data.starts)
        wiring.pop(name, None)
    return replace(lineup, parts=parts, wiring=wiring)


class _Encoded(Feature):
    """Stands in for a costly feature, with what that made of the corpus for training."""

    encoded: Floats
    starts: Ints

    def step(self, batch: Batch, state: State) -> Floats:
        return self.encoded[self.starts[batch.ids] + batch.read - 1]
