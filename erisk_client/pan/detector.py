"""The two stages (is a conversation suspicious, and which party makes it so?) and their folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
import numpy as np
from scipy.sparse import csr_matrix, diags, hstack
from scipy.special import expit

from erisk_client.features.cleaning import CLEANINGS, Cleaning
from erisk_client.features.tfidf import Tfidf
from erisk_client.lineup.folder import build_parts, load_parts, save_parts
from erisk_client.model.arrays import Bools, Floats, Ints, Sparse, offsets
from erisk_client.model.part import Part
from erisk_client.pan.parties import Parties, words_in
from erisk_client.scorers.classifier import Classifier
from erisk_client.scorers.estimators import fit_estimator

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


class Stages:
    """A vocabulary and three linear classifiers, by name.

    The first stage adds what `conversation` makes of the whole to what `party` makes of the
    worst party alone. The second, `contrast`, reads how a party differs from the others.
    """

    def __init__(self, parts: Mapping[str, Part] | None = None) -> None:
        self.parts = parts or build_parts(_TABLES)
        self.tfidf = cast(Tfidf, self.parts["words"])
        self.cleaning = cast(Cleaning, self.parts[CLEANINGS[True]])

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
        contrasted = (
            kept & suspicious[parties.conversation] & (offends | (place < _MOST_CONTRASTED))
        )
        chosen = np.flatnonzero(contrasted)
        self._fit("contrast", rows.contrasts(rows.of_parties, chosen), offends[chosen])

    def evidence(self, rows: Rows) -> Floats:
        """A row of uncalibrated log-odds for each party; see CONVERSATION and ROLE."""
        parties = rows.parties
        whole, alone, contrast = (self._classifier(name) for name in _CLASSIFIERS)
        own = rows.of_parties @ alone.basis[:, 0] + alone.bias
        worst = np.maximum.reduceat(own, offsets(parties.sizes)[:-1])
        suspicion = rows.of_conversations @ whole.basis[:, 0] + whole.bias + worst
        # The model is linear, so contrasting its results is contrasting its rows.
        role = rows.contrasts(rows.of_parties @ contrast.basis[:, 0], np.arange(len(own)))
        return np.column_stack([suspicion[parties.conversation], role + contrast.bias])

    def leanings(self, texts: list[str]) -> Floats:
        """How far each line's words point to an offender (above 0) or away from one."""
        weights = self._classifier("party").basis + self._classifier("contrast").basis
        vectors = self.tfidf.weigh(self.tfidf.count(words_in(texts, self.cleaning.revision)))
        # A vector has length 1, which alone would put "hi" on a level with a whole sentence.
        size = np.sqrt(np.diff(vectors.indptr))
        return np.asarray(vectors @ weights[: vectors.shape[1], 0] * size)

    def _fit(self, name: str, rows: Sparse, labels: Bools) -> None:
        classifier = self._classifier(name)
        if labels.all() or not labels.any():
            # One class or none teaches nothing. Shown a blank row of each, it has no opinion.
            rows, labels = csr_matrix((2, rows.shape[1])), np.array([False, True])
        rows.sort_indices()
        each = np.arange(len(labels))
        classifier.adopt(fit_estimator(classifier.model, classifier.params, rows, labels, each))

    def _classifier(self, name: str) -> Classifier:
        return cast(Classifier, self.parts[name])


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
        """From each party's author and its row of `Stages.evidence`."""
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


@dataclass(frozen=True)
class Detector:
    stages: Stages
    settings: DetectorSettings

    def save(self, out: Path, overwrite: bool = False) -> None:
        notes = {"pan": msgspec.to_builtins(self.settings)}
        save_parts(self.stages.parts, out, notes, overwrite)

    @classmethod
    def load(cls, folder: Path) -> "Detector":
        parts, settings = load_parts(folder, "pan", "erisk pan train")
        return cls(Stages(parts), msgspec.convert(settings, DetectorSettings))
