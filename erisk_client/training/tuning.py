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

from erisk_client.corpus.read import CorpusLike, Labels, Paths, as_corpus, as_labels, as_paths
from erisk_client.engine.graph import Run
from erisk_client.errors import InputError
from erisk_client.evaluation.decisions import LOWER_IS_BETTER
from erisk_client.evaluation.truth import match_labels
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.models import Models, folder_of
from erisk_client.lineup.parse import MAX_RUNS, LineupLike, read_candidates, search_for
from erisk_client.lineup.settings import Places, convert
from erisk_client.model.arrays import Floats, Ints
from erisk_client.model.part import learns, settings_of
from erisk_client.model.policy import Aim, Trajectories, threshold_of
from erisk_client.policies.search import Choice, Search, choose
from erisk_client.store.read import read_campaign
from erisk_client.store.snapshot import Snapshot, snapshot
from erisk_client.terminal import note, progress
from erisk_client.training.fitting import blaming, examples_for, fit_parts
from erisk_client.training.folds import Found, out_of_fold, rounds_kept, still_to_stream
from erisk_client.training.missing_text import texts_missing_from, without_missing_text
from erisk_client.training.reuse import by_round, warn_if_trained_on
from erisk_client.training.splitting import Splitting, TextHashes, people_in
from erisk_client.training.train import check_share, measures_of, tell_if_everyone_is_best


class _Goal:
    """What the tuned line-up should be like."""

    def __init__(self, aims: str | Iterable[str], runs: int | None, share: float | None) -> None:
        if runs is not None and not 1 <= runs <= MAX_RUNS:
            raise InputError(f"tuning takes 1 to {MAX_RUNS} runs")
        check_share(share)
        with Places("aims").in_table(""):
            listed = [aims] if isinstance(aims, str) else aims
            named = [convert("aim", aim, Aim) for aim in listed]
        self.aims: list[Aim] = list(dict.fromkeys(named)) or ["f_latency"]
        self.runs, self.positive_share = runs, share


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
    corpus: CorpusLike,
    *,
    labels: Paths = (),
    lineup: LineupLike = "search",
    aims: Sequence[Aim] = ("f_latency",),
    runs: int = 5,
    positive_share: float | None = None,
    symptoms: Paths = (),
    folds: int | None = None,
    validation: float | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    allow_code: bool = False,
    by: str | None = None,
    day_first: bool | None = None,
    quoted: bool | None = None,
) -> Tuning:
    """Cross-validate every scorer of a line-up, and find its best policy for each measure.

    Args:
        corpus, labels, positive_share, symptoms, folds, validation, allow_code: As for `train`.
        by, day_first, quoted: As for `read_corpus`.
        lineup: Its scorers are the candidates, and may `vary`. Of its runs, only policies
            that vary or are your own are read.
        aims: The measures to tune for: "f_latency", "erde5", "erde50" or "f1".
        runs: How many runs to choose.
        jobs: Processes to use; 0 for one a core.
        scheduler: The address of a Dask cluster to run on, which is sent the corpus.

    Example:
        found = tune("train.jsonl", aims=["f_latency", "erde50"])
        Path("tuned.toml").write_text(found.toml("."))
    """
    goal, splitting = _Goal(aims, runs, positive_share), Splitting(folds, validation)
    candidates = read_candidates(lineup, allow_code)
    candidates.lineup.use_symptoms(as_paths(symptoms))
    corpus = as_corpus(corpus, labels, labelled=True, by=by, day_first=day_first, quoted=quoted)
    plan = without_missing_text(candidates.lineup, texts_missing_from(corpus))
    if not plan.scorers:
        raise InputError(f"{plan.source}: has no [scorers] to choose from")
    data = examples_for(plan, corpus)
    splitting = replace(splitting, people=people_in(data.corpus, TextHashes.of(data.corpus)))
    if plan.code.is_in_notebook:  # No other process can import its classes.
        jobs, scheduler = 1, None
    with _workers(scheduler, jobs) as jobs:
        learners = [name for name in plan.scorers if learns(plan.parts[name])]
        to_stream = still_to_stream(plan, plan.scorers, {})
        fit_parts(plan, data, to_stream, splitting, left_to_folds=learners)
        scores = out_of_fold(plan, data, plan.scorers, splitting, jobs=jobs)
        found, everyone = _best_policies(plan, candidates.policies, scores, goal, jobs)
    chosen = _choose_runs(found, plan, goal, everyone)
    tuned = plan.with_runs(map(_run_of, chosen))
    return Tuning(tuned, found, chosen, everyone, candidates.varied)


