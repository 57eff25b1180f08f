import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erisk_client import evaluate
from erisk_client.evaluation import PENALTY
from erisk_client.evaluation.decisions import decision_measures
from erisk_client.evaluation.truth import match_labels
from erisk_client.report.failures import SentScores, read_scores, sweep
from erisk_client.store.snapshot import snapshot
from tests.report.campaigns import crowd, write_campaign


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_equals_alerting_one_subject_at_a_time(seed):
    random = np.random.default_rng(seed)
    scores = random.integers(0, 6, (5, 8)).astype(float)
    could_alert = random.random(scores.shape) < 0.7
    positive = np.arange(8) < 3
    swept = sweep(SentScores(scores, could_alert, None), positive, PENALTY)

    def delay(subject, threshold):
        for number in range(5):
            if could_alert[number, subject] and scores[number, subject] > threshold:
                return number + 1
        return 0

    delays = [[delay(subject, level) for subject in range(8)] for level in swept.thresholds]
    assert swept.measures["erde5"] == pytest.approx(decision_measures(delays, positive)["erde5"])


def test_the_curve_passes_through_the_runs_own_result(tmp_path):
    scores, labels = crowd()
    db = write_campaign(tmp_path / "c.db", scores)
    with snapshot(db) as campaign:
        truth = match_labels(campaign, labels)
        swept = sweep(read_scores(campaign, 1, truth), truth.positive, PENALTY)
    assert swept.own_threshold == pytest.approx(0.9)
    (own,) = swept.measures["f_latency"][swept.thresholds == swept.own_threshold]
    assert own == evaluate(db, labels)[1]["f_latency"]
