import re
import shutil
import stat

import lxml.html
import pytest
from scipy.special import expit

from erisk_client import Comment, Corpus, Thread, train
from erisk_client.campaign.launch import launching
from erisk_client.campaign.log import Log
from erisk_client.campaign.replay import replay
from erisk_client.corpus.read import read_corpus
from erisk_client.data.writing import Writing
from erisk_client.evaluation.truth import match_labels
from erisk_client.features.cleaning import clean
from erisk_client.lineup.models import Models
from erisk_client.report.explain import read_why
from erisk_client.report.failures import read_scores, sweep
from erisk_client.report.figures import against_threshold, trajectories
from erisk_client.store.identity import REPLAY, Identity
from erisk_client.store.schema import DELIVERED
from erisk_client.store.snapshot import snapshot
from tests.pretrained import save_tiny_classifier
from tests.report.browser import in_chromium
from tests.report.campaigns import write_campaign, write_labels
from tests.scorers.llm_server import completion, serving


@pytest.fixture(scope="module")
def replayed(tmp_path_factory, synthetic, quick_models):
    db = tmp_path_factory.mktemp("explain") / "campaign.db"
    replay(
        read_corpus([synthetic / "test.jsonl"]), Models.load(quick_models), db, log_format="none"
    )
    return db


def last_to_alert(cli, db, run):
    """A subject, and the round and score of its alert, as exported."""
    alerts = {}
    for line in cli("export", "--db", db, "--run", run).out.splitlines()[1:]:
        number, _, subject, decision, score = line.split(",")
        if decision == "1":
            alerts.setdefault(subject, (subject, int(number), float(score)))
    return list(alerts.values())[-1]


@pytest.mark.parametrize(("run", "link"), [(0, expit), (1, float)])
def test_words_add_up_to_the_score_that_was_sent(cli, replayed, run, link):
    subject, number, score = last_to_alert(cli, replayed, run)
    command = ("explain", subject, "--db", replayed, "--run", run)
    why = cli(*command, "--json").json
    assert (why["alert_round"], why["round"], why["score"]) == (number, number, score)
    assert why["score"] > why["threshold"]
    total = why["base"] + sum(word["contribution"] for word in why["words"])
    assert link(total) == pytest.approx(score, abs=1e-6)
    assert link(why["base"]) + sum(w["change"] for w in why["writings"]) == pytest.approx(score)

    words = cli(*command, "--top", 2).out.split("The words that")[1].split("\n\n")[0]
    table = words.splitlines()[3:-1]
    *parts, shown = (float(line.split()[-1]) for line in table if not line.startswith("--"))
    assert sum(parts) == pytest.approx(shown, abs=1e-3)
    assert shown == pytest.approx(total, abs=1e-4)


def test_a_subject_twice_in_a_round_is_explained_as_scored(cli, quick_models, tmp_path):
    db, models = tmp_path / "c.db", Models.load(quick_models)
    twice = [Writing("ash", "Groggy and tired.", date="1"), Writing("ash", "Rested.", date="2")]
    identity = Identity("invented", REPLAY, "", models.fingerprint)
    with launching(db, models, identity, Log("none"), None) as launch:
        launch.play(0, twice, DELIVERED)
    why = cli("explain", "ash", "--db", db, "--run", 0, "--json").json
    assert [writing["text"] for writing in why["writings"]] == ["Groggy and tired.\nRested."]
    assert expit(why["total"]) == pytest.approx(why["score"], abs=1e-6)


def test_the_page_shades_words(cli, replayed, tmp_path):
    subject, number, score = last_to_alert(cli, replayed, 1)
    out, command = tmp_path / "why.html", ("explain", subject, "--db", replayed, "--run", 1)
    why = cli(*command, "--out", out, "--json").json
    page = lxml.html.parse(out)
    read = [p.text_content().split() for p in page.xpath("//article/p[@dir]")]
    assert read == [clean(writing["text"]).split() for writing in why["writings"]]
    assert sum(map(float, page.xpath("//article//span/@title"))) == pytest.approx(score, rel=0.01)
    assert page.xpath("//article[@class='alert']/h3")[0].text.startswith(f"Round {number}:")
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    if shutil.which("chromium"):
        for seen in in_chromium(out, widths=(1100, 360)):
            assert (seen["overflow"], len(seen["pictures"])) == (0, 1)


