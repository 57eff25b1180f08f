"""What every scorer and policy must keep to, if a campaign is to resume exactly.

Our own tests run these checks on all that is built in. Run as a module, this file is the fresh
process in which the second half of a stream is scored.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from erisk_client.cache import Cache
from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Writing
from erisk_client.demo.synthetic import synthetic_corpus
from erisk_client.engine import trial
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.engine.graph import Graph
from erisk_client.engine.state import Known, Saved, Step
from erisk_client.errors import ContractError, EriskError
from erisk_client.lineup.lineup import Lineup
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import LineupLike, read_lineup
from erisk_client.model.arrays import Bools
from erisk_client.training.train import fit_lineup

Rounds = list[list[Writing]]

_MOST_ROUNDS = 12
_DATE = "2024-03-01T03:00:00"
_ODD_TEXTS = [
    "",
    " \n",
    "?!",
    "zzyzx qwxv",
    "日本語の文 🙂 नमस्ते",
    "word " * 3000,
    "\x00 #99999999;",
]
_ADVICE = (
    "Keep all that is remembered of a subject in `state` or `memory`, keep a remote model's "
    "replies with `subject.keep`, and use neither unseeded random numbers nor hash() of a string"
)


def check_scorer(kind: object, **settings: Any) -> None:
    """Check a scorer that needs no other part of a line-up, as `check_lineup` does.

    Args:
        kind: A class, a function, or the name of a built-in kind.
        settings: As a line-up would give them.

    Example:
        check_scorer(Fading, decay=0.8)
    """
    scorers = {"checked": {"kind": kind, **settings}}
    check_lineup({"scorers": scorers, "runs": [{"scorer": "checked", "policy": "threshold"}]})


def check_policy(kind: object, **settings: Any) -> None:
    """Check a policy on a built-in scorer's probabilities, as `check_lineup` does.

    Args:
        kind: A class, or the name of a built-in kind.
        settings: As a line-up would give them.

    Example:
        check_policy(Silence, threshold=2)
    """
    scorers = {"ss3": {"kind": "ss3", "normalise": "share"}}
    runs = [{"scorer": "ss3", "policy": {"kind": kind, **settings}}]
    check_lineup({"scorers": scorers, "runs": runs})


def check_lineup(lineup: LineupLike, corpus: Corpus | None = None) -> None:
    """Train a line-up on a small corpus, and check that a campaign with it would resume exactly.

    This runs any code that the line-up names, and calls any remote model that it uses.

    Args:
        lineup: A built-in name, a TOML file, or its tables.
        corpus: A small labelled corpus. By default a synthetic one, of 24 subjects.

    Raises:
        ContractError: For the first breach.

    Example:
        check_lineup("team.toml")
    """
    invented = corpus is None
    corpus = corpus or synthetic_corpus(24, 8)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            fitted = fit_lineup(read_lineup(lineup, allow_code=True), corpus)
            _check(fitted, Models.save(fitted, Path(scratch, "models")).folder, _awkward(corpus))
        except ContractError:
            raise
        except EriskError as error:
            raise ContractError(trial.in_full(error) if invented else str(error)) from error


class Stream:
    """A campaign in memory: it keeps what a store would, and each engine resumes from that."""

    def __init__(self, folder: Path, replies: Cache) -> None:
        self.folder = folder
        self.replies = replies
        self.rounds: Rounds = []
        self.steps: list[Step] = []

    def play(self, rounds: Rounds, graph: Graph | None = None) -> "Stream":
        engine = self.engine(graph)
        for writings in rounds:
            self.steps.append(engine.step(writings))
            self.rounds.append(writings)
        return self

    def engine(self, graph: Graph | None = None) -> Engine:
        """By default with freshly loaded models."""
        graph = graph or Models.load(self.folder, allow_code=True)
        engine = Engine(graph, Services(replies=self.replies, retries=trial.brief_retries()))
        engine.restore(self.saved())
        return engine

    def saved(self) -> Saved:
        steps, memories = self.steps, {}
        records: dict[int, bytes] = {}
        for step in steps:
            records.update(zip(step.changed.tolist(), map(bytes, step.records), strict=True))
            memories.update({(part, who): memory for part, who, memory in step.memories})
        return Saved(
            subjects=[name for step in steps for name in step.new_subjects],
            records=[records[subject] for subject in sorted(records)],
            counts=[added for step in steps for added in step.counts.items()],
            alerts=[answer.decisions for answer in steps[-1].answers] if steps else [],
            rounds=len(steps),
            memories=sorted((part, who, memory) for (part, who), memory in memories.items()),
            stored_round=self.rounds.__getitem__,
        )


def _check(fitted: Lineup, folder: Path, rounds: Rounds) -> None:
    new = partial(Stream, folder, Cache())  # All streams share a remote model's first replies.
    expected = new().play(rounds, fitted)
    _check_probabilities(fitted, expected.steps)
    _check_same(expected, new().play(rounds), "saving the models, or running again,")
    _check_same(expected, new().play([each[::-1] for each in rounds]), "the subjects' order")
    _check_alone(new(), expected)

    middle = len(rounds) // 2
    resumed = new().play(rounds[:middle])
    handover = folder.with_name("handover")  # Only this user can enter its folder.
    handover.write_bytes(pickle.dumps((resumed, rounds[middle:])))
    _check_same(expected, resumed.play(rounds[middle:]), "restoring the state")
    # What a notebook or a script defines cannot be imported anywhere else.
    if not fitted.code.is_in_notebook:
        _check_same(expected, _resume_elsewhere(handover), "resuming in a fresh process")


def _awkward(corpus: Corpus) -> Rounds:
    """The corpus's rounds, with subjects who come late, skip rounds, and write odd things."""
    rounds = [corpus.round(number) for number in range(min(corpus.rounds, _MOST_ROUNDS))]
    for number, text in enumerate(_ODD_TEXTS):
        # Two subjects take the texts in turn, and write in every third round.
        when = min(1 + 3 * (number // 2), len(rounds) - 1)
        rounds[when].append(Writing(f"~odd{number % 2}", text, date=_DATE))
    blank = [Writing(writing.subject, date=_DATE) for writing in rounds[0]]
    return [*rounds, *trial.ROUNDS, blank]


def _check_same(expected: Stream, found: Stream, change: str) -> None:
    for ours, theirs in zip(expected.steps, found.steps, strict=True):
        for run, (a, b) in enumerate(zip(ours.answers, theirs.answers, strict=True)):
            if (a.scores != b.scores).any() or (a.decisions != b.decisions).any():
                raise ContractError(f"run {run}: {change} changed its answers. {_ADVICE}")
    # State can drift for long before an answer shows it.
    before, after = expected.saved(), found.saved()
    if before.records != after.records or before.memories != after.memories:
        raise ContractError(f"{change} changed what is remembered of a subject. {_ADVICE}")


def _check_probabilities(graph: Graph, steps: list[Step]) -> None:
    for number, run in enumerate(graph.runs):
        scores = np.concatenate([step.answers[number].scores for step in steps])
        in_range = scores.min() >= -1e-6 and scores.max() <= 1 + 1e-6
        if graph.scorer(run.scorer).probability and not in_range:
            raise ContractError(f"run {number}: probability is True, but scores leave 0 to 1")


def _check_alone(stream: Stream, expected: Stream) -> None:
    """A subject's score owes nothing to the others, beyond the rounding of batched arithmetic."""
    engine, place = stream.engine(), len(expected.rounds[0]) - 1
    subject = expected.steps[0].new_subjects[place]
    alerts: list[Bools] = []  # A policy may look at the crowd, and `only_if` follows its alerts.
    for writings, among_others in zip(expected.rounds, expected.steps, strict=True):
        own = [writing for writing in writings if writing.subject == subject]
        alone = engine.step(own, Known({}, alerts)).answers
        stream.rounds.append(own)  # The engine reads earlier writings back from there.
        for run, (a, b) in enumerate(zip(among_others.answers, alone, strict=True)):
            if not np.isclose(a.scores[place], b.scores[0], rtol=1e-4, atol=1e-5):
                raise ContractError(f"run {run}: a subject's score depends on the other subjects")
        alerts = [answer.decisions[place : place + 1] for answer in among_others.answers]


def _resume_elsewhere(handover: Path) -> Stream:
    environment = os.environ | {"PYTHONHASHSEED": "random", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", __name__, str(handover)]
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    if child.returncode:
        raise ContractError(f"resuming in a fresh process failed:\n{child.stderr}")
    resumed: Stream = pickle.loads(handover.read_bytes())
    return resumed


if __name__ == "__main__":
    first_half, later_rounds = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[1]).write_bytes(pickle.dumps(first_half.play(later_rounds)))
