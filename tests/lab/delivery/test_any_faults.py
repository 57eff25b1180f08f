"""Whole campaigns under random faults, several in a round, with default settings."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.lab.delivery.world import KINDS, WORDINGS, World

SETTLE = 900
QUIET_ROUNDS = 25


def weather(seed, rate, *, latest, one_doubt, until):
    """Faults for the rounds before `until`. A POST lands within `latest` seconds, or never."""
    chance, doubted, lied = random.Random(seed), {}, [False]
    calm_start = chance.random() < 0.5

    def for_a_get(number):
        fault = chance.choice(["dropped", "killed", 404 if number else 502, "stale", "false end"])
        if fault in ("stale", "false end"):
            # No client can see through a lie that it is told twice running.
            if lied[0]:
                return "dropped"
            lied[0] = True
        return fault

    def for_a_post(number, run):
        late = chance.uniform(0, latest)
        harmless = [404, "no connection", (chance.uniform(0, 60), "slow advance")]
        doubtful = ["dropped", "reply lost", "killed before", "killed after", 429, 503]
        doubtful += [(late, "late"), (late, "late, killed"), (late, "late, timeout"), "odd reply"]
        if calm_start:  # Until a round has had no failure, a reply alone cannot be judged.
            doubtful.append("not filed")
        fault = chance.choice(harmless + doubtful)
        if one_doubt and fault in doubtful and doubted.setdefault(number, run) != run:
            return None
        return fault

    def draw(number, run):
        if number >= until or (number == 0 and calm_start) or chance.random() >= rate:
            lied[0] = lied[0] and run is not None
            return None
        if run is None:
            return for_a_get(number)
        return for_a_post(number, run)

    return draw


campaigns = given(
    seed=st.integers(0, 10**9),
    rate=st.sampled_from([0.05, 0.2, 0.4]),
    runs=st.integers(1, 5),
    wording=st.sampled_from(sorted(WORDINGS)),
    downtime=st.sampled_from([1, 600, 10**5]),
)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=150)
@campaigns
def test_within_the_bound_every_answer_is_filed_once_under_its_round(
    kind, seed, rate, runs, wording, downtime
):
    faults = weather(seed, rate, latest=SETTLE - 1, one_doubt=kind == "append", until=6)
    parallel = kind != "append" and seed % 3 == 0
    world = World(kind, faults, runs, 6, wording, parallel_posts=parallel)
    world.campaign(downtime=downtime)
    world.assert_exact()
    assert not world.told("stale")


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=80)
@campaigns
def test_beyond_it_no_run_stays_shifted_and_the_team_is_told(
    kind, seed, rate, runs, wording, downtime
):
    runs = max(runs, 3)
    faults = weather(seed, rate / 2, latest=2 * SETTLE, one_doubt=False, until=5)
    world = World(kind, faults, runs, 5 + QUIET_ROUNDS, wording, delay=60)
    world.campaign(downtime=downtime)
    for run in range(runs):
        places = world.places(run)
        assert places[-3:] == list(range(world.rounds))[-3:]
        assert len(places) == world.rounds
        if places != list(range(world.rounds)):
            assert run in {run for _, run in world.told("resend")}
            if kind == "append":
                assert run in {run for _, run in world.told("stale") + world.told("unsure")}
        for number, stale_run in world.told("stale"):
            assert stale_run != run or places[number] != number
