"""Campaigns under kill -9 and network faults, against an undisturbed replay, bit for bit.

python -m benchmarks.soak [--kills 1000] [--faults 10000] [--seed 0]

All three model families, kinds of server and both protocols. On an append server a round gets
one doubt at most, which is the delivery rule's limit; on the others, any number. The seed fixes
the corpus, the faults and when each kill is aimed; where it lands is up to the scheduler.
"""

import argparse
import itertools
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from erisk_client.campaign.replay import replay
from erisk_client.demo.synthetic import synthetic_corpus
from erisk_client.errors import InputError
from erisk_client.lab.practice.faults import Faults
from erisk_client.lab.practice.hosting import serving
from erisk_client.lab.practice.server import PracticeLab
from erisk_client.lab.protocols import Kind, Protocol
from erisk_client.report.export import export
from erisk_client.store.connect import open_reading
from erisk_client.store.snapshot import snapshot
from erisk_client.training.train import train
from tests.processes import TOKEN, Command, preload

TIMEOUT = 1.5
STALL = 1.6
SETUPS = [
    *((kind, protocol, False) for protocol in Protocol for kind in Kind),
    (Kind.REJECT, Protocol.WRITINGS, True),
    (Kind.OVERWRITE, Protocol.DISCUSSIONS, True),
]


class CountingFaults(Faults):
    requests = 0

    def draw(self, number, run):
        self.requests += 1
        return super().draw(number, run)


def exported(db):
    with snapshot(db) as campaign:
        return b"".join(export(campaign)).splitlines()


def kill_somewhere(client, lab, chance):
    """Aim at start-up, or just after some request. False if the campaign ended first."""
    target = lab.faults.requests + chance.randrange(80)
    while client.process.is_alive():
        starting = target == lab.faults.requests
        while lab.faults.requests < target and client.process.is_alive():
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.5 if starting else 0.008))
        # Frozen first, so that the round cannot move while we decide.
        if not client.process.is_alive():
            break
        os.kill(client.process.pid, signal.SIGSTOP)
        if lab.faults.may_doubt(lab.sheet(TOKEN).number, client):
            client.process.kill()
            return client.wait() == -signal.SIGKILL
        os.kill(client.process.pid, signal.SIGCONT)
        target = lab.faults.requests + chance.randrange(1, 8)
    return False


def soak(seed, setup, corpus, models, expected, folder):
    kind, protocol, parallel = setup
    chance, tally, db = random.Random(seed), Counter(campaigns=1), folder / f"{seed}.db"
    faults = CountingFaults(0.25, seed, stall=STALL, one_doubt=kind is Kind.APPEND)
    lab = PracticeLab(corpus, len(models.runs), protocol, kind, faults)
    with ExitStack() as server:
        base = server.enter_context(serving(lab))
        command = ["run", "--models", models.folder, "--server", base, "--db", db]
        command += ["--protocol", protocol, "--timeout", TIMEOUT, "--retry-max-wait", 0.05]
        command += ["--parallel-posts"] * parallel
        while True:
            if outage := chance.random() < 0.1:
                server.close()
            client = Command(folder, *command)
            if outage:
                while "no connection" not in client.output and client.process.is_alive():
                    time.sleep(0.01)
                server.enter_context(serving(lab, urlsplit(base).port))
                tally["outages"] += 1
            if not kill_somewhere(client, lab, chance):
                break
            tally["kills"] += 1
            tally["kills that left a doubt"] += in_doubt(db)
        if client.wait() != 0:
            tally["manual steps"] += 1
            print(client.output, file=sys.stderr)
        filed = httpx.get(f"{base}/filed/{TOKEN}", trust_env=False).content.splitlines()
    tally["faults"] = faults.injected.total()
    with snapshot(db) as campaign:
        tally.update(f"told: {incident.kind}" for incident in campaign.incidents())
    tally["scores compared"] = len(expected) - 1
    for copy in (filed, exported(db)):
        tally["differing"] += sum(a != b for a, b in itertools.zip_longest(copy, expected))
    options = f"{kind}, {protocol}{', parallel posts' * parallel}"
    print(f"{options}: {dict(tally)}", file=sys.stderr)
    return tally


def in_doubt(db):
    try:
        with open_reading(db) as connection:
            query = "SELECT count(*) FROM deliveries WHERE status = 'in doubt'"
            return connection.exec_driver_sql(query).scalar() > 0
    except InputError:  # Killed before the campaign began.
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=70, help="of each campaign")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    started, total = time.monotonic(), Counter({"differing": 0, "manual steps": 0})
    preload("skops.io", "sklearn.calibration")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(SETUPS)) as pool:
        folder = Path(scratch)
        models = train(synthetic_corpus(60, 12, options.seed), folder / "models", lineup="demo")
        corpus = synthetic_corpus(40, options.rounds, options.seed + 1)
        replay(corpus, models, folder / "replay.db", log_format="none")
        shared = (corpus, models, exported(folder / "replay.db"), folder)
        seeds = itertools.count(1000 * options.seed)
        setups, running = itertools.cycle(SETUPS), set()
        while True:
            wanted = total["kills"] < options.kills or total["faults"] < options.faults
            while wanted and len(running) < len(SETUPS):
                running.add(pool.submit(soak, next(seeds), next(setups), *shared))
            if not running:
                break
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for job in done:
                total.update(job.result())
    for name, count in total.items():
        print(f"{name:26}{count:>10,}")
    print(f"{'seconds':26}{time.monotonic() - started:>10,.0f}")
    sys.exit(bool(total["differing"] or total["manual steps"]))


if __name__ == "__main__":
    main()
