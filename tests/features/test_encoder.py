"""The shared batching path, against the libraries' own, and the choice of a device."""

import gc
import weakref

import numpy as np
import pytest
import torch

from erisk_client import EriskError
from erisk_client.data.text import text_of
from erisk_client.features import encoder
from erisk_client.features.embeddings import Embeddings
from erisk_client.features.encoder import Encoder
from erisk_client.model.arrays import unwatched
from erisk_client.model.part import Origin
from erisk_client.training.fitting import fit_scorers
from tests.pretrained import minilm, save_tiny_classifier
from tests.streams import TEST, TRAIN, around, joined, streamed, with_features

TEXTS = [
    text_of(w) for subject in ("odd", *TEST.subjects[1:3]) for w in TEST.histories[subject][:6]
]


class Adder(torch.nn.Module):
    """Sums a text's token ids, and notes the shape of each batch."""

    def __init__(self):
        super().__init__()
        self.scale, self.shapes = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, inputs):
        self.shapes.append(tuple(inputs["input_ids"].shape))
        return (inputs["input_ids"] * inputs["attention_mask"]).sum(1, keepdim=True) * self.scale


@pytest.mark.parametrize("pad_id", [9, None])
def test_each_distinct_text_is_run_once_with_little_padding(pad_id):
    random, adder = np.random.default_rng(0), Adder()
    texts = [random.integers(9, size=n).tolist() for n in random.integers(20, 51, size=900)]
    threads = torch.get_num_threads()
    sums = Encoder(adder, pad_id)(texts + texts[::-1], adder, unwatched)
    assert sums[:, 0].tolist() == [sum(text) for text in texts + texts[::-1]]
    rows, lengths = np.array(adder.shapes).T
    assert (rows.sum(), lengths.max()) == (len(texts), 50)
    assert rows @ lengths < 1.05 * sum(map(len, texts))
    assert (rows.max() > 1) == (pad_id is not None)
    assert torch.get_num_threads() == threads


def embedder(precision, max_tokens=256):
    feature = Embeddings(precision=precision, max_tokens=max_tokens)
    feature.import_model(Origin())
    return feature


@pytest.mark.parametrize(
    ("precision", "hardware", "least"),
    [("float32", True, 0.999999), ("bfloat16", True, 0.999), ("bfloat16", False, 0.999)],
)
def test_vectors_agree_with_the_library_whatever_their_order(
    monkeypatch, precision, hardware, least
):
    library = minilm()
    monkeypatch.setattr(library, "max_seq_length", 24)
    if not hardware:
        monkeypatch.setattr(encoder, "has_bfloat16", lambda hardware: False)
    ours = embedder(precision, max_tokens=24)
    vectors, spoken = ours.embed(TEXTS), np.array([bool(text) for text in TEXTS])
    assert not vectors[~spoken].any()
    cosines = (vectors * library.encode(TEXTS)).sum(axis=1)[spoken]
    assert (cosines / np.linalg.norm(vectors[spoken], axis=1)).min() > least
    assert np.array_equal(ours.embed(TEXTS[::-1])[::-1], vectors)
    in_bfloat16 = precision == "bfloat16" and encoder.has_bfloat16(encoder.device())
    assert (next(ours._model.network.parameters()).dtype == torch.bfloat16) == in_bfloat16


def fitted(scorer, feature=None):
    lineup = around(scorer, feature)
    fit_scorers(lineup, with_features(lineup, TRAIN.subset(TRAIN.subjects[:8])), lineup.scorers)
    return lineup


@pytest.fixture
def bert(tmp_path):
    """With no dropout, so that the pieces of a batch cannot change what is learned."""
    words = {word for text in joined(TRAIN) for word in text.split()}
    plain = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = save_tiny_classifier(tmp_path, words, **plain)
    return {"kind": "bert", "model": model, "window": 20, "epochs": 1, "learning_rate": 0.001}


def test_a_model_that_is_dropped_frees_its_weights_at_once(bert):
    """Python looks for cycles so rarely that many trainings in one process would pile them up."""
    embeddings = Embeddings(model=bert["model"])
    embeddings.import_model(Origin())
    embeddings.embed(TEXTS)
    layers = [weakref.ref(layer) for layer in embeddings._model.network.modules()]
    gc.disable()
    try:
        del embeddings
        assert not any(isinstance(layer(), torch.nn.Linear) for layer in layers)
    finally:
        gc.enable()


