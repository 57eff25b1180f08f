"""Streaming against the plain definitions, worked out afresh from each whole history."""

import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from erisk_client import check_lineup, synthetic_corpus, train
from erisk_client.data.text import text_of
from erisk_client.engine.engine import Engine
from erisk_client.errors import InputError
from erisk_client.features.pretrained import Model
from erisk_client.features.sentences import read_descriptions, sentences_of
from erisk_client.lineup.parse import built_in_lineups, read_lineup
from erisk_client.model.part import Origin
from erisk_client.training.train import fit_lineup
from tests.pretrained import minilm, save_tiny_classifier
from tests.streams import TEST, TRAIN, corpus_of, joined, streamed, with_features

SYMPTOMS = {"tired": "I am tired.", "sleep": "I cannot sleep at night.", "desk": "Foggy at my desk"}
WORDS = {word for text in joined(TRAIN) for word in text.split()}
SCORERS = {
    **{f"on-{f}": {"kind": "classifier", "feature": f} for f in ("sentences", "profile", "queue")},
    "screen": {"kind": "screen", "feature": "sentences", "size": 4},
    "symptoms": {"kind": "symptoms", "feature": "sentences", "count": 2},
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_classifier(tmp_path_factory.mktemp("tiny"), WORDS)


def screening(model, scorers=SCORERS):
    sentences = {"model": model, "symptoms": SYMPTOMS, "precision": "float32"}
    return {
        "features": {
            "sentences": {"kind": "sentences", **sentences},
            "profile": {"kind": "profile", "feature": "sentences"},
            "queue": {"kind": "queue", "feature": "sentences", "size": 3},
        },
        "scorers": scorers,
        "runs": [{"scorer": name, "policy": "threshold"} for name in scorers],
    }


def test_sentences():
    text = "It #39;s late. Really?! ...\nv1.2 is out 雨です。はい"
    assert sentences_of(text) == ["It's late.", "Really?!", "v1.2 is out 雨です。", "はい"]
    assert [len(piece.split()) for piece in sentences_of("word " * 90)] == [30, 30, 30]


@given(st.text("ab .!\n", max_size=300))
def test_no_letter_is_lost_between_sentences(text):
    assert list(filter(str.isalpha, "".join(sentences_of(text)))) == list(filter(str.isalpha, text))


def test_every_reading_equals_its_definition_in_training_and_in_a_stream(tiny):
    lineup = fit_lineup(read_lineup(screening(tiny)), TRAIN)
    parts = lineup.parts
    described = parts["sentences"].symptom_vectors.astype(float)

    def definitions(history):
        texts = [sentence for writing in history for sentence in sentences_of(text_of(writing))]
        vectors = parts["sentences"].embed(texts, unit_length=True).astype(float)
        similar = vectors @ described.T
        ranked, nearness = -np.sort(-similar, axis=0), similar.max(axis=1)
        summaries = {
            "sentences": np.average(vectors, axis=0, weights=np.exp(5 * nearness)),
            "profile": np.concatenate([ranked[0], ranked[:3].mean(0), ranked.mean(0)]),
            "queue": vectors[np.argsort(-nearness)[:3]].mean(axis=0),
        }
        linear = [(parts[f"on-{name}"], row) for name, row in summaries.items()]
        scores = [expit(row @ part.basis[:, 0] + part.bias) for part, row in linear]
        risks = sorted(vectors @ parts["screen"].weights)
        scores.append(expit(np.mean(risks[-4:]) + parts["screen"].bias))
        return summaries, [*scores, np.mean(sorted(ranked[0].clip(0))[-2:])]

    engine = Engine(lineup)
    for read in range(1, TEST.rounds + 1):
        found = np.array([answer.scores for answer in engine.step(TEST.round(read - 1)).answers])
        for column, subject in enumerate(TEST.subjects):
            if read in (2, 5, TEST.rounds):
                _, expected = definitions(TEST.histories[subject][:read])
                np.testing.assert_allclose(found[:, column], expected, atol=1e-4)
    assert (np.ptp(found, axis=1) > 0.01).all()

    data = with_features(lineup)
    summaries, _ = definitions(TRAIN.histories[TRAIN.subjects[3]])
    for name, expected in summaries.items():
        learned_from = parts[name].summarise(data[name], data.spans())[3]
        np.testing.assert_allclose(learned_from, expected, atol=1e-4)


def test_they_keep_the_contract(tiny):
    bert = {"kind": "bert", "model": tiny, "window": 40, "epochs": 1}
    scorers = SCORERS | {
        "reader": {"kind": "transformer", "path": tiny, "queue": "queue"},
        "latest": {"kind": "transformer", "path": tiny, "last": 2},
        "tuned": bert | {"queue": "queue"},
        "window": bert | {"text": "thread"},
        "mean": {"kind": "classifier", "feature": "embeddings"},
    }
    scorers["stack"] = {"kind": "ensemble", "members": list(scorers)}
    lineup = screening(tiny, scorers)
    lineup["features"]["embeddings"] = {"kind": "embeddings", "model": tiny, "precision": "float32"}
    lineup["runs"] = [{"scorer": name, "policy": "threshold"} for name in ("stack", "reader")]
    check_lineup(lineup, synthetic_corpus(12, 4))


def test_readers_of_the_queue_run_only_when_it_changes(tiny, endpoint, tmp_path, monkeypatch):
    scorers = {
        "judge": {"kind": "llm", "model": "m", "prompt": "{notes}{writings}", "queue": "queue"},
        "reader": {"kind": "transformer", "path": tiny, "queue": "queue"},
    }
    models = train(None, tmp_path / "models", lineup=screening(tiny, scorers))
    reader, classified = models.parts["reader"], []
    classify = reader._classify
    monkeypatch.setattr(
        reader, "_classify", lambda texts, batch: classify(classified.extend(texts) or texts, batch)
    )
    tired, sleep, desk = SYMPTOMS.values()
    texts = [f"{tired} The garden. Some bread.", "", sleep, desk, "The garden.", "Some bread."]
    corpus, engine = corpus_of({"s": texts}), Engine(models)
    endpoint.requests.clear()
    answers = [engine.step(corpus.round(number)).answers for number in range(len(texts))]
    assert len(classified) == len(endpoint.requests) == 3
    assert classified[-1] == f"{tired}\n{sleep}\n{desk}"
    assert f'"{tired}"\n"{sleep}"\n"{desk}"' in endpoint.prompts[-1]
    assert [run.scores for run in answers[-1]] == [run.scores for run in answers[3]]


def test_training_again_encodes_only_new_sentences(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "cache"))
    encoded, run = [], Model.run

    def counted(self, texts, *progress):
        encoded.extend(texts if progress else [])  # The trial of its batching shows none.
        return run(self, texts, *progress)

    monkeypatch.setattr(Model, "run", counted)
    lineup = screening(tiny)
    lineup["runs"] = [{"scorer": name, "aim": "f1"} for name in ("screen", "on-queue")]
    first = fit_lineup(read_lineup(lineup), TRAIN)
    ours = [text for text in encoded if text not in SYMPTOMS.values()]
    assert len(ours) == len(set(ours)) > 20
    files = list((tmp_path / "cache").rglob("*.log"))
    assert [file.stat().st_mode & 0o077 for file in files] == [0, 0]
    chunk = max(files, key=lambda file: file.stat().st_size)

    def encoded_again():
        encoded.clear()
        again = fit_lineup(read_lineup(lineup), TRAIN)
        new = set(encoded) & set(ours)
        assert np.array_equal(streamed(again), streamed(first))
        return new

    chunk.write_bytes(chunk.read_bytes()[:200])
    assert encoded_again() == set(ours)
    assert not encoded_again()


