"""The Slurm script, with stand-ins for the commands that it calls."""

import os
import subprocess
import time
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "slurm" / "campaign.sbatch"
ENDS_IN_AN_HOUR = """
case ${SLURM_TIME_FORMAT:-standard} in
    standard) date --date '+1 hour' +%FT%T ;;
    *) echo 'Tomorr 9:00' ;;
esac
"""
FAILS = "echo 'Socket timed out' >&2; exit 1"


@pytest.fixture
def job(tmp_path):
    def run(squeue=ENDS_IN_AN_HOUR, code=75, scontrol='echo "$@"', **variables):
        stand_ins = {"squeue": squeue, "erisk": f'echo "$@"; exit {code}', "scontrol": scontrol}
        for name, script in stand_ins.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
            (tmp_path / name).chmod(0o755)
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"} | variables
        return subprocess.run(["bash", SCRIPT], env=environment, capture_output=True, text=True)

    return run


def max_time(done):
    return int(done.stdout.splitlines()[0].removeprefix("run --env-file deploy.env --max-time "))


@pytest.mark.parametrize("code", [0, 75, 78, 143])
def test_it_stops_before_its_limit_and_requeues_only_to_try_again(job, code):
    done = job(code=code, SLURM_TIME_FORMAT="relative")
    assert 3200 < max_time(done) <= 3300
    assert (done.returncode, "requeue 7" in done.stdout, done.stderr) == (code, code == 75, "")


@pytest.mark.parametrize("squeue", [FAILS, "true", "echo N/A"])
def test_it_stops_in_time_when_squeue_does_not_answer(job, squeue):
    assert 200 < max_time(job(squeue, SLURM_JOB_END_TIME=str(int(time.time()) + 600))) <= 300
    done = job(squeue)
    assert max_time(done) == 1200
    assert "did not say when this job ends" in done.stderr


def test_a_job_with_no_limit_has_no_max_time(job):
    assert job("echo NONE", code=0).stdout == "run --env-file deploy.env\n"


@pytest.mark.parametrize("margin", ["7200", "5m"])
def test_a_margin_that_cannot_work_is_named(job, margin):
    done = job(STOP_MARGIN=margin)
    assert (done.returncode, done.stdout, "STOP_MARGIN" in done.stderr) == (2, "", True)


def test_a_requeue_that_fails_is_told(job):
    assert "submit it again" in job(scontrol="exit 1").stderr
