"""The llm scorer, over a real socket, against a mock that is slow and fails."""

import ipaddress
import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erisk_client import Corpus, check_scorer, evaluate, replay, train
from erisk_client.data.writing import Writing
from erisk_client.engine.calls import Services, Watcher
from erisk_client.engine.engine import Engine
from erisk_client.errors import InputError, NeedsPersonError
from erisk_client.llm.endpoint import Endpoint
from erisk_client.llm.prompts import fill
from erisk_client.report.status import read_status, status_text
from erisk_client.retry import Retries
from erisk_client.training.reuse import Record
from tests.scorers.llm_server import completion, first_token, serving
from tests.streams import around

JUDGE = {"kind": "llm", "model": "judge", "prompt": "Known: {notes}\nPosts:\n{writings}"}
YES_NO = {"answer": "yes-no", "prompt": "{writings}"}


class Pauses(Watcher):
    def __init__(self):
        self.seen = []

    def retrying(self, part, reason, seconds):
        self.seen.append((reason, seconds))


def judge(support=None, **settings):
    return Engine(around(JUDGE | settings), support or Services())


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
    support = Services(watcher=Pauses(), retries=Retries(first=0.01))
    assert scores(judge(support, timeout=0.7, concurrency=3), *texts) == expected
    assert len(endpoint.requests) == 12 + 5
    assert 1 < endpoint.most_at_once <= 3 + 1  # The hung one outlasts its call.
    pauses = {reason.partition(", for s")[0]: pause for reason, pause in support.watcher.seen}
    assert pauses["http 429 from the LLM"] == 0.25
    assert "no reply from the LLM in 0.7 s" in pauses
    assert scores(judge(support), *texts) == expected
    assert len(endpoint.requests) == 12 + 5


@pytest.mark.parametrize(
    "content",
    [
        'Here it is:\n```json\n{"risk": 0.75}\n``` I hope that helps {}',
        '<think>Is it {"risk": 0}?</think>{"risk": "0.75", "notes": ["\\ud83d"]}',
    ],
)
def test_json_is_found_among_other_words(endpoint, content):
    endpoint.answer = lambda prompt: completion(content)
    assert scores(judge(), "post") == [0.75]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion("I cannot help with that."), "no JSON"),
        (completion(None, finish_reason="content_filter"), "refused"),
        (completion('<think>{"risk": 1}', finish_reason="length"), "cut off at max_tokens"),
        *((completion(f'{{"risk": {risk}}}'), "no risk") for risk in ("7", "NaN", "true", "[]")),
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
    support, endpoint.answer = Services(), refusing_the_odd
    with pytest.raises(NeedsPersonError):
        scores(judge(support), "odd one", "odd two")
    endpoint.answer = lambda prompt: completion('{"risk": 0.5}')
    assert scores(judge(support), "odd one", "odd two") == [0.5, 0.5]


def test_unusable_replies_are_shown_and_paid_for_once(endpoint, tmp_path):
    endpoint.answer = refusing_the_odd
    models, labels = trained(tmp_path / "models"), {"a": 1, "b": 0}
    corpus = Corpus({s: [Writing(s, s), Writing(s, t)] for s, t in [("a", "odd"), ("b", "fine")]})
    endpoint.requests.clear()
    for db in (tmp_path / "first.db", tmp_path / "second.db"):
        replay(corpus, models, db)
        assert "s: 1 of 4 unusable" in status_text(read_status(db))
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


def test_a_prompt_that_always_breaks_the_server_is_named_and_given_up(endpoint, caplog):
    endpoint.answer = lambda prompt: 500 if "odd" in prompt else completion('{"risk": 1}')
    support = Services(watcher=Pauses(), retries=Retries(first=0.001, patience=10))
    assert scores(judge(support), "fine", "odd") == [1, 0]
    assert {reason for reason, _ in support.watcher.seen} == {"http 500 from the LLM, for s01"}
    assert "unusable (http 500: 1)" in caplog.text
    endpoint.faults = [500] * 8  # Now it is the server that is broken, and that is waited out.
    assert scores(judge(support), "another") == [1]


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
    assert Record.load(tmp_path / "new", old.lineup).sources.files == {"s": {}}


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
    endpoint.answer = lambda prompt: completion("Yes")
    with pytest.raises(NeedsPersonError, match="no token probabilities"):
        scores(judge(**YES_NO), "fine")


@pytest.mark.parametrize(("status", "hint"), [(401, "OPENAI_API_KEY"), (404, "model's name")])
def test_a_lasting_fault_stops_and_shows_neither_key_nor_post(endpoint, caplog, status, hint):
    caplog.set_level(logging.DEBUG)
    endpoint.answer = lambda prompt: status
    with pytest.raises(NeedsPersonError, match=f"http {status} .*{hint}") as raised:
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
        ("https://localhost/v1", "localhost", True, None),
        ("http://localhost/v1", "", False, None),
    ],
)
def test_the_address_is_checked_before_any_call(monkeypatch, address, allowed, is_global, message):
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    monkeypatch.setenv("ERISK_LLM_ALLOW_HOST", allowed)
    if is_global:  # Loopback poses as the internet, so that no test names a real host.
        monkeypatch.setattr(ipaddress.IPv4Address, "is_global", True)
    if message is None:
        assert Endpoint(timeout=1)._client.trust_env == is_global
    else:
        with pytest.raises(InputError, match=message):
            Endpoint(timeout=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "{writing}"}, "must hold {writings} once"),
        ({"answer": "yes-no"}, "a yes or no has no notes"),
        ({"max_characters": 500}, "max_characters must be 1"),
        ({"params": {"stream": True}}, "params cannot set stream"),
        ({"base_url": "http://localhost"}, "unknown key 'base_url'"),
    ],
)
def test_slips_in_the_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        around(JUDGE | settings)
