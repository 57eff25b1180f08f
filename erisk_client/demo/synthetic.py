"""An invented corpus. Everyone chats about hobbies; those "at risk" also mention poor sleep."""

import random
from datetime import datetime, timedelta
from pathlib import Path

from erisk_client.corpus.write import write_corpus, write_labels
from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Writing

_HOBBIES = [
    (["repotted", "watered", "pruned", "planted"], ["basil", "tomatoes", "roses", "apple tree"]),
    (["baked", "sliced", "toasted", "shared"], ["rye loaf", "scones", "plum cake", "flatbread"]),
    (["oiled", "fixed", "cleaned", "rode"], ["old bike", "tandem", "cargo bike", "red scooter"]),
    (["read", "borrowed", "finished", "lent"], ["atlas", "comic", "mystery novel", "cookbook"]),
    (["painted", "sanded", "built", "moved"], ["bookshelf", "bird box", "bench", "shed door"]),
    (["tuned", "played", "recorded", "restrung"], ["guitar", "banjo", "cello", "ukulele"]),
]
_TIMES = ["today", "on Sunday", "after lunch", "last week", "before the rain", "this morning"]
_REMARKS = [
    "It went better than I expected.",
    "Does anyone have tips for a beginner?",
    "My neighbour came over to help.",
    "That took about 40 minutes.",
    "I slept well and woke up early.",
    "We had a long walk and a good night out.",
    "I can't wait to try it again!",
    "The coffee afterwards was lovely.",
]
_SLEEPLESS = [
    "I was awake until 4 again.",
    "Another restless night, so I'm tired.",
    "I keep yawning at my desk.",
    "Couldn't sleep, so I counted sheep for hours.",
    "Three coffees and I am still drowsy.",
    "My alarm rang before I had dozed off.",
]
_MOODS = {
    False: ["rested", "lively", "cheerful", "calm", "fresh", "busy", "curious", "hungry"],
    True: ["tired", "groggy", "weary", "sluggish", "bleary", "foggy", "busy", "hungry"],
}


def synthetic_corpus(subjects: int, rounds: int, seed: int = 0) -> Corpus:
    """An invented, labelled corpus to try things on. A quarter of its subjects are positive.

    Args:
        subjects: How many people to invent.
        rounds: The length of the longest history, which is the first subject's.
        seed: Another seed gives other people, so use one to train on and another to test on.

    Example:
        train, test = synthetic_corpus(200, 30, seed=0), synthetic_corpus(200, 30, seed=1)
    """
    chance = random.Random(seed)
    histories: dict[str, list[Writing]] = {}
    labels = {}
    for number in range(subjects):
        name = f"synthetic{seed}-{number:04}"
        labels[name] = int(number % 4 == 1)
        length = chance.randint(max(1, rounds // 3), rounds) if number else rounds
        # Everyone has the odd bad night; the positives have many, from some point on.
        onset = chance.randint(0, length // 3) if labels[name] else length
        often, seldom = chance.uniform(0.3, 0.8), chance.uniform(0, 0.1)
        hobbies = chance.sample(_HOBBIES, 3)
        histories[name] = []
        for day in range(length):
            sleepless = chance.random() < (often if day >= onset else seldom)
            histories[name].append(_writing(name, day, sleepless, hobbies, chance))
    return Corpus(histories, labels)


def write_halves(folder: Path, subjects: int, rounds: int) -> None:
    """train.jsonl and test.jsonl, each with its labels."""
    for seed, half in enumerate(("train", "test")):
        corpus = synthetic_corpus(subjects, rounds, seed)
        write_corpus(corpus, folder / f"{half}.jsonl")
        write_labels(corpus.labels, folder / f"{half}-labels.txt")


def _writing(
    subject: str,
    day: int,
    sleepless: bool,
    hobbies: list[tuple[list[str], list[str]]],
    chance: random.Random,
) -> Writing:
    verb, thing = (chance.choice(words) for words in chance.choice(hobbies))
    sentences = [f"I {verb} the {thing} {chance.choice(_TIMES)}.", chance.choice(_REMARKS)]
    if sleepless:
        sentences.insert(chance.randint(0, 2), chance.choice(_SLEEPLESS))
    if chance.random() < 0.7:
        sentences.append("Feeling {}, {}, {} and {}.".format(*chance.sample(_MOODS[sleepless], 4)))
    date = datetime(2020, 1, 1) + timedelta(days=day, minutes=chance.randrange(1440))
    title = f"About my {thing}" if chance.random() < 0.3 else ""
    return Writing(subject, " ".join(sentences), title, date.isoformat())
