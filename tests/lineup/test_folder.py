import importlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from erisk_client import EriskError, Models, train
from tests.streams import TRAIN, corpus_of, opens_format_1, streamed

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.fixture
def folder(quick_models, tmp_path):
    return shutil.copytree(quick_models, tmp_path / "models")


def test_a_folder_is_plain_data_and_can_be_moved(family_models, tmp_path):
    moved = shutil.copytree(family_models, tmp_path / "elsewhere")
    (moved / "parts" / ".DS_Store").touch()
    assert Models.load(moved).fingerprint == Models.load(family_models).fingerprint
    suffixes = {path.suffix for path in family_models.rglob("*.*")}
    assert suffixes == {".json", ".safetensors", ".npz"}


@opens_format_1
def test_a_folder_of_format_1_still_gives_its_scores():
    """Made once from synthetic text. Never make it again: add one for each new format."""
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    lineup = Models.load(FORMAT_1 / "models").lineup
    for scorer, scores in expected["scores"].items():
        found = streamed(lineup, corpus_of(expected["texts"]), scorer)
        np.testing.assert_allclose(found, scores, atol=2e-3, err_msg=scorer)


@opens_format_1
def test_a_folder_of_format_1_keeps_its_fingerprint_and_its_cleaning(quick_models):
    old = Models.load(FORMAT_1 / "models")
    manifest = json.loads((FORMAT_1 / "models" / "manifest.json").read_text())
    assert old.fingerprint == manifest["fingerprint"]
    assert [old.parts[name].revision for name in ("cleaning", "cleaning+symbols")] == [1, 1]
    assert Models.load(quick_models).parts["cleaning"].revision == 2


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("manifest.json", lambda b: b.replace(b'"format": 3', b'"format": 4'), "upgrade erisk"),
        ("manifest.json", lambda b: b.replace(b'"gamma": 2', b'"gamma": 3'), "was changed"),
        ("manifest.json", lambda b: b[:50], "not a manifest"),
        ("manifest.json", lambda b: b"[]", "not a manifest"),
        ("parts/ss3/arrays.safetensors", lambda b: b[:-1], "arrays.safetensors: is missing, added"),
    ],
)
def test_a_changed_folder_is_refused(folder, file, change, message):
    (folder / file).write_bytes(change((folder / file).read_bytes()))
    with pytest.raises(EriskError, match=message):
        Models.load(folder)


def test_only_models_are_overwritten_and_only_when_asked(folder):
    before = Models.load(folder).fingerprint
    with pytest.raises(EriskError, match="--force"):
        train(TRAIN, folder, lineup="quick")
    (folder / "campaign.db").touch()
    with pytest.raises(EriskError, match=r"also holds campaign\.db"):
        train(TRAIN, folder, lineup="quick", overwrite=True)
    with pytest.raises(EriskError, match="not a model folder"):
        train(TRAIN, folder.parent, lineup="quick", overwrite=True)
    assert Models.load(folder).fingerprint == before
    (folder / "campaign.db").unlink()
    assert train(TRAIN, folder, lineup="quick", overwrite=True).fingerprint != before
    assert list(folder.parent.iterdir()) == [folder]


def test_code_travels_in_the_folder_and_runs_only_when_allowed(tmp_path):
    mark = tmp_path / "ran"
    (tmp_path / "mine.py").write_text(f"open({str(mark)!r}, 'w')\nscore = lambda ts: [7] * len(ts)")
    (tmp_path / "team.toml").write_text(
        '[scorers.s]\nkind = "mine.py:score"\n[[runs]]\nscorer = "s"\npolicy = "mad"'
    )
    with pytest.raises(EriskError, match="--allow-code"):
        train(TRAIN, tmp_path / "models", lineup=tmp_path / "team.toml")
    assert not mark.exists()
    train(TRAIN, tmp_path / "models", lineup=tmp_path / "team.toml", allow_code=True)
    (tmp_path / "mine.py").unlink()
    with pytest.raises(EriskError, match="--allow-code"):
        Models.load(tmp_path / "models")
    assert (streamed(Models.load(tmp_path / "models", allow_code=True)) == 7).all()


def test_a_change_to_an_installed_module_changes_the_fingerprint(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "teams_module.py").write_text("score = lambda texts: [1] * len(texts)\n")
    scorers = {"s": {"kind": "teams_module:score"}}
    lineup = {"scorers": scorers, "runs": [{"scorer": "s", "policy": "mad"}]}
    before = train(TRAIN, tmp_path / "models", lineup=lineup, allow_code=True)
    (tmp_path / "teams_module.py").write_text("score = lambda texts: [2] * len(texts) + []\n")
    assert Models.load(before.folder, allow_code=True).fingerprint == before.fingerprint
    importlib.reload(sys.modules["teams_module"])
    assert Models.load(before.folder, allow_code=True).fingerprint != before.fingerprint
