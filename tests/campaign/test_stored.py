"""What a launch stores, and what it does when that is damaged, moved or left behind."""

import shutil
import stat

import pytest

from erisk_client.campaign.launch import launching
from erisk_client.campaign.log import Log
from erisk_client.campaign.rebuild import rebuild
from erisk_client.campaign.replay import replay
from erisk_client.campaign.restore import verify_stored
from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Comment, Thread
from erisk_client.engine.engine import Engine
from erisk_client.errors import InputError, NeedsPersonError
from erisk_client.formats.threads import from_thread
from erisk_client.scorers.ss3 import Ss3
from erisk_client.store.backup import back_up
from erisk_client.store.connect import open_reading
from erisk_client.store.identity import Identity, stored_protocol
from erisk_client.store.read import is_campaign, read_campaign
from erisk_client.store.snapshot import snapshot
from erisk_client.versions import versions
from tests.campaign.harness import exported, filed, lab_for, query, rows, run_campaign
from tests.store.campaigns import change, zero_half


@pytest.fixture
def paused(corpus, models, db):
    replay(corpus, models, db, max_rounds=2, log_format="none")
    return db


def launch_of(db, models, token="first", server="http://127.0.0.1:1", **options):
    identity = Identity(server, "writings", token, models.fingerprint)
    return launching(db, models, identity, Log(), None, **options)


@pytest.mark.parametrize(
    ("table", "column", "where", "named"),
    [
        ("state", "record", "subject = 3", "the state of subject number 3"),
        ("counts", "added", "round = 1", "the term counts of 'words' in round 1"),
        ("answers", "scores", "round = 1 AND run = 1", "the answer of run 1 in round 1"),
    ],
)
@pytest.mark.parametrize("deleted", [False, True])
def test_damage_stops_a_resume_and_a_rebuild_fixes_it(
    corpus, models, expected, paused, table, column, where, named, deleted
):
    if deleted:
        change(paused, f"DELETE FROM {table} WHERE {where}")
    else:
        zero_half(paused, table, column, where)
    with pytest.raises(InputError, match=f"damaged in {named}.*erisk rebuild"):
        replay(corpus, models, paused)
    rebuild(paused, models)
    replay(corpus, models, paused)
    assert exported(paused) == expected


def test_a_damaged_answer_is_never_exported_nor_replaced_by_another(models, retrained, paused):
    sent = exported(paused)
    zero_half(paused, "answers", "scores", "round = 0 AND run = 0")
    with pytest.raises(InputError, match="not one that these models give"):
        rebuild(paused, retrained)
    with pytest.raises(InputError, match="damaged in the answer of run 0 in round 0"):
        exported(paused)
    rebuild(paused, models)
    assert exported(paused) == sent


def test_damaged_writings_are_named_by_all_who_read_them(models, retrained, paused):
    zero_half(paused, "writings", "writings", "round = 1")

    def check():
        with open_reading(paused) as connection:
            verify_stored(connection, paused, models)

    for read in (check, lambda: rebuild(paused, retrained), lambda: read_campaign(paused)):
        with pytest.raises(InputError, match=r"the writings of round 1\. Only a backup"):
            read()


def test_another_layout_is_refused_until_rebuilt(corpus, models, expected, paused, monkeypatch):
    state = Ss3.initial_state
    monkeypatch.setattr(Ss3, "initial_state", lambda self: dict(reversed(state(self).items())))
    with pytest.raises(InputError, match=r"not laid out.*erisk rebuild"):
        replay(corpus, models, paused)
    rebuild(paused, models)
    replay(corpus, models, paused)
    assert exported(paused) == expected


@pytest.mark.parametrize("how", ["deleted", "renamed", "log deleted"])
def test_a_database_that_leaves_stops_the_campaign_before_the_next_answer(
    corpus, models, expected, db, monkeypatch, how
):
    step = Engine.step

    def step_and_lose_the_file(engine, *arguments):
        if corpus.subjects[0] in engine.subjects:
            if how == "renamed":
                db.rename(db.with_name("renamed.db"))
            else:
                db.with_name(db.name if how == "deleted" else f"{db.name}-wal").unlink()
        return step(engine, *arguments)

    with lab_for(corpus) as (_, settings):
        with monkeypatch.context() as patch, pytest.raises(NeedsPersonError, match="deleted, ren"):
            patch.setattr(Engine, "step", step_and_lose_the_file)
            run_campaign(models, settings, db)
        assert {row["round"] for row in rows(filed(settings.server))} == {"0"}
        (rescued,) = db.parent.glob("campaign-rescued-*.db")
        run_campaign(models, settings, db.with_name("renamed.db") if how == "renamed" else rescued)
        assert filed(settings.server) == expected


