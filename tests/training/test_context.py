"""Dates, threads and context reach features and scorers alike in training and in a campaign."""

import numpy as np
import pytest

from erisk_client import Comment, Corpus, Thread, Vectors, time_of, train
from erisk_client.errors import InputError
from erisk_client.formats.threads import from_thread
from erisk_client.training.reuse import Record
from tests.streams import streamed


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
    out_of_fold = Record.load(models.folder, models.lineup).out_of_fold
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
