"""Small streams, and line-ups around one scorer."""

from importlib.metadata import version

import numpy as np
import pytest
from packaging.version import Version

from erisk_client.data.corpus import Corpus
from erisk_client.data.text import text_of
from erisk_client.data.writing import Writing
from erisk_client.demo.synthetic import synthetic_corpus
from erisk_client.engine.engine import Engine
from erisk_client.engine.graph import Run
from erisk_client.features.cleaning import clean
from erisk_client.lineup.parse import read_lineup
from erisk_client.policies.rules import Threshold
from erisk_client.training.fitting import examples_for, fit_features

TRAIN = synthetic_corpus(40, 10, seed=3)


def corpus_of(texts, labels=None):
    return Corpus({s: [Writing(s, text) for text in own] for s, own in texts.items()}, labels or {})


def _test_corpus():
    corpus = synthetic_corpus(7, 14, seed=4)
    odd = ["", "qwxv zzyzx", "I a é 日本語 नमस्ते", "tired " * 500, "", "Feeling foggy at my desk"]
    return Corpus({**corpus.histories, **corpus_of({"odd": odd}).histories})


TEST = _test_corpus()


def around(scorer, feature=None):
    document = {
        "features": {"f": feature} if feature else {},
        "scorers": {"s": {**scorer, "feature": "f"} if feature else scorer},
        "runs": [{"scorer": "s", "policy": "threshold"}],
    }
    return read_lineup(document)


def with_features(lineup, corpus=TRAIN):
    data = examples_for(lineup, corpus)
    fit_features(lineup, data)
    return data


def streamed(plan, corpus=TEST, scorer=None):
    """Rounds × subjects, for this scorer or else for run 0."""
    engine = Engine(plan.with_runs([Run(scorer, scorer, Threshold())]) if scorer else plan)
    return np.array([engine.step(corpus.round(n)).answers[0].scores for n in range(corpus.rounds)])


def cleaned(corpus, read=None):
    return [[clean(text_of(w)) for w in corpus.histories[s][:read]] for s in corpus.subjects]


def joined(corpus, read=None):
    return [" ".join(texts) for texts in cleaned(corpus, read)]


def labels_of(corpus):
    return np.array([corpus.labels[subject] for subject in corpus.subjects], bool)


opens_format_1 = pytest.mark.skipif(
    Version(version("scikit-learn")) >= Version("1.10"),
    reason="that folder holds a tree, which scikit-learn 1.10 cannot read",
)