def test_copies_know_that_they_may_be_behind(corpus, models, db, tmp_path, capsys):
    bare, backup = tmp_path / "bare.db", tmp_path / "backup.db"
    with launch_of(db, models) as launch:
        launch.play(0, corpus.round(0), "delivered")
        launch.store.connection.exec_driver_sql("PRAGMA wal_checkpoint").all()
        back_up(db, backup)
        shutil.copy(db, bare)
    exported(backup)
    assert "-wal" not in capsys.readouterr().err
    exported(bare)
    assert "bare.db-wal is missing" in capsys.readouterr().err
    for path in (db, bare, backup):
        for _ in range(2):
            with launch_of(path, models) as launch:
                assert ("copy" in launch.store.marks()) == (path != db)
        with launch_of(path, models) as launch:
            launch.play(1, corpus.round(1), "delivered")
        with launch_of(path, models) as launch:
            assert "copy" not in launch.store.marks()


@pytest.mark.parametrize("new", [{"token": "second"}, {"server": "http://127.0.0.1:2"}])
def test_a_new_token_or_address_is_stored_only_once_adopted(corpus, models, db, new):
    def assert_refused(**identity):
        with pytest.raises(InputError, match="--same-campaign"), launch_of(db, models, **identity):
            pass

    with launch_of(db, models) as launch:
        assert stored_protocol(db) is None
        launch.play(0, corpus.round(0), "delivered")
    assert stored_protocol(db) == "writings"
    with launch_of(db, models, same_campaign=True, **new) as launch:
        assert not launch.adopted
    assert_refused(**new)
    with launch_of(db, models, same_campaign=True, **new) as launch:
        launch.adopt()
    with launch_of(db, models, **new) as launch:
        assert launch.adopted
    assert_refused()


def test_each_launch_records_its_machine_and_tells_of_new_libraries(
    corpus, models, paused, monkeypatch, capsys
):
    replay(corpus, models, paused, max_rounds=1, log_format="plain")
    assert "libraries" not in capsys.readouterr().err
    numpy = versions()["numpy"]
    monkeypatch.setitem(versions(), "numpy", "99.0")
    replay(corpus, models, paused, log_format="plain")
    assert f"(numpy {numpy} to 99.0)" in capsys.readouterr().err
    with snapshot(paused) as campaign:
        assert [each.versions["numpy"] for each in campaign.details.values()] == [numpy] * 2 + [
            "99.0"
        ]
        latest = campaign.details[3]
    assert 10e6 < latest.peak_memory < latest.hardware.memory
    assert latest.hardware.processor and latest.hardware.cores and not latest.progress


def test_a_campaign_is_a_corpus_with_its_threads(models, db, tmp_path):
    def thread(subject, number):
        reply = Comment("c", subject, "2025-01-02 03:04:05", f"Synthetic reply {number}", "t")
        return from_thread(subject, Thread("t", "cook", "2025-01-01", "Bread", "Flour?", (reply,)))

    corpus = Corpus(
        {s: [thread(s, n) for n in range(length)] for s, length in [("a", 3), ("b", 1)]}
    )
    replay(corpus, models, db, max_rounds=1)
    replay(corpus, models, db)
    assert is_campaign(db)
    assert not is_campaign(tmp_path) and not is_campaign(models.folder / "manifest.json")
    assert read_campaign(db).histories == corpus.histories


def test_a_traceback_goes_to_a_file_for_the_owner_and_nowhere_else(corpus, models, db, monkeypatch):
    step = Ss3.step

    def quoting(self, batch, state):
        if batch.writings[0].subject not in corpus.subjects:  # A launch first tries the models out.
            return step(self, batch, state)
        raise ValueError("a synthetic " + "marigold post")

    monkeypatch.setattr(Ss3, "step", quoting)
    with pytest.raises(NeedsPersonError) as stopped:
        replay(corpus, models, db)
    kept = db.with_name("campaign.db.error")
    ((reason,),) = query(db, "SELECT reason FROM launches")
    assert reason == str(stopped.value)
    assert "ValueError" in reason and str(kept) in reason and "marigold" not in reason
    assert "a synthetic marigold post" in kept.read_text()
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
