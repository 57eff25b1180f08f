import csv
from typing import get_args

import pytest

from erisk_client.cli.reports import TimingTable
from erisk_client.store import schema
from tests.report.campaigns import LAUNCHES, add_rows, write_campaign


@pytest.fixture
def time(cli, db):
    return cli("timings", "--db", db, "--json").json


def test_stages_add_up_to_the_wall_time(time):
    assert time["stages"] == {
        **{"startup": 2, "preprocess": 1, "features": 6, "predict": 2},
        **{"store": 1, "network": 5, "timeouts": 12, "other": 1},
    }
    assert (time["wall"], time["unaccounted"], time["downtime"]) == (30, 0, 60)
    features = {"stage": "features", "seconds": 6, "share": 0.2, "median": 2, "p95": 3.8, "max": 4}
    assert time["by_stage"][2] == pytest.approx(features)


def test_seconds_per_writing_and_run(time):
    assert time["seconds_per_writing_and_run"] == 30 / 3 / 2
    assert time["seconds_per_writing_and_run_with_downtime"] == 90 / 3 / 2


def test_shared_work_is_counted_once(time):
    assert time["by_part"][0]["runs"] == [0, 1]
    costs = [(run["own"], run["shared"], run["sending"], run["seconds"]) for run in time["by_run"]]
    assert costs == [(1, 3, 2, 6), (1, 3, 7, 11)]


def test_slowest_rounds_causes_and_launches(time):
    assert [(r["round"], r["seconds"]) for r in time["slowest_rounds"]] == [(1, 15), (0, 9), (2, 4)]
    causes = [(c["cause"], c["gets"], c["posts"], c["seconds"]) for c in time["by_cause"]]
    assert causes == [("timeout", 1, 1, 11), ("http 503", 1, 0, 1)]
    launches = [(x["state"], x["first_round"], x["last_round"]) for x in time["by_launch"]]
    assert launches == [("killed", 0, 0), ("finished", 1, 2)]


def test_time_after_the_end_is_no_downtime(cli, tmp_path):
    db = write_campaign(
        tmp_path / "c.db", launches=[*LAUNCHES, (3, 5000, 5003, "finished", "", None)]
    )
    assert cli("timings", "--db", db, "--json").json["downtime"] == 60
    assert "unaccounted" in cli("timings", "--db", db).out


@pytest.mark.parametrize(
    ("rounds", "wall", "down"), [("1", 15, 0), ("1-", 19, 0), ("-1", 24, 60), ("0-2", 28, 60)]
)
def test_a_range_of_rounds(cli, db, rounds, wall, down):
    time = cli("timings", "--db", db, f"--rounds={rounds}", "--json").json
    assert (time["wall"], time["downtime"]) == (wall, down)


@pytest.mark.parametrize(
    ("rounds", "cause"), [("2-1", "rising"), ("x", "such as"), ("9-", "0 to 2")]
)
def test_a_wrong_range(cli, db, rounds, cause):
    assert cause in cli("timings", "--db", db, "--rounds", rounds).error


def test_the_summary_names_the_largest_stage(cli, db):
    assert "timeouts, at 40.0%" in cli("timings", "--db", db).out


def test_csv_holds_plain_seconds(cli, db):
    def total(*options):
        lines = cli("timings", "--db", db, "--format", "csv", *options).out.splitlines()
        return sum(float(row["seconds"]) for row in csv.DictReader(lines))

    assert total() == 30
    totals = {"stage": 30, "run": 17, "feature": 8, "round": 28, "cause": 12, "launch": 30}
    assert {by: total("--by", by) for by in totals} == totals


def test_every_resend_and_stale_answer_is_listed(cli, tmp_path):
    incidents = [(1, 0, "resend")] * 30 + [(None, None, "unreadable"), (2, 0, "stale")]
    db = write_campaign(tmp_path / "c.db", incidents=incidents)
    text = cli("timings", "--db", db).out
    assert "Incidents: 1 answer found stale, 30 resends, 1 unreadable reply." in text
    assert text.count("Synthetic resend in round 1.") == 30
    (last,) = cli("timings", "--db", db, "--rounds", "2-", "--json").json["incidents"]
    assert (last["round"], last["run"], last["kind"]) == (2, 0, "stale")


def test_a_scorers_calls_tokens_and_waits(cli, db):
    counts = {"calls": 40, "prompt tokens": 9000, "reply tokens": 300, "cached": 5, "retries": 2}
    add_rows(db, schema.usage, *((1, "linear", *each) for each in counts.items()))
    add_rows(db, schema.usage, (2, "linear", "skipped", 7), (2, "linear", "refusals", 1))
    add_rows(db, schema.timings, (2, 1, "timeouts", "linear", 8))
    time = cli("timings", "--db", db, "--json").json
    (row,) = time["by_scorer"]
    assert row == {
        **{"scorer": "linear", "calls": 40, "prompt_tokens": 9000, "reply_tokens": 300},
        **{"cached": 5, "skipped": 7, "saved": 12, "retries": 2, "waited": 8},
        "other": {"refusals": 1},
    }
    assert [run["own"] for run in time["by_run"]] == [1 + 8, 1]
    text = cli("timings", "--db", db).out
    assert "linear made 40 calls and saved 12; it waited 8.00 s to try again." in text
    assert "refusals: 1" in text
    assert cli("timings", "--db", db, "--rounds", 2, "--json").json["by_scorer"][0]["calls"] == 0


def launch_details(processor, gpu, numpy, peak):
    return {
        "hardware": {"processor": processor, "cores": 4, "memory": 16 * 2**30, "gpu": gpu},
        "versions": {"Python": "3.12.1", "numpy": numpy},
        **{"peak_memory": peak * 2**20, "progress": "", "progressed": 0},
    }


def test_the_statement_for_a_paper(cli, tmp_path):
    db = write_campaign(
        tmp_path / "c.db", launches=[*LAUNCHES, (3, 1095, 1095, "stopped", "", None)]
    )
    unknown = cli("timings", "--db", db, "--json").json["statement"]
    assert unknown.endswith(
        "The hardware and software of 2 of 2 launches with rounds were not recorded."
    )
    add_rows(
        db,
        schema.launch_details,
        (1, launch_details("Acorn_1", "", "2.1", 700)),
        (2, launch_details("Acorn 2", "Pixel 9", "2.2", 500)),
        (3, launch_details("Login node", "", "2.3", 900)),  # It answered no round.
    )
    assert cli("timings", "--db", db, "--json").json["statement"] == (
        "Processing 8 writings in 3 rounds for 2 runs took 30.0 s, or 10.0 s a round, of which 57% "
        "went on requests and retries; the client was stopped for another 60.0 s. "
        "The client ran on 4 cores (Acorn_1) with 16.0 GiB of memory, using no GPU; and on "
        "4 cores (Acorn 2) with 16.0 GiB of memory, using a GPU (Pixel 9). "
        "It used at most 700 MiB of memory. "
        "The installed software was Python 3.12.1, numpy 2.1 then 2.2."
    )
    assert "Login node" in cli("timings", "--db", db, "--by", "hardware").out
    paragraph = cli("timings", "--db", db, "--format", "latex").out.splitlines()[-1]
    assert r"57\% went" in paragraph
    assert r"Acorn\_1" in paragraph


def test_no_rounds_yet(cli, empty_db):
    assert cli("timings", "--db", empty_db).out == "No time has been recorded yet.\n"
    assert cli("timings", "--db", empty_db, "--json").json["stages"]["network"] == 0
    assert all(
        cli("timings", "--db", empty_db, "--by", by).code == 0 for by in get_args(TimingTable)
    )
