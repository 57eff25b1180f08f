"""From a line-up, and a corpus if it needs one, to a model folder."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from erisk_client.data.corpus import Corpus
from erisk_client.engine.graph import Run, run_owner
from erisk_client.engine.trial import try_out
from erisk_client.errors import InputError, PartError
from erisk_client.evaluation.decisions import decision_measures
from erisk_client.lineup.changes import file_digest, files_at, named_words, outside_code, unchanged
from erisk_client.lineup.folder import add_findings, check_target, drafting, write_folder
from erisk_client.lineup.lineup import Lineup, RunToTune
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import check_can_alert
from erisk_client.lineup.proof import make_proof, noticing_remote_calls
from erisk_client.lineup.settings import Places
from erisk_client.model.arrays import Bools, Ints
from erisk_client.model.inputs import Examples
from erisk_client.model.part import BuiltIn, Part, hooks_of, learned_by, learns
from erisk_client.model.policy import Policy
from erisk_client.model.scorer import Combiner, is_stacked
from erisk_client.policies.search import Choice, choose, delays_of
from erisk_client.terminal import note, stage
from erisk_client.training.fitting import (
    blaming,
    examples_for,
    fit_features,
    fit_part,
    fit_scorers,
)
from erisk_client.training.folds import Found, Splitting, out_of_fold, still_to_score
from erisk_client.training.missing_text import texts_missing_from, without_missing_text
from erisk_client.training.repeats import TextHashes, people_in
from erisk_client.training.reuse import Earlier, Record, Reused, Sources


def train(
    corpus: Corpus | None,
    lineup: Lineup,
    out: Path,
    overwrite: bool = False,
    reuse: Path | None = None,
    positive_share: float | None = None,
    splitting: Splitting | None = None,
) -> Models:
    """With a `splitting`, every run is cross-validated; without, those that need it."""
    check_target(out, overwrite)
    check_share(positive_share)
    with noticing_remote_calls() as has_called_out:
        earlier = Earlier.load(reuse, lineup.code.allowed) if reuse else None
        lineup, data, record = _prepare(lineup, corpus, earlier, splitting)
        reused = earlier.hand_over(lineup, record.sources) if earlier else Reused()
        if reuse:
            _tell_what_is_kept(lineup, reused, reuse)
        lineup.code.offer_modules()
        named = _named_files(lineup)
        measured = [run.scorer for run in lineup.runs] if splitting else []
        splitting = splitting or Splitting()
        if data and record.texts:
            splitting = replace(splitting, people=people_in(data.corpus, record.texts))
        fitted, scores = _fit(lineup, data, reused, positive_share, splitting, measured)

        record.out_of_fold, record.sources.located = scores, fitted.code.located
        for name, part in fitted.parts.items():
            record.sources.code[name] = outside_code(fitted, part)
        if not scores and not any(map(learns, fitted.parts.values())):
            record.texts = None
        with drafting(out, overwrite) as folder:
            write_folder(folder, fitted, copied=reused.parts)
            record.save(folder)
            stored = Models.load(folder, allow_code=lineup.code.allowed)
            same = unchanged(earlier.models.fingerprints, stored.fingerprints) if earlier else set()
            untried = fitted.parts.keys() - reused.parts.keys()
            with _on_trial(lineup):
                try_out(stored, tried=same - untried)
                proof = make_proof(stored, has_called_out)
            watched = _watched_files(fitted, named)
            measures = _measures(fitted, scores, positive_share)
            add_findings(folder, {"proof": proof, "watched": watched, "measures": measures})
    for name, part in fitted.parts.items():
        for remark in hooks_of(part).remarks():
            note(f"{name}: {remark}")
    return Models.load(out, allow_code=lineup.code.allowed)


def _prepare(
    lineup: Lineup, corpus: Corpus | None, earlier: Earlier | None, splitting: Splitting | None
) -> tuple[Lineup, Examples | None, Record]:
    """The line-up as this corpus can train it, the examples, and a record of their sources."""
    data, record = None, Record()
    if corpus:
        record.sources.missing = texts_missing_from(corpus)
        lineup = without_missing_text(lineup, record.sources.missing)
        data = examples_for(lineup, corpus)
        record.sources.add_corpus(data.corpus, lineup.reads_threads)
        record.texts = TextHashes.of(data.corpus)
    elif earlier:  # The corpus is taken to be the same.
        before = earlier.record.sources
        sources = Sources(before.corpus, before.threads, before.missing, before.splitting)
        record = Record(sources, texts=earlier.record.texts)
        lineup = without_missing_text(lineup, before.missing)
        earlier.keep_cleaning(lineup)
    if splitting:
        record.sources.splitting = str(splitting)
    record.sources.add_parts(lineup)
    return lineup, data, record


def fit_lineup(lineup: Lineup, corpus: Corpus, positive_share: float | None = None) -> Lineup:
    """Fit the parts in place. The line-up returned has the tuned policies."""
    lineup = without_missing_text(lineup, texts_missing_from(corpus))
    fitted, _ = _fit(lineup, examples_for(lineup, corpus), Reused(), positive_share, Splitting())
    return fitted


def check_share(share: float | None) -> None:
    if share is not None and not 0 < share < 1:
        raise InputError(f"the share of positives is between 0 and 1, such as 0.12, not {share:g}")


def _fit(
    lineup: Lineup,
    data: Examples | None,
    reused: Reused,
    share: float | None,
    splitting: Splitting,
    measured: Collection[str] = (),
) -> tuple[Lineup, Found]:
    to_fit = [name for name in lineup.parts if name not in reused.parts]
    wanted = [run.scorer for run in lineup.runs if isinstance(run, RunToTune)]
    wanted += measured
    wanted += [name for name in to_fit if is_stacked(lineup.parts[name])]
    to_stream = [
        name
        for name in still_to_score(lineup, wanted, reused.out_of_fold)
        if not isinstance(lineup.parts[name], Combiner)
    ]
    if data is None:
        _check_needs_no_corpus(lineup, to_fit, to_stream)
        for name in to_fit:
            fit_part(lineup, name, None)
    else:
        learning = [name for name in to_fit if learns(lineup.parts[name])]
        reading = lineup.with_parts(learning + to_stream, known=lineup.scorers)
        tell_of_remote_calls(reading, data, splitting)
        fit_features(reading, data, fitted=reused.parts)
        for name in to_fit:
            if name not in data.encoded and name not in learning:
                fit_part(lineup, name, None)
        fit_scorers(lineup, data, [name for name in learning if name in lineup.scorers])
    _check_thresholds(lineup)
    unstacked = [name for name in to_fit if is_stacked(lineup.parts[name])]
    try_teams_scorers(lineup, to_stream, fitted=set(lineup.scorers) - set(unstacked))
    scores = out_of_fold(lineup, data, wanted, splitting, known=reused.out_of_fold)
    runs = [_tuned(lineup, number, scores, share) for number in range(len(lineup.runs))]
    return lineup.with_runs(runs), scores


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
        does_so = bool(choice.delays.all())
        outcome = (
            "and that is what it does" if does_so else "but it keeps to its own kind of policy"
        )
        note(f"{who}: alerting on everyone is best for {aim} on this corpus, {outcome}")


def tell_of_remote_calls(lineup: Lineup, data: Examples, splitting: Splitting) -> None:
    """Before the first is made. A feature reads every subject, and a scorer the held-out ones."""
    for name, part in lineup.parts.items():
        if hooks_of(part).remote:
            read = splitting.scored(data.labels) if name in lineup.scorers else slice(None)
            calls = hooks_of(part).expected_calls(data.lengths[read])
            note(f"{name}: expect up to {calls:,} remote calls, less any that are cached")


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


def _named_files(lineup: Lineup) -> dict[Path, str]:
    """The hashes of the files that the settings of a team's own classes name."""
    words = [word for member in lineup.members.values() for word in _teams_words(member)]
    files = [file for word in words for file in files_at(word, lineup.origin).values()]
    return {file.resolve(): file_digest(file) for file in files}


