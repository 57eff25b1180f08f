"""A model folder proves itself: it holds scores that its local scorers must give again.

Another version of a library, or another device, can load a model and then score differently.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec
import numpy as np

from erisk_client.data.writing import Writing
from erisk_client.engine import trial
from erisk_client.errors import NeedsPersonError, PartError
from erisk_client.lineup.models import Models
from erisk_client.model.part import BuiltIn, hooks_of, imports, learns
from erisk_client.versions import versions

_TEAMS_TOLERANCE = 0.01  # A team's model may run on a GPU.
_REMOTE_EVENTS = ("socket.connect", "erisk_client.ask_llm")


def remote_calls() -> int:
    """How often this process has called a server, since it first asked."""
    return _heard().total()


@cache
def _heard() -> Counter[str]:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _REMOTE_EVENTS:
            heard[event] += 1

    heard: Counter[str] = Counter()
    sys.addaudithook(hear)
    return heard


def make_proof(models: Models, calls_before: int) -> dict[str, Any]:
    """A team's code is left out if it may depend on a server, or does not repeat itself.

    `calls_before` is what `remote_calls` gave before training.
    """
    rounds = trial.VARIED_ROUNDS
    scores = _scores(models, _provable(models, teams=remote_calls() == calls_before), rounds)
    ours = _provable(models, teams=False)
    teams = [name for name in scores if name not in ours]
    again = _scores(models, teams, rounds) if remote_calls() == calls_before else {}
    kept = {name: own for name, own in scores.items() if name in ours or again.get(name) == own}
    return {"rounds": msgspec.to_builtins(rounds), "scores": kept}


def check_proof(models: Models) -> None:
    """Refuse models that no longer give the scores that they gave when they were trained."""
    if failed := failed_proofs(models):
        name, cause = next(iter(failed.items()))
        before, now = models.manifest["libraries"], versions()
        changes = [
            f"{library} {version} is now {now.get(library, 'missing')}"
            for library, version in before.items()
            if now.get(library) != version and library != "erisk-client"
        ]
        suspect = ", ".join(changes) or "its code, its device, or a library or file has changed"
        raise NeedsPersonError(
            f"{models.folder}: on invented writings, {name!r} {cause}. Since training, {suspect}."
            " Undo that, or train again here and give the campaign to `erisk rebuild --all`"
        )


def failed_proofs(models: Models) -> dict[str, str]:
    """For each scorer that does not give its stored scores, what it does instead."""
    proof = models.manifest["proof"]
    if not proof:
        return {}
    rounds = msgspec.convert(proof["rounds"], list[list[Writing]])
    names = [name for name in models.scorers if name in proof["scores"]]
    try:
        found = _scores(models, names, rounds)
    except PartError as error:
        return dict.fromkeys(names, f"or a model beside it fails: {error}")
    failed = {}
    for name in names:
        expected, tolerance = np.array(proof["scores"][name]), _tolerance(models, name)
        if not np.allclose(found[name], expected, rtol=tolerance, atol=tolerance):
            worst = int(np.abs(expected - found[name]).argmax())
            failed[name] = f"scores {found[name][worst]:.4g} where it scored {expected[worst]:.4g}"
    return failed


def _provable(models: Models, teams: bool) -> list[str]:
    """A team's class that stores nothing is left out: it is often a costly remote model."""

    def is_local(name: str) -> bool:
        part = models.parts[name]
        if models.is_teams(part):
            return teams and (isinstance(part, BuiltIn) or learns(part) or imports(part))
        return not hooks_of(part).remote

    return [name for name in models.scorers if all(map(is_local, models.needs(name)))]


def _scores(
    models: Models, names: list[str], rounds: Sequence[Sequence[Writing]]
) -> dict[str, list[float]]:
    if not names:
        return {}
    _, steps = trial.try_out(replace(models.with_parts(names), watched=()), rounds=rounds)
    return {name: np.concatenate([step.scores[name] for step in steps]).tolist() for name in names}


def _tolerance(models: Models, name: str) -> float:
    parts = [models.parts[each] for each in models.needs(name)]
    return max(_TEAMS_TOLERANCE if models.is_teams(p) else hooks_of(p).tolerance for p in parts)
