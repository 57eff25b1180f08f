"""The options that these commands share, and what they stand for."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from erisk_client.errors import InputError
from erisk_client.terminal import note

if TYPE_CHECKING:
    from erisk_client.evaluation.truth import Truth
    from erisk_client.store.reading import Snapshot

Form = Annotated[
    Literal["table", "json", "csv", "markdown", "latex"],
    typer.Option("--format", help="How to print the result.", case_sensitive=False),
]
# A list, so that a second --db is refused instead of silently replacing the first.
OneDb = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="The campaign's database. [env: ERISK_DB]")
]
Rounds = Annotated[
    str | None,
    typer.Option(metavar="A-B", help="Only these rounds, ends included: 7, 0-99 or 100-."),
]
Penalty = Annotated[
    float | None,
    typer.Option(metavar="P", help="The latency penalty's p.  [default: the lab's, 0.0078]"),
]
SkipUnlabelled = Annotated[
    bool, typer.Option("--skip-unlabelled", help="Leave out subjects who have no label.")
]
LABELS_OPTION = typer.Option(
    metavar="FILE", help="A subject and 0 or 1 on each line, or a labelled corpus or folder."
)


def db_of(given: Path | None, env_file: Path | None) -> Path:
    if given and not env_file:
        return given  # Without loading the settings' libraries, which takes a tenth of a second.
    from erisk_client.campaign.environment import read_environment

    return Path(read_environment({"db": given}, env_file).require("db"))


def one_db(given: list[Path] | None, env_file: Path | None) -> Path:
    advice = "; erisk compare measures several campaigns"
    return db_of(only_one(given, "--db", advice) if given else None, env_file)


def only_one(given: list[Path], option: str, advice: str = "") -> Path:
    if len(given) > 1:
        raise InputError(
            f"{option} is given {len(given)} times, but this command takes one{advice}"
        )
    return given[0]


def truth_of(campaign: "Snapshot", labels: list[Path], skip_unlabelled: bool) -> "Truth":
    from erisk_client.corpus.read import read_labels
    from erisk_client.evaluation.truth import match_labels

    file = only_one(labels, "--labels")
    truth = match_labels(campaign, read_labels(file), str(file), skip_unlabelled)
    warn(truth.remarks)
    return truth


def warn(remarks: list[str]) -> None:
    for remark in remarks:
        note(f"warning: {remark}")


def penalty_of(given: float | None) -> float:
    from erisk_client.evaluation.decisions import PENALTY

    return PENALTY if given is None else given


def range_of(text: str | None) -> range | None:
    if text is None:
        return None
    if re.fullmatch(r"\d{1,9}", text.strip()):
        return range(int(text), int(text) + 1)
    if match := re.fullmatch(r"(\d{0,9})[-:](\d{0,9})", text.strip()):
        first, last = int(match[1] or 0), int(match[2] or 10**9)
        if first <= last:
            return range(first, last + 1)
    raise InputError(
        f"--rounds {text}: expected a round or a rising range, such as 7, 0-99 or 100-"
    )


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2))
