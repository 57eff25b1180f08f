"""Writings as sentences, each embedded and compared with descriptions of symptoms.

A mean over a long history drowns the few sentences that matter. `profile`, `queue`, `screen` and
`symptoms` each keep what stands out instead (after Zhang et al., IJCAI 2022).
"""

import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from erisk_client.data.text import MAX_TEXT, Passage, passages_of
from erisk_client.features.embeddings import Embedder
from erisk_client.formats.entities import restore_entities
from erisk_client.model.arrays import Bools, Floats, Ints, Sparse, ranges
from erisk_client.model.feature import Representation
from erisk_client.model.inputs import Batch, Texts
from erisk_client.model.part import BuiltIn, InitialState, Inputs, Origin, State

_END = re.compile(r"(?<=[.!?…])\s+|(?<=[。！？])|\n")
_MOST_WORDS = 40
_AT_ONCE = 16_384
_TOP = 3
MAX_SYMPTOMS = 1000
MAX_BYTES = 1 << 20
_BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("symptoms/*.toml"))}


def sentences_of(text: str) -> list[str]:
    """A sentence that runs on is cut into equal pieces. One with no letter or digit is dropped."""
    sentences = []
    for sentence in _END.split(restore_entities(text)):
        if any(map(str.isalnum, sentence)):
            words = sentence.split()
            size = math.ceil(len(words) / math.ceil(len(words) / _MOST_WORDS))
            sentences += [" ".join(words[at : at + size]) for at in range(0, len(words), size)]
    return sentences


def _nearest_passages(passages: list[Passage]) -> Iterator[Passage]:
    """Up to `MAX_TEXT` characters of them: the subject's first, and then the nearest."""
    room = MAX_TEXT
    for passage in sorted(passages, key=lambda passage: passage.distance):
        if room > 0:
            yield passage._replace(text=passage.text[:room])
        room -= len(passage.text)


@dataclass(frozen=True)
class Embedded:
    """The sentences of some writings. Taking rows of it, which are writings, copies no sentence."""

    texts: list[str]
    is_own: Bools
    """Whether the subject wrote it."""
    vectors: Floats
    """Of length 1, in float16."""
    similarities: Floats
    """Sentences × symptoms."""
    nearness: Floats
    """Each sentence's similarity to the symptom that it is nearest to."""
    starts: Ints
    counts: Ints
    """For each writing, where its sentences start and how many there are."""

    def __getitem__(self, rows: Ints) -> "Embedded":
        return replace(self, starts=self.starts[rows], counts=self.counts[rows])

    def by_writing(self) -> Iterator[Ints]:
        """The positions of each writing's sentences."""
        for start, count in zip(self.starts, self.counts, strict=True):
            yield np.arange(start, start + count)

    def by_span(self, spans: Sparse) -> Iterator[Ints]:
        """The positions of the sentences of the writings that each row of `spans` marks."""
        for first, end in pairwise(spans.indptr):
            writings = spans.indices[first:end]
            yield ranges(self.starts[writings], self.counts[writings])


class Match(NamedTuple):
    """A sentence, and the symptom whose description it is nearest to."""

    writing: int
    """Counted from 0."""
    sentence: str
    symptom: str
    similarity: float


class _SumsUpSentences(Representation):
    """Training and a round sum up in one way: by adding groups of sentences to rows of state."""

    def add(self, embedded: Embedded, groups: Iterator[Ints], state: State) -> Floats:
        raise NotImplementedError

    def summarise(self, encoded: Embedded, spans: Sparse) -> Floats:
        blank = self.summary_state().items()
        state = {name: np.repeat([value], spans.shape[0], axis=0) for name, value in blank}
        return self.add(encoded, encoded.by_span(spans), state)

    def summary(self, stepped: Embedded, state: State) -> Floats:
        return self.add(stepped, stepped.by_writing(), state)


