"""Looking at a campaign from both ends: what the server filed, and what the database holds."""

import csv
import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import asdict
from urllib.request import ProxyHandler, build_opener

from erisk_client.campaign.live import run
from erisk_client.lab.practice.faults import Faults
from erisk_client.lab.practice.hosting import serving
from erisk_client.lab.practice.server import PracticeLab
from erisk_client.lab.settings import Settings
from erisk_client.report.export import export
from erisk_client.store.snapshot import snapshot
from tests.lab.delivery.world import once
from tests.processes import TOKEN

_opener = build_opener(ProxyHandler({}))


@contextmanager
def lab_for(corpus, **options):
    lab = PracticeLab(corpus, **options)
    with serving(lab) as base:
        protocol = lab.protocol or "writings"
        yield lab, Settings(base, TOKEN, protocol, retry_wait=0.002, retry_max_wait=0.02)


def run_campaign(models, settings, db, **options):
    return run(models, db, **asdict(settings), **options)


def scripted(*faults, stall=0.2):
    """The practice server's faults, as `once` takes them."""
    spoiler = Faults(rate=1, stall=stall)
    spoiler.draw = once(*faults)
    return spoiler


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def filed(base, token=TOKEN):
    with _opener.open(f"{base}/filed/{token}") as reply:
        return reply.read().decode()


def exported(db):
    with snapshot(db) as campaign:
        return b"".join(export(campaign)).decode()


def rows(text):
    return list(csv.DictReader(text.splitlines()))


def query(db, statement):
    with closing(sqlite3.connect(db)) as driver:
        return driver.execute(statement).fetchall()


def assert_time_adds_up(db):
    sums = "SELECT seen - started, (SELECT sum(seconds) FROM timings WHERE launch = id)"
    for lasted, sliced in query(db, f"{sums} FROM launches"):
        assert abs(lasted - sliced) < 0.001
    assert query(db, "SELECT min(seconds) FROM timings")[0][0] >= 0
