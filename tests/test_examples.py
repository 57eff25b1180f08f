"""The programs in examples/. Alerting on everyone would give an F1 of 0.4."""

import json
import re
import shutil

import pytest

from tests.notebook import run_cells
from tests.scorers.llm_server import completion, serving

SIGNS = "tired|groggy|weary|sluggish|bleary|foggy|awake|yawning|drowsy|sheep|restless"


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("MODEL", "mock")
        monkeypatch.setenv("ERISK_CACHE", str(tmp_path / "cache"))
        yield server


def f1_of(name, root, folder):
    return float(run_cells((root / "examples" / name).read_text(), folder))


def test_llm_features(server, root, tmp_path):
    def rate(prompt):
        return completion(json.dumps({"sleep": len(re.findall(SIGNS, prompt)) / 5, "worry": 0}))

    server.answer = rate
    assert f1_of("llm_features.py", root, tmp_path) > 0.6
    assert len(set(server.prompts)) == len(server.prompts) <= 4 * (60 + 40) + 10


def test_a_summary_is_paid_for_once(server, root, tmp_path):
    server.answer = lambda prompt: completion(" ".join(["feels", *re.findall(SIGNS, prompt)]))
    assert f1_of("summary.py", root, tmp_path) > 0.6
    assert len(server.prompts) == 60 + 40
    shutil.rmtree(tmp_path / "summary")
    (tmp_path / "summary.db").unlink()
    assert f1_of("summary.py", root, tmp_path) > 0.6
    assert len(server.prompts) == 60 + 40


def test_a_torch_model_in_a_notebook(root, tmp_path):
    assert f1_of("torch_notebook.py", root, tmp_path) > 0.6
