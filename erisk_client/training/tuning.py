"""Choosing scorers and their policies, by cross-validation or from a campaign's stored scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import tomli_w
from joblib import Parallel, delayed, parallel_config

from erisk_client.data.corpus import Corpus
from erisk_client.engine.graph import Run
from erisk_client.errors import InputError
from erisk_client.evaluation.decisions import LOWER_IS_BETTER
from erisk_client.evaluation.truth import match_labels
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import MAX_RUNS, Candidates, search_for
from erisk_client.lineup.settings import convert
from erisk_client.model.arrays import Floats, Ints
from erisk_client.model.part import learns, settings_of
from erisk_client.model.policy import Aim, Trajectories, threshold_of
from erisk_client.model.scorer import is_stacked
from erisk_client.policies.search import Choice, Search, choose
from erisk_client.store.read import read_campaign
from erisk_client.store.snapshot import Snapshot, snapshot
from erisk_client.terminal import note, progress
from erisk_client.training.fitting import blaming, examples_for, fit_features, fit_scorers
from erisk_client.training.folds import Splitting, out_of_fold, rounds_kept
from erisk_client.training.missing_text import texts_missing_from, without_missing_text
from erisk_client.training.repeats import TextHashes, people_in
from erisk_client.training.reuse import by_round, warn_if_trained_on
from erisk_client.training.train import (
    check_share,
    measures_of,
    tell_if_everyone_is_best,
    tell_of_remote_calls,
    try_teams_scorers,
)


@dataclass(frozen=True)
class TuningOptions:
    """What the tuned line-up should be like."""

    aims: Sequence[Aim]
    runs: int | None = None
    """By default five or, for a campaign, as many as it has."""
    positive_share: float | None = None

    @classmethod
    def read(
        cls, aims: str | Iterable[str], runs: int | None, positive_share: float | None
    ) -> "TuningOptions":
        if runs is not None and not 1 <= runs <= MAX_RUNS:
            raise InputError(f"tuning takes 1 to {MAX_RUNS} runs")
        check_share(positive_share)
        try:
            known = [
                convert("aim", aim, Aim) for aim in ([aims] if isinstance(aims, str) else aims)
            ]
        except ValueError as error:
            raise InputError(str(error)) from None
        return cls(list(dict.fromkeys(known)) or ["f_latency"], runs, positive_share)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A scorer, with its best policy for one aim."""

    aim: Aim
    scorer: str
    choice: Choice
    measures: dict[str, float]
    """Of the best of many policies, and so a little optimistic."""

    @property
    def expected(self) -> float:
        """What candidates are sorted by: the aim's measure as the search expects it on new data."""
        merit = float(self.choice.merit)
        return merit if self.aim in LOWER_IS_BETTER else -merit


@dataclass(frozen=True)
class Tuning:
    """What `tune` found.

    Attributes:
        candidates: For each aim, every scorer with its best policy, best first. Each has `aim`,
            `scorer`, `choice.policy`, `measures`, and `expected`, by which they are sorted.
        chosen: The candidates that became runs, in the runs' order.
        lineup: Those runs, and what they need.
        everyone: The measures of alerting on everyone.
        varied: For each scorer that `vary` made, what sets it apart.

    Example:
        found = tune("train.jsonl", aims=["erde50"])
        Path("tuned.toml").write_text(found.toml("."))
    """

    lineup: Lineup
    candidates: list[Candidate]
    chosen: list[Candidate]
    everyone: dict[str, float]
    varied: Mapping[str, str] = field(default_factory=dict)

    def toml(self, folder: Path | str) -> str:
        """The line-up's text, with files named as they are seen from this folder."""
        return tomli_w.dumps(self.lineup.document_in(Path(folder)))


