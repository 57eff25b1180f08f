"""What a member that reads replies gains in a line-up, and what it costs in a round.

The gain is measured on esconv's training half alone, by repeated cross-validation around the whole
of training. `--repeats 0` leaves it out, and `--rounds 0` leaves out the cost.
"""

import math
import random
import tempfile
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

from benchmarks.quality import shown
from benchmarks.tasks import esconv_with_replies, labels_of, row, stream
from benchmarks.workload import live, options, per_round, prose, workspace
from erisk_client import Comment, Corpus, Thread, train
from erisk_client.corpus.write import write_corpus
from erisk_client.data.text import text_of
from erisk_client.evaluation.bootstrap import Bootstrap, Estimate
from erisk_client.formats.threads import from_thread
from erisk_client.lineup.parse import read_lineup

STACKS = {"stack": "own words", "both": "own words and replies", "alone": "replies alone"}
MEASURES = {"erde50": "ERDE50", "f_latency": "F-latency", "ndcg100": "NDCG@100"}


def with_stacks(name):
    """A built-in line-up whose `stack` reads own words, and whose scorer `both` reads replies too.

    The member that reads replies is a copy of the plain word model.
    """
    tables = read_lineup(name).document()
    features, scorers = tables["features"], tables["scorers"]
    features["replies"] = features["words"] | {"text": "replies"}
    scorers["on-replies"] = scorers["words-plain"] | {"feature": "replies"}
    own = [member for member in scorers["stack"]["members"] if member != "on-replies"]
    stacks = {"stack": own, "both": [*own, "on-replies"], "alone": ["on-replies"]}
    for stack, members in stacks.items():
        scorers[stack] = {"kind": "ensemble", "members": members}
    return tables


def cross_validated(corpus, lineup, seed):
    """Runs × subjects: delays and scores from models that never saw the subject."""
    subjects = np.array(corpus.subjects)
    delays = np.zeros((len(STACKS), len(subjects)), int)
    scores = np.zeros(delays.shape)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    for kept, held in folds.split(subjects, labels_of(corpus)):
        with tempfile.TemporaryDirectory() as scratch:
            training, test = (corpus.subset(subjects[rows].tolist()) for rows in (kept, held))
            models = train(training, Path(scratch, "models"), lineup=lineup)
            delays[:, held], scores[:, held] = stream(models, test)
    return delays, scores


def mean(estimates):
    resampled = np.mean([estimate.resampled for estimate in estimates], axis=0)
    return Estimate(np.mean([estimate.value for estimate in estimates]), resampled)


def print_gain(corpus, name, repeats):
    bootstrap = Bootstrap(labels_of(corpus))
    runs = [{"scorer": stack, "aim": "erde50", "policy": "threshold"} for stack in STACKS]
    measured = {stack: [] for stack in STACKS}
    for seed in range(repeats):
        delays, scores = cross_validated(corpus, with_stacks(name) | {"runs": runs}, seed)
        for run, stack in enumerate(STACKS):
            ranking = bootstrap.ranking(scores[run], corpus.subjects)
            measured[stack].append(bootstrap.decisions(delays[run]) | ranking)
    means = {
        stack: [mean([repeat[measure] for repeat in measured[stack]]) for measure in MEASURES]
        for stack in STACKS
    }
    print(row("Line-up", "Its stack reads", *MEASURES.values()))
    print(row(*["---"] * 5))
    for stack, reads in STACKS.items():
        print(row(f"`{name}`", reads, *map(shown, means[stack])))
    changes = [both - own for both, own in zip(means["both"], means["stack"], strict=True)]
    print(row(f"`{name}`", "the change that replies make", *map(shown, changes)), flush=True)


def lab_like_threads(data, rounds):
    """900 threads a round, with 12 comments at the median and 48 on average, and one of 5,000.

    The subject opens 43% of them and is silent in 22%. Half of the comments answer the opening.
    """
    chance, words = random.Random(0), prose(data)[0]

    def text():
        start = chance.randrange(len(words) - 30)
        return " ".join(words[start : start + 30])

    def thread(subject, size):
        role = chance.choices(["opens", "comments", "is silent"], [43, 35, 22])[0]
        authors = [f"other{chance.randrange(size)}" for _ in range(size)]
        if role != "is silent":
            for place in chance.sample(range(size), 1 + size // 30):
                authors[place] = subject
        comments = []
        for number, author in enumerate(authors):
            parent = f"c{chance.randrange(number)}" if number and chance.random() < 0.5 else "t"
            comments.append(Comment(f"c{number}", author, "", text(), parent))
        opener = subject if role == "opens" else "host"
        return from_thread(subject, Thread("t", opener, "", "A title", text(), tuple(comments)))

    def size():
        spread = math.sqrt(2 * math.log(48 / 12))
        return min(math.ceil(chance.lognormvariate(math.log(12), spread)), 5000)

    histories = {"subject0": [thread("subject0", 5000) for _ in range(rounds)]}
    for subject in (f"subject{number}" for number in range(1, 900)):
        histories[subject] = [thread(subject, size()) for _ in range(rounds)]
    return Corpus(histories)


def print_cost(corpus, threads, folder):
    """Of the real command over HTTP, with the server on the same cores."""
    write_corpus(threads, folder / "threads.jsonl")
    for text in ("own", "replies"):
        words = sum(len(text_of(writing, text).split()) for writing in threads.round(1))
        print(f"Words that text = {text!r} reads in a round: {words:,}")
    print(f"{'':24}{'s a round':>10}{'× first':>9}{'CPU s in all':>14}{'peak MB':>9}")
    first = None
    for name, lineup in {"without replies": with_stacks("default"), "default": "default"}.items():
        if not (folder / name).exists():
            train(corpus, folder / name, lineup=lineup)
        measured = live(folder / "threads.jsonl", folder / name, "discussions")
        spent, _ = per_round(measured, 1, threads.rounds - 2)
        first = first or spent
        totals = f"{measured.cpu_seconds:14.1f}{measured.megabytes:9.0f}"
        print(f"{name:24}{spent:10.3f}{spent / first:9.2f}{totals}", flush=True)


def main():
    given = options(__doc__, lineup="default", repeats=5, rounds=12)
    corpus = esconv_with_replies(given.data, "train")
    if given.repeats:
        print_gain(corpus, given.lineup, given.repeats)
    if given.rounds:
        with workspace(given.dir) as folder:
            print_cost(corpus, lab_like_threads(given.data, given.rounds), folder)


if __name__ == "__main__":
    main()
