"""Fixtures that many tests share. All of their text is synthetic."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from erisk_client.corpus.read import read_corpus
from erisk_client.demo.synthetic import write_halves

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Test processes already fill the cores, so idle threads must sleep rather than spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


@pytest.fixture(scope="session", autouse=True)
def cache_of_our_own(tmp_path_factory):
    os.environ["ERISK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """once(name, make): the path that make(path) filled, once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    root = base if worker_id == "master" else base.parent

    def made(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / name).exists():
                make(root / name)
        return root / name

    return made


@pytest.fixture(scope="session")
def synthetic(once):
    def make(folder):
        folder.mkdir()
        write_halves(folder, subjects=40, rounds=12)

    return once("synthetic", make)


@pytest.fixture(scope="session")
def trained(once, synthetic):
    """trained(name): the model folder of a built-in line-up."""

    def make(folder):
        from erisk_client.training.train import train

        labels = [synthetic / "train-labels.txt"]
        corpus = read_corpus([synthetic / "train.jsonl"], labels, labelled=True)
        train(corpus, folder, lineup=folder.name)

    return lambda name: once(name, make)


@pytest.fixture(scope="session")
def quick_models(trained):
    return trained("quick")


@pytest.fixture(scope="session")
def family_models(trained):
    return trained("demo")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public corpora are not beside this checkout")
    return folder


@pytest.fixture
def root():
    return Path(__file__).parents[1]


@pytest.fixture
def shell(tmp_path):
    """Runs a line as a user would, in a folder of its own, with this environment's `erisk`."""

    def run(line, code=0, **environment):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {**os.environ, "PATH": path, **environment}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-ec", line], **options)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done

    return run
