from contextlib import nullcontext

import pytest

from erisk_client.campaign import live
from erisk_client.campaign.replay import replay
from erisk_client.campaign.settings import Environment, variable
from erisk_client.corpus.read import read_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import read_lineup
from erisk_client.training.train import train
from tests.campaign.harness import exported


@pytest.fixture(scope="session")
def models(quick_models):
    return Models.load(quick_models)


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in Environment.model_fields:
        monkeypatch.delenv(variable(name), raising=False)


@pytest.fixture(scope="session")
def retrained(synthetic, tmp_path_factory):
    """Run 0 has another scorer, and alerts on everyone. Run 1 is unchanged."""
    lineup = read_lineup("quick").document()
    lineup["scorers"]["logistic"]["params"]["C"] = 0.5
    lineup["runs"][0]["policy"] = {"kind": "threshold", "threshold": 0.0}
    corpus = read_corpus([synthetic / "train.jsonl"], labelled=True)
    return train(corpus, tmp_path_factory.mktemp("retrained") / "models", lineup=lineup)


@pytest.fixture(scope="session")
def corpus(synthetic):
    """Four rounds, which some subjects leave early."""
    histories = read_corpus([synthetic / "test.jsonl"]).histories
    return Corpus({s: history[: 4 - i % 3] for i, (s, history) in enumerate(histories.items())})


@pytest.fixture(scope="session")
def expected(corpus, models, tmp_path_factory):
    """The answers of an undisturbed campaign, by replay."""
    db = tmp_path_factory.mktemp("replay") / "replay.db"
    replay(corpus, models, db, log_format="none")
    return exported(db)


@pytest.fixture
def db(tmp_path):
    return tmp_path / "campaign.db"


@pytest.fixture
def messages(monkeypatch):
    """What a campaign would send to ERISK_NOTIFY."""
    sent = []
    monkeypatch.setattr(live, "notifying", lambda environment: nullcontext(sent.append))
    return sent
