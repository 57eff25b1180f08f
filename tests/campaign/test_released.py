"""Unfinished campaigns of the released versions, with every family of model and policy."""

import gzip
import tomllib
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from erisk_client import EriskError, Models, read_corpus, rebuild, train
from erisk_client.scorers.ss3 import Ss3
from tests.campaign.harness import exported, filed, lab_for, query, rows, run_campaign
from tests.store.campaigns import change
from tests.streams import opens_format_1

CAMPAIGN_1 = Path(__file__).with_name("released")
CAMPAIGN_2 = Path(__file__).with_name("format-2")
MODELS_1 = Path(__file__).parents[1] / "lineup" / "format-1" / "models"
MODELS_2 = Path(__file__).parents[1] / "lineup" / "format-2" / "models"

same_sklearn = pytest.mark.skipif(
    not version("scikit-learn").startswith("1.9."),
    reason="the folder of format 2 holds a pipeline that scikit-learn 1.9 fitted",
)


@contextmanager
def paused(released, folder, db, protocol):
    """Gives a function that resumes the campaign against a server that stands where it was left."""
    db.write_bytes(gzip.decompress((released / "campaign.db.gz").read_bytes()))
    corpus = read_corpus(list(released.glob("corpus.*")))
    with lab_for(corpus, runs=5, protocol=protocol) as (_, settings):
        stand_in = db.with_name("stand-in.db")
        run_campaign(Models.load(folder, allow_code=True), settings, stand_in, max_rounds=5)
        change(db, "UPDATE campaign SET source = ?, models = ?", settings.server, str(folder))

        def to_the_end(models=folder, runs="01234"):
            run_campaign(Models.load(models, allow_code=True), settings, db)
            assert filed(settings.server).splitlines()[-40:] == exported(db).splitlines()[-40:]
            assert_same(rows(exported(db)), rows((released / "answers.csv").read_text()), runs)

        yield to_the_end


def assert_same(found, expected, runs):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        if ours["run"] in runs:
            # Another processor may round the last bits otherwise.
            assert float(ours.pop("score")) == pytest.approx(float(theirs.pop("score")), abs=1e-4)
            assert ours == theirs


@pytest.fixture
def resume_1(db):
    with paused(CAMPAIGN_1, MODELS_1, db, "writings") as to_the_end:
        yield to_the_end


@pytest.fixture
def resume_2(db):
    with paused(CAMPAIGN_2, MODELS_2, db, "discussions") as to_the_end:
        yield to_the_end


@opens_format_1
def test_format_1_resumes_with_the_same_answers(resume_1):
    resume_1()


@opens_format_1
def test_state_that_an_upgrade_lays_out_otherwise_is_refused_until_rebuilt(
    resume_1, db, monkeypatch
):
    def swapped(self):
        return {"words": 0, "sums": np.zeros(2)}

    swapped.__module__ = Ss3.__module__
    monkeypatch.setattr(Ss3, "initial_state", swapped)
    with pytest.raises(EriskError, match=r"not laid out.*erisk rebuild"):
        resume_1()
    rebuild(db, MODELS_1)
    resume_1()


@opens_format_1
def test_a_zeroed_record_is_noticed_and_rebuilt(resume_1, db):
    change(db, "UPDATE state SET record = zeroblob(length(record)) WHERE subject = 3")
    with pytest.raises(EriskError, match=r"damaged.*erisk rebuild"):
        resume_1()
    rebuild(db, MODELS_1)
    resume_1()


@opens_format_1
def test_a_new_threshold_does_not_compute_its_scorer(resume_1, db, tmp_path, capsys):
    lineup = Models.load(MODELS_1).lineup.document()
    lineup["runs"][3]["policy"]["threshold"] = 0.9
    train(None, tmp_path / "new", lineup=lineup, reuse=MODELS_1)
    rebuild(db, tmp_path / "new")
    computed, left = capsys.readouterr().err.splitlines()[-2:]
    assert "earliest" in left and "earliest" not in computed
    resume_1(tmp_path / "new", runs="0124")


@same_sklearn
def test_format_2_resumes_with_the_same_answers(resume_2):
    resume_2()


@same_sklearn
def test_a_rebuild_of_format_2_with_the_same_models_computes_nothing(resume_2, db, monkeypatch):
    def step(*_):
        raise AssertionError("a round was computed again")

    with monkeypatch.context() as patch:
        patch.setattr("erisk_client.engine.engine.Engine.step", step)
        rebuild(db, MODELS_2, allow_code=True)
    assert query(db, "SELECT * FROM former_models") == []
    resume_2()


@same_sklearn
def test_a_whole_rebuild_of_format_2_gives_the_same_answers(resume_2, db):
    rebuild(db, MODELS_2, everything=True, allow_code=True)
    resume_2()


@same_sklearn
def test_training_again_keeps_every_part_of_format_2(resume_2, tmp_path, capsys):
    made_from = MODELS_2.parent
    train(
        made_from / "train.jsonl.gz",
        tmp_path / "new",
        labels=made_from / "train-labels.txt",
        lineup=made_from / "lineup.toml",
        reuse=MODELS_2,
        allow_code=True,
    )
    (told,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Kept")]
    kept, _, new = told.partition("New or changed: ")
    lineup = tomllib.loads((made_from / "lineup.toml").read_text())
    assert all(name in kept for name in [*lineup["features"], *lineup["scorers"]])
    assert new == "nothing"
    resume_2(tmp_path / "new")
