"""Corpora of any size, resampled from real prose, and campaigns over them."""

import argparse
import random
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import msgspec

from benchmarks.measuring import ERISK, measure
from erisk_client.corpus.read import read_corpus
from erisk_client.corpus.write import write_labels

DATA = Path(__file__).parents[2] / "shared" / "data"
PAPER_SIZE = 2348, 1_100_000  # Subjects and writings.


def options(description, **counts):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=DATA, help="has cssrs/ and persuasion/")
    parser.add_argument("--dir", type=Path, help="keeps corpora and models between runs")
    for name, default in counts.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    return parser.parse_args()


@contextmanager
def workspace(folder):
    with tempfile.TemporaryDirectory() as scratch:
        (folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        yield folder or Path(scratch)


@cache
def prose(data):
    """The words of the negative and of the positive training subjects."""
    words = [], []
    for name in ("cssrs", "persuasion"):
        corpus = read_corpus([data / name / "train.jsonl.gz"], [data / name / "train-labels.txt"])
        for subject, history in corpus.histories.items():
            words[corpus.labels[subject]].extend(w for each in history for w in each.text.split())
    return words


def resample(data, path, lengths, seed=0):
    """Write a corpus whose writings are stretches of 10 to 50 words, with labels beside it.

    15% of the subjects are positive, and take a few more of their writings from positive prose.
    """
    if path.exists():
        return path
    chance, words, labels = random.Random(seed), prose(data), {}
    with path.with_suffix(".part").open("wb") as file:
        for number, length in enumerate(lengths):
            subject = f"subject{number:05}"
            labels[subject] = int(chance.random() < 0.15)
            risky = chance.uniform(0, 0.5) + 0.3 * labels[subject]
            for _ in range(length):
                source = words[chance.random() < risky]
                start = chance.randrange(len(source) - 50)
                text = " ".join(source[start : start + chance.randint(10, 50)])
                file.write(msgspec.json.encode({"subject": subject, "text": text}) + b"\n")
    write_labels(labels, path.with_name(f"{path.stem}-labels.txt"))
    return path.with_suffix(".part").rename(path)


def uneven(subjects, writings, longest=2000):
    """History lengths as in the lab's collections: many short, and a few that last to the end."""
    power = longest * subjects / writings - 1
    return [max(1, round(longest * ((n + 1) / subjects) ** power)) for n in range(subjects)]


def even_corpus(data, folder, subjects, rounds):
    """Everyone writes in every round."""
    return resample(data, folder / f"even-{subjects}x{rounds}.jsonl", [rounds] * subjects)


def paper_sized_corpus(data, folder):
    return resample(data, folder / "paper-sized.jsonl", uneven(*PAPER_SIZE))


def training_corpus(data, folder):
    return resample(data, folder / "train-700.jsonl", [30] * 700, seed=700)


def t1_models(data, folder):
    if not (folder / "t1").exists():
        corpus = training_corpus(data, folder)
        measure("train", corpus, "--lineup", "unsl-2021-t1", "--out", folder / "t1")
    return folder / "t1"


@contextmanager
def practice_server(corpus, protocol="writings"):
    """Yields the options that point `erisk run` at it."""
    command = [*ERISK, "serve", str(corpus), "--port", "0", "--protocol", protocol]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **streams) as server:
        try:
            yield "--server", server.stdout.readline().strip(), "--protocol", protocol
        finally:
            server.terminate()


def live(corpus, models, protocol="writings", program=ERISK, db_folder=None):
    """A whole campaign over HTTP, in a database of its own."""
    with (
        tempfile.TemporaryDirectory(dir=db_folder) as scratch,
        practice_server(corpus, protocol) as server,
    ):
        db = Path(scratch, "campaign.db")
        return measure("run", "--models", models, *server, "--db", db, program=program)


def per_round(measured, first, last):
    """The mean seconds and bytes of the rounds after `first`, up to `last`."""
    pairs = zip(measured.rounds[first], measured.rounds[last], strict=True)
    return [(end - start) / (last - first) for start, end in pairs]
