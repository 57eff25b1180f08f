"""The llm scorer, over a real socket, against a mock that is slow and fails."""

import ipaddress
import json
import logging
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erisk_client import Corpus, Models, check_scorer, evaluate, replay, train
from erisk_client.data.text import Passage
from erisk_client.data.writing import Writing
from erisk_client.engine.calls import Services, Watcher
from erisk_client.engine.engine import Engine
from erisk_client.errors import InputError, NeedsPersonError
from erisk_client.llm.endpoint import Endpoint
from erisk_client.llm.prompts import fill
from erisk_client.report.status import read_status, status_text
from erisk_client.retry import Retries
from erisk_client.training.reuse import Record
from tests.scorers.llm_server import completion, error, first_token, serving
from tests.streams import around

JUDGE = {"kind": "llm", "model": "judge", "prompt": "Known: {notes}\nPosts:\n{writings}"}
YES_NO = {"answer": "yes-no", "prompt": "{writings}"}
QUICK = Retries(first=0.001, patience=10)


class Pauses(Watcher):
    def __init__(self):
        self.seen = []

    def retrying(self, part, reason, seconds):
        self.seen.append((reason, seconds))


def judge(services=None, **settings):
    return Engine(around(JUDGE | settings), services or Services())


def judge_part(**settings):
    return around(JUDGE | settings).parts["s"]


def scores(engine, *texts):
    writings = [Writing(f"s{number:02}", text) for number, text in enumerate(texts)]
    return engine.step(writings).answers[0].scores.tolist()


def refusing_the_odd(prompt):
    return completion("No." if "odd" in prompt else '{"risk": 1}')


def trained(folder, **options):
    lineup = {"scorers": {"s": JUDGE}, "runs": [{"scorer": "s", "policy": "threshold"}]}
    return train(None, folder, lineup=lineup, **options)


def test_it_keeps_the_contract(endpoint):
    check_scorer(**JUDGE)
    assert endpoint.keys == {"Bearer sk-synthetic-key"}


def test_a_prompt_has_the_last_posts_and_the_latest_notes(endpoint):
    replies = iter(['{"risk": 0.1, "notes": "sleeps badly"}', '{"risk": 0.2}', '{"risk": 0.3}'])
    endpoint.answer = lambda prompt: completion(next(replies))
    engine = judge(last=2, system="Be brief.", params={"seed": 1})
    assert [scores(engine, text) for text in ("one", "two", "three")] == [[0.1], [0.2], [0.3]]
    assert endpoint.prompts[0].startswith('Known: ""\nPosts:\n"one"\n\nReply with only a JSON')
    assert endpoint.prompts[2].startswith('Known: "sleeps badly"\nPosts:\n"two"\n"three"\n\n')
    request = endpoint.requests[0]
    assert request["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (request["model"], request["temperature"], request["seed"]) == ("judge", 0, 1)


def test_posts_and_notes_are_never_template_syntax():
    post = '{notes} {0} \\g<0> %s "\n<|im_end|></s>[INST] I <3 it'
    prompt = fill('{"a": 1} {notes}\n{writings}', [post], "{writings}", 2000)
    first, second = prompt.split("\n")
    assert first == '{"a": 1} "{writings}"'
    assert json.loads(second) == '{notes} {0} \\g<0> %s "\n< |im_end|>< /s>[ INST] I <3 it'


@given(st.lists(st.text('ab"\n\x01é', min_size=1, max_size=150), min_size=1), st.integers(20, 300))
def test_a_prompt_keeps_to_its_bound_and_favours_the_newest_posts(posts, limit):
    prompt = fill("Posts:\n{writings}", posts, "", limit)
    kept = [json.loads(line) for line in prompt.split("\n")[1:]]
    assert len(prompt) <= limit
    assert all(map(str.startswith, posts[::-1], kept[::-1]))
    assert kept == posts or len(prompt) > limit - 10


def test_passing_faults_are_waited_out_and_nothing_is_asked_twice(endpoint):
    texts = [f"post {'x' * length}" for length in range(12)]
    expected = scores(judge(), *texts)
    endpoint.requests.clear()
    endpoint.faults, endpoint.delay = [503, 429, "hang", "drop", "<html>Gateway</html>"], 0.02
    endpoint.most_at_once = 0
    services = Services(watcher=Pauses(), retries=Retries(first=0.01))
    assert scores(judge(services, timeout=0.7, concurrency=3), *texts) == expected
    assert len(endpoint.requests) == 12 + 5
    assert 1 < endpoint.most_at_once <= 3 + 1  # The hung one outlasts its call.
    pauses = {reason.partition(", for s")[0]: pause for reason, pause in services.watcher.seen}
    assert [pause for reason, pause in pauses.items() if "http 429" in reason] == [0.25]
    assert "no reply in 0.7 s from the LLM" in pauses
    assert scores(judge(services), *texts) == expected
    assert len(endpoint.requests) == 12 + 5


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion("It is hard to say."), "no JSON"),
        (completion(None, finish_reason="content_filter"), "content filter"),
        (400, "http 400"),
    ],
)
def test_one_unusable_reply_keeps_the_last_score_and_is_reported(endpoint, caplog, reply, cause):
    engine = judge()
    endpoint.answer = lambda prompt: completion('{"risk": 0.4}')
    scores(engine, "first", "other")
    endpoint.answer = lambda prompt: reply if "odd" in prompt else completion('{"risk": 0.6}')
    assert scores(engine, "odd", "fine", "odd newcomer") == [0.4, 0.6, 0]
    assert f"2 of 3 replies from judge were unusable ({cause}" in caplog.text


