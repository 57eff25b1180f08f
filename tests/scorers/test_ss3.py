"""Streaming against pyss3's own `classify`, at every round."""

import random

import numpy as np
import pytest
from scipy.special import softmax

from tests.streams import TEST, TRAIN, around, cleaned, corpus_of, streamed, with_features


def oracle(model, texts):
    """(negative, positive), with a line for each writing."""
    return np.array(model.classify("\n".join(texts), prep=False, sort=False))


def trained(corpus, **settings):
    lineup = around({"kind": "ss3", **settings})
    model = lineup.parts["s"].train_pyss3(with_features(lineup, corpus))
    lineup.parts["s"].adopt(model)
    return lineup, model


SCORES = {
    "none": lambda sums, texts: sums[1] - sums[0],
    "words": lambda sums, texts: (sums[1] - sums[0]) / max(len(" ".join(texts).split()), 1),
    "softmax": lambda sums, texts: softmax(sums / len(texts))[1],
    "share": lambda sums, texts: sums[1] / sums.sum() if sums.sum() else 0.5,
}


def assert_streams_as(lineup, model, corpus, score=SCORES["none"]):
    expected = [
        [score(oracle(model, texts), texts) for texts in cleaned(corpus, n + 1)]
        for n in range(corpus.rounds)
    ]
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(streamed(lineup, corpus), expected, atol=1e-9)


@pytest.mark.parametrize("normalise", SCORES)
def test_each_score(normalise):
    assert_streams_as(*trained(TRAIN, normalise=normalise), TEST, SCORES[normalise])


@pytest.mark.parametrize("alpha", [0.0, 0.3])
@pytest.mark.parametrize("ngrams", [1, 2, 4])
def test_ngrams_and_alpha_on_overlapping_phrases(ngrams, alpha):
    chance = random.Random(ngrams)
    phrases = [
        "rye",
        "red bike",
        "bike red",
        "old red bike",
        "old rye loaf",
        "a loaf",
        "a a",
        "नमस्ते",
    ]

    def text(label):
        weights = [1 + 40 * ((i + label) % 2) for i in range(len(phrases))]
        return " ".join(chance.choices(phrases, weights, k=8))

    labels = {f"s{i}": i % 2 for i in range(20)}
    corpus = corpus_of({s: [text(y) for _ in range(6)] for s, y in labels.items()}, labels)
    lineup, model = trained(corpus, ngrams=ngrams, alpha=alpha, smoothness=0.8)
    assert max(len(term.split()) for term in lineup.parts["s"].terms) == ngrams
    test = corpus_of({f"t{i}": [f"{text(0)} new {text(1)}" for _ in range(3)] for i in range(12)})
    assert_streams_as(lineup, model, test)


@pytest.mark.parametrize("texts_at_once", [7, 10_000])
def test_training_equals_pyss3s_own_fit(monkeypatch, texts_at_once):
    import pyss3

    monkeypatch.setattr("erisk_client.scorers.ss3._TEXTS_AT_ONCE", texts_at_once)
    lineup, _ = trained(TRAIN)
    plain = pyss3.SS3(0.45, 0.5, 1.0)
    names = [["negative", "positive"][TRAIN.labels[subject]] for subject in TRAIN.subjects]
    plain.fit(["\n".join(texts) for texts in cleaned(TRAIN)], names, prep=False)
    assert_streams_as(lineup, plain, TEST)
