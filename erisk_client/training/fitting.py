"""Fitting a line-up's features and scorers to a corpus."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from threading import Event
from typing import TypeVar

import numpy as np
from joblib import cpu_count

from erisk_client.cache import cache_folder
from erisk_client.data.corpus import Corpus, has_threads
from erisk_client.engine.calls import Calls, Interrupted, Services, Watcher
from erisk_client.engine.failure import cause_of, details_of, is_ours
from erisk_client.engine.trial import try_out
from erisk_client.errors import ContractError, InputError, PartError, TrainingError
from erisk_client.lineup.folder import check_storable, is_torch
from erisk_client.lineup.lineup import Lineup
from erisk_client.model.feature import Feature, Vectors
from erisk_client.model.inputs import Examples
from erisk_client.model.part import hooks_of, learned_by, learns, settings_of
from erisk_client.model.scorer import is_stacked
from erisk_client.terminal import is_worker, note, progress, stage
from erisk_client.training.splitting import Splitting

T = TypeVar("T")


@contextmanager
def stoppable_threads(count: int, data: Examples) -> Iterator[tuple[ThreadPoolExecutor, Examples]]:
    """A pool, and the data for its work. Once the block is left, that data's `progress` raises."""
    left = Event()

    def progress(items: Iterable[T], description: str) -> Iterator[T]:
        for item in data.progress(items, description):
            if left.is_set():
                raise Interrupted
            yield item

    with ThreadPoolExecutor(count) as pool:
        try:
            yield pool, replace(data, progress=progress)
        finally:
            left.set()


_Fit = Callable[[str, Examples], None]


def examples_for(lineup: Lineup, corpus: Corpus) -> Examples:
    corpus = corpus.subset(subject for subject in corpus.subjects if corpus.histories[subject])
    unlabelled = corpus.histories.keys() - corpus.labels.keys()
    if unlabelled:
        raise InputError(f"the corpus has no label for {min(unlabelled)}")
    if set(corpus.labels.values()) != {0, 1}:
        raise InputError(
            "training needs subjects labelled 0 and subjects labelled 1, and no others"
        )
    threaded = np.array([has_threads(corpus.histories[subject]) for subject in corpus.subjects])
    if not lineup.reads_threads:
        corpus = corpus.without_threads()
    data = Examples(
        corpus, "context" if lineup.context else "own", progress=progress, cache=cache_folder()
    )
    if not lineup.reads_threads and not any(data.texts):
        raise InputError("every writing in the corpus is empty, so there is nothing to learn from")
    subjects, positives, writings = len(data.labels), data.labels.sum(), data.lengths.sum()
    note(f"{subjects:,} subjects ({positives:,} positive), {writings:,} writings")
    note(
        f"{threaded[data.labels].mean():.0%} of the positives and"
        f" {threaded[~data.labels].mean():.0%} of the controls have threads"
    )
    return data


def fit_parts(
    lineup: Lineup,
    data: Examples | None,
    to_stream: list[str],
    splitting: Splitting,
    kept: Collection[str] = (),
    left_to_folds: Collection[str] = (),
) -> None:
    """Get ready to cross-validate `to_stream`. Parts that are `kept` are fitted already."""
    to_fit = [name for name in lineup.parts if name not in kept and name not in left_to_folds]
    learning = [name for name in to_fit if learns(lineup.parts[name])]
    reading = lineup.with_parts(learning + to_stream, known=lineup.scorers)
    if data:
        _tell_of_remote_calls(reading, data, splitting)
        fit_features(reading, data, fitted=kept)
    for name in to_fit:
        if name not in learning and not (data and name in data.encoded):
            _fit_part(lineup, name, None)
    if data:
        fit_scorers(lineup, data, [name for name in learning if name in lineup.scorers])

    # A team's mistake shows here with its text, which cross-validation on real posts must hide.
    not_ready = {*left_to_folds, *(name for name in to_fit if is_stacked(lineup.parts[name]))}
    teams = [name for name in to_stream if lineup.is_teams(lineup.parts[name])]
    if ready := [name for name in teams if not_ready.isdisjoint(lineup.needs(name))]:
        with on_trial(lineup):
            try_out(lineup.with_parts(ready).to_step())


def _tell_of_remote_calls(lineup: Lineup, data: Examples, splitting: Splitting) -> None:
    """Before the first is made. A feature reads every subject, and a scorer the held-out ones."""
    for name, part in lineup.parts.items():
        if hooks_of(part).remote:
            read = splitting.scored(data.labels) if name in lineup.scorers else slice(None)
            tell_of_calls(name, hooks_of(part).expected_calls(data.lengths[read]))


