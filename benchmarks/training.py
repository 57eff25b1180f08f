"""The time and memory of `erisk train`. `--against` names another checkout to compare with.

The line-up `screening-static` is `screening` with an encoder that costs next to nothing.
"""

import os
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import tomli_w

from benchmarks.workload import options, resample, uneven, workspace
from erisk_client.lineup.parse import built_in_lineups

SMALL = 100_000


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak of resident memory, summed over processes."""


def corpus_of(data, folder, writings):
    """A small one is like a single release, and a large one like several combined."""
    if writings < SMALL:
        lengths = uneven(round(writings / 51.6), writings, longest=200)
    else:
        lengths = uneven(writings // 500, writings)
    return resample(data, folder / f"{writings}.jsonl", lengths, seed=1)


def static_screening(folder):
    """A sentence's vector is the mean of MiniLM's token vectors, so it has the same size."""
    from sentence_transformers import SentenceTransformer, models

    network = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    weights = network[0].auto_model.get_input_embeddings().weight.detach()
    static = models.StaticEmbedding(network.tokenizer, weights)
    SentenceTransformer(modules=[static], device="cpu").save(str(folder / "static"))
    tables = tomllib.loads(built_in_lineups()["screening"].read_text())
    tables["features"]["sentences"]["model"] = "static"
    (folder / "static.toml").write_text(tomli_w.dumps(tables))
    return folder / "static.toml"


def train(checkout, corpus, lineup):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-P", "-m", "erisk_client", "train", corpus]
        command += ["--lineup", lineup, "--out", Path(scratch, "models")]
        environment = os.environ | {"PYTHONPATH": str(checkout), "ERISK_CACHE": scratch}
        started, cpu_before, peak = time.perf_counter(), children_cpu(), 0
        with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as child:
            while child.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    processes = [child, *child.children(recursive=True)]
                    peak = max(peak, sum(each.memory_info().rss for each in processes))
                time.sleep(0.1)
        if child.returncode:
            sys.exit(f"{checkout}: training {lineup} failed")
        return Cost(time.perf_counter() - started, children_cpu() - cpu_before, peak / 1e6)


def children_cpu():
    times = os.times()
    return times.children_user + times.children_system


def show(name, cost):
    figures = f"{cost.seconds:7.1f} s{cost.cpu_seconds:8.1f} s of CPU{cost.megabytes:8,.0f} MB"
    print(f"{name:44}{figures}   load {os.getloadavg()[0]:.1f}", flush=True)


def main():
    given = options(__doc__, against="", lineups="unsl-2021-t1,unsl-2021-t2", writings="47000")
    with workspace(given.dir) as folder:
        for writings in map(int, given.writings.split(",")):
            corpus = corpus_of(given.data, folder, writings)
            for lineup in given.lineups.split(","):
                file = static_screening(folder) if lineup == "screening-static" else lineup
                ours = train(Path(__file__).parents[1], corpus, file)
                show(f"{lineup}, {writings:,} writings", ours)
                if given.against:
                    theirs = train(Path(given.against).resolve(), corpus, file)
                    show("  the other checkout", theirs)
                    speed, memory = theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes
                    print(f"  {speed:.1f} times as fast, in {memory:.0%} of the memory", flush=True)


if __name__ == "__main__":
    main()
