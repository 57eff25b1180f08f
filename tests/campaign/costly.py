"""Stand-ins for a team's own models. Each call of the judge is a line in the file CALLS."""

import os
import time
from pathlib import Path

import numpy as np

from erisk_client.errors import TryAgainError
from erisk_client.model.policy import Policy
from erisk_client.model.scorer import SubjectScorer


def length(texts):
    return [len(text) % 7 / 7 for text in texts]


class Judge(SubjectScorer):
    """It hangs from call number HANG_AT on."""

    def score(self, subject):
        if "CALLS" in os.environ:
            calls = Path(os.environ["CALLS"])
            with calls.open("a") as file:
                file.write(f"{len(subject.texts)} {subject.name}\n")
            if len(calls.read_text().splitlines()) >= int(os.environ.get("HANG_AT", 10**9)):
                time.sleep(60)
        subject.count("calls")
        subject.memory["notes"] = subject.memory.get("notes", "") + subject.texts[-1][:3]
        return (len("".join(subject.texts)) + sum(map(ord, subject.memory["notes"]))) % 100 / 100


class Remote(Judge):
    def score(self, subject):
        request = [subject.name, list(subject.texts)]
        reply = subject.recall(request)
        return subject.keep(request, super().score(subject)) if reply is None else reply


class Failing(SubjectScorer):
    def score(self, subject):
        raise TryAgainError(after=100)


class Silence(Policy):
    threshold: float = 1.5

    def initial_state(self):
        return {"silent rounds": 0.0}

    def weigh(self, now, state):
        state["silent rounds"] += ~now.active
        return state["silent rounds"], np.nan
