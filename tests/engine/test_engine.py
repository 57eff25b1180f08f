import ipaddress
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from erisk_client import EriskError, Models, Policy, Scorer, Writing, synthetic_corpus
from erisk_client.cache import Cache
from erisk_client.contract import Stream
from erisk_client.data.writing import Comment, Thread
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.engine.state import Known
from erisk_client.errors import OutOfPatienceError, PartError
from erisk_client.formats.threads import from_thread
from erisk_client.lineup.parse import read_lineup
from erisk_client.model import arrays
from erisk_client.model.arrays import compiled
from erisk_client.retry import Retries
from tests.contract.keepers import Silence
from tests.streams import opens_format_1

FORMAT_1 = Path(__file__).parents[1] / "lineup" / "format-1"


def length(texts):
    return [len(text) for text in texts]


class Comments(Scorer):
    def step(self, batch, state):
        return [len(writing.thread.comments) for writing in batch.writings]


def engine_of(kind, context=False, **settings):
    runs = [{"scorer": "s", "policy": {"kind": "threshold", "threshold": t}} for t in (3, 30)]
    scorers = {"s": {"kind": kind, **settings}}
    return Engine(read_lineup({"context": context, "scorers": scorers, "runs": runs}))


def test_an_alert_stays_a_silent_subject_keeps_its_score_and_a_late_one_joins():
    engine = engine_of(length)
    engine.step([Writing("b", "long text"), Writing("c", "no")])
    step = engine.step([Writing("a", "x"), Writing("b", "")])
    assert (engine.subjects, step.new_subjects) == (["b", "c", "a"], ["a"])
    assert step.answers[0].scores.tolist() == [0, 2, 1]
    assert [a.decisions.tolist() for a in step.answers] == [[True, False, False], [False] * 3]
    assert [t.part for t in step.timings if t.stage == "predict"] == ["s", "run 0", "run 1"]


@pytest.mark.parametrize(("pool", "expected"), [("latest", 1), ("mean", 3), ("max", 6)])
def test_a_function_can_be_pooled(pool, expected):
    engine = engine_of(length, pool=pool)
    steps = [engine.step([Writing("a", "x" * size)]) for size in (2, 6, 1)]
    assert steps[-1].answers[0].scores.tolist() == [expected]


def test_a_subject_twice_in_a_round_has_written_each_text_once():
    step = engine_of(length).step([Writing("a", "two"), Writing("a", "one"), Writing("a", "two")])
    assert step.answers[0].scores.tolist() == [len("one\ntwo")]


def test_context_is_read_only_on_request_and_custom_scorers_see_the_thread():
    thread = Thread("t", "b", "", "Title", "Body", (Comment("c", "a", "", "Mine", "t"),) * 2)
    engines = engine_of(length), engine_of(length, context=True), engine_of(Comments)
    scores = [e.step([from_thread("a", thread)]).answers[0].scores[0] for e in engines]
    assert scores == [len("Mine\nMine"), len("Mine\nMine\nTitle\nBody"), 2]


def stored_bytes(step):
    return step.records.size + sum(map(len, step.counts.values()))


def test_a_round_costs_the_same_bytes_after_a_long_history_as_after_none(family_models):
    """The history has other words than the round, so rewriting all counts would show."""
    corpus, models = synthetic_corpus(5, 60), Models.load(family_models)
    last = [Writing(subject, "I watered the basil.") for subject in corpus.subjects]
    engine = Engine(models)
    for number in range(corpus.rounds):
        engine.step(corpus.round(number))
    late, first = engine.step(last), Engine(models).step(last)
    assert late.counts
    assert stored_bytes(late) == stored_bytes(first)


@opens_format_1
def test_a_released_lineups_records_are_laid_out_as_they_were():
    """As the first release wrote them, so that its campaigns resume."""
    engine = Engine(Models.load(FORMAT_1 / "models"))
    expected = json.loads((FORMAT_1 / "layout.json").read_text())
    found = [[f"{f.owner}/{f.key}", f.dtype, list(f.shape), f.offset] for f in engine.layout]
    assert (found, len(engine.blank)) == (expected["fields"], expected["size"])


def with_policy(kind):
    runs = [{"scorer": "s", "policy": {"kind": kind}}]
    return read_lineup({"scorers": {"s": {"kind": length}}, "runs": runs})


