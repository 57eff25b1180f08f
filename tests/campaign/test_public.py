"""`run` and `replay` as a program or a notebook calls them."""

import asyncio
import os
import signal
import sys

import pytest

import erisk_client as erisk
from tests.campaign.harness import TOKEN, exported, filed, lab_for, query
from tests.processes import Command


def in_a_cell(call):
    """A notebook runs each cell inside an event loop."""

    async def cell():
        try:
            return call()
        except KeyboardInterrupt as interrupt:
            return interrupt

    return asyncio.run(cell())


def lineup_of(kind):
    return {"scorers": {"own": {"kind": kind}}, "runs": [{"scorer": "own", "policy": "threshold"}]}


def test_a_class_from_a_notebook_runs_is_interrupted_and_goes_on(corpus, db, tmp_path, monkeypatch):
    interrupts = [signal.SIGINT]

    class Length(erisk.SubjectScorer):
        def score(self, subject):
            if interrupts and db.exists() and len(subject.texts) == 3:
                os.kill(os.getpid(), interrupts.pop())
            return len("".join(subject.texts)) / 500

    Length.__module__, Length.__qualname__ = "__main__", "Length"
    monkeypatch.setattr(sys.modules["__main__"], "Length", Length, raising=False)
    models = erisk.train(None, tmp_path / "models", lineup=lineup_of(Length))
    in_a_cell(lambda: erisk.replay(corpus, models, tmp_path / "replay.db"))
    handler = signal.getsignal(signal.SIGTERM)
    with lab_for(corpus) as (_, lab):

        def run():
            return erisk.run(models, db, server=lab.server, token=TOKEN, retry_wait=0.002)

        assert str(in_a_cell(run)) == "stopped by SIGINT"
        assert query(db, "SELECT state FROM launches") == [("stopped",)]
        assert in_a_cell(run) == (True, 4)
        assert filed(lab.server) == exported(tmp_path / "replay.db")
    assert signal.getsignal(signal.SIGTERM) == handler


def test_run_reads_an_env_file_and_leaves_nothing_of_it_behind(
    corpus, models, expected, db, tmp_path, monkeypatch, capsys
):
    with lab_for(corpus, token=TOKEN) as (_, lab):
        settings = f"ERISK_SERVER={lab.server}\nERISK_DB={db}\nERISK_RETRY_WAIT=0.002\nTEAM_KEY=k"
        (env_file := tmp_path / "team.env").write_text(settings)
        monkeypatch.setenv("ERISK_TOKEN", TOKEN)
        assert erisk.run(models.folder, env_file=env_file, max_rounds=1) == (False, 1)
        assert "round 0" in capsys.readouterr().err
        assert erisk.run(models, env_file=env_file, log_format="none").finished
        assert filed(lab.server) == expected
    assert not capsys.readouterr().err
    assert "TEAM_KEY" not in os.environ


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"patince": 5}, "no setting 'patince'"),
        ({"patience": -1}, "patience.*greater than 0"),
        ({"protocol": 2}, "'writings' or 'discussions'"),
        ({"max_rounds": -1}, "max_rounds must be"),
        ({"env_file": "absent.env"}, "absent.env: No such file"),
        ({"token": None}, "no token"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_is_made(corpus, models, db, given, message):
    with lab_for(corpus) as (_, lab), pytest.raises(erisk.EriskError, match=message):
        erisk.run(models, db, **{"server": lab.server, "token": TOKEN} | given)
    assert not db.exists()


def test_replay_and_rebuild_give_up_on_a_dead_model_as_the_env_file_says(corpus, db, tmp_path):
    (code := tmp_path / "team.py").write_text(
        "import os, erisk_client\n"
        "def score(texts):\n"
        "    if os.environ.get('MODEL_IS_DOWN') and len(texts) > 20:  # Not in a trial.\n"
        "        raise erisk_client.TryAgainError('down')\n"
        "    return [0.5] * len(texts)\n"
    )
    models = erisk.train(None, tmp_path / "m", lineup=lineup_of(f"{code}:score"), allow_code=True)
    erisk.replay(corpus, models, db, max_rounds=1)
    (env_file := tmp_path / "team.env").write_text(
        f"ERISK_PATIENCE=0.1\nERISK_ALLOW_CODE=1\nMODEL_IS_DOWN=1\nERISK_MODELS={models.folder}"
    )
    with pytest.raises(erisk.TryAgainError, match=r"still fails after [01] s"):
        erisk.replay(corpus, db=db, env_file=env_file)
    for command in (["replay", db, "--db", tmp_path / "2.db"], ["rebuild", "--all", "--db", db]):
        client = Command(tmp_path, *command, "--env-file", env_file)
        assert client.wait(60) == 75
        assert "still fails" in client.output
