"""One set of texts, written in every format and served over both protocols."""

from erisk_client import Models, read_corpus, replay, run, synthetic_corpus, train
from erisk_client.lab.practice.hosting import serving
from erisk_client.lab.practice.server import PracticeLab
from tests.campaign.harness import exported
from tests.corpus.writers import LABELS, TEXTS, WRITERS, texts_of


def distinct_corpora(folder, texts, labels):
    """Most formats give the very same corpus, and one of those stands for them all."""
    distinct = {}
    for name, write in WRITERS.items():
        corpus = read_corpus(write(folder / name, texts, labels))
        if corpus not in distinct.values():
            distinct[name] = corpus
    return distinct


def test_every_format_and_protocol_gives_the_same_answers(family_models, tmp_path):
    models, made = Models.load(family_models), synthetic_corpus(6, 4)
    texts = texts_of(made) | {subject: own[:4] for subject, own in TEXTS.items()}
    corpora = distinct_corpora(tmp_path, texts, made.labels | LABELS)
    replay(corpora["xml"], models, tmp_path / "db")
    expected = exported(tmp_path / "db")
    for name, corpus in corpora.items():
        for protocol in ("writings", "discussions"):
            db = tmp_path / f"{name}-{protocol}.db"
            with serving(PracticeLab(corpus, protocol=protocol)) as server:
                settings = {"token": "rehearsal", "retry_wait": 0.002, "log_format": "none"}
                run(models, db, server=server, protocol=protocol, **settings)
            assert exported(db) == expected, (name, protocol)


def test_every_format_trains_the_same_models(tmp_path):
    made = synthetic_corpus(12, 5)
    corpora = distinct_corpora(tmp_path, texts_of(made), made.labels)
    trained = [
        train(each, tmp_path / f"{name}-models", lineup="quick") for name, each in corpora.items()
    ]
    assert len(trained) > 1
    assert len({models.fingerprint for models in trained}) == 1
