import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import median_abs_deviation

from erisk_client.model.policy import Trajectories, decide
from erisk_client.policies.aims import alert_costs, expected_loss, loss, trace
from erisk_client.policies.learned import Controller, Learned
from erisk_client.policies.rules import History, Mad, Moving, Threshold
from erisk_client.policies.search import Search, choose


def written(*histories, probability=True):
    """Trajectories from each subject's scores."""
    rounds = max(map(len, histories))
    scores = np.array([[*h, *[h[-1]] * (rounds - len(h))] for h in histories], float).T
    lengths = np.array([len(history) for history in histories])
    return Trajectories(scores, lengths, np.zeros(len(lengths), bool), probability)


def drifting(seed, subjects=150, rounds=30):
    """Noisy scores that grow surer with every writing."""
    random = np.random.default_rng(seed)
    labels, lengths = np.arange(subjects) % 4 == 0, random.integers(3, rounds + 1, subjects)
    steps = random.normal(labels - 0.5, 1.2, (rounds, subjects))
    odds = (steps * (np.arange(rounds)[:, None] < lengths)).cumsum(axis=0) * 0.7 - 1
    return Trajectories(expit(odds), lengths, labels, True)


def delays(policy, trajectories):
    first = np.zeros(len(trajectories.labels), int)
    for now, state in trace(policy, trajectories):
        first[(first == 0) & decide(policy, now, state)[0]] = now.round
    return first.tolist()


def test_the_threshold_rule_needs_more_than_n_writings_even_when_they_end():
    scores = written([0.9] * 5, [0.9, 0.9], [0.7] * 5, [0.9, 0.9, 0.1, 0.1, 0.8])
    assert delays(Threshold(threshold=0.7, after=2), scores) == [3, 0, 0, 5]
    assert delays(Threshold(threshold=0.7, after=2, until=4), scores) == [3, 0, 0, 0]


@given(st.lists(st.sampled_from([0.1, 0.5, 0.9]), min_size=1, max_size=25), st.integers(1, 4))
def test_history_counts_the_last_n(scores, m):
    passes = [sum(s > 0.5 for s in scores[max(0, k - 4) : k]) >= m for k in range(1, 26)]
    expected = next((k for k in range(1, len(scores) + 1) if passes[k - 1]), 0)
    assert delays(History(m=m, n=4), written(scores, [0] * 30))[0] == expected


def test_a_moving_threshold_settles_with_writings_or_with_silence():
    # Its log-odds are 3, 2, 1 and then 0.
    scores = written([0.96] * 6, [0.9] * 6, [0.75] * 6, [0.6] * 6, [0.6], [0.5] * 6)
    assert delays(Moving(threshold=0.5, margin=3, writings=3), scores) == [1, 2, 3, 4, 2, 0]


@given(st.integers(0, 1000))
def test_mad_is_the_papers_formula_from_the_third_writing(seed):
    scores = np.random.default_rng(seed).standard_cauchy(21)
    above = scores > np.median(scores) + 2.5 * median_abs_deviation(scores)
    found = delays(Mad(gamma=2.5), written(*([s] * 3 for s in scores), probability=False))
    assert found == (3 * above).tolist()


def test_a_mad_of_zero_flags_the_outlier_but_not_the_least_difference():
    scores = written(*([s] * 3 for s in [0, 0, 0, 0, 0, 0, 0.001, 9]), probability=False)
    assert delays(Mad(), scores) == [0] * 7 + [3]
    assert delays(Mad(), written([1] * 3, [1] * 3)) == [0, 0]


@pytest.mark.parametrize(
    "policy",
    [Threshold(after=1), Moving(), Mad(), Learned(weights=[1, -0.5, 0.2, -1, 0, 0.5, 1, -1])],
)
def test_the_threshold_shown_is_the_one_applied(policy):
    alerted = []
    for now, state in trace(policy, drifting(0)):
        alerts, thresholds = decide(policy, now, state)
        assert (alerts == (now.scores > thresholds)).all()
        alerted.append(alerts)
    assert 0.05 < np.mean(alerted) < 0.95


