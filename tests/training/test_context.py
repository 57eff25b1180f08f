"""Dates, threads and context reach features and scorers alike in training and in a campaign."""

import numpy as np
import pytest

from erisk_client import Comment, Corpus, SubjectScorer, Thread, Vectors, time_of, train
from erisk_client.errors import InputError
from erisk_client.formats.threads import from_thread
from erisk_client.training.reuse import Record
from tests.streams import TRAIN, streamed


def reply(subject, label, day):
    """Only what was answered, and the hour, tell the classes apart."""
    date = f"2024-01-0{day}T{3 if label else 15:02}:00:00"
    question = "Who cannot sleep?" if label else "Who likes tea?"
    comment = Comment("c", subject, date, "I do, as it happens.", "t")
    return from_thread(subject, Thread("t", "host", date, question, "", (comment,)))


LABELS = {f"s{number:02}": number % 2 for number in range(12)}
CORPUS = Corpus({s: [reply(s, y, day) for day in (1, 2)] for s, y in LABELS.items()}, LABELS)
POSITIVE = np.array(list(LABELS.values()), bool)


def separates(scores):
    return scores[POSITIVE].min() > scores[~POSITIVE].max()


@pytest.mark.parametrize("default", [False, True])
def test_one_lineup_has_runs_with_context_and_without(default, tmp_path):
    features = {f"words-{on}": {"kind": "tfidf", "context": on} for on in (True, False)}
    scorers = {f"{name}-linear": {"kind": "classifier", "feature": name} for name in features}
    scorers |= {f"ss3-{on}": {"kind": "ss3", "context": on} for on in (True, False)}
    runs = [{"scorer": name, "policy": "threshold", "aim": "f1"} for name in scorers]
    tables = {"context": default, "features": features, "scorers": scorers, "runs": runs}
    models = train(CORPUS, tmp_path / "models", lineup=tables)
    out_of_fold = Record.load(models).out_of_fold
    for number, run in enumerate(models.runs):
        live = streamed(models.with_runs([run]), CORPUS)[-1]
        assert separates(live) == ("True" in run.scorer), run.scorer
        assert separates(out_of_fold[run.scorer].scores[-1]) == ("True" in run.scorer), run.scorer
        explained = models.explain(number, CORPUS.histories["s01"])
        assert explained.score == pytest.approx(live[1])


def test_context_on_a_scorer_that_reads_no_text_is_refused():
    scorers = {"linear": {"kind": "classifier", "feature": "words", "context": True}}
    runs = [{"scorer": "linear", "policy": "threshold"}]
    with pytest.raises(InputError, match="it reads no text itself; set context on 'words'"):
        train(
            CORPUS,
            "",
            lineup={"features": {"words": {"kind": "tfidf"}}, "scorers": scorers, "runs": runs},
        )


class Hours(Vectors):
    width = 24

    def encode(self, source):
        hours = [time_of(writing).hour for writing in source.writings]
        return np.eye(24, dtype=np.float32)[hours]


def test_a_feature_reads_dates_in_training_as_in_a_campaign(tmp_path):
    tables = {
        "features": {"hours": {"kind": Hours}},
        "scorers": {"linear": {"kind": "classifier", "feature": "hours"}},
        "runs": [{"scorer": "linear", "policy": "threshold", "aim": "f1"}],
    }
    assert separates(streamed(train(CORPUS, tmp_path / "models", lineup=tables), CORPUS)[-1])


def answered(subject, label):
    """Only what others reply tells the classes apart."""
    comment = Comment("c", "host", "", "You sound tired." if label else "Well done.", "t")
    return from_thread(subject, Thread("t", subject, "", "", "Long week.", (comment,)))


ANSWERED = Corpus({s: [answered(s, y)] * 2 for s, y in LABELS.items()}, LABELS)


class Tired(SubjectScorer):
    def score(self, subject):
        return "tired" in subject.texts[0]


@pytest.mark.parametrize("text", ["own", "parents", "replies", "thread"])
def test_every_kind_of_reader_gets_the_text_that_it_names(text, tmp_path):
    corpus = CORPUS if text == "parents" else ANSWERED
    scorers = {
        "linear": {"kind": "classifier", "feature": "words"},
        "ss3": {"kind": "ss3", "text": text},
    }
    if text != "parents":
        scorers["history"] = {"kind": Tired, "text": text}
    tables = {
        "features": {"words": {"kind": "tfidf", "text": text}},
        "scorers": scorers,
        "runs": [{"scorer": name, "policy": "threshold", "aim": "f1"} for name in scorers],
    }
    models = train(corpus, tmp_path / "models", lineup=tables)
    out_of_fold = Record.load(models).out_of_fold
    for run in models.runs:
        for scores in (streamed(models.with_runs([run]), corpus), out_of_fold[run.scorer].scores):
            assert separates(scores[-1]) == (text != "own"), run.scorer


def test_what_has_learnt_nothing_of_threads_is_not_thrown_off_by_them(tmp_path, capsys):
    texts = ["own", "replies", "thread"]
    scorers = {f"of-{text}": {"kind": "classifier", "feature": text} for text in texts}
    scorers["both"] = {"kind": "classifier", "feature": ["own", "replies"]}
    tables = {
        "features": {text: {"kind": "tfidf", "text": text} for text in texts},
        "scorers": {**scorers, "all": {"kind": "ensemble", "members": list(scorers)}},
        "runs": [{"scorer": "all", "policy": "threshold"}],
    }
    positives = {s: own for s, own in TRAIN.histories.items() if TRAIN.labels[s]}
    one_sided = Corpus({**TRAIN.without_threads().histories, **positives}, TRAIN.labels)
    models = train(one_sided, tmp_path / "m", lineup=tables)
    assert "100% of the positives and 0% of the controls have threads" in capsys.readouterr().err
    assert np.array_equal(streamed(models, ANSWERED), streamed(models, ANSWERED.without_threads()))
    again = train(None, tmp_path / "again", lineup=tables, reuse=models.folder)
    assert again.fingerprints == models.fingerprints
    tables["runs"][0]["scorer"] = "of-replies"
    with pytest.raises(InputError, match="nothing to learn from, as under 5 subjects of a class"):
        train(TRAIN.without_threads(), tmp_path / "none", lineup=tables)


def test_an_ensemble_explains_replies_as_one_lump(tmp_path):
    texts = ["replies", "own"]
    scorers = {f"of-{text}": {"kind": "classifier", "feature": text} for text in texts}
    tables = {
        "features": {text: {"kind": "tfidf", "text": text} for text in texts},
        "scorers": {**scorers, "all": {"kind": "ensemble", "members": list(scorers)}},
        "runs": [{"scorer": "all", "policy": "threshold"}],
    }
    models = train(ANSWERED, tmp_path / "m", lineup=tables)
    explained = models.explain(0, ANSWERED.histories["s01"])
    assert [word for word, _ in explained.words[0]] == ["long", "week", "[replies]"]
    assert explained.score == pytest.approx(streamed(models, ANSWERED)[-1][1])