def test_zero_shot_needs_no_corpus_and_says_what_matched(tmp_path):
    minilm()
    with pytest.raises(InputError, match="give --symptoms"):
        train(None, tmp_path / "models", lineup="zero-shot")
    lineup = tomllib.loads(built_in_lineups()["zero-shot"].read_text())
    lineup["features"]["sentences"]["symptoms"] = "depression"
    models = train(None, tmp_path / "models", lineup=lineup)
    low = ["We had soup. I barely slept again last night.", "Nothing is fun any more."]
    corpus = corpus_of({"low": low, "well": ["We had soup. The tram was late.", "Nice goal!"]})
    low_score, well_score = streamed(models, corpus)[-1]
    assert low_score > well_score + 0.1
    matched = {match.sentence: match for match in models.parts["sentences"].matches(low)}
    assert list(matched)[-1] == "We had soup."
    assert matched["I barely slept again last night."][::2] == (0, "sleep")


def test_lists_of_symptoms_are_joined(tmp_path):
    (tmp_path / "own.toml").write_text('\ufeffurges = "I crave it."\r\n', "utf-8")
    lists = ["depression", "Self_Harm", "eating-disorders", "gambling", "own.toml"]
    descriptions = read_descriptions(lists, Origin(tmp_path))
    assert descriptions["urges (own)"] == "I crave it."
    assert len(set(descriptions.values())) == len(descriptions) > 60


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "built in are depression"),
        ("a = 1", "'a' must be one"),
        ("", "has no symptoms"),
        ("I am", "TOML"),
    ],
)
def test_a_bad_file_of_symptoms_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "own.toml").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_descriptions("own.toml", Origin(tmp_path))
