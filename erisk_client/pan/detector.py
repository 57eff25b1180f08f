"""A trained detector: the pre-filter, the two stages and a threshold, and its model folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from scipy.special import expit

from erisk_client.lineup.folder import load_parts, save_parts
from erisk_client.model.arrays import Floats, Ints
from erisk_client.pan.stages import CONVERSATION, ROLE, Stages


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