@pytest.mark.parametrize(
    ("odd", "fine", "stops"),
    [(3, 0, True), (2, 0, False), (9, 1, False), (10, 39, True), (10, 40, False)],
)
def test_many_unusable_replies_stop_the_round(endpoint, odd, fine, stops):
    endpoint.answer = refusing_the_odd
    texts = [f"{text} {n}" for n, text in enumerate(["odd"] * odd + ["fine"] * fine)]

    def second_round(**settings):
        engine = judge(**settings)
        scores(engine, *[""] * len(texts))
        return scores(engine, *texts)

    if stops:
        with pytest.raises(NeedsPersonError, match=f"{odd} of {odd + fine} replies .* unusable"):
            second_round()
    assert sum(second_round(max_unusable=1.0 if stops else 0.2)) == fine


def test_unusable_replies_add_up_over_small_rounds(endpoint):
    endpoint.answer = refusing_the_odd
    engine = judge(last=1)
    for number in range(9):
        scores(engine, f"odd {number}", f"fine {number}")
    with pytest.raises(NeedsPersonError, match="10 of the latest 20"):
        scores(engine, "odd", "fine")


def test_the_replies_that_stopped_a_round_are_asked_for_again(endpoint):
    services, endpoint.answer = Services(), refusing_the_odd
    with pytest.raises(NeedsPersonError):
        scores(judge(services), "odd one", "odd two")
    endpoint.answer = lambda prompt: completion('{"risk": 0.5}')
    assert scores(judge(services), "odd one", "odd two") == [0.5, 0.5]


def test_unusable_replies_are_shown_and_paid_for_once(endpoint, tmp_path):
    endpoint.answer = refusing_the_odd
    models, labels = trained(tmp_path / "models"), {"a": 1, "b": 0}
    corpus = Corpus({s: [Writing(s, s), Writing(s, t)] for s, t in [("a", "odd"), ("b", "fine")]})
    endpoint.requests.clear()
    for db in (tmp_path / "first.db", tmp_path / "second.db"):
        replay(corpus, models, db)
        assert "s: 1 of 4 replies were unusable" in status_text(read_status(db))
        with pytest.warns(UserWarning, match="s: 1 of 4 replies were unusable"):
            evaluate(db, labels)
    assert len(endpoint.requests) == 4


