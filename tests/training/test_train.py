import shutil

import pytest

from erisk_client import evaluate, replay, train

TRAIN = "erisk train train.jsonl --labels labels.txt --lineup quick --out models"


@pytest.fixture
def files(synthetic, tmp_path):
    shutil.copy(synthetic / "train.jsonl", tmp_path)
    shutil.copy(synthetic / "train-labels.txt", tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        ("rm train.jsonl", "train.jsonl"),
        ("sed -i.old '3s/.*/{oops/' train.jsonl", "line 3"),
        ("sed -i.old 's/1$/0/' labels.txt", "labels.txt: every subject is labelled 0"),
        ("sed -i.old 1d labels.txt", "(synthetic0-0000) has writings but no label"),
        ("mkdir models; touch models/notes.txt", "models: exists and is not a model folder"),
    ],
)
def test_bad_input_is_one_line(shell, files, tmp_path, spoil, message):
    (line,) = shell(f"{spoil}; {TRAIN}", code=2).stderr.splitlines()
    assert message in line
    assert not (tmp_path / "models" / "manifest.json").exists()


def test_quick_imports_neither_torch_nor_gensim_and_a_campaign_never_does(
    shell, files, family_models
):
    for line in (TRAIN, f"erisk replay train.jsonl --models {family_models} --db c.db"):
        log = shell(line, PYTHONPROFILEIMPORTTIME="1").stderr
        imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
        assert "numpy" in imported
        assert not imported & {"torch", "gensim"}


def test_help_imports_nothing_heavy(shell):
    log = shell("erisk --help", PYTHONPROFILEIMPORTTIME="1").stderr
    imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "sqlalchemy", "httpx"}


def test_on_persuasion_earliest_and_ss3_clearly_beat_alerting_on_everyone(shared_data, tmp_path):
    """A smaller EARLIEST than the paper's, whose own runs are in the benchmark of quality."""
    data = shared_data / "persuasion"
    scorers = {"e": {"kind": "earliest", "feature": "d", "hidden": 64}, "s": {"kind": "ss3"}}
    runs = [{"scorer": "e", "policy": "earliest"}, {"scorer": "s", "policy": "mad"}]
    lineup = {"features": {"d": {"kind": "doc2vec"}}, "scorers": scorers, "runs": runs}
    models = train(data / "train.jsonl.gz", tmp_path / "models", lineup=lineup)
    replay(data / "test.jsonl.gz", models, tmp_path / "c.db")
    everyone = 2 * 73 / (73 + 583)
    for run in evaluate(tmp_path / "c.db", data / "test-labels.txt"):
        assert run["f_latency"] > 2 * everyone


SLIPS = """
from erisk_client import Scorer

class InFit(Scorer):
    def fit(self, data):
        float(data.texts[0])
    step = len
def on_real_posts(texts):
    return [float(text) if "Feeling" in text else 0 for text in texts]
"""


@pytest.mark.parametrize(("kind", "line"), [("InFit", 6), ("on_real_posts", 9)])
def test_a_post_in_an_exception_goes_only_to_a_file_for_the_owner(
    shell, files, tmp_path, kind, line
):
    (tmp_path / "mine.py").write_text(SLIPS)
    (tmp_path / "team.toml").write_text(
        f'[scorers.s]\nkind = "mine.py:{kind}"\n[[runs]]\nscorer = "s"\naim = "f1"'
    )
    log = shell(f"{TRAIN} --lineup team.toml --allow-code", code=2).stderr
    assert f"raised ValueError at mine.py, line {line}. " in log
    assert "is in models-failure.txt" in log
    assert "could not convert" not in log
    failure = tmp_path / "models-failure.txt"
    assert "could not convert" in failure.read_text()
    assert failure.stat().st_mode & 0o777 == 0o600
