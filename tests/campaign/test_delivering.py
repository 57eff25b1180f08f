"""The delivery rule over real HTTP and SQLite, and what a team is told of it."""

import json
import time
from dataclasses import replace

import pytest

from erisk_client.campaign.timing_log import TimingLog
from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError, NeedsPersonError, TryAgainError
from erisk_client.lab import wire
from erisk_client.lab.practice.faults import Fault
from erisk_client.lab.practice.hosting import serving
from erisk_client.lab.protocols import Kind
from erisk_client.report.status import read_status, status_text
from erisk_client.store.backup import back_up
from tests.campaign.harness import (
    TOKEN,
    exported,
    filed,
    lab_for,
    query,
    rows,
    run_campaign,
    scripted,
)


def incidents(db):
    return [(each["kind"], each["round"], each["run"]) for each in read_status(db)["incidents"]]


@pytest.mark.parametrize("kind", Kind)
def test_late_posts_false_ends_stale_gets_and_odd_replies_change_nothing(
    corpus, models, expected, db, kind
):
    faults = scripted(
        (0, 1, Fault(502, "late")),
        (1, 0, Fault("not stored")),
        (1, None, Fault("false end")),
        (1, None, Fault("stale round")),
        (2, 0, Fault("foreign acknowledgement", "first")),
        (2, 1, Fault("slow advance", "first")),
        (3, 1, Fault(404)),
    )
    with lab_for(corpus, kind=kind, faults=faults) as (_, settings):
        run_campaign(models, settings, db)
        assert filed(settings.server) == expected
    assert incidents(db) == [("resend", 1, 0)]


def test_a_stale_answer_is_in_the_log_the_status_and_a_message(
    corpus, models, expected, db, capsys, messages
):
    faults = scripted((1, 0, Fault("drop", "first")), (1, 1, Fault("drop")))
    with lab_for(corpus, kind="append", faults=faults) as (_, settings):
        run_campaign(models, settings, db)
        held = rows(filed(settings.server))
    [(_, number, run)] = [each for each in incidents(db) if each[0] == "stale"]
    wrong = {(a["round"], a["run"]) for a, b in zip(held, rows(expected), strict=True) if a != b}
    assert wrong == {(str(late), "0") for late in range(2, number + 1)}
    assert query(db, "SELECT round, run FROM deliveries WHERE status = 'stale'") == [(number, run)]
    for told in (capsys.readouterr().err, status_text(read_status(db)), "\n".join(messages)):
        assert f"stale, round {number}, run 0" in told
        assert "1 answer found stale" in told


def test_the_wait_goes_on_in_the_next_launch_and_says_why(corpus, models, db, capsys):
    with lab_for(corpus, faults=scripted((0, 0, Fault(502)))) as (_, settings):
        settings = replace(settings, settle=1.5)
        with pytest.raises(TryAgainError, match=r"run 0 is in doubt \(http 502\).*another \d s"):
            run_campaign(models, replace(settings, patience=0.7), db)
        run_campaign(models, settings, db, max_rounds=1)
    first, second = query(db, "SELECT started FROM attempts WHERE round = 0 AND run = 0")
    assert second[0] - first[0] > 1.5
    assert "not resent for another" in capsys.readouterr().err


@pytest.mark.parametrize("jump", [3600, -3600])
def test_a_jump_of_the_system_clock_changes_no_wait(corpus, models, db, monkeypatch, jump):
    real_time, real_pause, pauses = time.time, TimingLog.pause, []

    async def jump_and_pause(timing_log, seconds, reason):
        pauses.append(seconds)
        assert seconds < 10
        monkeypatch.setattr(time, "time", lambda: real_time() + jump)
        await real_pause(timing_log, seconds, reason)

    monkeypatch.setattr(TimingLog, "pause", jump_and_pause)
    with lab_for(corpus, faults=scripted((1, 0, Fault(502)))) as (_, settings):
        run_campaign(models, replace(settings, settle=0.5, patience=30), db)
    assert 0.2 < sum(pauses) < 2
    assert read_status(db)["quiet_for"] < 30
    assert query(db, "SELECT sum(seconds) FROM timings")[0][0] < 30


def test_a_null_number_and_a_bad_escape_do_not_block(corpus, models, expected, db, monkeypatch):
    encode = wire.encode_round

    def spoilt(number, *more):
        body = encode(number, *more).replace(b'"number":2', b'"number":null')
        return body.replace(b'"id":0,', rb'"id":0,"note":"\x41",')

    monkeypatch.setattr(wire, "encode_round", spoilt)
    with lab_for(corpus) as (_, settings):
        run_campaign(models, settings, db)
        assert filed(settings.server) == expected
    assert incidents(db) == [("unreadable", 2, None)]


