"""Change one thing, and one thing is computed again."""

import copy
import shutil
import stat
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from erisk_client import (
    Models,
    Scorer,
    SubjectScorer,
    Vectors,
    evaluate,
    replay,
    synthetic_corpus,
    train,
    tune_campaign,
)
from erisk_client.campaign.rebuild import rebuild
from erisk_client.errors import InputError
from erisk_client.report.tuning import tuning_tables
from erisk_client.store.snapshot import snapshot
from erisk_client.training.reuse import Record
from tests.streams import joined, labels_of, opens_format_1, streamed

CORPUS = synthetic_corpus(24, 6)
FORMAT_1 = Path(__file__).parents[1] / "lineup" / "format-1" / "models"
WORK = []


class Lengths(Vectors):
    width = 1
    scale: float = 1.0

    def encode(self, source):
        return np.array([[self.scale * len(text)] for text in source.texts], np.float32)


class Learner(Scorer):
    feature: str
    weight: float = 1.0

    def fit(self, data):
        WORK.append("fit")
        self.subjects = len(data.labels)

    def step(self, batch, state):
        return [self.weight * text.count("tired") for text in batch.texts]


class Lexicon(SubjectScorer):
    path: str

    def import_model(self, origin):
        self.words = origin.locate(self.path).read_text().split()

    def score(self, subject):
        if subject.name in CORPUS.labels:
            WORK.append("call")
        return sum(word in text for text in subject.texts for word in self.words)


@pytest.fixture
def tables(tmp_path):
    (tmp_path / "words.txt").write_text("tired groggy")
    WORK.clear()
    return {
        "features": {"words": {"kind": "tfidf"}, "lengths": {"kind": Lengths}},
        "scorers": {
            "linear": {"kind": "classifier", "feature": "words", "model": "tree"},
            "learner": {"kind": Learner, "feature": "lengths"},
            "lexicon": {"kind": Lexicon, "path": str(tmp_path / "words.txt")},
            "stack": {"kind": "ensemble", "members": ["linear", "lexicon"]},
        },
        "runs": [
            {"scorer": "stack", "aim": "f1", "policy": "threshold"},
            {"scorer": "learner", "aim": "f1", "policy": "threshold"},
        ],
    }


def changed(old, new):
    return {name for name, own in new.fingerprints.items() if old.fingerprints.get(name) != own}


def with_setting(tables, group, name, **settings):
    tables = copy.deepcopy(tables)
    tables[group][name].update(settings)
    return tables


def test_a_new_aim_needs_no_corpus_no_fit_and_no_call(tables, tmp_path):
    old = train(CORPUS, tmp_path / "old", lineup=tables)
    assert WORK.count("call") == sum(map(len, CORPUS.histories.values()))
    tables = with_setting(tables, "runs", 0, aim="erde5", policy="moving")
    afresh = train(CORPUS, tmp_path / "afresh", lineup=tables)
    WORK.clear()
    (tmp_path / "words.txt").unlink()
    new = train(None, tmp_path / "new", lineup=tables, reuse=old.folder)
    assert (WORK, changed(old, new)) == ([], {"run 0"})
    assert [run.policy for run in new.runs] == [run.policy for run in afresh.runs]
    kept, made = (Record.load(m).out_of_fold for m in (new, afresh))
    assert all(np.array_equal(kept[name].scores, made[name].scores) for name in made)


@pytest.mark.parametrize(
    ("change", "work", "expected"),
    [
        (("scorers", "lexicon", {"concurrency": 3}), set(), set()),
        (("scorers", "learner", {"weight": 2.0}), {"fit"}, {"learner", "run 1"}),
        (("features", "words", {"tf": "log"}), set(), {"words", "linear", "stack", "run 0"}),
        (("features", "lengths", {"scale": 2.0}), {"fit"}, {"lengths", "learner", "run 1"}),
        (
            ("scorers", "lexicon", {"only_if": {"scorer": "linear", "above": 0.5}}),
            {"call"},
            {"lexicon", "stack", "run 0"},
        ),
    ],
)
def test_a_change_reaches_only_what_depends_on_it(tables, tmp_path, change, work, expected):
    old = train(CORPUS, tmp_path / "models", lineup=tables)
    group, name, settings = change
    tables = with_setting(tables, group, name, **settings)
    WORK.clear()
    new = train(CORPUS, old.folder, lineup=tables, reuse=old.folder, overwrite=True)
    assert (set(WORK), changed(old, new)) == (work, expected)
    afresh = train(CORPUS, tmp_path / "afresh", lineup=tables)
    assert np.array_equal(streamed(new, CORPUS), streamed(afresh, CORPUS))


