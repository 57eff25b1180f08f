"""Times the commands that read a campaign, on one the size of the lab's largest.

    python -m benchmarks.reports [--db FILE --labels FILE] [--subjects N] [--rounds N]

Without --db, made-up scores and timings are written straight into a store; no model runs.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import measure
from erisk_client.data.writing import Writing
from erisk_client.engine.state import Answer, Step
from erisk_client.store import schema
from erisk_client.store.identity import Identity
from erisk_client.store.snapshot import snapshot
from erisk_client.store.write import Writer, open_writing

PARTS = [["words", "linear"], ["vectors", "mlp"], ["vectors", "lstm"], ["ss3"], ["ss3"]]
SECONDS_A_WRITING = {
    ("preprocess", ""): 4e-5,
    ("features", "words"): 5e-5,
    ("features", "vectors"): 3e-4,
    ("predict", "linear"): 1e-5,
    ("predict", "mlp"): 1e-5,
    ("predict", "lstm"): 4e-5,
    ("predict", "ss3"): 2e-5,
    **{("predict", f"run {run}"): 1e-6 for run in range(5)},
    ("store", ""): 9e-5,
    ("other", ""): 5e-6,
}


def build(db, labels, subjects, rounds):
    random = np.random.default_rng(0)
    names = [f"subject{number}" for number in range(subjects)]
    positive = random.random(subjects) < 0.07
    lines = (f"{name} {label:d}\n" for name, label in zip(names, positive, strict=True))
    labels.write_text("".join(lines))
    # About 500 writings a subject, as in the lab's collections.
    lengths = np.clip(random.lognormal(np.log(rounds / 7), 1.2, subjects), 10, rounds)
    lengths[0] = rounds
    vocabulary = np.array([f"w{number}" for number in range(20_000)])
    texts = [" ".join(random.choice(vocabulary, 35)) for _ in range(5_000)]
    drift = np.where(positive, 0.3, -0.25) + random.normal(0, 0.2, (5, subjects))
    sums, alerts = np.zeros((5, subjects)), np.zeros((5, subjects), dtype=bool)
    runs = [
        {"name": f"synthetic {run}", "scorer": parts[-1], "policy": "threshold", "parts": parts}
        for run, parts in enumerate(PARTS)
    ]
    with open_writing(db) as connection:
        writer = Writer(connection, db)
        writer.claim(Identity("synthetic", "writings", "", "none"), "none", runs)
        connection.exec_driver_sql("BEGIN")  # Or each row would wait for the disk.
        clock = started = time.time() - 86_400
        launch = 1
        for number in range(rounds):
            active = np.flatnonzero(lengths > number)
            sums[:, active] += drift[:, active] + random.normal(0, 1, (5, len(active)))
            scores = 1 / (1 + np.exp(-5 * sums / (8 + np.minimum(number, lengths))))
            asked = np.linspace(0.7, 0.85, 5)[:, None] + np.full(
                subjects, 0 if number > 2 else np.nan
            )
            alerts |= scores > asked
            answers = [Answer(*arrays) for arrays in zip(alerts, scores, asked, strict=True)]
            records = np.zeros((len(active), 1), dtype=np.uint8)
            step = Step([] if number else names, active, records, {}, answers, [])
            picks = zip(active, random.integers(len(texts), size=len(active)), strict=True)
            writer.add_round(
                number, [Writing(names[s], texts[t]) for s, t in picks], step, "delivered"
            )

            slices, attempts = _times(random, len(active))
            writer.put(schema.timings, [(launch, number, *each) for each in slices])
            writer.put(
                schema.attempts, [(launch, number, run, clock, *rest) for run, *rest in attempts]
            )
            clock += sum(seconds for _, _, seconds in slices)
            this_round = schema.rounds.c.number == number
            connection.execute(schema.rounds.update().where(this_round).values(committed=clock))
            if number in (rounds // 3, rounds - 1):
                state = "finished" if number == rounds - 1 else "running"
                writer.put(schema.launches, [(launch, started, clock, state, "", None)])
                launch, clock = launch + 1, clock + 600
                started = clock
        connection.commit()


def _times(random, writings):
    slices = [
        (*key, cost * writings * random.lognormal(0, 0.15))
        for key, cost in SECONDS_A_WRITING.items()
    ]
    attempts = []
    for run in (None, *range(5)):
        if random.random() < 0.003:
            cause = ["timeout", "http 503", "connection lost"][random.integers(3)]
            attempts.append((run, 30 if cause == "timeout" else 0.1, cause, 5))
            slices.append(("timeouts", "", attempts[-1][1] + 5))
        attempts.append((run, random.lognormal(-1.2, 0.4), "ok", 0))
        slices.append(("network", "", attempts[-1][1]))
    return slices, attempts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--db", type=Path, help="a campaign to read; it is built if absent")
    parser.add_argument("--labels", type=Path, help="its labels")
    parser.add_argument("--subjects", type=int, default=2348)
    parser.add_argument("--rounds", type=int, default=2000)
    options = parser.parse_args()
    if bool(options.db) != bool(options.labels):
        parser.error("--db and --labels go together")
    with tempfile.TemporaryDirectory() as scratch:
        db = options.db or Path(scratch, "campaign.db")
        labels, page = options.labels or Path(scratch, "labels.txt"), Path(scratch, "report.html")
        if not db.exists():
            if labels.exists():
                parser.error(f"{db} does not exist, and building it would replace {labels}")
            build(db, labels, options.subjects, options.rounds)
        with snapshot(db) as campaign:
            last, writers = max(campaign.activity(), key=lambda round_: round_[0])
            subject = campaign.subjects[writers[0]]
            print(
                f"{len(campaign.subjects):,} subjects, {len(campaign.rounds):,} rounds, "
                f"{len(campaign.runs)} runs, {sum(r.active for r in campaign.rounds):,} writings, "
                f"{db.stat().st_size / 1e6:,.0f} MB"
            )
        labelled = ("--labels", labels)
        commands = {
            "status": ["status"],
            "timings": ["timings"],
            "evaluate": ["evaluate", *labelled],
            "evaluate --intervals": ["evaluate", *labelled, "--intervals"],
            "compare, 10 runs": ["compare", *labelled, "--db", db],
            "compare, 10 runs, JSON": ["compare", *labelled, "--db", db, "--json"],
            "report": ["report", *labelled, "--out", page],
            "report --with-posts": ["report", *labelled, "--out", page, "--with-posts"],
            "explain": ["explain", subject, "--run", 0, "--round", last],  # the longest history
            "export": ["export"],
        }
        print(f"{'command':<24}{'seconds':>9}{'CPU s':>8}{'peak MB':>9}{'output MB':>11}")
        printed = Path(scratch, "printed")
        for name, arguments in commands.items():
            with printed.open("wb") as file:
                took = measure(*arguments, "--db", db, stdout=file)
            size = (page if "--out" in arguments else printed).stat().st_size
            print(
                f"{name:<24}{took.seconds:>9.2f}{took.cpu_seconds:>8.2f}"
                f"{took.megabytes:>9.0f}{size / 1e6:>11.2f}"
            )


if __name__ == "__main__":
    main()
