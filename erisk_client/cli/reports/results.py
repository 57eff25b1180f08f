"""What the runs answered, and how good that was."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from erisk_client.cli.corpus import Force, Json
from erisk_client.cli.reports.options import (
    LABELS_OPTION,
    Form,
    OneDb,
    Penalty,
    Rounds,
    SkipUnlabelled,
    one_db,
    only_one,
    penalty_of,
    print_json,
    range_of,
    truth_of,
    warn,
)
from erisk_client.cli.settings import EnvFile

app = typer.Typer()


@app.command()
def evaluate(
    labels: Annotated[list[Path], LABELS_OPTION],
    db: OneDb = None,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Show 95% intervals. JSON always has them.")
    ] = False,
    penalty: Penalty = None,
    skip_unlabelled: SkipUnlabelled = False,
    form: Form = "table",
    as_json: Json = False,
    env_file: EnvFile = None,
) -> None:
    """Measure each run's decisions and rankings as the lab does."""
    from erisk_client.evaluation.bootstrap import RESAMPLES
    from erisk_client.evaluation.campaign import measure_campaign
    from erisk_client.report import measures
    from erisk_client.report.tables import BOLD_FORMS, render
    from erisk_client.store.reading import snapshot

    form = "json" if as_json else form
    bold = form in BOLD_FORMS
    resamples = RESAMPLES if intervals or bold or form == "json" else 0
    with snapshot(one_db(db, env_file)) as campaign:
        truth = truth_of(campaign, labels, skip_unlabelled)
        measured = measure_campaign(campaign, truth, penalty_of(penalty), resamples)
    if form in ("json", "csv"):
        warn(measures.caveats(measured))
    if form == "json":
        print_json(measured.records())
    elif form == "csv":
        print(render([measures.flat_table(measured, intervals)], form))
    else:
        print(render(measures.all_tables(measured, intervals, bold), form))


@app.command()
def compare(
    db: Annotated[
        list[Path],
        typer.Option(
            metavar="FILE", help="A campaign; repeat it for more. Their runs are A0, A1, B0..."
        ),
    ],
    labels: Annotated[list[Path], LABELS_OPTION],
    measure: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Compare on this, such as recall or ndcg10_at_100; repeat it for more."
            "  [default: f1, erde5, erde50, f_latency and ndcg100; all in CSV and JSON]",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="RUN",
            help="Compare the others with this run, such as A0."
            "  [default: the best on each measure; every pair in CSV and JSON]",
        ),
    ] = None,
    penalty: Penalty = None,
    skip_unlabelled: SkipUnlabelled = False,
    form: Form = "table",
    as_json: Json = False,
) -> None:
    """Put runs side by side, and show which differences are beyond noise."""
    from erisk_client.corpus.read import read_labels
    from erisk_client.evaluation.comparison import read_comparison
    from erisk_client.report import comparison as views
    from erisk_client.report.tables import BOLD_FORMS, render

    form, measures = "json" if as_json else form, measure or []
    file = only_one(labels, "--labels")
    found = read_comparison(db, read_labels(file), str(file), penalty_of(penalty), skip_unlabelled)
    views.check_choices(found, measures, against)
    warn(found.remarks)
    if form in ("json", "csv"):
        warn(views.all_caveats(found))
    if form == "json":
        print_json(found.record(measures, against))
    elif form == "csv":
        print(render([views.flat_differences(found.differences(measures, against))], form))
    else:
        print(render(views.all_tables(found, measures, against, form in BOLD_FORMS), form))


@app.command()
def export(
    db: OneDb = None,
    run: Annotated[int | None, typer.Option(metavar="N", help="Only this run.")] = None,
    rounds: Rounds = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here instead of printing.")
    ] = None,
    force: Force = False,
    env_file: EnvFile = None,
) -> None:
    """Print every answer as CSV: round, run, subject, decision and score."""
    from erisk_client.files import save
    from erisk_client.report.export import export as rows
    from erisk_client.report.output import check_free
    from erisk_client.store.incidents import incident_summary
    from erisk_client.store.reading import snapshot

    path = one_db(db, env_file)
    with snapshot(path) as campaign:
        kinds = [each.kind for each in campaign.incidents()]
        if doubts := incident_summary(kind for kind in kinds if kind in ("stale", "unsure", "gap")):
            warn([f"these are the answers as computed; at the lab, the campaign has {doubts}"])
        chunks = rows(campaign, run, range_of(rounds), to_terminal=not out and sys.stdout.isatty())
        if out:
            check_free(out, path, force)
            save(out, chunks)
        else:
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
