"""A scikit-learn pipeline from text to probability, which a team has trained already."""

import hashlib
import io
import pickle
import re
import sys
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any

import joblib
import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import FeatureUnion, Pipeline

from erisk_client.errors import InputError
from erisk_client.features.pretrained import scratch_folder
from erisk_client.model.arrays import Floats, Sparse
from erisk_client.model.inputs import Batch
from erisk_client.model.part import InitialState, Origin, State
from erisk_client.scorers.estimators import is_installed_sklearn, read_skops
from erisk_client.scorers.imported import Imported, score_histories

_SUBJECTS_AT_ONCE = 64  # Few enough that a signal is soon noticed.
_COUNTS_AT_ONCE = 256
_DATA, _PICKLE = "pipeline.skops", "pipeline.joblib"
_LIBRARIES = {"sklearn", "numpy", "scipy", "joblib", *sys.stdlib_module_names}
_OWN_CODE = "code of your own must be defined with def or class, in a module on PYTHONPATH"
# A token pattern that is made of these can neither match a line break nor look past one.
_WITHIN_A_LINE = re.compile(r"(?:\(\?u\)|\(\?:|\((?!\?)|\\[bdwS.'-]|[\w'#@|+*?,\[\]{})-])+")
_USE_A_FUNCTION = (
    'call it from a function of yours: kind = "predict.py:score", with `python` for the '
    "interpreter that can load it and `files` for its files"
)


class TrainedPipeline(Imported):
    """Gives the pipeline a subject's writings, a line apart.

    One with no `predict_proba`, such as a LinearSVC, scores by `decision_function`.
    """

    path: str

    # Until the file has been read.
    gives_probabilities = True
    is_pickled = False
    keeps_counts = False
    why_slow = ""
    """Why each round must read the whole histories again, if it must."""

    @property
    def probability(self) -> bool:
        return self.gives_probabilities

    @property
    def runs_code(self) -> bool:
        return self.is_pickled

    def code_modules(self) -> list[str]:
        """Those whose code the stored pickle names, but for Python's and scikit-learn's own."""
        return self.named_modules if self.is_pickled else []

    def remarks(self) -> list[str]:
        remarks = []
        if self.is_pickled:
            remarks.append("cannot be stored as plain data, so every command needs --allow-code")
        if self.why_slow:
            remarks.append(
                f"will read whole histories in every round, since {self.why_slow}."
                " Late rounds can take minutes; `last = 100` reads only the latest writings"
            )
        return remarks

    def import_model(self, origin: Origin) -> None:
        source = origin.locate(self.path)
        self._pipeline = read_pipeline(source, origin.allow_code)
        with source.open("rb") as file:
            self.source_digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._check_is_classifier()
        if not self.last:
            try:
                _CountedPipeline(self._pipeline)
                self.keeps_counts = True
            except _NotCountableError as reason:
                self.why_slow = str(reason)
        self.folder = scratch_folder()
        self.is_pickled = not save_as_data(self._pipeline, self.folder / _DATA)
        if self.is_pickled:
            try:
                joblib.dump(self._pipeline, self.folder / _PICKLE)
            except pickle.PicklingError as error:
                raise ValueError(f"{self.path} cannot be stored ({error}); {_OWN_CODE}") from error
            self.named_modules: list[str] = modules_named_by(self._pipeline)

    def check_ready(self) -> None:
        if not hasattr(self, "_pipeline"):
            file = self.folder / (_PICKLE if self.is_pickled else _DATA)
            self._pipeline = read_pipeline(file, allow_code=self.is_pickled)

    def initial_state(self) -> InitialState:
        return {"counted": 0} if self.keeps_counts else {}

    def step(self, batch: Batch, state: State) -> Floats:
        if not self.keeps_counts:
            predict = partial(self._predict, self._pipeline)
            return score_histories(predict, batch, self.last, _SUBJECTS_AT_ONCE)
        # After rounds in which `only_if` skipped a subject, more than one text is new.
        histories = zip(batch.histories, state["counted"].tolist(), strict=True)
        added = self._counted.added_counts([(own.texts, counted) for own, counted in histories])
        batch.tally.add(batch.ids, added)
        state["counted"] = batch.read
        scores = np.empty(len(batch))
        for start in batch.progress(range(0, len(batch), _COUNTS_AT_ONCE), "batches"):
            rows = slice(start, start + _COUNTS_AT_ONCE)
            counts = batch.tally.rows(batch.ids[rows], self._counted.width)
            scores[rows] = self._predict(self._counted.on_counts, counts)
        return scores

    def _check_is_classifier(self) -> None:
        pipeline = self._pipeline
        advice = f"Save a vectorizer and a classifier as one Pipeline, or {_USE_A_FUNCTION}"
        if not hasattr(pipeline, "classes_"):
            found = type(pipeline[-1] if hasattr(pipeline, "steps") else pipeline).__name__
            raise ValueError(f"{self.path} holds a {found}, and no fitted classifier. {advice}")
        self.column = self.positive_column(list(pipeline.classes_))
        self.gives_probabilities = hasattr(pipeline, "predict_proba")
        try:
            self._predict(pipeline, ["A first text.", "And a second one."])
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise ValueError(
                f"{self.path} gives no scores for texts ({cause}). {advice}"
            ) from error

    @cached_property
    def _counted(self) -> "_CountedPipeline":
        return _CountedPipeline(self._pipeline)

    def _predict(self, pipeline: Any, documents: list[str] | Sparse) -> Floats:
        if self.gives_probabilities:
            return np.asarray(pipeline.predict_proba(documents))[:, self.column]
        margins = np.asarray(pipeline.decision_function(documents))
        if margins.ndim == 2:
            return margins[:, self.column]
        return margins if self.column == 1 else -margins


