"""Models that a team has trained already, against their own libraries on the same text."""

import shutil
from dataclasses import replace
from itertools import pairwise

import cloudpickle
import joblib
import numpy as np
import pytest
import sklearn
import skops.io
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.svm import LinearSVC

from erisk_client import Models, check_lineup, train
from erisk_client.data.text import text_of
from erisk_client.errors import InputError
from erisk_client.lineup.parse import read_lineup
from erisk_client.policies.rules import Mad
from tests.pretrained import save_tiny_classifier
from tests.streams import TEST, TRAIN, corpus_of, joined, labels_of, streamed

WORDS = {word for text in joined(TRAIN) for word in text.split()}


def imported(scorer, tmp_path, allow_code=False):
    """With no corpus, and loaded with no leave to run code, after its source has gone."""
    lineup = {"scorers": {"s": scorer}, "runs": [{"scorer": "s", "policy": "threshold"}]}
    train(None, tmp_path / "models", lineup=lineup, allow_code=allow_code)
    shutil.rmtree(tmp_path / "source")
    return Models.load(tmp_path / "models")


def assert_scores_as(models, library, last=None):
    expected = []
    for read in range(1, TEST.rounds + 1):
        histories = [TEST.histories[subject][:read][-(last or read) :] for subject in TEST.subjects]
        expected.append(library(["\n".join(filter(None, map(text_of, h))) for h in histories]))
    assert np.ptp(expected) > 0.02
    np.testing.assert_allclose(streamed(models), expected, atol=1e-5, rtol=0)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def fitted(estimator, names=(0, 1)):
    labels = np.array(names)[labels_of(TRAIN).astype(int)]
    return make_pipeline(TfidfVectorizer(), estimator).fit(joined(TRAIN), labels)


def saved_ss3(folder, ngrams=1, names=("negative", "positive")):
    import pyss3

    pyss3.set_verbosity(0)
    model = pyss3.SS3(name="last_year")
    model.fit(joined(TRAIN), [names[int(label)] for label in labels_of(TRAIN)], n_grams=ngrams)
    model.save_model(str(folder))
    return model, str(folder / "ss3_models" / "last_year.ss3m")


def test_a_pickled_pipeline_needs_leave_once_and_is_then_plain_data(source, tmp_path):
    pipeline = fitted(LogisticRegression(C=10))
    joblib.dump(pipeline, source / "old.joblib")
    scorer = {"kind": "sklearn", "path": str(source / "old.joblib")}
    with pytest.raises(InputError, match="--allow-code"):
        imported(scorer, tmp_path)
    models = imported(scorer, tmp_path, allow_code=True)
    assert_scores_as(models, lambda texts: pipeline.predict_proba(texts)[:, 1])


def test_a_pipeline_with_no_probabilities_and_named_classes(source, tmp_path):
    pipeline = fitted(LinearSVC(), ["well", "at risk"])
    skops.io.dump(pipeline, source / "old.skops")
    scorer = {"kind": "sklearn", "path": str(source / "old.skops"), "last": 3}
    with pytest.raises(InputError, match=r"set positive .* at risk, well"):
        imported(scorer, tmp_path)
    models = imported(scorer | {"positive": "at risk"}, tmp_path)
    assert_scores_as(models, lambda texts: -pipeline.decision_function(texts), last=3)


def pipelines():
    """For each, whether a history's terms can be counted a writing at a time."""
    regression = LogisticRegression(C=10)
    words = make_pipeline(CountVectorizer(ngram_range=(1, 2)), TfidfTransformer())
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), dtype=np.float32)
    union = FeatureUnion(
        [("w", words), ("x", "drop"), ("g", grams)], transformer_weights={"g": 0.5}
    )
    search = GridSearchCV(make_pipeline(TfidfVectorizer(), regression), {}, cv=2)
    yield True, search
    yield True, make_pipeline(union, regression)
    for countable, settings in [
        (True, {"ngram_range": (2, 4), "stop_words": "english", "sublinear_tf": True}),
        (True, {"ngram_range": (1, 3), "token_pattern": r"\S+", "binary": True, "use_idf": False}),
        (True, {"strip_accents": "ascii", "lowercase": False, "norm": "l1"}),
        (False, {"analyzer": "char", "ngram_range": (1, 3)}),
        (False, {"token_pattern": r"\w+\W+\w+"}),
        (False, {"token_pattern": r"\w+$"}),
    ]:
        yield countable, make_pipeline(TfidfVectorizer(**settings), regression)
    yield False, make_pipeline(HashingVectorizer(n_features=512), regression)


def clipped_corpus():
    """Writings of a word or two, so that most n-grams reach over several."""
    chance, texts = np.random.default_rng(0), {}
    for subject, text in zip(TRAIN.subjects[:8], joined(TRAIN), strict=False):
        ends = np.cumsum(chance.integers(3, size=TEST.rounds + 1))
        texts[subject] = [" ".join(text.split()[a:b]) for a, b in pairwise(ends)]
    return corpus_of(texts)


