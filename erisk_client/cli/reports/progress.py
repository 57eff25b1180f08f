"""How a campaign stands, and where its time went."""

from typing import Annotated, Literal

import typer

from erisk_client.cli.corpus import Json
from erisk_client.cli.reports.options import (
    Form,
    OneDb,
    Rounds,
    db_of,
    one_db,
    print_json,
    range_of,
)
from erisk_client.cli.settings import Db, EnvFile
from erisk_client.errors import EriskError, InputError

app = typer.Typer()

TimingTable = Literal[
    "stage",
    "run",
    "feature",
    "scorer",
    "round",
    "cause",
    "incident",
    "launch",
    "hardware",
    "history",
]


@app.command()
def status(
    db: Db = None,
    as_json: Json = False,
    watch: Annotated[bool, typer.Option("--watch", help="Follow it until it finishes.")] = False,
    interval: Annotated[
        float, typer.Option(min=0.05, max=3600, metavar="SECONDS", help="How often --watch looks.")
    ] = 2,
    check: Annotated[
        bool,
        typer.Option("--check", help="For health probes: exit with 1 if it has stopped or hangs."),
    ] = False,
    max_quiet: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long a silence --check takes for a hang."),
    ] = 1800,
    env_file: EnvFile = None,
) -> None:
    """Show a campaign's state, round, alerts and pace."""
    from erisk_client.report import status as view
    from erisk_client.report.watch import watch as follow

    if watch:
        if check:
            raise InputError("--watch and --check cannot be used together")
        follow(db_of(db, env_file), interval, as_json)
        return
    try:
        now = view.read_status(db := db_of(db, env_file))
    except EriskError as error:
        # Docker reserves every exit code of a probe but 0 and 1.
        raise (EriskError(str(error)) if check else error) from None
    trouble = view.trouble(now, max_quiet) if check else None
    if as_json:
        print_json(now)
    elif not trouble:
        print(view.status_line(now) if check else view.status_text(now))
    if trouble:
        raise EriskError(f"{db}: {trouble}")


@app.command()
def timings(
    db: OneDb = None,
    by: Annotated[
        TimingTable | None,
        typer.Option(help="Print this table alone. CSV holds one table: by default, stage."),
    ] = None,
    rounds: Rounds = None,
    form: Form = "table",
    as_json: Json = False,
    env_file: EnvFile = None,
) -> None:
    """Show where a campaign's time went, and on what hardware."""
    from erisk_client.report.tables import render
    from erisk_client.report.timing_tables import VIEWS, timings_text
    from erisk_client.report.timings import account
    from erisk_client.store.reading import snapshot

    with snapshot(one_db(db, env_file)) as campaign:
        time = account(campaign, range_of(rounds))
    if as_json or form == "json":
        print_json(time)
    elif by or form == "csv":
        print(render([VIEWS[by or "stage"](time)], form))
    else:
        print(timings_text(time, form))
