"""What can be checked of the container without a Docker engine."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.campaign.harness import until

DOCKER = Path(__file__).parents[2] / "docker"


def supervise(script):
    command = ["sh", DOCKER / "supervise.sh", "sh", "-c", script]
    environment = os.environ | {"RESTART_PAUSE": "0"}
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(("script", "code"), [("exit 75", 75), ("kill -9 $$", 137)])
def test_the_container_exits_when_a_restart_may_help(script, code):
    with supervise(script) as supervisor:
        assert supervisor.wait(30) == code


@pytest.mark.parametrize("code", [0, 1, 2, 78])
def test_otherwise_it_idles_until_it_is_stopped(code):
    with supervise(f"exit {code}") as supervisor:
        assert f'"idle", "exit_code": {code}' in supervisor.stderr.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            supervisor.wait(0.1)
        supervisor.terminate()
        assert supervisor.wait(30) == 143


def test_other_commands_than_run_just_end(tmp_path):
    (erisk := tmp_path / "erisk").write_text('#!/bin/sh\necho "$@"; exit 2')
    erisk.chmod(0o755)
    command = ["sh", DOCKER / "supervise.sh", erisk, "check", "--offline"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=10)
    assert (done.returncode, done.stdout) == (2, "check --offline\n")


def test_the_image_is_built_from_pinned_versions_and_mounts_no_host_path_as_its_own():
    lines = (DOCKER / "Dockerfile").read_text().splitlines()
    installs = [line for line in lines if "pip install" in line]
    assert installs and all("--constraint /source/constraints.txt" in line for line in installs)
    assert "!constraints.txt" in (DOCKER.parent / ".dockerignore").read_text().split()
    practice = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]["practice"]
    [mount] = practice["volumes"]
    assert mount["target"] in practice["command"]
    assert "HOST_" not in mount["target"]


def test_a_stop_reaches_the_client_and_waits_for_it(tmp_path):
    up, down = tmp_path / "up", tmp_path / "down"
    script = f"trap 'sleep 0.1; touch {down}; exit' TERM; touch {up}; while :; do sleep 0.02; done"
    with supervise(script) as supervisor:
        until(up.exists)
        supervisor.terminate()
        supervisor.wait(30)
        assert down.exists()


def test_a_rehearsal_has_neither_the_token_nor_the_volume_of_the_live_campaign():
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    assert services.pop("client")["profiles"] == ["live"]
    given = services["rehearsal"]["environment"]
    assert (given["ERISK_TOKEN"], given["ERISK_NOTIFY"]) == ("rehearsal", "")
    assert services["rehearsal"]["command"][1].startswith("--server=http://127.0.0.1:")
    assert "env_file" not in services["practice"]
    for service in services.values():
        assert service["profiles"] == ["rehearsal"]
        assert all(volume["read_only"] for volume in service["volumes"])
