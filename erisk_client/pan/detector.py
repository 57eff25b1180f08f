"""The two stages: is a conversation suspicious, and which party makes it so?"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
import numpy as np
import zstandard
from msgspec import msgpack
from scipy.sparse import csr_matrix, diags, hstack
from scipy.special import expit

from erisk_client.data.corpus import compressed
from erisk_client.errors import InputError
from erisk_client.features.cleaning import CLEANINGS, REVISION, Cleaning, Words, words_of
from erisk_client.features.tfidf import Tfidf
from erisk_client.formats.dates import DAY, time_of_day
from erisk_client.formats.xml import Conversation, Message, read_conversations
from erisk_client.lineup.folder import build_parts, load_parts, save_parts
from erisk_client.model.arrays import Bools, Floats, Ints, Sparse, offsets
from erisk_client.model.part import Part
from erisk_client.scorers.classifier import Classifier
from erisk_client.scorers.estimators import fit_estimator
from erisk_client.terminal import progress

_CONVERSATIONS_AT_ONCE = 1500
_decode = msgpack.Decoder(list[Conversation]).decode

MIN_MESSAGES = 6
"""Messages an author, on average."""

_JUNK = re.compile(r"[^\w\s]{20,}")
_JUNK_RUNS = 3

_SLOWEST_REPLY = 25
"""Minutes."""

_CLASSIFIERS = ("conversation", "party", "contrast")
_LOGISTIC = {
    "kind": "classifier",
    "feature": "words",
    "params": {"C": 10.0, "class_weight": "balanced"},
}
_TABLES = {
    "features": {"words": {"kind": "tfidf", "symbols": True, "ngrams": [1, 2], "tf": "log"}},
    "scorers": dict.fromkeys(_CLASSIFIERS, _LOGISTIC),
}
_BEHAVIOUR_WEIGHT = 0.1
"""Beside words of length about 1. Any more, and a few offenders' habits drown what they say."""
_USUAL_TERMS = 200
_MOST_CONTRASTED = 10
"""Bounds the rows that a crowded channel adds to training."""

CONVERSATION, ROLE = 0, 1
"""The columns of evidence: that a party's conversation has an offender, and that it is the one."""


class Collection:
    """Conversations, compressed in memory, since reading the XML twice would be slow."""

    def __init__(self, conversations: Iterable[Conversation]) -> None:
        self.conversations = self.messages = 0
        self.authors: set[str] = set()
        self._packed: list[bytes] = []
        remaining = iter(conversations)
        while batch := list(islice(remaining, _CONVERSATIONS_AT_ONCE)):
            self.conversations += len(batch)
            self.messages += sum(len(each.messages) for each in batch)
            self.authors.update(*(each.authors for each in batch))
            self._packed.append(compressed(msgpack.encode(batch)))

    @classmethod
    def read(cls, path: Path) -> "Collection":
        collection = cls(progress(read_conversations(path), f"Reading {path}"))
        if not collection.messages:
            raise InputError(f"{path}: there are no messages in it")
        return collection

    def batches(self) -> Iterator[list[Conversation]]:
        return (_decode(zstandard.decompress(packed)) for packed in self._packed)

    def __iter__(self) -> Iterator[Conversation]:
        return chain.from_iterable(self.batches())


def reason_to_drop(conversation: Conversation, min_messages: int) -> str | None:
    messages = conversation.messages
    authors = len({message.author for message in messages})
    if authors < 2:
        return "one author"
    if len(messages) < min_messages * authors:
        return "too few messages"
    runs = _JUNK.findall("\n".join([message.text for message in messages]))
    return "junk" if len(runs) >= _JUNK_RUNS else None


@dataclass
class Parties:
    authors: list[str]
    conversation: Ints
    """Of each party. The rows of one conversation's parties are consecutive."""
    words: Words
    behaviour: Floats

    @classmethod
    def of(cls, conversations: Sequence[Conversation], revision: int = REVISION) -> "Parties":
        """`revision` is that of the cleaning."""
        parties = [(n, author) for n, each in enumerate(conversations) for author in each.authors]
        row_of = {party: row for row, party in enumerate(parties)}
        rows = [row_of[n, m.author] for n, each in enumerate(conversations) for m in each.messages]
        messages = [message for each in conversations for message in each.messages]
        texts: list[list[str]] = [[] for _ in parties]
        for row, message in zip(rows, messages, strict=True):
            texts[row].append(message.text)
        conversation = np.array([n for n, _ in parties])
        behaviour = behaviour_of(messages, np.array(rows), conversation)
        words = words_in(map("\n".join, texts), revision)
        return cls([author for _, author in parties], conversation, words, behaviour)

    @cached_property
    def sizes(self) -> Ints:
        """How many parties each conversation has."""
        return np.bincount(self.conversation)

    @cached_property
    def members(self) -> Sparse:
        """Conversations × parties."""
        count = len(self.authors)
        return csr_matrix((np.ones(count, np.int32), np.arange(count), offsets(self.sizes)))

    def conversations_with(self, chosen: Bools) -> Bools:
        """For each conversation, whether any of the chosen parties is in it."""
        return np.asarray(self.members @ chosen > 0)


