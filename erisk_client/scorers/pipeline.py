"""A scikit-learn pipeline from text to probability, which a team has trained already."""

import hashlib
import pickle
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from erisk_client.engine.arrays import Floats, Sparse
from erisk_client.engine.batch import Batch
from erisk_client.engine.part import Count, Origin, State
from erisk_client.engine.scorer import Scorer
from erisk_client.engine.support import LOWEST_SCORE
from erisk_client.features.pretrained import scratch_folder
from erisk_client.scorers.labels import Label, positive_column
from erisk_client.scorers.pipeline_files import (
    OWN_CODE,
    modules_named_by,
    read_pipeline,
    save_as_data,
)
from erisk_client.scorers.posts import latest

if TYPE_CHECKING:
    from erisk_client.scorers.counted_pipeline import CountedPipeline

_SUBJECTS_AT_ONCE = 64  # Few enough that a signal is soon noticed.
_COUNTS_AT_ONCE = 256
_DATA, _PICKLE = "pipeline.skops", "pipeline.joblib"


class TrainedPipeline(Scorer):
    """Gives the pipeline a subject's writings, a line apart.

    One with no `predict_proba`, such as a LinearSVC, scores by `decision_function`.
    """

    reads_history: ClassVar[bool] = True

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

    @property
    def modules(self) -> list[str]:
        """Those whose code the stored pickle names, but for Python's and scikit-learn's own."""
        return self.named_modules if self.is_pickled else []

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
                raise ValueError(f"{self.path} cannot be stored ({error}); {OWN_CODE}") from error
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
        pipeline, advice = self._pipeline, "save the vectorizer and the classifier as one Pipeline"
        if not hasattr(pipeline, "classes_"):
            found = type(pipeline).__name__
            raise ValueError(
                f"{self.path} holds a {found}, which is no fitted classifier; {advice}"
            )
        self.column = positive_column(list(pipeline.classes_), self.positive)
        self.gives_probabilities = hasattr(pipeline, "predict_proba")
        if not self.gives_probabilities and not hasattr(pipeline, "decision_function"):
            raise ValueError(
                f"{self.path} gives no scores: it has neither predict_proba nor decision_function"
            )
        try:
            self._predict(pipeline, ["A first text.", "And a second one."])
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            raise ValueError(
                f"{self.path} cannot score a list of texts; {advice} "
                f"({type(error).__name__}: {first_line})"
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