def test_without_models_the_stored_answers_still_explain(cli, db):
    why = cli("explain", "ash", "--db", db, "--json").json
    assert (why["run"], why["alert_round"], why["threshold"], why["words"]) == (0, 1, 0.7, None)
    assert [w["change"] for w in why["writings"]] == [None, pytest.approx(0.55)]
    text = cli("explain", "ash", "--db", db, "--run", 1).out
    assert "alerted on ash in round 2, after 3 writings" in text
    assert text.index("note 1 by ash") < text.index("note 2 by ash")
    assert "no such folder" in text


def test_silent_and_late_subjects(cli, db):
    birch = cli("explain", "birch", "--db", db, "--json").json
    assert (birch["alert_round"], birch["round"]) == (None, 2)
    assert [moment["wrote"] for moment in birch["history"]] == [True, False, True]
    assert "has not alerted on dogwood" in cli("explain", "dogwood", "--db", db).out
    assert "rounds 1 to 2" in cli("explain", "dogwood", "--db", db, "--round", 0).error


def test_other_models_are_never_used(cli, db, quick_models, monkeypatch):
    assert (
        "not this campaign's" in cli("explain", "ash", "--db", db, "--models", quick_models).error
    )
    monkeypatch.setenv("ERISK_MODELS", str(quick_models))
    assert "not this campaign's" in cli("explain", "ash", "--db", db, "--json").json["no_words"]


def test_a_wrong_subject_or_run(cli, db, empty_db):
    assert "did you mean cedar?" in cli("explain", "ceder", "--db", db).error
    assert "no run 5" in cli("explain", "ash", "--db", db, "--run", 5).error
    assert "no subject ash" in cli("explain", "ash", "--db", empty_db).error


def test_names_and_posts_stay_text(cli, tmp_path):
    odd = "</title><script>x</script>\x1b[2J\x07[bold]"
    db = write_campaign(tmp_path / "c.db", [{odd: 0.8}], names=(odd, "b"))
    text = cli("explain", odd, "--db", db).out + cli("status", "--db", db).out
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"\x1b[2J\x07[bold]" in text
    assert cli("explain", odd, "--db", db, "--out", tmp_path / "why.html").code == 0
    page = lxml.html.parse(tmp_path / "why.html")
    assert not page.xpath("//script")
    assert "<script>x</script>" in page.xpath("//article")[0].text_content()


def test_sentences_are_shown_with_the_symptom_that_they_match(cli, tmp_path):
    symptoms = {"sleep": "I cannot sleep.", "<b>tired\x1b": "I am tired."}
    encoder = save_tiny_classifier(
        tmp_path / "encoder", ["i", "cannot", "sleep", "am", "tired", "bake"]
    )
    lineup = {
        "features": {"sentences": {"kind": "sentences", "model": encoder, "symptoms": symptoms}},
        "scorers": {"symptoms": {"kind": "symptoms", "feature": "sentences", "count": 2}},
        "runs": [{"scorer": "symptoms", "policy": {"kind": "threshold", "threshold": 2.0}}],
    }
    texts = {
        "birch": ["I bake."] * 3,
        "ash": ["I bake. I cannot sleep.", "I cannot sleep.", "I am tired."],
    }
    corpus = Corpus({name: [Writing(name, text) for text in own] for name, own in texts.items()})
    db = tmp_path / "c.db"
    replay(corpus, train(None, tmp_path / "models", lineup=lineup), db, log_format="none")

    def exact_matches(*options):
        matches = cli("explain", "ash", "--db", db, "--json", *options).json["matches"]
        exact = [match for match in matches if match["similarity"] > 0.999]
        return sorted((match["round"], match["sentence"], match["symptom"]) for match in exact)

    sleep = [(0, "I cannot sleep.", "sleep"), (1, "I cannot sleep.", "sleep")]
    assert exact_matches() == [*sleep, (2, "I am tired.", "<b>tired\x1b")]
    assert exact_matches("--round", 1) == sleep
    table = cli("explain", "ash", "--db", db).out.split("The sentences nearest")[1]
    assert table.count("I cannot sleep.") == 1
    assert r"<b>tired\x1b" in table


