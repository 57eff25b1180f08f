"""Streaming against scikit-learn on the joined history, at every round."""

import numpy as np
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from erisk_client import train
from erisk_client.errors import InputError
from erisk_client.features import terms
from erisk_client.features.cleaning import Words
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import read_lineup
from erisk_client.scorers import estimators
from erisk_client.training.train import fit_lineup
from tests.streams import (
    TEST,
    TRAIN,
    around,
    cleaned,
    joined,
    labels_of,
    streamed,
    with_features,
)

WORDS = {"token_pattern": r"\S+"}
GRAMS = {"analyzer": "char_wb", "ngram_range": (4, 4), "min_df": 0.1, "max_df": 0.95}
OUR_GRAMS = {"analyzer": "char", "ngrams": [4, 4], "min_df": 0.1, "max_df": 0.95}


def assert_streams_as(lineup, pipeline, documents=joined):
    expected = [pipeline.predict_proba(documents(TEST, n + 1))[:, 1] for n in range(TEST.rounds)]
    assert np.ptp(expected) > 0.02
    np.testing.assert_allclose(streamed(lineup), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, WORDS),
        ({"tf": "log", "min_df": 3}, WORDS | {"sublinear_tf": True, "min_df": 3}),
        ({"tf": "binary", "idf": False}, WORDS | {"binary": True, "use_idf": False}),
        (OUR_GRAMS, GRAMS),
        ({"analyzer": "char", "ngrams": [2, 5]}, {"analyzer": "char_wb", "ngram_range": (2, 5)}),
    ],
)
def test_logistic_regression_trained_apart(ours, theirs):
    params = {"C": 10, "class_weight": "balanced", "tol": 1e-10}
    lineup = around({"kind": "classifier", "params": params}, {"kind": "tfidf", **ours})
    pipeline = make_pipeline(TfidfVectorizer(**theirs), LogisticRegression(**params))
    assert_streams_as(fit_lineup(lineup, TRAIN), pipeline.fit(joined(TRAIN), labels_of(TRAIN)))


def test_word_ngrams_stay_inside_a_writing_and_chunks_change_nothing(monkeypatch):
    monkeypatch.setattr(terms, "_WORDS_AT_ONCE", 300)
    each = TfidfVectorizer(ngram_range=(1, 3), **WORDS).build_analyzer()
    vectorizer = TfidfVectorizer(analyzer=lambda texts: [g for text in texts for g in each(text)])
    params = {"C": 100, "tol": 1e-10}
    pipeline = make_pipeline(vectorizer, LogisticRegression(**params))
    lineup = around({"kind": "classifier", "params": params}, {"kind": "tfidf", "ngrams": [1, 3]})
    pipeline.fit(cleaned(TRAIN), labels_of(TRAIN))
    assert_streams_as(fit_lineup(lineup, TRAIN), pipeline, cleaned)


def in_our_order(tfidf):
    """scikit-learn's vectorizer, with its columns where ours has the same words."""
    words = sorted({word for text in joined(TRAIN) for word in text.split()})
    columns = tfidf.count(Words.of([word] for word in words)).indices
    return TfidfVectorizer(vocabulary=dict(zip(words, columns.tolist(), strict=True)), **WORDS)


def calibrated(**params):
    return CalibratedClassifierCV(SVC(class_weight="balanced", **params), ensemble=False)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "estimator"),
    [
        ("svm", calibrated(kernel="poly")),
        ("mlp", MLPClassifier(8, random_state=0)),
        ("tree", DecisionTreeClassifier(random_state=0)),
        ("forest", RandomForestClassifier(10, random_state=0)),
        ("knn", KNeighborsClassifier(40, weights="distance")),
    ],
)
def test_every_estimator_on_tfidf(model, estimator):
    lineup = around({"kind": "classifier", "model": model}, {"kind": "tfidf"})
    with_features(lineup)
    pipeline = make_pipeline(in_our_order(lineup.parts["f"]), estimator)
    lineup.parts["s"].adopt(pipeline.fit(joined(TRAIN), labels_of(TRAIN))[-1])
    assert_streams_as(lineup, pipeline)


@pytest.mark.parametrize(
    ("params", "largest_kernel"),
    [
        ({"C": 512, "gamma": 0.125}, 100),
        ({"C": 512, "gamma": 0.125}, 0),
        ({"kernel": "linear"}, 100),
        ({"kernel": "linear"}, 0),
        ({"C": 512, "gamma": "auto"}, 100),
        ({}, 100),
    ],
)
def test_an_svm_with_or_without_a_precomputed_kernel(params, largest_kernel, monkeypatch):
    monkeypatch.setattr(estimators, "_LARGEST_KERNEL", largest_kernel)
    params = params | {"tol": 1e-9}
    scorer = {"kind": "classifier", "model": "svm", "params": params | {"class_weight": "balanced"}}
    lineup = fit_lineup(around(scorer, {"kind": "tfidf", **OUR_GRAMS}), TRAIN)
    vectorizer, labels = TfidfVectorizer(**GRAMS), labels_of(TRAIN)
    rows = vectorizer.fit_transform(joined(TRAIN))
    # "scale" is worked out once, and not again for each fold of the calibration.
    gamma = SVC(**params).fit(rows, labels)._gamma
    theirs = calibrated(**params | {"gamma": gamma})
    theirs.cv = list(StratifiedGroupKFold().split(rows, labels, np.arange(len(labels))))
    assert_streams_as(lineup, make_pipeline(vectorizer, theirs).fit(joined(TRAIN), labels))