def test_a_reply_that_stays_unreadable_is_kept_for_its_owner(corpus, models, db, monkeypatch):
    body = json.dumps([{"who": "a", "for": TOKEN}]).encode()
    monkeypatch.setattr(wire, "encode_round", lambda *arguments: body)
    with lab_for(corpus) as (_, settings), pytest.raises(NeedsPersonError, match="is kept in"):
        run_campaign(models, settings, db)
    kept = db.with_name("campaign.db.unreadable-reply")
    assert kept.read_bytes() == body.replace(TOKEN.encode(), b"<token>")
    assert kept.stat().st_mode & 0o777 == 0o600


def test_resend_fixes_an_answer_that_the_server_lost(corpus, models, expected, db):
    with lab_for(corpus) as (lab, settings):
        sheet = lab.sheet(TOKEN, runs=2)
        sheet.file = lambda run, entries: run or type(sheet).file(sheet, run, entries)
        with pytest.raises(NeedsPersonError, match=r"will not advance.*--resend"):
            run_campaign(models, settings, db)
        del sheet.file
        with pytest.raises(InputError, match="--resend 2"):
            run_campaign(models, settings, db, resend=[2])
        run_campaign(models, settings, db, resend=[0, 1])
        assert filed(settings.server) == expected


def test_a_rehearsal_with_the_wrong_number_of_runs_is_told_at_once(corpus, models, db):
    with (
        lab_for(corpus, runs=5) as (_, settings),
        pytest.raises(NeedsPersonError, match="expects 5"),
    ):
        run_campaign(models, settings, db)
    assert query(db, "SELECT count(*) FROM attempts") == [(1,)]


def test_a_backup_resumes_unless_the_server_has_moved_on(corpus, models, expected, db):
    with lab_for(corpus) as (_, settings):
        for copy in ("old.db", "new.db"):
            run_campaign(models, settings, db, max_rounds=1)
            back_up(db, db.with_name(copy))
        with pytest.raises(NeedsPersonError, match=r"old copy.*--accept-gap"):
            run_campaign(models, settings, db.with_name("old.db"))
        run_campaign(models, settings, db.with_name("new.db"))
        assert filed(settings.server) == expected


def test_a_backup_from_the_middle_of_a_round_resumes_at_the_next(corpus, models, expected, db):
    copy = db.with_name("copy.db")
    with lab_for(corpus, kind="append", faults=scripted((1, 1, Fault(403)))) as (_, settings):
        with pytest.raises(NeedsPersonError, match="403"):
            run_campaign(models, settings, db)
        back_up(db, copy)
        run_campaign(models, settings, db, max_rounds=0)
        assert run_campaign(models, settings, copy).finished
        assert filed(settings.server) == expected
    assert incidents(copy) == []


def test_accept_gap_goes_on_from_the_servers_round_and_shows_the_gap(corpus, models, db):
    old = db.with_name("old.db")
    with lab_for(corpus) as (_, settings):
        run_campaign(models, settings, db, max_rounds=1)
        back_up(db, old)
        run_campaign(models, settings, db, max_rounds=2)
        assert run_campaign(models, settings, old, accept_gap=True) == (True, 4)
        held = rows(filed(settings.server))
    last_round = [row for row in rows(exported(old)) if row["round"] == "3"]
    assert last_round and last_round == [row for row in held if row["round"] == "3"]
    assert incidents(old) == [("gap", 1, None), ("gap", 2, None)]
    assert "gap, round 2" in status_text(read_status(old))


def test_same_campaign_takes_a_new_token_and_address_only_if_they_fit(corpus, models, expected, db):
    strangers = Corpus({f"x{s}": [wire.Writing(f"x{s}", "Hi")] * 4 for s in corpus.subjects})
    with lab_for(corpus) as (lab, settings):
        run_campaign(models, settings, db, max_rounds=2)
    with lab_for(strangers) as (other, elsewhere):
        with pytest.raises(InputError, match="it is at round 0, and ours ends at round 1"):
            run_campaign(models, elsewhere, db, same_campaign=True)
        other.sheet(TOKEN).answers = [[None, None], [None, None]]
        with pytest.raises(InputError, match="subjects that ours has never seen"):
            run_campaign(models, elsewhere, db, same_campaign=True)
    lab.sheets["reissued"] = lab.sheets.pop(TOKEN)
    with serving(lab) as base:
        moved = replace(settings, server=f"{base}-moved", token="reissued")
        with pytest.raises(InputError, match="--same-campaign"):
            run_campaign(models, moved, db)
        run_campaign(models, moved, db, same_campaign=True, max_rounds=1)
        assert run_campaign(models, moved, db).finished
        assert filed(base, "reissued") == expected
