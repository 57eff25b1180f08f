"""A team's pipeline, given running term counts so that it need not read a history again."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import FeatureUnion, Pipeline

from erisk_client.model.arrays import Sparse, offsets

# A token pattern that is made of these can neither match a line break nor look past one.
_WITHIN_A_LINE = re.compile(r"(?:\(\?u\)|\(\?:|\((?!\?)|\\[bdwS.'-]|[\w'#@|+*?,\[\]{})-])+")


class NotCountableError(Exception):
    """The terms of a history are not just the sum of what each writing adds."""


class CountedPipeline:
    def __init__(self, pipeline: Any) -> None:
        self._vectorizers: list[_Vectorizer] = []
        self.width = 0
        self.on_counts = self._taking_counts(pipeline)
        """The same pipeline, which takes a row of counts in place of each text."""

    def added_terms(self, texts: Sequence[str], first_new: int) -> list[int]:
        """The column of each term that the new texts add to the history, as often as they do."""
        columns = []
        for vectorizer in self._vectorizers:
            columns += vectorizer.added_terms(texts, first_new)
        return columns

    def counts(self, terms: list[list[int]]) -> Sparse:
        """A row for each result of `added_terms`."""
        columns = np.array([column for own in terms for column in own], np.int32)
        entries = np.ones_like(columns), columns, offsets([len(own) for own in terms])
        counts = csr_matrix(entries, (len(terms), self.width))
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
            pipeline = copy.copy(step)
            pipeline.steps = [(name, self._taking_counts(first)), *rest]
            return pipeline
        if type(step) is FeatureUnion:
            union = copy.copy(step)
            branches = step.transformer_list
            union.transformer_list = [(name, self._taking_counts(each)) for name, each in branches]
            union.n_jobs = None
            return union
        if type(step) not in (CountVectorizer, TfidfVectorizer):
            raise NotCountableError(f"its text goes to a {type(step).__name__}")
        _check_countable(step)
        self._vectorizers.append(_Vectorizer(step, self.width))
        self.width += len(step.vocabulary_)
        return self._vectorizers[-1]


def _check_countable(vectorizer: Any) -> None:
    if vectorizer.preprocessor or vectorizer.tokenizer or callable(vectorizer.strip_accents):
        raise NotCountableError("its vectorizer calls a function of your own")
    if vectorizer.analyzer not in ("word", "char_wb"):
        raise NotCountableError("its analyzer is neither word nor char_wb")
    pattern = vectorizer.token_pattern
    if vectorizer.analyzer == "word" and (
        not _WITHIN_A_LINE.fullmatch(pattern) or re.match(pattern, "")
    ):
        raise NotCountableError("its token_pattern may reach from one writing into the next")


class _Vectorizer(BaseEstimator):  # type: ignore[misc]
    """Stands in for one of scikit-learn's. Its terms have the columns from `first_column` on."""

    def __init__(self, original: Any, first_column: int) -> None:
        self.original = original
        self.first_column = first_column
        self._analyse = original.build_analyzer()
        self._preprocess = original.build_preprocessor()
        self._tokenize = original.build_tokenizer() if original.analyzer == "word" else None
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
        assert self._tokenize is not None
        tokens = self._tokenize(self._preprocess(text))
        return [token for token in tokens if token not in self._stop_words]
