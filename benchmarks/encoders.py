"""A round of `erisk run` with each pretrained kind, against the plain library on the same texts.

Ours is the real command over HTTP, with durable commits and the server on the same cores. The
library encodes each round's texts in its usual way, on all cores, and does nothing else.
"""

import json

import numpy as np
import tomli_w
from sentence_transformers import SentenceTransformer
from transformers import pipeline

from benchmarks.measuring import measure, timed
from benchmarks.tasks import row
from benchmarks.workload import (
    even_corpus,
    live,
    options,
    per_round,
    resample,
    workspace,
)
from erisk_client import Models, read_corpus
from erisk_client.engine.engine import Engine
from erisk_client.features.encoder import device, has_bfloat16
from erisk_client.features.sentences import sentences_of

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROUNDS = 4  # The first, which loads the model, is not timed.
WINDOW = 48
PRECISIONS = ("bfloat16", "float32")


def trained(folder, name, scorer, feature=None):
    if not (folder / name).exists():
        features = {"features": {"f": feature}} if feature else {}
        runs = [{"scorer": "s", "policy": "threshold"}]
        file = folder / f"{name}.toml"
        file.write_text(tomli_w.dumps({**features, "scorers": {"s": scorer}, "runs": runs}))
        measure("train", folder / "small.jsonl", "--lineup", file, "--out", folder / name)
    return folder / name


def ours(stream, models):
    seconds, _ = per_round(live(stream, models), 0, ROUNDS - 1)
    return seconds


def plain_classifier(network_folder, texts, max_tokens):
    """The library's pipeline at its best: in batches of 32 texts of like length."""
    classify = pipeline("text-classification", str(network_folder), top_k=None, batch_size=32)
    classify.tokenizer.truncation_side = "left"
    by_length = sorted(texts, key=len)
    seconds, found = timed(lambda: classify(by_length, truncation=True, max_length=max_tokens))
    scores = {}
    for text, labels in zip(by_length, found, strict=True):
        scores[text] = {each["label"]: each["score"] for each in labels}["LABEL_1"]
    return seconds, np.array([scores[text] for text in texts])


def last_scores(models, corpus):
    engine = Engine(Models.load(models))
    return [engine.step(corpus.round(number)) for number in range(ROUNDS)][-1].answers[0].scores


def show(kind, precision, plain, seconds, agreement):
    times = f"{plain:.1f}", f"{seconds:.1f}", f"{plain / seconds:.1f}"
    print(row(f"`{kind}`", precision, *times, agreement), flush=True)


def compare_embedders(folder, stream, corpus):
    writings = [writing.text for writing in corpus.round(ROUNDS - 1)]
    sentences = [sentence for text in writings for sentence in sentences_of(text)]
    library = SentenceTransformer(MINILM)
    library.encode(writings[:32])
    for kind, texts in [("embeddings", writings), ("sentences", sentences)]:
        plain, expected = timed(library.encode, texts)
        for precision in PRECISIONS:
            scorer, feature = (
                {"kind": "classifier", "feature": "f"},
                {"kind": kind, "precision": precision},
            )
            models = trained(folder, f"{kind}-{precision}", scorer, feature)
            vectors = Models.load(models).parts["f"].embed(texts[:500], unit_length=True)
            cosines = (vectors * expected[:500]).sum(axis=1) / np.linalg.norm(
                vectors.astype(float), axis=1
            )
            show(
                kind,
                precision,
                plain,
                ours(stream, models),
                f"median cosine {np.median(cosines):.5f}",
            )


def compare_classifiers(folder, stream, corpus):
    bert = {"kind": "bert", "model": MINILM, "window": WINDOW, "epochs": 1}
    network = Models.load(trained(folder, "bert-float32", bert)).parts["s"].network
    transformer = {"kind": "transformer", "path": str(network), "last": 1}
    histories = [[w.text for w in corpus.histories[subject]] for subject in corpus.subjects]
    sample = corpus.subset(corpus.subjects[:100])
    for scorer, texts, max_tokens in [
        (bert, [" ".join(own) for own in histories], WINDOW + 2),
        (transformer, [own[-1] for own in histories], 512),
    ]:
        plain, expected = plain_classifier(network, texts, max_tokens)
        for precision in PRECISIONS:
            kind = scorer["kind"]
            models = trained(folder, f"{kind}-{precision}", scorer | {"precision": precision})
            gap = np.abs(last_scores(models, sample) - expected[:100]).max()
            show(kind, precision, plain, ours(stream, models), f"scores within {gap:.0e}")


def time_screening(data, folder, rounds):
    """A thread is taken to hold three writings' worth of the subject's own words."""
    models = folder / "screening"
    if not models.exists():
        corpus = resample(data, folder / "train-200.jsonl", [10] * 200, seed=200)
        measure("train", corpus, "--lineup", "screening", "--out", models)
    short = read_corpus(resample(data, folder / f"short-{rounds}.jsonl", [3 * rounds] * 900))
    threads = folder / "threads.jsonl"
    with threads.open("w") as file:
        for subject, history in short.histories.items():
            for start in range(0, len(history), 3):
                text = "\n".join(writing.text for writing in history[start : start + 3])
                print(json.dumps({"subject": subject, "text": text}), file=file)
    measured = live(threads, models)
    early, _ = per_round(measured, 1, 4)
    late, written = per_round(measured, rounds - 4, rounds - 1)
    print(f"\nscreening, 900 subjects of 90 words: {early:.1f} s a round in rounds 2 to 4, and")
    print(f"{late:.1f} s and {written / 1e6:.0f} MB written in the last three of {rounds}")


def main():
    given = options(__doc__, subjects=2348, screening_rounds=30, only="")
    with workspace(given.dir) as folder:
        resample(given.data, folder / "small.jsonl", [2] * 40)
        stream = even_corpus(given.data, folder, given.subjects, ROUNDS)
        corpus = read_corpus(stream)
        if not has_bfloat16(device()):
            print(f"This {device().type} has no bfloat16, so those rows run as float32.\n")
        print(row("Kind", "Precision", "Library, s", "Ours, s", "Times faster", "Agreement"))
        print(row("---", "---", "---:", "---:", "---:", "---"))
        if given.only in ("", "embedders"):
            compare_embedders(folder, stream, corpus)
        if given.only in ("", "classifiers"):
            compare_classifiers(folder, stream, corpus)
        if given.only in ("", "screening"):
            time_screening(given.data, folder, given.screening_rounds)


if __name__ == "__main__":
    main()
