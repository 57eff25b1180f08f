"""SS3 (Burdisso et al. 2019): pyss3 learns what words are worth, and we score by look-up."""

import math
import shutil
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from scipy.special import expit

from erisk_client.features.cleaning import ReadsWords, Words
from erisk_client.features.pretrained import scratch_folder
from erisk_client.model.arrays import Floats, Ints
from erisk_client.model.inputs import Batch, Examples, Texts
from erisk_client.model.part import BuiltIn, InitialState, Origin, Positive, State
from erisk_client.model.scorer import Explanation, Link, Scorer
from erisk_client.scorers.imported import Imported

_CLASSES = ("negative", "positive")
_TEXTS_AT_ONCE = 10_000
_FILE = Path("ss3_models", "model.ss3m")  # Where pyss3 looks, under the folder that it is given.
_Weight = Annotated[float, Meta(ge=0)]


class _SumsOfValues(BuiltIn, Scorer):
    """Every score is link((positive - negative) · scale + base), of the two classes' sums."""

    normalise: Literal["none", "words", "softmax", "share"] = "none"

    @property
    def probability(self) -> bool:
        return self.normalise in ("softmax", "share")

    def _scores(self, negative: Floats, positive: Floats, words: Ints, writings: Ints) -> Floats:
        scale, base, link = self._form(negative + positive, words, writings)
        total = (positive - negative) * scale + base
        return np.asarray(expit(total) if link == "logistic" else total)

    def _form(self, both: Any, words: Any, writings: Any) -> tuple[Any, float, Link]:
        """The scale, the base and the link. `both` is the sum of the two sums."""
        match self.normalise:
            case "none":
                return 1.0, 0.0, "identity"
            case "words":
                return 1 / np.maximum(words, 1), 0.0, "identity"
            case "softmax":
                return 1 / np.maximum(writings, 1), 0.0, "logistic"
            case "share":
                return 0.5 / np.where(both > 0, both, 1), 0.5, "identity"


class Ss3(ReadsWords, _SumsOfValues):
    smoothness: Positive = 0.45
    significance: Positive = 0.5
    sanction: _Weight = 1.0
    alpha: _Weight = 0.0
    ngrams: Annotated[int, Meta(ge=1, le=5)] = 1

    def __post_init__(self) -> None:
        if self.symbols:
            raise ValueError("SS3 reads words only, so it does not take symbols")

    def fit(self, data: Examples) -> None:
        self.adopt(self.train_pyss3(data))

    def train_pyss3(self, data: Examples) -> Any:
        import pyss3

        pyss3.set_verbosity(0)
        model = pyss3.SS3(self.smoothness, self.significance, self.sanction, self.alpha)
        # Its own pattern splits a word at a combining mark; ours are clean and a space apart.
        model.__word_regex__ = r"[^\s.]+"
        words, positive = self.words(data), np.repeat(data.labels, data.lengths)
        for label, name in enumerate(_CLASSES):
            own = np.flatnonzero(positive == label)
            for start in data.progress(range(0, len(own), _TEXTS_AT_ONCE), f"{name} writings"):
                texts = words[own[start : start + _TEXTS_AT_ONCE]]
                if self.ngrams == 1:
                    _learn_words(model, name, texts)
                else:
                    # A full stop keeps n-grams from spanning two writings.
                    text = " . ".join(map(" ".join, texts))
                    model.learn(f"{text} .", name, n_grams=self.ngrams, prep=False, update=False)
        model.__prune_tries__()
        model.update_values(force=True)
        return model

    def adopt(self, model: Any) -> None:
        """Compile pyss3's tries into a table: a term's `cv` in each class, NaN where unseen."""
        table: dict[str, list[float]] = {}
        for label, name in enumerate(_CLASSES):
            _, trie = model.__categories__[model.get_category_index(name)]
            for term, value in _walk(model, trie):
                table.setdefault(term, [np.nan, np.nan])[label] = value
        self.terms = list(table)
        self.values: Floats = np.array(list(table.values())).reshape(-1, 2)

    def initial_state(self) -> InitialState:
        return {"sums": np.zeros(2), "words": 0}

    def step(self, batch: Batch, state: State) -> Floats:
        words = self.words(batch)
        lengths = np.diff(words.starts)
        owners = np.repeat(np.arange(len(batch)), lengths)
        for label, values in enumerate(self._worth(words).T):
            state["sums"][:, label] += np.bincount(owners, values, len(batch))
        state["words"] += lengths
        negative, positive = state["sums"].T
        return self._scores(negative, positive, state["words"], batch.read)

    def explain(self, history: Texts) -> Explanation:
        words = self.words(history)
        worth = self._worth(words)
        scale, base, link = self._form(worth.sum(), len(words.ids), len(words))
        return Explanation.of(words, (worth[:, 1] - worth[:, 0]) * scale, base, link)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {term: row for row, term in enumerate(self.terms)}

    @cached_property
    def _counted(self) -> Floats:
        """The values that count, and a last row of zeros for unknown words."""
        return np.vstack([np.where(self.values > self.alpha, self.values, 0), [0, 0]])

    def _worth(self, words: Words) -> Floats:
        """Every word's value in each class. An n-gram's value is shared among its words."""
        rows = words.lookup(self._rows)
        worth: Floats = self._counted[rows]
        if self.ngrams > 1:
            spelt = [words.distinct[i] for i in words.ids.tolist()]
            for at, end in pairwise(words.starts.tolist()):
                while at < end:
                    length, row = self._match(spelt[at : min(at + self.ngrams, end)])
                    if length > 1:
                        worth[at : at + length] = self._counted[row] / length
                    at += length
        return worth

    @cached_property
    def _pairs(self) -> dict[str, list[float]]:
        return dict(zip(self.terms, self.values.tolist(), strict=True))

    def _match(self, ahead: list[str]) -> tuple[int, int]:
        """The length and row of the best-valued match, if it beats its words' own sum."""
        best, length = self.alpha, 1
        best_own_sum = 0.0
        for label in range(len(_CLASSES)):
            term, own_sum = "", 0.0
            for size, word in enumerate(ahead, 1):
                term = f"{term} {word}" if term else word
                pair = self._pairs.get(term)
                if pair is None or math.isnan(pair[label]):
                    break
                own_sum += self._pairs[word][label]
                if pair[label] > best:
                    best, length = pair[label], size
            best_own_sum = max(best_own_sum, own_sum)
        if length == 1 or best_own_sum > best:
            return 1, -1
        return length, self._rows[" ".join(ahead[:length])]