@settings(max_examples=12)
@given(
    st.integers(0, 1000),
    st.sampled_from([Threshold, History, Moving, Mad, Learned]),
    st.sampled_from(["f_latency", "erde5", "erde50", "f1"]),
)
def test_the_search_predicts_exactly_what_its_policy_does(seed, kind, aim):
    trajectories = drifting(seed, 40, 12)
    choice = choose(Search(aim, [kind]), trajectories)
    assert delays(choice.policy, trajectories) == choice.delays.tolist()


@pytest.mark.parametrize("kind", [Learned, Controller])
def test_learned_rules_beat_a_plain_threshold_on_new_subjects(kind):
    policy, test = choose(Search("erde50", [kind]), drifting(1, 600)).policy, drifting(2, 600)
    rivals = Threshold(), Threshold(threshold=0), Threshold(threshold=1)
    best_rival = min(loss("erde50", delays(rival, test), test.labels) for rival in rivals)
    assert loss("erde50", delays(policy, test), test.labels) < 0.8 * best_rival


def test_the_search_keeps_what_is_given_and_falls_back_on_everyone():
    useless = Trajectories(np.full((4, 20), 0.5), np.full(20, 4), np.arange(20) < 14, True)
    assert delays(choose(Search("f_latency"), useless).policy, useless) == [1] * 20
    policy = choose(Search("f1", [History], {"n": 3, "after": 4}), drifting(0)).policy
    assert (policy.n, policy.after) == (3, 4)


@pytest.mark.parametrize("aim", ["erde5", "erde50"])
def test_costs_add_up_to_erde(aim):
    labels, first = np.arange(60) % 3 == 0, np.arange(60)
    costs = alert_costs(aim, labels, 60)[first - 1, np.arange(60)]
    assert costs.mean() == pytest.approx(loss(aim, first, labels))


@pytest.mark.parametrize("share", [None, 0.1])
@pytest.mark.parametrize("aim", ["erde5", "erde50", "f1", "f_latency"])
def test_with_certain_chances_the_expected_loss_is_the_measure(aim, share):
    labels = np.arange(60) % 3 == 0
    first = np.where(np.arange(60) % 4 == 0, 0, np.where(labels, 7, 2))
    expected = expected_loss(aim, first, labels.astype(float), share)
    assert expected == pytest.approx(loss(aim, first, labels, share))


@pytest.mark.parametrize("aim", ["f_latency", "erde50"])
def test_tuning_for_a_share_is_like_tuning_on_a_corpus_that_has_it(aim):
    rich = drifting(0, 400, 8)
    chosen = np.repeat(np.arange(400), np.where(rich.labels, 1, 8))
    poor = Trajectories(rich.scores[:, chosen], rich.lengths[chosen], rich.labels[chosen], True)

    def tuned(trajectories, share=None):
        return choose(Search(aim, [Threshold], {"after": 0}, share=share), trajectories)

    for_share, on_poor = tuned(rich, poor.labels.mean()), tuned(poor)
    assert for_share.merit == pytest.approx(on_poor.merit, rel=0.1)
    assert for_share.merit != pytest.approx(tuned(rich).merit, rel=0.1)
    if aim == "f_latency":  # ERDE charges less for a false alert as positives grow rarer.
        assert for_share.policy.threshold > tuned(rich).policy.threshold + 0.1


def test_thresholds_from_small_corpora_lose_less_than_the_luckiest_level():
    def weak(seed, subjects):
        random, labels = np.random.default_rng(seed), np.arange(subjects) % 4 == 0
        scores = expit(random.normal(labels, 1)[None] - 1.6)
        return Trajectories(scores, np.ones(subjects, int), labels, True)

    def loss_at(threshold, corpus):
        return loss("erde50", (corpus.scores[0] > threshold).astype(int), corpus.labels)

    population, ours, luckiest = weak(99, 20_000), [], []
    best = min(loss_at(threshold, population) for threshold in np.linspace(0.05, 0.5, 40))
    for seed in range(30):
        small = weak(seed, 100)
        tuned = choose(Search("erde50", [Threshold]), small).policy.threshold
        lucky = min(small.scores[0], key=lambda threshold: loss_at(threshold, small))
        ours.append(loss_at(tuned, population) - best)
        luckiest.append(loss_at(lucky, population) - best)
    assert np.mean(ours) < 0.3 * np.mean(luckiest)
