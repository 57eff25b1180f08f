"""The delivery rule, one fault at a time, on a clock that costs nothing to wait on."""

from itertools import pairwise, permutations

import pytest

from benchmarks import delivery as benchmark
from erisk_client.data.writing import Writing
from erisk_client.errors import NeedsPersonError, TryAgainError
from erisk_client.lab.client import RequestError
from erisk_client.lab.wire import NO_NUMBER, Round
from tests.lab.delivery.world import KINDS, WORDINGS, World, once

each_kind = pytest.mark.parametrize("kind", KINDS)


def test_an_undisturbed_round_is_one_get_and_a_post_for_each_run():
    world = World("reject", runs=2, rounds=4)
    world.campaign()
    plain, precaution, end = [None, 0, 1], [None, 1, None, 0], [None] * 3
    assert world.requests == plain + precaution + plain + plain + end
    assert len(world.pauses) == 2  # To confirm the end.


@pytest.mark.parametrize(("number", "sent"), [(0, 1), (0, 2), (3, 1), (3, 2)])
def test_what_a_client_with_another_database_sent_leaves_no_run_shifted(number, sent):
    """Ours is new, or a plain copy that nothing marks as one."""
    world = World("append", rounds=number)
    if number:
        world.campaign()
    world.rounds = 12
    for run in range(sent):
        world.file(run, (number, run))
    world.campaign()
    assert [world.places(run)[-4:] for run in range(3)] == [[8, 9, 10, 11]] * 3
    assert sorted(run for _, run in world.told("stale")) == list(range(sent))


def test_a_run_that_format_1_left_shifted_is_found():
    world = World("append", rounds=12)
    world.disk, world.number = {0: ["delivered"] * 3}, 1
    for run, copies in enumerate([1, 1, 2]):
        world.filed[run] = [(0, run)] * copies
    world.campaign()
    assert world.places(2)[-4:] == [8, 9, 10, 11]
    assert [run for _, run in world.told("stale")] == [2]


def test_a_lone_run_whose_own_resend_skips_a_round_goes_on():
    world = World("append", once((1, 0, (1500, "late"))), runs=1, rounds=60, delay=10)
    world.campaign()
    assert world.places(0)[59:] == [59]
    assert world.told("resend") == [(1, 0)]


def reword(world, reply):
    """Have the server acknowledge a run's POST with `reply(run)`."""
    faults = world.draw

    def draw(number, run):
        world.filed_reply = reply(run)
        return faults(number, run)

    world.draw = draw


RECEIPTS = map("".join, permutations("abcdefgh"))
REPLIES = {
    "a receipt in text": lambda run: f"Saved as {next(RECEIPTS)}",
    "a receipt in JSON": lambda run: f'{{"receipt": "{next(RECEIPTS)}"}}',
    "the last differs": lambda run: (
        '{"ok": 1, "round_complete": true}' if run == 2 else '{"ok": 1}'
    ),
    "a page": lambda run: "<p>Gracias</p>",
    "nothing": lambda run: "",
}


@pytest.mark.parametrize("reply", REPLIES)
def test_a_round_that_takes_half_an_hour_is_never_resent(reply):
    world = World("append", once((1, 2, (1800, "slow advance"))))
    reword(world, REPLIES[reply])
    world.campaign()
    world.assert_exact()
    assert not world.incidents


@each_kind
@pytest.mark.parametrize("reply", sorted(set(REPLIES) - {"a page"}))
def test_a_maintenance_page_for_all_of_a_rounds_posts_is_outlasted(kind, reply):
    world = World(kind, once(*[(1, run, "not filed") for run in range(3)]), wording="spanish")
    reword(world, REPLIES[reply])
    world.campaign()
    world.assert_exact()
    assert world.clock < 1500


def test_a_stray_page_for_an_answer_that_was_filed_is_not_learnt():
    world = World("append", once((2, 1, "not filed")), wording="spanish")
    reword(world, lambda run: "<p>Bad gateway</p>" if (world.number, run) == (1, 1) else "Hecho")
    world.campaign()
    world.assert_exact()


def test_an_acknowledged_answer_is_never_resent_without_a_person():
    world = World("append", once((1, 1, "not filed")), patience=10**5)
    world.filed_reply, world.unfiled_reply = '{"stored": true}', '{"stored": false}'
    with pytest.raises(TryAgainError, match="--resend"):
        world.campaign()
    assert not world.incidents
    world.campaign(resend=[1])
    world.assert_exact()


def test_unlike_replies_in_round_0_are_not_resent_for_ever():
    world = World("overwrite", runs=5)
    reword(world, REPLIES["the last differs"])
    with pytest.raises(NeedsPersonError, match="round 0 will not advance"):
        world.campaign(runs=3)


