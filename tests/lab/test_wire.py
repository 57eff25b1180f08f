import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erisk_client.data.text import text_of
from erisk_client.data.writing import Comment, Thread, Writing
from erisk_client.engine.state import Answer
from erisk_client.formats.threads import from_thread
from erisk_client.lab import wire
from erisk_client.lab.protocols import Protocol
from erisk_client.store import schema

WRITINGS, DISCUSSIONS = Protocol
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("body"), inner),
    max_leaves=4,
)


def decode(entries, protocol=WRITINGS):
    return wire.decode_round(json.dumps(entries).encode(), protocol)


def test_a_round_of_writings():
    entry = {"id": 4, "number": 7, "nick": "s1", "title": "Tea", "content": "Green.", "date": "x"}
    assert decode([entry | {"unknown": [1]}]) == (7, [Writing("s1", "Green.", "Tea", "x")], 0)


def test_a_discussion_gives_only_the_targets_own_text():
    comments = [
        {"commentId": "c1", "author": "me", "body": "Oak.", "parent": "t"},
        {"commentId": "c2", "author": "them", "body": "Pine!", "parent": "c1"},
        {"commentId": "c3", "author": "me", "body": "[deleted]", "parent": "c2"},
        {"commentId": "c4", "author": "me", "body": "Or ash.", "parent": "c2"},
    ]
    thread = {"submissionId": "t", "author": "them", "title": "Cache", "body": "Which wood?"}
    entries = [
        thread | {"number": 0, "targetSubject": subject, "comments": comments}
        for subject in ("me", "them", "absent")
    ]
    writings = decode(entries, DISCUSSIONS).writings
    assert [text_of(w) for w in writings] == ["Oak.\nOr ash.", "Cache\nWhich wood?\nPine!", ""]
    assert writings[0].thread.comments[1] == Comment("c2", "them", "", "Pine!", "c1")


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (rb'"half \ud83d an emoji \ud83d\ude00"', "half \ufffd an emoji \U0001f600"),
        (b'"caf\xe9"', "caf\ufffd"),
        (rb'"a\u0000b"', "a\0b"),
        (b'"raw\ttab\0"', "raw\ttab\0"),
        (b"null", ""),
        (b"42", "42"),
        (b"NaN", ""),
        (rb'"C:\xyz"', "C:\\xyz"),
        (b"9" * 5000, "9" * 5000),
        (b'{"a": []}', ""),
    ],
    ids=range(10),
)
def test_odd_content_is_read(content, text):
    body = b'[{"number": 3, "nick": "s", "content": %s}, {"number": 3, "nick": 5}]' % content
    assert wire.decode_round(body, WRITINGS) == (3, [Writing("s", text), Writing("5")], 0)


@seeded
@given(value=any_json, protocol=st.sampled_from(Protocol))
def test_no_value_in_any_field_stops_a_round_from_being_read_and_stored(value, protocol):
    fields = dict.fromkeys(["title", "content", "date", "body", "author", "parent"], value)
    named = {"number": 1, "nick": "s", "targetSubject": "s"}
    entries = [fields | named | {"comments": c} for c in (value, [value, fields])]
    writings = decode(entries, protocol).writings
    assert [writing.subject for writing in writings] == ["s", "s"]
    assert schema.unpack_writings(schema.pack_writings(writings)) == writings


def test_a_round_with_no_number_is_still_read():
    assert decode([{"nick": "s", "number": None}]) == (wire.NO_NUMBER, [Writing("s")], 0)


def test_odd_entries_neither_move_nor_stop_the_round():
    entries = [{"nick": "a", "number": 9}, {"nick": "b", "number": "2"}, {"nick": "c", "number": 2}]
    served = decode([*entries, {"nick": "d"}, {"number": 2}, None])
    assert (served.number, len(served.writings), served.nameless) == (2, 4, 2)


@pytest.mark.parametrize(
    "body", [b"", b"null", b"{}", b"[{}]", b"[1]", b"<html>", b"[", b"[" * 9999]
)
def test_only_an_empty_list_is_the_end(body):
    assert wire.decode_round(b" [ ]\n", WRITINGS) is None
    with pytest.raises(wire.NotARoundError):
        wire.decode_round(body, WRITINGS)


@pytest.mark.parametrize("protocol", Protocol)
def test_either_protocol_carries_the_same_text_and_knows_the_other(protocol):
    thread = Thread("t", "b", "", "Kites", "Windy?", (Comment("c", "a", "", "Very.", "t"),))
    writings = [Writing("plain", " Hello ", "Hi"), from_thread("a", thread), Writing("empty")]
    body = wire.encode_round(2, writings, protocol)
    served = wire.decode_round(body, protocol)
    assert list(map(text_of, served.writings)) == ["Hi\nHello", "Very.", ""]
    with pytest.raises(wire.OtherProtocolError):
        wire.decode_round(body, protocol.other)


@pytest.mark.parametrize(
    ("one", "alike", "other"),
    [
        (b'[{"nick": "a", "decision": 0}]', b' [{"decision": 1, "nick": "b"}, {}]', b"[]"),
        (b"[]", b'["busy"]', b"{}"),
        (b'{"ok": true, "id": "a"}', b'\xef\xbb\xbf{"id": [7], "ok": 0}', b'{"ok": true}'),
        (b"Guardado", b"true", b"<p>Guardado</p>"),
        (b"", b" \n", b"null"),
    ],
)
def test_a_shape_is_the_kind_of_body_and_none_of_its_words(one, alike, other):
    assert wire.shape_of(200, one) == wire.shape_of(200, alike) != wire.shape_of(200, other)
    assert wire.shape_of(200, other) != wire.shape_of(202, other)


@pytest.mark.parametrize(
    "body", [b"[" * 10**5, b"\xff" * 10**6, b'{"\xff": 1}', b'{"Invented0Token": 1}'], ids=range(4)
)
def test_any_reply_has_a_short_shape_that_quotes_nothing(body):
    assert len(shape := wire.shape_of(200, body)) < 30
    assert "nvented" not in shape


@seeded
@given(st.floats(allow_nan=False, allow_infinity=False), st.booleans())
def test_an_answer_has_an_integer_decision_and_the_very_score(score, decision):
    answer = Answer(np.array([decision]), np.array([score]), np.zeros(1))
    [entry] = json.loads(wire.encode_answer(['s"\n'], answer))
    assert entry == {"nick": 's"\n', "decision": decision, "score": score}
    assert (type(entry["decision"]), type(entry["score"])) == (int, float)
