"""Scorers that read histories: one subject at a time, or all at once."""

import asyncio
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

from erisk_client import Scorer, SubjectScorer, TryAgainError, Writing
from erisk_client.cache import Cache
from erisk_client.contract import Stream
from erisk_client.engine.calls import Services, Watcher
from erisk_client.engine.engine import Engine
from erisk_client.errors import PartError
from erisk_client.lineup.parse import read_lineup
from erisk_client.model.scorer import Subject
from erisk_client.retry import Retries

NAMES = [f"s{number}" for number in range(6)]
ROUND = [Writing(name, "x" * number) for number, name in enumerate(NAMES)]
QUICKLY = Retries(first=0.001, longest=0.004, patience=5)


class Plain(SubjectScorer):
    def score(self, subject):
        return self._work(subject)


class Async(SubjectScorer):
    async def score(self, subject):
        return await asyncio.to_thread(self._work, subject)


both = pytest.mark.parametrize("kind", [Plain, Async])


def length(texts):
    return [len(text) for text in texts]


def plan_of(kind, work=None, thresholds=(1e9,), **table):
    scorers = {"cheap": {"kind": length}, "own": {"kind": kind, **table}}
    runs = [{"scorer": "own", "policy": {"kind": "threshold", "threshold": t}} for t in thresholds]
    lineup = read_lineup({"scorers": scorers, "runs": runs})
    lineup.parts["own"]._work = work
    return lineup


def scores_of(step):
    return step.answers[0].scores.tolist()


@given(st.lists(st.sets(st.sampled_from("abc")), min_size=1, max_size=6), st.integers(0, 5))
def test_history_and_memory_are_whole_wherever_the_campaign_resumes(writers, resume_at):
    seen, expected = {}, {}

    def work(subject):
        subject.memory.setdefault("texts", []).append(subject.texts[-1])
        seen[subject.name] = [w.text for w in subject.writings], subject.memory["texts"]
        return 0

    plan, stream = plan_of(Plain, work), Stream(None, Cache())
    engine = stream.engine(plan)
    for number, names in enumerate(writers):
        if number == resume_at:
            engine = stream.engine(plan)
        writings = [Writing(name, f"{name} {number}") for name in names]
        stream.steps.append(engine.step(writings))
        stream.rounds.append(writings)
        for writing in writings:
            expected.setdefault(writing.subject, []).append(writing.text)
        assert seen == {name: (texts, texts) for name, texts in expected.items()}


def test_a_resume_reads_only_as_many_stored_rounds_as_the_scorer_does():
    plan = plan_of(Plain, lambda subject: len(subject.writings[-3:]))
    stored = Stream(None, Cache()).play([ROUND] * 10, plan)
    read = []
    engine = Engine(plan)
    engine.restore(replace(stored.saved(), stored_round=lambda n: read.append(n) or ROUND))
    assert scores_of(engine.step(ROUND)) == [3] * 6
    assert read == [9, 8]


def test_only_a_memory_that_changed_is_stored():
    def work(subject):
        subject.memory["longest"] = max(subject.memory.get("longest", ""), subject.texts[-1])
        return 0

    engine = Engine(plan_of(Plain, work))
    engine.step([Writing("a", "m"), Writing("b", "m")])
    step = engine.step([Writing("a", "a"), Writing("b", "z")])
    assert step.memories == [("own", 1, b'{"longest":"z"}')]


@pytest.mark.parametrize("value", [(1, 2), {1: "a"}, {"a"}, float("nan"), np.zeros(2), b"a"])
def test_a_memory_that_would_come_back_changed_is_refused(value):
    def work(subject):
        subject.memory["kept"] = value
        return 0

    with pytest.raises(PartError, match="run 0: 'own' kept a value that is not JSON"):
        Engine(plan_of(Plain, work)).step(ROUND)


@pytest.mark.parametrize("score", [None, "0.5", float("inf"), np.zeros(2)])
def test_a_score_must_be_one_finite_number(score):
    with pytest.raises(PartError, match=r"'own' gave .* for s0"):
        Engine(plan_of(Plain, lambda subject: score)).step(ROUND)


@both
def test_as_many_are_in_flight_as_concurrency_allows_and_no_more(kind):
    three, flying, most = threading.Barrier(3, timeout=20), set(), []

    def work(subject):
        flying.add(subject.name)
        three.wait()
        most.append(len(flying))
        three.wait()
        flying.remove(subject.name)
        return len(subject.texts[-1])

    assert scores_of(Engine(plan_of(kind, work, concurrency=3)).step(ROUND)) == [0, 1, 2, 3, 4, 5]
    assert max(most) == 3


