"""Choosing scorers and their policies, by cross-validation or from a campaign's stored scores."""

from collections import Counter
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
from erisk_client.engine.arrays import Bools, Ints
from erisk_client.engine.plan import Run
from erisk_client.engine.policy import Aim
from erisk_client.engine.trajectories import Trajectories
from erisk_client.errors import InputError
from erisk_client.evaluation.decisions import LOWER_IS_BETTER, decision_measures
from erisk_client.lineup.candidates import Candidates
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.parsing import MAX_RUNS
from erisk_client.lineup.runs import search_for
from erisk_client.lineup.settings import convert
from erisk_client.policies.search import Choice, choose
from erisk_client.terminal import note, progress
from erisk_client.training.fitting import examples_for, fit_features, fit_scorers
from erisk_client.training.folds import out_of_fold
from erisk_client.training.reuse import is_stacked
from erisk_client.training.train import check_share, try_teams_scorers


@dataclass(frozen=True)
class Wishes:
    """What the tuned line-up should be like."""

    aims: Sequence[Aim]
    runs: int | None = None
    """By default five or, for a campaign, as many as it has."""
    positive_share: float | None = None

    @classmethod
    def read(
        cls, aims: str | Iterable[str], runs: int | None, positive_share: float | None
    ) -> "Wishes":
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
    wishes: Wishes,
    folds: int = 5,
    jobs: int = 1,
    scheduler: str | None = None,
) -> Tuning:
    lineup = candidates.lineup
    if not lineup.scorers:
        raise InputError(f"{lineup.source}: has no [scorers] to choose from")
    if folds < 2:
        raise InputError("cross-validation takes 2 folds or more")
    data = examples_for(lineup, corpus)
    with _workers(scheduler, jobs) as jobs:
        fit_features(lineup, data)
        ready_made = [name for name in lineup.scorers if not lineup.parts[name].learns]
        fit_scorers(lineup, data, ready_made, announce=False)
        usable = [name for name in ready_made if not is_stacked(lineup.parts[name])]
        try_teams_scorers(lineup, usable, fitted=usable)
        scores = out_of_fold(lineup, data, lineup.scorers, folds, jobs)
        return tune_policies(candidates, scores, wishes, jobs)


def tune_policies(
    candidates: Candidates, scores: Mapping[str, Trajectories], wishes: Wishes, jobs: int
) -> Tuning:
    """Find each scorer's best policy for each aim, and make runs of the best that differ."""
    lineup, share = candidates.lineup, wishes.positive_share
    labels = next(iter(scores.values())).labels
    pairs = [(aim, name) for aim in wishes.aims for name in lineup.scorers if name in scores]
    tasks = (
        delayed(choose)(replace(search_for(aim, name, lineup), share=share), scores[name])
        for aim, name in pairs
    )
    choices = progress(Parallel(jobs, return_as="generator")(tasks), "policies", len(pairs))
    found = [
        Candidate(aim, name, choice, _measures(choice.delays, labels, share))
        for (aim, name), choice in zip(pairs, choices, strict=True)
    ]
    found.sort(key=lambda candidate: (wishes.aims.index(candidate.aim), candidate.choice.merit))
    everyone = _measures(np.ones(len(labels), int), labels, share)
    chosen = _choose_runs(found, lineup, wishes, everyone)
    runs = [
        Run(f"{each.scorer} for {each.aim}", each.scorer, each.choice.policy) for each in chosen
    ]
    return Tuning(lineup.with_runs(runs), found, chosen, everyone, candidates.varied)


def _choose_runs(
    found: list[Candidate], lineup: Lineup, wishes: Wishes, everyone: dict[str, float]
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

    for aim in islice(cycle(wishes.aims), min(wishes.runs or MAX_RUNS, len(found))):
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


def _measures(delays: Ints, labels: Bools, share: float | None) -> dict[str, float]:
    measures = decision_measures(delays, labels, share=share)
    return {name: float(value) for name, value in measures.items()}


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