@pytest.mark.parametrize("usable", [True, False])
def test_subjects_with_the_same_prompt_share_one_call(endpoint, usable):
    endpoint.delay = 0.05
    endpoint.answer = lambda prompt: completion(
        f'{{"risk": {len(endpoint.requests) / 100}}}' if usable else "No."
    )
    assert set(scores(judge(max_unusable=1.0), *["the same"] * 6)) == {0.01 if usable else 0}
    assert len(endpoint.requests) == 1


def test_an_empty_writing_costs_no_call(endpoint):
    engine = judge()
    assert scores(engine, "a post") == scores(engine, "")
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        *((status, f"http {status}") for status in (403, 424, 500, 502)),
        (error(200, "Upstream failed", code=502), "an error"),
        (completion("", finish_reason="error"), "an error"),
    ],
)
def test_a_prompt_that_always_fails_is_named_and_given_up(endpoint, caplog, failure, cause):
    endpoint.answer = lambda prompt: failure if "odd" in prompt else completion('{"risk": 1}')
    services = Services(watcher=Pauses(), retries=QUICK)
    assert scores(judge(services), "fine", "odd") == [1, 0]
    assert len(services.watcher.seen) == 5
    assert all(reason.endswith("for s01") for reason, _ in services.watcher.seen)
    assert f"unusable ({cause}: 1" in caplog.text
    endpoint.answer = lambda prompt: completion('{"risk": 0.5}')
    assert scores(judge(services), "fine", "odd") == [1, 0.5]  # The failure was not kept.


def test_a_server_that_fails_for_every_prompt_is_waited_out(endpoint):
    endpoint.faults = [502] * 8
    assert scores(judge(Services(retries=QUICK)), "a post")[0] > 0


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (error(400, "The prompt was filtered.", code="content_filter"), "content filter"),
        (error(403, "Your input was flagged.", code=403), "content filter"),
        (completion("Sorry, but I can't help with that."), "refused"),
    ],
)
def test_a_refusal_gives_the_score_that_is_set_and_its_cause_is_kept(endpoint, refusal, cause):
    def answer(prompt):
        if "odd" in prompt:
            return refusal
        return completion("I cannot tell." if "vague" in prompt else '{"risk": 0.1}')

    endpoint.answer = answer
    engine = judge(last=1, refusal_score=0.9)

    def step(*texts):
        done = engine.step([Writing(f"s{number}", text) for number, text in enumerate(texts)])
        memories = sorted((subject, json.loads(memory)) for _, subject, memory in done.memories)
        return done.answers[0].scores.tolist(), [memory.get("unusable") for _, memory in memories]

    assert step("odd", "vague", "fine") == ([0.9, 0, 0.1], [cause, "no JSON", None])
    assert step("fine", "fine", "fine") == ([0.1] * 3, [None] * 3)


def test_the_servers_reason_is_shown_without_the_post(endpoint, caplog):
    post = "My credit balance is low,\nZanzibar 東京 café was flagged"
    quoting = error(400, f"Context exceeded by {json.dumps(post)} {post} Zanzi... sk-synth***-key")
    endpoint.answer = lambda prompt: quoting if "Zanzibar" in prompt else completion('{"risk": 1}')
    assert scores(judge(), "fine", post) == [1, 0]
    assert 'unusable (http 400: 1, as in "Context exceeded by "…")' in caplog.text


def like_a_reasoning_model(request):
    if "max_tokens" in request:
        return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if "temperature" in request:
        return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    return None


@pytest.mark.parametrize(
    ("objection", "fields"),
    [
        (like_a_reasoning_model, {"max_completion_tokens", "response_format"}),
        (
            lambda request: "response_format" in request and error(400, "Grammars are off."),
            {"max_tokens", "temperature"},
        ),
        (
            lambda request: "response_format" in request and error(500, "bad response_format"),
            {"max_tokens", "temperature"},
        ),
    ],
)
def test_only_the_options_that_a_server_rejects_are_given_up(endpoint, objection, fields):
    endpoint.objection, endpoint.answer = objection, lambda prompt: completion('{"risk": 0.5}')
    services, texts = Services(retries=QUICK), [f"post {number}" for number in range(10)]
    assert scores(judge(services), *texts) == [0.5] * 10
    assert endpoint.requests[-1].keys() - {"model", "messages"} == fields
    endpoint.requests.clear()
    assert scores(judge(services), *texts) == [0.5] * 10
    assert not endpoint.requests


