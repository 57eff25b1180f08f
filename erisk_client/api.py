"""The public Python API. Paths, and the objects read from them, are taken alike."""

import warnings
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

from erisk_client.campaign import replay as replaying
from erisk_client.campaign.launch import Ending
from erisk_client.campaign.log import LogFormat
from erisk_client.contract import ContractError, check_lineup, check_policy, check_scorer
from erisk_client.corpus import read
from erisk_client.data.corpus import Corpus
from erisk_client.data.history import PackedHistory
from erisk_client.data.thread import Comment, Thread
from erisk_client.data.writing import Writing
from erisk_client.demo.synthetic import make_corpus
from erisk_client.engine.batch import Batch
from erisk_client.engine.examples import Examples
from erisk_client.engine.feature import Feature, Vectors
from erisk_client.engine.part import Origin, State
from erisk_client.engine.policy import Aim, Policy, Standing
from erisk_client.engine.scorer import Scorer
from erisk_client.engine.subject import Subject, SubjectScorer
from erisk_client.errors import EriskError, InputError, TryAgainError
from erisk_client.evaluation import campaign as measuring
from erisk_client.evaluation.comparison import read_comparison
from erisk_client.evaluation.decisions import PENALTY
from erisk_client.features.cleaning import clean
from erisk_client.formats import dates
from erisk_client.formats.threads import merged
from erisk_client.lineup.models import Models
from erisk_client.lineup.parsing import LineupLike, read_candidates, read_lineup
from erisk_client.training import retuning, tuning
from erisk_client.training import train as fitting
from erisk_client.training.tuning import Tuning

__all__ = [
    "Batch",
    "Comment",
    "ContractError",
    "Corpus",
    "EriskError",
    "Examples",
    "Feature",
    "Models",
    "Origin",
    "Policy",
    "Scorer",
    "Standing",
    "State",
    "Subject",
    "SubjectScorer",
    "Thread",
    "TryAgainError",
    "Tuning",
    "Vectors",
    "Writing",
    "check_lineup",
    "check_policy",
    "check_scorer",
    "clean",
    "compare",
    "evaluate",
    "read_corpus",
    "replay",
    "synthetic_corpus",
    "time_of",
    "train",
    "tune",
    "tune_campaign",
]

Paths = str | Path | Sequence[str | Path]
Labels = Mapping[str, int] | str | Path


def read_corpus(
    paths: Paths,
    labels: Paths = (),
    *,
    by: str | None = None,
    day_first: bool | None = None,
    quoted: bool | None = None,
) -> Corpus:
    """Read any supported files or release folders, and combine them.

    Args:
        paths: One path or several.
        labels: Files of labels, in place of those found with the corpus.
        by: What a subject is: a column's name or, in PAN's XML, "author" (the default) or
            "conversation".
        day_first: Whether 01/02/2024 is in February, if no other date in the file tells.
        quoted: Whether a table's quotes enclose cells, or are part of the text.

    Example:
        corpus = read_corpus("train.jsonl", "train-labels.txt")
        print(corpus.histories[corpus.subjects[0]][0].text)
    """
    return read.read_corpus(
        _paths(paths), _paths(labels), by=by, day_first=day_first, quoted=quoted
    )


def synthetic_corpus(subjects: int, rounds: int, seed: int = 0) -> Corpus:
    """An invented, labelled corpus, in which people chat about hobbies and some sleep badly.

    Args:
        subjects: How many there are. A quarter are positive.
        rounds: The most writings that one has. The first subject has that many.
        seed: Another gives other subjects.

    Example:
        models = train(synthetic_corpus(80, 20), "models", lineup="quick")
    """
    return make_corpus(subjects, rounds, seed)


