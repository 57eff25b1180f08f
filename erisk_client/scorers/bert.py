"""A BERT-type model, fine-tuned on a window of each subject's latest tokens."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from erisk_client.features import pretrained
from erisk_client.model.arrays import Floats, Ints, Progress
from erisk_client.model.inputs import Batch, Examples, prefixes
from erisk_client.model.part import BuiltIn, Positive, Size, State
from erisk_client.model.scorer import Scorer
from erisk_client.scorers.sequences import SequenceClassifier, load

_BATCH = 16


class Bert(BuiltIn, Scorer):
    """Learns from the window at each subject's first 1, 2, 4, … writings."""

    model: str = "google-bert/bert-base-uncased"
    window: Size = 128
    epochs: Size = 2
    learning_rate: Positive = 3e-5
    precision: pretrained.Precision = "float32"

    @property
    def probability(self) -> bool:
        return True

    def fit(self, data: Examples) -> None:
        import torch

        subjects, read = prefixes(data.lengths)
        labels = data.labels[subjects].astype(np.int64)
        # Each subject weighs the same, and so does each class.
        weights = 1 / np.bincount(subjects)[subjects] / np.bincount(data.labels)[labels]
        with torch.random.fork_rng([]):
            torch.manual_seed(0)  # Before loading, which draws the new head's weights.
            tokenizer, network = load(self.model, num_labels=2, ignore_mismatched_sizes=True)
            if self.window + 2 > (most := tokenizer.model_max_length):
                raise ValueError(f"window can be at most {most - 2} for {self.model}")
            windows = self._windows(tokenizer, data, subjects, read)
            examples = windows, labels, weights / weights.mean()
            self._fine_tune(tokenizer, network, *examples, data.progress)
        self.network = pretrained.scratch_folder()
        pretrained.in_precision(network, self.precision).save_pretrained(self.network)
        tokenizer.save_pretrained(self.network)

    def initial_state(self) -> Mapping[str, ArrayLike]:
        return {"tokens": np.zeros(self.window, np.int32), "length": 0}

    def step(self, batch: Batch, state: State) -> Floats:
        tokenizer = self._classifier.tokenizer
        windows = []
        for row, new in enumerate(self._tokens(tokenizer, batch.texts)):
            old = state["tokens"][row, : state["length"][row]].tolist()
            window = (old + new)[-self.window :]
            state["tokens"][row, : len(window)] = window
            state["length"][row] = len(window)
            windows.append(window)
        return self._classifier.probabilities(_marked(tokenizer, windows), batch.progress)[:, 1]

    @cached_property
    def _classifier(self) -> SequenceClassifier:
        return SequenceClassifier(self.network, self.window + 2)

    def _tokens(self, tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
        """The end of each text."""
        options = {"add_special_tokens": False, "truncation": True, "max_length": self.window}
        tokens: list[list[int]] = tokenizer(list(texts), **options)["input_ids"]
        return tokens

    def _windows(
        self, tokenizer: Any, data: Examples, subjects: Ints, read: Ints
    ) -> list[list[int]]:
        """What each of these subjects' windows holds after so many writings."""
        windows = []
        for start, count in zip(data.starts[subjects], read, strict=True):
            texts = [text for text in data.texts[start : start + count] if text] or [""]
            # A text has a token or more, so no earlier text can reach into the window.
            tokens = self._tokens(tokenizer, texts[-self.window :])
            windows.append(list(chain.from_iterable(tokens))[-self.window :])
        return _marked(tokenizer, windows)

    def _fine_tune(
        self,
        tokenizer: Any,
        network: Any,
        windows: list[list[int]],
        labels: Ints,
        weights: Floats,
        progress: Progress,
    ) -> None:
        import torch

        from erisk_client.features.encoder import device

        network.float().to(device()).train()
        targets = torch.tensor(labels, device=device())
        importance = torch.tensor(weights, device=device()).float()
        batches: list[torch.Tensor] = []
        for _ in range(self.epochs):
            batches += torch.randperm(len(windows)).split(_BATCH)
        optimiser = torch.optim.AdamW(network.parameters(), self.learning_rate)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, len(batches))
        for rows in progress(batches, "batches"):
            inputs = tokenizer.pad({"input_ids": [windows[i] for i in rows]}, return_tensors="pt")
            logits = network(**inputs.to(device())).logits
            errors = torch.nn.functional.cross_entropy(logits, targets[rows], reduction="none")
            optimiser.zero_grad()
            (errors * importance[rows]).mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            schedule.step()


def _marked(tokenizer: Any, windows: list[list[int]]) -> list[list[int]]:
    """Between the tokens that open and close a text, such as [CLS] and [SEP]."""
    marks = tokenizer("")["input_ids"]
    return [marks[:1] + window + marks[1:] for window in windows]
