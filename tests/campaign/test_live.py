"""Whole campaigns over HTTP, in this process."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import erisk_client as erisk
from erisk_client.campaign import live
from erisk_client.campaign.replay import replay
from erisk_client.campaign.timing_log import TimingLog
from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Comment, Thread, Writing
from erisk_client.errors import InputError, NeedsPersonError
from erisk_client.formats.threads import from_thread
from erisk_client.lab.practice.faults import Fault, Faults
from erisk_client.lab.protocols import Kind, Protocol
from erisk_client.report.timings import account
from erisk_client.store.snapshot import snapshot
from erisk_client.store.write import Writer
from tests.campaign.harness import (
    TOKEN,
    assert_time_adds_up,
    exported,
    filed,
    lab_for,
    query,
    rows,
    run_campaign,
    scripted,
)


@pytest.mark.parametrize("protocol", Protocol)
def test_a_live_campaign_files_what_a_replay_gives(corpus, models, expected, db, protocol, capsys):
    with lab_for(corpus, protocol=protocol, gzip=True) as (_, settings):
        assert run_campaign(models, settings, db) == (True, 4)
        assert filed(settings.server) == exported(db) == expected
        assert capsys.readouterr().err.count(" subjects wrote") == 4
        assert run_campaign(models, settings, db) == (True, 4)
    assert {row["decision"] for row in rows(expected)} == {"0", "1"}
    assert query(db, "SELECT DISTINCT status FROM deliveries") == [("delivered",)]
    assert query(db, "SELECT round, run FROM attempts")[:4] == [
        (0, None),
        (0, 0),
        (0, 1),
        (1, None),
    ]
    assert query(db, "SELECT count(*), sum(outcome = 'ok') FROM attempts") == [(19, 19)]
    stages = {stage for (stage,) in query(db, "SELECT stage FROM timings")}
    assert stages == {
        "startup",
        "preprocess",
        "features",
        "predict",
        "store",
        "network",
        "timeouts",
        "other",
    }
    assert_time_adds_up(db)


@pytest.mark.parametrize(
    ("kind", "parallel"), [*((kind, False) for kind in Kind), ("reject", True), ("overwrite", True)]
)
def test_faults_change_no_answer(corpus, models, expected, db, kind, parallel):
    faults = Faults(0.5, seed=3, stall=0.02, one_doubt=kind == "append")
    with lab_for(corpus, kind=kind, faults=faults) as (_, settings):
        run_campaign(models, replace(settings, parallel_posts=parallel), db)
        assert filed(settings.server) == expected
    [(paused,)] = query(db, "SELECT sum(pause) FROM attempts")
    assert faults.injected.total() > 5
    assert query(db, "SELECT sum(seconds) FROM timings WHERE stage = 'timeouts'")[0][0] > paused
    assert_time_adds_up(db)


def test_parallel_posts_overlap_and_are_timed_once(corpus, models, db):
    with lab_for(corpus, delay=0.1) as (_, settings):
        run_campaign(models, replace(settings, parallel_posts=True), db, max_rounds=1)
    first, second = query(db, "SELECT started, started + seconds FROM attempts WHERE run >= 0")
    assert max(first[0], second[0]) < min(first[1], second[1])
    assert_time_adds_up(db)


def test_a_pause_counts_only_as_far_as_it_went(corpus, models, db):
    with lab_for(corpus) as (_, settings):
        run_campaign(models, settings, db, max_rounds=1)
    with closing(sqlite3.connect(db)) as raw:
        raw.executescript("UPDATE attempts SET outcome = 'http 429', pause = 600 WHERE run = 1")
    with snapshot(db) as campaign:
        spent = account(campaign)
    assert 0 < spent["by_cause"][0]["paused"] < spent["by_run"][1]["sending"] < spent["wall"]


def test_a_long_wait_is_on_disk_and_charged_to_how_it_ends(corpus, models, db, monkeypatch):
    monkeypatch.setattr(live, "HEARTBEAT_SECONDS", 0.02)
    faults = scripted((0, None, Fault("stall")), stall=0.8)
    beat, open_slices = TimingLog.beat, []

    def beat_and_look(timing_log):
        beat(timing_log)
        open_slices.extend(query(db, "SELECT stage FROM timings WHERE round IS NULL"))

    monkeypatch.setattr(TimingLog, "beat", beat_and_look)
    with lab_for(corpus, faults=faults) as (_, settings):
        run_campaign(models, replace(settings, timeout=0.5), db, max_rounds=1)
    assert ("network",) in open_slices
    assert query(db, "SELECT outcome FROM attempts")[0] == ("timeout",)
    assert query(db, "SELECT sum(seconds) FROM timings WHERE stage = 'timeouts'")[0][0] > 0.49
    assert_time_adds_up(db)


def test_subjects_may_come_late_skip_rounds_repeat_and_write_anything(models, db, monkeypatch):
    script = [
        [Writing("b", "\0\u202e" + "x" * 300_000), Writing('a,\n"', "", "🙂")],
        [Writing("late", "Hello"), Writing("b", "Once"), Writing("b", "Twice")],
        [Writing('a,\n"', "Back again")],
        [],
    ]
    with lab_for(Corpus({"a": [Writing("a")] * 3})) as (lab, settings):
        monkeypatch.setattr(Corpus, "round", lambda self, number: script[number])
        sheet = lab.sheet(TOKEN, runs=2)
        sheet._arrays = lambda entries: {entry.nick: entry.score for entry in entries}
        run_campaign(models, settings, db, max_rounds=1)
        assert run_campaign(models, settings, db).finished
    for first, second, third in sheet.answers:
        assert [len(first), len(second), len(third)] == [2, 3, 3]
        assert first['a,\n"'] == second['a,\n"']
        assert second["late"] == third["late"]


def test_others_words_in_a_thread_change_no_answer(corpus, models, expected, db):
    def in_thread(writing):
        comments = (
            Comment("c1", "other", "", "I cannot sleep and feel hopeless.", "t"),
            Comment("c2", writing.subject, "", f"{writing.title}\n{writing.text}", "c1"),
        )
        return from_thread(writing.subject, Thread("t", "other", "", "Bets", "Lost.", comments))

    threads = Corpus({s: list(map(in_thread, h)) for s, h in corpus.histories.items()})
    with lab_for(threads, protocol="discussions") as (_, settings):
        with pytest.raises(NeedsPersonError, match="--protocol discussions"):
            run_campaign(models, replace(settings, protocol="writings"), db)
        run_campaign(models, settings, db)
        assert filed(settings.server) == expected


def test_another_campaign_is_refused_before_anything_is_sent(corpus, models, retrained, db):
    with lab_for(corpus, token=TOKEN) as (_, settings):
        # A slip at the first launch binds the database to nothing.
        with pytest.raises(NeedsPersonError, match=r"401.*ERISK_TOKEN"):
            run_campaign(retrained, replace(settings, token="mistyped"), db)
        [(state, reason)] = query(db, "SELECT state, reason FROM launches")
        assert (state, "401" in reason) == ("stopped", True)
        assert run_campaign(models, settings, db, max_rounds=2) == (False, 2)
        before = db.read_bytes()
        for difference, changes in {
            "another token": {"token": TOKEN[:-1]},
            "another server": {"server": settings.server + "2"},
            "--protocol writings": {"protocol": "discussions"},
        }.items():
            with pytest.raises(InputError, match=difference):
                run_campaign(models, replace(settings, **changes), db)
        with pytest.raises(InputError, match=r"other models.*erisk rebuild"):
            run_campaign(retrained, settings, db)
        with pytest.raises(InputError, match="ran against"):
            replay(corpus, models, db)
        assert db.read_bytes() == before
        with pytest.raises(NeedsPersonError, match="at round 2, but this database holds no round"):
            run_campaign(models, settings, db.with_name("fresh.db"))
    assert TOKEN[:12].encode() not in before


def test_a_replay_resumes_and_knows_its_corpus(corpus, models, expected, db):
    assert replay(corpus, models, db, max_rounds=3) == (False, 3)
    with pytest.raises(InputError, match="another corpus"):
        replay(corpus.subset(corpus.subjects[1:]), models, db)
    assert replay(corpus.subset(reversed(corpus.subjects)), models, db, name="moved") == (True, 4)
    assert exported(db) == expected
    assert query(db, "SELECT state FROM launches") == [("paused",), ("finished",)]
    assert_time_adds_up(db)


def test_ctrl_c_inside_a_commit_leaves_no_half_round(corpus, models, expected, db, monkeypatch):
    put = Writer.put

    def interrupted(writer, table, rows):
        put(writer, table, rows)
        if table.name == "answers" and rows[0][0] == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Writer, "put", interrupted)
        replay(corpus, models, db)
    assert query(db, "SELECT max(number), state FROM rounds, launches") == [(1, "stopped")]
    replay(corpus, models, db)
    assert exported(db) == expected


FRAGILE = """
import os
import numpy as np

