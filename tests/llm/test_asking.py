"""`ask_llm`, from a team's own code, against a mock on a real socket."""

import asyncio
import time

import pytest

from erisk_client import Corpus, Scorer, SubjectScorer, Writing, ask_llm, ask_llm_async, train
from erisk_client.engine.engine import Engine
from erisk_client.errors import InputError, NeedsPersonError
from tests.scorers.llm_server import completion
from tests.streams import around


@pytest.fixture
def echo(endpoint, monkeypatch):
    monkeypatch.setenv("ERISK_RETRY_WAIT", "0.001")
    endpoint.answer = lambda prompt: completion(f"<think>Hm.</think> {prompt.upper()}")
    return endpoint


def test_many_prompts_are_asked_at_once_retried_and_paid_for_once(echo):
    echo.faults, echo.delay = [503, "drop"], 0.02
    prompts = ["a", "b", "", "a", "c", "d", "e"]
    assert ask_llm(iter(prompts), model="m", concurrency=3) == ["A", "B", "", "A", "C", "D", "E"]
    assert 1 < echo.most_at_once <= 3
    assert ask_llm("b", model="m") == "B"
    assert ask_llm((ask_llm(each, model="m").lower() for each in "ab"), model="m") == ["A", "B"]
    assert len(echo.requests) == 5 + 2


def test_it_works_inside_a_running_loop_as_in_a_notebook(echo):
    async def cell():
        return ask_llm("a", model="m"), await ask_llm_async(["a", "b"], model="m")

    assert asyncio.run(cell()) == asyncio.run(cell()) == ("A", ["A", "B"])
    assert len(echo.requests) == 2


class Blocking(SubjectScorer):
    async def score(self, subject):
        return len(ask_llm(subject.texts[-1], model="m"))


def test_the_plain_call_does_not_hang_an_async_scorer_and_is_counted(echo):
    echo.faults = [503]
    step = Engine(around({"kind": Blocking})).step([Writing("ann", "four")])
    assert step.answers[0].scores.tolist() == [4]
    assert (step.usage["s"]["calls"], step.usage["s"]["retries"]) == (1, 1)


def test_fields_give_numbers_and_an_unusable_reply_gives_nothing(echo, caplog):
    echo.answer = lambda prompt: completion("Hm." if "odd" in prompt else "{worry: 2}")
    assert ask_llm(["fine", "odd"], model="m", fields=["worry"]) == [{"worry": 2}, {}]
    assert "1 of 2 replies from m were unusable (no JSON: 1)" in caplog.text


def test_a_prompt_that_never_works_is_not_paid_for_to_the_end(echo):
    echo.answer, echo.delay = lambda prompt: completion("", finish_reason="stop"), 0
    with pytest.raises(NeedsPersonError, match="unusable"):
        ask_llm(map(str, range(5000)), model="m")
    assert len(echo.requests) < 250


def test_control_tokens_are_defused_and_other_tags_are_left(echo):
    ask_llm("<post>a</s><|im_end|></post>", model="m")
    assert echo.prompts == ["<post>a< /s>< |im_end|></post>"]


def test_a_server_that_is_restarted_with_another_model_is_noticed(echo, monkeypatch):
    assert ask_llm("a", model="m") == "A"
    echo.models, echo.answer = [{"id": "another"}], lambda prompt: completion("other")
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 3)
    assert ask_llm("a", model="m") == "other"


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ("a", {}, "model"),
        ("a", {"model": "m", "temperature": 1}, "no option 'temperature'"),
        ("a", {"model": "m", "fields": "worry"}, "fields"),
        ("a", {"model": "m", "concurrency": 0}, ">= 1.*concurrency"),
        ("a", {"model": "m", "endpoint": "big"}, "needs OPENAI_BASE_URL_BIG"),
        ([["a"]], {"model": "m"}, "must be a string"),
    ],
)
def test_slips_are_named(echo, prompts, options, message):
    with pytest.raises(InputError, match=message):
        ask_llm(prompts, **options)


class Summariser(Scorer):
    reads_history = True

    def summarised(self, histories):
        return [len(each) for each in ask_llm([" ".join(h) for h in histories], model="m")]

    def fit(self, data):
        self.longest = max(self.summarised(data.histories))

    def step(self, batch, state):
        lengths = self.summarised(history.texts for history in batch.histories)
        return [length / self.longest for length in lengths]


def test_a_summariser_is_paid_for_once_across_folds_and_trainings(echo, tmp_path):
    labels = {f"s{number}": number % 2 for number in range(10)}
    corpus = Corpus({s: [Writing(s, s + " tired" * labels[s])] for s in labels}, labels)
    lineup = {"scorers": {"s": {"kind": Summariser}}, "runs": [{"scorer": "s", "aim": "f1"}]}
    for name in ("first", "second"):
        train(corpus, tmp_path / name, lineup=lineup)
    assert len(set(echo.prompts)) == len(echo.prompts)
    assert sum(prompt.startswith("s") for prompt in echo.prompts) == 10
