"""The commands as real processes: killed, signalled, doubled and out of disk."""

import itertools
import json
import os
import re
import resource
import runpy
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from erisk_client.campaign.replay import replay
from erisk_client.corpus.read import read_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.lab.practice.faults import Fault, Faults
from erisk_client.lab.practice.hosting import serving
from erisk_client.lab.practice.server import PracticeLab
from erisk_client.lab.settings import Settings
from erisk_client.lineup.models import Models
from erisk_client.store.lock import is_running
from tests.campaign.harness import assert_time_adds_up, exported, filed, query, run_campaign, until
from tests.processes import TOKEN, Command

DYING = partial(runpy.run_path, str(Path(__file__).with_name("dying.py")))


@pytest.fixture
def run(tmp_path, quick_models, db):
    def start(base, *more, db=db, **how):
        arguments = ["run", "--models", quick_models, "--server", base, "--db", db, *more]
        return Command(tmp_path, *arguments, **how)

    return start


def test_a_kill_at_any_step_and_again_in_recovery_changes_nothing(run, corpus, models, tmp_path):
    """Each step of a launch that answers the last round gets a campaign of its own."""
    two_rounds = Corpus({subject: history[:2] for subject, history in corpus.histories.items()})
    replay(two_rounds, models, tmp_path / "replay.db")
    expected, lab = exported(tmp_path / "replay.db"), PracticeLab(two_rounds, runs=2)

    def kill_and_resume(step, kind):
        """The statuses that the kill left, or None if the launch has no such step."""
        token, db, lab.kind = f"{kind}{step}", tmp_path / f"{kind}{step}.db", kind
        settings = Settings(base, token, retry_wait=0.01, settle=0.02)
        dying = partial(run, base, db=db, prepare=DYING, ERISK_TOKEN=token, ERISK_SETTLE="0.02")
        run_campaign(models, settings, db, max_rounds=1)
        if (code := dying(DIE_AT=str(step)).wait()) == 0:
            return None
        assert code == -signal.SIGKILL
        assert not is_running(db)
        statuses = tuple(s for (s,) in query(db, "SELECT status FROM deliveries WHERE round"))
        # A second doubt in a round is beyond the rule's limit on an append server.
        if "in doubt" in statuses and (kind != "append" or "new" not in statuses):
            dying(DIE_AT=str(5 + step % 4 * 2)).wait()
        assert run_campaign(models, settings, db).finished
        assert filed(base, token) == exported(db) == expected, (step, kind)
        assert_time_adds_up(db)
        return statuses

    left = set()
    with serving(lab) as base:
        for step in itertools.count(1):
            if (statuses := kill_and_resume(step, "append")) is None:
                break
            left.add(statuses)
            if "in doubt" in statuses:  # Only then can an answer be sent twice.
                assert kill_and_resume(step, "reject") and kill_and_resume(step, "overwrite")
    # Run 0 goes last in the first round after the one in which a launch began with it.
    assert {(), ("new", "new"), ("new", "in doubt"), ("in doubt", "delivered")} < left


