"""What the scorers share that run someone else's model: which posts it gets, and which class."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from erisk_client.features.sentences import Queue
from erisk_client.model.arrays import Floats
from erisk_client.model.inputs import Batch
from erisk_client.model.part import BuiltIn, Count, Inputs
from erisk_client.model.scorer import LOWEST_SCORE, Scorer

_USUAL_PAIRS = [
    ("0", "1"),
    ("0.0", "1.0"),
    ("-1", "1"),
    ("false", "true"),
    ("neg", "pos"),
    ("negative", "positive"),
    ("label_0", "label_1"),
]


class Imported(BuiltIn, Scorer):
    """A classifier that a team has trained already."""

    reads_history = True

    positive: str | int | bool | None = None
    last: Count | None = None

    @property
    def lowest(self) -> float:
        return 0.0 if self.probability else LOWEST_SCORE

    def positive_column(self, classes: Sequence[object]) -> int:
        """Without `positive`, only a usual pair of names will do: a wrong guess reverses a run."""
        names = [str(name).casefold() for name in classes]
        if self.positive is None:
            if len(names) == 1:
                return 0
            for pair in _USUAL_PAIRS:
                if sorted(names) == sorted(pair):
                    return names.index(pair[1])
        elif names.count(wanted := str(self.positive).casefold()) == 1:
            return names.index(wanted)
        listed = ", ".join(map(str, classes))
        raise ValueError(f"set positive to the class that means at risk, one of: {listed}")


class ReadsPosts(BuiltIn):
    """Reads a subject's `last` writings, or the sentences that a `queue` feature holds."""

    last: Count | None = None
    queue: str | None = None

    def __post_init__(self) -> None:
        if self.last and self.queue:
            raise ValueError("give last or queue, not both")

    def inputs(self) -> Inputs:
        return {self.queue: Queue} if self.queue else {}


def score_histories(
    score: Callable[[list[str]], ArrayLike], batch: Batch, last: int | None, at_once: int
) -> Floats:
    """Scores each subject's `last` writings, or all, as one text with a line for each."""
    scores = np.empty(len(batch))
    for start in batch.progress(range(0, len(batch), at_once), "batches"):
        rows = slice(start, start + at_once)
        latest = [own.texts[-last:] if last else own.texts for own in batch.histories[rows]]
        scores[rows] = score(["\n".join(filter(None, texts)) for texts in latest])
    return scores