@pytest.mark.parametrize(("countable", "pipeline"), list(pipelines()))
def test_running_counts_give_the_pipelines_own_scores(source, capsys, countable, pipeline):
    pipeline = clone(pipeline).fit(joined(TRAIN), labels_of(TRAIN))
    joblib.dump(pipeline, source / "old.joblib")
    scorers = {"s": {"kind": "sklearn", "path": str(source / "old.joblib")}}
    lineup = {"scorers": scorers, "runs": [{"scorer": "s", "policy": "threshold"}]}
    models = train(None, source / "models", lineup=lineup, allow_code=True)
    assert ("will read whole histories" in capsys.readouterr().err) != countable
    for corpus in (TEST, clipped_corpus()):
        for read, scores in enumerate(streamed(models, corpus), 1):
            histories = [map(text_of, corpus.histories[s][:read]) for s in corpus.subjects]
            expected = pipeline.predict_proba(["\n".join(filter(None, h)) for h in histories])
            np.testing.assert_allclose(scores, expected[:, 1], atol=1e-12, rtol=0)


def test_a_pipeline_that_names_a_teams_function_stays_code(source, tmp_path):
    pipeline = make_pipeline(TfidfVectorizer(preprocessor=shout), LogisticRegression())
    joblib.dump(pipeline.fit(joined(TRAIN), labels_of(TRAIN)), source / "old.pkl")
    with pytest.raises(InputError, match="--allow-code"):
        imported({"kind": "sklearn", "path": str(source / "old.pkl")}, tmp_path, allow_code=True)
    models = Models.load(tmp_path / "models", allow_code=True)
    assert_scores_as(models, lambda texts: pipeline.predict_proba(texts)[:, 1])


@pytest.mark.parametrize(
    ("name", "dump"), [("old.joblib", joblib.dump), ("old.skops", skops.io.dump)]
)
def test_a_pipeline_of_another_scikit_learn_is_refused(source, tmp_path, monkeypatch, name, dump):
    def saved_by(version):
        with monkeypatch.context() as patch:
            patch.setattr(sklearn.base, "__version__", version)
            dump(fitted(LogisticRegression()), source / name)
        return {"kind": "sklearn", "path": str(source / name)}

    with pytest.raises(InputError, match=r"scikit-learn 1\.3\.2.* again here, or .* `python`"):
        imported(saved_by("1.3.2"), tmp_path, allow_code=True)
    with pytest.raises(InputError, match=r"pip install scikit-learn==1\.30\.1"):
        imported(saved_by("1.30.1"), tmp_path, allow_code=True)
    imported(saved_by(sklearn.__version__.rpartition(".")[0] + ".99"), tmp_path, allow_code=True)


def test_a_pipeline_with_a_lambda_is_refused_with_advice(source, tmp_path):
    pipeline = make_pipeline(TfidfVectorizer(preprocessor=lambda text: text), LogisticRegression())
    pipeline.fit(joined(TRAIN), labels_of(TRAIN))
    (source / "old.pkl").write_bytes(cloudpickle.dumps(pipeline))
    with pytest.raises(InputError, match="defined with def"):
        imported({"kind": "sklearn", "path": str(source / "old.pkl")}, tmp_path, allow_code=True)


def shout(text):
    return text.upper()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: fitted(LogisticRegression())[-1], "as one Pipeline"),
        (lambda: make_pipeline(TfidfVectorizer(), LogisticRegression()), "no fitted classifier"),
        (dict, "holds a dict"),
        (lambda: fitted(Ridge()), "holds a Ridge"),
        (lambda: fitted(VotingClassifier([("a", LinearSVC())])), "gives no scores"),
    ],
)
def test_what_is_no_text_pipeline_is_refused(source, tmp_path, content, message):
    joblib.dump(content(), source / "old.joblib")
    with pytest.raises(InputError, match=f"{message}.* `python`"):
        imported({"kind": "sklearn", "path": str(source / "old.joblib")}, tmp_path, allow_code=True)


@pytest.mark.parametrize(("ngrams", "last"), [(1, None), (3, 2)])
def test_pyss3(source, tmp_path, ngrams, last):
    model, path = saved_ss3(source, ngrams)
    positive = model.get_category_index("positive")

    def library(texts):
        sums = np.array([model.classify(text, sort=False) for text in texts])
        return sums[:, positive] - sums[:, 1 - positive]

    scorer = {"kind": "pyss3", "path": path} | ({"last": last} if last else {})
    assert_scores_as(imported(scorer, tmp_path), library, last)


