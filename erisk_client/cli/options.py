"""The options that a campaign's commands share, and how their values are gathered."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from erisk_client.campaign.log import Log, LogFormat
from erisk_client.errors import EriskError
from erisk_client.lab.protocols import Protocol
from erisk_client.signals import Stopped, on_signals

if TYPE_CHECKING:
    from erisk_client.campaign.settings import Environment
    from erisk_client.lineup.models import Models


# None means "not given", which leaves a setting to the environment and the env file.
ModelsDir = Annotated[
    Path | None, Option(metavar="DIR", help="The folder from `erisk train`. [env: ERISK_MODELS]")
]
Db = Annotated[Path | None, Option(metavar="FILE", help="The campaign's database. [env: ERISK_DB]")]
Server = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="The task's base, such as https://erisk.irlab.org/challenge-t2. [env: ERISK_SERVER]",
    ),
]
Protocols = Annotated[
    Protocol | None,
    Option(
        help="What the server sends. [env: ERISK_PROTOCOL; default: discussions, or what"
        " a resumed campaign began with]"
    ),
]
EnvFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="NAME=value settings; options and the environment outrank them."),
]
AllowCode = Annotated[
    bool | None,
    Option("--allow-code", help="Let the models run their own Python. [env: ERISK_ALLOW_CODE]"),
]
MaxRounds = Annotated[int | None, Option(min=1, metavar="N", help="Pause after N more rounds.")]
SameCampaign = Annotated[
    bool,
    Option(
        "--same-campaign",
        help="Accept a new address or token, if the server's round and subjects fit the database.",
    ),
]
LogFormats = Annotated[
    LogFormat | None,
    Option(help="auto: live on a terminal, otherwise plain. [env: ERISK_LOG_FORMAT]"),
]


@contextmanager
def configured(options: dict[str, Any]) -> Iterator["Environment"]:
    """A command's settings, and its ending: clean at a signal, and in JSON if the log is."""
    log_format = LogFormat.PLAIN
    try:
        with on_signals():
            from erisk_client.campaign.settings import read_environment

            env_file = options["env_file"] and Path(options["env_file"])
            environment = read_environment(options, env_file)
            log_format = environment.log_format
            yield environment
    except Stopped as stop:
        message = f"{stop}; nothing is lost, and the same command goes on"
        Log(log_format).event("stopped", message, exit_code=stop.exit_code)
        raise typer.Exit(stop.exit_code) from None
    except EriskError as error:
        if log_format is not LogFormat.JSON:
            raise
        Log(log_format).event("error", str(error), exit_code=error.exit_code)
        raise typer.Exit(error.exit_code) from None


def load_models(environment: "Environment") -> "Models":
    folder = environment.require("models")
    from erisk_client.lineup.models import Models

    models = Models.load(folder, allow_code=environment.allow_code)
    gc.freeze()  # Or each full collection, every few rounds, would walk all the libraries.
    return models
