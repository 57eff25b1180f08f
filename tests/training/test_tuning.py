import random
import tomllib

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from erisk_client import Corpus, EriskError, evaluate, replay, synthetic_corpus, train, tune
from erisk_client.data.text import text_of
from erisk_client.evaluation.decisions import decision_measures
from erisk_client.report.tables import render
from erisk_client.report.tuning import tuning_tables
from erisk_client.training.folds import out_of_fold
from erisk_client.training.splitting import Splitting
from tests.streams import TRAIN, around, corpus_of, labels_of, streamed, with_features

CANDIDATES = """\
[features.words]
kind = "tfidf"

[scorers.linear]
kind = "classifier"
feature = "words"
vary = { params.C = [1.0, 30.0] }

[scorers.constant]
kind = "mine.py:constant"
"""


@pytest.fixture
def candidates(tmp_path):
    (tmp_path / "mine.py").write_text("def constant(texts):\n    return [0] * len(texts)\n")
    (tmp_path / "candidates.toml").write_text(CANDIDATES)
    return {"lineup": tmp_path / "candidates.toml", "allow_code": True, "folds": 3}


def test_no_subject_is_scored_by_a_model_that_saw_it():
    """Each subject has a word of its own, which gives its label away to anyone who saw it."""
    labels = {f"s{i}": i % 2 for i in range(40)}
    corpus = corpus_of({s: [f"word{s}"] * 3 for s in labels}, labels)
    lineup = around({"kind": "classifier", "params": {"C": 100}}, {"kind": "tfidf"})
    data = with_features(lineup, corpus)
    assert np.ptp(out_of_fold(lineup, data, ["s"], Splitting())["s"].scores) < 1e-6
    lineup.parts["s"].fit(data)
    assert roc_auc_score(data.labels, streamed(lineup, corpus)[-1]) == 1


def test_tune_ranks_the_candidates_and_writes_a_lineup_that_trains(candidates, tmp_path):
    found = tune(TRAIN, aims=["f_latency", "erde50"], **candidates)
    assert [c.scorer for c in found.candidates][2::3] == ["constant", "constant"]
    assert found.candidates[0].measures["f_latency"] > found.everyone["f_latency"] + 0.2
    path = tmp_path / "elsewhere" / "tuned.toml"
    path.parent.mkdir()
    path.write_text(found.toml(path.parent))
    assert len(tomllib.loads(path.read_text())["runs"]) == 5
    models = train(TRAIN, tmp_path / "models", lineup=path, allow_code=True)
    assert [run.policy for run in models.runs] == [run.policy for run in found.lineup.runs]


def test_processes_and_a_dask_cluster_find_what_one_process_does(candidates, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected = tune(TRAIN, **candidates).toml(tmp_path)
    assert tune(TRAIN, jobs=2, **candidates).toml(tmp_path) == expected
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        assert (
            tune(TRAIN, scheduler=cluster.scheduler_address, **candidates).toml(tmp_path)
            == expected
        )
        with distributed.Client(cluster) as client:
            done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) >= 6


def test_too_few_positives_for_folds_is_said_plainly(tmp_path):
    with pytest.raises(EriskError, match="needs 3 subjects of each class, and one has 2"):
        train(synthetic_corpus(8, 4), tmp_path / "models")


def in_another_script(corpus):
    """Every word becomes two ideographs, with no spaces between words."""

    def spelt(word):
        chance = random.Random(word.strip(".,!?").lower())
        return "".join(chr(0x4E00 + chance.randrange(400)) for _ in range(2))

    histories = corpus.histories.items()
    texts = {s: ["".join(map(spelt, text_of(w).split())) for w in own] for s, own in histories}
    return corpus_of(texts, corpus.labels)


def with_share(corpus, negatives, positives):
    by_label = [[s for s in corpus.subjects if corpus.labels[s] == label] for label in (0, 1)]
    return corpus.subset(by_label[0][:negatives] + by_label[1][:positives])


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: with_share(synthetic_corpus(300, 8, seed), 220, 12),
        lambda seed: in_another_script(with_share(synthetic_corpus(240, 8, seed), 40, 60)),
        lambda seed: synthetic_corpus(60, 120, seed),
    ],
    ids=["5% positive", "60% positive, unspaced", "long"],
)
def test_default_beats_alerting_on_everyone_on_what_each_run_aims_at(make, tmp_path):
    test: Corpus = make(1)
    models = train(make(0), tmp_path / "models")
    replay(test, models, tmp_path / "campaign.db")
    runs = evaluate(tmp_path / "campaign.db", test.labels)
    everyone = decision_measures(np.ones(len(test.labels), int), labels_of(test))
    for run, aim in zip(runs, ["f_latency", "erde50", "erde5", "f1", "erde50"], strict=True):
        if aim == "erde5":
            # Little is known within five writings, so this run may alert on everyone.
            assert run[aim] <= everyone[aim], run["name"]
        elif aim == "erde50":
            assert run[aim] < 0.8 * everyone[aim], run["name"]
        else:
            assert run[aim] > everyone[aim] + 0.1, run["name"]
    explained = models.explain(0, test.histories[test.subjects[0]])
    assert explained.score == pytest.approx(streamed(models, test)[-1, 0], abs=1e-9)


def test_the_runs_are_other_sorts_of_model_and_the_table_is_in_the_order_of_a_column():
    linear = {"kind": "classifier", "feature": "words", "prefixes": True}
    scorers = {
        "linear": {**linear, "vary": {"params.C": [3.0, 10.0, 30.0, 100.0]}},
        "tree": {"kind": "classifier", "feature": "words", "model": "tree"},
        "ss3": {"kind": "ss3"},
        "useless": {"kind": nothing},
    }
    tables = {"features": {"words": {"kind": "tfidf"}}, "scorers": scorers}
    found = tune(TRAIN, lineup=tables, runs=4, folds=3)
    sorts = [run.scorer.partition("-")[0] for run in found.lineup.runs]
    assert found.chosen[0] is found.candidates[0]
    assert (sorted(sorts[:3]), sorts[3]) == (["linear", "ss3", "tree"], "linear")
    (table,) = tuning_tables(found)
    expected = [row["expected"] for row in table.rows]
    assert expected == sorted(expected, reverse=True)
    assert 0 < expected[-1] < expected[0] <= 1
    assert sorted(row["run"] for row in table.rows if "run" in row) == [0, 1, 2, 3]
    assert f"{expected[0]:.3f}" in render([table], "table")


def nothing(texts):
    return [0] * len(texts)


def number_in(texts):
    return [float(text) if text[:1].isdigit() else 0 for text in texts]


def test_where_positives_will_be_rarer_than_in_the_corpus_the_threshold_is_higher(tmp_path):
    chance = np.random.default_rng(0)
    labels = {f"s{i}": i % 2 for i in range(400)}
    corpus = corpus_of({s: [f"{chance.normal(9 + 2 * y)}"] for s, y in labels.items()}, labels)
    runs = [{"scorer": "s", "policy": "threshold", "aim": "f1"}]
    tables = {"scorers": {"s": {"kind": number_in}}, "runs": runs}
    rich, rare = (
        train(corpus, tmp_path / str(share), lineup=tables, positive_share=share).runs[0].policy
        for share in (None, 0.05)
    )
    assert rare.threshold > rich.threshold + 0.5
    everyone = tune(corpus, lineup=tables, positive_share=0.05).everyone
    assert everyone["precision"] == pytest.approx(0.05)
