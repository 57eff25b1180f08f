"""A Hugging Face sequence classifier, as `bert` and `transformer` load and run it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from erisk_client.features import pretrained
from erisk_client.model.arrays import Floats, Progress


def load(source: str, **options: Any) -> tuple[Any, Any]:
    """The tokenizer, which keeps the end of a long text, and the network."""
    pretrained.require_extra()
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        source, truncation_side="left", trust_remote_code=False
    )
    network = AutoModelForSequenceClassification.from_pretrained(
        source, trust_remote_code=False, **options
    )
    return tokenizer, network


class SequenceClassifier:
    """One that is stored in a model folder."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        from erisk_client.features.encoder import Encoder

        self.tokenizer, network = load(pretrained.plain_data(folder), **pretrained.AS_STORED)
        config = network.config
        self._independent_labels = (
            config.num_labels == 1 or config.problem_type == "multi_label_classification"
        )
        self._encoder = Encoder(
            network, lambda inputs: network(**inputs).logits, config.pad_token_id, max_tokens
        )

    def probabilities(self, texts: Sequence[Sequence[int]], progress: Progress) -> Floats:
        """Texts × labels, by the same rule as transformers' text-classification pipeline."""
        logits = self._encoder(texts, progress).astype(np.float64)
        return np.asarray(expit(logits) if self._independent_labels else softmax(logits, axis=1))
