"""What the pretrained kinds read of a thread, seen in the tokens that reach the network."""

import numpy as np
import pytest

from erisk_client import Comment, Corpus, Thread, Writing, train
from erisk_client.features.encoder import Encoder
from erisk_client.scorers.bert import Bert
from tests.pretrained import save_tiny_classifier
from tests.streams import streamed

WORDS = ["glad", "low", "fine", "rain", "thanks", "subject", "person", "someone", "else", "to"]
SIGNS = "[]#,.123…"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_classifier(tmp_path_factory.mktemp("tiny"), [*WORDS, *SIGNS])


def answering(words, subject="ann"):
    """The subject answers a post that is too long for the model, and gets a reply."""
    comments = (
        Comment("c1", subject, body=words, parent="t"),
        Comment("c2", "cy", body="thanks", parent="c1"),
    )
    return Writing(subject, words, thread=Thread("t", "bob", body="rain " * 200, comments=comments))


def corpus_of(*words):
    histories = {name: [answering(each, name) for each in words] for name in ("ann", "dee")}
    return Corpus(histories, {"ann": 1, "dee": 0})


@pytest.fixture
def reading(tiny, tmp_path, monkeypatch):
    """reading(line-up, corpus): the words that the last network was given in each round."""
    vocabulary = ["", "?", "", "", "", *sorted([*WORDS, *SIGNS])]

    def read(lineup, corpus):
        lineup = lineup | {"runs": [{"scorer": "s", "policy": "threshold"}]}
        models, seen, run = train(corpus, tmp_path / "models", lineup=lineup), [], Encoder.__call__

        def noted(encoder, texts, *rest):
            seen.append(" ".join(vocabulary[token] for token in texts[0]).split())
            return run(encoder, texts, *rest)

        monkeypatch.setattr(Encoder, "__call__", noted)
        assert np.isfinite(streamed(models, corpus)).all()
        return seen

    return read


def under(text, table):
    return table | ({"context": True} if text == "context" else {"text": text})


def reader(kind, tiny, **settings):
    if kind == "transformer":
        return {"kind": kind, "path": tiny, **settings}
    return {"kind": kind, "model": tiny, "window": 48, "epochs": 1, **settings}


@pytest.mark.parametrize("text", ["context", "thread"])
@pytest.mark.parametrize(("kind", "last"), [("transformer", None), ("bert", None), ("bert", 3)])
def test_other_people_get_only_the_room_that_the_subject_leaves(
    reading, tiny, monkeypatch, kind, last, text
):
    taught, fine_tune = [], Bert._fine_tune

    def noted(bert, tokenizer, network, windows, *rest):
        taught.extend(tokenizer.convert_ids_to_tokens(window[1:-1]) for window in windows)
        fine_tune(bert, tokenizer, network, windows, *rest)

    monkeypatch.setattr(Bert, "_fine_tune", noted)
    scorer = under(text, reader(kind, tiny, **({"last": last} if last else {})))
    seen = reading({"scorers": {"s": scorer}}, corpus_of("glad", "low " * 5, "fine " * 43))
    first, second, third = seen
    assert "rain" in first and ("thanks" in first) == (text == "thread")
    assert "subject , to # 1 person 1 ] glad" in " ".join(first)
    assert (second.count("glad"), second.count("low")) == (1, 5)
    assert third == ["low"] * 5 + ["fine"] * 43
    assert taught[:3] == (seen if kind == "bert" else [])


@pytest.mark.parametrize("kind", ["transformer", "bert"])
@pytest.mark.parametrize(
    ("text", "words"), [("replies", ["thanks"] * 2), ("parents", ["rain"] * 48)]
)
def test_parents_and_replies_are_read_without_the_subject(reading, tiny, kind, text, words):
    scorer = reader(kind, tiny, text=text)
    assert reading({"scorers": {"s": scorer}}, corpus_of("glad", "low"))[-1] == words


@pytest.mark.parametrize("text", ["context", "thread"])
def test_an_embedding_keeps_the_subjects_words(reading, tiny, text):
    features = {"f": under(text, {"kind": "embeddings", "model": tiny, "precision": "float32"})}
    scorers = {"s": {"kind": "classifier", "feature": "f"}}
    first, second = reading(
        {"features": features, "scorers": scorers}, corpus_of("glad", "low " * 48)
    )
    assert "glad" in first and "rain" in first
    assert second == ["low"] * 48


@pytest.mark.parametrize("kind", ["transformer", "bert"])
def test_other_peoples_sentences_are_marked_in_a_queue_and_give_way(reading, tiny, kind):
    sentences = {
        "kind": "sentences",
        "model": tiny,
        "symptoms": {"thanks": "thanks"},
        "text": "thread",
    }
    features = {"f": sentences, "q": {"kind": "queue", "feature": "f", "size": 2}}
    scorers = {"s": reader(kind, tiny, queue="q")}
    seen = reading({"features": features, "scorers": scorers}, corpus_of("glad", "low"))
    assert " ".join(seen[1]) == "[ subject ] glad [ someone else ] thanks"
    assert seen[-1] == ["glad", "low"]
