"""An SS3 model that a team has trained with pyss3, and saved with `save_model`."""

import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from erisk_client.features.pretrained import scratch_folder
from erisk_client.model.arrays import Floats
from erisk_client.model.inputs import Batch
from erisk_client.model.part import BuiltIn, Count, Origin, State
from erisk_client.model.scorer import LOWEST_SCORE, Scorer
from erisk_client.scorers.labels import Label, positive_column
from erisk_client.scorers.ss3 import Normalise, ss3_scores

_NAME = "model"
_FILE = Path("ss3_models", f"{_NAME}.ss3m")  # Where pyss3 looks, under the folder that it is given.


class TrainedSs3(BuiltIn, Scorer):
    """pyss3's `classify` on the writings, a line apart.

    It sums over lines, so each writing is classified only once.
    """

    reads_history = True

    path: str
    positive: Label | None = None
    last: Count | None = None
    prep: bool = True
    normalise: Normalise = "none"

    @property
    def probability(self) -> bool:
        return self.normalise in ("softmax", "share")

    @property
    def lowest(self) -> float:
        return 0.0 if self.probability else LOWEST_SCORE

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
        self.column = positive_column(self.classes, self.positive)

    def initial_state(self) -> Mapping[str, ArrayLike]:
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
        return ss3_scores(
            self.normalise, best_other, positive, state["words"].sum(axis=1), writings
        )

    @cached_property
    def _model(self) -> Any:
        import pyss3

        pyss3.set_verbosity(0)
        model = pyss3.SS3(name=_NAME)
        model.load_model(str(self.folder))
        return model
