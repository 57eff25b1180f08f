"""A round of `erisk run` against plain library calls, and how it grows with the subjects.

Ours is the real command over HTTP, with durable commits and the server on the same cores.
"""

from benchmarks.baseline import Baseline
from benchmarks.measuring import timed
from benchmarks.workload import (
    even_corpus,
    live,
    options,
    per_round,
    t1_models,
    training_corpus,
    workspace,
)
from erisk_client.corpus.read import read_corpus


def streaming(baseline, corpus):
    """The mean of every tenth round; the others only add their counts."""
    times = []
    for number in range(corpus.rounds):
        texts = [writing.text for writing in corpus.round(number)]
        if number % 10 == 5:
            spent, _ = timed(baseline.stream, texts)
            times.append(spent)
        else:
            (baseline.count if number else baseline.stream)(texts)
    return sum(times) / len(times)


def main():
    given = options(__doc__, subjects=2348, rounds=100)
    with workspace(given.dir) as folder:
        models = t1_models(given.data, folder)
        path = even_corpus(given.data, folder, given.subjects, given.rounds)
        corpus = read_corpus([path])
        baseline = Baseline(read_corpus([training_corpus(given.data, folder)]))
        plain = streaming(baseline, corpus)
        measured = live(path, models)
        ours, _ = per_round(measured, 1, given.rounds - 2)
        early, _ = per_round(measured, 1, 12)
        later, _ = per_round(measured, 12, given.rounds - 2)
        print(f"{given.subjects:,} subjects; {len(baseline.svm.support_)} support vectors")
        print(f"{'':34}{'s a round':>10}{'× ours':>8}")
        print(f"{'erisk run':34}{ours:10.3f}{1:8.1f}")
        print(f"{'  rounds 2 to 12':34}{early:10.3f}{early / ours:8.1f}")
        print(f"{'  later rounds':34}{later:10.3f}{later / ours:8.1f}")
        print(f"{'plain library streaming':34}{plain:10.3f}{plain / ours:8.1f}", flush=True)
        for number in (10, given.rounds):
            histories = [[w.text for w in h][:number] for h in corpus.histories.values()]
            spent, _ = timed(baseline.reread, histories)
            print(f"{f'whole histories, round {number}':34}{spent:10.3f}{spent / ours:8.1f}")

        print(f"\n{'subjects':>9}{'s a round':>11}{'× first':>9}{'peak MB':>9}")
        first = None
        for subjects in (2500, 25_000):
            measured = live(even_corpus(given.data, folder, subjects, 23), models)
            spent, _ = per_round(measured, 1, 21)
            first = first or spent
            print(f"{subjects:9,}{spent:11.3f}{spent / first:9.1f}{measured.megabytes:9.0f}")


if __name__ == "__main__":
    main()
