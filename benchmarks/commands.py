"""Training, tuning and replaying, small and large, by the command line and by the Python API."""

import os
import random
import sys
import tempfile
import tomllib
from pathlib import Path

import msgspec
import tomli_w

import erisk_client
from benchmarks.measuring import measure
from benchmarks.training import corpus_of
from benchmarks.workload import (
    live,
    options,
    per_round,
    prose,
    resample,
    uneven,
    workspace,
)
from erisk_client.data.writing import Comment, Thread

LINEUPS = ["quick", "default", "unsl-2021-t1", "unsl-2021-t2", "screening"]
MODELS = Path(__file__).parents[1] / "models"
STAND_INS = Path(__file__).with_name("stand_ins.py")


def show(name, measured):
    print(f"{name:52}{measured.seconds:9.2f} s{measured.megabytes:8,.0f} MB", flush=True)


def api(call):
    return measure(f"import erisk_client as erisk; erisk.{call}", program=[sys.executable, "-c"])


def small(data, out):
    show("erisk --help", min(measure("--help") for _ in range(5)))
    show("erisk demo", measure("demo", "--dir", out / "demo"))
    train, test, labels = (
        str(data / "cssrs" / name)
        for name in ("train.jsonl.gz", "test.jsonl.gz", "train-labels.txt")
    )
    for name in LINEUPS:
        command = "train", train, "--labels", labels, "--lineup", name, "--out", out / name
        show(f"cssrs: train {name}", measure(*command))
        command = "replay", test, "--models", out / name, "--db", out / f"{name}.db"
        show(f"cssrs: replay {name}", measure(*command))
    show("cssrs: tune", measure("tune", train, "--labels", labels, "--out", out / "tuned.toml"))
    show("cssrs: API train default", api(f"train({train!r}, '{out}/api', labels={labels!r})"))
    show("cssrs: API replay default", api(f"replay({test!r}, '{out}/api', '{out}/api.db')"))
    call = f"replay({test!r}, '{out}/screening', '{out}/api-screening.db')"
    show("cssrs: API replay screening", api(call))
    changes("cssrs", train, labels, out / "default", out / "default.db", out)
    comparing("cssrs", [out / "quick.db", out / "default.db"], data / "cssrs" / "test-labels.txt")
    own_scorer("cssrs", test, out)


def changes(size, corpus, labels, models, db, out):
    """What a team does after a replay. `corpus` and `labels` are those of training."""
    lineup = tomllib.loads((MODELS / "default.toml").read_text())
    lineup["runs"][0]["aim"] = "f1"
    new_aim, changed = out / "new-aim.toml", out / f"{size}-new-aim"
    new_aim.write_text(tomli_w.dumps(lineup))
    command = "train", corpus, "--labels", labels, "--lineup", new_aim, "--reuse", models
    show(f"{size}: train --reuse, for a new aim", measure(*command, "--out", changed))
    call = f"train(None, '{changed}-api', lineup='{new_aim}', reuse='{models}')"
    show(f"{size}: API train with reuse and no corpus", api(call))
    command = "rebuild", "--db", db, "--models", changed
    show(f"{size}: rebuild for that", measure(*command))
    show(f"{size}: rebuild --all", measure(*command, "--all"))


def comparing(size, dbs, labels):
    command = "compare", "--db", dbs[0], "--db", dbs[1], "--labels", labels, "--json"
    show(f"{size}: compare --json", measure(*command))
    show(f"{size}: API compare", api(f"compare({list(map(str, dbs))}, '{labels}')"))


def own_scorer(size, corpus, out):
    """One that does next to nothing, so that what is timed is ours."""
    scorers = {"own": {"kind": f"{STAND_INS}:History"}}
    lineup = {"scorers": scorers, "runs": [{"scorer": "own", "policy": "threshold"}]}
    models, db = out / f"{size}-own", out / f"{size}-own.db"
    erisk_client.train(None, models, lineup=lineup, allow_code=True)
    command = "replay", corpus, "--models", models, "--db", db, "--allow-code"
    show(f"{size}: replay a SubjectScorer", measure(*command))
    call = f"replay('{corpus}', '{models}', '{db}-api', allow_code=True)"
    show(f"{size}: API replay a SubjectScorer", api(call))


def discussions(data, out):
    """Rounds of 900 threads: one has 5,000 comments, and the others 48 on average."""
    chance, words = random.Random(0), prose(data)[0]

    def text():
        start = chance.randrange(len(words) - 30)
        return " ".join(words[start : start + 30])

    with (out / "threads.jsonl").open("wb") as file:
        for number in range(900):
            subject = f"subject{number}"
            for _ in range(12):
                size = int(chance.expovariate(1 / 48)) if number else 5000
                authors = chance.choices([subject, "another"], [1, 30], k=size)
                comments = [Comment(f"c{i}", a, "", text(), "s") for i, a in enumerate(authors)]
                thread = Thread("s", "another", "", "A title", text(), tuple(comments))
                file.write(msgspec.json.encode({"subject": subject, "thread": thread}) + b"\n")
    measured = live(out / "threads.jsonl", out / "default", "discussions")
    seconds, _ = per_round(measured, 1, 10)
    show("900 threads: a round of run default", measured._replace(seconds=seconds))


def large(data, folder, out):
    corpus = corpus_of(data, folder, 1_000_000)
    for name in ("quick", "default"):
        models, db = out / f"large-{name}", out / f"large-{name}.db"
        command = "train", corpus, "--lineup", name, "--out", models
        show(f"1M writings: train {name}", measure(*command))
        show(
            f"1M writings: replay {name}", measure("replay", corpus, "--models", models, "--db", db)
        )
    labels = corpus.with_name(f"{corpus.stem}-labels.txt")
    models, db = out / "large-default", out / "large-default.db"
    changes("1M writings", corpus, labels, models, db, out)
    comparing("1M writings", [out / "large-quick.db", db], labels)
    own_scorer("1M writings", corpus, out)
    tenth = resample(data, folder / "tenth.jsonl", uneven(700, 100_000, 500), seed=2)
    command = "tune", tenth, "--lineup", "default", "--out", out / "large.toml"
    show("100k writings: tune default's scorers", measure(*command))


def main():
    given = options(__doc__, sizes="small,large")
    with workspace(given.dir) as folder, tempfile.TemporaryDirectory() as scratch:
        os.environ["ERISK_CACHE"] = str(Path(scratch, "cache"))  # So that nothing is known yet.
        if "small" in given.sizes:
            small(given.data, Path(scratch))
            discussions(given.data, Path(scratch))
        if "large" in given.sizes:
            large(given.data, folder, Path(scratch))


if __name__ == "__main__":
    main()
