import math
import os
import shutil
import sqlite3
import stat
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import inspect

from erisk_client.errors import InputError, NeedsPersonError, TryAgainError
from erisk_client.store import migrations, schema
from erisk_client.store.backup import back_up
from erisk_client.store.connect import open_reading
from erisk_client.store.lock import is_running
from erisk_client.store.read import Reader
from erisk_client.store.write import Writer, open_writing
from tests.store.campaigns import add_round, assert_holds_one_round


@pytest.fixture
def format_1(db):
    with closing(sqlite3.connect(db)) as driver:
        driver.executescript((Path(__file__).parent / "format-1.sql").read_text())
    return db


def test_the_migrations_make_the_tables_that_the_code_uses(writer):
    made = inspect(writer.connection)
    assert set(made.get_table_names()) == set(schema.metadata.tables)
    for name, table in schema.metadata.tables.items():
        found = [(c["name"], str(c["type"]), c["primary_key"] > 0) for c in made.get_columns(name)]
        assert found == [(c.name, str(c.type), c.primary_key) for c in table.c]


def test_commits_are_durable(writer):
    pragmas = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
    assert writer.connection.exec_driver_sql(pragmas).one() == ("wal", 2)


def test_a_format_1_database_keeps_opening(format_1):
    for opening in (open_reading, open_writing):
        with opening(format_1) as connection:
            assert_holds_one_round(connection, format_1)


def test_a_later_format_migrates_only_when_written_to_and_is_refused_by_this_one(format_1):
    before = format_1.read_bytes()
    migrations.MIGRATIONS.append("CREATE TABLE later AS SELECT count(*) FROM subjects")
    try:
        with open_reading(format_1) as connection:
            assert_holds_one_round(connection, format_1)
        assert format_1.read_bytes() == before
        with open_writing(format_1) as connection:
            assert connection.exec_driver_sql("SELECT * FROM later").scalar() == 2
    finally:
        migrations.MIGRATIONS.pop()
    for opening in (open_reading, open_writing):
        with pytest.raises(InputError, match=r"newer.*upgrade"), opening(format_1):
            pass


def test_a_backup_of_format_1_stays_format_1_and_knows_that_it_is_a_copy(format_1):
    back_up(format_1, copy := format_1.with_name("copy.db"))
    with closing(sqlite3.connect(copy)) as driver:
        assert driver.execute("PRAGMA user_version").fetchone() == (1,)
    with open_writing(copy) as connection:
        assert "copy" in Reader(connection, copy).marks()


def test_a_failed_migration_changes_nothing(format_1):
    migrations.MIGRATIONS.append("DELETE FROM subjects; DROP TABLE absent")
    try:
        with pytest.raises(sqlite3.OperationalError), open_writing(format_1):
            pass
    finally:
        migrations.MIGRATIONS.pop()
    with open_reading(format_1) as connection:
        assert_holds_one_round(connection, format_1)


@pytest.mark.parametrize("opening", [open_reading, open_writing])
@pytest.mark.parametrize("sqlite", [False, True])
def test_someone_elses_file_is_left_alone(db, opening, sqlite):
    if sqlite:
        with closing(sqlite3.connect(db)) as driver:
            driver.execute("CREATE TABLE recipes (name)")
    else:
        db.write_text("a shopping list\n" * 20)
    before = db.read_bytes(), db.stat().st_mode
    with pytest.raises(InputError, match="not a campaign"), opening(db):
        pass
    assert (db.read_bytes(), db.stat().st_mode) == before
    assert list(db.parent.iterdir()) == [db]


def test_reading_creates_nothing(db):
    with pytest.raises(InputError, match="no such"), open_reading(db):
        pass
    assert not is_running(db)
    assert not list(db.parent.iterdir())


def test_a_reader_keeps_its_snapshot_and_cannot_write(db, writer):
    with open_reading(db) as connection:
        add_round(writer, 1)
        assert_holds_one_round(connection, db)
        with pytest.raises(Exception, match="readonly"):
            connection.execute(schema.state.delete())


def test_a_second_writer_is_refused_under_any_name(db, writer):
    (link := db.with_name("link.db")).symlink_to(db)
    assert is_running(link)
    with pytest.raises(TryAgainError, match="another client"), open_writing(link):
        pass