@pytest.mark.parametrize(("kind", "last"), [("pyss3", {}), ("pyss3", {"last": 3}), ("sklearn", {})])
def test_they_catch_up_on_the_writings_that_a_gate_skipped(source, tmp_path, kind, last):
    ss3 = {"kind": "pyss3", "path": saved_ss3(source)[1]}
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    skops.io.dump(pipeline.fit(joined(TRAIN), labels_of(TRAIN)), source / "old.skops")
    plain = ss3 | last if kind == "pyss3" else {"kind": kind, "path": str(source / "old.skops")}
    gate = {"scorer": "cheap", "above": 0.0, "skip_alerted": False}
    scorers = {"gated": plain | {"only_if": gate}, "cheap": ss3 | {"last": 1}, "plain": plain}
    runs = [{"scorer": name, "policy": "threshold"} for name in scorers]
    models = train(None, tmp_path / "models", lineup={"scorers": scorers, "runs": runs})
    gated, cheap, plain = (streamed(replace(models, runs=[run])) for run in models.runs)
    passed = cheap > 0
    assert (passed[1:] & ~passed[:-1]).any()
    np.testing.assert_allclose(gated[passed], plain[passed])
    assert gated[0][~passed[0]].max() < plain.min()


@pytest.mark.parametrize(
    ("config", "settings", "label"),
    [
        ({}, {}, "LABEL_1"),
        ({"num_labels": 1}, {"last": 1}, "LABEL_0"),
        ({"id2label": dict(enumerate(["low", "risk", "none"]))}, {"positive": "risk"}, "risk"),
    ],
)
def test_a_transformer(source, tmp_path, config, settings, label):
    path = save_tiny_classifier(source, WORDS, **config)
    from transformers import pipeline

    classify = pipeline("text-classification", path, top_k=None, truncation=True, max_length=50)
    classify.tokenizer.truncation_side = "left"

    def library(texts):
        return [{c["label"]: c["score"] for c in found}[label] for found in classify(texts)]

    models = imported({"kind": "transformer", "path": path, **settings}, tmp_path)
    assert_scores_as(models, library, settings.get("last"))


def test_a_transformer_that_would_score_at_random_is_refused(source, tmp_path):
    scorer = {"kind": "transformer", "path": save_tiny_classifier(source, WORDS, head=False)}
    with pytest.raises(InputError, match="no fine-tuned classifier"):
        imported(scorer, tmp_path)
    save_tiny_classifier(source, WORDS)
    for file in [*source.glob("tokenizer*"), *source.glob("vocab*")]:
        file.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        imported(scorer, tmp_path)


@pytest.mark.parametrize("kind", ["sklearn", "pyss3", "transformer"])
def test_the_same_source_gives_the_same_fingerprint(source, tmp_path, kind):
    def save(variant):
        if kind == "sklearn":
            return joblib.dump(fitted(LogisticRegression(C=variant)), source / "old.joblib")[0]
        if kind == "pyss3":
            return saved_ss3(source, ngrams=variant)[1]
        return save_tiny_classifier(source, WORDS, num_labels=variant)

    def fingerprint(path, out):
        scorers = {"s": {"kind": kind, "path": path}}
        lineup = {"scorers": scorers, "runs": [{"scorer": "s", "policy": "threshold"}]}
        return train(None, tmp_path / out, lineup=lineup, allow_code=True).fingerprints["s"]

    path = save(1)
    assert fingerprint(path, "a") == fingerprint(path, "b") != fingerprint(save(2), "c")


def test_mad_is_kept_from_a_scorer_that_leaves_subjects_unscored():
    ss3 = {"kind": "pyss3", "path": "old.ss3m"}
    scorers = {"cheap": ss3, "gated": ss3 | {"only_if": {"scorer": "cheap", "above": 0.0}}}
    with pytest.raises(InputError, match="only_if leaves some unscored"):
        read_lineup({"scorers": scorers, "runs": [{"scorer": "gated", "policy": "mad"}]})
    runs = [{"scorer": name, "aim": "f1"} for name in scorers]
    tuned = read_lineup({"scorers": scorers, "runs": runs}).runs
    assert [Mad in run.search.kinds for run in tuned] == [True, False]


def test_they_keep_the_contract(source):
    """test_screening.py checks `transformer`, so that only one more process loads torch."""
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    skops.io.dump(pipeline.fit(joined(TRAIN), labels_of(TRAIN)), source / "old.skops")
    gate = {"scorer": "sklearn", "above": 0.2}
    scorers = {
        "sklearn": {"path": str(source / "old.skops")},
        "pyss3": {"path": saved_ss3(source)[1], "normalise": "share", "only_if": gate},
    }
    check_lineup(
        {
            "scorers": {kind: {"kind": kind, **settings} for kind, settings in scorers.items()},
            "runs": [{"scorer": kind, "policy": "threshold"} for kind in scorers],
        }
    )