@both
def test_a_failed_round_repeats_no_finished_call(kind):
    asked, broken = [], {"s3"}

    def work(subject):
        if subject.name in broken:
            raise KeyError(subject.texts[-1])
        asked.append(subject.name)
        subject.count("calls")
        subject.memory["seen"] = True
        return len(subject.texts[-1])

    plan, support = plan_of(kind, work, concurrency=1), Services(checkpoints=Cache())
    with pytest.raises(PartError):
        Engine(plan, support).step(ROUND)
    broken.clear()
    step = Engine(plan, support).step(ROUND)
    assert (asked, scores_of(step)) == (NAMES, [0, 1, 2, 3, 4, 5])
    assert (step.usage, len(step.memories)) == ({"own": {"calls": 6}}, 6)
    # Neither another writing nor another model is answered from a checkpoint.
    Engine(plan, support).step([Writing("s0", "other"), *ROUND[1:]])
    Engine(replace(plan, fingerprints={"own": "other"}), support).step(ROUND[:1])
    assert asked[6:] == ["s0", "s0"]


class Listener(Watcher):
    def __init__(self):
        self.progress, self.pauses, self.reasons = [], [], set()

    def progressed(self, part, done, total):
        self.progress.append((part, done, total))

    def retrying(self, part, reason, seconds):
        self.pauses.append(seconds)
        self.reasons.add(reason.partition(",")[0])


@both
def test_try_again_is_waited_out_timed_and_leaves_no_trace(kind):
    faults = [TryAgainError("a post"), TryAgainError("a post"), TryAgainError(after=0.05)]

    def work(subject):
        subject.memory["calls"] = subject.memory.get("calls", 0) + 1
        if subject.name == "s2" and faults:
            raise faults.pop(0)
        return subject.memory["calls"]

    listener = Listener()
    step = Engine(plan_of(kind, work), Services(watcher=listener, retries=QUICKLY)).step(ROUND)
    assert (scores_of(step), step.usage) == ([1] * 6, {"own": {"retries": 3}})
    assert listener.pauses == [0.001, 0.002, 0.05]
    assert listener.reasons == {"TryAgainError at test_subjects.py"}
    assert listener.progress == [("own", done, 6) for done in range(7)]
    (lost,) = [t.seconds for t in step.timings if (t.stage, t.part) == ("timeouts", "own")]
    assert lost > 0
    assert min(timing.seconds for timing in step.timings) >= 0


@both
def test_patience_ends_with_an_error_that_says_to_try_again(kind):
    def work(subject):
        raise TryAgainError

    with pytest.raises(TryAgainError, match="'own' still fails after"):
        Engine(plan_of(kind, work), Services(retries=replace(QUICKLY, patience=0.02))).step(ROUND)


class Flaky(Scorer):
    def initial_state(self):
        return {"steps": 0}

    def step(self, batch, state):
        state["steps"] += 1
        if next(self._work):
            raise TryAgainError
        return state["steps"]


def test_an_array_scorer_is_retried_from_the_state_that_it_had():
    engine = Engine(plan_of(Flaky, iter([False, True, True, False])), Services(retries=QUICKLY))
    engine.step(ROUND)
    assert scores_of(engine.step(ROUND)) == [2] * 6


def test_a_kept_reply_is_not_paid_for_again():
    def work(subject):
        reply = subject.recall(subject.texts[-1:])
        if reply is None:
            subject.count("calls")
            reply = subject.keep(subject.texts[-1:], {"risk": len(subject.texts[-1])})
        return reply["risk"]

    support = Services()
    first, second = (Engine(plan_of(Plain, work), support).step(ROUND) for _ in range(2))
    assert scores_of(first) == scores_of(second) == [0, 1, 2, 3, 4, 5]
    assert (first.usage["own"], second.usage["own"]) == ({"calls": 6}, {"cached": 6})


def test_the_first_reply_that_was_kept_is_the_truth():
    subject = Subject("s", [], [])
    assert [subject.keep("request", reply) for reply in (1, 2)] == [1, 1]
    assert subject.recall("request") == 1


class AllAtOnce(Scorer):
    reads_history = True

    def step(self, batch, state):
        return [len(history) * 10 for history in batch.histories] + batch["cheap"]


def one_by_one(subject):
    return len(subject.writings) * 10 + subject.scores["cheap"]


