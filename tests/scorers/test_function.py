"""A team's function, here and in another interpreter."""

import os
import signal
import sys
import time
import venv

import numpy as np
import psutil
import pytest

from erisk_client import Models, replay, train
from erisk_client.errors import InputError, PartError
from tests.streams import corpus_of, streamed

CORPUS = corpus_of({"ann": ["a", "bb", "", "dddd"], "bob": ["é☕", "", "ccc", "b"]})
LENGTHS = "def score(texts):\n    return [len(text) for text in texts]\n"
SECRET = corpus_of({"ann": ["fine", "a private post"]})


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An environment with nothing installed."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    return str(folder / "bin" / "python")


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """trained(code, **settings): the models of a function, whose file has since gone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ERISK_RETRY_WAIT", "0.01")

    def make(code, out="models", allow_code=True, **settings):
        (tmp_path / "predict.py").write_text(code)
        scorers = {"own": {"kind": "predict.py:score", **settings}}
        if "only_if" in settings:
            scorers["new"] = {"kind": "predict.py:score"}
        lineup = {"scorers": scorers, "runs": [{"scorer": "own", "policy": "threshold"}]}
        models = train(None, tmp_path / out, lineup=lineup, allow_code=allow_code)
        (tmp_path / "predict.py").unlink()
        return models

    return make


def on_the_private_post(action):
    return f"""
import os, signal, subprocess, time

def score(texts):
    if "a private post" in texts:
        print("reading", texts)
        {action}
    return [len(text) for text in texts]
"""


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize(
    ("settings", "ann", "bob"),
    [
        ({}, [1, 2, 0, 4], [2, 0, 3, 1]),
        ({"last": 2}, [1, 4, 2, 4], [2, 2, 3, 5]),
        ({"last": "all"}, [1, 4, 4, 9], [2, 2, 6, 8]),
        ({"last": 2, "pool": "mean"}, [1, 5 / 2, 7 / 3, 11 / 4], [2, 2, 7 / 3, 3]),
    ],
)
def test_it_is_handed_the_new_text_or_the_latest_joined(
    trained, python, elsewhere, settings, ann, bob
):
    models = trained(LENGTHS, **settings, **({"python": python} if elsewhere else {}))
    np.testing.assert_allclose(streamed(models, CORPUS).T, [ann, bob])


def test_a_mean_leaves_out_the_rounds_that_a_gate_skipped(trained):
    gate = {"scorer": "new", "above": 1.5, "skip_alerted": False}
    scores = streamed(trained(LENGTHS, last="all", pool="mean", only_if=gate), CORPUS)
    assert scores[-1].tolist() == [(4 + 9) / 2, (2 + 6) / 2]


def test_one_process_serves_all_rounds_with_neither_our_secrets_nor_our_libraries(
    trained, python, monkeypatch, capfd
):
    monkeypatch.setenv("ERISK_TOKEN", "synthetic-token")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    code = """
import importlib.util, os, sys
assert not any("synthetic-token" in value for value in os.environ.values())
assert importlib.util.find_spec("numpy") is None

def score(texts):
    print("chatter " * 100_000, texts)
    os.write(2, b"chatter")
    assert sys.stdin.read() == ""
    return [os.getpid()] * len(texts)
"""
    (process,) = np.unique(streamed(trained(code, python=python), CORPUS))
    assert process != os.getpid()
    assert "chatter" not in "".join(capfd.readouterr())


def test_its_modules_and_files_travel_and_count(trained, python, tmp_path):
    code = """
import pickle
from pathlib import Path
from helper import FACTOR

def measure(text):
    return len(text)

model = pickle.loads(b"c__main__\\nmeasure\\n.")
bias = int(open("bias.txt").read()) + int((Path(__file__).parent / "more/bias.txt").read_text())
Path("log.txt").write_text("loaded")

def score(texts):
    return [FACTOR * model(text) + bias for text in texts]