def tell_of_calls(name: str, calls: int) -> None:
    note(f"{name}: expect up to {calls:,} remote calls, less any that are cached")


def fit_features(lineup: Lineup, data: Examples, fitted: Collection[str] = ()) -> None:
    """Fit each feature, unless it is `fitted` already, and have it encode the corpus."""

    def fit(name: str, own_data: Examples) -> None:
        feature = features[name]
        with stage(name):
            if name not in fitted:
                _fit_part(lineup, name, own_data)
            with blaming(lineup, name, lineup.is_teams(feature)):
                data.encoded[name] = _retried(name, partial(feature.encode, own_data))
                if isinstance(feature, Vectors):
                    shape, width = data.encoded[name].shape, feature.width
                    if shape != (data.lengths.sum(), width):
                        raise ContractError(f"encode gave shape {shape}, but width is {width}")

    features = {name: part for name, part in lineup.parts.items() if isinstance(part, Feature)}
    _for_each(fit, features, lineup, data)
    data.release_texts()


def fit_scorers(lineup: Lineup, data: Examples, names: list[str], announce: bool = True) -> None:
    def fit(name: str, own_data: Examples) -> None:
        with stage(name) if announce else nullcontext():
            _fit_part(lineup, name, own_data)

    _for_each(fit, names, lineup, data)


def _fit_part(lineup: Lineup, name: str, data: Examples | None) -> None:
    """A part that does not learn needs no data."""
    part = lineup.parts[name]
    given = settings_of(part)
    with blaming(lineup, name, lineup.is_teams(part)):
        part.import_model(origin := lineup.origin)
        lineup.code.located[name] = sorted(origin._located)
        if data is not None:
            _retried(name, partial(part.fit, data))
        for key, value in learned_by(part).items():
            if lineup.is_teams(part):
                check_storable(key, value)
            if is_torch(value) and hasattr(value, "eval"):
                value.eval()  # Dropout that is left on would make every score random.
        for key, value in settings_of(part).items():
            if value is not given[key]:
                raise ContractError(
                    f"fit changed the setting {key!r}; to have it stored, remove its annotation"
                )


@contextmanager
def blaming(lineup: Lineup, name: str, is_teams: bool) -> Iterator[None]:
    """A library or a team's code refused the settings or the corpus: say which part it was."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, ContractError):
            cause = str(error)
        elif is_ours(error):
            raise
        elif not is_teams and isinstance(error, ValueError | OSError | ImportError | TypeError):
            # This is how the libraries under the built-in parts refuse a setting.
            cause = " ".join(str(error).split())
        else:
            cause = cause_of(error)
            raise TrainingError(f"{lineup.source}, {name}: {cause}", details_of(error)) from error
        raise InputError(f"{lineup.source}, {name}: {cause}") from error


@contextmanager
def on_trial(lineup: Lineup) -> Iterator[None]:
    try:
        yield
    except PartError as error:
        raise InputError(f"{lineup.source}, on invented writings: {error}") from error


class NotingRetries(Watcher):
    """For work outside a campaign, which has no log."""

    def retrying(self, part: str, reason: str, seconds: float) -> None:
        note(f"{part}: {reason}; trying again in {seconds:.3g} s")


def _retried(name: str, call: Callable[[], T]) -> T:
    calls = Calls(name, Services(watcher=NotingRetries()), Event())
    with calls.running():
        return calls.retry(call)


def _for_each(fit: _Fit, names: Iterable[str], lineup: Lineup, data: Examples) -> None:
    """Parts that fit in a thread are put off, so that they run side by side and beside no other."""
    put_off: list[str] = []
    for name in names:
        if not set(put_off).isdisjoint(lineup.inputs_of(name)):
            _side_by_side(fit, put_off, lineup, data)
            put_off = []
        part = lineup.parts[name]
        if hooks_of(part).fits_in_thread and not lineup.is_teams(part) and not is_worker():
            put_off.append(name)
        else:
            fit(name, _as_seen_by(name, lineup, data))
    _side_by_side(fit, put_off, lineup, data)


def _side_by_side(fit: _Fit, names: list[str], lineup: Lineup, data: Examples) -> None:
    with stoppable_threads(cpu_count(), data) as (pool, watched):
        running = [pool.submit(fit, name, _as_seen_by(name, lineup, watched)) for name in names]
        for finished in as_completed(running):
            finished.result()


def _as_seen_by(name: str, lineup: Lineup, data: Examples) -> Examples:
    return data.seen_with(lineup.text_of(name), lineup.wiring_of(name).stand_ins)
