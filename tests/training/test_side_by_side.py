"""Parts that are fitted at the same time, and how training shows its progress."""

import itertools
import threading
import time
from contextlib import nullcontext

import pytest
import torch

from erisk_client import terminal, train
from erisk_client.demo.synthetic import synthetic_corpus
from erisk_client.engine.calls import in_background
from erisk_client.errors import InputError
from erisk_client.features.doc2vec import Doc2vec
from erisk_client.features.encoder import has_bfloat16
from erisk_client.lineup.parse import read_lineup
from erisk_client.training.train import fit_lineup
from tests.streams import TRAIN, around

LINEUP = """
[features]
words = { kind = "tfidf", ngrams = [1, 2] }
small = { kind = "doc2vec", size = 20, epochs = 2 }
large = { kind = "doc2vec", size = 32, epochs = 2 }

[scorers]
linear = { kind = "classifier", feature = "words", params = { solver = "liblinear", dual = true } }
mlp = { kind = "classifier", feature = "large", model = "mlp", params = { max_iter = 5 } }
first = { kind = "earliest", feature = "small", hidden = 16, epochs = 4 }
second = { kind = "earliest", feature = "large", hidden = 16, epochs = 4 }

[[runs]]
scorer = "linear"
aim = "f1"
policy = "threshold"

[[runs]]
scorer = "mlp"
policy = "threshold"

[[runs]]
scorer = "first"
policy = "earliest"

[[runs]]
scorer = "second"
policy = "earliest"
"""


@pytest.fixture
def lineup(tmp_path):
    (tmp_path / "lineup.toml").write_text(LINEUP)
    return read_lineup(tmp_path / "lineup.toml")


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr("erisk_client.training.fitting.cpu_count", lambda: 2)


def test_the_number_of_cores_changes_no_byte(shell, synthetic, lineup, tmp_path):
    command = f"erisk train {synthetic}/train.jsonl --lineup lineup.toml --out one"
    shell(command, LOKY_MAX_CPU_COUNT="1", OMP_NUM_THREADS="1")
    train(synthetic / "train.jsonl", tmp_path / "all", lineup=tmp_path / "lineup.toml")
    learned = sorted((tmp_path / "one").rglob("*.safetensors"))
    assert len(learned) >= 7
    for one in [*learned, tmp_path / "one" / "training.npz"]:
        other = tmp_path / "all" / one.relative_to(tmp_path / "one")
        assert one.read_bytes() == other.read_bytes()


@pytest.mark.skipif(not has_bfloat16(), reason="without it, nothing is rounded")
def test_a_network_that_ends_a_pass_does_not_disturb_the_one_beside_it():
    def learned():
        scorer = {"kind": "earliest", "hidden": 16, "epochs": 3}
        lineup = around(scorer, {"kind": "doc2vec", "size": 16, "epochs": 1})
        return fit_lineup(lineup, synthetic_corpus(8, 150)).parts["s"].gates.tobytes()

    alone = learned()
    # Another thread does this whenever it leaves autocast. Here it is done after every layer.
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: torch.clear_autocast_cache()
    ):
        assert learned() == alone


def test_a_failure_stops_the_part_beside_it(lineup, two_cores, monkeypatch):
    both_began = threading.Barrier(2, timeout=20)

    def fit(self, data):
        both_began.wait()
        if self.size == 32:
            raise ValueError("no good")
        for _ in data.progress(itertools.count(), "for ever"):
            pass

    monkeypatch.setattr(Doc2vec, "fit", fit)
    with pytest.raises(InputError, match="large: no good"):
        fit_lineup(lineup, TRAIN)


def test_torch_keeps_its_threads(lineup, two_cores):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        fit_lineup(lineup, TRAIN)
        assert in_background(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(before)


def test_each_long_stage_shows_how_far_it_has_got(lineup, monkeypatch):
    totals = {}

    def lines(description, total):
        totals[description] = total
        return nullcontext(lambda: None)

    monkeypatch.setattr(terminal, "_lines", lines)
    fit_lineup(lineup, TRAIN)
    assert {"writings", "finding terms", "counting terms", "doc2vec 20", "embedding"} <= set(totals)
    assert (totals["epochs"], totals["folds"]) == (4, 5)


def test_a_log_shows_that_a_stage_which_counts_nothing_is_alive(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", 0.01)
    log, deadline = "", time.monotonic() + 20
    with terminal.stage("an SVM"):
        while "s so far" not in log and time.monotonic() < deadline:
            time.sleep(0.01)
            log += capsys.readouterr().err
    assert "    an SVM: " in log
