"""A team's whole course of work on threads, by the command line and by the Python API.

Each figure is of a whole process, imports included. `--sizes` gives subjects x rounds.
"""

import multiprocessing
import os
import random
import sys
import tempfile
import tomllib
from contextlib import chdir
from pathlib import Path

import msgspec
import tomli_w

from benchmarks.llm import SETTINGS, serve
from benchmarks.measuring import measure
from benchmarks.tasks import row
from benchmarks.workload import options, practice_server, prose
from erisk_client import Comment, Thread
from erisk_client.corpus.write import write_labels

STAND_INS = Path(__file__).with_name("stand_ins.py")


def write_threads(data, subjects, rounds):
    """The subject opens each thread. It has five comments on average, of 10 to 50 words."""
    chance, words = random.Random(0), prose(data)
    labels = {f"subject{number}": int(number % 7 == 0) for number in range(subjects)}

    def text(risk):
        source = words[chance.random() < risk]
        start = chance.randrange(len(source) - 50)
        return " ".join(source[start : start + chance.randint(10, 50)])

    with Path("threads.jsonl").open("wb") as file:
        for subject, label in labels.items():
            for _ in range(rounds):
                numbers = range(chance.randrange(11))
                comments = tuple(Comment(f"c{n}", f"other{n}", "", text(0.2), "t") for n in numbers)
                thread = Thread("t", subject, "", "A title", text(0.2 + 0.3 * label), comments)
                file.write(msgspec.json.encode({"subject": subject, "thread": thread}) + b"\n")
    write_labels(labels, Path("threads-labels.txt"))


def write_lineups():
    default = tomllib.loads((Path(__file__).parents[1] / "models" / "default.toml").read_text())
    default["runs"][0]["aim"] = "f1"
    Path("new-aim.toml").write_text(tomli_w.dumps(default))
    Path("lengths.py").write_text("def score(texts): return [len(t) / 1e4 for t in texts]")
    words = {"own": {"kind": "tfidf"}, "all": {"kind": "tfidf", "text": "thread"}}
    any_class = {"model": "sklearn.naive_bayes.MultinomialNB", "feature": ["own", "all"]}
    elsewhere = {"kind": "lengths.py:score", "python": sys.executable}
    signs = SETTINGS | {"fields": ["risk"], "first": 3, "text": "thread"}
    designs = {
        "classifier": (words, {"kind": "classifier", **any_class}),
        "function": ({}, elsewhere | {"last": 20, "text": "thread"}),
        "subject-scorer": ({}, {"kind": f"{STAND_INS}:History"}),
        "llm-feature": ({"signs": signs}, {"kind": "classifier", "feature": "signs"}),
    }
    for name, (features, scorer) in designs.items():
        runs = [{"scorer": "s", "policy": "threshold"}]
        tables = {"features": features, "scorers": {"s": scorer}, "runs": runs}
        Path(f"{name}.toml").write_text(tomli_w.dumps(tables))
    return list(designs)


def both(name, command, call):
    """Each interface has a folder of its own for what it makes, and a cache of its own."""
    cells = []
    for interface in ("cli", "api"):
        with chdir(interface):
            os.environ["ERISK_CACHE"] = str(Path("cache").resolve())
            if interface == "cli":
                measured = measure(*command.split())
            else:
                program = [sys.executable, "-c"]
                measured = measure(f"import erisk_client as erisk; erisk.{call}", program=program)
        cells.append(f"{measured.seconds:.1f} s, {measured.megabytes:,.0f} MB")
    print(row(name, *cells), flush=True)


def train_and_replay(name, lineup):
    corpus = "../threads.jsonl"
    call = f"train('{corpus}', '{name}', lineup='{lineup}', allow_code=True)"
    both(f"train {name}", f"train {corpus} --lineup {lineup} --out {name}", call)
    call = f"replay('{corpus}', '{name}', '{name}.db')"
    both(f"replay {name}", f"replay {corpus} --models {name} --db {name}.db", call)


def course(data, subjects, rounds):
    write_threads(data, subjects, rounds)
    Path("cli").mkdir()
    Path("api").mkdir()
    train_and_replay("default", "default")
    for name in write_lineups():
        train_and_replay(name, f"../{name}.toml")

    with practice_server("threads.jsonl", "discussions") as (_, server, *_):
        call = f"run('default', 'live.db', server='{server}', token='another')"
        both("run default", f"run --models default --db live.db --server {server}", call)
    call = "train(None, 'new', lineup='../new-aim.toml', reuse='default')"
    both("train --reuse", "train --lineup ../new-aim.toml --reuse default --out new", call)
    both("rebuild", "rebuild --db live.db --models new", "rebuild('live.db', 'new')")
    labels = "../threads-labels.txt"
    call = f"tune_campaign('default.db', '{labels}')"
    both("tune --db", f"tune --db default.db --labels {labels} --out tuned.toml", call)
    call = f"compare(['default.db', 'classifier.db'], '{labels}')"
    both("compare", f"compare --db default.db --db classifier.db --labels {labels}", call)


def main():
    given = options(__doc__, sizes="100x10,1000x30")
    addresses = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=[addresses], daemon=True).start()
    os.environ |= {"OPENAI_BASE_URL": addresses.get(), "ERISK_ALLOW_CODE": "1"}
    data = given.data.resolve()
    print(f"erisk --help: {min(measure('--help') for _ in range(5)).seconds:.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        print(f"erisk demo: {measure('demo', '--dir', Path(scratch, 'demo')).seconds:.1f} s")
    for size in given.sizes.split(","):
        print("\n" + row(size, "Command line", "Python"))
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            course(data, *map(int, size.split("x")))


if __name__ == "__main__":
    main()
