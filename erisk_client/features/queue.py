"""The few sentences of a subject that come nearest to any symptom."""

from collections.abc import Iterator, Mapping
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from erisk_client.data.text import Passage
from erisk_client.features.sentences import Embedded, ReadsSentences
from erisk_client.model.arrays import Bools, Floats, Ints, Sparse
from erisk_client.model.feature import Representation
from erisk_client.model.inputs import Batch, Texts
from erisk_client.model.part import State

_OTHERS_HANDICAP = 4
"""Nearness is from -1 to 1, so this ranks other people's sentences below all of the subject's."""


class Queued(NamedTuple):
    """One subject's queue after a round."""

    sentences: list[str]
    """Oldest first."""
    version: int
    """How often the queue has changed."""
    mean: Floats
    passages: list[Passage]
    """The sentences for a model to read. If any is by someone else, each has its speaker's mark."""


class Queue(ReadsSentences, Representation):
    """A classifier reads the mean of their vectors, and an `llm` or a `transformer` their text."""

    size: Annotated[int, Meta(ge=1, le=256)] = 8

    def encode(self, source: Texts) -> Embedded:
        embedded: Embedded = source[self.feature]
        return embedded

    def initial_state(self) -> Mapping[str, ArrayLike]:
        return {
            "vectors": np.zeros((self.size, self.sentences.dimensions), np.float16),
            "nearness": np.zeros(self.size, np.float32),
            "version": 0,
        }

    def step(self, batch: Batch, state: State) -> list[Queued]:
        embedded = self.encode(batch)
        queues = []
        for row, new in enumerate(embedded.by_writing()):
            memory, vectors = batch.memory[row], state["vectors"][row]
            texts = memory.get("sentences", [])
            held = len(texts)
            nearness = np.concatenate([state["nearness"][row, :held], _ranks(embedded, new)])
            kept = self._nearest(nearness)
            if (kept >= held).any():
                candidates = texts + [embedded.texts[at] for at in new]
                texts = memory["sentences"] = [candidates[at] for at in kept]
                vectors[: len(kept)] = np.concatenate([vectors[:held], embedded.vectors[new]])[kept]
                state["nearness"][row, : len(kept)] = nearness[kept]
                state["version"][row] += 1
            version = int(state["version"][row])
            is_own = state["nearness"][row, : len(texts)] > -_OTHERS_HANDICAP / 2
            mean = _mean(vectors[: len(texts)])
            queues.append(Queued(list(texts), version, mean, _passages(texts, is_own)))
        return queues

    def summarise(self, encoded: Embedded, spans: Sparse) -> Floats:
        return np.array([_mean(encoded.vectors[kept]) for kept in self._after(encoded, spans)])

    def passages_after(self, encoded: Embedded, spans: Sparse) -> Iterator[list[Passage]]:
        """For training: the queue after the writings that each row of `spans` marks."""
        for kept in self._after(encoded, spans):
            yield _passages([encoded.texts[at] for at in kept], encoded.is_own[kept])

    def summary(self, stepped: list[Queued], state: State) -> Floats:
        return np.array([queue.mean for queue in stepped])

    def _after(self, encoded: Embedded, spans: Sparse) -> Iterator[Ints]:
        for sentences in encoded.by_span(spans):
            yield sentences[self._nearest(_ranks(encoded, sentences))]

    def _nearest(self, nearness: Floats) -> Ints:
        """Their positions, in order. In a tie the older sentence stays."""
        return np.sort(np.argsort(-nearness, kind="stable")[: self.size])


def _ranks(embedded: Embedded, sentences: Ints) -> Floats:
    nearness = embedded.nearness(sentences)
    return np.where(embedded.is_own[sentences], nearness, nearness - _OTHERS_HANDICAP)


def _passages(sentences: list[str], is_own: Bools) -> list[Passage]:
    if is_own.all():
        return [Passage(sentence) for sentence in sentences]
    return [
        Passage(sentence, "[Subject]") if own else Passage(sentence, "[Someone else]", distance=1)
        for sentence, own in zip(sentences, is_own, strict=True)
    ]


def _mean(vectors: Floats) -> Floats:
    return np.asarray(vectors.sum(axis=0, dtype=float) / max(len(vectors), 1))