def train(
    corpus: Corpus | Paths | None,
    out: str | Path,
    *,
    labels: Paths = (),
    lineup: LineupLike = "default",
    reuse: str | Path | None = None,
    positive_share: float | None = None,
    symptoms: Paths = (),
    allow_code: bool = False,
    overwrite: bool = False,
) -> Models:
    """Make a line-up's model folder, and read it back.

    Args:
        corpus: A labelled `Corpus` or its paths. None will do if nothing has to learn.
        out: The folder to write.
        labels: Files of labels, in place of those of the corpus.
        lineup: A built-in name, a TOML file, or its tables, in which a `kind` can be a class.
        reuse: An earlier model folder. Whatever is unchanged is taken from it.
        positive_share: The share of positives to tune policies for, if not that of the corpus.
        symptoms: What to screen for, in place of the line-up's: built-in names, or files.
        allow_code: Run the Python that the line-up names.
        overwrite: Replace the models that `out` holds.

    Example:
        models = train("train.jsonl", "models", lineup="quick")
    """
    parsed = read_lineup(lineup, allow_code)
    parsed.use_symptoms(_paths(symptoms))
    labelled = None if corpus is None else _labelled(corpus, labels)
    earlier = None if reuse is None else Path(reuse)
    return fitting.train(labelled, parsed, Path(out), overwrite, earlier, positive_share)


def tune(
    corpus: Corpus | Paths,
    *,
    labels: Paths = (),
    lineup: LineupLike = "search",
    aims: Sequence[Aim] = ("f_latency",),
    runs: int = 5,
    positive_share: float | None = None,
    symptoms: Paths = (),
    folds: int = 5,
    jobs: int = 1,
    scheduler: str | None = None,
    allow_code: bool = False,
) -> Tuning:
    """Cross-validate every scorer of a line-up, and find its best policy for each measure.

    Args:
        corpus, labels, positive_share, symptoms, allow_code: As for `train`.
        lineup: Its scorers are the candidates, and may `vary`. Its runs are not read.
        aims: The measures to tune for: "f_latency", "erde5", "erde50" or "f1".
        runs: How many runs to choose.
        folds: Of the cross-validation.
        jobs: Processes to use; 0 for one a core.
        scheduler: The address of a Dask cluster to run on, which is sent the corpus.

    Example:
        found = tune("train.jsonl", aims=["f_latency", "erde50"])
        Path("tuned.toml").write_text(found.toml("."))
    """
    wishes = tuning.Wishes.read(aims, runs, positive_share)
    candidates = read_candidates(lineup, allow_code)
    candidates.lineup.use_symptoms(_paths(symptoms))
    return tuning.tune(_labelled(corpus, labels), candidates, wishes, folds, jobs, scheduler)


def tune_campaign(
    db: str | Path,
    labels: Labels,
    *,
    aims: Sequence[Aim] = ("f_latency",),
    runs: int | None = None,
    positive_share: float | None = None,
    models: str | Path | None = None,
    allow_code: bool = False,
) -> Tuning:
    """Find the best policies for the scores that a campaign stored. No model is called.

    Args:
        db: The campaign's database.
        labels: A file of labels, or 1 or 0 for each subject's name.
        aims, positive_share, allow_code: As for `tune`.
        runs: How many runs to choose; by default as many as the campaign has.
        models: The campaign's model folder, if it has moved.

    Example:
        Path("tuned.toml").write_text(tune_campaign("try.db", "labels.txt").toml("."))
        train(None, "tuned", lineup="tuned.toml", reuse="models")
    """
    wishes = tuning.Wishes.read(aims, runs, positive_share)
    folder = None if models is None else Path(models)
    found, _ = retuning.tune_campaign(Path(db), _labels(labels), wishes, folder, allow_code)
    return found


def replay(
    corpus: Corpus | Paths,
    models: Models | str | Path,
    db: str | Path,
    *,
    max_rounds: int | None = None,
    allow_code: bool = False,
) -> Ending:
    """Start or resume a campaign over a corpus, with no server.

    Args:
        corpus: A `Corpus` or its paths. It needs no labels.
        models: `Models` or their folder.
        db: The campaign's database, which is made if it is not there.
        max_rounds: Pause after this many new rounds.
        allow_code: Run the Python that the model folder holds or names.

    Returns:
        Whether the campaign is `finished`, and how many `rounds` it has had in all.

    Example:
        finished, rounds = replay("test.jsonl", "models", "try.db")
    """
    corpus = _checked(corpus) if isinstance(corpus, Corpus) else read_corpus(corpus)
    models = models if isinstance(models, Models) else Models.load(models, allow_code=allow_code)
    return replaying.replay(
        corpus, models, Path(db), max_rounds=max_rounds, log_format=LogFormat.NONE
    )