@pytest.mark.parametrize("advance", benchmark.ADVANCE_SECONDS)
def test_a_slow_server_costs_little_more_than_its_own_time(advance):
    def rounds_took(*fault):
        world = benchmark.campaign(100, advance, *fault)
        assert world.requests.count(None) < 100 * (6 + advance / 6)
        return world.advanced_at[-1], world.faults

    faultless, _ = rounds_took()
    assert faultless < 1.4 * benchmark.own_time(100, advance)
    seconds, faults = rounds_took(503, 0.01)
    assert faults and seconds < 1.5 * faultless
    seconds, faults = rounds_took("filed, 504", 1)
    assert seconds < faultless + 10 * faults


def test_our_own_pause_is_not_taken_for_the_servers_slowness():
    outage = [(3, None, "dropped")] * 8
    world = World("append", once((1, 1, 503), (3, None, None), *outage, (3, 1, 502)), rounds=12)
    world.always_slow = 3
    world.campaign()
    world.assert_exact()
    assert max(b - a for a, b in pairwise(world.advanced_at[4:])) < 12


def test_pauses_grow_while_one_post_keeps_failing_though_gets_work():
    world = World("reject", once(*[(1, 1, 503)] * 12))
    world.campaign()
    world.assert_exact()
    assert max(world.pauses) >= 240


@pytest.mark.parametrize("advance", [0, 30])
@pytest.mark.parametrize(("number", "lands_after"), [(0, 0), (2, 0), (2, 500)])
def test_a_503_that_is_filed_after_all_leaves_no_run_shifted(advance, number, lands_after):
    world = World("append", once((number, 2, 503)), rounds=60, delay=5)
    world.always_slow, faults = advance, world.draw

    def draw(number, run):
        if fault := faults(number, run):
            world.landing.append((world.clock + 25 + lands_after, 0, run, (number, run)))
        return fault

    world.draw = draw
    world.campaign()
    assert world.places(2)[59:] == [59]
    assert [run for _, run in world.told("stale")] == [2]


@pytest.mark.parametrize("seconds", [20, 85])
def test_an_empty_list_that_lasts_a_while_is_not_the_end(seconds):
    world = World("reject", rounds=6, patience=60)

    def draw(number, run):
        return "false end" if run is None and 8 < world.clock < 9 + seconds else None

    world.draw = draw
    world.campaign()
    world.assert_exact()


def test_the_end_takes_a_tenth_of_the_settling_time_even_after_a_resend():
    world = World("append", once((2, 1, "dropped")))
    world.campaign()
    assert 90 < world.clock - world.advanced_at[-1] < 95


@pytest.mark.parametrize("wording", WORDINGS)
def test_one_odd_reply_that_was_filed_does_not_hide_a_later_one_that_was_not(wording):
    world = World("append", once((0, 1, "odd reply"), (1, 2, "not filed")), wording=wording)
    world.campaign()
    world.assert_exact()


def test_an_end_must_be_seen_three_times_with_no_failure_between():
    flapping = [(1, None, fault) for fault in [None, *["false end", 502] * 4]]
    world = World("append", once((1, 1, 502), *flapping))
    world.campaign()
    world.assert_exact()


@each_kind
@pytest.mark.parametrize("how", ["late", "late, killed"])
@pytest.mark.parametrize("seconds", [15, 890])
def test_a_late_post_is_waited_for_and_not_resent(kind, how, seconds):
    world = World(kind, once((1, 1, (seconds, how))), rounds=6)
    world.campaign()
    world.assert_exact()
    assert not world.incidents
    assert world.advanced_at[-1] < 1.25 * seconds + 50  # The wait is over once the round advances.


def test_the_settling_time_counts_from_when_the_post_left_across_restarts():
    world = World("append", once((1, 1, "killed before")))
    world.campaign(downtime=800)
    world.assert_exact()
    assert world.told("resend") == [(1, 1)]
    assert 900 < world.advanced_at[1] < 1020


@pytest.mark.parametrize("fault", ["no connection", 404, 408, 429, 503])
@pytest.mark.parametrize("number", [0, 1])
def test_what_was_turned_away_needs_no_settling(fault, number):
    world = World("append", once((number, 1, fault)))
    world.campaign()
    world.assert_exact()
    assert world.advanced_at[-1] < 40


def test_a_stated_bound_shortens_the_wait_unless_the_user_gave_one():
    for options, least, most in [({}, 2, 50), ({"settle": 100}, 100, 200)]:
        world = World("append", once((1, 1, "dropped")), **options)
        world.stated_settle = 2
        world.campaign()
        assert least < world.clock < most


@each_kind
def test_a_stray_end_is_not_the_end_and_delivers_nothing(kind):
    world = World(kind, once((3, 1, "dropped"), *[(3, None, "false end")] * 2), rounds=6)
    world.campaign()
    world.assert_exact()


