"""Commands that run or rehearse a campaign, and look after its database."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from erisk_client.cli.corpus import By, Corpora, DayFirst, Force, Quoted
from erisk_client.cli.options import (
    AllowCode,
    Db,
    EnvFile,
    LogFormats,
    MaxRounds,
    ModelsDir,
    Protocols,
    SameCampaign,
    Server,
    configured,
)
from erisk_client.errors import InputError
from erisk_client.lab.protocols import Kind, Protocol
from erisk_client.signals import Stopped, on_signals
from erisk_client.terminal import note, printable

app = typer.Typer()


def _seconds(meaning: str, variable: str, default: object) -> object:
    return Option(metavar="SECONDS", help=f"{meaning} [env: ERISK_{variable}; default: {default}]")


@app.command()
def run(
    context: typer.Context,
    models: ModelsDir = None,
    server: Server = None,
    db: Db = None,
    protocol: Protocols = None,
    env_file: EnvFile = None,
    max_rounds: MaxRounds = None,
    max_time: Annotated[
        float | None, _seconds("Stop after this long, with exit code 75.", "MAX_TIME", "none")
    ] = None,
    timeout: Annotated[float | None, _seconds("For one whole request.", "TIMEOUT", 900)] = None,
    settle: Annotated[
        float | None, _seconds("How long a failed POST may still be filed.", "SETTLE", "--timeout")
    ] = None,
    retry_wait: Annotated[float | None, _seconds("The first pause.", "RETRY_WAIT", 5)] = None,
    retry_max_wait: Annotated[
        float | None, _seconds("The longest pause.", "RETRY_MAX_WAIT", 300)
    ] = None,
    patience: Annotated[
        float | None, _seconds("How long to keep trying one round.", "PATIENCE", "a week")
    ] = None,
    max_reply: Annotated[
        float | None,
        Option(metavar="MB", help="The largest reply. [env: ERISK_MAX_REPLY; default: 256]"),
    ] = None,
    parallel_posts: Annotated[
        bool | None,
        Option(
            "--parallel-posts/--no-parallel-posts",
            help="Send a round's answers at once. Safe only if the server rejects or overwrites a"
            " duplicate. [env: ERISK_PARALLEL_POSTS; default: off]",
        ),
    ] = None,
    resend: Annotated[
        list[int] | None,
        Option(metavar="RUN", help="Resend this run's answer if its round is open. Repeatable."),
    ] = None,
    same_campaign: SameCampaign = False,
    accept_gap: Annotated[
        bool,
        Option("--accept-gap", help="Go on from the server's round, if the database is behind it."),
    ] = False,
    log_format: LogFormats = None,
    allow_code: AllowCode = None,
) -> None:
    """Run a campaign against a server. The same command resumes it.

    The token comes from ERISK_TOKEN. Exit codes: 0 over or paused, 2 bad input, 75 try again,
    78 needs a person, 130 and 143 stopped by a signal.
    """
    started = time.time()
    with configured(context.params) as environment:
        from erisk_client.campaign.live import run

        run(
            max_rounds=max_rounds,
            resend=resend or (),
            same_campaign=same_campaign,
            accept_gap=accept_gap,
            started=started,
            **environment.model_dump(),
        )


@app.command()
def replay(
    context: typer.Context,
    corpus: Corpora,
    models: ModelsDir = None,
    db: Db = None,
    by: By = None,
    day_first: DayFirst = None,
    quoted: Quoted = None,
    env_file: EnvFile = None,
    max_rounds: MaxRounds = None,
    log_format: LogFormats = None,
    allow_code: AllowCode = None,
) -> None:
    """Run a campaign over a corpus, with no server. The same command resumes it."""
    started = time.time()
    with configured(context.params) as environment:
        for needed in ("db", "models"):  # Before a large corpus is read.
            environment.require(needed)
        from erisk_client.campaign.replay import replay
        from erisk_client.corpus.read import read_corpus

        replay(
            read_corpus(corpus, by=by, day_first=day_first, quoted=quoted),
            max_rounds=max_rounds,
            name=printable(", ".join(map(str, corpus))),
            started=started,
            **environment.model_dump(),
        )


@app.command()
def check(
    context: typer.Context,
    models: ModelsDir = None,
    server: Server = None,
    db: Db = None,
    protocol: Protocols = None,
    env_file: EnvFile = None,
    offline: Annotated[bool, Option("--offline", help="Do not ask the server anything.")] = False,
    test_message: Annotated[
        bool, Option("--test-message", help="Send a test message to ERISK_NOTIFY.")
    ] = False,
    same_campaign: SameCampaign = False,
    allow_code: AllowCode = None,
) -> None:
    """Find what would stop a launch. It never POSTs.

    It checks the settings, the models, the disk, the cache, the database and the server.
    """
    from erisk_client.campaign.check import Check
    from erisk_client.campaign.settings import read_environment

    environment = read_environment(context.params, env_file)
    checking = Check(environment, offline, test_message, same_campaign)
    problems = []
    for topic, verdict, message in checking.findings():
        print(f"{verdict:8}{topic:10}{printable(message)}", flush=True)
        if verdict == "problem":
            problems.append(topic)
    if problems:
        raise InputError(f"not ready to launch: see {', '.join(problems)}")


@app.command()
def backup(
    context: typer.Context,
    out: Annotated[Path, Option(metavar="FILE", help="The copy to make.")],
    db: Db = None,
    env_file: EnvFile = None,
    force: Force = False,
) -> None:
    """Copy a campaign, even a running one, into one consistent file."""
    with configured(context.params) as environment:
        from erisk_client.store.backup import back_up

        back_up(environment.require("db"), out, force)
    print(printable(f"Saved {out}. It holds people's posts, so keep it private."))


@app.command()
def rebuild(
    context: typer.Context,
    models: ModelsDir = None,
    db: Db = None,
    env_file: EnvFile = None,
    allow_code: AllowCode = None,
    everything: Annotated[
        bool, Option("--all", help="Compute every model again, even those that are unchanged.")
    ] = False,
) -> None:
    """Give a stopped campaign other models, or fix it. What was sent, and the alerts, stay.

    Only what has changed or is damaged is computed again.
    """
    with configured(context.params) as environment:
        path, folder = environment.require("db"), environment.require("models")
        from erisk_client.campaign.rebuild import rebuild

        settings = environment.model_dump(exclude={"db", "models"})
        rounds = rebuild(path, folder, everything=everything, **settings)
    print(printable(f"Rebuilt up to round {rounds - 1}. Resume with --models {folder}"))


@app.command()
def serve(
    context: typer.Context,
    corpus: Corpora,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    runs: Annotated[
        int | None, Option(min=1, max=5, help="How many runs must answer. [default: the client's]")
    ] = None,
    protocol: Annotated[Protocol, Option(help="What to send.")] = Protocol.DISCUSSIONS,
    kind: Annotated[Kind, Option(help="What to do with a run's second POST.")] = Kind.REJECT,
    delay: Annotated[float, Option(min=0, help="Seconds that each request takes.")] = 0,
    faults: Annotated[float, Option(min=0, max=1, help="The share of requests to spoil.")] = 0,
    seed: Annotated[int, Option(help="Decides which requests are spoilt, and how.")] = 0,
    stall: Annotated[float, Option(min=0, help="Seconds that a stalled request hangs.")] = 30,
    one_doubt: Annotated[
        bool, Option("--one-doubt", help="Spoil the POSTs of one run a round at most.")
    ] = False,
    gzip: Annotated[bool, Option("--gzip", help="Compress replies.")] = False,
    by: By = None,
    day_first: DayFirst = None,
    quoted: Quoted = None,
) -> None:
    """Serve a corpus as the lab would, to rehearse against. Prints its base address.

    Each token gets its own campaign, unless ERISK_PRACTICE_TOKEN names the only one allowed.
    BASE/filed/TOKEN gives what was filed, as CSV.
    """
    with suppress(Stopped), on_signals():
        from erisk_client.corpus.read import read_corpus
        from erisk_client.lab.practice.hosting import practice_server

        served = read_corpus(corpus, by=by, day_first=day_first, quoted=quoted)
        options: dict[str, Any] = context.params | {"corpus": served, "log": note}
        del options["by"], options["day_first"], options["quoted"]
        token = os.environ.get("ERISK_PRACTICE_TOKEN") or None
        with practice_server(**options, token=token) as base:
            print(base, flush=True)
            note(
                f"Serving {len(served.histories)} subjects for {served.rounds} rounds, as"
                f" {protocol}. Ctrl+C stops."
            )
            while True:
                time.sleep(1)
