"""Streaming against torch's LSTM over the whole sequence."""

import numpy as np
import pytest
import torch

from erisk_client.engine.engine import Engine
from erisk_client.features.cleaning import Words
from erisk_client.lineup.parse import read_lineup
from erisk_client.scorers.networks import _reinforce, train_network
from tests.streams import TEST, cleaned, with_features


@pytest.mark.parametrize(("kind", "outputs"), [("earliest", 1), ("earliest", 2), ("lstm", 2)])
def test_scores_and_halts_equal_torchs(kind, outputs, monkeypatch):
    monkeypatch.setattr("erisk_client.scorers.networks._STEPS_AT_ONCE", 5)
    scorer = {"kind": kind, "feature": "f", "hidden": 24, "outputs": outputs, "train_writings": 8}
    lineup = read_lineup(
        {
            "features": {"f": {"kind": "doc2vec", "size": 32, "epochs": 8}},
            "scorers": {"s": scorer | {"learning_rate": 0.01}},
            "runs": [{"scorer": "s", "policy": "threshold" if kind == "lstm" else "earliest"}],
        }
    )
    network = train_network(lineup.parts["s"], with_features(lineup))
    lineup.parts["s"].adopt(network)
    engine = Engine(lineup)
    answers = [engine.step(TEST.round(number)).answers[0] for number in range(TEST.rounds)]
    for subject, texts in enumerate(cleaned(TEST)):
        vectors = lineup.parts["f"].encode({"cleaning": Words.of(map(str.split, texts))})
        with torch.no_grad():
            states, _ = network.lstm((torch.tensor(vectors) - network.centre) / network.spread)
            logits = network.discriminator(states)
            halts = network(torch.tensor(vectors)[None])[1][0].sigmoid()
        risk = logits.softmax(-1)[:, 1] if outputs == 2 else logits[:, 0].sigmoid()
        own = answers[: len(texts)]
        np.testing.assert_allclose([a.scores[subject] for a in own], risk, atol=1e-5, rtol=0)
        halted = (1 - halts * (risk > 0.5)).cumprod(0) < 0.5
        alerts = (risk > 0.5).cumsum(0) > 0 if kind == "lstm" else halted
        assert [a.decisions[subject] for a in own] == alerts.tolist()
    assert np.ptp([answer.scores for answer in answers]) > 0.1


def test_reinforce_pushes_towards_halting_on_positives_and_waiting_on_negatives():
    halt = torch.full((400, 3), -1.0, requires_grad=True)
    labels, real = torch.arange(400) < 200, torch.ones(400, 3, dtype=torch.bool)
    episode = torch.ones(400, 3), halt, torch.zeros(400, 3), real, labels
    _reinforce(*episode, 0, 0, np.random.default_rng(0)).sum().backward()
    assert (halt.grad[labels].mean(0) < -0.05).all()
    assert (halt.grad[~labels].mean(0) > 0.05).all()


def test_the_wait_penalty_is_summed_over_a_subjects_own_steps():
    halt, real = torch.zeros(2, 4), torch.arange(4) < torch.tensor([[4], [1]])
    never_positive = -torch.ones(2, 4), halt, torch.ones(2, 4), real, torch.tensor([False, False])
    losses = _reinforce(*never_positive, 0, 0.1, np.random.default_rng(0))
    np.testing.assert_allclose(losses, [0.4 * np.log(2), 0.1 * np.log(2)], rtol=1e-6)