def test_asking_whether_it_runs_does_not_stop_a_client_from_starting(format_1):
    done = threading.Event()

    def ask():
        while not done.wait(0.001):
            is_running(format_1)

    (asker := threading.Thread(target=ask)).start()
    try:
        for _ in range(10):
            with open_writing(format_1):
                pass
    finally:
        done.set()
        asker.join()
    assert not is_running(format_1)


def test_every_file_is_for_its_owner_only(format_1):
    format_1.chmod(0o666)
    umask = os.umask(0)
    try:
        with open_writing(format_1), open_writing(new := format_1.with_name("new.db")) as fresh:
            add_round(Writer(fresh, new), 0)
            back_up(new, new.with_name("copy.db"))
            modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in new.parent.iterdir()}
    finally:
        os.umask(umask)
    assert {"new.db-wal", "new.db-shm", "copy.db"} <= set(modes)
    assert set(modes.values()) == {0o600}


def test_a_backup_of_a_live_campaign_is_one_whole_file_and_overwrites_nothing_unasked(db, writer):
    (folder := db.parent / "backups").mkdir()
    with writer.transaction():
        writer.put(schema.state, [(0, b"not committed yet")])
        back_up(db, copy := folder / "copy.db")
    assert list(folder.iterdir()) == [copy]
    with open_writing(copy) as connection:
        assert_holds_one_round(connection, copy)
    with pytest.raises(InputError, match="--force"):
        back_up(db, copy)
    add_round(writer, 1)
    back_up(db, copy, force=True)
    with open_reading(copy) as connection:
        assert Reader(connection, copy).last_round() == 1
    with pytest.raises(InputError, match="the campaign itself"):
        back_up(db, db, force=True)
    with pytest.raises(InputError, match="a client is running it"):
        back_up(copy, db, force=True)


def test_a_backup_is_not_spoilt_by_the_log_of_the_file_that_it_replaced(db, writer):
    back_up(db, restored := db.with_name("restored.db"))
    add_round(writer, 1)
    log = shutil.copy(f"{db}-wal", f"{restored}-wal")
    for opening in (open_reading, open_writing):
        with pytest.raises(InputError, match="-wal belongs to"), opening(restored):
            pass
    with pytest.raises(InputError, match="-wal or -journal file beside it"):
        back_up(db, restored, force=True)
    Path(log).unlink()
    with open_writing(restored) as connection:
        assert_holds_one_round(connection, restored)


def test_room_that_is_made_in_the_log_is_used_and_loses_no_commit_at_a_kill(db, writer):
    log = Path(f"{db}-wal")
    writer._next_checkpoint = math.inf
    add_round(writer, 1, size=2_000_000)
    before = log.stat().st_size
    writer.extend_log()
    extended = log.stat().st_size
    add_round(writer, 2, size=2_000_000)
    assert before < extended == log.stat().st_size
    writer.extend_log()
    killed = shutil.copy(db, db.with_name("killed.db"))
    shutil.copy(log, f"{killed}-wal")
    with open_writing(killed) as connection:
        reader = Reader(connection, killed)
        assert (reader.last_round(), reader.damaged(schema.state)) == (2, set())


def test_the_file_alone_holds_what_was_committed_before_a_pause(db, writer, monkeypatch):
    an_hour_on = time.monotonic() + 3600
    monkeypatch.setattr(time, "monotonic", lambda: an_hour_on)
    add_round(writer, 1)
    monkeypatch.undo()
    shutil.copy(db, alone := db.with_name("alone.db"))
    with open_reading(alone) as connection:
        assert Reader(connection, alone).last_round() == 1


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM rounds",
        "DELETE FROM subjects WHERE id = 1",
        "ALTER TABLE answers RENAME COLUMN scores TO scoret",
    ],
)
def test_damage_outside_the_rows_is_refused(db, damage):
    with open_writing(db) as connection:
        add_round(Writer(connection, db), 0)
    with closing(sqlite3.connect(db)) as driver:
        driver.executescript(damage)
    for opening in (open_reading, open_writing):
        with pytest.raises(InputError, match="damaged"), opening(db):
            pass


def test_a_round_that_does_not_fit_leaves_no_trace(db, writer):
    writer.connection.exec_driver_sql("PRAGMA max_page_count = 1")
    with pytest.raises(NeedsPersonError, match="disk is full"):
        add_round(writer, 1, size=1_000_000)
    assert_holds_one_round(writer.connection, db)
