"""A BERT-type model, fine-tuned on each subject's latest tokens or on its queue."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from erisk_client.data.text import Text, passages_of, text_of
from erisk_client.data.writing import Writing
from erisk_client.features import pretrained
from erisk_client.features.pretrained import Model, Tokenizer
from erisk_client.features.sentences import Queue
from erisk_client.model.arrays import Floats, Ints, Progress
from erisk_client.model.inputs import Batch, Examples, Texts, prefixes
from erisk_client.model.part import InitialState, Origin, Positive, Size, State
from erisk_client.scorers.transformer import SequenceClassifier, SequenceScorer, load_classifier

_BATCH = 16
_CPU_PIECE = 4  # A batch is worked through in pieces of like length, which need less padding.
_WRAPPING = 2  # Tokens, such as [CLS] and [SEP].


class Bert(SequenceScorer):
    """Learns from what it would read after each subject's first 1, 2, 4, … writings.

    With neither `last` nor `queue`, its state holds the latest tokens, and it needs no history.
    """

    probability = True

    model: str = "google-bert/bert-base-uncased"
    window: Size = 128
    epochs: Size = 2
    learning_rate: Positive = 3e-5

    @property
    def reads_history(self) -> bool:
        return bool(self.last or self.queue)

    def fit(self, data: Examples) -> None:
        import torch

        subjects, read = prefixes(data.lengths)
        labels = data.labels[subjects].astype(np.int64)
        # Each subject weighs the same, and so does each class.
        weights = 1 / np.bincount(subjects)[subjects] / np.bincount(data.labels)[labels]
        # Of a pickle, the libraries read only the weights.
        source = pretrained.whole_model(self.model, Origin(allow_code=True))
        with torch.random.fork_rng([]):
            torch.manual_seed(0)  # Before loading, which draws the new head's weights.
            library, network, _ = load_classifier(
                source, num_labels=2, problem_type="single_label_classification"
            )
            if self.window > (most := pretrained.most_tokens(library, network) - _WRAPPING):
                raise ValueError(f"window can be at most {most} for {self.model}")
            tokenizer = Tokenizer(library, self.window + _WRAPPING)
            windows = list(map(tokenizer.wrap, self._windows(tokenizer, data, subjects, read)))
            weights /= weights.mean()
            self._fine_tune(library, network, windows, labels, weights, data.progress)
        self.store(library, network.cpu())

    def load(self, on_trial: bool = False) -> Model:
        return SequenceClassifier(self.network, self.window + _WRAPPING, on_trial)

    def initial_state(self) -> InitialState:
        if self.reads_history:
            return super().initial_state()
        return {"tokens": np.zeros(self.window, np.int32), "length": 0}

    def step(self, batch: Batch, state: State) -> Floats:
        if self.reads_history:
            return super().step(batch, state)
        tokenizer = self._model.tokenizer
        windows = []
        for row, new in enumerate(tokenizer.tokens(_lasting_texts(batch))):
            old = state["tokens"][row, : state["length"][row]].tolist()
            window = (old + new)[-self.window :]
            state["tokens"][row, : len(window)] = window
            state["length"][row] = len(window)
            if batch.text in pretrained.MIXED_TEXTS:
                window = self._with_others(tokenizer, old, batch.writings[row], batch.text)
            windows.append(window)
        return self._model.run_tokens(windows, batch.progress)[:, self.column]

    def _windows(
        self, tokenizer: Tokenizer, data: Examples, subjects: Ints, read: Ints
    ) -> Iterator[list[int]]:
        """What is read of each of these subjects after so many writings."""
        if self.queue:
            queue, embedded = self._parts[self.queue], data[self.queue]
            assert isinstance(queue, Queue)
            for passages in queue.passages_after(embedded, data.spans(subjects, read)):
                yield from tokenizer.tokens([tokenizer.fit([passages])])
            return
        is_mixed = data.text in pretrained.MIXED_TEXTS
        texts = _lasting_texts(data)
        for start, count in zip(data.starts[subjects], read, strict=True):
            own, writings = texts[start : start + count], data.writings[start : start + count]
            if self.last:
                yield from tokenizer.tokens([self.document(tokenizer, writings, own, data.text)])
            elif is_mixed:
                earlier = self._latest_tokens(tokenizer, own[:-1])
                yield self._with_others(tokenizer, earlier, writings[-1], data.text)
            else:
                yield self._latest_tokens(tokenizer, own)

    def _latest_tokens(self, tokenizer: Tokenizer, texts: Sequence[str]) -> list[int]:
        # A text has a token or more, so no earlier text can reach into the window.
        latest = [text for text in texts if text][-self.window :] or [""]
        return list(chain.from_iterable(tokenizer.tokens(latest)))[-self.window :]

    def _with_others(
        self, tokenizer: Tokenizer, earlier: list[int], writing: Writing, text: Text
    ) -> list[int]:
        """The subject's earlier tokens, and then the new writing with what fits of its thread."""
        taken = len(earlier) + tokenizer.room - self.window
        (new,) = tokenizer.tokens([tokenizer.fit([passages_of(writing, text)], taken)])
        return (earlier + new)[-self.window :]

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

        from erisk_client.features.encoder import CPU, make_ready, within_memory

        make_ready(network.float())
        network.train()
        targets = torch.tensor(labels, device=network.device)
        importance = torch.tensor(weights, dtype=torch.float32, device=network.device)
        batches: list[torch.Tensor] = []
        for _ in range(self.epochs):
            batches += torch.randperm(len(windows)).split(_BATCH)
        optimiser = torch.optim.AdamW(network.parameters(), self.learning_rate)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, len(batches))

        def find_gradients(batch: list[int], size: int) -> None:
            optimiser.zero_grad()
            for start in range(0, len(batch), size):
                rows = batch[start : start + size]
                piece = {"input_ids": [windows[row] for row in rows]}
                inputs = tokenizer.pad(piece, return_tensors="pt").to(network.device)
                logits = network(**inputs).logits
                errors = torch.nn.functional.cross_entropy(logits, targets[rows], reduction="none")
                (errors @ importance[rows] / len(batch)).backward()

        largest_piece = _CPU_PIECE if network.device == CPU else _BATCH
        for batch in progress(batches, "batches"):
            by_length = sorted(batch.tolist(), key=lambda row: len(windows[row]))
            within_memory(partial(find_gradients, by_length), largest_piece)
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            within_memory(lambda _: optimiser.step(), 1)
            schedule.step()


def _lasting_texts(source: Texts) -> Sequence[str]:
    """What stays in the window. Beside the subject's words, other people's last for one round."""
    if source.text in pretrained.MIXED_TEXTS:
        return [text_of(writing) for writing in source.writings]
    return source.texts