def words_in(texts: Iterable[str], revision: int) -> Words:
    """Punctuation and emoticons count: in chat they say much of who is writing."""
    return Words.of(words_of(text, symbols=True, revision=revision) for text in texts)


def behaviour_of(messages: list[Message], parties: Ints, conversations: Ints) -> Floats:
    """Parties × measures, given each message's party and each party's conversation."""

    def total(values: Floats | Ints | Bools | None = None) -> Floats:
        return np.bincount(parties, values).astype(float)

    def share(values: Floats) -> Floats:
        return np.asarray(values / np.bincount(conversations, values).clip(1)[conversations])

    first = np.diff(conversations[parties], prepend=-1) != 0
    last = np.append(first[1:], True)
    new_turn = np.diff(parties, prepend=-1) != 0
    asks = np.array(["?" in m.text or "？" in m.text or "؟" in m.text for m in messages], float)
    characters = total(np.array([len(message.text) for message in messages]))
    # A clock has no day: a small step back is disorder, and a large one is midnight.
    waits = np.diff([time_of_day(message.time) for message in messages], prepend=np.nan) % DAY
    timed = new_turn & ~first & (waits < DAY / 2)
    slowness = np.where(timed, np.log1p((waits / 60).clip(0, _SLOWEST_REPLY)), 0)
    count = total()
    # Each is about 0 to 1. Model folders hold weights in this order.
    measures = {
        "starts": total(first),
        "ends": total(last),
        "messages": np.log1p(count.clip(0, 150)) / np.log1p(150),
        "share of messages": share(count),
        "share of text": share(characters),
        "message length": np.log1p((characters / count).clip(0, 500)) / np.log1p(500),
        "questions": total(asks) / count,
        "turn-taking": total(new_turn) / count,
        "reply time": total(slowness) / total(timed).clip(1) / np.log1p(_SLOWEST_REPLY),
    }
    return np.column_stack(list(measures.values()))


@dataclass
class Rows:
    """What the classifiers read: tf-idf, and then behaviour."""

    parties: Parties
    tfidf: Tfidf

    @cached_property
    def of_parties(self) -> Sparse:
        return self._joined(self._counts, self.parties.behaviour)

    @cached_property
    def of_conversations(self) -> Sparse:
        members, sizes = self.parties.members, self.parties.sizes
        behaviour = members @ self.parties.behaviour / sizes[:, None]
        return self._joined(members @ self._counts, behaviour)

    def contrasts(self, values: Sparse, chosen: Ints) -> Sparse:
        """The chosen parties' rows of `values`, less the mean of those whom they talk with."""
        conversation = self.parties.conversation[chosen]
        others = (self.parties.members @ values)[conversation] - values[chosen]
        return values[chosen] - diags(1 / (self.parties.sizes[conversation] - 1)) @ others

    @cached_property
    def _counts(self) -> Sparse:
        return self.tfidf.count(self.parties.words)

    def _joined(self, counts: Sparse, behaviour: Floats) -> Sparse:
        # A few words are weaker evidence than many, which vectors of length 1 would hide.
        lengths = np.sqrt(np.diff(counts.indptr).clip(0, 3 * _USUAL_TERMS) / _USUAL_TERMS)
        words = diags(lengths) @ self.tfidf.weigh(counts)
        return hstack([words, csr_matrix(behaviour * _BEHAVIOUR_WEIGHT)], "csr")


class Calibration(msgspec.Struct, frozen=True):
    slope: float = 1.0
    bias: float = 0.0

    def __call__(self, evidence: Floats) -> Floats:
        return evidence * self.slope + self.bias


class Ranking(NamedTuple):
    """Authors, the highest score first. A score is suspicion times role."""

    authors: list[str]
    scores: Floats
    suspicions: Floats
    """That of the author's most suspicious conversation."""
    roles: Floats
    """Whether the author is the offending party, over all their conversations."""
    conversations: Ints

    def above(self, threshold: float) -> list[str]:
        return self.authors[: int((self.scores > threshold).sum())]