@pytest.mark.parametrize("penalty", [{"C": 10}, {"alpha": 0.1}])
@pytest.mark.filterwarnings("error")
def test_a_subject_weighs_the_same_however_many_rows_it_has(penalty):
    rows, labels = TfidfVectorizer().fit_transform(joined(TRAIN)), labels_of(TRAIN)
    subjects = np.array([*range(40), *np.flatnonzero(labels), 0, 0])
    params = {"class_weight": "balanced", "tol": 1e-10}
    ours = estimators.fit_estimator(
        "logistic", params | penalty, rows[subjects], labels[subjects], subjects
    )
    # Weighing every row ten times is C = 10, under any version's name for it.
    theirs = LogisticRegression(**params).fit(rows, labels, np.full(40, 10.0))
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_liblinear_is_scikit_learns():
    rows, labels = TfidfVectorizer().fit_transform(joined(TRAIN)), labels_of(TRAIN)
    params = {"C": 8, "solver": "liblinear", "dual": True}
    ours = estimators.fit_estimator("logistic", params, rows, labels, np.arange(40))
    theirs = LogisticRegression(**params, random_state=0).fit(rows, labels)
    assert np.array_equal(ours.coef_, theirs.coef_)


def test_lsa():
    params = {"C": 100, "tol": 1e-10}
    lineup = around({"kind": "classifier", "params": params}, {"kind": "lsa", "size": 30})
    reduce = TruncatedSVD(30, algorithm="arpack", random_state=0)
    pipeline = make_pipeline(TfidfVectorizer(**WORDS), reduce, LogisticRegression(**params))
    assert_streams_as(fit_lineup(lineup, TRAIN), pipeline.fit(joined(TRAIN), labels_of(TRAIN)))


@pytest.mark.parametrize(
    "feature", [{"kind": "lda", "size": 4}, {"kind": "doc2vec", "size": 32, "epochs": 8}]
)
def test_vectors_are_averaged_over_the_writings_that_say_something(feature):
    params = {"tol": 1e-12, "solver": "newton-cholesky"}
    lineup = fit_lineup(around({"kind": "classifier", "params": params}, feature), TRAIN)
    vectors = lineup.parts["f"]

    def means(corpus, read):
        for texts in cleaned(corpus, read):
            each = vectors.encode({"cleaning": Words.of(map(str.split, texts))})
            said = each[each.any(axis=1)]
            yield said.mean(axis=0, dtype=float) if len(said) else each[0]

    # Scaling every column alike is the same as changing C.
    rows = np.array(list(means(TRAIN, None)))
    variance = np.trace(np.cov(rows.T, bias=True)) / rows.shape[1]
    estimator = LogisticRegression(C=1 / variance, **params).fit(rows, labels_of(TRAIN))
    assert_streams_as(lineup, estimator, lambda corpus, read: np.array(list(means(corpus, read))))


@pytest.mark.parametrize(
    ("scorer", "feature"),
    [
        ({"kind": "classifier", "emphasis": "ratio"}, {"kind": "tfidf", "ngrams": [1, 2]}),
        ({"kind": "classifier", "emphasis": "gap"}, {"kind": "tfidf", "tf": "log", **OUR_GRAMS}),
        ({"kind": "classifier", "model": "svm", "params": {"kernel": "linear"}}, {"kind": "tfidf"}),
        *(
            ({"kind": "ss3", "ngrams": 2, "normalise": n}, None)
            for n in ("words", "softmax", "share")
        ),
    ],
)
def test_words_add_up_to_the_streamed_score(scorer, feature, tmp_path):
    models = Models.save(fit_lineup(around(scorer, feature), TRAIN), tmp_path / "models")
    explained = [models.explain(0, TEST.histories[subject]).score for subject in TEST.subjects]
    np.testing.assert_allclose(explained, streamed(models)[-1], atol=1e-9)


