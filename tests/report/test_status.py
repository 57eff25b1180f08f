import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import msgspec
import pytest

from erisk_client.store import schema
from erisk_client.store.schema import Hardware, LaunchDetails
from erisk_client.store.write import Writer, open_writing


@contextmanager
def launched(db, state, reason="", quiet=0, due=None):
    """Holds the campaign as a live client does."""
    with open_writing(db) as connection:
        seen = time.time() - quiet
        Writer(connection, db).put(schema.launches, [(3, seen, seen, state, reason, due)])
        connection.commit()
        yield connection


def test_a_finished_campaign(cli, db):
    status = cli("status", "--db", db, "--json").json
    expected = {"state": "finished", "round": 2, "subjects": 4, "active": 2, "writings": 8}
    # The minute of downtime before round 1 is no part of the pace.
    expected |= {"in_doubt": 0, "seconds_per_round": 4, "writings_per_second": 0.5}
    assert {key: status[key] for key in expected} == expected
    assert [run["alerts"] for run in status["runs"]] == [2, 1]
    assert "2 active of 4" in cli("status", "--db", db).out


def test_waiting_then_killed(cli, db):
    with launched(db, "waiting", "http 503", due=time.time() + 90) as connection:
        Writer(connection, db).put(schema.deliveries, [(2, 0, "in doubt"), (2, 1, "new")])
        connection.commit()
        status = cli("status", "--db", db, "--json").json
        assert (status["state"], status["in_doubt"], status["unsent"]) == ("waiting", 1, 1)
        assert 30 < status["retry_in"] <= 90
        assert "waiting to retry in" in cli("status", "--db", db).out
        assert cli("status", "--db", db, "--check").code == 0
    assert cli("status", "--db", db, "--json").json["state"] == "stopped"
    assert "killed" in cli("status", "--db", db, "--check").error


def test_the_probe_tells_a_hang_from_a_long_pause(cli, db, monkeypatch):
    monkeypatch.setenv("ERISK_DB", str(db))
    assert cli("status", "--check").code == 0
    with launched(db, "running", quiet=2000):
        assert cli("status", "--check").code == 1
        assert cli("status", "--check", "--max-quiet", 3000).code == 0
    with launched(db, "waiting", quiet=2000, due=time.time() + 5):
        assert cli("status", "--check").code == 0


def test_the_probe_fails_when_a_scorer_hangs_though_the_heartbeat_goes_on(cli, db):
    def scoring(connection, idle):
        progress = ("round 3, judge, 20 of 44", time.time() - idle)
        details = msgspec.to_builtins(LaunchDetails(Hardware("", 1, 1, ""), {}, 1, *progress))
        Writer(connection, db).put(schema.launch_details, [(3, json.dumps(details))])
        connection.commit()

    with launched(db, "running") as connection:
        scoring(connection, idle=60)
        assert "running: round 3, judge, 20 of 44" in cli("status", "--db", db).out
        assert cli("status", "--db", db, "--check").code == 0
        scoring(connection, idle=2000)
        assert "20 of 44, but with no progress" in cli("status", "--db", db, "--check").error


def test_the_probe_exits_with_one_for_any_failure(cli, empty_db, tmp_path):
    assert cli("status", "--db", empty_db, "--check").code == 1
    assert cli("status", "--db", tmp_path / "none.db", "--check").code == 1


@pytest.mark.parametrize(
    "damage",
    ["launches SET seen = 'x'", "rounds SET committed = x'00'", "campaign SET models = x'ff'"],
)
def test_a_value_of_the_wrong_type_is_called_damage(cli, db, damage):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(f"UPDATE {damage}")
    assert "is damaged" in cli("status", "--db", db).error


@pytest.mark.parametrize("runs", ["[{", "[{}]"])
def test_damage_to_the_former_models_is_called_damage(cli, db, runs):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("INSERT INTO former_models VALUES (0, 'f', 'old', ?)", [runs])
    assert "is damaged" in cli("status", "--db", db).error


def test_no_rounds_yet(cli, empty_db):
    shown = cli("status", "--db", empty_db).out
    assert "stopped: http 403" in shown
    assert "none yet" in shown


def test_watch_follows_a_campaign_to_its_end(db):
    command = [sys.executable, "-m", "erisk_client", "status", "--watch", "--interval", "0.05"]
    with launched(db, "running") as connection:
        watcher = subprocess.Popen([*command, "--db", db], stdout=subprocess.PIPE, text=True)
        try:
            assert watcher.stdout.readline().startswith("running; round 2, 2 active, alerts 2 1")
            connection.execute(schema.launches.update().values(state="finished"))
            connection.commit()
            (last,) = watcher.communicate(timeout=60)[0].splitlines()
        finally:
            watcher.kill()
    assert last.startswith("finished")
    assert watcher.returncode == 0


@pytest.mark.parametrize("command", ["status", "timings", "export", "evaluate", "explain"])
def test_readers_see_only_commits_and_write_nothing(cli, db, labels, command):
    extra = {"evaluate": ["--labels", labels], "explain": ["ash"]}.get(command, [])
    before = db.read_bytes()
    assert cli(command, "--db", db, *extra).code == 0
    assert db.read_bytes() == before
    with launched(db, "running") as connection:
        connection.exec_driver_sql("BEGIN")
        connection.execute(schema.subjects.update().values(name=schema.subjects.c.name + "-draft"))
        result = cli(command, "--db", db, *extra)
    assert result.code == 0
    assert "-draft" not in result.out

    missing = db.with_name("missing.db")
    assert "missing.db" in cli(command, "--db", missing, *extra).error
    assert not missing.exists()
    assert "not a campaign" in cli(command, "--db", labels, *extra).error