class DetectorSettings(msgspec.Struct, frozen=True):
    min_messages: int
    suspicion: Calibration = Calibration()
    role: Calibration = Calibration()
    threshold: float = 0.5

    def rank(self, authors: Sequence[str], evidence: Floats) -> Ranking:
        """From each party's author and its row of `Detector.evidence`."""
        names = sorted(set(authors))
        numbers = {name: number for number, name in enumerate(names)}
        author = np.array([numbers[name] for name in authors], int)
        suspicion = expit(self.suspicion(evidence[:, CONVERSATION])).clip(1e-12)
        worst = np.zeros(len(names))
        np.maximum.at(worst, author, suspicion)
        # A mean and not a maximum: someone who is preyed on in twenty conversations must not be
        # flagged because one of them was misread.
        odds = np.bincount(author, suspicion * self.role(evidence[:, ROLE]))
        roles = expit(odds / np.bincount(author, suspicion))
        scores, counts = worst * roles, np.bincount(author)
        order = np.argsort(-scores, kind="stable")
        ranked = [names[i] for i in order]
        return Ranking(ranked, scores[order], worst[order], roles[order], counts[order])


class Detector:
    """A vocabulary and three linear classifiers, by name.

    The first stage adds what `conversation` makes of the whole to what `party` makes of the
    worst party alone. The second, `contrast`, reads how a party differs from the others.
    """

    def __init__(self, settings: DetectorSettings, parts: Mapping[str, Part] | None = None) -> None:
        self.settings = settings
        self.parts = parts or build_parts(_TABLES)
        self.tfidf = cast(Tfidf, self.parts["words"])
        self.cleaning = cast(Cleaning, self.parts[CLEANINGS[True]])
        self._classifiers = {name: cast(Classifier, self.parts[name]) for name in _CLASSIFIERS}

    @classmethod
    def load(cls, folder: Path) -> "Detector":
        parts, settings = load_parts(folder, "pan", "erisk pan train")
        return cls(msgspec.convert(settings, DetectorSettings), parts)

    def save(self, out: Path, overwrite: bool = False) -> None:
        save_parts(self.parts, out, {"pan": msgspec.to_builtins(self.settings)}, overwrite)

    def fit_words(self, parties: Parties) -> Rows:
        """The vocabulary uses no labels, so folds share it. A conversation is one document."""
        self.tfidf.fit_documents(parties.words, offsets(parties.sizes))
        return Rows(parties, self.tfidf)

    def fit(self, rows: Rows, offends: Bools, conversations: Bools) -> None:
        """Learn from these conversations."""
        parties = rows.parties
        suspicious = parties.conversations_with(offends)
        kept = conversations[parties.conversation]
        self._fit("party", rows.of_parties[kept], offends[kept])
        self._fit("conversation", rows.of_conversations[conversations], suspicious[conversations])
        # Each party's place in its conversation, from 0.
        place = np.arange(len(kept)) - offsets(parties.sizes)[parties.conversation]
        involved = kept & suspicious[parties.conversation]
        chosen = np.flatnonzero(involved & (offends | (place < _MOST_CONTRASTED)))
        self._fit("contrast", rows.contrasts(rows.of_parties, chosen), offends[chosen])

    def evidence(self, rows: Rows) -> Floats:
        """A row of uncalibrated log-odds for each party; see CONVERSATION and ROLE."""
        parties = rows.parties
        whole, alone, contrast = self._classifiers.values()
        own = rows.of_parties @ alone.basis[:, 0] + alone.bias
        worst = np.maximum.reduceat(own, offsets(parties.sizes)[:-1])
        suspicion = rows.of_conversations @ whole.basis[:, 0] + whole.bias + worst
        # The model is linear, so contrasting its results is contrasting its rows.
        role = rows.contrasts(rows.of_parties @ contrast.basis[:, 0], np.arange(len(own)))
        return np.column_stack([suspicion[parties.conversation], role + contrast.bias])

    def leanings(self, texts: list[str]) -> Floats:
        """How far each line's words point to an offender (above 0) or away from one."""
        weights = self._classifiers["party"].basis + self._classifiers["contrast"].basis
        vectors = self.tfidf.weigh(self.tfidf.count(words_in(texts, self.cleaning.revision)))
        # A vector has length 1, which alone would put "hi" on a level with a whole sentence.
        size = np.sqrt(np.diff(vectors.indptr))
        return np.asarray(vectors @ weights[: vectors.shape[1], 0] * size)

    def _fit(self, name: str, rows: Sparse, labels: Bools) -> None:
        classifier = self._classifiers[name]
        if labels.all() or not labels.any():
            # One class or none teaches nothing. Shown a blank row of each, it has no opinion.
            rows, labels = csr_matrix((2, rows.shape[1])), np.array([False, True])
        rows.sort_indices()
        each = np.arange(len(labels))
        classifier.adopt(fit_estimator(classifier.model, classifier.params, rows, labels, each))
