"""Commands that make models."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from erisk_client.cli.corpus import By, DayFirst, Labels, Quoted
from erisk_client.errors import InputError
from erisk_client.terminal import note, printable

app = typer.Typer()

AllowCode = Annotated[
    bool,
    Option("--allow-code", envvar="ERISK_ALLOW_CODE", help="Let the line-up run its own Python."),
]
Corpora = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[CORPUS]...", help="Files or release folders with labels. Several are combined."
    ),
]
PositiveShare = Annotated[
    float | None,
    Option(
        metavar="SHARE",
        help="The share of positives to tune for, such as 0.12. [default: that of the labels]",
    ),
]
Symptoms = Annotated[
    list[str] | None,
    Option(
        metavar="NAME|FILE",
        help="What to screen for, in place of the line-up's symptoms. Repeat it for several.",
    ),
]
Folds = Annotated[
    int | None,
    Option(min=2, max=20, metavar="N", help="Cross-validate every run, in N folds. [default: 5]"),
]
Validation = Annotated[
    float | None,
    Option(metavar="SHARE", help="Hold out this share once, such as 0.25, in place of folds."),
]


Format = Annotated[
    Literal["table", "markdown", "latex", "csv"],
    Option("--format", help="How to print the measures.", case_sensitive=False),
]


@app.command()
def demo(
    folder: Annotated[
        Path | None,
        Option("--dir", metavar="DIR", help="A new folder for its files. [default: erisk-demo]"),
    ] = None,
) -> None:
    """Train and run a whole campaign on synthetic data. Needs no data, token or download."""
    note("erisk demo: every subject and post here is synthetic. Loading the libraries...")
    from erisk_client.demo.campaign import demo_summary, fresh_folder, run_demo

    folder = fresh_folder(folder)
    run_demo(folder)
    db, labels = folder / "campaign.db", folder / "test-labels.txt"
    print(f"\n{demo_summary(folder)}\n")
    print("The data is synthetic, so these measures say nothing about real people.\n\nNext:")
    for command in (
        ["report", "--db", db, "--labels", labels, "--out", folder / "report.html"],
        ["explain", "synthetic1-0001", "--db", db, "--run", 0],
        ["train", folder / "train.jsonl", "--out", folder / "default-models"],
    ):
        print(f"  erisk {printable(shlex.join(map(str, command)))}")


@app.command()
def train(
    out: Annotated[Path, Option(metavar="DIR", help="The model folder to write.")],
    corpora: Corpora = None,
    labels: Labels = None,
    lineup: Annotated[
        str,
        Option(
            metavar="NAME|FILE",
            help="A TOML file, or default, quick, screening, zero-shot, unsl-2021-t1, "
            "unsl-2021-t2 or pan-early.",
        ),
    ] = "default",
    reuse: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep whatever is unchanged since this model folder was made."),
    ] = None,
    positive_share: PositiveShare = None,
    symptoms: Symptoms = None,
    folds: Folds = None,
    validation: Validation = None,
    form: Format = "table",
    by: By = None,
    day_first: DayFirst = None,
    quoted: Quoted = None,
    force: Annotated[bool, Option("--force", help="Replace the models that --out holds.")] = False,
    allow_code: AllowCode = False,
) -> None:
    """Make a line-up's model folder. It needs a labelled corpus only if something must learn."""
    from erisk_client.engine.failure import keeping_traceback
    from erisk_client.report.tables import render
    from erisk_client.report.tuning import training_table
    from erisk_client.training.train import train

    with keeping_traceback(Path(f"{out}-failure.txt")):
        models = train(
            corpora or None,
            out,
            labels=labels or (),
            lineup=lineup,
            reuse=reuse,
            positive_share=positive_share,
            symptoms=symptoms or (),
            folds=folds,
            validation=validation,
            allow_code=allow_code,
            overwrite=force,
            by=by,
            day_first=day_first,
            quoted=quoted,
        )
    print(render([training_table(models)], form))
    note(f"The models are in {out}. To try them: erisk replay CORPUS --models {out} --db FILE")


@app.command()
def tune(
    out: Annotated[Path, Option(metavar="FILE", help="The line-up to write, as TOML.")],
    corpora: Corpora = None,
    labels: Labels = None,
    lineup: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="A line-up whose scorers are the candidates. [default: search]",
        ),
    ] = None,
    db: Annotated[
        Path | None,
        Option(metavar="FILE", help="In place of a corpus: use this campaign's stored scores."),
    ] = None,
    models: Annotated[
        Path | None,
        Option(metavar="DIR", help="With --db: the campaign's model folder, if it has moved."),
    ] = None,
    aim: Annotated[
        list[str] | None,
        Option(
            metavar="MEASURE",
            help="f_latency, erde5, erde50 or f1. Repeat it to share the runs out. "
            "[default: f_latency]",
        ),
    ] = None,
    runs: Annotated[
        int | None,
        Option(min=1, max=5, help="How many runs to choose. [default: 5, or as many as --db has]"),
    ] = None,
    positive_share: PositiveShare = None,
    symptoms: Symptoms = None,
    folds: Folds = None,
    validation: Validation = None,
    form: Format = "table",
    jobs: Annotated[int, Option(min=0, help="Processes to use; 0 for one a core.")] = 0,
    scheduler: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run on this Dask cluster, which is sent the corpus."),
    ] = None,
    by: By = None,
    day_first: DayFirst = None,
    quoted: Quoted = None,
    force: Annotated[bool, Option("--force", help="Replace --out if it exists.")] = False,
    allow_code: AllowCode = False,
) -> None:
    """Choose scorers and policies, and write them as a line-up."""
    from erisk_client.engine.failure import keeping_traceback
    from erisk_client.files import check_output, save
    from erisk_client.lineup.models import Models
    from erisk_client.report.tables import render
    from erisk_client.report.tuning import tuning_tables
    from erisk_client.training.tuning import tune, tune_campaign

    check_output(out, force)
    shared: dict[str, Any] = {
        "aims": aim or (),
        "positive_share": positive_share,
        "jobs": jobs,
        "allow_code": allow_code,
    }
    if db:
        if corpora or lineup or symptoms or scheduler or folds or validation:
            raise InputError("--db takes no corpus, and no option of cross-validation")
        if not labels or len(labels) > 1:
            raise InputError("--db needs --labels, once: a campaign holds no labels")
        found = tune_campaign(db, labels[0], runs=runs, models=models, **shared)
        assert isinstance(found.lineup, Models)
        next_step = ["train", "--lineup", out, "--reuse", found.lineup.folder]
    elif corpora and not models:
        with keeping_traceback(Path(f"{out}-failure.txt")):
            found = tune(
                corpora,
                labels=labels or (),
                lineup=lineup or "search",
                runs=runs or 5,
                symptoms=symptoms or (),
                folds=folds,
                validation=validation,
                scheduler=scheduler,
                by=by,
                day_first=day_first,
                quoted=quoted,
                **shared,
            )
        next_step = ["train", "CORPUS", "--lineup", out]
    else:
        raise InputError("name a corpus, or a campaign with --db; --models goes with --db")
    save(out, [found.toml(out.parent).encode()])
    print(render(tuning_tables(found, joined=form == "csv"), form))
    command = shlex.join(map(str, [*next_step, "--out", "DIR"]))
    note(f"The line-up is in {out}. To train it: erisk {command}")
