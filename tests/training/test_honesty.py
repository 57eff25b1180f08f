"""Measures that can be believed, and policies that keep their meaning."""

import csv
import random

import numpy as np
import pytest

from erisk_client import (
    Corpus,
    EriskError,
    Policy,
    Scorer,
    Vectors,
    Writing,
    evaluate,
    replay,
    synthetic_corpus,
    train,
    tune,
    tune_campaign,
)

CORPUS = synthetic_corpus(24, 6)
FITS = []


def noise(names):
    """Random words. a1 and b1 have the same writings, bar the first."""
    histories = {}
    for name in names:
        chance = random.Random(name[1:])
        texts = [" ".join(f"w{chance.random():.8f}x" for _ in range(9)) for _ in range(4)]
        texts = [text.translate(str.maketrans("0123456789.", "abcdefghijk")) for text in texts]
        histories[name] = [Writing(name, text) for text in texts[name[0] == "b" :]]
    return Corpus(histories, {name: int(name[1:]) % 2 for name in names})


LINEAR = {
    "features": {"words": {"kind": "tfidf"}},
    "scorers": {"linear": {"kind": "classifier", "feature": "words"}},
    "runs": [{"scorer": "linear", "policy": "threshold", "aim": "f1"}],
}


def test_a_repeated_subject_does_not_leak_across_folds(tmp_path, capsys):
    corpus = noise([f"{release}{number}" for release in "ab" for number in range(30)])
    corpus = Corpus(corpus.histories, {**corpus.labels, "b4": 1})
    models = train(corpus, tmp_path / "m", lineup=LINEAR)
    assert models.measures[0]["f1"] < 0.75
    said = capsys.readouterr().err
    assert "30 subjects mostly repeat" in said
    assert "labels disagree for 1 people, such as a4 and b4" in said
    assert "alerting on everyone is best for f1" in said
    assert tune(corpus, lineup=LINEAR, aims="f1").chosen[0].measures["f1"] < 0.75


def test_replaying_and_tuning_on_training_subjects_is_said(tmp_path, capsys):
    models = train(noise([f"a{n}" for n in range(12)]), tmp_path / "m", lineup=LINEAR)
    replay(noise(["b20", "b21"]), models, tmp_path / "new.db")
    assert "training corpus" not in capsys.readouterr().err
    seen = noise(["b1", "b2", "b3", "b20"])
    replay(seen, models, tmp_path / "c.db")
    tune_campaign(tmp_path / "c.db", seen.labels, jobs=1)
    said = capsys.readouterr().err
    assert said.count("3 of these 4 subjects were in the models' training corpus") == 2


class Tired(Scorer):
    def fit(self, data):
        FITS.append(len(data.labels))

    def step(self, batch, state):
        return [float("tired" in text or "weary" in text) for text in batch.texts]


def own(policy, **run):
    runs = [{"scorer": "s", "policy": policy, **run}]
    return {"scorers": {"s": {"kind": Tired}}, "runs": runs}


@pytest.mark.parametrize(
    ("options", "fits"),
    [({}, [24]), ({"folds": 2}, [24, 12, 12]), ({"validation": 0.5}, [24, 12])],
)
def test_a_costly_model_can_be_fitted_less_often(options, fits, tmp_path):
    FITS.clear()
    models = train(CORPUS, tmp_path / "m", lineup=own("threshold"), **options)
    assert (FITS, len(models.measures)) == (fits, len(options))
    if "folds" in options:  # It learns nothing, so a replay is the oracle.
        replay(CORPUS, models, tmp_path / "c.db")
        (measured,) = evaluate(tmp_path / "c.db", CORPUS.labels)
        assert models.measures[0]["erde5"] == pytest.approx(measured["erde5"])


def test_train_and_tune_print_tables_for_a_spreadsheet(synthetic, shell):
    options = f"{synthetic}/train.jsonl --lineup quick --folds 2 --format csv"
    runs = list(csv.DictReader(shell(f"erisk train {options} --out m").stdout.splitlines()))
    assert [0.4 < float(run["f1"]) <= 1 for run in runs] == [True, True]
    printed = shell(f"erisk tune {options} --jobs 1 --aim f1 --aim erde5 --out t.toml").stdout
    assert {row["aim"] for row in csv.DictReader(printed.splitlines())} == {"f1", "erde5"}


