import csv
import io
import stat

import numpy as np

from erisk_client.report.export import export
from erisk_client.store.snapshot import snapshot
from tests.report.campaigns import write_campaign


def rows_of(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_every_answer_in_order(cli, db):
    lines = cli("export", "--db", db).out.splitlines()
    assert lines[:2] == ["round,run,subject,decision,score", "0,0,ash,0,0.2"]
    assert len(lines) == 1 + 2 * (3 + 4 + 4)
    assert cli("export", "--db", db, "--run", 0, "--rounds", 1).out.splitlines()[1:] == [
        "1,0,ash,1,0.75",
        "1,0,birch,0,0.3",
        "1,0,cedar,1,0.8",
        "1,0,dogwood,0,0.1",
    ]
    assert "no run 2" in cli("export", "--db", db, "--run", 2).error


def test_a_warning_says_if_the_lab_holds_other_answers(cli, tmp_path):
    resent = write_campaign(tmp_path / "a.db", incidents=[(1, 0, "resend")])
    assert not cli("export", "--db", resent).err
    with_gap = write_campaign(tmp_path / "b.db", incidents=[(1, None, "gap")])
    assert "1 missed round" in cli("export", "--db", with_gap).err


def test_scores_read_back_to_the_bit(cli, tmp_path):
    values = np.frombuffer(np.random.default_rng(0).bytes(16_000), np.float64)
    values = np.append(values[np.isfinite(values)], [0.0, -0.0, 5e-324, 1e22, 0.1 + 0.2])
    db = write_campaign(tmp_path / "c.db", [{f"s{at}": v for at, v in enumerate(values)}])
    read = [float(row[4]) for row in rows_of(cli("export", "--db", db, "--run", 0).out)[1:]]
    assert np.array(read).tobytes() == values.tobytes()


def test_names_stay_text_in_spreadsheets_and_terminals(cli, tmp_path):
    ordinary = ["a,b", 'say "hi"', "two\nlines", "Zoë_雪", "o'neil", "a=b", "\x1b[2J"]
    formulas = ["=1+1", "+1", "-x-", "@SUM(A1)", "\t=1", " =1", "'=1+1"]
    db = write_campaign(tmp_path / "c.db", [dict.fromkeys(ordinary + formulas, 0.5)])
    names = [row[2] for row in rows_of(cli("export", "--db", db, "--run", 0).out)[1:]]
    assert names == ordinary + [f"'{name}" for name in formulas]
    with snapshot(db) as campaign:
        assert b"\x1b" not in b"".join(export(campaign, to_terminal=True))


def test_a_file_is_private_and_never_replaced_unasked(cli, db, tmp_path):
    out = tmp_path / "answers.csv"
    assert cli("export", "--db", db, "--out", out).code == 0
    assert out.read_text() == cli("export", "--db", db).out
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    out.write_text("mine")
    assert "--force" in cli("export", "--db", db, "--out", out).error
    assert cli("export", "--db", db, "--out", out, "--force", "--run", 9).code != 0
    assert out.read_text() == "mine"
    assert not list(tmp_path.glob(".*"))
    for own in (db, f"{db}-journal"):
        assert "campaign itself" in cli("export", "--db", db, "--out", own, "--force").error


def test_no_rounds_yet(cli, empty_db):
    assert cli("export", "--db", empty_db).out == "round,run,subject,decision,score\n"
