"""An invented corpus. Everyone chats about hobbies; those "at risk" also mention poor sleep.

Each writing stands in a small thread, where others ask and answer.
"""

import random
from datetime import datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from erisk_client.corpus.write import write_corpus, write_labels
from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Comment, Thread, Writing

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
_QUESTIONS = [
    ("Weekly chat", "What did you get done this week?"),
    ("Small wins", "Tell us about something that you made or fixed."),
    ("New here", "What do you all do in your spare time?"),
]
_REPLIES = ["Nice work!", "Do post a picture.", "I tried that last year.", "Sounds fun."]
_CONCERNED = ["Are you getting enough rest?", "Try an early night.", "Take it easy, will you?"]
_ASIDES = ["I was about to say the same.", "Good point.", "I never sleep before a trip either."]
_NEIGHBOURS = [f"synthetic-neighbour{number}" for number in range(20)]


def synthetic_corpus(subjects: int, rounds: int, seed: int = 0) -> Corpus:
    """An invented, labelled corpus to try things on. A quarter of its subjects are positive.

    Every writing has a thread, and most have replies. `without_threads()` leaves those out.

    Args:
        subjects: How many people to invent.
        rounds: The length of the longest history, which is the first subject's.
        seed: Another seed gives other people, so use one to train on and another to test on.

    Example:
        train, test = synthetic_corpus(200, 30, seed=0), synthetic_corpus(200, 30, seed=1)
    """
    chance = random.Random(seed)
    # A generator of its own, so that the subjects' words do not depend on their threads.
    chance_of_threads = random.Random(f"threads {seed}")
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
            writing = _writing(name, day, sleepless, hobbies, chance)
            thread = _thread(writing, f"{name}-{day}", sleepless, chance_of_threads)
            histories[name].append(replace(writing, thread=thread))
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


def _thread(writing: Writing, id_: str, sleepless: bool, chance: random.Random) -> Thread:
    """The subject opens it, or answers a question. Poor sleep often draws a concerned reply."""
    host, *others = chance.sample(_NEIGHBOURS, 3)
    date, comments = writing.date, []
    if writing.title or chance.random() < 0.2:
        own_id = id_
        opening = Thread(id_, writing.subject, date, writing.title, writing.text)
    else:
        own_id = f"{id_}-own"
        opening = Thread(id_, host, date, *chance.choice(_QUESTIONS))
        comments.append(Comment(own_id, writing.subject, date, writing.text, id_))
    for number, other in enumerate(others[: chance.randint(0, 2)]):
        is_concerned = chance.random() < (0.6 if sleepless else 0.03)
        body = chance.choice(_CONCERNED if is_concerned else _REPLIES)
        comments.append(Comment(f"{id_}-{number}", other, date, body, own_id))
        if chance.random() < 0.2:
            aside = chance.choice(_ASIDES)
            comments.append(Comment(f"{id_}-{number}-aside", host, date, aside, comments[-1].id))
    return replace(opening, comments=tuple(comments))