def read_pipeline(path: Path, allow_code: bool) -> Any:
    if not path.is_file():
        raise ValueError(f"{path}: no such file")
    is_skops = path.suffix.lower() == ".skops"
    if not is_skops and not allow_code:
        raise ValueError(
            f"{path} is taken for a pickle, and reading one can run code; "
            "pass --allow-code, or save the pipeline as a .skops file"
        )
    try:
        with _same_version(path):
            return read_skops(path, allow_code) if is_skops else joblib.load(path)
    except InputError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        cause = cause.partition("\n")[0].rstrip(":.")
        if isinstance(error, ModuleNotFoundError | AttributeError):
            cause += f"; {_OWN_CODE}"
        if not is_skops:
            cause += f". Or {_USE_A_FUNCTION}"
        raise InputError(f"{path}: cannot be read: {cause}") from error


@contextmanager
def _same_version(path: Path) -> Iterator[None]:
    """Under another scikit-learn, a pipeline can load and then score wrongly, without its idf."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            yield
        finally:  # The version also explains most failures to load.
            for each in caught:
                saved = getattr(each.message, "original_sklearn_version", None)
                if saved and not is_installed_sklearn(saved):
                    remedy = f"Run pip install scikit-learn=={saved}"
                    if re.match(r"0\.|1\.[0-3]\b", saved):  # Too old for the client to run under.
                        remedy = "Fit it again here"
                    raise InputError(
                        f"{path}: was saved by scikit-learn {saved}, and may score wrongly under "
                        f"{version('scikit-learn')}. {remedy}, or {_USE_A_FUNCTION}"
                    )


def modules_named_by(pipeline: Any) -> list[str]:
    """A pickle holds only the names of functions and classes, so their code can change under it."""
    modules: set[str] = set()

    class Noting(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType | BuiltinFunctionType) and value.__module__:
                modules.add(value.__module__)
            return NotImplemented

    Noting(io.BytesIO()).dump(pipeline)
    return sorted(name for name in modules if name.partition(".")[0] not in _LIBRARIES)


def save_as_data(pipeline: Any, path: Path) -> bool:
    """Whether it could be saved so that reading it runs no code."""
    import skops.io

    # skops gives each NumPy integer a file of its own, and would take minutes over a vocabulary.
    steps = pipeline.get_params().values() if hasattr(pipeline, "get_params") else []
    for step in steps:
        if isinstance(vocabulary := getattr(step, "vocabulary_", None), dict):
            vocabulary.update({term: int(column) for term, column in vocabulary.items()})
    try:
        skops.io.dump(pipeline, path, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
        read_skops(path, allow_code=False)
    except Exception:
        path.unlink(missing_ok=True)
        return False
    return True


class _NotCountableError(Exception):
    """The terms of a history are not just the sum of what each writing adds."""


class _CountedPipeline:
    """A pipeline that is given running term counts, so that it need not read a history again."""

    def __init__(self, pipeline: Any) -> None:
        self._vectorizers: list[_Vectorizer] = []
        self.width = 0
        self.on_counts = self._taking_counts(pipeline)
        """The same pipeline, which takes a row of counts in place of each text."""

    def added_counts(self, histories: list[tuple[Sequence[str], int]]) -> Sparse:
        """A row for each history, given as its texts and the first new one: what those add."""
        columns, starts = [], [0]
        for texts, first_new in histories:
            for vectorizer in self._vectorizers:
                columns += vectorizer.added_terms(texts, first_new)
            starts.append(len(columns))
        ones = np.ones(len(columns), np.int32)
        counts = csr_matrix(
            (ones, np.array(columns, np.int32), starts), (len(histories), self.width)
        )
        counts.sum_duplicates()
        return counts

    def _taking_counts(self, step: Any) -> Any:
        if isinstance(step, str) and step == "drop":
            return step
        # By exact types, since a subclass may read text in a way of its own.
        if type(step) in (GridSearchCV, RandomizedSearchCV):
            return self._taking_counts(step.best_estimator_)
        if type(step) is Pipeline:
            (name, first), *rest = step.steps
            return Pipeline([(name, self._taking_counts(first)), *rest])
        if type(step) is FeatureUnion:
            branches = [(name, self._taking_counts(each)) for name, each in step.transformer_list]
            return FeatureUnion(branches, transformer_weights=step.transformer_weights)
        if type(step) not in (CountVectorizer, TfidfVectorizer):
            raise _NotCountableError(f"its text goes to a {type(step).__name__}")
        _check_countable(step)
        self._vectorizers.append(_Vectorizer(step, self.width))
        self.width += len(step.vocabulary_)
        return self._vectorizers[-1]


def _check_countable(vectorizer: Any) -> None:
    if vectorizer.preprocessor or vectorizer.tokenizer or callable(vectorizer.strip_accents):
        raise _NotCountableError("its vectorizer calls a function of your own")
    if vectorizer.analyzer not in ("word", "char_wb"):
        raise _NotCountableError("its analyzer is neither word nor char_wb")
    pattern = vectorizer.token_pattern
    if vectorizer.analyzer == "word" and (
        not _WITHIN_A_LINE.fullmatch(pattern) or re.match(pattern, "")
    ):
        raise _NotCountableError("its token_pattern may reach from one writing into the next")


class _Vectorizer(BaseEstimator):  # type: ignore[misc]
    """Stands in for one of scikit-learn's. Its terms have the columns from `first_column` on."""

    def __init__(self, original: Any, first_column: int) -> None:
        self.original = original
        self.first_column = first_column
        self._analyse = original.build_analyzer()
        self._preprocess = original.build_preprocessor()
        self._tokenize = original.build_tokenizer() if original.analyzer == "word" else str.split
        self._stop_words = original.get_stop_words() or ()

    def added_terms(self, texts: Sequence[str], first_new: int) -> list[int]:
        new = "\n".join(filter(None, texts[first_new:]))
        if self.original.analyzer == "word" and self.original.ngram_range[1] > 1:
            terms = self._ngrams_ending_in(new, texts, first_new)
        else:
            terms = self._analyse(new)
        columns = map(self.original.vocabulary_.get, terms)
        return [self.first_column + column for column in columns if column is not None]

    def transform(self, counts: Sparse) -> Sparse:
        columns = slice(self.first_column, self.first_column + len(self.original.vocabulary_))
        own = counts[:, columns].astype(self.original.dtype)
        if self.original.binary:
            own.data.fill(1)
        if isinstance(self.original, TfidfVectorizer):
            return self.original._tfidf.transform(own, copy=False)
        return own

    def fit(self, *_: Any) -> "_Vectorizer":
        """scikit-learn knows an estimator by this."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _ngrams_ending_in(self, new: str, texts: Sequence[str], first_new: int) -> list[str]:
        """An n-gram can start in an earlier writing."""
        shortest, longest = self.original.ngram_range
        own = self._tokens(new)
        before: list[str] = []
        while own and first_new > 0 and len(before) < longest - 1:
            first_new -= 1
            before = self._tokens(texts[first_new]) + before
        tokens = before + own
        ngrams = []
        for size in range(shortest, longest + 1):
            for start in range(max(len(before) - size + 1, 0), len(tokens) - size + 1):
                ngrams.append(" ".join(tokens[start : start + size]))
        return ngrams

    def _tokens(self, text: str) -> list[str]:
        tokens = self._tokenize(self._preprocess(text))
        return [token for token in tokens if token not in self._stop_words]
