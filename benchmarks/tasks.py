"""The public corpora on which quality is measured, each in a training half and a test half."""

import random
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from erisk_client.corpus.read import read_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Comment, Writing
from erisk_client.engine.engine import Engine

TASKS = ["cssrs", "severe", "esconv", "diluted", "persuasion"]
_UNRELATED = 40


def read_half(data, task, half):
    if task == "diluted":
        return diluted(read_half(data, "esconv", half), read_half(data, "persuasion", half))
    folder, variant = ("cssrs", "-severe") if task == "severe" else (task, "")
    labels = data / folder / f"{half}-labels{variant}.txt"
    return read_corpus([data / folder / f"{half}.jsonl.gz"], [labels]).without_threads()


def esconv_with_replies(data, half):
    """The supporter's next turn, which opens the next thread, is added as a reply to the seeker."""
    folder = data / "esconv"
    corpus = read_corpus([folder / f"{half}.jsonl.gz"], [folder / f"{half}-labels.txt"])
    histories = {
        subject: [answered(*pair) for pair in zip_longest(history, history[1:])]
        for subject, history in corpus.histories.items()
    }
    return Corpus(histories, corpus.labels)


def answered(writing, following):
    if following is None:
        return writing
    thread, turn = writing.thread, following.thread
    reply = Comment("reply", turn.author, body=turn.body, parent=thread.comments[-1].id)
    return replace(writing, thread=replace(thread, comments=(*thread.comments, reply)))


def diluted(corpus, unrelated):
    """Each subject's writings, in order, among others that are drawn without regard to labels."""
    pool = [w.text for subject in unrelated.subjects for w in unrelated.histories[subject]]
    chance, histories = random.Random(0), {}
    for subject in corpus.subjects:
        length = len(corpus.histories[subject]) + _UNRELATED
        own_places = set(chance.sample(range(length), length - _UNRELATED))
        own = iter(corpus.histories[subject])
        histories[subject] = [
            next(own) if place in own_places else Writing(subject, chance.choice(pool))
            for place in range(length)
        ]
    return Corpus(histories, corpus.labels)


def labels_of(corpus):
    return np.array([corpus.labels[subject] for subject in corpus.subjects], bool)


def stream(models, corpus):
    """Runs × subjects: the delays of the alerts, and the scores after 100 writings."""
    engine = Engine(models)
    delays = np.zeros((len(models.runs), len(corpus.subjects)), int)
    for number in range(corpus.rounds):
        answers = engine.step(corpus.round(number)).answers
        alerts = np.array([answer.decisions for answer in answers])
        delays[alerts & (delays == 0)] = number + 1
        if number < 100:
            scores = np.array([answer.scores for answer in answers])
    return delays, scores


def row(*cells):
    return "| " + " | ".join(cells) + " |"
