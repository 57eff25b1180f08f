"""Tiny random models of the kinds that a fast path gets wrong, against their own libraries."""

import shutil

import numpy as np
import pytest
import torch

from erisk_client import EriskError, Models, train
from tests.pretrained import save_tiny_classifier
from tests.streams import TRAIN, corpus_of, joined, streamed

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
sentence_transformers = pytest.importorskip("sentence_transformers")

WORDS = {word for text in joined(TRAIN) for word in text.split()}
TEXTS = [
    " ".join(text.split()[:size]) for size, text in zip((1, 6, 9, 21), joined(TRAIN), strict=False)
]
SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
LIKE_BERT = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
}
ARCHITECTURES = {
    "convbert": LIKE_BERT | {"embedding_size": 16},
    "roberta": LIKE_BERT | {"max_position_embeddings": 40},
    "xlnet": {"d_model": 16, "d_inner": 32, "n_layer": 1, "n_head": 2, "initializer_range": 0.5},
    "t5": {"d_model": 16, "d_ff": 32, "d_kv": 8, "num_layers": 1, "decoder_start_token_id": 1},
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5},
    "bart": {
        "d_model": 16,
        "init_std": 0.5,
        **{f"{half}_layers": 1 for half in ("encoder", "decoder")},
        **{f"{half}_ffn_dim": 32 for half in ("encoder", "decoder")},
    },
}
TEMPLATES = {"t5": "$A </s>", "xlnet": "$A </s> <s>", "gpt2": "$A"}


def save_tiny(folder, architecture, **config):
    """With a tokenizer of T5's type, which finds special tokens even when it is told not to."""
    pieces = [*SPECIAL.values(), "▁", *"</s>", *(f"▁{word}" for word in sorted(WORDS))]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 3))
    backend.normalizer = tokenizers.normalizers.NFKC()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        TEMPLATES.get(architecture, "<s> $A </s>"), special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        padding_side="left" if architecture == "xlnet" else "right",
        model_input_names=["input_ids", "attention_mask"],
        **SPECIAL,
    ).save_pretrained(folder)
    settings = ARCHITECTURES[architecture] | IDS | config
    described = transformers.AutoConfig.for_model(architecture, vocab_size=len(pieces), **settings)
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(described).save_pretrained(folder)
    return str(folder)


def trained(tmp_path, scorer, corpus=None, **features):
    runs = [{"scorer": "s", "policy": "threshold"}]
    lineup = {"features": features, "scorers": {"s": scorer}, "runs": runs}
    train(corpus, tmp_path / "models", lineup=lineup)
    return Models.load(tmp_path / "models")


def scores_of(models, texts=TEXTS):
    """Each text is a subject's, and all come in one round."""
    return streamed(models, corpus_of({f"s{n}": [text] for n, text in enumerate(texts)}))[0]


def by_pipeline(source, texts=TEXTS, label="LABEL_1", **options):
    classify = transformers.pipeline("text-classification", source, top_k=None, **options)
    scores = [{c["label"]: c["score"] for c in found}[label] for found in classify(texts)]
    assert np.ptp(scores) > 0.01
    return pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize("architecture", ["convbert", "xlnet", "roberta", "gpt2"])
def test_a_classifier_scores_as_in_its_library(tmp_path, capsys, architecture):
    path = save_tiny(tmp_path / "source", architecture)
    models = trained(tmp_path, {"kind": "transformer", "path": path})
    said = " ".join(capsys.readouterr().err.split())
    assert ("its library runs it" in said) == (architecture in ("convbert", "xlnet"))
    assert scores_of(models) == by_pipeline(path)
    assert np.isfinite(scores_of(models, ["", "tired " * 600])).all()

    unchecked = Models.load(tmp_path / "models")
    del unchecked.parts["s"].batching  # As in a folder of format 2.
    assert scores_of(unchecked) == by_pipeline(path)


def test_weights_that_do_not_fit_their_config_are_refused(tmp_path):
    path = save_tiny_classifier(tmp_path / "source", WORDS, num_labels=3)
    transformers.AutoConfig.from_pretrained(path, num_labels=2).save_pretrained(path)
    with pytest.raises(EriskError, match=r"the size of classifier.bias is not that in config.json"):
        trained(tmp_path, {"kind": "transformer", "path": path})


def test_a_regression_head_gives_its_output(tmp_path):
    path = save_tiny_classifier(tmp_path / "source", WORDS, num_labels=1, problem_type="regression")
    models = trained(tmp_path, {"kind": "transformer", "path": path})
    assert scores_of(models) == by_pipeline(path, label="LABEL_0", function_to_apply="none")
    assert not models.parts["s"].probability
    assert models.parts["s"].batching == "ours"


