"""Commands that report on a campaign."""

import json
import re
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from erisk_client.cli.corpus import Force, Json
from erisk_client.cli.options import AllowCode, EnvFile
from erisk_client.errors import EriskError, InputError
from erisk_client.evaluation import PENALTY
from erisk_client.terminal import note

app = Typer()

Form = Annotated[
    Literal["table", "json", "csv", "markdown", "latex"],
    Option("--format", help="How to print the result.", case_sensitive=False),
]
# A list, so that a second --db is refused instead of silently replacing the first.
OneDb = Annotated[
    list[Path] | None, Option(metavar="FILE", help="The campaign's database. [env: ERISK_DB]")
]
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
Rounds = Annotated[
    str | None, Option(metavar="A-B", help="Only these rounds, ends included: 7, 0-99 or 100-.")
]
Penalty = Annotated[float, Option(metavar="P", help="The latency penalty's p.")]
SkipUnlabelled = Annotated[
    bool, Option("--skip-unlabelled", help="Leave out subjects who have no label.")
]
LABELS_OPTION = Option(
    metavar="FILE", help="A subject and 0 or 1 on each line, or a labelled corpus or folder."
)


def one_db(given: list[Path] | None, env_file: Path | None) -> Path:
    db = only_one(given, "--db", "; erisk compare measures several campaigns") if given else None
    if db and not env_file:
        return db  # Without loading the settings' libraries, which takes a tenth of a second.
    from erisk_client.campaign.settings import read_environment

    return Path(read_environment({"db": db}, env_file).require("db"))


def only_one(given: list[Path], option: str, advice: str = "") -> Path:
    if len(given) > 1:
        raise InputError(f"{option} is given {len(given)} times, but this takes one{advice}")
    return given[0]


def warn(remarks: list[str]) -> None:
    for remark in remarks:
        note(f"warning: {remark}")


def range_of(text: str | None) -> range | None:
    if text is None:
        return None
    if re.fullmatch(r"\d{1,9}", text.strip()):
        return range(int(text), int(text) + 1)
    if match := re.fullmatch(r"(\d{0,9})[-:](\d{0,9})", text.strip()):
        first, last = int(match[1] or 0), int(match[2] or 10**9)
        if first <= last:
            return range(first, last + 1)
    raise InputError(f"--rounds {text}: give a round or a rising range, such as 7, 0-99 or 100-")


@app.command()
def status(
    db: OneDb = None,
    as_json: Json = False,
    watch: Annotated[bool, Option("--watch", help="Follow it until it finishes.")] = False,
    interval: Annotated[
        float, Option(min=0.05, max=3600, metavar="SECONDS", help="How often --watch looks.")
    ] = 2,
    check: Annotated[
        bool, Option("--check", help="For health probes: exit with 1 if it has stopped or hangs.")
    ] = False,
    max_quiet: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How long a silence --check takes for a hang.")
    ] = 1800,
    env_file: EnvFile = None,
) -> None:
    """Show a campaign's state, round, alerts and pace."""
    from erisk_client.report import status as view

    if watch:
        if check:
            raise InputError("--watch and --check cannot be used together")
        view.watch(one_db(db, env_file), interval, as_json)
        return
    try:
        now = view.read_status(path := one_db(db, env_file))
    except EriskError as error:
        # Docker reserves every exit code of a probe but 0 and 1.
        raise (EriskError(str(error)) if check else error) from None
    trouble = view.trouble(now, max_quiet) if check else None
    if as_json:
        print(json.dumps(now, indent=2))
    elif not trouble:
        print(view.status_line(now) if check else view.status_text(now))
    if trouble:
        raise EriskError(f"{path}: {trouble}")


@app.command()
def timings(
    db: OneDb = None,
    by: Annotated[
        TimingTable | None,
        Option(help="Print this table alone. CSV holds one table: by default, stage."),
    ] = None,
    rounds: Rounds = None,
    form: Form = "table",
    as_json: Json = False,
    env_file: EnvFile = None,
) -> None:
    """Show where a campaign's time went, and on what hardware."""
    from erisk_client.report.timing_tables import timings_text
    from erisk_client.report.timings import account
    from erisk_client.store.snapshot import snapshot

    with snapshot(one_db(db, env_file)) as campaign:
        time = account(campaign, range_of(rounds))
    print(timings_text(time, "json" if as_json else form, by))


@app.command()
def evaluate(
    labels: Annotated[list[Path], LABELS_OPTION],
    db: OneDb = None,
    intervals: Annotated[
        bool, Option("--intervals", help="Show 95% intervals. JSON always has them.")
    ] = False,
    penalty: Penalty = PENALTY,
    skip_unlabelled: SkipUnlabelled = False,
    form: Form = "table",
    as_json: Json = False,
    env_file: EnvFile = None,
) -> None:
    """Measure each run's decisions and rankings as the lab does."""
    from erisk_client.evaluation.bootstrap import RESAMPLES
    from erisk_client.evaluation.campaign import read_measures
    from erisk_client.report.measures import measures_text, warnings_of

    form = "json" if as_json else form
    # The other forms need the intervals in any case: JSON holds them, and they decide what is bold.
    resamples = 0 if form in ("table", "csv") and not intervals else RESAMPLES
    path, file = one_db(db, env_file), only_one(labels, "--labels")
    measured = read_measures({"": path}, file, penalty, skip_unlabelled, resamples)
    warn(warnings_of(measured, form))
    print(measures_text(measured, form, intervals))