def tune(
    corpus: Corpus,
    candidates: Candidates,
    options: TuningOptions,
    splitting: Splitting,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Tuning:
    lineup = without_missing_text(candidates.lineup, texts_missing_from(corpus))
    if not lineup.scorers:
        raise InputError(f"{lineup.source}: has no [scorers] to choose from")
    data = examples_for(lineup, corpus)
    splitting = replace(splitting, people=people_in(data.corpus, TextHashes.of(data.corpus)))
    tell_of_remote_calls(lineup, data, splitting)
    if lineup.code.is_in_notebook:  # No other process can import its classes.
        jobs, scheduler = 1, None
    with _workers(scheduler, jobs) as jobs:
        fit_features(lineup, data)
        ready_made = [name for name in lineup.scorers if not learns(lineup.parts[name])]
        fit_scorers(lineup, data, ready_made, announce=False)
        usable = [name for name in ready_made if not is_stacked(lineup.parts[name])]
        try_teams_scorers(lineup, usable, fitted=usable)
        scores = out_of_fold(lineup, data, lineup.scorers, splitting, jobs)
        found = tune_policies(replace(candidates, lineup=lineup), scores, options, jobs)
    return _told(found)


def tune_policies(
    candidates: Candidates, scores: Mapping[str, Trajectories], options: TuningOptions, jobs: int
) -> Tuning:
    """Find each scorer's best policy for each aim, and make runs of the best that differ."""
    lineup, share = candidates.lineup, options.positive_share
    labels = next(iter(scores.values())).labels
    searches = [
        (name, replace(search, aim=aim, share=share))
        for aim in options.aims
        for name in lineup.scorers
        if name in scores
        for search in candidates.policies.get(name) or [search_for(aim, name, lineup)]
    ]
    is_teams = any(search.kinds[0] in lineup.code.kinds for _, search in searches)
    if is_teams:
        jobs = 1  # A team's class cannot travel to another process.
    tasks = (delayed(choose)(search, scores[name]) for name, search in searches)
    with blaming(lineup, "a policy", is_teams):
        results = Parallel(jobs, return_as="generator")(tasks)
        choices = list(progress(results, "policies", len(searches)))
    found = [
        Candidate(search.aim, name, choice, measures_of(choice.delays, labels, share))
        for (name, search), choice in zip(searches, choices, strict=True)
    ]
    found.sort(key=lambda candidate: (options.aims.index(candidate.aim), candidate.choice.merit))
    everyone = measures_of(np.ones(len(labels), int), labels, share)
    chosen = _choose_runs(found, lineup, options, everyone)
    runs = [
        Run(f"{each.scorer} for {each.aim}", each.scorer, each.choice.policy) for each in chosen
    ]
    return Tuning(lineup.with_runs(runs), found, chosen, everyone, candidates.varied)


def _told(found: Tuning) -> Tuning:
    for each in found.chosen:
        tell_if_everyone_is_best(each.scorer, each.aim, each.choice)
    return found


def _choose_runs(
    found: list[Candidate], lineup: Lineup, options: TuningOptions, everyone: dict[str, float]
) -> list[Candidate]:
    """The aims take turns. Each gets its best candidate first, and then other sorts of model."""
    chosen: list[Candidate] = []
    sorts_used: Counter[tuple[str, str]] = Counter()

    def drawbacks(candidate: Candidate) -> tuple[bool, bool, int]:
        delays = candidate.choice.delays
        repeats_a_run = any(np.array_equal(delays, run.choice.delays) for run in chosen)
        if all(run.aim != candidate.aim for run in chosen):
            return repeats_a_run, False, 0
        useless = not _beats(candidate, everyone)
        return useless, repeats_a_run, sorts_used[_sort_of(lineup, candidate.scorer)]

    for aim in islice(cycle(options.aims), min(options.runs or MAX_RUNS, len(found))):
        left = [each for each in found if each.aim == aim and each not in chosen]
        best = min(left, key=drawbacks)  # Of equals it takes the first, which is the best.
        chosen.append(best)
        sorts_used[_sort_of(lineup, best.scorer)] += 1
    return chosen


def _sort_of(lineup: Lineup, scorer: str) -> tuple[str, str]:
    """Such as ("classifier", "svm"). Scorers of one sort tend to make the same mistakes."""
    table = lineup.table(lineup.parts[scorer])
    return table["kind"], str(table.get("model", ""))


def _beats(candidate: Candidate, everyone: dict[str, float]) -> bool:
    own, baseline = candidate.measures[candidate.aim], everyone[candidate.aim]
    return own < baseline if candidate.aim in LOWER_IS_BETTER else own > baseline


@contextmanager
def _workers(scheduler: str | None, jobs: int) -> Iterator[int]:
    """Point joblib at a Dask cluster, if one is named, and say how many jobs to run at once."""
    if scheduler is None:
        yield jobs or -1
        return
    if not find_spec("distributed"):
        raise InputError("--scheduler needs an extra; in the checkout: pip install '.[dask]'")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"{scheduler}: no Dask scheduler answers there: {error}") from None
    with client, parallel_config(backend="dask"):
        threads = sum(client.nthreads().values())
        if not threads:
            raise InputError(f"{scheduler}: the Dask scheduler has no workers")
        if threads == 1:
            note(f"{scheduler} has a single worker thread, so joblib does the work here instead")
        yield threads


