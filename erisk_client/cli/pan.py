"""Commands for PAN-2012: finding offending authors and their lines in chat logs."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from erisk_client.cli.corpus import DayFirst, Force, Json, Quoted
from erisk_client.terminal import note

app = typer.Typer(
    help="Find offending authors and their lines in chat logs, as in PAN-2012.",
    no_args_is_help=True,
)

Corpus = Annotated[Path, typer.Argument(metavar="CORPUS.xml", help="PAN XML, gzipped or not.")]

_MEASURES = ("precision", "recall", "f1", "f_beta")


@app.command()
def train(
    corpus: Corpus,
    labels: Annotated[Path, typer.Option(metavar="FILE", help="The offenders' ids, one a line.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model folder to write.")],
    min_messages: Annotated[
        int, typer.Option(min=0, help="Drop conversations with fewer messages an author.")
    ] = 6,
    offender_share: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="The share of conversations that you expect to have an offender, such as 0.04. "
            "Needed if most of these have one.  [default: as in this corpus]",
        ),
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train the two stages, and tune their threshold for F0.5."""
    from erisk_client.pan.training import train

    summary = train(corpus, labels, out, min_messages, offender_share, force)
    _show(summary, as_json)
    note(f"The models are in {out}")


@app.command()
def identify(
    corpus: Corpus,
    models: Annotated[Path, typer.Option(metavar="DIR", help="A folder from erisk pan train.")],
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="The folder for problem1.txt, problem2.xml, authors.csv."),
    ],
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Flag scores above this.  [default: the tuned one]"),
    ] = None,
    lines: Annotated[
        Literal["telling", "all"],
        typer.Option(help="Which of a flagged author's lines go in problem2.xml."),
    ] = "telling",
    review: Annotated[
        int, typer.Option(min=0, help="Also quote this many authors below the threshold.")
    ] = 100,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Flag authors and their lines, as leads for a person to review."""
    from erisk_client.pan.identify import REVIEW, identify

    findings = identify(corpus, models, out, threshold, review, lines == "all", force)
    _show(findings, as_json)
    if not findings["authors_scored"]:
        note("Nobody was scored, as the pre-filter dropped every conversation")
    note(f"Start with {out / REVIEW}. It holds leads for a person to review, not evidence.")


@app.command()
def evaluate(
    run: Annotated[Path, typer.Argument(help="Such as problem1.txt or problem2.xml.")],
    truth: Annotated[
        Path, typer.Argument(help="An id a line; for problem 2, a conversation's id and a line.")
    ],
    problem: Annotated[
        int, typer.Option(min=1, max=2, metavar="1|2", help="1: authors, by F0.5. 2: lines, by F3.")
    ],
    as_json: Json = False,
) -> None:
    """Measure a run as the PAN-2012 organisers did."""
    from erisk_client.pan import measures

    _show(measures.evaluate(run, truth, problem), as_json)


@app.command()
def build(
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG...", help="Text, CSV, TSV or JSON Lines logs, or folders."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.xml", help="The collection to write.")],
    names: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Also write whose each id is.")
    ] = None,
    offenders: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Nicknames, one a line; their ids go in NAME-labels.txt."
        ),
    ] = None,
    silence: Annotated[
        int, typer.Option(min=0, max=10**9, metavar="MINUTES", help="Cut at any longer silence.")
    ] = 25,
    max_messages: Annotated[int, typer.Option(min=1, help="Drop longer conversations.")] = 150,
    day_first: DayFirst = None,
    quoted: Quoted = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Cut raw chat logs into conversations, replacing nicknames and e-mail addresses."""
    from erisk_client.formats.opening import Choices
    from erisk_client.pan.build import build

    choices = Choices(day_first=day_first, quoted=quoted)
    _show(build(logs, out, names, offenders, 60 * silence, max_messages, choices, force), as_json)


def _show(figures: dict[str, Any], as_json: bool) -> None:
    def spelt(value: Any) -> str:
        if isinstance(value, dict):
            shown = [key for key in value if key in _MEASURES] or value
            return ", ".join(f"{key} {spelt(value[key])}" for key in shown) or "0"
        if value is None:
            return "-"
        return f"{value:.4f}" if isinstance(value, float) else f"{value:,}"

    if as_json:
        print(json.dumps(figures, indent=2))
        return
    width = max(map(len, figures)) + 2
    for name, value in figures.items():
        print(f"{name if name in _MEASURES else name.replace('_', ' '):<{width}}{spelt(value)}")
