"""Hugging Face's sequence classifiers: how they read a subject, and importing a fine-tuned one."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from erisk_client.data.text import Passage, Text, passages_of
from erisk_client.data.writing import Writing
from erisk_client.features import pretrained
from erisk_client.features.pretrained import Model, Pretrained, Tokenizer
from erisk_client.model.arrays import Floats
from erisk_client.model.inputs import Batch
from erisk_client.model.part import Count, InitialState, Origin, State
from erisk_client.model.scorer import Scorer
from erisk_client.scorers.imported import Imported, ReadsPosts


def load_classifier(source: str, **options: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The tokenizer, which keeps the end of a long text, the network, and how its weights fit."""
    pretrained.require_extra()
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        source, truncation_side="left", split_special_tokens=True, trust_remote_code=False
    )
    network, loaded = AutoModelForSequenceClassification.from_pretrained(
        source, trust_remote_code=False, **pretrained.REPORTING | options
    )
    return tokenizer, network, loaded


class SequenceClassifier(Model):
    """Gives a score for each label, as transformers' text-classification pipeline does."""

    def __init__(self, folder: Path, max_tokens: int, on_trial: bool) -> None:
        from erisk_client.features.encoder import make_ready

        options = {**pretrained.AS_STORED, "ignore_mismatched_sizes": False}
        tokenizer, self.network, _ = load_classifier(pretrained.plain_data(folder), **options)
        make_ready(self.network, on_trial)
        self.tokenizer = Tokenizer(tokenizer, max_tokens)
        self._config = self.network.config
        self.pad_id = self._config.pad_token_id

    def forward(self, inputs: dict[str, Any]) -> Any:
        # In float32, probabilities near 1 would tie.
        logits = self.network(**inputs).logits.cpu().double()
        problem = self._config.problem_type
        if problem == "regression":
            return logits
        if problem == "multi_label_classification" or self._config.num_labels == 1:
            return logits.sigmoid()
        return logits.softmax(dim=1)

    def by_library(self, texts: list[str]) -> Floats:
        options: dict[str, Any] = {"truncation": True, "max_length": self.tokenizer.max_tokens}
        if self._config.problem_type == "regression":
            options["function_to_apply"] = "none"  # transformers 4 must be told.
        # GPT-2 and its like cannot read an empty text.
        blank = "" if self.tokenizer.library("")["input_ids"] else "."
        texts = [self.tokenizer.as_text(text) or blank for text in texts]
        rows = []
        for found in self._pipeline(texts, batch_size=len(texts), top_k=None, **options):
            scores = {each["label"]: each["score"] for each in found}
            rows.append([scores[label] for label in _labels_of(self._config)])
        return np.array(rows)

    @cached_property
    def _pipeline(self) -> Any:
        from transformers import TextClassificationPipeline

        return TextClassificationPipeline(
            model=self.network, tokenizer=self.tokenizer.library, device=self.network.device
        )


def _labels_of(config: Any) -> list[str]:
    return [config.id2label[number] for number in range(config.num_labels)]


class SequenceScorer(ReadsPosts, Pretrained, Scorer):
    """Classifies a subject's writings, a line apart, or its queue: the end, if that is too long."""

    column = 1
    """The positive label's."""

    @property
    def remembers(self) -> bool:
        return bool(self.queue) or not self.reads_history

    def store(self, tokenizer: Any, network: Any) -> None:
        self.network = pretrained.scratch_folder()
        pretrained.in_precision(network, self.precision).save_pretrained(self.network)
        tokenizer.save_pretrained(self.network)
        self.choose_batching()

    def initial_state(self) -> InitialState:
        return {"queue version": -1} if self.queue else {}

    def step(self, batch: Batch, state: State) -> Floats:
        tokenizer = self._model.tokenizer
        if not self.queue:
            histories = batch.histories
            documents = [self.document(tokenizer, own, own.texts, batch.text) for own in histories]
            return self._classify(documents, batch)
        queues = batch[self.queue]
        versions = np.array([queue.version for queue in queues])
        changed = np.flatnonzero(versions != state["queue version"])
        state["queue version"] = versions
        batch.count("skipped", len(batch) - len(changed))
        scores = batch.last_scores.copy()
        if len(changed):
            documents = [tokenizer.fit([queues[row].passages]) for row in changed]
            scores[changed] = self._classify(documents, batch)
        return scores

    def document(
        self, tokenizer: Tokenizer, writings: Sequence[Writing], texts: Sequence[str], text: Text
    ) -> str:
        """What is read of a history, which is given both as writings and as their texts."""
        chosen: list[list[Passage]] = []
        words = 0
        for back in range(1, min(len(texts), self.last or len(texts)) + 1):
            if text in pretrained.MIXED_TEXTS:
                chosen.append(passages_of(writings[-back], text))
            elif texts[-back]:
                chosen.append([Passage(texts[-back])])
            else:
                continue
            words += sum(len(passage.text.split()) for passage in chosen[-1] if passage.own)
            if words > tokenizer.room:
                break  # A word has a token or more, so no earlier writing can reach into the limit.
        return tokenizer.fit(chosen[::-1])

    def _classify(self, documents: list[str], batch: Batch) -> Floats:
        return self._model.run(documents, batch.progress)[:, self.column]


class Transformer(Imported, SequenceScorer):
    """A classifier that a team has fine-tuned already."""

    path: str | None = None
    model: str | None = None
    max_tokens: Count = 512

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.path is None) == (self.model is None):
            raise ValueError("give either path, a folder, or model, a name on Hugging Face")

    @property
    def probability(self) -> bool:
        return not (hasattr(self, "network") and self._is_regression)

    @cached_property
    def _is_regression(self) -> bool:
        config = json.loads((self.network / "config.json").read_bytes())
        return bool(config.get("problem_type") == "regression")

    def import_model(self, origin: Origin) -> None:
        name = self.path or str(self.model)
        if self.path is not None:
            _check_folder(origin.locate(self.path), origin.allow_code)
        tokenizer, network, loaded = load_classifier(pretrained.whole_model(name, origin))
        if misfits := pretrained.misfits(loaded):
            raise ValueError(f"{name}: the size of {min(misfits)} is not that in config.json")
        if loaded["missing_keys"]:
            raise ValueError(
                f"{name} is no fine-tuned classifier: it lacks {min(loaded['missing_keys'])}, "
                'so its scores would be random. The kind "bert" fine-tunes such a model'
            )
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError(f"{name}: its tokenizer knows no words")
        self.column = self.positive_column(_labels_of(network.config))
        self.token_limit = min(self.max_tokens, pretrained.most_tokens(tokenizer, network))
        self.store(tokenizer, network)

    def load(self, on_trial: bool = False) -> Model:
        return SequenceClassifier(self.network, self.token_limit, on_trial)

    def remarks(self) -> list[str]:
        regression = "it is a regression model, so its scores are its outputs, not probabilities"
        return super().remarks() + ([] if self.probability else [regression])


def _check_folder(folder: Path, allow_code: bool) -> None:
    if (folder / "adapter_config.json").is_file():
        return  # Its base model may have the rest.
    if not (folder / "config.json").is_file():
        raise ValueError(f"{folder}: no folder with a config.json, as save_pretrained writes")
    if not pretrained.has_tokenizer(folder):
        raise ValueError(f"{folder} has no tokenizer; add it with tokenizer.save_pretrained")
    pretrained.check_pickles(folder, allow_code)
