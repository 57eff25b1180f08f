import json
import shutil

import numpy as np
import pytest

from erisk_client import EriskError, Models, synthetic_corpus, train
from erisk_client.data.text import text_of
from erisk_client.features.pretrained import plain_data
from tests.pretrained import save_tiny_classifier
from tests.streams import joined, streamed

CORPUS, TEST = synthetic_corpus(12, 4), synthetic_corpus(3, 5, seed=1)


def lineup(model):
    return {
        "features": {"sentences": {"kind": "embeddings", "model": model, "precision": "float32"}},
        "scorers": {
            "bert": {"kind": "bert", "model": model, "window": 40, "epochs": 1},
            "mean": {"kind": "classifier", "feature": "sentences", "model": "mlp"},
        },
        "runs": [{"scorer": "bert", "policy": "threshold"}, {"scorer": "mean", "aim": "f1"}],
    }


def test_from_a_folder_they_equal_the_libraries_and_outlive_their_source(tmp_path):
    words = {word for text in joined(CORPUS) for word in text.split()}
    network = save_tiny_classifier(tmp_path / "network", words, head=False)
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    encoder = SentenceTransformer(network, device="cpu")
    encoder.save(str(tmp_path / "source"), create_model_card=False)
    train(CORPUS, tmp_path / "trained", lineup=lineup(str(tmp_path / "source")))
    shutil.rmtree(tmp_path / "source")
    models = Models.load((tmp_path / "trained").rename(tmp_path / "moved"))
    folder = models.lineup.parts["bert"].network
    tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side="left")
    network = AutoModelForSequenceClassification.from_pretrained(folder)
    first_layers = (model.encoder.layer[0] for model in (network.bert, encoder[0].auto_model))
    assert not torch.equal(*(layer.output.dense.weight.cpu() for layer in first_layers))

    texts = [text_of(writing) for writing in TEST.histories[TEST.subjects[0]]]
    bert, mean = streamed(models, TEST), streamed(models, TEST, "mean")
    for read in range(1, len(texts) + 1):
        inputs = tokenizer(
            " ".join(texts[:read]), truncation=True, max_length=42, return_tensors="pt"
        )
        expected = network(**inputs).logits.softmax(-1)[0, 1].item()
        assert bert[read - 1, 0] == pytest.approx(expected, abs=1e-5)
        vector = np.mean(encoder.encode(texts[:read]), axis=0, keepdims=True)
        expected = models.lineup.parts["mean"].estimator.predict_proba(vector)[0, 1]
        assert mean[read - 1, 0] == pytest.approx(expected, abs=1e-5)


def test_a_folder_that_holds_or_names_code_is_refused(tmp_path):
    (tmp_path / "modules.json").write_text(json.dumps([{"type": "theirs.Module"}]))
    with pytest.raises(EriskError, match=r"theirs\.Module"):
        plain_data(tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(EriskError, match=r"pytorch_model\.bin"):
        plain_data(tmp_path)
