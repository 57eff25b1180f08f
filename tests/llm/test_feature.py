"""The llm feature, against a mock on a real socket."""

import json

import numpy as np
import pytest

from erisk_client import Corpus, Scorer, Writing, check_lineup, evaluate, replay, train
from erisk_client.engine.engine import Engine
from erisk_client.errors import InputError
from erisk_client.model.inputs import Examples
from tests.scorers.llm_server import completion, error
from tests.streams import around

SIGNS = {"kind": "llm", "model": "m", "prompt": "{writings}", "fields": ["tired", "late"]}


def counting(prompt):
    post = prompt.partition("\n")[0]
    if "odd" in post:
        return error(400, "Filtered.", code="content_filter")
    return completion(json.dumps({"late": post.count("late"), "tired": post.count("tired")}))


class Listener(Scorer):
    feature: str

    def step(self, batch, state):
        for memory, vector in zip(batch.memory, batch[self.feature], strict=True):
            memory["vector"] = vector.tolist()
        return np.zeros(len(batch))


def corpus_of(texts, labels=None):
    histories = {name: [Writing(name, text) for text in own] for name, own in texts.items()}
    return Corpus(histories, labels or dict.fromkeys(texts, 0))


@pytest.mark.parametrize(("refusal_score", "refused"), [(None, [0, 0, 0]), (3.0, [3, 3, 1])])
def test_training_and_a_campaign_get_the_same_numbers(endpoint, refusal_score, refused):
    endpoint.answer = counting
    corpus = corpus_of({"a": ["tired, tired, late", "", "late"], "b": ["calm", "odd", "tired"]})
    settings = {"first": 2} | ({"refusal_score": refusal_score} if refusal_score else {})
    lineup = around({"kind": Listener}, SIGNS | settings)
    nothing = [0, 0, 0]
    expected = [[2, 1, 1], nothing, nothing, [0, 0, 1], refused, nothing]
    assert lineup.parts["f"].encode(Examples(corpus)).tolist() == expected
    # If the refusal is the first reply, a harmless prompt is tried too.
    assert sum(prompt.startswith('"') for prompt in endpoint.prompts) == 3
    assert lineup.parts["f"].expected_calls(np.array([3, 3])) == 4

    engine, memories = Engine(lineup), {}
    for number in range(3):
        for part, subject, memory in engine.step(corpus.round(number)).memories:
            memories[part, subject] = json.loads(memory)
        assert [memories["s", subject]["vector"] for subject in (0, 1)] == expected[number::3]
    assert memories["f", 1] == {"unusable": "content filter"}


def test_a_classifier_learns_from_it_and_each_writing_is_paid_for_once(endpoint, tmp_path):
    endpoint.answer = counting
    labels = {f"s{number}": number % 2 for number in range(12)}
    texts = {name: [f"{name} calm", f"{name} {'tired' * labels[name]}."] for name in labels}
    corpus = corpus_of(texts, labels)
    lineup = {
        "features": {"signs": SIGNS},
        "scorers": {"s": {"kind": "classifier", "feature": "signs"}},
        "runs": [{"scorer": "s", "aim": "f1"}],
    }
    for name in ("first", "second"):
        models = train(corpus, tmp_path / name, lineup=lineup)
    replay(corpus, models, tmp_path / "c.db")
    assert evaluate(tmp_path / "c.db", labels)[0]["f1"] == 1
    assert len(set(endpoint.prompts)) == len(endpoint.prompts)
    assert sum(prompt.startswith('"s') for prompt in endpoint.prompts) == 24


def test_a_round_that_waits_for_the_server_can_be_stopped(endpoint):
    engine = Engine(around({"kind": Listener}, SIGNS))
    endpoint.answer = lambda prompt: engine.stop() or 503
    with pytest.raises(KeyboardInterrupt):
        engine.step([Writing("ann", "tired")])


def test_it_keeps_the_contract(endpoint):
    scorers = {"s": {"kind": "classifier", "feature": "signs"}}
    runs = [{"scorer": "s", "policy": "threshold"}]
    features = {"signs": SIGNS | {"fields": ["risk"], "first": 3}}
    check_lineup({"features": features, "scorers": scorers, "runs": runs})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fields": []}, "fields must name"),
        ({"fields": ["late", "Late"]}, "names a number twice"),
        ({"prompt": "{notes} {writings}"}, "needs the llm scorer"),
    ],
)
def test_slips_in_the_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        around({"kind": Listener}, SIGNS | settings)