def _best_policies(
    lineup: Lineup, policies: Mapping[str, list[Search]], scores: Found, goal: _Goal, jobs: int
) -> tuple[list[Candidate], dict[str, float]]:
    """Each scorer's best policy for each aim, in order; and the measures of alerting on all."""
    share = goal.positive_share
    labels = next(iter(scores.values())).labels
    searches = [
        (name, replace(search, aim=aim, share=share))
        for aim in goal.aims
        for name in lineup.scorers
        if name in scores
        for search in policies.get(name) or [search_for(aim, name, lineup)]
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
    found.sort(key=lambda candidate: (goal.aims.index(candidate.aim), candidate.choice.merit))
    return found, measures_of(np.ones(len(labels), int), labels, share)


def _run_of(candidate: Candidate) -> Run:
    tell_if_everyone_is_best(candidate.scorer, candidate.aim, candidate.choice)
    return Run(f"{candidate.scorer} for {candidate.aim}", candidate.scorer, candidate.choice.policy)


def _choose_runs(
    found: list[Candidate], lineup: Lineup, goal: _Goal, everyone: dict[str, float]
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

    for aim in islice(cycle(goal.aims), min(goal.runs or MAX_RUNS, len(found))):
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
    db: str | Path,
    labels: Labels,
    *,
    aims: Sequence[Aim] = ("f_latency",),
    runs: int | None = None,
    positive_share: float | None = None,
    models: Models | str | Path | None = None,
    jobs: int = 0,
    allow_code: bool = False,
) -> Tuning:
    """Find the best policies for the scores that a campaign stored. No model is called.

    Args:
        db: The campaign's database.
        labels: A file of labels, or 1 or 0 for each subject's name.
        aims, positive_share, jobs, allow_code: As for `tune`, but by default on every core.
        runs: How many runs to choose; by default as many as the campaign has.
        models: The campaign's model folder, if it has moved.

    Example:
        Path("tuned.toml").write_text(tune_campaign("try.db", "labels.txt").toml("."))
        train(None, "tuned", lineup="tuned.toml", reuse="models")
    """
    goal, db = _Goal(aims, runs, positive_share), Path(db)
    with snapshot(db) as campaign:
        loaded = Models.load(folder_of(models or campaign.models), allow_code=allow_code)
        if loaded.fingerprint != campaign.fingerprint:
            raise InputError(
                f"{loaded.folder}: not this campaign's models; name those with --models"
            )
        scores = _stored_scores(campaign, loaded, as_labels(labels))
    warn_if_trained_on(read_campaign(db), loaded)
    policies: dict[str, list[Search]] = defaultdict(list)
    for run in loaded.runs:
        search = _search_within(run, loaded)
        if search not in policies[run.scorer]:
            policies[run.scorer].append(search)
    found, everyone = _best_policies(loaded, policies, scores, goal, jobs or -1)
    new_runs, chosen = _in_place(found, loaded, goal)
    return Tuning(loaded.with_runs(new_runs), found, chosen, everyone)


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


def _in_place(
    found: list[Candidate], models: Models, goal: _Goal
) -> tuple[list[Run], list[Candidate]]:
    """Each run keeps its number and its scorer, since its alerts are final. The aims take turns."""
    runs: list[Run] = []
    chosen: list[Candidate] = []
    for number in range(goal.runs or len(models.runs)):
        old = models.runs[number] if number < len(models.runs) else None
        left = [each for each in found if each not in chosen]
        if old:
            left = [each for each in left if _suits(each, old, models)]
        if left:
            aim = goal.aims[number % len(goal.aims)]
            best = next((each for each in left if each.aim == aim), left[0])
            chosen.append(best)
            runs.append(_run_of(best))
        elif old:  # Earlier runs have taken its scorer's best policies.
            runs.append(old)
    return runs, chosen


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
