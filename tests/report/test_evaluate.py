import csv
import re

import pytest

from erisk_client import evaluate
from erisk_client.errors import InputError
from tests.report.campaigns import LABELS, SCORES, crowd, write_campaign, write_labels


def test_json_worked_by_hand(cli, db, labels):
    eager, wary = runs = cli("evaluate", "--db", db, "--labels", labels, "--json").json
    # Run 0 alerts on ash and cedar at k = 2; run 1 on ash at k = 3. Birch is missed.
    expected = {"run": 0, "precision": 0.5, "recall": 0.5, "f1": 0.5, "latency": 2}
    expected |= {"erde5": (0.047426 + 1 + 0.5) / 4, "erde50": 1.5 / 4, "f_latency": 0.49805}
    assert {key: eager[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert (wary["precision"], wary["latency"], wary["alerts"]) == (1, 3, 1)
    assert eager["ranking"] == {"1": {"p10": 0.2, "ndcg10": 1, "ndcg100": 1}}
    assert eager["last_ranking"]["ndcg10"] == pytest.approx((1 + 0.630930) / 2)
    assert evaluate(db, LABELS) == runs


def test_rankings_are_taken_after_exactly_so_many_writings(tmp_path):
    rounds = [{"a": 0.3, "b": 0.2, "c": 0.5 if at in (99, 249) else 0.1} for at in range(251)]
    run, _ = evaluate(write_campaign(tmp_path / "c.db", rounds), {"a": 0, "b": 0, "c": 1})
    ndcg = {read: ranks["ndcg10"] for read, ranks in run["ranking"].items()}
    assert ndcg == pytest.approx({"1": 0.630930, "100": 1, "250": 1})
    assert run["last_ranking"]["ndcg10"] == pytest.approx(0.630930)
    assert run["intervals"]["latency"] is None
    assert (run["latency"], run["speed"], run["f_latency"]) == (None, None, 0)


def test_penalty(cli, db, labels):
    command = ("evaluate", "--db", db, "--labels", labels, "--penalty")
    assert cli(*command, 1.0986123, "--json").json[0]["speed"] == pytest.approx(0.5)
    assert "p = 0.5" in cli(*command, 0.5).out
    for wrong in (-1, "nan"):
        assert "penalty" in cli(*command, wrong).error


def test_the_table_has_the_baseline(cli, db, labels):
    table = cli("evaluate", "--db", db, "--labels", labels).out
    assert re.search(r"alert on everyone +4 +0.500 +1.000 +0.667 +0.259 +0.250 +1.0 ", table)


def test_other_formats(cli, db, labels):
    command = ("evaluate", "--db", db, "--labels", labels, "--format")
    rows = list(csv.DictReader(cli(*command, "csv").out.splitlines()))
    assert [float(row["erde5"]) for row in rows] == [run["erde5"] for run in evaluate(db, LABELS)]
    assert (rows[0]["ndcg10_at_1"], rows[0]["ndcg10_at_100"]) == ("1.0", "")
    assert "1 & wary & 1 & 1.000 & 0.500 & 0.667" in cli(*command, "latex").out
    assert re.search(r"\| wary +\| +1 \| 1.000 \|", cli(*command, "markdown").out)


def test_intervals_are_in_json_always_and_elsewhere_on_request(cli, tmp_path):
    scores, labels = crowd()
    db = write_campaign(tmp_path / "c.db", scores)
    command = ("evaluate", "--db", db, "--labels", write_labels(tmp_path / "l", labels))
    run = cli(*command, "--json").json[1]
    low, high = run["intervals"]["recall"]
    # Recall is a share of 50 positives, so the normal approximation is near.
    margin = 1.96 * (run["recall"] * (1 - run["recall"]) / 50) ** 0.5
    assert (low, high) == pytest.approx((run["recall"] - margin, run["recall"] + margin), abs=0.02)

    assert f"({low:.3f}–{high:.3f})" not in cli(*command).out
    assert f"({low:.3f}–{high:.3f})" in cli(*command, "--intervals").out
    assert f"({low:.3f}--{high:.3f})" in cli(*command, "--intervals", "--format", "latex").out
    _, row = csv.DictReader(cli(*command, "--intervals", "--format", "csv").out.splitlines())
    assert (float(row["recall_low"]), float(row["recall_high"])) == (low, high)


@pytest.mark.parametrize(("second", "bold"), [(0.705, []), (0.9, [(0, "R"), (1, "P")])])
def test_only_a_lead_beyond_noise_is_bold(cli, tmp_path, second, bold):
    scores, labels = crowd()
    db = write_campaign(tmp_path / "c.db", scores, thresholds=(0.7, second))
    first, other = evaluate(db, labels)
    assert first["precision"] < other["precision"]
    command = ("evaluate", "--db", db, "--labels", write_labels(tmp_path / "l", labels))
    lines = cli(*command, "--format", "markdown").out.splitlines()
    headings, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines[2:6])
    found = [
        (run, name) for run in (0, 1) for name in "PR" if "**" in rows[run][headings.index(name)]
    ]
    assert found == bold


def test_a_second_campaign_or_labels_file_is_refused(cli, db, labels):
    command = ("evaluate", "--db", db, "--labels", labels)
    assert "erisk compare" in cli(*command, "--db", db).error
    assert "--labels is given 2 times" in cli(*command, "--labels", labels).error


def test_an_alert_in_a_stale_answer_counts_from_the_next(cli, labels, tmp_path):
    # Run 0 alerts in round 1, and run 1 in round 2, which is the last.
    db = write_campaign(tmp_path / "c.db", incidents=[(1, 0, "stale"), (2, 1, "stale")])
    command = ("evaluate", "--db", db, "--labels", labels)
    eager, wary = cli(*command, "--json").json
    assert (eager["stale_rounds"], eager["latency"], eager["alerts"]) == ([1], 3, 2)
    assert (wary["stale_rounds"], wary["alerts"]) == ([2], 0)
    assert "Run 1 has a stale answer at the lab in round 2" in " ".join(cli(*command).out.split())


def test_a_stale_round_is_ranked_by_the_answer_before(tmp_path):
    scores = [{"a": 0.3, "b": 0.2, "c": 0.1}, {"c": 0.5}]
    db = write_campaign(tmp_path / "c.db", scores, incidents=[(1, 1, "stale")])
    ndcg = [run["last_ranking"]["ndcg10"] for run in evaluate(db, {"a": 0, "b": 0, "c": 1})]
    assert ndcg == pytest.approx([1, 0.630930])


def test_an_answer_that_may_be_stale_is_named_and_counts_as_filed(cli, labels, tmp_path):
    db = write_campaign(tmp_path / "c.db", incidents=[(1, 0, "unsure")])
    result = cli("evaluate", "--db", db, "--labels", labels, "--json")
    assert (result.json[0]["unsure_rounds"], result.json[0]["latency"]) == ([1], 2)
    assert "Run 0 may have a stale answer at the lab in round 1" in result.err


def test_an_alert_raised_in_a_gap_counts_from_its_end(tmp_path):
    db = write_campaign(tmp_path / "c.db", incidents=[(1, None, "gap")])
    assert evaluate(db, LABELS)[0]["latency"] == 3


def test_a_gap_shows_in_every_format(cli, labels, tmp_path):
    scores = [SCORES[0], {}, {}, *SCORES[1:]]
    db = write_campaign(tmp_path / "c.db", scores, incidents=[(1, None, "gap"), (2, None, "gap")])
    command = ("evaluate", "--db", db, "--labels", labels, "--format")
    result = cli(*command, "json")
    assert (result.json[0]["missed_rounds"], result.json[0]["latency"]) == ([1, 2], 4)
    assert "missed rounds 1 to 2" in result.err
    assert next(csv.DictReader(cli(*command, "csv").out.splitlines()))["missed_rounds"] == "2"
    for form in ("table", "markdown", "latex"):
        assert "missed rounds 1 to 2" in " ".join(cli(*command, form).out.split())


@pytest.mark.parametrize("form", ["table", "json", "csv", "markdown", "latex"])
def test_no_format_passes_escape_codes_on(cli, labels, tmp_path, form):
    db = write_campaign(tmp_path / "\x1b[1m.db", names=("\x1b[2J\x07\x9b", "b"))
    for command in (
        ("evaluate", "--labels", labels),
        ("compare", "--labels", labels),
        ("timings", "--by", "run"),
    ):
        result = cli(*command, "--db", db, "--format", form)
        assert result.code == 0
        assert result.out.replace("\n", "").isprintable()


def test_a_subject_with_no_label_is_an_error_unless_skipped(cli, db, tmp_path):
    labels = write_labels(tmp_path / "few.txt", {"ash": 1, "birch": 1, "dogwood": 0})
    command = ("evaluate", "--db", db, "--labels", labels, "--json")
    assert re.search(r"few.txt: no label for 1 .*\(cedar\)", cli(*command).error)
    skipped = cli(*command, "--skip-unlabelled")
    assert "cedar" in skipped.err
    assert (skipped.json[0]["subjects"], skipped.json[0]["precision"]) == (3, 1)


def test_a_label_with_no_subject_is_reported(cli, db, tmp_path):
    more = LABELS | {"elm": 1}
    result = cli("evaluate", "--db", db, "--labels", write_labels(tmp_path / "l", more), "--json")
    assert "(elm), 1 of them positive" in result.err
    with pytest.warns(UserWarning, match="elm"):
        assert evaluate(db, more) == result.json == evaluate(db, LABELS)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (dict.fromkeys(LABELS, 0), "both classes"),
        ({"elm": 1, "fir": 0}, "another corpus"),
        (LABELS | {"ash": "1"}, "not 0 or 1"),
    ],
)
def test_unusable_labels(db, labels, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(db, labels, skip_unlabelled=True)


def test_no_rounds_yet(cli, empty_db, labels):
    command = ("evaluate", "--db", empty_db, "--labels", labels)
    assert [(run["f1"], run["ranking"]) for run in cli(*command, "--json").json] == [(None, {})] * 2
    assert "No round" in cli(*command).out


def test_the_python_example_in_the_docs_runs(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("campaign.db", "ablation.db"):
        write_campaign(tmp_path / name, [{"subject1": 0.9, "subject2": 0.1}])
    page = (root / "docs" / "measures.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
