"""A slip in a line-up or in a team's code is named, and loses nothing."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from erisk_client import Corpus, Models, Writing, read_corpus, replay, synthetic_corpus, train, tune
from erisk_client.errors import InputError
from erisk_client.lineup.code import Code
from erisk_client.lineup.folder import check_target
from tests.contract import keepers
from tests.lineup import slips
from tests.streams import streamed

CORPUS = synthetic_corpus(16, 4)


def lineup(scorer, **run):
    runs = [{"scorer": "own", "policy": "threshold", **run}]
    return {"features": {"words": {"kind": "tfidf"}}, "scorers": {"own": scorer}, "runs": runs}


def classifier(model, **params):
    return {"kind": "classifier", "feature": "words", "model": model, "params": params}


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ({"kind": slips.Fails}, r"'own' raised RuntimeError at slips.py, line \d+: no$"),
        ({"kind": slips.KeepsText}, "keep text in batch.memory"),
        ({"kind": slips.Length, "only_if": {}}, "only_if needs a scorer that reads the history"),
        ({"kind": slips.Length, "reads": ["words"]}, "'words' is no Scorer"),
        ({"kind": slips.StoresCounter}, "cannot store its attribute 'counts'"),
        ({"kind": slips.StoresFile}, "cannot store its attribute 'file'"),
        ({"kind": slips.StoresLambda}, "must be defined with class or def"),
        ({"kind": slips.AnnotatesWhatItLearns}, "fit changed the setting 'model'"),
        ({"kind": slips.AnnotatesForMypy}, "name 'NDArray' is not defined"),
        ({"kind": slips.TakesPath}, "lexicon = .*: a setting is text"),
        ({"kind": slips.Length, "limit": None}, "limit = None"),
        ({"kind": slips.Unannotated, "decay": 0.1}, "its annotated attributes"),
        ({"kind": slips.Length()}, "name a class"),
        ({"kind": partial(sorted)}, "at the top level"),
        ({"kind": "__main__:Gone"}, "move it to a file"),
        (classifier("knn", n_neighbors=17), "more than the 16 examples"),
        (classifier("svm", probability=True), "always calibrated"),
    ],
)
def test_a_slip_is_named_and_the_old_models_stay(scorer, message, tmp_path):
    old = train(CORPUS, tmp_path / "m", lineup=lineup(classifier("logistic")))
    with pytest.raises(InputError, match=message):
        train(CORPUS, old.folder, lineup=lineup(scorer), allow_code=True, overwrite=True)
    assert Models.load(old.folder).fingerprint == old.fingerprint


def test_a_gate_that_nobody_could_pass_is_refused(tmp_path):
    tables = lineup({"kind": keepers.Judge, "only_if": {"scorer": "cheap", "above": 30}})
    tables["scorers"]["cheap"] = classifier("logistic")
    with pytest.raises(InputError, match="own: only_if would let nobody through"):
        train(CORPUS, tmp_path / "m", lineup=tables)


def test_a_policy_needs_its_level_as_a_setting(tmp_path):
    tables = lineup({"kind": slips.Length}, policy={"kind": slips.NoLevel})
    with pytest.raises(InputError, match="`threshold: float`"):
        train(CORPUS, tmp_path / "m", lineup=tables)


def test_a_slip_shows_before_the_cross_validation(tmp_path):
    with pytest.raises(InputError, match="on invented writings: 'own' raised RuntimeError at"):
        train(CORPUS, tmp_path / "m", lineup=lineup({"kind": slips.Fails}, aim="f1"))


@pytest.mark.parametrize("scorer", [classifier("knn"), classifier("svm", kernel="poly")])
def test_estimators_that_keep_sparse_rows_need_no_code_allowed(scorer, tmp_path):
    models = train(CORPUS, tmp_path / "m", lineup=lineup(scorer))
    assert np.ptp(streamed(Models.load(models.folder).lineup, CORPUS)) > 0


def test_class_weights_can_have_the_text_keys_of_toml(tmp_path):
    plain, weighted = (
        streamed(train(CORPUS, tmp_path / str(weight), lineup=lineup(scorer)).lineup, CORPUS)
        for weight in (1, 20)
        for scorer in [classifier("logistic", class_weight={"0": 1, "1": weight})]
    )
    assert np.mean(weighted) > np.mean(plain) + 0.2


@pytest.mark.parametrize("given", [{"m": 12}, {"n": 3}])
def test_the_search_completes_half_a_history_rule(given, tmp_path):
    tables = lineup(classifier("logistic"), policy={"kind": "history", **given}, aim="f1")
    models = train(CORPUS, tmp_path / "m", lineup=tables)
    policy = json.loads((models.folder / "manifest.json").read_text())["lineup"]["runs"][0][
        "policy"
    ]
    assert policy.items() >= {"kind": "history", **given}.items()


def six(text):
    histories = {f"s{i}": [Writing(f"s{i}", text(i))] for i in range(6)}
    return Corpus(histories, {f"s{i}": i % 2 for i in range(6)})


def test_neighbours_can_be_tuned_on_six_subjects():
    found = tune(six(lambda i: ["tea", "rain"][i % 2]), lineup=lineup(classifier("knn")), aims="f1")
    assert [(candidate.scorer, candidate.aim) for candidate in found.candidates] == [("own", "f1")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"runs": 6}, "1 to 5 runs"),
        ({"runs": 0}, "1 to 5 runs"),
        ({"folds": 1}, "2 folds or more"),
        ({"positive_share": 12}, "between 0 and 1, such as 0.12, not 12"),
    ],
)
def test_tuning_checks_its_numbers(given, message):
    with pytest.raises(InputError, match=message):
        tune(CORPUS, **given)


def test_a_corpus_without_text_is_called_so(tmp_path):
    with pytest.raises(InputError, match="every writing in the corpus is empty"):
        train(six(lambda i: " "), tmp_path / "m")


def test_a_place_that_cannot_take_the_models_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="name a folder inside it"):
        check_target(Path(), overwrite=False)
    Path("file").touch()
    with pytest.raises(InputError, match="cannot be written in"):
        check_target(Path("file/deeper/models"), overwrite=False)


def test_threads_that_load_one_file_all_see_it_whole(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(0.2)\nscore = len\n")
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda _: Code(True, tmp_path).resolve("slow.py:score")[1], range(4))
    assert list(found) == [len] * 4


@pytest.mark.parametrize("writing", ["tea", Writing("other", "tea"), Writing("s0", np.nan)])
def test_a_corpus_built_by_hand_is_checked(writing, quick_models, tmp_path):
    sound = six(lambda i: "tea")
    corpus = Corpus({**sound.histories, "s0": [writing]}, sound.labels)
    with pytest.raises(InputError, match=r"histories\['s0'\]\[0\]"):
        train(corpus, tmp_path / "m")
    with pytest.raises(InputError, match=r"histories\['s0'\]\[0\]"):
        replay(corpus, quick_models, tmp_path / "db")


def test_arguments_that_would_be_misread_are_refused(tmp_path):
    (tmp_path / "chats.xml").write_text("<conversations/>")
    with pytest.raises(InputError, match="not authors"):
        read_corpus(tmp_path / "chats.xml", by="authors")
    with pytest.raises(InputError, match="not a dict"):
        train(CORPUS, tmp_path / "m", labels=CORPUS.labels)