@pytest.mark.parametrize("architecture", ["bart", "t5"])
def test_a_special_token_in_a_post_is_text(tmp_path, architecture):
    path = save_tiny(tmp_path / "source", architecture)
    models = trained(tmp_path, {"kind": "transformer", "path": path, "positive": "LABEL_1"})
    sarcastic, full_width = f"{TEXTS[1]} </s>", f"{TEXTS[1]} ＜/s＞"
    scores = scores_of(models, [*TEXTS, sarcastic, full_width])
    assert scores[:-1] == by_pipeline(path, [*TEXTS, f"{TEXTS[1]} < /s>"])


@pytest.mark.parametrize("architecture", ["convbert", "xlnet"])
def test_bert_fine_tunes_a_model_that_our_padding_would_change(tmp_path, architecture):
    bert = {"kind": "bert", "model": save_tiny(tmp_path / "source", architecture), "window": 30}
    models = trained(tmp_path, bert | {"epochs": 1}, TRAIN.subset(TRAIN.subjects[:8]))
    assert scores_of(models) == by_pipeline(str(models.parts["s"].network))


def save_adapter(tmp_path, network, **settings):
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(
        r=2, target_modules=["query", "value"], init_lora_weights=False, **settings
    )
    adapted = peft.get_peft_model(network, lora)
    adapted.save_pretrained(tmp_path / "adapter")
    return adapted.eval()


def test_a_lora_folder_is_merged_with_its_base(tmp_path):
    base = save_tiny_classifier(tmp_path / "base", WORDS, head=False)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    adapted = save_adapter(tmp_path, network, task_type="SEQ_CLS")
    inputs = transformers.AutoTokenizer.from_pretrained(base)(
        TEXTS, padding=True, return_tensors="pt"
    )
    scorer = {"kind": "transformer", "path": str(tmp_path / "adapter"), "positive": "LABEL_2"}
    models = trained(tmp_path, scorer)
    shutil.rmtree(base)
    assert scores_of(models) == pytest.approx(
        adapted(**inputs).logits.softmax(1)[:, 2].tolist(), abs=1e-5
    )
    with pytest.raises(EriskError, match=r"its base model .*base is no folder"):
        trained(tmp_path / "again", scorer)


def test_a_lora_folder_with_no_head_is_refused(tmp_path):
    base = save_tiny_classifier(tmp_path / "base", WORDS, head=False)
    save_adapter(tmp_path, transformers.AutoModel.from_pretrained(base))
    with pytest.raises(EriskError, match="no fine-tuned classifier"):
        trained(tmp_path, {"kind": "transformer", "path": str(tmp_path / "adapter")})


def embedder_of(tmp_path, source):
    feature = {"kind": "sentences", "model": str(source), "precision": "float32"}
    scorer = {"kind": "symptoms", "feature": "f"}
    return trained(tmp_path, scorer, f=feature | {"symptoms": {"tired": "tired"}}).parts["f"]


def assert_embeds_as(embedder, library):
    expected = [library.encode(text) for text in TEXTS]
    np.testing.assert_allclose(embedder.embed(TEXTS), expected, atol=1e-4)


@pytest.mark.parametrize("quirk", ["convbert", "xlnet", "prompt", "chat template", "static"])
def test_an_embedder_gives_its_librarys_vectors(tmp_path, quirk):
    folder = save_tiny(tmp_path / "network", quirk if quirk in ARCHITECTURES else "gpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, model_max_length=64)
    if quirk == "chat template":
        tokenizer.chat_template = "{% for m in messages %}<s>{{ m['content'] }}</s>{% endfor %}"
    tokenizer.save_pretrained(folder)
    options = {}
    if quirk == "prompt":
        options = {"prompts": {"post": "tired "}, "default_prompt_name": "post"}
    library = sentence_transformers.SentenceTransformer(folder, **options)
    if quirk == "static":
        modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
        table = modules.StaticEmbedding(tokenizer, embedding_dim=8)
        library = sentence_transformers.SentenceTransformer(modules=[table])
    library.save(str(tmp_path / "source"), create_model_card=False)
    embedder = embedder_of(tmp_path, tmp_path / "source")
    if quirk == "xlnet":
        library.max_seq_length = 64  # sentence-transformers 3 fails on the -1 that it finds.
    assert_embeds_as(embedder, library)


def test_an_embedder_with_lora_outlives_its_base(tmp_path):
    base = save_tiny_classifier(tmp_path / "base", WORDS, head=False)
    library = sentence_transformers.SentenceTransformer(base)
    library.save(str(tmp_path / "adapter"), create_model_card=False)
    for name in ("model.safetensors", "config.json"):
        (tmp_path / "adapter" / name).unlink()
    save_adapter(tmp_path, library[0].auto_model)  # This puts the adapter into `library` too.
    embedder = embedder_of(tmp_path, tmp_path / "adapter")
    shutil.rmtree(base)
    assert_embeds_as(embedder, library)
