"""The two kinds of scorer: of all subjects at once, and of one at a time."""

import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike
from scipy.special import expit

from erisk_client.cache import Cache
from erisk_client.data.text import Text
from erisk_client.data.writing import Writing
from erisk_client.errors import ContractError
from erisk_client.model.arrays import Floats
from erisk_client.model.inputs import Batch
from erisk_client.model.part import BuiltIn, Memory, Part, State, pack
from erisk_client.model.policy import Trajectories

UNUSABLE = "unusable replies"
"""A subject that counts one of these is asked about again if its round is not committed."""

LOWEST_SCORE = -1e6
"""What stands in for an unbounded score, while `only_if` has always skipped the subject."""

Link = Literal["identity", "logistic"]


@dataclass(frozen=True)
class Explanation:
    words: list[list[tuple[str, float]]]
    """For each writing, its cleaned words in order, each with what it contributed."""
    base: float
    link: Link

    @classmethod
    def of(
        cls, texts: Iterable[list[str]], shares: Floats, base: float, link: Link
    ) -> "Explanation":
        """From each writing's words, and what all of the words contributed, in the same order."""
        each_share = iter(shares.tolist())
        words = [[(word, next(each_share)) for word in text] for text in texts]
        return cls(words, base, link)

    def lumped(self, label: str) -> "Explanation":
        """With one word for all of each writing's, such as "[replies]"."""
        sums = [sum(share for _, share in text) for text in self.words]
        return replace(self, words=[[(label, total)] if total else [] for total in sums])

    @property
    def total(self) -> float:
        return self.base + sum(share for text in self.words for _, share in text)

    @property
    def score(self) -> float:
        return float(expit(self.total)) if self.link == "logistic" else self.total


class Scorer(Part):
    """Scores all the subjects who wrote in a round at once. `SubjectScorer` takes one at a time.

    Write no `__init__`: annotated attributes are settings, which a line-up can give. Keep all
    that is remembered of a subject in `state` or `batch.memory`, since nothing else survives a
    restart. Raise `TryAgainError` to have the call repeated later; any other exception stops
    the campaign before anything of the round is stored or sent.

    Methods to write:
        step(batch, state): The scores. See `Batch`.
        initial_state(): Optional. One subject's `state`: numbers, or arrays of a fixed shape.
        fit(data): Optional. Learns from `Examples`. The attributes that it sets are stored.
        import_model(origin): Optional. The same for a trained model, with no corpus.

    Attributes to set on the class:
        probability: True if scores are probabilities.
        reads_history: True to be handed `batch.histories`, and to allow `only_if`.
        lowest: The score of a subject whom `only_if` has always skipped; 0 unless it is set.

    Example:
        class Questions(Scorer):
            decay: float = 0.9

            def initial_state(self):
                return {"level": 0.0}

            def step(self, batch, state):
                asked = [text.count("?") for text in batch.texts]
                state["level"] = self.decay * state["level"] + asked
                return state["level"]
    """

    @property
    def probability(self) -> bool:
        """Whether scores are probabilities, which ensembles and policies read as log-odds."""
        return False

    if TYPE_CHECKING:

        @property
        def lowest(self) -> float: ...  # Lets a subclass compute it.

    else:
        lowest = 0.0  # A plain attribute, so that `fit` can set it too.

    def step(self, batch: Batch, state: State) -> ArrayLike:
        """A finite risk score for each subject in the batch, having read its new writing."""
        raise NotImplementedError


class Combiner(BuiltIn, Scorer):
    """A scorer that reads only other scorers' scores, so that it needs no corpus."""

    @property
    def is_stacked(self) -> bool:
        """Whether it learns from their out-of-fold scores."""
        raise NotImplementedError

    def out_of_fold(self, inputs: Mapping[str, Trajectories]) -> Trajectories:
        """Its own scores from theirs, having learned from those if it is stacked."""
        raise NotImplementedError

    def explain_from(self, inputs: Mapping[str, Explanation | None]) -> Explanation | None:
        raise NotImplementedError


def is_stacked(part: Part) -> bool:
    return isinstance(part, Combiner) and part.is_stacked


@dataclass(repr=False)
class Subject:
    """One subject who has just written, as `SubjectScorer.score` is handed it.

    Attributes:
        name: As the lab gives it.
        writings: All of its `Writing`s so far, oldest first, with dates and threads.
        texts: The same as text: title and body, or whose words the line-up's `text` chooses.
        memory: A dict of JSON values, empty at first. It is stored when `score` returns.
        scores: This round's scores from the scorers that `reads` and `only_if` name.
        last_score: What this scorer last gave it, or None.

    `subject[name]` is what the feature of that name made of the new writing.

    Example:
        def score(self, subject):
            request = {"model": "mine", "posts": subject.texts[-5:]}
            reply = subject.recall(request)
            if reply is None:
                reply = subject.keep(request, ask(request))
            return reply["risk"]
    """

    name: str
    writings: Sequence[Writing]
    texts: Sequence[str]
    memory: Memory = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    last_score: float | None = None
    features: Mapping[str, Any] = field(default_factory=dict)
    usage: Counter[str] = field(default_factory=Counter)
    replies: Cache = field(default_factory=Cache)
    text: Text = "own"

    def __getitem__(self, feature: str) -> Any:
        return self.features[feature]

    def recall(self, request: object) -> Any:
        """The reply that was kept for this request, in any campaign or training; or None.

        The request is any JSON value that holds all that the reply depends on, the model too.
        """
        reply = self.replies.get(key_of(request))
        if reply is None:
            return None
        self.count("cached")
        return json.loads(reply)

    def keep(self, request: object, reply: Any) -> Any:
        """Keep a reply, any JSON value, so that it is never paid for again.

        Use what this returns: the reply or, if the request had one already, that first one.
        """
        return json.loads(self.replies.keep(key_of(request), pack(reply)))

    def count(self, what: str, number: int = 1) -> None:
        """Add to a figure that `erisk timings` shows for this scorer, such as "calls"."""
        self.usage[what] += int(number)


def key_of(request: object) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


class SubjectScorer(Scorer):
    """Scores one subject at a time, from its whole history. Write `score`, as `def` or `async def`.

    Each finished subject is saved at once, so a kill repeats only the calls in flight. Raise
    `TryAgainError` to have a call repeated later, with the memory as it was before. Settings,
    `fit`, `probability` and `lowest` are as for `Scorer`.

    Settings:
        concurrency: How many subjects are scored at once: by default 8 for an `async def`, and 1
            for a `def`, which then need not be safe for threads.

    Example:
        class Judge(SubjectScorer):
            async def score(self, subject):
                reply = await ask(subject.texts[-5:], subject.memory.get("summary", ""))
                subject.memory["summary"] = reply.summary
                return reply.risk
    """

    reads_history = True

    concurrency: Annotated[int, Meta(ge=1, le=1024)] | None = None

    def score(self, subject: Subject) -> float | Awaitable[float]:
        """A finite risk score for the subject, having read its new writing."""
        raise NotImplementedError


def checked_scores(result: Any, count: int) -> Floats:
    try:
        scores = np.array(result, np.float64)
    except (TypeError, ValueError) as error:
        raise ContractError("gave scores that are not numbers") from error
    if scores.shape != (count,):
        raise ContractError(f"gave scores of shape {scores.shape} for {count} texts")
    return scores