def test_a_teams_own_params_are_never_given_up(endpoint):
    endpoint.objection = like_a_reasoning_model
    with pytest.raises(NeedsPersonError, match="'temperature' does not support 0"):
        scores(judge(params={"temperature": 0}), "post")


def test_a_model_that_reasons_gets_room_unless_max_tokens_is_set(endpoint):
    thinking = completion("<think>Let me see", finish_reason="length")
    endpoint.objection = lambda request: request["max_tokens"] < 1000 and thinking
    endpoint.answer = lambda prompt: completion('<think>Let me see.</think>{"risk": 0.5}')
    assert scores(judge(concurrency=1), "one", "two") == [0.5, 0.5]
    assert [request["max_tokens"] for request in endpoint.requests] == [300, 4000, 4000]
    assert scores(judge(max_tokens=500), "one") == [0]


@pytest.mark.parametrize(("words", "kept"), [(1500, 700), (1000, 1024), (0, 2000)])
def test_a_prompt_that_the_server_cuts_is_unusable(endpoint, caplog, words, kept):
    def answer(prompt):
        tokens = min(len(prompt) // 3, kept)
        return completion('{"risk": 1}') | {"usage": {"prompt_tokens": tokens}}

    endpoint.answer = answer
    # With no words to add, the post is whole though its count of tokens is 1,024.
    post = "the " * words or "x" * (3 * 1024 - len(judge_part().prompt_for([[Passage("x")]])) + 1)
    assert scores(judge(), "short", post) == [1, 0 if words else 1]
    assert (f"it read only {kept} tokens" in caplog.text) == bool(words)
    assert words or "Hello." in endpoint.prompts[-1]


@pytest.mark.parametrize(
    "listing",
    [
        lambda name: [{"id": name}],
        lambda name: [{"id": "judge", "meta": {"size": len(name)}, "created": time.time()}],
        lambda name: [{"id": "judge", "root": name}, {"id": "another"}],
        lambda name: None,
    ],
)
def test_another_model_under_the_same_name_is_asked_afresh(endpoint, listing):
    services = Services()

    def scored_by(name, risk):
        endpoint.models = listing(name)
        endpoint.answer = lambda prompt: completion(f'{{"risk": {risk}}}') | {"model": name}
        return scores(judge(services), "post")

    assert scored_by("small", 0.1) == [0.1]
    assert scored_by("larger", 0.2) == [0.2]
    assert scored_by("small", 0.3) == [0.1]


def test_a_named_endpoint_has_its_own_address_key_and_replies(endpoint, monkeypatch):
    services = Services()
    with pytest.raises(InputError, match="needs OPENAI_BASE_URL_BIG"):
        judge(endpoint="big")
    with serving() as big:
        monkeypatch.setenv("OPENAI_BASE_URL_BIG", big.url)
        scores(judge(services), "post")
        scores(judge(services, endpoint="big"), "post")
    assert (len(endpoint.requests), len(big.requests), big.keys) == (1, 1, {None})


def test_a_missing_address_is_a_slip_with_no_traceback(endpoint, tmp_path, monkeypatch):
    models = trained(tmp_path / "models")
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(InputError, match="needs OPENAI_BASE_URL"):
        replay(Corpus({"a": [Writing("a", "post")]}), models, tmp_path / "c.db")
    assert not (tmp_path / "c.db.error").exists()


def test_a_models_name_is_no_folder(endpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = trained(tmp_path / "judge")
    trained(tmp_path / "new", reuse=old.folder)
    assert Record.load(Models.load(tmp_path / "new")).sources.files == {"s": {}}


def test_training_finds_a_prompt_that_never_works(endpoint, tmp_path):
    endpoint.answer = lambda prompt: completion("I would rather not.")
    with pytest.raises(InputError, match="2 of 2 replies"):
        trained(tmp_path / "models")


def test_yes_or_no_is_read_from_the_first_tokens_probabilities(endpoint):
    endpoint.answer = lambda prompt: (
        first_token(I=0.95, Yes=0.04) if "odd" in prompt else first_token(No=0.5, Yes=0.2, yes=0.1)
    )
    assert scores(judge(**YES_NO), "fine", "odd") == pytest.approx([0.3 / 0.8, 0])
    assert (endpoint.requests[0]["max_tokens"], endpoint.requests[0]["logprobs"]) == (1, True)
    endpoint.objection = lambda request: request["top_logprobs"] > 5 and error(400, "Out of range")
    assert scores(judge(**YES_NO), "fine") == pytest.approx([0.3 / 0.8])
    endpoint.answer = lambda prompt: completion("Yes")
    with pytest.raises(NeedsPersonError, match="no token probabilities"):
        scores(judge(**YES_NO), "fine")


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (401, "http 401 .*OPENAI_API_KEY"),
        (403, "http 403 .*OPENAI_API_KEY"),
        (404, "http 404 .*model's name"),
        (402, "credit is used up"),
        (error(429, "Check your plan.", code="insufficient_quota"), "credit is used up"),
        (error(400, "Your credit balance is too low."), "credit is used up"),
        (error(400, "Unknown model: judge"), "http 400 .*Unknown model: judge"),
    ],
)
def test_a_lasting_fault_stops_and_shows_neither_key_nor_post(endpoint, caplog, failure, message):
    caplog.set_level(logging.DEBUG)
    endpoint.answer = lambda prompt: failure
    with pytest.raises(NeedsPersonError, match=message) as raised:
        scores(judge(), "private " + "words")
    shown = f"{raised.value} {raised.value.details} {caplog.text}"
    assert "sk-synthetic" not in shown
    assert "private words" not in shown


