"""From a line-up, and a corpus if it needs one, to a model folder."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from erisk_client.corpus.read import CorpusLike, Paths, as_corpus, as_paths
from erisk_client.data.corpus import Corpus
from erisk_client.engine.graph import Gate, Run, run_owner
from erisk_client.engine.trial import try_out
from erisk_client.errors import InputError
from erisk_client.evaluation.decisions import decision_measures
from erisk_client.lineup.changes import digests_of_named_files, files_to_watch, unchanged
from erisk_client.lineup.folder import add_findings, check_target, drafting, write_folder
from erisk_client.lineup.lineup import Lineup, RunToTune
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import LineupLike, check_can_alert, read_lineup
from erisk_client.lineup.proof import make_proof, remote_calls
from erisk_client.lineup.settings import Places
from erisk_client.model.arrays import Bools, Ints
from erisk_client.model.inputs import Examples
from erisk_client.model.part import hooks_of, learns
from erisk_client.model.scorer import is_stacked
from erisk_client.policies.search import Choice, choose, delays_of
from erisk_client.terminal import note, stage
from erisk_client.training.fitting import blaming, examples_for, fit_parts, on_trial
from erisk_client.training.folds import Found, out_of_fold, still_to_stream
from erisk_client.training.missing_text import texts_missing_from, without_missing_text
from erisk_client.training.reuse import Earlier, Record, Sources
from erisk_client.training.splitting import Splitting, people_in


def train(
    corpus: CorpusLike | None,
    out: str | Path,
    *,
    labels: Paths = (),
    lineup: LineupLike = "default",
    reuse: Models | str | Path | None = None,
    positive_share: float | None = None,
    symptoms: Paths = (),
    folds: int | None = None,
    validation: float | None = None,
    allow_code: bool = False,
    overwrite: bool = False,
    by: str | None = None,
    day_first: bool | None = None,
    quoted: bool | None = None,
) -> Models:
    """Make a line-up's model folder, and read it back.

    Args:
        corpus: A labelled `Corpus`, its paths, a DataFrame or a list of dicts. None will do if
            nothing has to learn.
        out: The folder to write.
        labels: Files of labels, in place of those of the corpus.
        lineup: A built-in name, a TOML file, or its tables, in which a `kind` can be a class.
        reuse: An earlier model folder. Whatever is unchanged is taken from it.
        positive_share: The share of positives to tune policies for, if not that of the corpus.
        symptoms: What to screen for, in place of the line-up's: built-in names, or files.
        folds: Cross-validate every run, in this many folds. By default 5, for runs that need it.
        validation: Hold out this share of the subjects once, in place of folds.
        allow_code: Run the Python that the line-up names.
        overwrite: Replace the models that `out` holds.
        by, day_first, quoted: As for `read_corpus`.

    Example:
        models = train("train.jsonl", "models", lineup="quick")
    """
    plan = read_lineup(lineup, allow_code)
    plan.use_symptoms(as_paths(symptoms))
    splitting = Splitting(folds, validation)
    check_target(Path(out), overwrite)
    check_share(positive_share)
    if corpus is not None:
        corpus = as_corpus(corpus, labels, labelled=True, by=by, day_first=day_first, quoted=quoted)
    elif labels:
        raise InputError("labels are given, but no corpus")

    calls_before = remote_calls()
    earlier = Earlier(reuse, plan.code.allowed) if reuse else None
    plan, data, record = _prepare(plan, corpus, earlier, splitting)
    kept = earlier.hand_over(plan, record) if earlier else {}
    plan.code.offer_modules()
    named_files = digests_of_named_files(plan)
    fitted = _fit(plan, data, record, splitting, positive_share, kept)
    record.add_fitted(fitted)

    with drafting(Path(out), overwrite) as folder:
        write_folder(folder, fitted, copied=kept)
        record.save(folder)
        stored = Models.load(folder, allow_code=plan.code.allowed)
        same = unchanged(earlier.models.fingerprints, stored.fingerprints) if earlier else set()
        with on_trial(plan):
            try_out(stored, tried=same - (fitted.parts.keys() - kept.keys()))
            proof = make_proof(stored, calls_before)
        watched = files_to_watch(fitted, named_files)
        measures = _measures(fitted, record.out_of_fold, positive_share)
        add_findings(folder, {"proof": proof, "watched": watched, "measures": measures})
    for name, part in fitted.parts.items():
        for remark in hooks_of(part).remarks():
            note(f"{name}: {remark}")
    return Models.load(out, allow_code=plan.code.allowed)


def _prepare(
    lineup: Lineup, corpus: Corpus | None, earlier: Earlier | None, splitting: Splitting
) -> tuple[Lineup, Examples | None, Record]:
    """The line-up as this corpus can train it, the examples, and a record of their sources."""
    data, record = None, Record()
    if corpus:
        record.sources.missing = texts_missing_from(corpus)
        lineup = without_missing_text(lineup, record.sources.missing)
        data = examples_for(lineup, corpus)
        record.add_corpus(data.corpus, lineup.reads_threads)
    elif earlier:  # The corpus is taken to be the same.
        before = earlier.record.sources
        sources = Sources(before.corpus, before.threads, before.missing, before.splitting)
        record = Record(sources, texts=earlier.record.texts)
        lineup = without_missing_text(lineup, before.missing)
        earlier.keep_cleaning(lineup)
    if splitting.is_given:
        record.sources.splitting = str(splitting)
    record.add_parts(lineup)
    return lineup, data, record


def fit_lineup(lineup: Lineup, corpus: Corpus) -> Lineup:
    """Fit the parts in place, and store nothing. The line-up returned has the tuned policies."""
    lineup, data, record = _prepare(lineup, corpus, None, Splitting())
    return _fit(lineup, data, record, Splitting())


def check_share(share: float | None) -> None:
    if share is not None and not 0 < share < 1:
        raise InputError(f"the share of positives is between 0 and 1, such as 0.12, not {share:g}")


def _fit(
    lineup: Lineup,
    data: Examples | None,
    record: Record,
    splitting: Splitting,
    share: float | None = None,
    kept: Collection[str] = (),
) -> Lineup:
    """Fit all but the `kept` parts, and tune the policies. The record gets the scores."""
    if data and record.texts:
        splitting = replace(splitting, people=people_in(data.corpus, record.texts))
    wanted = [run.scorer for run in lineup.runs if splitting.is_given or isinstance(run, RunToTune)]
    wanted += [name for name, part in lineup.parts.items() if is_stacked(part) and name not in kept]
    to_stream = still_to_stream(lineup, wanted, record.out_of_fold)
    if data is None:
        _check_needs_no_corpus(lineup, kept, to_stream)
    fit_parts(lineup, data, to_stream, splitting, kept=kept)
    _check_thresholds(lineup)
    scores = record.out_of_fold = out_of_fold(lineup, data, wanted, splitting, record.out_of_fold)
    return lineup.with_runs(_tuned(lineup, n, scores, share) for n in range(len(lineup.runs)))


def _tuned(lineup: Lineup, number: int, scores: Found, share: float | None) -> Run:
    run = lineup.runs[number]
    if not isinstance(run, RunToTune):
        return run
    name, is_teams = f"the policy of run {number}", run.search.kinds[0] in lineup.code.kinds
    # On work this small, BLAS's threads only get in each other's way.
    with blaming(lineup, name, is_teams), stage(name), threadpool_limits(1):
        choice = choose(replace(run.search, share=share), scores[run.scorer])
    tell_if_everyone_is_best(run_owner(number), run.search.aim, choice)
    return Run(run.name, run.scorer, choice.policy)


def tell_if_everyone_is_best(who: str, aim: str, choice: Choice) -> None:
    if choice.everyone_is_best:
        outcome = "and that is what it does" if choice.delays.all() else "but it keeps its own rule"
        note(f"{who}: alerting on everyone is best for {aim} on this corpus, {outcome}")


def measures_of(delays: Ints, labels: Bools, share: float | None) -> dict[str, float]:
    measures = decision_measures(delays, labels, share=share)
    return {name: float(value) for name, value in measures.items()}


def _measures(lineup: Lineup, scores: Found, share: float | None) -> list[dict[str, Any]]:
    """For each run whose scorer has out-of-fold scores, and whose policy needs no more."""
    rows = []
    for number, run in enumerate(lineup.runs):
        if run.scorer in scores and not run.policy.reads_scorer_state:
            own = scores[run.scorer]
            with blaming(lineup, f"the policy of run {number}", lineup.is_teams(run.policy)):
                measures = measures_of(delays_of(run.policy, own), own.labels, share)
            finite = {name: value for name, value in measures.items() if math.isfinite(value)}
            rows.append({"run": number, **finite})
    return rows


def _check_thresholds(lineup: Lineup) -> None:
    """Now it is known which of the imported models give probabilities."""
    for number, run in enumerate(lineup.runs):
        if not isinstance(run, RunToTune):
            with Places(lineup.source).in_run(number):
                check_can_alert(run.policy, lineup.scorer(run.scorer).probability)
    for name in lineup.scorers:
        gate = lineup.wiring_of(name).only_if or Gate()
        if gate.scorer and lineup.scorer(gate.scorer).probability and (gate.above or 0) >= 1:
            raise InputError(
                f"{lineup.source}, {name}: only_if would let nobody through, "
                f"since the scores of {gate.scorer!r} are from 0 to 1"
            )


def _check_needs_no_corpus(lineup: Lineup, kept: Collection[str], to_stream: list[str]) -> None:
    for name, part in lineup.parts.items():
        if learns(part) and name not in kept:
            raise InputError(
                f"{lineup.source}, {name}: learns from a labelled corpus, and none is given"
            )
    if to_stream:
        raise InputError(
            f"{lineup.source}, {to_stream[0]}: an aim or a stacked ensemble needs its scores for a "
            'labelled corpus; name one, or give the run a policy and the ensemble combine = "mean"'
        )
