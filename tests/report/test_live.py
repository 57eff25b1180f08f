"""The commands on a campaign that really ran over HTTP."""

import time

import pytest

from erisk_client import practice_server, run
from erisk_client.corpus.read import read_corpus
from erisk_client.lineup.models import Models


def test_a_resumed_campaigns_time_adds_up_to_a_stopwatch(cli, synthetic, quick_models, tmp_path):
    corpus, models = read_corpus([synthetic / "test.jsonl"]), Models.load(quick_models)
    db, stopwatch = tmp_path / "campaign.db", []
    with practice_server(corpus, runs=2) as base:
        for max_rounds, state in ((3, "paused"), (None, "finished")):
            started = time.time()
            settings = {"server": base, "token": "token", "log_format": "none"}
            run(models, db, max_rounds=max_rounds, started=started, **settings)
            stopwatch += [started, time.time()]
            assert cli("status", "--db", db, "--json").json["state"] == state
            assert cli("timings", "--db", db).code == 0

    spent = cli("timings", "--db", db, "--json").json
    assert sum(spent["stages"].values()) == pytest.approx(spent["wall"], rel=0.001)
    assert spent["wall"] <= stopwatch[1] - stopwatch[0] + stopwatch[3] - stopwatch[2]
    assert spent["wall"] + spent["downtime"] > stopwatch[2] - stopwatch[0]
    assert [launch["first_round"] for launch in spent["by_launch"]] == [0, 3]
    assert len(spent["by_part"]) >= 4
    assert all(part["runs"] for part in spent["by_part"])
    computing = sum(run["own"] + run["shared"] for run in spent["by_run"])
    assert computing == pytest.approx(sum(part["seconds"] for part in spent["by_part"]))
