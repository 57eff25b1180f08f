"""Reading the final answer from a reply. The replies are synthetic."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erisk_client.llm.replies import Numbers, Reply, Risk, UnusableReplyError
from tests.scorers.llm_server import completion


def read(content, form=None, ending="stop"):
    form = form or Risk(with_notes=True)
    return form.read(Reply.of(completion(content, finish_reason=ending)))


@pytest.mark.parametrize(
    "content",
    [
        'Here it is:\n```json\n{"risk": 0.75}\n``` I hope that helps {}',
        "{RISK: .75, // fairly high\n 'notes': 'a } and a \"quote\"',}",
        '{"risk": "0.75", "notes": ["\\ud83d"]',
        '{"risk": 0.75, "notes": "two\nlines: <sad>"}',
        'The form is {"risk": <a number from 0 to 1>}, so {"risk": 0.75}',
        '{"themes": ["risk at work"]} gives {"risk": 0.75}. Again: {"risk": 0.75}',
        '{"posts": [{"risk": 0.2}], "risk": 0.75}',
        'First {"risk": 0.2}, second {"risk": 1}.\n**Final answer:**\n```json\n{"risk": 0.75}\n```',
        '<think>Is it {"risk": 0}?</think>{"risk": 0.75}',
        'Is it {"risk": 0}?</think>{"risk": 0.75}',
        '{"risk": 0.75}<reasoning>Not {"risk": 0}</reasoning>',
        '[THINK]{"risk": 0}[/THINK]{"risk": 0.75}',
        '<|channel|>analysis<|message|>{"risk": 0}<|channel|>final<|message|>{"risk": 0.75}',
        [{"type": "reasoning", "text": '{"risk": 0}'}, {"type": "text", "text": '{"risk": 0.75}'}],
    ],
)
def test_the_final_answer_is_found(content):
    verdict = read(content)
    assert verdict.risk == 0.75
    json.dumps(verdict.notes, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('One: {"risk": 0.2}. Two: {"risk": 0.9}', "several answers"),
        ('Overall: {"risk": 0.9}. A calm writer would get {"risk": 0}', "several answers"),
        ('Perhaps {"risk": 0.2}. Overall: {"risk": 1 out of 10}', "broken JSON"),
        ('{"risk": 0,8}', "broken JSON"),
        ('{"risk": 0.2, "Risk": 0.9}', "broken JSON"),
        ('{"posts": [{"risk": 0.2}]}', "not the JSON asked for"),
        ('<think>{"risk": 1}', "empty"),
        *((f'{{"risk": {risk}}}', "no risk from 0 to 1") for risk in ("7", "NaN", "true", "[]")),
    ],
)
def test_an_answer_that_would_have_to_be_guessed_is_unusable(content, cause):
    with pytest.raises(UnusableReplyError, match=cause):
        read(content)


def test_nothing_in_a_reply_that_was_cut_off_is_believed():
    with pytest.raises(UnusableReplyError, match="cut off"):
        read('It might be {"risk": 1}, although', ending="length")


def test_fields_are_numbers_or_truth_values():
    form = Numbers(["Sleep", "worry"])
    assert read('{"worry": true, "sleep": -2.5}', form) == {"Sleep": -2.5, "worry": 1}
    for worry in ("null", '"high"', "1e99"):
        with pytest.raises(UnusableReplyError, match="a field has no number"):
            read(f'{{"sleep": 1, "worry": {worry}}}', form)


@given(st.floats(0, 1), st.text("{}[]'\"\\:, \nrisk01é", max_size=40), st.booleans())
def test_notes_can_never_change_the_risk(risk, notes, notes_first):
    answer = {"notes": notes, "risk": risk} if notes_first else {"risk": risk, "notes": notes}
    assert read(f"Here's my view: {json.dumps(answer)} That's all.") == (risk, notes)
