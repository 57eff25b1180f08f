"""The sliding window, and PAN XML from training to the early measures."""

import csv
import math
import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from erisk_client.data.corpus import Corpus
from erisk_client.data.writing import Writing
from erisk_client.engine.engine import Engine
from erisk_client.training.train import train
from tests.pan.chats import chats, unrepeated, write_ids, write_xml

SIZE = 4


def test_the_window_is_scikit_learn_on_the_latest_writings(tmp_path):
    rng = random.Random(0)
    words = ["kettle", "offer", "beans", "rain", "match", "bread", "bus"]
    texts = {
        f"s{n}": [" ".join(rng.choices(words[n % 2 * 2 :], k=rng.randrange(5))) for _ in range(11)]
        for n in range(8)
    }
    corpus = Corpus(
        {s: [Writing(s, text) for text in history] for s, history in texts.items()},
        {s: 1 - n % 2 for n, s in enumerate(texts)},
    )
    window = {"kind": "window", "size": SIZE, "params": {"tol": 1e-10}}
    lineup = {"scorers": {"w": window}, "runs": [{"scorer": "w", "policy": "threshold"}]}
    models = train(corpus, tmp_path / "models", lineup=lineup)

    tfidf = TfidfVectorizer().fit(map(" ".join, texts.values()))

    def vector(subject, read):
        latest = texts[subject][:read][-SIZE:]
        return tfidf.transform(latest).toarray().sum(axis=0) / math.sqrt(len(latest))

    ends = [(subject, read) for subject in texts for read in (1, 2, 4, 7, 11)]
    oracle = LogisticRegression(tol=1e-10).fit(
        [vector(*end) for end in ends], [corpus.labels[s] for s, _ in ends], np.full(40, 1 / 5)
    )
    engine = Engine(models)
    for number in range(11):
        scores = engine.step(corpus.round(number)).answers[0].scores
        expected = oracle.predict_proba([vector(subject, number + 1) for subject in texts])[:, 1]
        assert scores == pytest.approx(expected, abs=1e-6)
        explained = models.explain(0, corpus.histories["s0"][: number + 1])
        assert explained.score == pytest.approx(scores[0])


@pytest.mark.parametrize("by", ["author", "conversation"])
def test_from_pan_xml_to_f_latency(erisk, tmp_path, by):
    given = {}
    for seed, (name, size) in enumerate({"old": 20, "new": 3}.items()):
        made, sellers = chats(size, 2 * size, name, seed, messages=30)
        made = unrepeated(made)
        labels = write_ids(tmp_path / f"{name}.txt", sellers)
        given[name] = write_xml(tmp_path / f"{name}.xml", made), "--by", by, "--labels", labels
    models, db, labels = tmp_path / "models", tmp_path / "a.db", tmp_path / "labels.txt"
    erisk("train", *given["old"], "--lineup", "pan-early", "--out", models)
    erisk("replay", *given["new"][:3], "--models", models, "--db", db)
    labels.write_text(erisk("corpus", "labels", *given["new"]))
    p = math.log(3) / 89
    run = erisk("evaluate", "--db", db, "--labels", labels, "--penalty", p, "--json")[0]
    assert run["f1"] == 1
    assert run["f_latency"] == pytest.approx(2 - 2 / (1 + math.exp(-p * (run["latency"] - 1))))

    subject, positive = "news0" if by == "author" else "newsale0", []
    for row in csv.DictReader(erisk("export", "--db", db).splitlines()):
        if (row["run"], row["subject"]) == ("0", subject) and sum(positive[-10:]) < 5:
            positive.append(float(row["score"]) > 0.5)
            assert int(row["decision"]) == (sum(positive[-10:]) >= 5)
    assert sum(positive[-10:]) == 5