@each_kind
@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize("fault", [502, "not filed"])
def test_in_any_language_the_answer_that_failed_is_the_one_resent(kind, wording, number, fault):
    world = World(kind, once((number, 1, fault)), wording=wording)
    world.campaign()
    world.assert_exact()
    assert world.told("resend") == [(number, 1)]


@each_kind
def test_one_stale_get_after_a_lost_reply_shifts_nothing(kind):
    def faults(number, run):
        if (number, run) == (1, 2):
            world.advance_seen = False
            return "reply lost"
        if run is None and len(world.filed[2]) == 2 and not world.advance_seen:
            world.advance()
            world.advance_seen = True
            world.tick(2000)  # So that only the second look stands in the way.
            return "stale"
        return None

    world = World(kind, faults)
    world.campaign()
    world.assert_exact()


@each_kind
@pytest.mark.parametrize(("number", "seconds"), [(0, 25), (1, 25), (1, 86_400)])
def test_a_slow_advance_is_waited_for(kind, number, seconds):
    world = World(kind, once((number, 2, (seconds, "slow advance"))))
    world.campaign()
    world.assert_exact()
    assert not world.incidents


def test_a_404_is_retried_for_the_settling_time_at_an_address_that_has_worked():
    with pytest.raises(NeedsPersonError, match="404"):
        (world := World("reject", [404])).campaign()
    assert world.requests == [None]
    world = World("overwrite", lambda number, run: 404 if number == 1 else None)
    with pytest.raises(NeedsPersonError, match="404"):
        world.campaign()
    assert 900 < world.clock < 1300


@pytest.mark.parametrize("run", [None, 1])
@pytest.mark.parametrize("fault", [302, RequestError("tls failed", lasting=True)])
def test_a_detour_or_a_bad_certificate_is_waited_out_at_an_address_that_has_worked(fault, run):
    with pytest.raises(NeedsPersonError, match="Check --server"):
        World("reject", [fault]).campaign()
    world = World("reject", once((1, run, fault)))
    world.campaign()
    world.assert_exact()


def test_a_task_that_has_moved_for_good_needs_a_person():
    with pytest.raises(NeedsPersonError, match="--same-campaign"):
        World("reject", once((1, None, 301))).campaign()


@pytest.mark.parametrize("always_slow", [0, 25])
def test_two_doubts_on_an_append_server_cost_one_stale_answer_and_are_told(always_slow):
    world = World("append", once((1, 0, "reply lost"), (1, 1, "dropped")), rounds=8)
    world.always_slow = always_slow
    world.campaign()
    [(stale_round, run)] = world.told("stale")
    assert (run, world.told("unsure"), world.told("resend")) == (0, [(1, 0)], [(1, 0), (1, 1)])
    assert world.places(0)[stale_round:] == [stale_round - 1, *range(stale_round + 1, 8)]
    assert stale_round <= 3
    assert world.disk[stale_round][0] == "stale"


@each_kind
def test_a_post_later_than_the_settling_time_leaves_one_stale_answer(kind):
    world = World(kind, once((1, 0, (1500, "late"))), rounds=40, delay=10)
    world.campaign()
    wrong = [number for number, held in enumerate(world.places(0)) if held != number]
    assert world.told("stale") == [(number, 0) for number in wrong]
    assert len(wrong) == 1


def test_a_watch_ends_but_a_far_later_post_is_still_found():
    world = World("append", once((1, 0, (9000, "late"))), runs=2, rounds=250, delay=30)
    world.campaign()
    assert world.places(0)[249:] == [249]
    assert len(world.told("stale")) == 1
    assert world.requests.count(None) < 250 + 50


def test_a_refused_answer_is_resent_once_and_then_needs_a_person():
    world = World("append", once((1, 0, 400)))
    world.campaign()
    world.assert_exact()
    world = World("append", lambda number, run: 422 if (number, run) == (1, 0) else None)
    with pytest.raises(NeedsPersonError, match=r"run 0 was refused twice, http 422"):
        world.campaign()
    assert world.requests.count(0) == 3
    world.draw = once()
    world.campaign()
    world.assert_exact()


def test_a_refused_resend_is_tried_again_and_then_named():
    world = World("append", once((1, 0, 502), (1, 0, 413)))
    world.campaign()
    world.assert_exact()
    world = World("append", once((1, 0, 502), *[(1, 0, 413)] * 2), patience=10**4)
    with pytest.raises(TryAgainError, match=r"resend of run 0 was refused, http 413.*--resend"):
        world.campaign()