class Confirmed(Policy):
    threshold: float = 0.5
    times: int = 2

    def initial_state(self):
        return {"seen": 0}

    def weigh(self, now, state):
        state["seen"] += now.active & (now.scores > 0)
        return np.where(state["seen"] >= self.times, state["seen"], 0.0), np.nan


def test_a_teams_policy_varies_and_is_never_switched_off(tmp_path, capsys):
    nearly_all = Corpus(CORPUS.histories, {s: int(n > 2) for n, s in enumerate(CORPUS.subjects)})
    tables = own({"kind": Confirmed, "vary": {"times": [3, 1, 2]}}, aim="f1")
    models = train(nearly_all, tmp_path / "m", lineup=tables)
    assert "everyone is best for f1 on this corpus, but it keeps" in capsys.readouterr().err
    for policy in (models.runs[0].policy, tune(CORPUS, lineup=tables).lineup.runs[0].policy):
        assert (type(policy), policy.times) == (Confirmed, 1)
        assert policy.threshold >= 0
    with pytest.raises(EriskError, match="a policy that varies needs an aim"):
        train(CORPUS, tmp_path / "no", lineup=own(tables["runs"][0]["policy"]))


def test_tuning_on_a_campaign_keeps_a_teams_policy_and_its_settings(tmp_path):
    tables = own({"kind": Confirmed, "times": 2, "threshold": 9})
    tables["runs"].append({"scorer": "s", "policy": "threshold"})
    replay(CORPUS, train(CORPUS, tmp_path / "m", lineup=tables), tmp_path / "c.db")
    ours, built_in = tune_campaign(tmp_path / "c.db", CORPUS.labels, allow_code=True).lineup.runs
    assert (type(ours.policy), ours.policy.times) == (Confirmed, 2)
    assert 0 <= ours.policy.threshold < 9
    assert type(built_in.policy) is not Confirmed


class TwiceAbove(Policy):
    threshold: float = 5

    def initial_state(self):
        return {"above": 0}

    def weigh(self, now, state):
        state["above"] += now.active & (now.scores > self.threshold)
        return np.where(state["above"] >= 2, np.inf, -np.inf), np.nan


def test_a_policy_that_weighs_by_its_threshold_does_what_tuning_said(tmp_path):
    tables = own({"kind": TwiceAbove})
    replay(CORPUS, train(CORPUS, tmp_path / "m", lineup=tables), tmp_path / "c.db")
    (said,) = tune_campaign(tmp_path / "c.db", CORPUS.labels, allow_code=True).chosen
    tables["runs"][0]["policy"]["threshold"] = said.choice.policy.threshold
    replay(CORPUS, train(CORPUS, tmp_path / "tuned", lineup=tables), tmp_path / "tuned.db")
    assert evaluate(tmp_path / "tuned.db", CORPUS.labels)[0]["f1"] == said.measures["f1"] > 0.5


class Count(Vectors):
    width = 1
    word: str

    def encode(self, source):
        return np.array([[text.count(self.word)] for text in source.texts], np.float32)


class Sum(Scorer):
    feature: list[str]

    def fit(self, data):
        self.total = float(sum(data[name].sum() for name in self.feature))

    def step(self, batch, state):
        return sum(batch[name][:, 0] for name in self.feature)


def test_a_teams_scorer_reads_several_features_if_they_give_vectors(tmp_path):
    features = {word: {"kind": Count, "word": word} for word in ("tired", "weary")}
    tables = own("threshold", aim="f1") | {"features": features}
    tables["scorers"]["s"] = {"kind": Sum, "feature": list(features)}
    text = " ".join(w.text for history in CORPUS.histories.values() for w in history)
    total = train(CORPUS, tmp_path / "m", lineup=tables).parts["s"].total
    assert total == text.count("tired") + text.count("weary")
    features["weary"] = {"kind": "tfidf"}
    with pytest.raises(EriskError, match="'weary' gives your own class no vector"):
        train(CORPUS, tmp_path / "refused", lineup=tables)