def test_batches_shrink_until_they_fit_the_memory(bert, monkeypatch):
    """The fault is simulated, in fine-tuning and in scoring."""
    expected, embed, most = streamed(fitted(bert)), torch.nn.Embedding.forward, 1

    def short_of_memory(layer, ids):
        if len(ids) > most:
            raise torch.cuda.OutOfMemoryError
        return embed(layer, ids)

    monkeypatch.setattr(torch.nn.Embedding, "forward", short_of_memory)
    np.testing.assert_allclose(streamed(fitted(bert)), expected, atol=1e-4)
    most = 0
    with pytest.raises(EriskError, match="does not hold the model and one text"):
        fitted(bert)


@pytest.mark.parametrize(
    ("name", "message"), [("gpu", "such as cpu or cuda:1"), ("cuda:99", "cuda:99 cannot be used")]
)
def test_a_device_that_is_not_there_is_named(bert, monkeypatch, name, message):
    monkeypatch.setenv("ERISK_DEVICE", name)
    with pytest.raises(EriskError, match=message):
        fitted(bert)


@pytest.fixture
def old_gpu(monkeypatch):
    """Simulates one that this torch has no code for."""
    ones = torch.ones

    def failing(*size, **options):
        if str(options.get("device")).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return ones(*size, **options)

    monkeypatch.delenv("ERISK_DEVICE", raising=False)
    monkeypatch.setattr(torch, "ones", failing)
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": (6, 1),
        "get_device_name": "GTX 1080",
        "get_arch_list": ["sm_75", "sm_90"],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    encoder._usable.cache_clear()


def test_a_gpu_that_torch_was_not_built_for_is_named(old_gpu, monkeypatch):
    with pytest.raises(EriskError, match=r"GTX 1080 \(sm_61\), only for sm_75, sm_90"):
        encoder.device()
    monkeypatch.setenv("ERISK_DEVICE", "CPU")
    assert encoder.device() == torch.device("cpu")


def test_a_gpu_does_not_change_how_an_lstm_trains(old_gpu, monkeypatch):
    """It uses the CPU's bfloat16, which is simulated too, whatever the GPU has."""
    monkeypatch.setattr("erisk_client.scorers.networks.has_bfloat16", lambda: True)
    used, autocast = [], torch.autocast

    def noted(*arguments, enabled, **options):
        used.append(enabled)
        return autocast(*arguments, enabled=False, **options)

    monkeypatch.setattr(torch, "autocast", noted)
    fitted({"kind": "lstm", "hidden": 4, "epochs": 1}, {"kind": "lda", "size": 2})
    assert used and all(used)


def test_a_torch_that_transformers_will_not_use_is_named(bert, monkeypatch):
    monkeypatch.setattr("transformers.utils.is_torch_available", lambda: False)
    with pytest.raises(EriskError, match=r"will not use torch .*: pip install --upgrade torch"):
        fitted(bert)


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_gpu_agrees_with_the_cpu(bert, monkeypatch, precision):
    monkeypatch.setenv("ERISK_DEVICE", "cuda")
    lineup = fitted(bert | {"precision": precision})
    scorer, features = lineup.parts["s"], embedder(precision)
    scores, vectors = streamed(lineup), features.embed(TEXTS)
    for part in (scorer, features):
        assert next(part._model.network.parameters()).is_cuda
        del part._model
    monkeypatch.setenv("ERISK_DEVICE", "cpu")
    np.testing.assert_allclose(streamed(lineup), scores, atol=scorer.tolerance)
    np.testing.assert_allclose(features.embed(TEXTS), vectors, atol=features.tolerance)


@pytest.mark.cuda
@needs_gpu
def test_a_gpu_that_really_runs_out_of_memory(monkeypatch):
    monkeypatch.setenv("ERISK_DEVICE", "cuda")
    ours, texts = embedder("float32"), [f"{n} " + "tired " * 300 for n in range(64)]
    expected = ours.embed(texts)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 60e6  # One batch of these needs over 200 MB.
    failures = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        np.testing.assert_allclose(ours.embed(texts), expected, atol=1e-4)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
