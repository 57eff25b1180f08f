"""A large language model as a scorer, behind any OpenAI-compatible chat endpoint."""

from collections import Counter
from typing import Literal

from erisk_client.data.text import Passage, passages_of
from erisk_client.llm.prompts import Prompted
from erisk_client.llm.replies import Form, Risk, YesOrNo
from erisk_client.model.inputs import Batch
from erisk_client.model.scorer import Subject, SubjectScorer
from erisk_client.scorers.imported import ReadsPosts

_LAST = 5


class Llm(Prompted, ReadsPosts, SubjectScorer):
    """Asks about each subject who wrote. After an unusable reply, the last score stays."""

    probability = True

    answer: Literal["json", "yes-no"] = "json"

    def __post_init__(self) -> None:
        ReadsPosts.__post_init__(self)
        Prompted.__post_init__(self)
        if "{notes}" in self.prompt and self.answer != "json":
            raise ValueError('{notes} needs answer = "json": a yes or no has no notes')
        if not 0 <= (self.refusal_score or 0) <= 1:
            raise ValueError("refusal_score must be from 0 to 1")

    @property
    def remembers(self) -> bool:
        return "{notes}" in self.prompt

    @property
    def form(self) -> Form:
        return YesOrNo() if self.answer == "yes-no" else Risk("{notes}" in self.prompt)

    async def score(self, subject: Subject) -> float:
        last_score = self.lowest if subject.last_score is None else subject.last_score
        writings = self._writings_if_new(subject)
        if not writings:
            subject.count("skipped")
            return last_score
        prompt = self.prompt_for(writings, subject.memory.get("notes", ""))
        answer = await self._chat.ask(self.system, prompt, subject.replies, subject.usage)
        if answer.unusable:
            subject.memory["unusable"] = answer.unusable
            if answer.refused and self.refusal_score is not None:
                return self.refusal_score
            return last_score
        subject.memory.pop("unusable", None)
        if answer.value.notes is not None:
            subject.memory["notes"] = answer.value.notes
        return float(answer.value.risk)

    def review(self, batch: Batch, usage: Counter[str]) -> None:
        self._chat.review(usage, is_first=batch.read.max() == 1)

    def _writings_if_new(self, subject: Subject) -> list[list[Passage]]:
        if self.queue:
            queue = subject[self.queue]
            is_new = queue.version != subject.memory.get("queue version")
            subject.memory["queue version"] = queue.version
            return [[passage] for passage in queue.passages] if is_new else []
        last, read = self.last or _LAST, len(subject.texts)
        # More than one writing is new after rounds in which `only_if` skipped the subject.
        new = read - subject.memory.get("read", 0)
        subject.memory["read"] = read
        if subject.text == "own":  # Asking only for texts keeps whole threads out of memory.
            writings = [[Passage(text)] if text else [] for text in subject.texts[-last:]]
        else:
            writings = [passages_of(writing, subject.text) for writing in subject.writings[-last:]]
        return writings if any(writings[-new:]) else []
