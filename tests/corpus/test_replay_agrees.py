"""A scorer is handed the same writings in a replay as from the same corpus on a server."""

import json
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from erisk_client import Models, read_corpus, run
from erisk_client.corpus.write import write_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.engine.engine import Engine
from erisk_client.lab import wire
from erisk_client.lab.practice.hosting import serving
from erisk_client.lab.practice.server import PracticeLab
from erisk_client.lab.protocols import Protocol
from erisk_client.model.scorer import Scorer
from tests.corpus.writers import LABELS, TEXTS, WRITERS, put, texts_of
from tests.streams import around

BODIES = st.sampled_from(["", "Rye.", " Oats \n", "Two\n\nlines", "[deleted by user]", "é 🌱"])
DATES = st.sampled_from(["", "None", "2024-01-01 23:00", " 2024-01-02T03:00+00:00", "1704200000"])
POSTS = {"author": st.sampled_from(["al", "bo", "cy"]), "date": DATES, "body": BODIES}
IDS = st.sampled_from(["t", "c", "d"])
COMMENTS = st.lists(st.fixed_dictionaries(POSTS | {"id": IDS, "parent": IDS}), max_size=3)
THREADS = st.fixed_dictionaries(POSTS | {"id": IDS, "title": BODIES, "comments": COMMENTS})
ROWS = st.fixed_dictionaries(
    {"subject": st.sampled_from(["al", "bo"]), "text": BODIES},
    optional={
        "title": BODIES,
        "date": DATES,
        "thread": THREADS,
        "more_threads": st.lists(THREADS, max_size=2),
    },
)


class Recorder(Scorer):
    def step(self, batch, state):
        self._seen.extend(batch.writings)
        return [0] * len(batch)


@cache
def recording():
    return around({"kind": Recorder})


def handed(rounds):
    """The writings that the engine hands a scorer."""
    lineup = recording()
    seen = lineup.parts["s"]._seen = []
    engine = Engine(lineup)
    for writings in rounds:
        engine.step(writings)
    return seen


def served(corpus, protocol):
    """Each round, as the practice server sends it and the client reads it."""
    for number in range(corpus.rounds):
        body = wire.encode_round(number, corpus.round(number), protocol)
        yield wire.decode_round(body, protocol).writings


def bare(writing):
    return replace(writing, thread=None, more_threads=())


@settings(max_examples=100)
@given(st.lists(ROWS, min_size=1, max_size=4))
def test_a_replay_and_both_protocols_hand_a_scorer_equal_writings(tmp_path_factory, rows):
    folder = tmp_path_factory.getbasetemp()
    corpus = read_corpus(put(folder / "agrees.jsonl", "\n".join(map(json.dumps, rows))))
    replayed = handed(map(corpus.round, range(corpus.rounds)))

    assert len(replayed) == len(rows)
    assert handed(served(corpus, Protocol.WRITINGS)) == list(map(bare, replayed))
    assert handed(served(corpus, Protocol.DISCUSSIONS)) == replayed

    write_corpus(corpus, folder / "converted.jsonl")
    assert read_corpus(folder / "converted.jsonl") == corpus


def test_a_campaigns_database_is_a_corpus(quick_models, tmp_path):
    corpus = read_corpus(WRITERS["json-release"](tmp_path / "release", TEXTS, LABELS))
    db = tmp_path / "campaign.sqlite"
    with serving(PracticeLab(corpus)) as server:
        settings = {"token": "rehearsal", "retry_wait": 0.002, "log_format": "none"}
        run(Models.load(quick_models), db, server=server, protocol="discussions", **settings)
    assert read_corpus(db) == Corpus(corpus.histories)
    labelled = read_corpus(db, tmp_path / "release/shuffled_ground_truth_labels.txt")
    assert (texts_of(labelled), labelled.labels) == (TEXTS, LABELS)
