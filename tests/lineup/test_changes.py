"""Changed work is never taken for finished work, and a folder proves itself."""

import json
from pathlib import Path

import numpy as np
import pytest

from erisk_client import (
    EriskError,
    Models,
    Scorer,
    SubjectScorer,
    rebuild,
    replay,
    synthetic_corpus,
    train,
    tune,
)
from erisk_client.scorers.ss3 import Ss3
from erisk_client.store.snapshot import snapshot
from tests.notebook import run_cells
from tests.streams import streamed

CORPUS = synthetic_corpus(12, 4)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lineup(kind, **settings):
    runs = [{"scorer": "own", "policy": "threshold"}]
    return {"scorers": {"own": {"kind": kind, **settings}}, "runs": runs}


def write(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(source)


def stored_scores(db):
    with snapshot(Path(db)) as campaign:
        return {
            score for n in campaign.round_numbers() for score in campaign.round_scores(n, "own")
        }


NOTEBOOK = """
import erisk_client as erisk
FITS, WEIGHTS = [], {"each": 1}
def helper():
    return WEIGHTS["each"]
CHANCE = __import__('random').Random()
class Own(erisk.Scorer):
    _seen = {}
    def fit(self, data):
        FITS.append(1)
        self.level = helper() + 0
    def step(self, batch, state):
        self._seen[len(self._seen)] = CHANCE.random(), len(FITS)
        return batch.read * 0 + self.level
def again(name):
    tables = {"scorers": {"s": {"kind": Own}}, "runs": [{"scorer": "s", "policy": "threshold"}]}
    reuse = None if name == "first" else "first"
    models = erisk.train(corpus, name, lineup=tables, reuse=reuse)
    print(name, models.parts["s"].level, len(FITS), end=" ")
    try:
        print(erisk.replay(corpus, models, "c.db").rounds)
    except erisk.EriskError as error:
        print("refused" if "other models" in str(error) else error)
corpus = erisk.synthetic_corpus(8, 2)
"""


def test_an_edit_in_a_notebook_is_noticed_and_a_restart_is_no_edit(tmp_path):
    cells = NOTEBOOK + "again('first')\n"
    assert run_cells(cells, tmp_path) == "first 1 1 2\n"
    edited_step = NOTEBOOK.replace("+ self.level", "- self.level")
    cells = "# %%\n".join(
        [
            NOTEBOOK + "again('restarted')\n",
            "WEIGHTS['each'] = 2\nagain('constant')\n",
            "WEIGHTS['each'] = 1\ndef helper(): return 3\nagain('helper')\n",
            edited_step + "again('step')\n",
        ]
    )
    assert run_cells(cells, tmp_path).splitlines() == [
        "restarted 1 0 2",
        "constant 2 1 refused",
        "helper 3 2 refused",
        "step 1 1 refused",
    ]


TEAM = """
import utils
from erisk_client import SubjectScorer
class Own(SubjectScorer):
    def score(self, subject):
        from shared.maths import double
        return double(utils.level(subject))
"""


def write_team(level):
    write("team/own.py", TEAM)
    write("team/utils.py", f"def level(subject): return {level}")
    write("team/shared/__init__.py", "")
    write("team/shared/maths.py", "from .two import TWO\ndef double(x): return TWO * x")
    write("team/shared/two.py", "TWO = 2")
    write("team/unused.py", "raise SystemExit")
    return {"lineup": lineup("team/own.py:Own"), "allow_code": True}


def test_modules_beside_a_teams_file_travel_with_it_and_each_version_keeps_its_own(shell):
    old = train(None, "old", **write_team(1))
    new = train(None, "new", reuse="old", **write_team(5))
    assert new.fingerprints["own"] != old.fingerprints["own"]
    assert [np.unique(streamed(m, CORPUS)).tolist() for m in (old, new)] == [[2], [10]]
    copied = sorted(path.name for path in Path("old/code").rglob("*.py"))
    assert copied == ["__init__.py", "maths.py", "own.py", "two.py", "utils.py"]
    write("c.jsonl", json.dumps({"subject": "a", "text": "Tea."}))
    shell("rm -r team; erisk replay c.jsonl --models old --db c.db --allow-code")
    assert stored_scores("c.db") == {2}


def test_a_teams_modules_reach_other_processes():
    options = write_team("len(subject.texts)")
    write("team/own.py", TEAM + "    def fit(self, data): pass\n")
    assert len(tune(CORPUS, folds=2, jobs=2, **options).candidates) == 1


def test_a_failed_rebuilds_subjects_are_not_kept_once_its_helper_is_fixed(monkeypatch, shell):
    write("elsewhere/helper.py", "def level(subject): return 1")
    source = TEAM.replace("import utils", "import helper").partition("        from")[0]
    write("own.py", source + "        return helper.level(subject)")
    toml = '[scorers.own]\nkind = "own.py:Own"\n[[runs]]\nscorer = "own"\npolicy = "threshold"'
    write("team.toml", toml)
    write("c.csv", "subject,text\na,Tea.\nb,Rain.\n")
    monkeypatch.setenv("PYTHONPATH", "elsewhere", prepend=":")
    monkeypatch.setenv("ERISK_ALLOW_CODE", "1")
    shell("erisk train --lineup team.toml --out m; erisk replay c.csv --models m --db c.db")
    write("elsewhere/helper.py", "def level(subject): return {'a': 7}[subject.name]")
    shell("erisk rebuild --all --db c.db --models m", code=78)
    write("elsewhere/helper.py", "def level(subject): return 3 + 0")
    shell("erisk rebuild --all --db c.db --models m")
    assert stored_scores("c.db") == {3}


class Weights(Scorer):
    checkpoint: str

    def import_model(self, origin):
        self.weight = float((origin.locate(self.checkpoint) / "weight").read_text())

    def step(self, batch, state):
        return batch.read * self.weight


def test_imported_weights_are_read_again_when_they_change_but_do_not_hold_a_campaign_up():
    write("saved/weight", "1")
    old = train(None, "old", lineup=lineup(Weights, checkpoint="saved"))
    write("saved/weight", "2")
    new = train(None, "new", lineup=lineup(Weights, checkpoint="saved"), reuse="old")
    assert new.parts["own"].weight == 2
    assert Models.load("old", allow_code=True).fingerprint == old.fingerprint


class Prompted(SubjectScorer):
    prompt: str
    log: str

    def score(self, subject):
        with Path(self.log).open("a") as file:
            file.write(".")
        if Path("edit now").exists():
            write(self.prompt, "Changed.")
        return len(Path(self.prompt).read_text())


@pytest.fixture
def prompted():
    write("prompt.txt", "Tea?")
    write("calls.log", "")
    train(None, "m", lineup=lineup(Prompted, prompt="prompt.txt", log="calls.log"))
    for _ in range(2):
        replay(CORPUS, "m", "c.db", max_rounds=1, allow_code=True)


def test_a_named_file_that_changes_between_launches_is_refused_until_rebuilt(prompted, capsys):
    write("prompt.txt", "Coffee?")
    with pytest.raises(EriskError, match="other models"):
        replay(CORPUS, "m", "c.db", allow_code=True)
    assert "prompt.txt, which own names, has changed" in capsys.readouterr().err
    rebuild("c.db", "m", allow_code=True)
    replay(CORPUS, "m", "c.db", allow_code=True)
    assert stored_scores("c.db") == {len("Coffee?")}


def test_models_that_were_loaded_before_a_change_notice_it(prompted):
    models = Models.load("m", allow_code=True)
    write("prompt.txt", "Coffee?")
    with pytest.raises(EriskError, match="other models"):
        replay(CORPUS, models, "c.db")


def test_a_file_that_code_finds_beside_itself_travels_with_it():
    source = "from pathlib import Path\nN = int((Path(__file__).parent / 'n.txt').read_text())\n"
    write("team/own.py", source + "def score(texts): return [N] * len(texts)")
    for number in (1, 2):
        write("team/n.txt", str(number))
        models = train(None, f"m{number}", lineup=lineup("team/own.py:score"), allow_code=True)
        assert (streamed(models, CORPUS) == number).all()
        assert Path(f"m{number}/code/n.txt").read_text() == str(number)


def test_a_named_file_that_changes_during_a_launch_stops_it_before_the_commit(prompted):
    write("edit now", "")
    with pytest.raises(EriskError, match=r"prompt\.txt: a setting names this file"):
        replay(CORPUS, "m", "c.db", allow_code=True)
    assert stored_scores("c.db") == {len("Tea?")}


def test_a_library_that_changes_the_scores_is_refused_by_name(monkeypatch, capsys):
    train(CORPUS, "m", lineup=lineup("ss3"))
    manifest = json.loads(Path("m/manifest.json").read_text())
    manifest["libraries"]["numpy"] = "0.9"
    Path("m/manifest.json").write_text(json.dumps(manifest))
    step = Ss3.step
    monkeypatch.setattr(Ss3, "step", lambda *given: step(*given) * (1 + 1e-6))
    replay(CORPUS, "m", "rounding.db")
    monkeypatch.setattr(Ss3, "step", lambda *given: step(*given) * 0.9)
    with pytest.raises(EriskError, match=r"'own' scores .* where it scored .* numpy 0.9 is now"):
        replay(CORPUS, "m", "c.db")
    train(CORPUS, "again", lineup=lineup("ss3"), reuse="m")
    assert "New or changed: own" in capsys.readouterr().err


class Random(Scorer):
    def fit(self, data):
        self.scale = 1

    def step(self, batch, state):
        return np.random.default_rng().random(len(batch))


def test_a_scorer_that_never_repeats_itself_is_not_held_to_a_proof():
    assert replay(CORPUS, train(CORPUS, "m", lineup=lineup(Random)), "c.db").finished


HOOKS = ["check_ready", "inputs", "link", "review", "explain", "settings", "learned", "remarks"]
Collides = type("Collides", (Random,), dict.fromkeys(HOOKS, lambda self, a, b, c: 1 / 0))


def test_a_teams_names_cannot_collide_with_ours():
    assert replay(CORPUS, train(CORPUS, "m", lineup=lineup(Collides)), "c.db").finished


def test_a_no_break_space_in_a_lineup_is_named():
    write("team.toml", '[scorers.own]\nkind\u00a0= "ss3"')
    with pytest.raises(EriskError, match=r"line 2.*no-break space"):
        train(CORPUS, "m", lineup="team.toml")
