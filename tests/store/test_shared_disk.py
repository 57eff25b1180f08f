"""A campaign on a disk that several machines see."""

import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from erisk_client.errors import EriskError, TryAgainError
from erisk_client.signals import asked_to_stop
from erisk_client.store import connect, disk, schema
from erisk_client.store.backup import back_up
from erisk_client.store.connect import open_reading
from erisk_client.store.disk import beside, describe_disk, translated
from erisk_client.store.lock import is_running
from erisk_client.store.snapshot import snapshot
from erisk_client.store.write import Writer, open_writing
from tests.store.campaigns import add_round, assert_holds_one_round


def test_it_uses_a_rollback_journal_and_says_so(shared_disk, db, writer):
    pragmas = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
    assert writer.connection.exec_driver_sql(pragmas).one() == ("delete", 3)
    assert "(nfs4), so the database uses a rollback journal" in describe_disk(db)


@pytest.mark.parametrize("locks", [True, False])
@pytest.mark.parametrize("endings", [[""], ["", "-wal"]])
def test_a_campaign_moves_to_a_shared_disk(db, writer, tmp_path, monkeypatch, locks, endings):
    moved = tmp_path / "moved.db"
    if "-wal" not in endings:
        writer.connection.exec_driver_sql("PRAGMA wal_checkpoint").all()
    for ending in endings:
        shutil.copy(beside(db, ending), beside(moved, ending))
    monkeypatch.setattr(disk, "file_system", lambda db: "lustre")
    monkeypatch.setattr(connect, "has_locks", lambda db: locks)
    for opening in (open_reading, open_writing):
        with opening(moved) as connection:
            assert_holds_one_round(connection, moved)
    assert {path.name for path in tmp_path.glob("moved*")} == {"moved.db", "moved.db.claim"}


def test_a_reader_that_stays_open_holds_nobody_up(shared_disk, db, writer):
    with snapshot(db) as campaign:
        answers = campaign.answers()
        next(answers)
        add_round(writer, 1)
        assert_holds_one_round(campaign.connection, db)
    with snapshot(db) as campaign:
        assert len(list(campaign.answers())) == 2


def test_the_writer_outwaits_another_programs_lock(shared_disk, db, writer):
    with closing(sqlite3.connect(db, check_same_thread=False)) as other:
        other.executescript("BEGIN; SELECT * FROM rounds")
        threading.Timer(1.3, other.rollback).start()
        add_round(writer, 1)
        assert not other.in_transaction


def test_a_client_that_is_asked_to_stop_waits_no_longer(shared_disk, db, writer):
    with closing(sqlite3.connect(db)) as other:
        other.executescript("BEGIN; SELECT * FROM rounds")
        threading.Timer(0.1, asked_to_stop.set).start()
        with pytest.raises(TryAgainError, match="keeps it locked"):
            add_round(writer, 1)
    assert_holds_one_round(writer.connection, db)


def test_a_reader_sees_past_a_dead_clients_half_commit_and_changes_nothing(shared_disk, db):
    with open_writing(db) as connection:
        add_round(Writer(connection, db), 0)
    dying = (
        "import os, sqlite3, sys; driver = sqlite3.connect(sys.argv[1]);"
        "driver.execute('PRAGMA cache_size = 1'); driver.execute('DELETE FROM answers');"
        "driver.execute('UPDATE state SET record = zeroblob(2000000)'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-S", "-c", dying, db], check=True)
    for opening in (open_reading, open_writing):
        assert beside(db, "-journal").exists()
        with opening(db) as connection:
            assert_holds_one_round(connection, db)


@pytest.mark.parametrize("opening", [open_reading, open_writing])
def test_a_size_that_the_disk_has_cached_is_not_taken_for_damage(shared_disk, db, opening):
    with open_writing(db) as connection:
        add_round(Writer(connection, db), 0)
    whole = db.read_bytes()
    db.write_bytes(whole[:-8192])

    def expire_the_cache():
        with db.open("ab") as file:
            file.write(whole[-8192:])

    threading.Timer(0.3, expire_the_cache).start()
    with opening(db) as connection:
        assert_holds_one_round(connection, db)


def test_a_reader_leaves_the_first_commits_journal_alone(shared_disk, db, monkeypatch):
    monkeypatch.setattr(connect, "has_locks", lambda db: False)
    monkeypatch.setattr(connect, "is_running", lambda db: True)
    db.touch()
    beside(db, "-journal").write_bytes(bytes(512))
    assert not has_begun(db)
    assert beside(db, "-journal").exists()


def read_while_it_is_written(written, read):
    """Every reading is one whole moment of the campaign, and the writer never notices."""
    done, seen = threading.Event(), set()

    def write():
        with open_writing(written) as connection:
            writer, number = Writer(connection, written), 0
            while not done.wait(0.02):
                add_round(writer, number, size=200_000)
                number += 1

    (writing := threading.Thread(target=write)).start()
    try:
        while len(seen) < 15 and writing.is_alive():
            if not seen and not has_begun(read):
                continue
            with snapshot(read) as campaign:
                rounds = len(campaign.rounds)
                assert (
                    len(list(campaign.answers())) == sum(campaign.deliveries().values()) == rounds
                )
                seen.add(rounds)
        assert writing.is_alive() and is_running(read)
        with pytest.raises(TryAgainError, match="another client"), open_writing(read):
            pass
        back_up(read, copy := read.with_name("copy.db"))
    finally:
        done.set()
        writing.join()
    for path in (copy, read):
        with snapshot(path) as campaign:
            assert campaign.connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"
            assert not campaign.damaged(schema.state)


def has_begun(db):
    time.sleep(0.05)
    try:
        with open_reading(db):
            return True
    except EriskError:
        return False


@pytest.mark.parametrize("locks", [True, False])
def test_readers_beside_a_busy_writer(shared_disk, db, monkeypatch, locks):
    monkeypatch.setattr(connect, "has_locks", lambda db: locks)
    read_while_it_is_written(db, db)


@pytest.fixture
def two_nodes(tmp_path):
    """Two FUSE mounts of one folder. Like two machines, they share neither locks nor caches."""
    mounts = []
    try:
        for name in ("disk", "first", "second"):
            (tmp_path / name).mkdir()
        for node in (tmp_path / "first", tmp_path / "second"):
            command = ["bindfs", "-o", "attr_timeout=0,entry_timeout=0", tmp_path / "disk", node]
            if not shutil.which("bindfs") or subprocess.run(command).returncode:
                pytest.skip("needs bindfs, and the right to mount with it")
            mounts.append(node)
        yield mounts
    finally:
        for node in mounts:
            subprocess.run(["fusermount", "-uz", node], check=True)


def test_readers_and_a_second_client_on_another_mount(two_nodes):
    first, second = (node / "campaign.db" for node in two_nodes)
    assert "shared disk (fuse" in describe_disk(first)
    read_while_it_is_written(first, second)


@pytest.mark.parametrize(
    ("name", "cause", "exit_code"),
    [
        ("SQLITE_FULL", "the disk is full", 78),
        ("SQLITE_IOERR_WRITE", "quota", 78),
        ("SQLITE_IOERR_LOCK", "refused a lock", 75),
        ("SQLITE_PROTOCOL", "refused a lock", 75),
        ("SQLITE_IOERR_READ", "did not answer", 75),
        ("SQLITE_BUSY", "keeps it locked", 75),
    ],
)
def test_failures_are_named_for_what_they_are(db, name, cause, exit_code):
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorname = name
    with pytest.raises(EriskError, match=cause) as raised, translated(db):
        raise error
    assert raised.value.exit_code == exit_code