def test_a_policy_that_counts_silent_rounds_alerts_though_every_round_is_a_resume():
    plan, stream = with_policy(Silence), Stream(None, Cache())
    for names in ["ab", "b", "", "b", "b"]:
        stream.play([[Writing(name, "x") for name in names]], plan)
    alerts = [bool(step.answers[0].decisions[0]) for step in stream.steps]
    assert alerts == [False, False, False, False, True]


def test_the_rows_of_the_silent_are_not_stored_unless_they_change():
    engine = Engine(with_policy("history"))
    engine.step([Writing("a"), Writing("b")])
    assert engine.step([Writing("b")]).changed.tolist() == [1]


class GivesNan(Policy):
    threshold: float = 0

    def weigh(self, now, state):
        return np.where(now.read > 1, np.nan, -np.inf), np.nan


def test_a_policy_that_gives_nan_stops_the_campaign():
    engine = Engine(with_policy(GivesNan))
    engine.step([Writing("a")])
    with pytest.raises(PartError, match="run 0: its policy gave nan"):
        engine.step([Writing("a")])


def through_a_library(texts):
    return [ipaddress.ip_address(text) for text in texts]


def with_our_error(texts):
    raise EriskError(texts[0])


@pytest.mark.parametrize(
    ("scorer", "kind"), [(through_a_library, "ValueError"), (with_our_error, "EriskError")]
)
def test_a_failure_names_the_teams_line_and_never_the_post(scorer, kind):
    with pytest.raises(PartError) as caught:
        engine_of(scorer).step([Writing("a", "a private post")])
    line = scorer.__code__.co_firstlineno + 1
    assert str(caught.value) == f"run 0, run 1: 's' raised {kind} at test_engine.py, line {line}"
    assert "a private post" in caught.value.details
    assert "a private post" in str(caught.value.__cause__)


def test_a_new_policy_is_stepped_on_known_scores_and_calls_no_scorer(family_models):
    corpus, models = synthetic_corpus(9, 6), Models.load(family_models)
    policy = with_policy("history").runs[0].policy
    policy.m, policy.threshold = 2, 0.3
    plan = models.with_runs([replace(models.runs[0], policy=policy), models.runs[1]])
    redone = plan.to_redo(changed={"run 0"}, stored=plan.scorers)
    assert redone == ["run 0"]
    whole, partial = Engine(plan), Engine(plan, only=redone)
    for number in range(corpus.rounds):
        expected = whole.step(corpus.round(number))
        blank = [Writing(writing.subject) for writing in corpus.round(number)]
        found = partial.step(blank, Known(expected.scores))
        assert (found.scores, found.counts) == ({}, {})
        assert np.array_equal(found.answers[0].decisions, expected.answers[0].decisions)
    assert 0 < found.answers[0].decisions.sum() < 9


def test_kernels_run_where_numba_has_nowhere_to_keep_them():
    namespace = {}
    exec(compile("def double(x): return 2 * x", "/no/such/folder/kernel.py", "exec"), namespace)
    assert compiled(namespace["double"])(4) == 8


def test_the_bits_do_not_depend_on_the_threads(family_models, monkeypatch):
    corpus = synthetic_corpus(700, 3)

    def scores():
        engine = Engine(Models.load(family_models))
        return [[a.scores for a in engine.step(corpus.round(n)).answers] for n in range(3)]

    threaded = scores()
    monkeypatch.setattr(arrays, "_threads", lambda: arrays.ThreadPoolExecutor(1))
    assert np.array_equal(scores(), threaded)


CALLS = []


def gives_up(texts):
    CALLS.append(texts)
    raise OutOfPatienceError("the LLM still fails")


def test_a_call_that_has_used_up_the_patience_is_not_given_it_again():
    runs = [{"scorer": "s", "policy": "threshold"}]
    lineup = read_lineup({"scorers": {"s": {"kind": gives_up}}, "runs": runs})
    engine = Engine(lineup, Services(retries=Retries(0.01, 0.01, patience=0.2)))
    with pytest.raises(OutOfPatienceError, match=r"^the LLM still fails"):
        engine.step([Writing("a")])
    assert len(CALLS) == 1