"""
    (tmp_path / "helper.py").write_text("FACTOR = 2")
    (tmp_path / "more").mkdir()
    for name, bias in [("bias.txt", "100"), ("more/bias.txt", "10")]:
        (tmp_path / name).write_text(bias)
    with pytest.raises(InputError, match=r"at predict.py, line 10: .*bias.txt.* setting `files`"):
        trained(code, python=python)
    first = trained(code, python=os.path.relpath(python), files=["bias.txt", "more"])
    (tmp_path / "bias.txt").write_text("200")
    second = trained(code, "second", python=os.path.relpath(python), files=["bias.txt", "more"])
    assert first.fingerprints["own"] != second.fingerprints["own"]
    (tmp_path / "helper.py").unlink()
    moved = first.folder.rename(tmp_path / "moved")
    os.chdir(moved)
    assert streamed(Models.load(moved, allow_code=True), CORPUS)[0].tolist() == [112, 114]
    with pytest.raises(InputError, match="--allow-code"):
        Models.load(moved)


@pytest.mark.parametrize(
    ("code", "settings", "message"),
    [
        (LENGTHS, {"allow_code": False}, "--allow-code"),
        (LENGTHS, {"python": "/no/such/python"}, "no program /no/such/python"),
        (LENGTHS, {"python": "false"}, "cannot load predict.py:score: .* exited with status 1"),
        (LENGTHS, {"files": ["gone.pkl"]}, "gone.pkl: No such file"),
        (LENGTHS, {"files": ["../up.pkl"]}, "must lie in the line-up's folder"),
        ("import numpy", {}, "line 1: No module named 'numpy'"),
        ("class score: pass", {}, "must name a function"),
        ("def score(texts): return [[0, 1]] * len(texts)", {}, r"shape \(3, 2\)"),
        ("def score(texts): return ['high'] * len(texts)", {}, "not numbers"),
        ("def score(texts): return {}['key']", {}, "KeyError at predict.py, line 1: 'key'"),
    ],
)
def test_a_slip_shows_in_training(trained, python, code, settings, message):
    with pytest.raises(InputError, match=message):
        trained(code, **{"python": python} | settings)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("raise KeyError(texts)", "raised KeyError at predict.py, line 7"),
        ("os.kill(os.getpid(), signal.SIGKILL)", r"signal \(Killed.*\), 3 times in a row"),
        ("os._exit(3)", "exited with status 3, 3 times in a row"),
    ],
)
def test_a_lasting_fault_stops_the_campaign_and_quotes_no_post(trained, python, action, message):
    models = trained(on_the_private_post(action), python=python)
    with pytest.raises(PartError, match=message) as caught:
        replay(SECRET, models, "c.db")
    assert "private post" not in str(caught.value)
    assert "reading ['a private post']" in caught.value.details


@pytest.mark.parametrize("fault", ["os._exit(1)", "time.sleep(600)"])
def test_a_passing_crash_or_hang_is_tried_again(trained, python, tmp_path, fault):
    mark = repr(str(tmp_path / "failed"))
    action = f"if not os.path.exists({mark}): os.mkdir({mark}); {fault}"
    models = trained(on_the_private_post(action), python=python, timeout=3, pool="mean")
    assert streamed(models, SECRET).tolist() == [[4], [9]]
    assert (tmp_path / "failed").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_the_client(trained, python, tmp_path, number):
    # The sum never releases the GIL, so no thread of its own could end the process.
    mark = tmp_path / "hanging"
    action = f"subprocess.Popen(['sleep', '600']); os.mkdir({str(mark)!r}); sum(range(10**15))"
    trained(on_the_private_post(action), python=python)
    (tmp_path / "c.jsonl").write_text('{"subject": "ann", "text": "a private post"}\n')
    (scratch := tmp_path / "scratch").mkdir()
    command = "-m erisk_client replay c.jsonl --models models --db c.db --allow-code"
    environment = os.environ | {"TMPDIR": str(scratch)}
    with psutil.Popen([sys.executable, *command.split()], env=environment) as client:
        while not mark.exists() and client.poll() is None:
            time.sleep(0.05)
        started = client.children(recursive=True)
        client.send_signal(number)
    assert len(started) == 3
    deadline = time.monotonic() + 30
    while any(map(is_running, started)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, started))
    assert not list(scratch.glob("erisk-*/work"))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
