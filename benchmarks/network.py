"""What a slow server adds to a round, against the least that it could.

python -m benchmarks.network [--subjects 2348] [--delay 1] [--rounds 4]

Compute is a replay's round: the engine and a durable commit, with no HTTP. The floor is that plus
a delay for each request in turn: six for five runs, or two with --parallel-posts.
"""

import argparse
import re
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from erisk_client.corpus.write import write_corpus
from erisk_client.demo.synthetic import synthetic_corpus
from erisk_client.store.connect import open_reading
from erisk_client.training.train import train
from tests.processes import Command


def round_seconds(folder, *command):
    """The median time from one round's commit to the next."""
    db = folder / f"{time.monotonic_ns()}.db"
    client = Command(folder, *command, "--models", folder / "models", "--db", db)
    assert client.wait(None) == 0, client.output
    with open_reading(db) as connection:
        commits = connection.exec_driver_sql("SELECT committed FROM rounds").scalars()
        return statistics.median(b - a for a, b in pairwise(commits))


def live_seconds(folder, serving, running):
    server = Command(folder, "serve", folder / "corpus.jsonl", "--port", 0, *serving)
    try:
        while not (base := re.search(r"^(http\S+)\n", server.output, re.MULTILINE)):
            assert server.process.is_alive(), server.output
            time.sleep(0.05)
        return round_seconds(folder, "run", "--server", base[1], *running)
    finally:
        server.process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=2348)
    parser.add_argument("--delay", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=4, help="to time in each case")
    parser.add_argument("--lineup", default="demo")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models = train(synthetic_corpus(100, 12), folder / "models", lineup=options.lineup)
        # Long enough that nobody leaves during the rounds that are timed.
        corpus = synthetic_corpus(options.subjects, 4 * (options.rounds + 1), seed=1)
        write_corpus(corpus, folder / "corpus.jsonl")
        limit, runs = ["--max-rounds", options.rounds + 1], len(models.runs)
        compute = round_seconds(folder, "replay", folder / "corpus.jsonl", *limit)
        print(f"{len(corpus.round(options.rounds)):,} subjects, {runs} runs ({options.lineup})")
        print(f"{'':34}{'round, s':>9}{'floor, s':>10}{'above it':>10}")
        print(f"{'compute':34}{compute:9.3f}")
        for name, delay, serving, running, requests in [
            ("no delay", 0, [], [], 0),
            ("one POST at a time", options.delay, [], [], runs + 1),
            ("one POST at a time, gzip", options.delay, ["--gzip"], [], runs + 1),
            ("--parallel-posts", options.delay, [], ["--parallel-posts"], 2),
        ]:
            serving += ["--delay", delay, "--runs", runs]
            seconds, floor = (
                live_seconds(folder, serving, running + limit),
                compute + requests * delay,
            )
            above = f"{seconds / floor - 1:.1%}" if delay else f"{(seconds - floor) * 1000:.0f} ms"
            print(f"{name:34}{seconds:9.3f}{floor:10.3f}{above:>10}", flush=True)


if __name__ == "__main__":
    main()