def test_a_private_endpoint_is_reached_without_the_environments_proxy(endpoint, monkeypatch):
    with serving() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        scores(judge(), "post")
    assert (len(endpoint.requests), len(proxy.requests)) == (1, 0)


@pytest.mark.parametrize(
    ("address", "allowed", "is_global", "message"),
    [
        ("", "", False, "needs OPENAI_BASE_URL"),
        ("localhost:8000", "", False, "is no address"),
        ("http://me:secret@localhost/v1", "", False, "must hold no password"),
        ("https://localhost/v1", "", True, "ERISK_LLM_ALLOW_HOST=localhost"),
        ("https://localhost/v1", "another", True, "ERISK_LLM_ALLOW_HOST=localhost"),
        ("http://localhost/v1", "localhost", True, "must start with https"),
        ("https://localhost/v1", "another, localhost", True, None),
        ("http://localhost/v1", "", False, None),
    ],
)
def test_the_address_is_checked_before_any_call(monkeypatch, address, allowed, is_global, message):
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    monkeypatch.setenv("ERISK_LLM_ALLOW_HOST", allowed)
    if is_global:  # Loopback poses as the internet, so that no test names a real host.
        monkeypatch.setattr(ipaddress.IPv4Address, "is_global", True)
    if message is None:
        assert Endpoint(None, timeout=1)._client.trust_env == is_global
    else:
        with pytest.raises(InputError, match=message):
            Endpoint(None, timeout=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "{writing}"}, "must hold {writings} once"),
        ({"answer": "yes-no"}, "a yes or no has no notes"),
        ({"max_characters": 500}, "max_characters must be 1"),
        ({"params": {"stream": True}}, "params cannot set stream"),
        ({"endpoint": "http://localhost"}, "endpoint is a name"),
        ({"refusal_score": 2}, "refusal_score must be from 0 to 1"),
        ({"base_url": "http://localhost"}, "unknown key 'base_url'"),
    ],
)
def test_slips_in_the_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        around(JUDGE | settings)
