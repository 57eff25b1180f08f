"""From a line-up, and a corpus if it needs one, to a model folder."""

import copy
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from erisk_client.data.corpus import Corpus
from erisk_client.engine.graph import Run
from erisk_client.engine.trial import try_out
from erisk_client.errors import InputError, PartError
from erisk_client.lineup.folder import check_target, drafting, write_folder
from erisk_client.lineup.lineup import Lineup, RunToTune
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import check_can_alert
from erisk_client.lineup.settings import Places
from erisk_client.model.inputs import Examples
from erisk_client.model.part import hooks_of, learns
from erisk_client.policies.search import choose
from erisk_client.scorers.ensemble import Ensemble
from erisk_client.terminal import note, stage
from erisk_client.training.fitting import (
    blaming,
    examples_for,
    fit_features,
    fit_part,
    fit_scorers,
)
from erisk_client.training.folds import Found, out_of_fold, still_to_score
from erisk_client.training.reuse import (
    Earlier,
    Record,
    Reused,
    is_stacked,
    outside_code,
    sources_of,
)


def train(
    corpus: Corpus | None,
    lineup: Lineup,
    out: Path,
    overwrite: bool = False,
    reuse: Path | None = None,
    positive_share: float | None = None,
) -> Models:
    check_target(out, overwrite)
    check_share(positive_share)
    earlier = Earlier.load(reuse, lineup.code.allowed) if reuse else None
    data = examples_for(lineup, corpus) if corpus else None
    sources = sources_of(lineup, data)
    reused = earlier.hand_over(lineup, sources) if earlier else Reused()
    if reuse:
        _tell(lineup, reused, reuse)
    fitted, scores = _fit(lineup, data, reused, positive_share)
    with drafting(out, overwrite) as folder:
        write_folder(folder, fitted, copied=reused.parts)
        sources.code = {name: outside_code(fitted, part) for name, part in fitted.parts.items()}
        Record(sources, scores).save(folder)
        stored = Models.load(folder, allow_code=lineup.code.allowed)
        with _on_trial(lineup):
            try_out(stored, tried=earlier.unchanged_in(stored) if earlier else ())
    _tell_of_pipelines(fitted)
    return Models.load(out, allow_code=lineup.code.allowed)


def fit_lineup(lineup: Lineup, corpus: Corpus, positive_share: float | None = None) -> Lineup:
    """Fit the parts in place. The line-up returned has the tuned policies."""
    fitted, _ = _fit(lineup, examples_for(lineup, corpus), Reused(), positive_share)
    return fitted


def check_share(share: float | None) -> None:
    if share is not None and not 0 < share < 1:
        raise InputError(f"the share of positives is between 0 and 1, such as 0.12, not {share:g}")


def _fit(
    lineup: Lineup, data: Examples | None, reused: Reused, share: float | None
) -> tuple[Lineup, Found]:
    to_fit = [name for name in lineup.parts if name not in reused.parts]
    wanted = [run.scorer for run in lineup.runs if isinstance(run, RunToTune)]
    wanted += [name for name in to_fit if is_stacked(lineup.parts[name])]
    to_stream = [
        name
        for name in still_to_score(lineup, wanted, reused.out_of_fold)
        if not isinstance(lineup.parts[name], Ensemble)
    ]
    if data is None:
        _check_needs_no_corpus(lineup, to_fit, to_stream)
        for name in to_fit:
            fit_part(lineup, name, None)
    else:
        learning = [name for name in to_fit if learns(lineup.parts[name])]
        reading = lineup.with_parts(learning + to_stream, known=lineup.scorers)
        fit_features(reading, data, fitted=reused.parts)
        for name in to_fit:
            if name not in data.encoded and name not in learning:
                fit_part(lineup, name, None)
        fit_scorers(lineup, data, [name for name in learning if name in lineup.scorers])
    _check_thresholds(lineup)
    unstacked = [name for name in to_fit if is_stacked(lineup.parts[name])]
    try_teams_scorers(lineup, to_stream, fitted=set(lineup.scorers) - set(unstacked))
    scores = out_of_fold(lineup, data, wanted, known=reused.out_of_fold)
    runs = [_tuned(lineup, number, scores, share) for number in range(len(lineup.runs))]
    return lineup.with_runs(runs), scores


def _tuned(lineup: Lineup, number: int, scores: Found, share: float | None) -> Run:
    run = lineup.runs[number]
    if not isinstance(run, RunToTune):
        return run
    name = f"the policy of run {number}"
    # On work this small, BLAS's threads only get in each other's way.
    with blaming(lineup, name, lineup.is_teams(run.policy)), stage(name), threadpool_limits(1):
        choice = choose(replace(run.search, share=share), scores[run.scorer])
    return Run(run.name, run.scorer, choice.policy)


def _check_thresholds(lineup: Lineup) -> None:
    """Now it is known which of the imported models give probabilities."""
    places = Places(lineup.source)
    for number, run in enumerate(lineup.runs):
        if not isinstance(run, RunToTune):
            with places.in_run(number):
                check_can_alert(run.policy, lineup.scorer(run.scorer).probability)
    for name in lineup.scorers:
        gate = lineup.wiring_of(name).only_if
        if gate and gate.scorer and lineup.scorer(gate.scorer).probability:
            assert gate.above is not None
            if gate.above >= 1:
                raise InputError(
                    f"{lineup.source}, {name}: only_if would let nobody through, "
                    f"since the scores of {gate.scorer!r} are from 0 to 1"
                )


def _check_needs_no_corpus(lineup: Lineup, to_fit: list[str], to_stream: list[str]) -> None:
    for name in to_fit:
        if learns(lineup.parts[name]):
            raise InputError(
                f"{lineup.source}, {name}: learns from a labelled corpus, and none is given"
            )
    if to_stream:
        raise InputError(
            f"{lineup.source}, {to_stream[0]}: an aim or a stacked ensemble needs its scores for a "
            'labelled corpus; name one, or give the run a policy and the ensemble combine = "mean"'
        )


def try_teams_scorers(lineup: Lineup, scorers: list[str], fitted: Collection[str]) -> None:
    """A team's slip shows here with its text, which cross-validation on real posts must hide."""
    not_ready = {name for name in lineup.scorers if name not in fitted}
    teams = [name for name in scorers if lineup.is_teams(lineup.parts[name])]
    ready = [name for name in teams if not_ready.isdisjoint(lineup.needs(name))]
    if ready:
        plan = lineup.with_parts(ready)
        # Copies, since what a step leaves on a scorer must not be stored with it.
        copies = {name: copy.copy(part) for name, part in plan.parts.items()}
        with _on_trial(lineup):
            try_out(replace(plan, parts=copies))


@contextmanager
def _on_trial(lineup: Lineup) -> Iterator[None]:
    try:
        yield
    except PartError as error:
        raise InputError(f"{lineup.source}, on invented writings: {error}") from error


def _tell(lineup: Lineup, reused: Reused, folder: Path) -> None:
    named = [name for name, part in lineup.parts.items() if not hooks_of(part).is_cleaning]
    kept = ", ".join(name for name in named if name in reused.parts) or "nothing"
    new = ", ".join(name for name in named if name not in reused.parts) or "nothing"
    note(f"Kept from {folder}: {kept}. New or changed: {new}")


def _tell_of_pipelines(lineup: Lineup) -> None:
    for name, part in lineup.parts.items():
        for remark in hooks_of(part).remarks():
            note(f"{name}: {remark}")
