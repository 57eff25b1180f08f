"""A team's own scorers over HTTP: slow calls, long histories, and changing a policy half-way."""

import random
import tempfile
from pathlib import Path

import psutil

from benchmarks.measuring import measure
from benchmarks.stand_ins import CALL_SECONDS
from benchmarks.workload import (
    even_corpus,
    options,
    paper_sized_corpus,
    per_round,
    practice_server,
    workspace,
)
from erisk_client import Comment, SubjectScorer, Thread, Writing
from erisk_client.engine.engine import Engine
from erisk_client.engine.state import Saved
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import read_lineup

CODE = Path(__file__).with_name("stand_ins.py")
SUBJECTS, CONCURRENCY = 900, 16


class Newest(SubjectScorer):
    def score(self, subject):
        return len(subject.texts[-1])


def models_of(out, name, policy="threshold", **settings):
    lineup = {
        "scorers": {"own": {"kind": f"{CODE}:{name}", **settings}},
        "runs": [{"scorer": "own", "policy": policy}],
    }
    Models.save(read_lineup(lineup, allow_code=True), out)
    return "--models", out, "--allow-code"


def slow_calls(data, folder, scratch):
    corpus = even_corpus(data, folder, SUBJECTS, 7)
    floor = SUBJECTS * CALL_SECONDS / CONCURRENCY
    print(f"{SUBJECTS} calls of {CALL_SECONDS} s, {CONCURRENCY} at once: at least {floor:.2f} s")
    for name in ("AsyncCall", "BlockingCall"):
        models = models_of(scratch / name, name, concurrency=CONCURRENCY)
        with practice_server(corpus) as server:
            measured = measure("run", *models, *server, "--db", scratch / f"{name}.db")
        seconds, _ = per_round(measured, 0, 5)
        print(f"  {name}: {seconds:.2f} s a round, {seconds / floor:.2f} times that", flush=True)


def long_histories(data, folder, scratch):
    corpus = paper_sized_corpus(data, folder)
    print("2,348 subjects and 1.1 million writings, paused after round 1,900")
    for name in ("newest", "History"):
        models, db = models_of(scratch / name, name), scratch / f"{name}.db"
        with practice_server(corpus) as server:
            run = "run", *models, *server, "--db", db
            first = measure(*run, "--max-rounds", 1900)
            resumed = measure(*run, "--max-rounds", 2)
        print(
            f"  {name}: {first.cpu_seconds:.0f} s of CPU, {first.megabytes:.0f} MB of memory,"
            f" {db.stat().st_size / 1e6:.0f} MB of disk; resumed, the next round was delivered"
            f" after {resumed.rounds[0][0]:.1f} s ({resumed.cpu_seconds:.1f} s of CPU in all)",
            flush=True,
        )
    policies = {
        "a new threshold": {"kind": "threshold", "threshold": 900.0},
        "a policy that remembers": {"kind": "history", "threshold": 900.0},
    }
    for change, policy in policies.items():
        rebuilt = measure("rebuild", *models_of(scratch / change, "History", policy), "--db", db)
        print(
            f"  rebuild for {change}: {rebuilt.seconds:.1f} s ({rebuilt.cpu_seconds:.1f} s of CPU)",
            flush=True,
        )


def memory_with_threads():
    """The engine alone, on rounds that are made up one at a time, so that they take no memory."""
    print("900 subjects, 1,000 rounds of threads with 48 comments on average; reads texts[-1]")
    names = [f"s{number}" for number in range(SUBJECTS)]

    def round_of(number):
        chance = random.Random(number)
        pool = [Comment(str(n), "other", "", chance.randbytes(60).hex(), "t") for n in range(96)]
        threads = (
            Thread("t", name, "", "", chance.randbytes(100).hex(), (*pool[: chance.randrange(97)],))
            for name in names
        )
        return [Writing(thread.author, thread.body, thread=thread) for thread in threads]

    runs = [{"scorer": "own", "policy": "threshold"}]
    engine = Engine(read_lineup({"scorers": {"own": {"kind": Newest}}, "runs": runs}))
    engine.restore(Saved(stored_round=round_of))
    for number in range(1000):
        engine.step(round_of(number))
        if number + 1 in (10, 100, 1000):
            print(f"  after {number + 1}: {psutil.Process().memory_info().rss / 1e6:.0f} MB")


def main():
    given = options(__doc__, parts="calls,histories,threads")
    with workspace(given.dir) as folder, tempfile.TemporaryDirectory() as scratch:
        if "calls" in given.parts:
            slow_calls(given.data, folder, Path(scratch))
        if "histories" in given.parts:
            long_histories(given.data, folder, Path(scratch))
        if "threads" in given.parts:
            memory_with_threads()


if __name__ == "__main__":
    main()
