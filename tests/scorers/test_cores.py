"""What is learned does not depend on the number of threads. These tests start real ones."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be set.
from threadpoolctl import threadpool_limits

from erisk_client.model import arrays
from erisk_client.model.part import learned_by
from erisk_client.training.train import fit_lineup
from tests.streams import around, corpus_of, streamed


@pytest.fixture(scope="module")
def corpus():
    """BLAS splits a sum only if it is long, and we share out only more than 128 rows."""
    chance = np.random.default_rng(0)
    words = [f"w{number}" for number in range(30_000)]
    texts = {f"s{n}": [" ".join(chance.choice(words, 120)), "a b"] for n in range(260)}
    return corpus_of(texts, {subject: n % 2 for n, subject in enumerate(texts)})


@pytest.mark.parametrize(
    ("feature", "scorer"),
    [
        ({"kind": "tfidf"}, {"params": {"C": 100}}),
        ({"kind": "tfidf"}, {"model": "svm"}),
        ({"kind": "lsa", "size": 40}, {}),
        ({"kind": "doc2vec", "size": 32, "epochs": 2, "min_count": 2}, {}),
    ],
)
def test_more_threads_change_no_bit(corpus, feature, scorer, monkeypatch):
    def with_threads(count):
        with threadpool_limits(count), ThreadPoolExecutor(count) as pool:
            monkeypatch.setattr(arrays, "_threads", lambda: pool)
            lineup = fit_lineup(around({"kind": "classifier", **scorer}, feature), corpus)
            return [learned_by(part) for part in lineup.parts.values()], streamed(lineup, corpus)

    np.testing.assert_equal(with_threads(1), with_threads(3))
