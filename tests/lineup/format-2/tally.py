"""A team's own scorer, which remembers what it has read."""

from erisk_client import SubjectScorer


class Tally(SubjectScorer):
    probability = True
    word: str = "tired"

    def score(self, subject):
        memory = subject.memory
        memory["asked"] = memory.get("asked", 0) + 1
        memory["seen"] = memory.get("seen", 0) + (self.word in subject.texts[-1])
        earlier = sum("night" in text for text in subject.texts[:-1])
        return (1 + memory["seen"] + earlier) / (2 + memory["asked"] + len(subject.texts))
