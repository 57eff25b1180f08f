"""The practice server's command."""

import os
import time
from contextlib import suppress
from typing import Annotated

import typer
from typer import Option

from erisk_client.cli.corpus import By, Corpora, DayFirst, Quoted
from erisk_client.lab.protocols import Kind, Protocol
from erisk_client.signals import Stopped, on_signals
from erisk_client.terminal import note

app = typer.Typer()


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
        options = dict(context.params, corpus=served, log=note)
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