def tune_campaign(
    db: Path,
    labels: Mapping[str, int],
    options: TuningOptions,
    folder: Path | None = None,
    allow_code: bool = False,
    jobs: int = 1,
) -> Tuning:
    """`folder` says where the campaign's model folder is, if it has moved."""
    with snapshot(db) as campaign:
        models = Models.load(folder or campaign.models, allow_code=allow_code)
        if models.fingerprint != campaign.fingerprint:
            raise InputError(
                f"{models.folder}: not this campaign's models; name those with --models"
            )
        scores = _stored_scores(campaign, models, labels)
    options = replace(options, runs=options.runs or len(models.runs))
    warn_if_trained_on(read_campaign(db), models)
    policies: dict[str, list[Search]] = defaultdict(list)
    for run in models.runs:
        search = _search_within(run, models)
        if search not in policies[run.scorer]:
            policies[run.scorer].append(search)
    found = tune_policies(Candidates(models, policies=policies), scores, options, jobs or -1)
    return _told(_in_place(found, models, options))


def _search_within(run: Run, models: Models) -> Search:
    """A team's own policy keeps its kind and its settings. Only its threshold is tuned."""
    if not models.is_teams(run.policy):
        return search_for("f_latency", run.scorer, models)
    if run.policy.reads_scorer_state:
        raise InputError(f"{run.name}: its policy reads the scorer's state, which is not stored")
    given = settings_of(run.policy)
    del given["threshold"]
    return Search("f_latency", [type(run.policy)], given)


def _suits(candidate: Candidate, run: Run, models: Models) -> bool:
    policy = candidate.choice.policy
    if candidate.scorer != run.scorer:
        return False
    if not models.is_teams(run.policy):
        return not models.is_teams(policy)
    others = settings_of(policy) | {"threshold": threshold_of(run.policy)}
    return type(policy) is type(run.policy) and others == settings_of(run.policy)


def _in_place(found: Tuning, models: Models, options: TuningOptions) -> Tuning:
    """Each run keeps its number and its scorer, since its alerts are final. The aims take turns."""
    runs: list[Run] = []
    chosen: list[Candidate] = []
    for number in range(options.runs or len(models.runs)):
        old = models.runs[number] if number < len(models.runs) else None
        left = [each for each in found.candidates if each not in chosen]
        if old:
            left = [each for each in left if _suits(each, old, models)]
        if left:
            aim = options.aims[number % len(options.aims)]
            best = next((each for each in left if each.aim == aim), left[0])
            chosen.append(best)
            runs.append(Run(f"{best.scorer} for {best.aim}", best.scorer, best.choice.policy))
        elif old:  # Earlier runs have taken its scorer's best policies.
            runs.append(old)
    return replace(found, lineup=models.with_runs(runs), chosen=chosen)


def _stored_scores(
    campaign: Snapshot, models: Models, labels: Mapping[str, int]
) -> dict[str, Trajectories]:
    """As if every subject had written in every round from the first, as the lab's subjects do."""
    if not campaign.subjects:
        raise InputError(f"{campaign.path}: holds no round yet")
    truth = match_labels(campaign, labels)
    for remark in truth.remarks:
        note(remark)
    positive = truth.positive[np.argsort(truth.ids)]
    wrote = [ids for _, ids in campaign.activity()]
    writers = np.concatenate(wrote)
    by_subject = np.argsort(writers, kind="stable")
    lengths = np.bincount(writers)
    found = {}
    for name in models.scorers:
        each_round = list(_scores_by_round(campaign, name, wrote))
        if each_round:
            in_turn = np.concatenate(each_round)[by_subject]
            scores = by_round(in_turn, lengths, rounds_kept(lengths))
            probability = models.scorer(name).probability
            found[name] = Trajectories(scores, lengths, positive, probability)
    return found


def _scores_by_round(campaign: Snapshot, scorer: str, wrote: Sequence[Ints]) -> Iterator[Floats]:
    """The scores of those who wrote. A campaign of format 1 has only those that its runs sent."""
    runs = [run.number for run in campaign.runs if run.scorer == scorer]
    if scorer in campaign.fully_scored():
        for number in campaign.round_numbers():
            yield campaign.round_scores(number, scorer)
    elif runs and len(campaign.history(runs[0])) > 1:
        raise InputError(
            f"{campaign.path}: a rebuild spared {scorer!r} the earlier rounds, so it has no scores"
            f" for them. To get those: erisk replay {campaign.path} --db NEW"
        )
    elif runs:
        for number, _, answer in campaign.answers(runs[0]):
            yield answer.scores[wrote[number]]
