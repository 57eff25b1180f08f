import json
import sys
from typing import NamedTuple

import pytest

from erisk_client.cli.main import main
from tests.report.campaigns import write_campaign, write_labels


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def error(self):
        assert self.code != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command line, in this process."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["erisk", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def db(tmp_path):
    return write_campaign(tmp_path / "campaign.db")


@pytest.fixture
def empty_db(tmp_path):
    return write_campaign(tmp_path / "empty.db", [], [(1, 1000, 1000, "stopped", "http 403", None)])


@pytest.fixture
def labels(tmp_path):
    return write_labels(tmp_path / "labels.txt")


@pytest.fixture
def no_drawing(monkeypatch):
    """For tests of a page's words, since its figures take seconds."""
    monkeypatch.setattr("erisk_client.report.figures.Plot.render", lambda *_: b"")
