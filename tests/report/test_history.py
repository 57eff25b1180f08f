import lxml.html
import pytest
from scipy.special import expit

from erisk_client import replay, train
from erisk_client.campaign.rebuild import rebuild
from erisk_client.store import schema
from tests.report.campaigns import add_rows


@pytest.fixture
def rebuilt(db):
    """Run 0 had another scorer and policy until round 1."""
    first = {"name": "first try", "scorer": "old", "policy": "lenient", "parts": ["old"]}
    same = {"name": "wary", "scorer": "table", "policy": "threshold", "parts": ["words", "table"]}
    runs = [first | {"fingerprint": "first try"}, same | {"fingerprint": "wary"}]
    add_rows(db, schema.former_models, (1, "former", "old-models", runs))
    add_rows(db, schema.timings, (1, 0, "predict", "old", 5), (2, 2, "features", "words", 8))
    return db


@pytest.mark.usefixtures("no_drawing")
def test_the_report_credits_alerts_to_the_policy_that_raised_them(cli, rebuilt, labels):
    out = rebuilt.with_suffix(".html")
    assert cli("report", "--db", rebuilt, "--out", out).code == 0
    rows = lxml.html.parse(out).xpath("//figure[h3='Runs']//tbody/tr")
    assert [row.xpath("td/text()") for row in rows] == [
        ["0", "first try", "0", "1", "old-models", "old", "lenient", "2", "50.0%"],
        ["0", "eager", "2", "-", "campaign.db-models", "linear", "threshold", "0", "0.0%"],
        ["1", "wary", "0", "-", "campaign.db-models", "table", "threshold", "1", "25.0%"],
    ]
    measured = cli("evaluate", "--db", rebuilt, "--labels", labels, "--json")
    assert [run["rebuilt_rounds"] for run in measured.json] == [[2], []]
    assert "Run 0 changed its scorer or policy in round 2" in measured.err


def test_time_goes_to_the_runs_that_used_a_model_in_that_round(cli, rebuilt):
    time = cli("timings", "--db", rebuilt, "--json").json
    spent = {(row["part"], *row["runs"]): row["seconds"] for row in time["by_part"]}
    assert (spent["old", 0], spent["words", 1], spent["words", 0, 1]) == (5, 6, 8)
    assert "lenient" in cli("timings", "--db", rebuilt).out


def test_explain_names_the_policy_of_the_round(cli, rebuilt):
    command = ("explain", "ash", "--db", rebuilt, "--run", 0)
    at_the_alert = cli(*command).out
    assert "Run 0 (first try) alerted on ash in round 1" in at_the_alert
    assert "Scorer then: old. Policy then: lenient." in at_the_alert
    later = cli(*command, "--round", 2).out
    assert "Run 0, with another scorer or policy, alerted on ash in round 1" in later
    assert "The change in round 2 includes a rebuild's." in later
    why = cli(*command, "--round", 2, "--json").json
    assert [period["policy"] for period in why["run_history"]] == ["lenient", why["policy"]]


def test_after_a_real_rebuild_each_round_is_explained_by_its_own_models(cli, synthetic, tmp_path):
    def trained(name, regularisation):
        scorer = {"kind": "classifier", "feature": "words", "params": {"C": regularisation}}
        lineup = {
            "features": {"words": {"kind": "tfidf"}},
            "scorers": {"linear": scorer},
            "runs": [{"scorer": "linear", "policy": "threshold"}],
        }
        return train(synthetic / "train.jsonl", tmp_path / name, lineup=lineup)

    db, first, second = tmp_path / "c.db", trained("first", 1.0), trained("second", 50.0)
    replay(synthetic / "test.jsonl", first, db, max_rounds=2)
    rebuild(db, second)
    replay(synthetic / "test.jsonl", second, db, max_rounds=2)
    subject = cli("export", "--db", db).out.splitlines()[1].split(",")[2]
    for number in (1, 3):
        why = cli("explain", subject, "--db", db, "--round", number, "--json").json
        assert expit(why["total"]) == pytest.approx(why["score"])
    wrong = cli("explain", subject, "--db", db, "--round", 1, "--models", second.folder).out
    assert "not the score that was sent" in wrong
    assert "The client ran on" in cli("timings", "--db", db, "--json").json["statement"]


def test_status_lists_what_a_rebuild_replaced(cli, rebuilt):
    rows = cli("status", "--db", rebuilt).out.split("Before a rebuild")[1].splitlines()
    assert rows[-1].split() == ["0", "0", "1", "old", "lenient"]