def _watched_files(lineup: Lineup, before: dict[Path, str]) -> dict[str, dict[str, str]]:
    """For each part and run, the named files that it may read during a campaign.

    A file that `import_model` took in is left out, unless the part has kept its path. So is one
    that changed during training, since the part writes to it.
    """
    watched: dict[str, dict[str, str]] = {}
    for owner, member in lineup.members.items():
        located = lineup.code.located.get(owner, [])
        words = [word for word in _teams_words(member) if word not in located]
        stored = learned_by(lineup.parts[owner]).values() if located else ()
        names = tuple(Path(word).name for word in located)
        words += [value for value in stored if isinstance(value, str) and value.endswith(names)]
        for word in words:
            for spelling, file in files_at(word, lineup.origin).items():
                if before.get(file.resolve()) == file_digest(file):
                    watched.setdefault(owner, {})[spelling] = before[file.resolve()]
    return watched


def _teams_words(member: Part | Policy) -> list[str]:
    if isinstance(member, BuiltIn):
        return []
    return [word for words in named_words(member).values() for word in words]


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
    """A team's mistake shows here with its text, which cross-validation on real posts must hide."""
    not_ready = {name for name in lineup.scorers if name not in fitted}
    teams = [name for name in scorers if lineup.is_teams(lineup.parts[name])]
    ready = [name for name in teams if not_ready.isdisjoint(lineup.needs(name))]
    if ready:
        with _on_trial(lineup):
            try_out(lineup.with_parts(ready).to_step())


@contextmanager
def _on_trial(lineup: Lineup) -> Iterator[None]:
    try:
        yield
    except PartError as error:
        raise InputError(f"{lineup.source}, on invented writings: {error}") from error


def _tell_what_is_kept(lineup: Lineup, reused: Reused, folder: Path) -> None:
    named = [name for name, part in lineup.parts.items() if not hooks_of(part).is_cleaning]
    kept = ", ".join(name for name in named if name in reused.parts) or "nothing"
    new = ", ".join(name for name in named if name not in reused.parts) or "nothing"
    note(f"Kept from {folder}: {kept}. New or changed: {new}")
