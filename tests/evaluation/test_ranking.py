import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import jaccard

from erisk_client.evaluation.ranking import alert_overlap, rank_correlation, ranking_measures


def test_values_worked_by_hand():
    # Positives at ranks 2, 4 and 12, of 12.
    labels = [rank in (2, 4, 12) for rank in range(1, 13)]
    measures = ranking_measures(-np.arange(12), labels, list("abcdefghijkl"))
    ideal = 1 + 1 + 0.630930
    expected = {"p10": 0.2, "ndcg10": 1.5 / ideal, "ndcg100": (1.5 + 0.278943) / ideal}
    assert measures == pytest.approx(expected, abs=1e-6)


def test_the_first_two_ranks_weigh_the_same():
    assert ranking_measures([2, 1, 0], [0, 1, 0], "abc")["ndcg10"] == 1


def test_ties_go_by_name():
    assert ranking_measures([0] * 4, [1, 0, 0, 0], "dcba")["ndcg10"] == 0.5


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 250), st.integers(0, 1000))
def test_equals_the_definition(size, seed):
    random = np.random.default_rng(seed)
    scores, labels = random.integers(-3, 9, size), random.random(size) < random.random()
    names = [f"s{number}" for number in random.permutation(size)]
    gains = [label for *_, label in sorted(zip(-scores, names, labels, strict=True))]

    def dcg(gains):
        return gains[0] + sum(gain / math.log2(rank) for rank, gain in enumerate(gains[1:], 2))

    expected = {"p10": sum(gains[:10]) / 10}
    for depth in (10, 100):
        ideal = dcg(sorted(gains, reverse=True)[:depth])
        expected[f"ndcg{depth}"] = dcg(gains[:depth]) / ideal if ideal else 0
    assert ranking_measures(scores, labels, names) == pytest.approx(expected)


def test_correlation_is_of_ranks():
    # The last row swaps two neighbours: 1 - 6 * 2 / (4 * 15).
    scores = np.array([[1.0, 2, 3, 4], [1, 10, 100, 1000], [4, 3, 2, 1], [1, 3, 2, 4]])
    assert rank_correlation(scores)[0] == pytest.approx([1, 1, -1, 0.8])


def test_overlap_equals_scipy():
    scores = np.random.default_rng(0).integers(0, 6, (4, 40))
    overlap = [[1 - jaccard(a > 3, b > 3) for b in scores] for a in scores]
    assert alert_overlap(scores > 3) == pytest.approx(np.array(overlap))


@pytest.mark.filterwarnings("error")
def test_agreement_can_be_undefined():
    assert np.isnan(rank_correlation(np.array([[1.0, 1, 1], [1, 2, 3]]))[0, 1])
    assert np.isnan(alert_overlap(np.zeros((2, 3), dtype=bool))[0, 1])
