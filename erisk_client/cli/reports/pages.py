"""A campaign's report, and the reasons for one subject's alert."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from erisk_client.cli.corpus import Force, Json
from erisk_client.cli.reports.options import (
    LABELS_OPTION,
    OneDb,
    Penalty,
    SkipUnlabelled,
    one_db,
    penalty_of,
    print_json,
    truth_of,
)
from erisk_client.cli.settings import AllowCode, EnvFile
from erisk_client.terminal import note

app = typer.Typer()


@app.command()
def report(
    out: Annotated[
        Path, typer.Option(metavar="FILE.html", help="The page. An earlier report is replaced.")
    ],
    db: OneDb = None,
    labels: Annotated[list[Path] | None, LABELS_OPTION] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save each figure in this folder.")
    ] = None,
    figure_format: Annotated[
        Literal["pdf", "png", "svg"],
        typer.Option(help="Of the saved figures.", case_sensitive=False),
    ] = "pdf",
    narrow: Annotated[
        bool, typer.Option("--narrow", help="Size the saved figures for one column of two.")
    ] = False,
    with_posts: Annotated[
        bool, typer.Option("--with-posts", help="Quote a writing of each subject listed.")
    ] = False,
    penalty: Penalty = None,
    skip_unlabelled: SkipUnlabelled = False,
    force: Force = False,
    env_file: EnvFile = None,
) -> None:
    """Write a campaign's figures and tables to one HTML file that works offline."""
    from erisk_client.files import save
    from erisk_client.report.html import mark
    from erisk_client.report.output import check_free
    from erisk_client.report.page import Report
    from erisk_client.store.claim import is_running
    from erisk_client.store.reading import snapshot

    path = one_db(db, env_file)
    check_free(out, path, force, mark("report"))
    was_running = is_running(path)
    with snapshot(path) as campaign:
        truth = truth_of(campaign, labels, skip_unlabelled) if labels else None
        page = Report(campaign, truth, penalty_of(penalty), was_running, with_posts)
    plots = {}
    if figures:
        figures.mkdir(parents=True, exist_ok=True)
        plots = {figures / f"{plot.name}.{figure_format}": plot for plot in page.plots}
    for file in plots:
        check_free(file, path, force)
    save(out, [page.html()])
    for file, plot in plots.items():
        save(file, [plot.render(figure_format, narrow)])
    note(f"Wrote {out}" + (f", and its figures in {figures}" if plots else ""))


@app.command()
def explain(
    subject: Annotated[str, typer.Argument(help="The subject's name.")],
    db: OneDb = None,
    run: Annotated[
        int | None, typer.Option(metavar="N", help="The run.  [default: the first to alert]")
    ] = None,
    at: Annotated[
        int | None,
        typer.Option(
            "--round", metavar="N", help="The round.  [default: the alert's, or the latest]"
        ),
    ] = None,
    top: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="How many writings, words and sentences to list."),
    ] = 8,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write a page with the words shaded instead."),
    ] = None,
    as_json: Json = False,
    models: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The model folder.  [env: ERISK_MODELS; default: where it last was]"
        ),
    ] = None,
    allow_code: AllowCode = None,
    force: Force = False,
    env_file: EnvFile = None,
) -> None:
    """Show when and why a run alerted on a subject. This quotes the subject's posts."""
    from erisk_client.campaign.environment import read_environment
    from erisk_client.files import save
    from erisk_client.report import explain_views as views
    from erisk_client.report.explain import ask_models, read_why
    from erisk_client.report.html import mark
    from erisk_client.report.output import check_free
    from erisk_client.store.reading import snapshot

    path = one_db(db, env_file)
    settings = read_environment({"models": models, "allow_code": allow_code}, env_file)
    if out:
        check_free(out, path, force, mark("explain"))
    with snapshot(path) as campaign:
        why = read_why(campaign, subject, run, at)
    folder, trusted = settings.models or campaign.models, settings.allow_code
    ask_models(why, folder, trusted, named=models is not None)
    if out:
        save(out, [views.explanation_page(why, top)])
        note(f"Wrote {out}")
    if as_json:
        print_json(views.explanation_record(why))
    elif not out:
        print(views.explanation_text(why, top))