def test_a_changed_file_or_corpus_is_noticed(tables, tmp_path):
    old = train(CORPUS, tmp_path / "old", lineup=tables)
    fewer = train(
        CORPUS.subset(CORPUS.subjects[1:]), tmp_path / "a", lineup=tables, reuse=old.folder
    )
    assert fewer.parts["learner"].subjects == 23
    assert "lexicon" not in changed(old, fewer)
    (tmp_path / "words.txt").write_text("weary")
    other = train(CORPUS, tmp_path / "b", lineup=tables, reuse=old.folder)
    assert changed(old, other) == {"lexicon", "stack", "run 0"}


def test_without_a_corpus_what_must_learn_is_named(tables, tmp_path):
    with pytest.raises(InputError, match=r"(words|learner): learns from a labelled corpus"):
        train(None, tmp_path / "m", lineup=tables)
    tables["runs"] = [{"scorer": "lexicon", "aim": "f1"}]
    with pytest.raises(InputError, match="lexicon: an aim or a stacked ensemble needs its scores"):
        train(None, tmp_path / "m", lineup=tables)
    tables["runs"] = [{"scorer": "lexicon", "policy": "threshold"}]
    assert train(None, tmp_path / "m", lineup=tables).parts["lexicon"].words == ["tired", "groggy"]


def test_a_damaged_record_is_refused(tables, tmp_path):
    old = train(CORPUS, tmp_path / "old", lineup=tables)
    record = bytearray((old.folder / "training.npz").read_bytes())
    record[record.index(b'"corpus"') + 12] ^= 1
    (old.folder / "training.npz").write_bytes(record)
    with pytest.raises(InputError, match=r"training\.npz: is damaged"):
        train(None, tmp_path / "new", lineup=tables, reuse=old.folder)


@opens_format_1
def test_a_folder_of_format_1_takes_a_new_threshold_and_keeps_the_rest(tmp_path):
    old = Models.load(FORMAT_1)
    tables = old.lineup.document()
    del tables["cleaning"]
    tables["runs"][0]["policy"] = {"kind": "threshold", "threshold": 0.123}
    assert changed(old, train(None, tmp_path / "new", lineup=tables, reuse=FORMAT_1)) == {"run 0"}


def test_policies_tuned_on_a_campaign_do_there_what_tuning_said(tables, tmp_path):
    old = train(CORPUS, tmp_path / "old", lineup=tables)
    replay(CORPUS, old, tmp_path / "old.db")
    WORK.clear()
    moved = shutil.move(old.folder, tmp_path / "moved")
    options = {"aims": ["erde50", "f_latency"], "runs": 3, "models": moved, "allow_code": True}
    found = tune_campaign(tmp_path / "old.db", CORPUS.labels, **options)
    tuned = tomllib.loads(found.toml("."))
    new = train(None, tmp_path / "new", lineup=tuned, reuse=moved, allow_code=True)
    assert WORK == []
    replay(CORPUS, new, tmp_path / "new.db")
    for run, said in zip(evaluate(tmp_path / "new.db", CORPUS.labels), found.chosen, strict=True):
        assert run[said.aim] == pytest.approx(said.measures[said.aim])
        assert run["f1"] > 0.6


def test_a_campaign_keeps_its_number_of_runs_and_takes_only_its_own_models(
    tables, quick_models, tmp_path
):
    tables["runs"] = [{"scorer": "lexicon", "policy": kind} for kind in ("threshold", "mad")]
    models = train(None, tmp_path / "models", lineup=tables)
    replay(CORPUS, models, tmp_path / "c.db")
    found = tune_campaign(tmp_path / "c.db", CORPUS.labels, allow_code=True)
    assert [run.name for run in found.lineup.runs] == ["lexicon for f_latency", "lexicon"]
    with pytest.raises(InputError, match="not this campaign's models"):
        tune_campaign(tmp_path / "c.db", CORPUS.labels, models=quick_models)


