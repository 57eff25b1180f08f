"""Scorers and policies that break the contract, each in one way."""

import os
import random

import numpy as np

from erisk_client import Policy, Scorer, SubjectScorer


class RemembersOutsideState(Scorer):
    def step(self, batch, state):
        seen = vars(self).setdefault("_seen", {})
        for writing in batch.writings:
            seen[writing.subject] = seen.get(writing.subject, 0) + 1
        return [seen[writing.subject] for writing in batch.writings]


class ForgetsWhatItLearned(Scorer):
    def fit(self, data):
        self._bias = 1.0

    def step(self, batch, state):
        return batch.read + getattr(self, "_bias", 0)


class UnstorableAttribute(Scorer):
    def fit(self, data):
        self.words = {"a", "set"}

    def step(self, batch, state):
        return batch.read


def depends_on_the_process(texts):
    return [os.getpid()] * len(texts)


def depends_on_the_others(texts):
    return np.array([len(text) for text in texts]) - np.mean([len(text) for text in texts])


def fails_on_empty_text(texts):
    return [1 / len(text) for text in texts]


def gives_nan(texts):
    return [1.0 if text else np.nan for text in texts]


class CountsOutsideState(Policy):
    threshold: float = 8.5

    def weigh(self, now, state):
        self._rounds = getattr(self, "_rounds", 0) + 1
        return np.full(len(now.scores), self._rounds), np.nan


class DriftsUnseen(CountsOutsideState):
    threshold: float = 1000.0

    def initial_state(self):
        return {"rounds": 0}

    def weigh(self, now, state):
        state["rounds"], _ = super().weigh(now, state)
        return state["rounds"], np.nan


class SummarisesOutsideMemory(SubjectScorer):
    def score(self, subject):
        summaries = vars(self).setdefault("_summaries", {})
        summaries[subject.name] = summaries.get(subject.name, "") + subject.texts[-1][:3]
        subject.memory["summary"] = summaries[subject.name]
        return 0


class ForgetsItsReplies(SubjectScorer):
    async def score(self, subject):
        return random.random()


class OverstatesProbability(Scorer):
    probability = True

    def step(self, batch, state):
        return batch.read