def test_emphasis_by_ratio_is_nbsvms_scaling():
    params = {"C": 10, "tol": 1e-10}
    lineup = around(
        {"kind": "classifier", "emphasis": "ratio", "params": params}, {"kind": "tfidf"}
    )
    vectorizer, labels = TfidfVectorizer(**WORDS), labels_of(TRAIN)
    rows = vectorizer.fit_transform(joined(TRAIN)).toarray()
    p, q = 1 + (rows[labels] > 0).sum(axis=0), 1 + (rows[~labels] > 0).sum(axis=0)
    ratio = np.log((p / p.sum()) / (q / q.sum()))
    ratio /= np.sqrt(np.mean(ratio**2))
    estimator = LogisticRegression(**params).fit(rows * ratio, labels)

    def scaled(corpus, read):
        return vectorizer.transform(joined(corpus, read)).toarray() * ratio

    assert_streams_as(fit_lineup(lineup, TRAIN), estimator, scaled)


@pytest.mark.parametrize(
    ("model", "kind", "params"),
    [
        ("logistic", LogisticRegression, {"C": 10, "tol": 1e-10}),
        ("knn", KNeighborsClassifier, {"n_neighbors": 40, "weights": "distance"}),
    ],
)
def test_several_features_stand_side_by_side_with_equal_variance(model, kind, params):
    features = {"words": {"kind": "tfidf"}, "topics": {"kind": "lsa", "size": 30}}
    scorer = {"kind": "classifier", "feature": list(features), "model": model, "params": params}
    runs = [{"scorer": "s", "policy": "threshold"}]
    lineup = read_lineup({"features": features, "scorers": {"s": scorer}, "runs": runs})
    words = TfidfVectorizer(**WORDS).fit(joined(TRAIN))
    topics = TruncatedSVD(30, algorithm="arpack").fit(words.transform(joined(TRAIN)))

    def blocks(corpus, read=None):
        vectors = words.transform(joined(corpus, read))
        return vectors.toarray(), topics.transform(vectors)

    spreads = [np.sqrt(block.var(axis=0).sum()) for block in blocks(TRAIN)]

    def rows(corpus, read=None):
        return np.hstack([b / s for b, s in zip(blocks(corpus, read), spreads, strict=True)])

    estimator = kind(**params).fit(rows(TRAIN), labels_of(TRAIN))
    assert_streams_as(fit_lineup(lineup, TRAIN), estimator, rows)


BOOSTED = "sklearn.ensemble.HistGradientBoostingClassifier"


def trained_with(model, folder, feature="lsa", allow_code=True, **params):
    scorer = {"kind": "classifier", "feature": "f", "model": model, "params": params}
    lineup = {
        "features": {"f": {"kind": feature}},
        "scorers": {"s": scorer},
        "runs": [{"scorer": "s", "policy": "threshold"}],
    }
    return train(TRAIN, folder / "models", lineup=lineup, allow_code=allow_code)


def test_any_class_is_stored_and_scores_as_itself(tmp_path):
    params = {"min_samples_leaf": 3, "max_iter": 5}
    models = trained_with(BOOSTED, tmp_path, **params)
    lsa = models.parts["f"]

    def rows(corpus, read=None):
        return lsa.weigh(lsa.count(Words.of(map(str.split, joined(corpus, read))))) @ lsa.directions

    estimator = models.parts["s"].estimator
    assert type(estimator) is HistGradientBoostingClassifier
    assert estimator.get_params().items() >= (params | {"random_state": 0}).items()
    assert_streams_as(models, estimator, rows)
    with pytest.raises(InputError, match="--allow-code"):
        Models.load(models.folder)


def test_a_class_is_not_imported_without_leave(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="--allow-code"):
        trained_with("stranger.Model", tmp_path, "tfidf", allow_code=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("Forrest", "there are: .*forest"),
        ("xgboost", "such as .xgboost.XGBClassifier"),
        ("not_installed.Model", "No module named 'not_installed'"),
        ("pathlib.Path", "no class with scikit-learn's fit"),
        ("sklearn.linear_model.Ridge", "predict_proba.*decision_function"),
        ("sklearn.naive_bayes.GaussianNB", "cannot read tfidf's sparse rows; use lsa"),
    ],
)
def test_what_is_no_classifier_is_refused(model, message, tmp_path):
    with pytest.raises(InputError, match=message):
        trained_with(model, tmp_path, "tfidf")


def test_an_estimator_that_this_scikit_learn_cannot_read_is_refused_by_name(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.3.2")
        models = trained_with("tree", tmp_path, "tfidf")

    def changed(self, state):
        raise TypeError("__cinit__() takes exactly 4 positional arguments")

    monkeypatch.setattr(DecisionTreeClassifier, "__setstate__", changed)
    with pytest.raises(InputError, match=r"saved by scikit-learn 1\.3\.2, and .* cannot read it"):
        Models.load(models.folder)


@pytest.mark.parametrize("name", ["default", "pan-early"])
@pytest.mark.filterwarnings("error")
def test_built_in_line_ups_use_nothing_that_scikit_learn_is_removing(name):
    fitted = fit_lineup(read_lineup(name), TRAIN)
    assert np.ptp(streamed(fitted)) > 0.02
