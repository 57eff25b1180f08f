"""docs/own-models.md, run as written on synthetic data."""

import json
import re
import shlex
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

from erisk_client import evaluate, read_corpus
from erisk_client.cli.main import app
from erisk_client.data.text import text_of
from erisk_client.store.snapshot import snapshot
from tests.pretrained import save_tiny_classifier
from tests.scorers.llm_server import completion, serving
from tests.streams import TRAIN, joined, labels_of

PAGE = (Path(__file__).parents[1] / "docs" / "own-models.md").read_text()


def follow(heading):
    """Saves each block that names a file, and runs each command. Gives what they printed."""
    (section,) = [each for each in PAGE.split("\n## ") if each.startswith(heading)]
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
        lines = block.splitlines()
        if language != "sh":
            assert language != "python" or len(lines) <= 15
            Path(lines[0].removeprefix("# ")).write_text(block)
            continue
        for line in lines:
            result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            printed += result.stdout
    return printed


def last_scores(db):
    with snapshot(Path(db)) as campaign:
        return campaign.round_answers(campaign.last_round())[0].scores


@pytest.fixture
def histories(synthetic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("test.jsonl", "test-labels.txt"):
        Path(name).write_bytes((synthetic / name).read_bytes())
    corpus = read_corpus("test.jsonl")
    return [corpus.histories[subject] for subject in corpus.subjects]


@pytest.fixture
def pipeline(histories):
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30, class_weight="balanced"))
    joblib.dump(fitted.fit(joined(TRAIN), labels_of(TRAIN)), "pipeline.joblib")
    return fitted


def test_last_years_pipeline(histories, pipeline):
    follow("Last year's pipeline")
    expected = pipeline.predict_proba(["\n".join(map(text_of, own)) for own in histories])
    assert last_scores("old.db") == pytest.approx(expected[:, 1])


def test_a_model_in_another_environment(histories, pipeline):
    joblib.dump(pipeline[0], "vectorizer.pkl")
    joblib.dump(pipeline[1], "model.pkl")
    python = Path("envs/2022/bin/python")
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"')
    python.chmod(0o755)
    follow("A model in another environment")
    expected = pipeline.predict_proba(["\n".join(map(text_of, own)) for own in histories])
    assert last_scores("elsewhere.db") == pytest.approx(expected[:, 1])


def test_a_fine_tuned_classifier(histories):
    words = {word for text in joined(TRAIN) for word in text.split()}
    save_tiny_classifier("my-classifier", words)
    follow("A fine-tuned classifier")
    from transformers import pipeline

    classify = pipeline("text-classification", "my-classifier", top_k=None)
    classify.tokenizer.truncation_side = "left"
    for score, own in zip(last_scores("tuned.db")[:5], histories, strict=False):
        (labels,) = classify(["\n".join(map(text_of, own[-5:]))], truncation=True, max_length=50)
        expected = {each["label"]: each["score"] for each in labels}["LABEL_1"]
        assert score == pytest.approx(expected, abs=1e-5)


def judge(prompt):
    signs = len(re.findall("tired|groggy|weary|sluggish|bleary|foggy", prompt))
    return completion(json.dumps({"risk": min(signs / 8, 1), "notes": f"Counted {signs} signs."}))


def test_an_llm_behind_a_gate_and_then_a_new_threshold(histories, pipeline, monkeypatch, tmp_path):
    follow("Last year's pipeline")
    with serving() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "cache"))
        server.answer = judge
        assert "judge" in follow("An LLM")
        assert 10 < len(server.prompts) < sum(map(len, histories)) / 2
        assert any("Counted" in prompt for prompt in server.prompts)
        assert evaluate("judge.db", "test-labels.txt")[0]["f1"] > 0.6  # Alerting on all gives 0.4.

        server.requests.clear()
        monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "empty-cache"))
        follow("Change a threshold")
        assert server.prompts == []


def test_posting_at_night(histories):
    follow("A scorer of your own")
    expected = [np.mean([int(w.date[11:13]) < 6 for w in own[-10:]]) for own in histories]
    assert last_scores("night.db") == pytest.approx(expected)
