import os
from pathlib import Path
from unittest.mock import patch

import pytest

from erisk_client.campaign.settings import Environment, read_environment, variable
from erisk_client.errors import InputError
from erisk_client.lab.settings import Settings

EXAMPLE = Path(__file__).parents[2] / "deploy.env.example"
CLEAN = "ERISK_TOKEN=a+b$c\nERISK_SERVER=https://lab.invalid/t1\nERISK_TIMEOUT=60\n"


@pytest.fixture(autouse=True)
def environment_of_its_own():
    with patch.dict(os.environ):
        yield


@pytest.fixture
def reading(tmp_path):
    def read(content, **options):
        (path := tmp_path / "team.env").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_environment(options, path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "# Our settings\n\n" + CLEAN.replace("\n", "  # a note\n\n") + "OTHER=1",
        CLEAN.replace("ERISK", "export ERISK").replace("=", '="').replace("\n", '"\n'),
        CLEAN.replace("=", " = '").replace("\n", "' \n"),
        CLEAN.lower() + "ERISK_PROTOCOL=Discussions\nERISK_PARALLEL_POSTS=No",
        CLEAN + "ERISK_RETRY_WAIT=\nERISK_PATIENCE= # not decided\n",
    ],
    ids=range(8),
)
def test_env_files_as_people_save_them(reading, content):
    assert reading(content).lab_settings() == Settings(
        "https://lab.invalid/t1", "a+b$c", timeout=60
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n\nsecret\n", "team.env, line 6: expected NAME=value"),
        ('ERISK_TOKEN="secret\n', "line 1: expected NAME=value"),
        ("ERISK_TOKEN: secret\n", "line 1: expected NAME=value"),
        (CLEAN + "ERISK_TIMOUT=5", "line 4: unknown setting; did you mean ERISK_TIMEOUT"),
        (CLEAN + "ERISK_RETRY_WAIT=secret", "team.env: ERISK_RETRY_WAIT should be a valid number"),
        (CLEAN + "ERISK_RETRY_WAIT=0", "ERISK_RETRY_WAIT should be greater than 0"),
        (CLEAN + "ERISK_TIMEOUT=nan", "ERISK_TIMEOUT should be a finite number"),
        (CLEAN + "ERISK_PROTOCOL=secret", "'writings' or 'discussions'"),
        (CLEAN + "ERISK_TOKEN=“secret”", "non-ASCII"),
        (CLEAN + "ERISK_TOKEN=", "no token"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN + "ERISK_DB=campaign.dbERISK_TOKEN=secret", "line 4: holds two settings"),
        (CLEAN.encode() + "ERISK_TOKEN=secret".encode("utf-16-le"), "save it as UTF-8"),
        (CLEAN + "ERISK_SETTLE=-1", "greater than or equal to 0"),
        (CLEAN.encode() + "OTHER=sécret".encode("latin-1"), "save it as UTF-8"),
        (CLEAN + "ERISK_MAX_TIME=-5", "greater than 0"),
        ("#" * 1_000_001, "too large"),
    ],
    ids=range(17),
)
def test_a_bad_env_file_is_named_and_never_quoted(reading, content, message):
    with pytest.raises(InputError, match=message) as caught:
        reading(content).lab_settings()
    assert "secret" not in str(caught.value)


def test_options_outrank_the_environment_which_outranks_the_file(reading, monkeypatch):
    monkeypatch.setenv("ERISK_TIMEOUT", "")
    assert reading(CLEAN, timeout=None).lab_settings().timeout == 60
    monkeypatch.setenv("ERISK_TIMEOUT", "30")
    assert reading(CLEAN, timeout=None).lab_settings().timeout == 30
    assert reading(CLEAN, timeout=10).lab_settings().timeout == 10
    parallel = CLEAN + "ERISK_PARALLEL_POSTS=1"
    assert reading(parallel).lab_settings().parallel_posts
    assert not reading(parallel, parallel_posts=False).lab_settings().parallel_posts


def test_what_models_read_is_passed_on_but_never_the_token(reading):
    os.environ["OPENAI_BASE_URL"] = "http://127.0.0.1:1/v1"
    reading(CLEAN + "OPENAI_BASE_URL=http://127.0.0.1:2/v1\nTEAM_SETTING=on")
    assert (os.environ["OPENAI_BASE_URL"], os.environ["TEAM_SETTING"]) == (
        "http://127.0.0.1:1/v1",
        "on",
    )
    assert "ERISK_TOKEN" not in os.environ


def test_values_that_compose_hands_over_unparsed_are_read_as_in_the_file(reading):
    lines = ["ERISK_TOKEN='a+b$c'", "ERISK_SERVER=https://lab.invalid/t1 # ours"]
    lines += ["ERISK_TIMEOUT= # not decided", 'TEAM_KEY="k${d}#"']
    in_file = reading("\n".join(lines)).lab_settings()
    os.environ.update([line.split("=") for line in lines], ERISK_RAW_VALUES="1")
    assert read_environment({}).lab_settings() == in_file
    assert (in_file.token, os.environ["TEAM_KEY"]) == ("a+b$c", "k${d}#")


def test_a_begun_campaign_keeps_its_protocol_and_a_new_one_gets_discussions(reading):
    assert reading(CLEAN).lab_settings().protocol == "discussions"
    assert reading(CLEAN).lab_settings("writings").protocol == "writings"
    assert reading(CLEAN, protocol="discussions").lab_settings("writings").protocol == "discussions"


def test_the_example_lists_every_setting_at_its_default():
    assert all(f"\n{variable(name)}=" in EXAMPLE.read_text() for name in Environment.model_fields)
    given = {"server": "https://lab.invalid", "token": "t"}
    assert read_environment(given, EXAMPLE).lab_settings() == Settings(**given)
