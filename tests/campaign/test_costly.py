"""Costly work is done once, whatever happens to the campaign."""

import json
import os
import signal
import stat
import time
from pathlib import Path

import pytest

from erisk_client.campaign.rebuild import rebuild
from erisk_client.campaign.replay import replay
from erisk_client.corpus.write import write_corpus
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import read_lineup
from erisk_client.report.status import read_status, trouble
from erisk_client.store.snapshot import snapshot
from tests.campaign.harness import exported, query, rows, until
from tests.processes import Command
from tests.store.campaigns import zero_half

CODE = Path(__file__).with_name("costly.py")
PLAIN = {"kind": "threshold", "threshold": 0.9}
REMEMBERING = {"kind": "history", "threshold": 0.3, "m": 2, "n": 3}


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """calls(): the judge's calls since it was last asked."""
    path = tmp_path / "calls"
    monkeypatch.setenv("CALLS", str(path))
    monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "cache"))

    def since_last_time():
        made = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return made

    return since_last_time


@pytest.fixture
def save(tmp_path):
    def saved(name, judge="Judge", judge_policy=PLAIN, cheap_policy=PLAIN, **cheap):
        lineup = {
            "scorers": {
                "judge": {"kind": f"{CODE}:{judge}"},
                "cheap": {"kind": f"{CODE}:length", **cheap},
            },
            "runs": [
                {"scorer": "judge", "policy": judge_policy},
                {"scorer": "cheap", "policy": cheap_policy},
            ],
        }
        return Models.save(read_lineup(lineup, allow_code=True), tmp_path / name)

    return saved


def writings_in(corpus):
    return sum(map(len, corpus.histories.values()))


def test_history_memory_and_silent_subjects_state_survive_every_pause(corpus, save, db, tmp_path):
    models = save("models", cheap_policy={"kind": f"{CODE}:Silence"})
    replay(corpus, models, tmp_path / "unbroken.db")
    for _ in range(corpus.rounds):
        replay(corpus, models, db, max_rounds=1)
    assert exported(db) == exported(tmp_path / "unbroken.db")
    assert {row["decision"] for row in rows(exported(db)) if row["run"] == "1"} == {"0", "1"}
    with snapshot(db) as campaign:
        assert campaign.usage() == {"judge": {"calls": writings_in(corpus)}}


@pytest.mark.parametrize("signal_", [signal.SIGKILL, signal.SIGTERM])
def test_a_stop_repeats_only_the_call_in_flight(corpus, save, calls, db, tmp_path, signal_):
    models, subjects = save("models"), len(corpus.subjects)
    write_corpus(corpus, tmp_path / "corpus.jsonl")
    command = ["replay", tmp_path / "corpus.jsonl", "--models", models.folder, "--db", db]
    hung = Command(
        tmp_path, *command, "--allow-code", CALLS=os.environ["CALLS"], HANG_AT=str(subjects + 4)
    )
    progress = f"round 1, judge, 3 of {subjects}"
    until(lambda: db.with_name("campaign.db.round").exists())
    until(lambda: progress in str(query(db, "SELECT details FROM launch_details")))
    with snapshot(db) as campaign:
        assert campaign.rounds[0].committed < campaign.details[1].progressed < time.time() - 0.5
    assert stat.S_IMODE(db.with_name("campaign.db.round").stat().st_mode) == 0o600
    os.kill(hung.process.pid, signal_)
    assert hung.wait(20) in (-signal.SIGKILL, 128 + signal.SIGTERM)

    replay(corpus, models, db)
    assert len(calls()) == writings_in(corpus) + 1
    assert not db.with_name("campaign.db.round").exists()
    replay(corpus, models, tmp_path / "unbroken.db")
    assert exported(db) == exported(tmp_path / "unbroken.db")


def test_a_scorer_that_retries_is_waiting_and_a_stop_keeps_that_time(corpus, save, db, tmp_path):
    models = save("models", judge="Failing")
    write_corpus(corpus, tmp_path / "corpus.jsonl")
    replay(corpus, models, db, max_rounds=0)
    command = ["replay", tmp_path / "corpus.jsonl", "--models", models.folder, "--db", db]
    waiting = Command(tmp_path, *command, "--allow-code")
    try:
        until(lambda: "TryAgain" in str(query(db, "SELECT details FROM launch_details")))
        status = read_status(db)
    finally:
        os.kill(waiting.process.pid, signal.SIGTERM)
    assert status["state"] == "waiting"
    assert status["reason"].startswith("judge: TryAgainError at costly.py")
    assert 50 < status["retry_in"] < 100
    assert trouble(status, max_quiet=60) is None
    assert trouble(status, max_quiet=0.5)

    assert waiting.wait(20) == 128 + signal.SIGTERM
    seconds = dict(query(db, "SELECT stage, sum(seconds) FROM timings GROUP BY stage"))
    assert seconds["predict"] < seconds["timeouts"] < 50
    with snapshot(db) as campaign:
        assert campaign.usage() == {"judge": {"retries": 1}}


@pytest.mark.parametrize(
    ("change", "computed"),
    [
        ({"cheap_policy": {"kind": "threshold", "threshold": 0.95}}, "nothing"),
        ({"judge_policy": REMEMBERING}, "run 0"),
        ({"pool": "max"}, "cheap, run 1"),
    ],
)
def test_a_rebuild_calls_no_unchanged_model(
    corpus, save, calls, db, tmp_path, capsys, change, computed
):
    old, new = save("old"), save("new", **change)
    replay(corpus, old, db, max_rounds=3)
    calls()
    rebuild(db, new)
    assert f"To compute: {computed}\n" in capsys.readouterr().err
    assert calls() == []
    replay(corpus, new, db)
    replay(corpus, new, tmp_path / "new.db")
    for table in ("state", "memories", "scores"):
        everything = f"SELECT * FROM {table} ORDER BY 1, 2"
        assert query(db, everything) == query(tmp_path / "new.db", everything)


def test_remote_replies_are_paid_for_once_by_all_campaigns_and_rebuilds(
    corpus, save, calls, db, tmp_path
):
    models = save("models", judge="Remote")
    replay(corpus, models, db)
    assert len(calls()) == writings_in(corpus)
    replay(corpus, models, tmp_path / "again.db")
    rebuild(db, models, everything=True)
    assert calls() == []
    assert exported(db) == exported(tmp_path / "again.db")
    (kept,) = (tmp_path / "cache" / "replies").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (kept, kept.parent)] == [0o600, 0o700]


def test_a_damaged_memory_is_named_and_rebuilt(corpus, save, db):
    models = save("models")
    replay(corpus, models, db, max_rounds=2)
    before = query(db, "SELECT * FROM memories ORDER BY subject")
    zero_half(db, "memories", "memory", "subject = 2")
    with pytest.raises(Exception, match="'judge' kept of subject number 2"):
        replay(corpus, models, db)
    rebuild(db, models)
    assert query(db, "SELECT * FROM memories ORDER BY subject") == before
    assert json.loads(before[2][2])["notes"]
