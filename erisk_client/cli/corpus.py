"""Commands that inspect and build corpora."""

import json
import statistics
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from erisk_client.errors import InputError
from erisk_client.terminal import note, printable, progress

if TYPE_CHECKING:
    from erisk_client.data.corpus import Corpus

app = typer.Typer(help="Inspect, convert, split and build corpora.", no_args_is_help=True)

Corpora = Annotated[
    list[Path],
    typer.Argument(
        metavar="CORPUS...",
        help="Release folders, campaign databases, or XML, JSON, JSON Lines, CSV, TSV or Parquet "
        "files. Several are combined.",
    ),
]
Labels = Annotated[
    list[Path] | None,
    typer.Option(
        "--labels",
        metavar="FILE",
        help="Labels, in place of those found with the corpus. Repeat it for several corpora.",
    ),
]
By = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="What a subject is: a column's name or, in PAN XML, author (the default) or "
        "conversation.",
    ),
]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="How to read 01/02/2024, if no date tells."),
]
Quoted = Annotated[
    bool | None,
    typer.Option(
        "--quoted/--unquoted", help="Whether a table's quotes enclose cells, or are text."
    ),
]
Out = Annotated[
    Path,
    typer.Option(
        metavar="FILE",
        help="A .jsonl, .csv or .tsv file, or those .gz. Labels go beside it, in NAME-labels.txt.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace files that exist.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def stats(
    corpora: Corpora,
    labels: Labels = None,
    by: By = None,
    day_first: DayFirst = None,
    quoted: Quoted = None,
    as_json: Json = False,
) -> None:
    """Count subjects, positives, writings and words."""
    from erisk_client.corpus.read import read_corpus
    from erisk_client.data.text import text_of

    corpus = read_corpus(corpora, labels or (), by=by, day_first=day_first, quoted=quoted)
    histories = corpus.without_threads().histories.values()
    words = []  # What white space separates in the text that scorers read, title included.
    for history in progress(histories, "Counting words"):
        words += [len(text_of(writing).split()) for writing in history]
    positives = sum(corpus.labels.values())
    counts = {
        "subjects": len(histories),
        "positives": positives,
        "negatives": len(corpus.labels) - positives,
        "unlabelled": len(histories) - len(corpus.labels),
        "writings": len(words),
    }
    spreads = {
        "writings_per_subject": _spread([len(history) for history in histories]),
        "words_per_writing": _spread(words),
    }
    if as_json:
        print(json.dumps({**counts, **spreads}, indent=2))
        return
    for name, count in counts.items():
        print(f"{name:<20}{count:,}")
    for name, spread in spreads.items():
        shown = "median {median:,g}, mean {mean:,.1f}, from {min:,} to {max:,}".format(**spread)
        print(f"{name.replace('_per_', ' a '):<20}{shown}")


@app.command()
def convert(
    corpora: Corpora,
    out: Out,
    labels: Labels = None,
    by: By = None,
    day_first: DayFirst = None,
    quoted: Quoted = None,
    force: Force = False,
) -> None:
    """Save corpora as one file, with its labels beside it."""
    from erisk_client.corpus.read import read_corpus
    from erisk_client.corpus.write import check_free

    check_free(out, force)
    corpus = read_corpus(corpora, labels or (), by=by, day_first=day_first, quoted=quoted)
    _save({out: corpus}, force)


@app.command()
def split(
    corpora: Corpora,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="The folder for train.jsonl.gz, test.jsonl.gz and labels."
        ),
    ],
    labels: Labels = None,
    test_share: Annotated[
        float, typer.Option(min=0, max=1, help="The share of each class that goes to the test.")
    ] = 0.5,
    seed: Annotated[int, typer.Option(help="The same seed gives the same split.")] = 0,
    by: By = None,
    day_first: DayFirst = None,
    quoted: Quoted = None,
    force: Force = False,
) -> None:
    """Divide by subject into training and test corpora, keeping the share of positives."""
    from erisk_client.corpus.read import read_corpus
    from erisk_client.corpus.write import check_free, split_corpus

    files = [out / "train.jsonl.gz", out / "test.jsonl.gz"]
    for file in files:
        check_free(file, force)
    corpus = read_corpus(
        corpora, labels or (), labelled=True, by=by, day_first=day_first, quoted=quoted
    )
    _save(dict(zip(files, split_corpus(corpus, test_share, seed), strict=True)), force)