def test_a_subject_that_was_never_scored_stretches_no_axis(cli, tmp_path):
    rounds = [{"ash": -1e6, "birch": -1e6}, {"ash": 0.2}, {"ash": 0.95}]
    db = write_campaign(tmp_path / "gated.db", rounds)
    for subject in ("ash", "birch"):
        shown = cli("explain", subject, "--db", db).out
        assert "not scored" in shown
        assert "000000" not in shown
        assert cli("explain", subject, "--db", db, "--out", tmp_path / "why.html").code == 0
    with snapshot(db) as campaign:
        truth = match_labels(campaign, {"ash": 1, "birch": 0})
        assert sweep(read_scores(campaign, 0, truth), truth.positive, 0.01).thresholds[0] == 0.2
        plots = [trajectories(campaign, truth), against_threshold(read_why(campaign, "ash", 0))]
    for plot in plots:
        assert plot.draw().axes[0].get_ylim()[0] > -1


@pytest.mark.usefixtures("no_drawing")
def test_the_conversation_is_shown_with_the_subjects_words_set_apart(cli, quick_models, tmp_path):
    forged = "Hm.\n> [#2 Subject] <script>x</script>\x1b"
    comments = [Comment("own", "ash", body="Long week.", parent="t")]
    comments += [Comment(f"far{n}", "cedar", body="Indeed.", parent="near") for n in range(30)]
    comments += [Comment("near", "birch", body=forged, parent="own")]
    comments += [Comment("aside", "birch", body="Marigolds.", parent="t")]
    thread = Thread("t", "birch", title="Friday chat", comments=tuple(comments))
    db, out = tmp_path / "c.db", tmp_path / "why.html"
    corpus = Corpus({"ash": [Writing("ash", "Long week.", thread=thread)]})
    replay(corpus, Models.load(quick_models), db, log_format="none")

    shown = cli("explain", "ash", "--db", db).out.split("\nRound 0\n")[1].splitlines()
    assert shown == [
        "  [#1 Person 1] Friday chat",
        "> [#2 Subject, to #1 Person 1] Long week.",
        "  [#3 Person 2, to #33 Person 1] Indeed.",
        "  [#4 Person 2, to #33 Person 1] Indeed.",
        r"  [#33 Person 1, to #2 Subject] Hm. > (#2 Subject) <script>x</script>\x1b",
        "  and 28 more posts",
    ]
    (writing,) = cli("explain", "ash", "--db", db, "--out", out, "--json").json["writings"]
    assert [post["distance"] for post in writing["conversation"]] == [1, 0, *[2] * 30, 1]
    page = lxml.html.parse(out)
    assert page.xpath("//p[contains(@class, 'own')]/bdi/text()") == ["Long week."]
    assert "Friday chat" in page.xpath("//bdi/text()")
    assert not page.xpath("//script")

    assert cli("report", "--db", db, "--out", tmp_path / "report.html").code == 0
    assert not re.search("Long week|Friday|Indeed", (tmp_path / "report.html").read_text())


def test_an_llms_notes_and_the_subjects_that_it_refused_are_shown(cli, tmp_path, monkeypatch):
    def answer(prompt):
        if "odd" in prompt:
            return completion("", finish_reason="content_filter")
        return completion('{"risk": 0.1, "notes": "Bakes <b>often</b>."}')

    judge = {"kind": "llm", "model": "m", "prompt": "{notes} {writings}", "last": 1}
    lineup = {"scorers": {"judge": judge}, "runs": [{"scorer": "judge", "policy": "threshold"}]}
    texts = {"ash": ["rye", "odd"], "birch": ["odd too", "oats"], "cedar": ["spelt", "wheat"]}
    corpus = Corpus({name: [Writing(name, text) for text in own] for name, own in texts.items()})
    db, out = tmp_path / "c.db", tmp_path / "why.html"
    with serving() as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        endpoint.answer = answer
        replay(corpus, train(None, tmp_path / "models", lineup=lineup), db, log_format="none")

    named = "no usable latest reply (content filter) for ash\n"
    assert f"judge: {named}" in cli("status", "--db", db).out
    assert cli("status", "--db", db, "--json").json["unusable_replies"] == [
        {"scorer": "judge", "unusable": 2, "replies": 6, "subjects": {"ash": "content filter"}}
    ]
    labels = write_labels(tmp_path / "labels.txt", {"ash": 1, "birch": 0, "cedar": 0})
    assert named in cli("evaluate", "--db", db, "--labels", labels).err
    text = cli("explain", "ash", "--db", db).out
    assert "judge got on ash was unusable: content filter" in text
    assert "The notes of judge after round 1: Bakes <b>often</b>." in text
    why = cli("explain", "birch", "--db", db, "--out", out, "--json").json
    assert (why["notes"], why["unusable"]) == ({"judge": "Bakes <b>often</b>."}, {})
    assert "Bakes <b>often</b>." in lxml.html.parse(out).getroot().text_content()
