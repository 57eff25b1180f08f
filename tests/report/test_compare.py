import csv
import re

import pytest

from erisk_client import compare, evaluate
from erisk_client.errors import InputError
from tests.report.campaigns import crowd, write_campaign, write_labels

SCORES, LABELS = crowd()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A's two runs are nearly alike. B has the same subjects in reverse, and far noisier scores."""
    folder = tmp_path_factory.mktemp("compare")
    noisy = [dict(reversed(each.items())) for each in crowd(seed=1, noise=0.5)[0]]
    return (
        write_campaign(folder / "a.db", SCORES, thresholds=(0.7, 0.705)),
        write_campaign(folder / "b.db", noisy, incidents=[(2, 1, "stale")]),
        write_labels(folder / "labels.txt", LABELS),
    )


@pytest.fixture
def run(cli, files):
    a, b, labels = files
    return lambda *options: cli("compare", "--db", a, "--db", b, "--labels", labels, *options)


def test_json_has_each_run_as_evaluated_and_every_pair(run, files):
    a, b, _ = files
    found = run("--json").json
    assert found == compare([a, b], LABELS)
    names = [(record.pop("id"), record.pop("db")) for record in found["runs"]]
    assert names == [("A0", str(a)), ("A1", str(a)), ("B0", str(b)), ("B1", str(b))]
    assert found["runs"] == evaluate(a, LABELS) + evaluate(b, LABELS)

    f1 = {(x["id"], x["against"]): x for x in found["differences"] if x["measure"] == "f1"}
    assert len(f1) == 6
    assert f1["B0", "A0"]["difference"] == found["runs"][2]["f1"] - found["runs"][0]["f1"] < 0
    assert f1["B0", "A0"]["beyond_noise"]
    assert f1["A1", "A0"]["difference"] != 0
    assert not f1["A1", "A0"]["beyond_noise"]


def test_subjects_are_paired_by_name_whatever_their_order(tmp_path):
    backwards = [dict(reversed(each.items())) for each in SCORES]
    dbs = [write_campaign(tmp_path / "a.db", SCORES), write_campaign(tmp_path / "b.db", backwards)]
    rows = compare(dbs, LABELS)["differences"]
    twins = [row["interval"] for row in rows if (row["id"], row["against"]) == ("B0", "A0")]
    assert twins == [[0, 0]] * 14


def test_tables_give_a_verdict_against_the_best_or_a_chosen_run(run):
    def verdicts(*options):
        table = run("--measure", "erde50", *options).out.split("ERDE50, best first")[1]
        return dict(re.findall(r"^(\w\d) .*  ([a-z][a-z ]+)$", table, re.MULTILINE))

    assert verdicts() == {"A1": "within noise", "B0": "worse", "B1": "worse"}
    assert verdicts("--against", "B0")["A0"] == "better"
    assert "Run B1 has a stale answer" in " ".join(run().out.split())
    assert run("--format", "latex").out.count(r"\begin{table}") == 6


def test_csv_has_a_row_for_each_pair(run):
    options = ("--measure", "ndcg10_at_1", "--against", "A1", "--format")
    result = run(*options, "csv")
    rows = list(csv.DictReader(result.out.splitlines()))
    assert [(row["id"], row["against"]) for row in rows] == [(x, "A1") for x in ("A0", "B0", "B1")]
    intervals = [row["interval"] for row in run(*options, "json").json["differences"]]
    assert [[float(row["low"]), float(row["high"])] for row in rows] == intervals
    assert "Run B1 has a stale answer" in result.err


def test_unequal_campaigns_are_compared_on_what_they_share_with_a_warning(cli, files, tmp_path):
    a, _, labels = files
    fewer = write_campaign(tmp_path / "c.db", [dict(list(SCORES[0].items())[:100])])
    result = cli("compare", "--db", a, "--db", fewer, "--labels", labels, "--json")
    assert {record["subjects"] for record in result.json["runs"]} == {100}
    assert "only the 100 in all" in result.err
    assert "3 in A, 1 in B" in result.err


def test_wrong_choices_and_campaigns(run, files, db, empty_db):
    assert "choose from A0, A1, B0, B1" in run("--against", "C0").error
    assert "choose from precision" in run("--measure", "ndcg10_at_100").error
    assert "empty.db: no round" in run("--db", empty_db).error
    others = {"ash": 1, "birch": 1, "cedar": 0, "dogwood": 0}
    with pytest.raises(InputError, match="must share"):
        compare([files[0], db], LABELS | others)
