"""Scorers that cost what a team's own would, and do nothing else."""

import asyncio
import time

from erisk_client.model.scorer import SubjectScorer

CALL_SECONDS = 0.05


class AsyncCall(SubjectScorer):
    async def score(self, subject):
        await asyncio.sleep(CALL_SECONDS)
        subject.memory["notes"] = subject.texts[-1]
        return 0.5


class BlockingCall(SubjectScorer):
    def score(self, subject):
        time.sleep(CALL_SECONDS)
        subject.memory["notes"] = subject.texts[-1]
        return 0.5


class History(SubjectScorer):
    """It asks for the first writing too, so a resume must read every stored round."""

    def score(self, subject):
        return float(len(subject.texts[0]) + sum(map(len, subject.texts[-5:])))


def newest(texts):
    return [len(text) for text in texts]
