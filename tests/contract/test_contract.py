"""One suite over everything that is built in, and proof that the suite catches breaches."""

import pytest

from erisk_client import ContractError, SubjectScorer, check_lineup, check_policy, check_scorer
from erisk_client.lineup.kinds import BUILT_IN
from tests.contract import breaches, keepers

FEATURES = {
    "words": {"kind": "tfidf", "ngrams": [1, 2], "tf": "log", "symbols": True},
    "grams": {"kind": "tfidf", "analyzer": "char", "ngrams": [3, 4]},
    "lsa": {"kind": "lsa", "size": 8},
    "lda": {"kind": "lda", "size": 4},
    "doc2vec": {"kind": "doc2vec", "size": 32, "epochs": 5, "min_count": 2},
}
SMALL = {"feature": "doc2vec", "hidden": 8, "epochs": 3}
SCORERS = {
    "logistic": {"kind": "classifier", "feature": "words", "prefixes": True, "emphasis": "gap"},
    "svm": {"kind": "classifier", "feature": "grams", "model": "svm", "prefixes": True},
    "dense-svm": {"kind": "classifier", "feature": "doc2vec", "model": "svm"},
    "mlp": {"kind": "classifier", "feature": "lsa", "model": "mlp", "params": {"max_iter": 20}},
    "tree": {"kind": "classifier", "feature": ["lda", "lsa"], "model": "tree"},
    "forest": {"kind": "classifier", "feature": "grams", "model": "forest"},
    "knn": {"kind": "classifier", "feature": "words", "model": "knn", "prefixes": True},
    "lstm": {"kind": "lstm", **SMALL},
    "earliest": {"kind": "earliest", "outputs": 2, **SMALL},
    "ss3": {"kind": "ss3"},
    "t-ss3": {"kind": "ss3", "ngrams": 3, "alpha": 0.1, "normalise": "softmax"},
    "window": {"kind": "window", "size": 3},
    "stack": {"kind": "ensemble", "members": ["equal", "ss3"]},
    "equal": {"kind": "ensemble", "combine": "equal", "members": ["logistic", "ss3"]},
    "best": {"kind": "ensemble", "combine": "best", "members": ["logistic", "window"]},
    "mean": {"kind": "ensemble", "combine": "mean", "members": ["tree", "t-ss3"]},
}
RUNS = [
    {"scorer": "logistic", "policy": "learned", "aim": "erde50"},
    {"scorer": "ss3", "policy": "controller", "aim": "f_latency"},
    {"scorer": "stack", "policy": "moving"},
    {"scorer": "best", "aim": "erde5"},
    {"scorer": "window", "policy": {"kind": "history", "m": 2, "n": 3}},
    {"scorer": "earliest", "policy": "earliest"},
    {"scorer": "t-ss3", "policy": "mad"},
    *({"scorer": name, "policy": "threshold"} for name in ["lstm", "dense-svm", "mlp"]),
    *({"scorer": name, "policy": "threshold"} for name in ["svm", "tree", "forest", "knn", "mean"]),
]


@pytest.mark.parametrize("first", range(0, len(RUNS), 5))
def test_built_in_parts_keep_the_contract(first):
    check_lineup({"features": FEATURES, "scorers": SCORERS, "runs": RUNS[first : first + 5]})


def test_no_built_in_kind_escapes_the_suite():
    policies = [run["policy"] for run in RUNS if "policy" in run]
    assert {p if isinstance(p, str) else p["kind"] for p in policies} == set(BUILT_IN["policies"])
    assert {run["scorer"] for run in RUNS} | {"equal"} == set(SCORERS)
    # These need a model or a server, so they are checked in tests/scorers.
    scorers = {"bert", "screen", "symptoms", "sklearn", "pyss3", "transformer", "llm"}
    features = {"embeddings", "sentences", "profile", "queue", "llm"}
    assert {s["kind"] for s in SCORERS.values()} | scorers == set(BUILT_IN["scorers"])
    assert {f["kind"] for f in FEATURES.values()} | features == set(BUILT_IN["features"])


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (breaches.RemembersOutsideState, "restoring the state"),
        (breaches.ForgetsWhatItLearned, "saving the models"),
        (breaches.UnstorableAttribute, "cannot store its attribute 'words'"),
        (breaches.depends_on_the_process, "fresh process"),
        (breaches.depends_on_the_others, "depends on the other subjects"),
        (breaches.fails_on_empty_text, "run 0: 'checked' raised ZeroDivisionError at .*: division"),
        (breaches.OverstatesProbability, "scores leave 0 to 1"),
        (breaches.SummarisesOutsideMemory, "restoring the state changed what is remembered"),
        (breaches.ForgetsItsReplies, "running again, changed its answers"),
        (breaches.gives_nan, "run 0: 'checked' gave nan"),
    ],
)
def test_a_scorers_breach_is_caught(scorer, message):
    with pytest.raises(ContractError, match=message):
        check_scorer(scorer)


@pytest.mark.parametrize("policy", [breaches.CountsOutsideState, breaches.DriftsUnseen])
def test_a_policys_breach_is_caught(policy):
    with pytest.raises(ContractError, match="restoring the state"):
        check_policy(policy)


def test_histories_memories_gates_and_a_remote_models_kept_replies_keep_the_contract():
    scorers = {
        "ss3": {"kind": "ss3", "normalise": "share"},
        "judge": {"kind": keepers.Judge, "only_if": {"scorer": "ss3", "above": 0.4}},
        "reader": {"kind": keepers.Reader, "reads": ["judge"]},
    }
    runs = [
        {"scorer": "judge", "policy": "history"},
        {"scorer": "reader", "policy": {"kind": keepers.Silence}},
    ]
    check_lineup({"scorers": scorers, "runs": runs})


class LooksBackLate(SubjectScorer):
    def score(self, subject):
        return len(subject.texts[0]) if len(subject.texts) == 4 else 0


def test_a_scorer_that_first_reads_the_history_late_keeps_the_contract():
    check_scorer(LooksBackLate)
