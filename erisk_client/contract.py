"""What every scorer and policy must keep to, if a campaign is to resume exactly.

Our own tests run these checks on all that is built in. Run as a module, this file is the fresh
process in which the second half of a stream is scored.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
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
from erisk_client.engine.state import Answer, Known, Saved, Stored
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
            models = Models.save(fitted, Path(scratch, "models"))
            _check(fitted, _Streamer(models.folder), _awkward(corpus))
        except ContractError:
            raise
        except EriskError as error:
            raise ContractError(trial.in_full(error) if invented else str(error)) from error


@dataclass
class _Streamed:
    answers: list[list[Answer]]
    """By round and run."""
    saved: Saved
    """After the last round."""


@dataclass
class _Streamer:
    """Each stream has freshly loaded models. All share a remote model's first replies."""

    folder: Path
    replies: Cache = field(default_factory=Cache)

    def engine(self, graph: Graph | None = None) -> Engine:
        graph = graph or Models.load(self.folder, allow_code=True)
        return Engine(graph, Services(replies=self.replies, retries=trial.brief_retries()))

    def stream(self, rounds: Rounds, graph: Graph | None = None) -> tuple[_Streamed, Stored]:
        stored = Stored()
        return _stream(self.engine(graph), rounds, stored), stored

    def resume(self, stored: Stored, rounds: Rounds) -> _Streamed:
        engine = self.engine()
        engine.restore(stored.saved())
        return _stream(engine, rounds, stored)


def _stream(engine: Engine, rounds: Rounds, stored: Stored) -> _Streamed:
    answers = []
    for writings in rounds:
        step = engine.step(writings)
        stored.add(writings, step)
        answers.append(step.answers)
    return _Streamed(answers, stored.saved())


def _check(fitted: Lineup, streamer: _Streamer, rounds: Rounds) -> None:
    expected, _ = streamer.stream(rounds, fitted)
    _check_probabilities(fitted, expected.answers)
    loaded, _ = streamer.stream(rounds)
    _check_same(expected, loaded, "saving the models, or running again,")
    reordered, _ = streamer.stream([writings[::-1] for writings in rounds])
    _check_same(expected, reordered, "the subjects' order")
    _check_alone(streamer.engine(), rounds, expected.answers)

    middle = len(rounds) // 2
    _, first_half = streamer.stream(rounds[:middle])
    handover = pickle.dumps((streamer.folder, streamer.replies, first_half, rounds[middle:]))
    _check_same(expected, streamer.resume(first_half, rounds[middle:]), "restoring the state")
    # What a notebook or a script defines cannot be imported anywhere else.
    if not fitted.code.is_in_notebook:
        elsewhere = _resume_elsewhere(handover, streamer.folder.with_name("handover"))
        _check_same(expected, elsewhere, "resuming in a fresh process")


def _awkward(corpus: Corpus) -> Rounds:
    """The corpus's rounds, with subjects who come late, skip rounds, and write odd things."""
    rounds = [corpus.round(number) for number in range(min(corpus.rounds, _MOST_ROUNDS))]
    for number, text in enumerate(_ODD_TEXTS):
        # Two subjects take the texts in turn, and write in every third round.
        when = min(1 + 3 * (number // 2), len(rounds) - 1)
        rounds[when].append(Writing(f"~odd{number % 2}", text, date=_DATE))
    blank = [Writing(writing.subject, date=_DATE) for writing in rounds[0]]
    return [*rounds, *trial.ROUNDS, blank]


def _check_same(expected: _Streamed, found: _Streamed, change: str) -> None:
    """`found` may have only the later rounds."""
    later = expected.answers[-len(found.answers) :]
    for ours, theirs in zip(later, found.answers, strict=True):
        for run, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            if not (
                np.array_equal(a.scores, b.scores) and np.array_equal(a.decisions, b.decisions)
            ):
                raise ContractError(f"run {run}: {change} changed its answers. {_ADVICE}")
    # State can drift for long before an answer shows it.
    same_records = list(expected.saved.records) == list(found.saved.records)
    if not same_records or sorted(expected.saved.memories) != sorted(found.saved.memories):
        raise ContractError(f"{change} changed what is remembered of a subject. {_ADVICE}")


def _check_probabilities(graph: Graph, answers: list[list[Answer]]) -> None:
    for number, run in enumerate(graph.runs):
        scores = np.concatenate([by_run[number].scores for by_run in answers])
        in_range = scores.min() >= -1e-6 and scores.max() <= 1 + 1e-6
        if graph.scorer(run.scorer).probability and not in_range:
            raise ContractError(f"run {number}: probability is True, but scores leave 0 to 1")


def _check_alone(engine: Engine, rounds: Rounds, expected: list[list[Answer]]) -> None:
    """A subject's score owes nothing to the others, beyond the rounding of batched arithmetic."""
    subject = max(writing.subject for writing in rounds[0])
    place = len(rounds[0]) - 1
    alerts: list[Bools] = []  # A policy may look at the crowd, and `only_if` follows its alerts.
    for writings, among_others in zip(rounds, expected, strict=True):
        own = [writing for writing in writings if writing.subject == subject]
        alone = engine.step(own, Known({}, alerts)).answers
        for run, (a, b) in enumerate(zip(among_others, alone, strict=True)):
            if not np.isclose(a.scores[place], b.scores[0], rtol=1e-4, atol=1e-5):
                raise ContractError(f"run {run}: a subject's score depends on the other subjects")
        alerts = [answer.decisions[place : place + 1] for answer in among_others]


def _resume_elsewhere(handover: bytes, file: Path) -> _Streamed:
    """The file is in a folder that only this user can enter, so its pickles are our own."""
    file.write_bytes(handover)
    environment = os.environ | {"PYTHONHASHSEED": "random", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", __name__, str(file)]
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    if child.returncode:
        raise ContractError(f"resuming in a fresh process failed:\n{child.stderr}")
    return _Streamed(*pickle.loads(file.read_bytes()))


def _resume_here(file: Path) -> None:
    folder, replies, stored, rounds = pickle.loads(file.read_bytes())
    streamed = _Streamer(folder, replies).resume(stored, rounds)
    file.write_bytes(pickle.dumps((streamed.answers, streamed.saved)))


if __name__ == "__main__":
    _resume_here(Path(sys.argv[1]))