@app.command()
def compare(
    db: Annotated[
        list[Path],
        Option(metavar="FILE", help="A campaign; repeat it for more. Their runs are A0, A1, B0..."),
    ],
    labels: Annotated[list[Path], LABELS_OPTION],
    measure: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Compare on this, such as recall or ndcg10_at_100; repeat it for more."
            "  [default: f1, erde5, erde50, f_latency and ndcg100; all in CSV and JSON]",
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="RUN",
            help="Compare the others with this run, such as A0."
            "  [default: the best on each measure; every pair in CSV and JSON]",
        ),
    ] = None,
    penalty: Penalty = PENALTY,
    skip_unlabelled: SkipUnlabelled = False,
    form: Form = "table",
    as_json: Json = False,
) -> None:
    """Show which differences between runs are beyond noise."""
    from erisk_client.evaluation.campaign import lettered, read_measures
    from erisk_client.report.measures import comparison_text, warnings_of

    form = "json" if as_json else form
    measured = read_measures(lettered(db), only_one(labels, "--labels"), penalty, skip_unlabelled)
    text = comparison_text(measured, form, measure or [], against)
    warn(warnings_of(measured, form))
    print(text)


@app.command("export")
def export_answers(
    db: OneDb = None,
    run: Annotated[int | None, Option(metavar="N", help="Only this run.")] = None,
    rounds: Rounds = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write here instead of printing.")
    ] = None,
    force: Force = False,
    env_file: EnvFile = None,
) -> None:
    """Print every answer as CSV, with a row for each subject."""
    from erisk_client.files import save
    from erisk_client.report.export import doubts, export
    from erisk_client.report.output import check_free
    from erisk_client.store.snapshot import snapshot

    path, numbers = one_db(db, env_file), range_of(rounds)
    with snapshot(path) as campaign:
        warn(doubts(campaign))
        if out:
            check_free(out, path, force)
            save(out, export(campaign, run, numbers))
        else:
            sys.stdout.buffer.writelines(export(campaign, run, numbers, sys.stdout.isatty()))
            sys.stdout.buffer.flush()


@app.command()
def report(
    out: Annotated[
        Path, Option(metavar="FILE.html", help="The page. An earlier report is replaced.")
    ],
    db: OneDb = None,
    labels: Annotated[list[Path] | None, LABELS_OPTION] = None,
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Also save each figure in this folder.")
    ] = None,
    figure_format: Annotated[
        Literal["pdf", "png", "svg"], Option(help="Of the saved figures.", case_sensitive=False)
    ] = "pdf",
    narrow: Annotated[
        bool, Option("--narrow", help="Size the saved figures for one column of two.")
    ] = False,
    with_posts: Annotated[
        bool, Option("--with-posts", help="Quote a writing of each subject listed.")
    ] = False,
    penalty: Penalty = PENALTY,
    skip_unlabelled: SkipUnlabelled = False,
    force: Force = False,
    env_file: EnvFile = None,
) -> None:
    """Write a campaign's figures and tables to one offline HTML file."""
    from erisk_client.report.output import check_free
    from erisk_client.report.page import Report

    path, file = one_db(db, env_file), only_one(labels, "--labels") if labels else None
    check_free(out, path, force, "report")
    page = Report(path, file, penalty, skip_unlabelled, with_posts)
    warn(page.truth.remarks if page.truth else [])
    page.save(out, figures, figure_format, narrow, force)
    note(f"Wrote {out}" + (f", and its figures in {figures}" if figures else ""))


@app.command()
def explain(
    subject: Annotated[str, Argument(help="The subject's name.")],
    db: OneDb = None,
    run: Annotated[
        int | None, Option(metavar="N", help="The run.  [default: the first to alert]")
    ] = None,
    at: Annotated[
        int | None,
        Option("--round", metavar="N", help="The round.  [default: the alert's, or the latest]"),
    ] = None,
    top: Annotated[
        int, Option(min=1, metavar="N", help="How many writings, words and sentences to list.")
    ] = 8,
    out: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page with the words shaded instead.")
    ] = None,
    as_json: Json = False,
    models: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="The model folder.  [env: ERISK_MODELS; default: where it last was]"
        ),
    ] = None,
    allow_code: AllowCode = None,
    force: Force = False,
    env_file: EnvFile = None,
) -> None:
    """Show when and why a run alerted on a subject. This quotes the subject's posts."""
    from erisk_client.campaign.settings import read_environment
    from erisk_client.files import save
    from erisk_client.report import explain_views as views
    from erisk_client.report.explain import ask_models, read_why
    from erisk_client.report.output import check_free
    from erisk_client.store.snapshot import snapshot

    path = one_db(db, env_file)
    settings = read_environment({"models": models, "allow_code": allow_code}, env_file)
    if out:
        check_free(out, path, force, "explain")
    with snapshot(path) as campaign:
        why = read_why(campaign, subject, run, at)
    folder, trusted = settings.models or campaign.models, settings.allow_code
    ask_models(why, folder, trusted, named=models is not None)
    if out:
        save(out, [views.explanation_page(why, top)])
        note(f"Wrote {out}")
    if as_json:
        print(json.dumps(views.explanation_record(why), indent=2))
    elif not out:
        print(views.explanation_text(why, top))