def _learn_words(model: Any, name: str, texts: Words) -> None:
    """pyss3 reads each distinct word once, and is then told how often it occurs."""
    from pyss3 import FR

    model.learn(" ".join([*texts.distinct, "."]), name, prep=False, update=False)
    category = model.get_category_index(name)
    _, trie = model.__categories__[category]
    highest = model.__max_fr__[category]
    for word, count in zip(texts.distinct, np.bincount(texts.ids).tolist(), strict=True):
        node = trie[model.get_word_index(word)]
        node[FR] += count - 1
        highest[0] = max(highest[0], node[FR])


def _walk(model: Any, trie: dict[int, Any], before: str = "") -> Iterator[tuple[str, float]]:
    from pyss3 import CV, NEXT

    for index, node in trie.items():
        term = before + model.get_word(index)
        yield term, node[CV]
        yield from _walk(model, node[NEXT], f"{term} ")


class TrainedSs3(Imported, _SumsOfValues):
    """pyss3's `classify` on the writings, a line apart.

    It sums over lines, so each writing is classified only once.
    """

    path: str
    prep: bool = True

    def import_model(self, origin: Origin) -> None:
        source = origin.locate(self.path)
        if not source.is_file():
            raise ValueError(f"{source}: no such file; name the .ss3m file that save_model wrote")
        self.folder = scratch_folder()
        (self.folder / _FILE).parent.mkdir()
        shutil.copyfile(source, self.folder / _FILE)
        try:
            self.classes: list[str] = list(map(str, self._model.get_categories(all=True)))
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{source}: is no model that pyss3's save_model wrote") from error
        if len(self.classes) < 2:
            raise ValueError(f"{source}: the model needs two classes or more")
        self.column = self.positive_column(self.classes)

    def initial_state(self) -> InitialState:
        """With `last`, each of the latest writings has a slot. Without, all add up in one."""
        slots = self.last or 1
        sums = np.zeros((slots, len(self.classes)))
        return {"sums": sums, "words": np.zeros(slots, int), "summed": 0}

    def step(self, batch: Batch, state: State) -> Floats:
        for row in batch.progress(range(len(batch)), "subjects"):
            texts, sums, words = batch.histories[row].texts, state["sums"][row], state["words"][row]
            # After rounds in which `only_if` skipped the subject, more than one text is new.
            new = range(state["summed"][row], len(texts))
            for at in new[-self.last :] if self.last else new:
                slot, text = at % len(sums), texts[at]
                if self.last:
                    sums[slot], words[slot] = 0, 0
                sums[slot] += self._model.classify(text, prep=self.prep, sort=False)
                words[slot] += len(text.split())
        state["summed"] = batch.read
        totals = state["sums"].sum(axis=1)
        positive = totals[:, self.column]
        best_other = np.delete(totals, self.column, axis=1).max(axis=1)
        writings = np.minimum(batch.read, self.last) if self.last else batch.read
        return self._scores(best_other, positive, state["words"].sum(axis=1), writings)

    @cached_property
    def _model(self) -> Any:
        import pyss3

        pyss3.set_verbosity(0)
        model = pyss3.SS3(name=_FILE.stem)
        model.load_model(str(self.folder))
        return model
