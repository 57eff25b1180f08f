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
    """A command's settings, and its ending: clean at a signal, and in JSON if the log is.

    Hand the settings on rather than the env file, which may be a pipe that can be read only once.
    """
    log_format = LogFormat.PLAIN
    try:
        with on_signals():
            from erisk_client.campaign.settings import Environment, settings_in_force

            given = {name: options.get(name) for name in Environment.model_fields}
            with settings_in_force(given, options["env_file"]) as environment:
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
    finally:
        gc.freeze()  # Or Python would walk all the libraries once more as it exits.
