"""Training and tuning, as Python and the command line call them."""

from collections.abc import Sequence
from pathlib import Path

from erisk_client.corpus.read import (
    CorpusLike,
    Labels,
    Paths,
    as_corpus,
    as_labels,
    as_paths,
    read_corpus,
)
from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError
from erisk_client.lineup.folder import check_target
from erisk_client.lineup.models import Models
from erisk_client.lineup.parse import LineupLike, read_candidates, read_lineup
from erisk_client.model.policy import Aim
from erisk_client.training import train as fitting
from erisk_client.training import tuning
from erisk_client.training.folds import Splitting
from erisk_client.training.tuning import Tuning


def train(
    corpus: CorpusLike | None,
    out: str | Path,
    *,
    labels: Paths = (),
    lineup: LineupLike = "default",
    reuse: Models | str | Path | None = None,
    positive_share: float | None = None,
    symptoms: Paths = (),
    folds: int | None = None,
    validation: float | None = None,
    allow_code: bool = False,
    overwrite: bool = False,
    by: str | None = None,
    day_first: bool | None = None,
    quoted: bool | None = None,
) -> Models:
    """Make a line-up's model folder, and read it back.

    Args:
        corpus: A labelled `Corpus`, its paths, a DataFrame or a list of dicts. None will do if
            nothing has to learn.
        out: The folder to write.
        labels: Files of labels, in place of those of the corpus.
        lineup: A built-in name, a TOML file, or its tables, in which a `kind` can be a class.
        reuse: An earlier model folder. Whatever is unchanged is taken from it.
        positive_share: The share of positives to tune policies for, if not that of the corpus.
        symptoms: What to screen for, in place of the line-up's: built-in names, or files.
        folds: Cross-validate every run, in this many folds. By default 5, for runs that need it.
        validation: Hold out this share of the subjects once, in place of folds.
        allow_code: Run the Python that the line-up names.
        overwrite: Replace the models that `out` holds.
        by, day_first, quoted: As for `read_corpus`.

    Example:
        models = train("train.jsonl", "models", lineup="quick")
    """
    parsed = read_lineup(lineup, allow_code)
    parsed.use_symptoms(as_paths(symptoms))
    splitting = None if folds is None and validation is None else Splitting.read(folds, validation)
    check_target(Path(out), overwrite)
    fitting.check_share(positive_share)
    if corpus is None and labels:
        raise InputError("labels are given, but no corpus")
    labelled = None if corpus is None else _labelled(corpus, labels, by, day_first, quoted)
    earlier = _folder_of(reuse)
    return fitting.train(labelled, parsed, Path(out), overwrite, earlier, positive_share, splitting)


def tune(
    corpus: CorpusLike,
    *,
    labels: Paths = (),
    lineup: LineupLike = "search",
    aims: Sequence[Aim] = ("f_latency",),
    runs: int = 5,
    positive_share: float | None = None,
    symptoms: Paths = (),
    folds: int | None = None,
    validation: float | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    allow_code: bool = False,
    by: str | None = None,
    day_first: bool | None = None,
    quoted: bool | None = None,
) -> Tuning:
    """Cross-validate every scorer of a line-up, and find its best policy for each measure.

    Args:
        corpus, labels, positive_share, symptoms, folds, validation, allow_code: As for `train`.
        by, day_first, quoted: As for `read_corpus`.
        lineup: Its scorers are the candidates, and may `vary`. Of its runs, only policies
            that vary or are your own are read.
        aims: The measures to tune for: "f_latency", "erde5", "erde50" or "f1".
        runs: How many runs to choose.
        jobs: Processes to use; 0 for one a core.
        scheduler: The address of a Dask cluster to run on, which is sent the corpus.

    Example:
        found = tune("train.jsonl", aims=["f_latency", "erde50"])
        Path("tuned.toml").write_text(found.toml("."))
    """
    options = tuning.TuningOptions.read(aims, runs, positive_share)
    candidates = read_candidates(lineup, allow_code)
    candidates.lineup.use_symptoms(as_paths(symptoms))
    splitting = Splitting.read(folds, validation)
    labelled = _labelled(corpus, labels, by, day_first, quoted)
    return tuning.tune(labelled, candidates, options, splitting, jobs, scheduler)


def tune_campaign(
    db: str | Path,
    labels: Labels,
    *,
    aims: Sequence[Aim] = ("f_latency",),
    runs: int | None = None,
    positive_share: float | None = None,
    models: Models | str | Path | None = None,
    jobs: int = 1,
    allow_code: bool = False,
) -> Tuning:
    """Find the best policies for the scores that a campaign stored. No model is called.

    Args:
        db: The campaign's database.
        labels: A file of labels, or 1 or 0 for each subject's name.
        aims, positive_share, jobs, allow_code: As for `tune`.
        runs: How many runs to choose; by default as many as the campaign has.
        models: The campaign's model folder, if it has moved.

    Example:
        Path("tuned.toml").write_text(tune_campaign("try.db", "labels.txt").toml("."))
        train(None, "tuned", lineup="tuned.toml", reuse="models")
    """
    options = tuning.TuningOptions.read(aims, runs, positive_share)
    folder = _folder_of(models)
    return tuning.tune_campaign(Path(db), as_labels(labels), options, folder, allow_code, jobs)


def _labelled(
    corpus: CorpusLike, labels: Paths, by: str | None, day_first: bool | None, quoted: bool | None
) -> Corpus:
    if isinstance(corpus, Corpus):
        return as_corpus(corpus, labels)
    return read_corpus(corpus, labels, labelled=True, by=by, day_first=day_first, quoted=quoted)


def _folder_of(models: Models | str | Path | None) -> Path | None:
    if isinstance(models, Models):
        return models.folder
    return None if models is None else Path(models)