def evaluate(
    db: str | Path, labels: Labels, *, penalty: float = PENALTY, skip_unlabelled: bool = False
) -> list[dict[str, Any]]:
    """The measures of each run, as `erisk evaluate --json` prints them.

    Args:
        db: A campaign's database. It may be running.
        labels: A file of labels, or 1 or 0 for each subject's name.
        penalty: How fast the measure of speed falls with the delay.
        skip_unlabelled: Leave out subjects who have no label, with a warning.

    Example:
        for run in evaluate("try.db", "test-labels.txt"):
            print(run["name"], run["f_latency"])
    """
    return measuring.evaluate(db, _labels(labels), penalty, skip_unlabelled)


def compare(
    dbs: Paths, labels: Labels, *, penalty: float = PENALTY, skip_unlabelled: bool = False
) -> dict[str, Any]:
    """The `runs` of several campaigns and their `differences`, as `erisk compare --json` prints.

    Args:
        dbs: The campaigns' databases. The first one's runs are A0, A1, …, the second's B0, ….
        labels, penalty, skip_unlabelled: As for `evaluate`.

    Example:
        found = compare(["sent.db", "ablation.db"], "test-labels.txt")
        print([row for row in found["differences"] if row["beyond_noise"]])
    """
    found = read_comparison(_paths(dbs), _labels(labels), "labels", penalty, skip_unlabelled)
    for remark in found.remarks:
        warnings.warn(remark, stacklevel=2)
    return found.record()


def time_of(writing: Writing) -> datetime | None:
    """When it was written, in UTC; None if its `date` gives no time of day, or cannot be read.

    Args:
        writing: Its `date` is spelt as in the source. One that names no zone is taken as UTC.

    Example:
        >>> time_of(Writing("ann", date="2024-01-02T03:04:05+01:00")).hour
        2
    """
    if not dates.has_time(writing.date):
        return None
    try:
        return datetime.fromtimestamp(dates.seconds_of(writing.date), UTC)
    except (ValueError, OverflowError, OSError):
        return None


def _paths(paths: Paths) -> list[Path]:
    if isinstance(paths, Mapping):
        raise InputError("expected paths, not a dict; use Corpus(histories, labels) for those")
    return [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))


def _labels(labels: Labels) -> Mapping[str, int]:
    if isinstance(labels, Mapping):
        return labels
    if not isinstance(labels, str | PathLike):
        raise InputError(f"labels must be one path or a dict, not a {type(labels).__name__}")
    return read.read_labels(Path(labels))


def _labelled(corpus: Corpus | Paths, labels: Paths) -> Corpus:
    if not isinstance(corpus, Corpus):
        return read.read_corpus(_paths(corpus), _paths(labels), labelled=True)
    known: dict[str, int] = {}
    for path in _paths(labels):
        known |= read.read_labels(path)
    return _checked(Corpus(corpus.histories, known or corpus.labels))


def _checked(corpus: Corpus) -> Corpus:
    """One built by hand, as from a data frame, can hold what no reader would let through."""
    histories = dict(corpus.histories)
    for subject, history in corpus.histories.items():
        if isinstance(history, PackedHistory):
            continue
        for number, writing in enumerate(history):
            if not _is_writing_of(subject, writing):
                raise InputError(
                    f"histories[{subject!r}][{number}]: expected a Writing of that subject, "
                    "whose subject, text, title and date are all str"
                )
        # Training must read a thread as the engine will.
        histories[subject] = [merged([each]) if each.thread else each for each in history]
    return Corpus(histories, corpus.labels)


def _is_writing_of(subject: str, writing: object) -> bool:
    if not isinstance(writing, Writing) or writing.subject != subject:
        return False
    fields = (writing.subject, writing.text, writing.title, writing.date)
    return all(isinstance(field, str) for field in fields)