class Sentences(Embedder, _SumsUpSentences):
    """To a classifier, a history is a mean of its sentences, weighted by e^(focus · nearness)."""

    costly: ClassVar[bool] = True

    symptoms: str | list[str] | dict[str, str] = "depression"
    focus: Annotated[float, Meta(ge=0, le=50)] = 5.0

    def import_model(self, origin: Origin) -> None:
        self.descriptions = read_descriptions(self.symptoms, origin)
        super().import_model(origin)
        self.symptom_vectors = self.embed(list(self.descriptions.values()), unit_length=True)

    def encode(self, source: Texts) -> Embedded:
        if source.text == "own":
            return self._embedded(([Passage(text)] for text in source.texts), source)
        passages = (passages_of(writing, source.text) for writing in source.writings)
        return self._embedded(map(_nearest_passages, passages), source)

    def matches(self, texts: Sequence[str]) -> list[Match]:
        """Every sentence of one subject's writings, the nearest to a symptom first."""
        embedded = self._embedded([Passage(text)] for text in texts)
        writings = np.repeat(np.arange(len(texts)), embedded.counts).tolist()
        names = list(self.descriptions)
        symptoms = [names[number] for number in embedded.similarities.argmax(axis=1)]
        found = map(Match, writings, embedded.texts, symptoms, embedded.nearness.tolist())
        return sorted(found, key=lambda match: -match.similarity)

    def summary_state(self) -> InitialState:
        return {"sum": np.zeros(self.dimensions), "weight": 0.0}

    def add(self, embedded: Embedded, groups: Iterator[Ints], state: State) -> Floats:
        sums, totals = state["sum"], state["weight"]
        for row, sentences in enumerate(groups):
            weights = np.exp(self.focus * embedded.nearness[sentences].astype(float))
            sums[row] += weights @ embedded.vectors[sentences]
            totals[row] += weights.sum()
        return np.asarray(sums / np.where(totals > 0, totals, 1)[:, None])

    def _embedded(
        self, writings: Iterable[Iterable[Passage]], source: Texts | None = None
    ) -> Embedded:
        sentences: list[str] = []
        is_own: list[bool] = []
        starts = [0]
        for passages in writings:
            for passage in passages:
                new = sentences_of(passage.text)
                sentences += new
                is_own += [passage.own] * len(new)
            starts.append(len(sentences))
        vectors = self.embed(sentences, source, unit_length=True)
        similarities = np.empty((len(sentences), len(self.descriptions)), np.float32)
        for start in range(0, len(sentences), _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            similarities[rows] = vectors[rows].astype(float) @ self.symptom_vectors.T
        own, nearness = np.array(is_own, bool), similarities.max(axis=1)
        places = np.array(starts[:-1], np.int64), np.diff(starts)
        return Embedded(sentences, own, vectors, similarities, nearness, *places)


class ReadsSentences(BuiltIn):
    """Its setting `feature` names a `sentences` feature."""

    feature: str

    def inputs(self) -> Inputs:
        return {self.feature: Sentences}

    @property
    def sentences(self) -> Sentences:
        sentences = self._parts[self.feature]
        assert isinstance(sentences, Sentences)
        return sentences

    def encode(self, source: Texts) -> Embedded:
        """What that feature made of the writings."""
        embedded: Embedded = source[self.feature]
        return embedded


def highest(values: Floats, count: int) -> Floats:
    """The `count` highest along the first axis, ascending; -inf stands for any that are missing."""
    missing = np.full((count, *values.shape[1:]), -np.inf, values.dtype)
    return np.sort(np.concatenate([missing, values]), axis=0)[-count:]


def mean_of_present(values: Floats) -> Floats:
    """Along the second axis, without the -inf of `highest`. With nothing left, the mean is 0."""
    present = np.isfinite(values)
    sums = values.sum(axis=1, where=present, dtype=float)
    return np.asarray(sums / np.maximum(present.sum(axis=1), 1))


def read_descriptions(given: str | list[str] | dict[str, str], origin: Origin) -> dict[str, str]:
    """`given` is the table itself, or names built-in lists and TOML files, which are joined."""
    if isinstance(given, dict):
        descriptions = _checked(given, "symptoms")
    else:
        descriptions = {}
        for source in [given] if isinstance(given, str) else given:
            for name, sentence in _read(source, origin).items():
                if sentence not in descriptions.values():
                    is_taken = name in descriptions
                    descriptions[f"{name} ({Path(source).stem})" if is_taken else name] = sentence
    if not descriptions:
        raise ValueError(f"it has no symptoms; give --symptoms a file, or {', '.join(_BUILT_IN)}")
    if len(descriptions) > MAX_SYMPTOMS:
        raise ValueError(f"it has {len(descriptions):,} symptoms; the limit is {MAX_SYMPTOMS:,}")
    return descriptions


def _read(source: str, origin: Origin) -> dict[str, str]:
    path = _BUILT_IN.get(source.lower().replace("_", "-"), origin.locate(source))
    if not path.is_file():
        raise ValueError(f"{source}: no such file of symptoms; built in are {', '.join(_BUILT_IN)}")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{source}: a file of symptoms can have at most {MAX_BYTES:,} bytes")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f'{source}: not TOML in UTF-8, with lines such as sleep = "I lie awake.": {error}'
        ) from None
    return _checked(table, source)


def _checked(table: dict[str, str], source: str) -> dict[str, str]:
    for name, sentence in table.items():
        if not isinstance(sentence, str) or not sentence.strip():
            raise ValueError(f"{source}: {name!r} must be one sentence, in quotes")
    return table


class Profile(ReadsSentences, _SumsUpSentences):
    """For each symptom: the highest similarity, the mean of the top three, and the mean of all."""

    def summary_state(self) -> InitialState:
        symptoms = len(self.sentences.descriptions)
        top = np.full((_TOP, symptoms), -np.inf, np.float32)
        return {"top": top, "sum": np.zeros(symptoms), "count": 0}

    def add(self, embedded: Embedded, groups: Iterator[Ints], state: State) -> Floats:
        top = state["top"]
        for row, sentences in enumerate(groups):
            similarities = embedded.similarities[sentences]
            top[row] = highest(np.concatenate([top[row], similarities]), _TOP)
            state["sum"][row] += similarities.sum(axis=0, dtype=float)
            state["count"][row] += len(sentences)
        means = state["sum"] / np.maximum(state["count"], 1)[:, None]
        return np.hstack([mean_of_present(top[:, -1:]), mean_of_present(top), means])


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

    def initial_state(self) -> InitialState:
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
    nearness = embedded.nearness[sentences]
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