def test_a_resend_that_a_person_asks_for_is_told_and_watched():
    world = World("append", once((1, 2, (10**5, "slow advance"))), rounds=5, patience=2000)
    with pytest.raises(TryAgainError, match="--resend"):
        world.campaign()
    world.shown_until = world.clock + 20
    world.campaign(resend=[0])
    assert (world.told("resend"), world.told("stale")) == ([(1, 0)], [(2, 0)])
    assert world.places(0) == [0, 1, 1, 3, 4]


def test_a_weekends_outage_is_outlasted_without_a_flood_or_a_second_doubt():
    world = World("append", [None, "reply lost", *["dropped"] * 1000])
    world.campaign()
    world.assert_exact()
    pauses = world.pauses[1:1001]
    assert world.clock > 66 * 3600
    assert 5 <= min(pauses) <= 6.25
    assert all(a < b for a, b in pairwise(pauses[:6]))
    assert all(240 <= pause <= 300 for pause in pauses[6:])
    assert len(set(pauses)) > 900


def test_patience_runs_out_as_try_again():
    world = World("reject", ["no connection"] * 100, patience=60)
    with pytest.raises(TryAgainError, match=r"no progress in 60 s.*no connection"):
        world.campaign()


def test_retry_after_outranks_the_longest_pause():
    world = World("reject", [RequestError("http 429", status=429, retry_after=1000)])
    world.campaign()
    assert world.pauses[0] == 1000


def test_a_failure_to_connect_leaves_an_answer_new():
    world = World("append", [None, *["no connection"] * 9], patience=1)
    with pytest.raises(TryAgainError):
        world.campaign()
    assert world.disk == {0: ["new"] * 3}


@each_kind
def test_rounds_with_no_number_are_told_apart_by_their_writings(kind):
    world = World(kind, once((2, 0, "dropped")), rounds=4)
    numbered = world.round
    world.round = lambda n: Round(NO_NUMBER, [Writing("a", f"{n}")]) if n == 2 else numbered(n)
    world.campaign()
    world.assert_exact()
    assert world.told("unreadable") == [(2, None)]


def test_a_reply_that_stays_unreadable_is_kept_and_a_list_needs_a_person():
    page = [RequestError("bad reply", unreadable=b"<p>Back at 9:%02d" % n) for n in range(30)]
    world = World("reject", page)
    world.campaign()
    assert (len(world.told("unreadable")), world.kept) == (1, [b"<p>Back at 9:02"])
    world = World("reject", [RequestError("bad reply", unreadable=b'[{"a') for _ in range(30)])
    with pytest.raises(NeedsPersonError, match="6 times, and is not a round; kept"):
        world.campaign()


@each_kind
def test_a_server_that_expects_more_runs_stops_us_with_nothing_resent(kind):
    world = World(kind, runs=5)
    for _ in range(2):
        with pytest.raises(NeedsPersonError, match=r"round 0 will not advance.*more runs"):
            world.campaign(runs=2)
    assert [run for run in world.requests if run is not None] == [0, 1]
    assert world.clock < 1300  # The second launch does not wait all over again.


@each_kind
def test_a_server_that_expects_fewer_runs_stops_us_at_every_launch(kind):
    world = World(kind, runs=2)
    with pytest.raises(NeedsPersonError, match=r"POST of run 2: http 400.*expects 3 runs"):
        world.campaign(runs=3)
    world.commit()
    with pytest.raises(NeedsPersonError, match="round 0 was never sent for runs 2"):
        world.campaign(runs=3)


@pytest.mark.parametrize(
    ("disk", "number", "message"),
    [
        ({}, 1, "at round 1, but this database holds no round"),
        ({}, 3, "over, but this database holds no round"),
        ({0: ["delivered"] * 3}, 2, "at round 2, but this database ends at round 0"),
        ({1: ["new"] * 3}, 0, "was reset"),
        ({2: ["delivered", "new", "new"]}, 3, "over, but round 2 was never sent for runs 1, 2"),
    ],
)
def test_nothing_is_sent_to_a_server_at_a_round_we_cannot_account_for(disk, number, message):
    world = World("overwrite")
    world.disk, world.number = disk, number
    with pytest.raises(NeedsPersonError, match=message):
        world.campaign()
    assert set(world.requests) == {None}
    assert world.clock < 100


def test_after_a_gap_what_the_lost_client_had_sent_shifts_no_run():
    world = World("append", rounds=12)
    world.disk, world.number = {0: ["delivered", "new", "new"]}, 3
    for run, rounds in enumerate([4, 3, 3]):
        world.filed[run] = [(number, run) for number in range(rounds)]
    world.campaign(accept_gap=True)
    assert world.disk[0] == ["delivered", "missed", "missed"]
    assert [world.places(run)[-5:] for run in range(3)] == [[7, 8, 9, 10, 11]] * 3
    assert [run for _, run in world.told("stale")] == [0]