def score(texts):
    if os.environ.get("BREAK_SCORER") and len(texts) > 3:  # Not on the invented writings.
        raise KeyError(texts[0])
    return np.array([len(text) / 1000 for text in texts])
"""


def test_a_failing_scorer_stops_before_the_commit_and_no_post_is_logged(
    corpus, synthetic, db, tmp_path, monkeypatch
):
    (tmp_path / "team.py").write_text(FRAGILE)
    lineup = {
        "scorers": {"length": {"kind": f"{tmp_path / 'team.py'}:score"}},
        "runs": [{"scorer": "length", "policy": {"kind": "threshold", "threshold": 0.1}}],
    }
    models = erisk.train(synthetic / "train.jsonl", tmp_path / "m", lineup=lineup, allow_code=True)
    replay(corpus, models, tmp_path / "replay.db")
    with lab_for(corpus) as (_, settings):
        run_campaign(models, settings, db, max_rounds=1)
        with monkeypatch.context() as patch, pytest.raises(NeedsPersonError) as caught:
            patch.setenv("BREAK_SCORER", "1")
            run_campaign(models, settings, db)
        assert query(db, "SELECT number FROM rounds") == [(0,)]
        run_campaign(models, settings, db)
        assert filed(settings.server) == exported(tmp_path / "replay.db")
    told = f"{caught.value} {query(db, 'SELECT reason FROM launches')}"
    assert "KeyError" in told and "team.py" in told
    assert not any(writing.text[:20] in told for writing in corpus.round(1) if writing.text)
