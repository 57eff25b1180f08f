"""Numbers that a large language model gives each writing, for a classifier or an LSTM to read."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from erisk_client.data.text import passages_of
from erisk_client.llm.asking import CONCURRENCY, ask_all
from erisk_client.llm.chat import Answer
from erisk_client.llm.prompts import Prompted
from erisk_client.llm.replies import Form, Numbers
from erisk_client.model.arrays import Ints
from erisk_client.model.feature import Vectors
from erisk_client.model.inputs import Batch, Texts
from erisk_client.model.part import Count, State


class LlmFeature(Prompted, Vectors):
    """A writing's vector is its `fields`, and then a 1. It is all zeros if there is no answer.

    The 1 tells an answer of all zeros from none, which the mean of a history leaves out.
    """

    fields: list[str]
    first: Count | None = None
    concurrency: Annotated[int, Meta(ge=1, le=1024)] = CONCURRENCY

    def __post_init__(self) -> None:
        if "{notes}" in self.prompt:
            raise ValueError("{notes} needs the llm scorer: a feature reads each writing by itself")
        super().__post_init__()

    @property
    def width(self) -> int:
        return len(self.fields) + 1

    @property
    def form(self) -> Form:
        return Numbers(self.fields)

    def expected_calls(self, lengths: Ints) -> int:
        return int(np.minimum(lengths, self.first or lengths).sum())

    def encode(self, source: Texts) -> NDArray[np.float32]:
        self.check_ready()
        return self._vectors(self._ask(source))

    def step(self, batch: Batch, state: State) -> NDArray[np.float32]:
        answers = self._ask(batch)
        for memory, answer in zip(batch.memory, answers, strict=True):
            if answer.unusable:
                memory["unusable"] = answer.unusable
            elif answer.value:
                memory.pop("unusable", None)
        return self._vectors(answers)

    def _ask(self, source: Texts) -> list[Answer]:
        read = source.read
        # In the order of a campaign, so that one subject's refusals do not pass for everyone's.
        rows = np.argsort(read, kind="stable")
        if self.first:
            rows = rows[read[rows] <= self.first]
        passages = (passages_of(source.writings[row], source.text) for row in rows)
        prompts = [self.prompt_for([each]) if each else "" for each in passages]
        given = ask_all(self._chat, self.system, prompts, self.concurrency, source.progress)
        answers = [Answer()] * len(read)
        for row, answer in zip(rows, given, strict=True):
            answers[row] = answer
        return answers

    def _vectors(self, answers: Sequence[Answer]) -> NDArray[np.float32]:
        vectors = np.zeros((len(answers), self.width), np.float32)
        for vector, answer in zip(vectors, answers, strict=True):
            if answer.value:
                vector[:] = [*answer.value.values(), 1]
            elif answer.refused and self.refusal_score is not None:
                vector[:] = [*[self.refusal_score] * len(self.fields), 1]
        return vectors
