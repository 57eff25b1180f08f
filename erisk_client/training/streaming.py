"""Streaming a corpus through scorers, with the engine that a campaign uses."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from erisk_client.engine.arrays import Floats, Ints
from erisk_client.engine.batch import Batch
from erisk_client.engine.engine import Engine
from erisk_client.engine.examples import Examples
from erisk_client.engine.feature import Feature
from erisk_client.engine.part import State
from erisk_client.engine.step import Known
from erisk_client.engine.support import Support, Watcher
from erisk_client.errors import PartError, TrainingError
from erisk_client.lineup.lineup import Lineup
from erisk_client.store.replies import reply_cache
from erisk_client.terminal import note


def stream(
    lineup: Lineup, scorers: list[str], data: Examples, known: Mapping[str, Floats], rounds: int
) -> dict[str, Floats]:
    """Rounds × subjects for each scorer. `known` has the same for the scorers that they read."""
    plan = _with_encodings(lineup, data).with_parts(scorers, known)
    scores: dict[str, Floats] = {name: np.empty((rounds, len(data.lengths))) for name in scorers}
    with reply_cache() as replies, _in_cross_validation(lineup):
        engine = Engine(plan, Support(replies=replies, watcher=NotingRetries()))
        for number in data.progress(range(min(rounds, data.corpus.rounds)), "rounds"):
            wrote = np.flatnonzero(data.lengths > number)
            handed = Known({name: values[number, wrote] for name, values in known.items()})
            step = engine.step(data.corpus.round(number), handed)
            for name, values in scores.items():
                values[number] = values[number - 1]  # The silent keep their scores.
                values[number, wrote] = step.scores[name]
    for values in scores.values():
        values[number:] = values[number]
    return scores


@contextmanager
def _in_cross_validation(lineup: Lineup) -> Iterator[None]:
    try:
        yield
    except PartError as error:
        message = f"{lineup.source}, in cross-validation: {error}"
        raise TrainingError(message, error.details) from error


def costly_features(lineup: Lineup) -> list[str]:
    parts = lineup.parts.items()
    return [name for name, part in parts if isinstance(part, Feature) and part.costly]


def _with_encodings(lineup: Lineup, data: Examples) -> Lineup:
    parts, wiring = dict(lineup.parts), dict(lineup.wiring)
    for name in costly_features(lineup):
        if name in data.encoded:
            parts[name] = _Encoded(encoded=data[name], starts=data.starts)
            wiring.pop(name, None)
    return replace(lineup, parts=parts, wiring=wiring)


class _Encoded(Feature):
    """Stands in for a costly feature, with what that made of the corpus for training."""

    encoded: Floats
    starts: Ints

    def step(self, batch: Batch, state: State) -> Floats:
        return self.encoded[self.starts[batch.ids] + batch.read - 1]


class NotingRetries(Watcher):
    """For work outside a campaign, which has no log."""

    def retrying(self, part: str, reason: str, seconds: float) -> None:
        note(f"{part}: {reason}; trying again in {seconds:.3g} s")
