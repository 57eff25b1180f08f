import shutil
import sqlite3
from types import SimpleNamespace

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from erisk_client import EriskError, replay
from erisk_client.cli.main import app
from tests.campaign.harness import TOKEN, filed, lab_for, run_campaign


@pytest.fixture
def check(quick_models, db, monkeypatch):
    def problems(server, *more, token=TOKEN, free=1e10):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
        arguments = ["check", "--models", quick_models, "--db", db, "--server", server, *more]
        result = CliRunner().invoke(app, list(map(str, arguments)), env={"ERISK_TOKEN": token})
        lines = [line.split(maxsplit=2) for line in result.stdout.splitlines()]
        found = {topic: message for verdict, topic, message in lines if verdict == "problem"}
        assert (len(lines), bool(result.exit_code)) == (7, bool(found))
        assert TOKEN not in result.output
        return found

    return problems


def test_a_good_set_up_passes_and_nothing_is_sent_or_stored(check, corpus, db):
    with lab_for(corpus) as (lab, settings):
        assert check(settings.server, "--offline") == {}
        assert not lab.sheets
        assert check(settings.server) == {}
        assert len(filed(settings.server).splitlines()) == 1
    assert not list(db.parent.iterdir())


def test_every_problem_is_told_at_once(check, tmp_path):
    found = check("nowhere", "--models", tmp_path / "absent", free=1e6)
    assert set(found) == {"settings", "models", "disk"}


def test_a_cache_that_cannot_be_written_is_a_problem(check, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "cache" / "replies" / "replies.log").mkdir(parents=True)
    for folder in ("file", "cache"):
        monkeypatch.setenv("ERISK_CACHE", str(tmp_path / folder))
        found = check("http://127.0.0.1:1", "--offline")
        assert list(found) == ["cache"]
        assert "cannot be written" in found["cache"] and "ERISK_CACHE" in found["cache"]


def test_an_old_sqlite_is_refused_by_name(check, corpus, models, db, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.22.0")
    assert "SQLite 3.22.0" in check("http://127.0.0.1:1", "--offline")["database"]
    with pytest.raises(EriskError, match=r"SQLite 3\.22\.0.*3\.26"):
        replay(corpus, models, db)
    assert not db.exists()


def test_help_lists_every_command_once():
    lines = CliRunner().invoke(app, ["--help"]).output.partition("Try it:")[2].splitlines()
    listed = [line.split()[0] for line in lines if line.startswith("  ")]
    assert sorted(listed) == sorted(get_command(app).commands)


def test_it_foresees_what_would_stop_a_resume(check, corpus, models, retrained, db):
    with lab_for(corpus, token=TOKEN, protocol="writings") as (_, settings):
        run_campaign(models, settings, db, max_rounds=2)
        base = settings.server
        assert check(base) == {}
        assert "other models" in check(base, "--models", retrained.folder)["database"]
        assert "Check ERISK_TOKEN" in check(base, token="mistyped")["server"]
        assert "--protocol writings" in check(base, "--protocol", "discussions")["server"]
        new = ["--db", db.with_name("new.db"), "--protocol", "writings"]
        assert "at round 2" in check(base, *new)["server"]


def test_a_token_that_slipped_into_a_path_is_not_printed(check):
    assert "<token>" in check("http://127.0.0.1:1", "--offline", "--models", f"m{TOKEN}")["models"]