@app.command("labels")
def print_labels(
    corpora: Corpora,
    labels: Labels = None,
    by: By = None,
    day_first: DayFirst = None,
    quoted: Quoted = None,
) -> None:
    """Print the labels under the names that a replay of these corpora uses."""
    from erisk_client.corpus.read import read_corpus
    from erisk_client.formats.labels import label_lines

    known = read_corpus(corpora, labels or (), by=by, day_first=day_first, quoted=quoted).labels
    if not known:
        raise InputError(f"{corpora[0]}: no labels were found; name their file with --labels")
    for line in label_lines(known).splitlines():
        print(printable(line))


@app.command()
def reddit(
    subreddit: Annotated[str, typer.Argument(help="The main subreddit: its writers are positive.")],
    out: Out,
    dump: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="A dump of submissions or comments, or a folder of them."
        ),
    ] = None,
    api: Annotated[
        bool,
        typer.Option(
            "--api",
            help="Fetch from Reddit, with REDDIT_CLIENT_ID, REDDIT_CLIENT_SECRET and "
            "REDDIT_USER_AGENT from the environment. The same command resumes.",
        ),
    ] = False,
    general: Annotated[
        str, typer.Option(help="The subreddits that controls come from, with commas between.")
    ] = "sports,jokes,gaming,politics,news,LifeProTips",
    main_submissions: Annotated[
        int, typer.Option(min=1, help="Newest, and top, submissions of the main subreddit to read.")
    ] = 1000,
    general_submissions: Annotated[
        int, typer.Option(min=1, help="Newest submissions of each general subreddit to read.")
    ] = 100,
    min_writings: Annotated[int, typer.Option(min=1, help="Writings that a subject needs.")] = 31,
    min_words: Annotated[
        float, typer.Option(min=0, help="Words a writing that a subject needs on average.")
    ] = 15,
    keep_main: Annotated[
        bool,
        typer.Option(
            "--keep-main", help="Keep main-subreddit writings, which give the label away."
        ),
    ] = False,
    skip_broken: Annotated[
        bool, typer.Option("--skip-broken", help="Count and pass over a dump's broken lines.")
    ] = False,
    api_url: Annotated[
        str | None, typer.Option(metavar="URL", help="In place of https://oauth.reddit.com.")
    ] = None,
    auth_url: Annotated[
        str | None, typer.Option(metavar="URL", help="In place of https://www.reddit.com.")
    ] = None,
    force: Force = False,
) -> None:
    """Build a labelled corpus from Reddit, for a task with no training data.

    Names become pseudonyms, salted with ERISK_REDDIT_SALT or else at random. Consent, ethics
    approval and Reddit's terms are yours to settle.
    """
    from erisk_client.cache import Cache
    from erisk_client.corpus.reddit import Dumps, Recipe, build_corpus, subreddit_name
    from erisk_client.corpus.reddit_api import Crawl, Session
    from erisk_client.corpus.write import check_free, labels_path
    from erisk_client.files import check_output

    if api == bool(dump):
        raise InputError("give either --dump or --api")
    main, others = subreddit_name(subreddit), tuple(map(subreddit_name, general.split(",")))
    recipe = Recipe(
        main, others, main_submissions, general_submissions, min_writings, min_words, keep_main
    )
    check_free(out, force)
    check_output(labels_path(out), force)
    if dump:
        _save({out: build_corpus(Dumps(dump, skip_broken), recipe)}, force)
    else:
        crawled = out.with_name(f"{out.name}.crawl")
        if crawled.exists():
            note(f"Resuming from {crawled}")
        pages = Cache(crawled)
        with closing(Session(api_url, auth_url)) as session:
            _save({out: build_corpus(Crawl(session, pages), recipe)}, force)
        pages.clear()  # They hold real names.
    note(f"To divide it in halves: erisk corpus split {out} --out DIR")


def _spread(counts: list[int]) -> dict[str, float]:
    median, mean = statistics.median(counts), statistics.fmean(counts)
    return {"median": median, "mean": mean, "min": min(counts), "max": max(counts)}


def _save(corpora: dict[Path, "Corpus"], force: bool) -> None:
    from erisk_client.corpus.write import labels_path, save

    save(corpora, force)
    for path, corpus in corpora.items():
        writings = sum(map(len, corpus.histories.values()))
        line = f"{path}: {len(corpus.histories):,} subjects, {writings:,} writings"
        if corpus.labels:
            line += f"; {sum(corpus.labels.values()):,} positive, in {labels_path(path)}"
        print(printable(line))