@pytest.mark.parametrize("kind", [Plain, AllAtOnce])
def test_only_if_skips_the_harmless_and_those_whom_all_runs_have_alerted_on(kind):
    plan = plan_of(kind, one_by_one, (15, 25), only_if={"scorer": "cheap", "above": 1})
    engine = Engine(plan)
    rounds = [("xxxxxx", "x", "xx"), ("xxxxxx", "x", "x"), ("xx", "xx", "xx")]
    steps = [engine.step(list(map(Writing, "abc", texts))) for texts in rounds]
    assert list(map(scores_of, steps)) == [[16, 0, 12], [26, 0, 12], [26, 32, 32]]
    assert [step.usage["own"]["skipped"] for step in steps] == [1, 2, 1]


def test_the_alerted_can_be_kept_in_the_ranking():
    only_if = {"scorer": "cheap", "above": 1, "skip_alerted": False}
    engine = Engine(plan_of(Plain, one_by_one, (1,), only_if=only_if))
    assert [scores_of(engine.step([Writing("a", "xx")])) for _ in range(2)] == [[12], [22]]


def test_a_skipped_subject_never_outranks_one_who_was_scored():
    plan = plan_of(Plain, lambda subject: -3, only_if={"scorer": "cheap", "above": 1})
    with pytest.raises(PartError, match="gave -3, less than the 0 of those whom only_if skips"):
        Engine(plan).step(ROUND)


def test_scores_are_handed_only_to_a_scorer_that_reads_them():
    assert scores_of(Engine(plan_of(AllAtOnce, reads=["cheap"])).step(ROUND[:2])) == [10, 11]
    with pytest.raises(PartError, match="name a scorer in `reads"):
        Engine(plan_of(AllAtOnce)).step(ROUND)


HUNG = """
import asyncio, signal, sys, time
from erisk_client import SubjectScorer, Writing
from erisk_client.engine import calls
from erisk_client.engine import engine
from erisk_client.lineup.parse import read_lineup

def hang():
    print("calling", flush=True)
    time.sleep(600)

class Plain(SubjectScorer):
    def score(self, subject):
        hang()

class Async(SubjectScorer):
    async def score(self, subject):
        await asyncio.to_thread(hang)

async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    runs = [{"scorer": "own", "policy": "threshold"}]
    lineup = read_lineup({"scorers": {"own": {"kind": globals()[sys.argv[1]]}}, "runs": runs})
    try:
        await engine.Engine(lineup).step_async([Writing("a")])
    except asyncio.CancelledError:
        sys.exit(3)

asyncio.run(main())
"""


@pytest.mark.parametrize("kind", ["Plain", "Async"])
def test_a_hung_call_does_not_keep_the_process_alive(kind):
    with subprocess.Popen([sys.executable, "-c", HUNG, kind], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"calling\n"
            child.terminate()
            assert child.wait(timeout=30) == 3
        finally:
            child.kill()


@both
def test_a_call_that_finishes_just_after_a_stop_is_kept(kind):
    asked = []

    def work(subject):
        asked.append(subject.name)
        if len(asked) == 2:
            engine.stop()
            time.sleep(0.5)
        return 0

    plan, support = plan_of(kind, work, concurrency=1), Services(checkpoints=Cache())
    engine = Engine(plan, support)
    with pytest.raises(KeyboardInterrupt):
        engine.step(ROUND)
    assert asked == NAMES[:2]
    Engine(plan, support).step(ROUND)
    assert asked == NAMES


@pytest.mark.parametrize("kind", [Plain, Async, Flaky])
def test_a_scorer_that_exits_does_not_pass_for_a_finished_campaign(kind):
    def leave(*arguments):
        sys.exit(0)

    work = map(leave, [0]) if kind is Flaky else leave
    with pytest.raises(PartError, match=r"'own' raised SystemExit at test_subjects\.py"):
        Engine(plan_of(kind, work)).step(ROUND)


class Counts(Scorer):
    def step(self, batch, state):
        batch.tally.add(batch.ids, csr_matrix(np.ones((len(batch), 1), int)))
        for memory in batch.memory:
            memory["steps"] = memory.get("steps", 0) + 1
        if next(self._work):
            raise TryAgainError
        return batch.tally.rows(batch.ids, 1).toarray()[:, 0] * 10 + batch.memory[0]["steps"]


def test_a_retry_rolls_back_term_counts_and_memories_too():
    engine = Engine(plan_of(Counts, iter([False, True, True, False])), Services(retries=QUICKLY))
    engine.step(ROUND)
    assert scores_of(engine.step(ROUND)) == [22] * 6
