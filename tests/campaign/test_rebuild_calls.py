"""A new prompt in mid-campaign pays only for what later answers depend on."""

import json

import pytest

from erisk_client import EriskError, rebuild, replay, synthetic_corpus, train, tune_campaign
from erisk_client.store.snapshot import snapshot
from tests.scorers.llm_server import completion, serving

CORPUS = synthetic_corpus(8, 9)
NEVER = {"kind": "threshold", "threshold": 1.0}


def length(texts):
    return [len(text) for text in texts]


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "cache"))
        server.answer = lambda prompt: completion(json.dumps({"risk": len(prompt) % 97 / 100}))
        yield server


def models_with(prompt, folder, policy=NEVER, **settings):
    judge = {"kind": "llm", "model": "mock", "prompt": prompt, **settings}
    scorers = {"cheap": {"kind": length}, "judge": judge}
    runs = [{"scorer": "judge", "policy": policy}]
    return train(None, folder, lineup={"scorers": scorers, "runs": runs})


def last_state(db):
    with snapshot(db) as campaign:
        scores = [answer.scores.tolist() for _, _, answer in campaign.answers(0, range(7, 9))]
        return scores, campaign.connection.exec_driver_sql("SELECT * FROM state").all()


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({}, 8),
        ({"only_if": {"scorer": "cheap", "above": 110}}, 8),
        ({"policy": {**NEVER, "kind": "history", "m": 1, "n": 2}}, 16),
    ],
)
def test_only_the_latest_writings_are_asked_about(server, tmp_path, capsys, settings, most):
    db = tmp_path / "c.db"
    replay(CORPUS, models_with("Old. {writings}", tmp_path / "old", **settings), db, max_rounds=7)
    new = models_with("A new one. {writings}", tmp_path / "new", **settings)
    server.requests.clear()
    rebuild(db, new)
    assert 0 < len(server.requests) <= most
    assert f"judge: expect up to {len(server.requests)} remote calls" in capsys.readouterr().err
    replay(CORPUS, new, db)
    replay(CORPUS, new, tmp_path / "afresh.db")
    assert last_state(db) == last_state(tmp_path / "afresh.db")
    with pytest.raises(EriskError, match="has no scores"):
        tune_campaign(db, CORPUS.labels, allow_code=True)


def test_a_model_with_notes_is_asked_about_everything(server, tmp_path):
    db = tmp_path / "c.db"
    replay(CORPUS, models_with("{writings}", tmp_path / "old"), db)
    new = models_with("{notes} {writings}", tmp_path / "new")
    server.requests.clear()
    rebuild(db, new)
    assert len(server.requests) == sum(map(len, CORPUS.histories.values()))


def test_training_and_rebuilding_heed_the_patience(server, tmp_path, monkeypatch, capsys):
    db = tmp_path / "c.db"
    replay(CORPUS, models_with("{writings}", tmp_path / "old"), db, max_rounds=1)
    new = models_with("New. {writings}", tmp_path / "new")
    server.answer = lambda prompt: 503
    monkeypatch.setenv("ERISK_PATIENCE", "0.2")
    monkeypatch.setenv("ERISK_RETRY_WAIT", "0.05")
    with pytest.raises(EriskError, match="still fails after 0 s"):
        rebuild(db, new)
    scorers = {"judge": {"kind": "llm", "model": "mock", "prompt": "Third. {writings}"}}
    lineup = {"scorers": scorers, "runs": [{"scorer": "judge", "aim": "f1"}]}
    with pytest.raises(EriskError, match="still fails after 0 s"):
        train(synthetic_corpus(12, 1), tmp_path / "m", lineup=lineup)
    assert "judge: expect up to 12 remote calls" in capsys.readouterr().err
