"""A sequence classifier that a team has fine-tuned already, with Hugging Face's transformers."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from erisk_client.features import pretrained
from erisk_client.model.arrays import Floats
from erisk_client.model.inputs import Batch
from erisk_client.model.part import Count, Origin, State
from erisk_client.model.scorer import Scorer
from erisk_client.scorers.labels import Label, positive_column
from erisk_client.scorers.posts import ReadsPosts, latest
from erisk_client.scorers.sequences import SequenceClassifier, load


class Transformer(ReadsPosts, Scorer):
    """Classifies a subject's writings, a line apart. If they are too long, it reads the end."""

    reads_history = True

    path: str | None = None
    model: str | None = None
    positive: Label | None = None
    max_tokens: Count = 512
    precision: pretrained.Precision = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.path is None) == (self.model is None):
            raise ValueError("give either path, a folder, or model, a name on Hugging Face")

    @property
    def probability(self) -> bool:
        return True

    def import_model(self, origin: Origin) -> None:
        source = self._source(origin)
        tokenizer, (network, loaded) = load(source, output_loading_info=True)
        if loaded["missing_keys"]:
            raise ValueError(
                f"{source} is no fine-tuned classifier: it lacks {min(loaded['missing_keys'])}, "
                'so its scores would be random. The kind "bert" fine-tunes such a model'
            )
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError(f"{source}: its tokenizer knows no words")
        config = network.config
        labels = [config.id2label[number] for number in range(config.num_labels)]
        self.column = positive_column(labels, self.positive)
        positions = getattr(config, "max_position_embeddings", self.max_tokens)
        self.token_limit: int = min(self.max_tokens, tokenizer.model_max_length, positions)
        self.network = pretrained.scratch_folder()
        pretrained.in_precision(network, self.precision).save_pretrained(self.network)
        tokenizer.save_pretrained(self.network)

    def initial_state(self) -> Mapping[str, ArrayLike]:
        return {"queue version": -1} if self.queue else {}

    def step(self, batch: Batch, state: State) -> Floats:
        if not self.queue:
            return self._classify([self._end_of(own.texts) for own in batch.histories], batch)
        queues = batch[self.queue]
        versions = np.array([queue.version for queue in queues])
        changed = np.flatnonzero(versions != state["queue version"])
        state["queue version"] = versions
        batch.count("skipped", len(batch) - len(changed))
        scores = batch.last_scores.copy()
        if len(changed):
            scores[changed] = self._classify([queues[row].sentences for row in changed], batch)
        return scores

    def _source(self, origin: Origin) -> str:
        if self.path is None:
            return str(self.model)
        folder = origin.locate(self.path)
        if not (folder / "config.json").is_file():
            raise ValueError(f"{folder}: no folder with a config.json, as save_pretrained writes")
        if not any(folder.glob("tokenizer*")) and not any(folder.glob("vocab*")):
            raise ValueError(f"{folder} has no tokenizer; add it with tokenizer.save_pretrained")
        is_pickled = any(folder.glob("*model*.bin")) and not any(folder.glob("*.safetensors"))
        if is_pickled and not origin.allow_code:
            raise ValueError(f"{folder}: its weights are a pickle; to read it, pass --allow-code")
        return str(folder)

    def _end_of(self, texts: Sequence[str]) -> list[str]:
        """Only the texts that can reach into the token limit, since a word has a token or more."""
        count, words = 0, 0
        while count < min(len(texts), self.last or len(texts)) and words <= self.token_limit:
            count += 1
            words += len(texts[-count].split())
        return latest(texts, count)

    def _classify(self, documents: list[list[str]], batch: Batch) -> Floats:
        tokenizer = self._classifier.tokenizer
        texts = ["\n".join(document) for document in documents]
        tokens = tokenizer(texts, truncation=True, max_length=self.token_limit)["input_ids"]
        # GPT-2 and its like make no token of an empty text.
        tokens = [own or [tokenizer.eos_token_id] for own in tokens]
        return self._classifier.probabilities(tokens, batch.progress)[:, self.column]

    @cached_property
    def _classifier(self) -> SequenceClassifier:
        return SequenceClassifier(self.network, self.token_limit)
