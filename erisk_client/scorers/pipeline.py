"""A scikit-learn pipeline from text to probability, which a team has trained already."""

import hashlib
import io
import pickle
import re
import sys
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from erisk_client.errors import InputError
from erisk_client.features.pretrained import scratch_folder
from erisk_client.model.arrays import Floats, Sparse
from erisk_client.model.inputs import Batch
from erisk_client.model.part import BuiltIn, Count, Origin, State
from erisk_client.model.scorer import LOWEST_SCORE, Scorer
from erisk_client.scorers.estimators import is_installed_sklearn, read_skops
from erisk_client.scorers.labels import Label, positive_column
from erisk_client.scorers.posts import latest

if TYPE_CHECKING:
    from erisk_client.scorers.counted_pipeline import CountedPipeline


_SUBJECTS_AT_ONCE = 64  # Few enough that a signal is soon noticed.
_COUNTS_AT_ONCE = 256
_DATA, _PICKLE = "pipeline.skops", "pipeline.joblib"
_LIBRARIES = {"sklearn", "numpy", "scipy", "joblib", *sys.stdlib_module_names}
_OWN_CODE = "code of your own must be defined with def or class, in a module on PYTHONPATH"
_USE_A_FUNCTION = (
    'call it from a function of yours: kind = "predict.py:score", with `python` for the '
    "interpreter that can load it and `files` for its files"
)


class TrainedPipeline(BuiltIn, Scorer):
    """Gives the pipeline a subject's writings, a line apart.

    One with no `predict_proba`, such as a LinearSVC, scores by `decision_function`.
    """

    reads_history = True

    path: str
    positive: Label | None = None
    last: Count | None = None

    # Until the file has been read.
    gives_probabilities = True
    is_pickled = False
    source_digest = ""
    keeps_counts = False
    why_slow = ""
    """Why each round must read the whole histories again, if it must."""

    @property
    def probability(self) -> bool:
        return self.gives_probabilities

    @property
    def lowest(self) -> float:
        return 0.0 if self.probability else LOWEST_SCORE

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
        import joblib

        source = origin.locate(self.path)
        self._pipeline = read_pipeline(source, origin.allow_code)
        with source.open("rb") as file:
            self.source_digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._check_is_classifier()
        if not self.last:
            self._choose_how_to_read()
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

    def initial_state(self) -> Mapping[str, ArrayLike]:
        return {"counted": 0} if self.keeps_counts else {}

    def step(self, batch: Batch, state: State) -> Floats:
        if self.keeps_counts:
            return self._step_on_counts(batch, state)
        scores = np.empty(len(batch))
        for start in batch.progress(range(0, len(batch), _SUBJECTS_AT_ONCE), "batches"):
            rows = slice(start, start + _SUBJECTS_AT_ONCE)
            histories = batch.histories[rows]
            documents = ["\n".join(latest(history.texts, self.last)) for history in histories]
            scores[rows] = self._predict(self._pipeline, documents)
        return scores

    def _step_on_counts(self, batch: Batch, state: State) -> Floats:
        # After rounds in which `only_if` skipped a subject, more than one text is new.
        histories = zip(batch.histories, state["counted"].tolist(), strict=True)
        terms = [self._counted.added_terms(own.texts, counted) for own, counted in histories]
        batch.tally.add(batch.ids, self._counted.counts(terms))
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
            raise ValueError(
                f"{self.path} holds a {found}, which is no fitted classifier. {advice}"
            )
        self.column = positive_column(list(pipeline.classes_), self.positive)
        self.gives_probabilities = hasattr(pipeline, "predict_proba")
        if not self.gives_probabilities and not hasattr(pipeline, "decision_function"):
            raise ValueError(
                f"{self.path} gives no scores: it has neither predict_proba nor "
                f"decision_function; {_USE_A_FUNCTION}"
            )
        try:
            self._predict(pipeline, ["A first text.", "And a second one."])
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            raise ValueError(
                f"{self.path} cannot score a list of texts "
                f"({type(error).__name__}: {first_line}). {advice}"
            ) from error

    def _choose_how_to_read(self) -> None:
        from erisk_client.scorers.counted_pipeline import CountedPipeline, NotCountableError

        try:
            CountedPipeline(self._pipeline)
            self.keeps_counts = True
        except NotCountableError as reason:
            self.why_slow = str(reason)

    @cached_property
    def _counted(self) -> "CountedPipeline":
        from erisk_client.scorers.counted_pipeline import CountedPipeline

        return CountedPipeline(self._pipeline)

    def _predict(self, pipeline: Any, documents: list[str] | Sparse) -> Floats:
        if self.gives_probabilities:
            return np.asarray(pipeline.predict_proba(documents))[:, self.column]
        margins = np.asarray(pipeline.decision_function(documents))
        if margins.ndim == 2:
            return margins[:, self.column]
        return margins if self.column == 1 else -margins


def read_pipeline(path: Path, allow_code: bool) -> Any:
    import joblib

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
    from sklearn.exceptions import InconsistentVersionWarning

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InconsistentVersionWarning)
        try:
            yield
        finally:  # The version also explains most failures to load.
            for each in caught:
                saved = getattr(each.message, "original_sklearn_version", None)
                if saved and not is_installed_sklearn(saved):
                    raise InputError(f"{path}: {_of_another_version(saved)}")


def _of_another_version(saved: str) -> str:
    is_too_old = re.match(r"0\.|1\.[0-3]\b", saved)  # For the client to run under.
    remedy = "Fit it again here" if is_too_old else f"Run pip install scikit-learn=={saved}"
    return (
        f"was saved by scikit-learn {saved}, and may score wrongly under "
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