def test_each_run_of_a_campaign_keeps_its_scorer_or_the_rebuild_says_so(tables, tmp_path, capsys):
    scorers = ["lexicon", "lexicon", "learner", "linear"]
    tables["scorers"]["learner"]["weight"] = -1.0
    del tables["scorers"]["stack"]
    tables["runs"] = [{"scorer": name, "policy": "threshold"} for name in scorers]
    models, db = train(CORPUS, tmp_path / "models", lineup=tables), tmp_path / "c.db"
    replay(CORPUS, models, db)
    found = tune_campaign(db, CORPUS.labels, allow_code=True)
    assert [run.scorer for run in found.lineup.runs] == scorers
    numbers = {row["scorer"]: row["run"] for row in tuning_tables(found)[0].rows}
    assert numbers == {"lexicon": 0, "learner": 2, "linear": 3}

    tables["runs"][1]["scorer"] = "linear"
    rebuild(db, train(None, tmp_path / "new", lineup=tables, reuse=models.folder))
    (said,) = [line for line in capsys.readouterr().err.splitlines() if "its scorer" in line]
    with snapshot(db) as campaign:
        alerts = np.count_nonzero(campaign.delays[1])
    assert alerts
    assert said.startswith("Run 1 changes its scorer from lexicon to linear")
    assert f"carries over the {alerts} " in said


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes the module `ours`, as the next process would find it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / "ours.py").write_text(source)
        sys.modules.pop("ours", None)

    yield write
    sys.modules.pop("ours", None)


def test_a_scorer_whose_module_has_changed_is_fitted_again(write_module, tmp_path):
    source = """from erisk_client import Scorer
class Own(Scorer):
    def fit(self, data):
        self.level = {}
    def step(self, batch, state):
        return batch.read * self.level
"""
    runs = [{"scorer": "s", "policy": "threshold"}]
    options = {"lineup": {"scorers": {"s": {"kind": "ours:Own"}}, "runs": runs}, "allow_code": True}
    write_module(source.format(1))
    old = train(CORPUS, tmp_path / "old", **options)
    kept = train(None, tmp_path / "kept", reuse=old.folder, **options)
    write_module(source.format(2))
    assert train(CORPUS, tmp_path / "new", reuse=kept.folder, **options).parts["s"].level == 2


def test_the_module_that_a_pickled_pipeline_names_is_watched(write_module, tmp_path):
    write_module("def words(text): return text.split()")
    vectorizer = TfidfVectorizer(tokenizer=import_module("ours").words, token_pattern=None)
    pipeline = make_pipeline(vectorizer, LogisticRegression())
    joblib.dump(pipeline.fit(joined(CORPUS), labels_of(CORPUS)), tmp_path / "old.joblib")
    scorers = {"s": {"kind": "sklearn", "path": str(tmp_path / "old.joblib")}}
    runs = [{"scorer": "s", "aim": "f1", "policy": "threshold"}]
    options = {"lineup": {"scorers": scorers, "runs": runs}, "allow_code": True}
    old, db = train(CORPUS, tmp_path / "old", **options), tmp_path / "c.db"
    replay(CORPUS, old, db, max_rounds=1)
    train(None, tmp_path / "kept", reuse=old.folder, **options)

    write_module("def words(text): return text.split()[:1]")
    edited = Models.load(old.folder, allow_code=True)
    assert changed(old, edited) == {"s", "run 0"}
    with pytest.raises(InputError, match="other models"):
        replay(CORPUS, edited, db)
    with pytest.raises(InputError, match="needs its scores"):
        train(None, tmp_path / "new", reuse=old.folder, **options)


class Private(Scorer):
    def import_model(self, origin):
        self.network = origin.folder / "network"

    def step(self, batch, state):
        return batch.read


def test_a_copied_folder_gets_ordinary_modes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("network").mkdir(0o700)
    Path("network/weights").touch(0o600)
    Path("usual").mkdir()
    Path("usual/file").touch()
    runs = [{"scorer": "s", "policy": "threshold"}]
    models = train(None, "m", lineup={"scorers": {"s": {"kind": Private}}, "runs": runs})
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [models.folder, *Path("m").rglob("*")]}
    assert modes == {stat.S_IMODE(Path(name).stat().st_mode) for name in ("usual", "usual/file")}