def test_all_three_families_resume_in_new_processes_with_the_same_bits(
    family_models, synthetic, tmp_path, db
):
    """As a user would: fresh interpreters, other hash seeds, and a moved model folder."""
    test = synthetic / "test.jsonl"
    replay(read_corpus([test]), Models.load(family_models), tmp_path / "replay.db")
    server = Command(tmp_path, "serve", test, "--port", 0, "--kind", "append")
    base = until(lambda: re.search(r"^(http\S+)\n", server.output, re.MULTILINE))[1]
    (tmp_path / "team.env").write_text(f"ERISK_TOKEN={TOKEN}\nERISK_SERVER={base}\nERISK_DB={db}")
    moved = shutil.copytree(family_models, tmp_path / "moved")
    for seed, (more, last_line) in enumerate(
        [([family_models, "--max-rounds", "5"], "paused"), ([moved], "finished")], 1
    ):
        done = subprocess.run(
            [sys.executable, "-m", "erisk_client", "run", "--env-file=team.env", "--models", *more],
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": str(seed)},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        assert last_line in done.stderr.splitlines()[-1]
    assert filed(base) == exported(db) == exported(tmp_path / "replay.db")
    server.process.terminate()
    assert server.wait() == 0
    assert TOKEN not in server.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_post_in_flight_finish(run, corpus, expected, db, number):
    faults, lab = Faults(), PracticeLab(corpus, runs=2)

    def signal_at_the_first_post(round_, run_):
        if run_ == 0 and lab.faults is faults:
            lab.faults, lab.delay = Faults(), 0.2
            os.kill(client.process.pid, number)

    faults.draw, lab.faults = signal_at_the_first_post, faults
    with serving(lab) as base:
        client = run(base)
        assert client.wait() == 128 + number
        assert f"stopped by {number.name}" in client.output
        assert query(db, "SELECT status FROM deliveries") == [("delivered",), ("new",)]
        assert query(db, "SELECT outcome FROM attempts WHERE run = 0") == [("ok",)]
        assert query(db, "SELECT state FROM launches") == [("stopped",)]
        lab.delay = 0
        assert run(base).wait() == 0
        assert filed(base) == expected


def test_a_waiting_client_says_why_keeps_others_out_and_outlasts_the_outage(
    run, corpus, expected, db
):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        base = f"http://127.0.0.1:{port}/challenge-service"
        first = run(base, "--log-format", "json", ERISK_RETRY_MAX_WAIT="0.1")
        until(lambda: first.output.count('"retry"') > 1)
        [(state, reason, due)] = query(db, "SELECT state, reason, due - seen FROM launches")
        assert (state, "no connection" in reason, due <= 0.1) == ("waiting", True, True)
        second = run(base)
        impatient = run(base, "--patience", 0.05, "--log-format=json", db=db.with_name("2.db"))
        assert (second.wait(), impatient.wait(), is_running(db)) == (75, 75, True)
        assert "another client" in second.output
        assert json.loads(impatient.output.splitlines()[-1])["exit_code"] == 75
    with serving(PracticeLab(corpus, runs=2), port):
        assert first.wait() == 0
        assert filed(base) == expected
    events = [json.loads(line)["event"] for line in first.output.splitlines()]
    assert [event for event in events if event != "retry"][-5:] == ["round"] * 4 + ["finished"]


def test_a_post_that_outlives_its_killed_client_is_not_sent_again(run, corpus, expected):
    lab = PracticeLab(corpus, runs=2, kind="append")

    def kill_at_the_last_post(number, run_):
        lab.delay = 0
        if run_ is not None:
            posts.append((number, run_))
        if posts == [(0, 0), (0, 1)] and run_ == 1:
            lab.delay = 2
            client.process.kill()

    posts, lab.faults.draw = [], kill_at_the_last_post
    with serving(lab) as base:
        client = run(base)
        assert client.wait() == -signal.SIGKILL
        assert run(base, "--settle", 30, "--retry-max-wait", 0.1).wait() == 0
        assert posts.count((0, 1)) == 1
        assert filed(base) == expected


def test_max_time_ends_a_launch_as_try_again_and_the_next_goes_on(run, corpus, expected, db):
    lab = PracticeLab(corpus, kind="append", delay=0.4)
    with serving(lab) as base:
        client = run(base, "--max-time", 1)
        assert client.wait() == 75
        assert "--max-time was reached" in client.output
        assert query(db, "SELECT outcome FROM attempts WHERE run >= 0 AND outcome != 'ok'") == []
        lab.delay = 0
        assert run(base).wait() == 0
        assert filed(base) == expected


def log_to_a_full_disk():
    os.dup2(os.open("/dev/full", os.O_WRONLY), 2)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_log_on_a_full_disk_changes_no_exit_code(run, corpus):
    with serving(PracticeLab(corpus, delay=0.4)) as base:
        assert run(base, "--max-time", 0.1, prepare=log_to_a_full_disk).wait() == 75
    # Unlike a fork, a whole interpreter flushes its streams as it ends.
    command = [sys.executable, "-m", "erisk_client", "run", "--max-time", "0"]
    with Path("/dev/full").open("w") as full:
        assert subprocess.run(command, stderr=full).returncode == 2


def test_sigterm_ends_the_wait_for_a_database_that_another_program_has_locked(run, corpus, db):
    with serving(PracticeLab(corpus, delay=0.2)) as base:
        client = run(base)
        until(lambda: "round 0" in client.output)
        with closing(sqlite3.connect(db, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            time.sleep(0.5)
            client.process.terminate()
            assert client.wait(20) in (75, 143)


def test_a_resumed_campaign_keeps_its_protocol(run, corpus, expected):
    with serving(PracticeLab(corpus, protocol="writings")) as base:
        new = run(base)
        assert (new.wait(), "--protocol writings" in new.output) == (78, True)
        assert run(base, "--protocol", "writings", "--max-rounds", 1).wait() == 0
        assert run(base).wait() == 0
        assert filed(base) == expected


def test_a_full_disk_stops_with_nothing_lost(run, corpus, expected, db):
    with serving(PracticeLab(corpus, runs=2, kind="append")) as base:
        for limit in (100_000, 2_000_000, 3_000_000):
            full = run(
                base, prepare=partial(resource.setrlimit, resource.RLIMIT_FSIZE, [limit] * 2)
            )
            assert full.wait() == 78
            assert "disk is full" in full.output
        assert 1 < len(filed(base).splitlines()) < len(expected.splitlines())
        assert run(base).wait() == 0
        assert filed(base) == expected


def test_a_refused_token_needs_a_person_and_is_in_no_file(run, corpus, tmp_path):
    faults = Faults()
    faults.draw = lambda number, run_: Fault(403) if number == 1 else None
    with serving(PracticeLab(corpus, runs=2, faults=faults)) as base:
        client = run(base)
        assert client.wait() == 78
    assert "http 403" in client.output.splitlines()[-1]
    for path in tmp_path.iterdir():
        assert TOKEN[:12].encode() not in path.read_bytes()
