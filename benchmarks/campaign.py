"""Whole campaigns of unsl-2021-t1 over HTTP: one of the paper's size, and one that stays full."""

import tempfile
from pathlib import Path

from benchmarks.measuring import measure
from benchmarks.workload import (
    PAPER_SIZE,
    even_corpus,
    live,
    options,
    paper_sized_corpus,
    per_round,
    practice_server,
    t1_models,
    uneven,
    workspace,
)


def paper_sized(data, folder, models):
    lengths = uneven(*PAPER_SIZE)
    corpus = paper_sized_corpus(data, folder)
    with tempfile.TemporaryDirectory() as scratch, practice_server(corpus) as server:
        command = "run", "--models", models, *server, "--db", Path(scratch, "c.db")
        first = measure(*command, "--max-rounds", 1900)
        rest = measure(*command)
        disk = sum(path.stat().st_size for path in Path(scratch).iterdir())
    rounds = len(first.rounds) + len(rest.rounds)
    print(f"{len(lengths):,} subjects, {rounds:,} rounds, {sum(lengths):,} writings")
    print(f"  in all {first.seconds + rest.seconds:.0f} s, {disk / 1e6:,.0f} MB of disk,", end=" ")
    print(f"{max(first.megabytes, rest.megabytes):,.0f} MB of memory at the peak")
    print(f"  resumed at round 1,900: the next was delivered after {rest.rounds[0][0]:.1f} s")


def flat(data, folder, models, subjects):
    corpus = even_corpus(data, folder, subjects, 2002)
    measured = live(corpus, models)
    early, late = per_round(measured, 10, 110), per_round(measured, 1900, 2000)
    print(f"{subjects:,} subjects who write in every round; {measured.megabytes:,.0f} MB of memory")
    for name, unit, a, b in zip(("ms", "MB written"), (1e-3, 1e6), early, late, strict=True):
        print(f"  {name} a round: {a / unit:.1f} early, {b / unit:.1f} late; ratio {b / a:.2f}")


def main():
    given = options(__doc__, flat_subjects=2348)
    with workspace(given.dir) as folder:
        models = t1_models(given.data, folder)
        paper_sized(given.data, folder, models)
        flat(given.data, folder, models, given.flat_subjects)


if __name__ == "__main__":
    main()
