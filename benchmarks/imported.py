"""Models that a team has trained already, over HTTP, against their libraries on the same text.

The library reads what the model is defined on: a whole history, or its last 20 writings. It is
timed on a tenth of the subjects, and its time is multiplied by ten. The part "function" instead
times one function in our process and in another interpreter.
"""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import joblib
import pyss3
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.measuring import timed
from benchmarks.workload import (
    even_corpus,
    live,
    options,
    paper_sized_corpus,
    per_round,
    training_corpus,
    workspace,
)
from erisk_client import read_corpus, train


def documents(corpus, subjects, read=None, last=None):
    histories = (corpus.histories[subject][:read] for subject in subjects)
    return ["\n".join(writing.text for writing in own[-(last or 0) :]) for own in histories]


def trained(corpus, scratch):
    """For each model: its name, its table in a line-up, and the library's call."""
    texts, labels = documents(corpus, corpus.subjects), [corpus.labels[s] for s in corpus.subjects]
    for name, ngrams in [("words", (1, 1)), ("words and pairs", (1, 2))]:
        vectorizer = TfidfVectorizer(ngram_range=ngrams, min_df=2)
        pipeline = make_pipeline(vectorizer, LogisticRegression()).fit(texts, labels)
        (path,) = joblib.dump(pipeline, scratch / f"{name}.joblib")
        yield f"sklearn, {name}", {"kind": "sklearn", "path": path}, pipeline.predict_proba
    pyss3.set_verbosity(0)
    ss3 = pyss3.SS3(name="old")
    ss3.fit(texts, ["positive" if label else "negative" for label in labels])
    ss3.save_model(str(scratch))
    table = {"kind": "pyss3", "path": str(scratch / "ss3_models" / "old.ss3m"), "last": 20}
    yield "pyss3, last 20", table, lambda texts: list(map(ss3.classify, texts))


def models_of(table, out):
    lineup = {"scorers": {"s": table}, "runs": [{"scorer": "s", "policy": "threshold"}]}
    return train(None, out, lineup=lineup, allow_code=True).folder


def against_libraries(given, folder, path, scratch):
    corpus = read_corpus(path)
    for name, table, library in trained(read_corpus(training_corpus(given.data, folder)), scratch):
        models = models_of(table, scratch / name)
        measured = live(path, models)
        for number in (5, given.rounds - 5):
            ours, _ = per_round(measured, number - 3, number + 2)
            texts = documents(corpus, corpus.subjects[::10], number, table.get("last"))
            tenth, _ = timed(library, texts)
            plain = 10 * tenth
            times = f"{ours:.2f} s against {plain:.2f} s, {plain / ours:.1f} times faster"
            print(f"{name}, round {number}: {times}", flush=True)
        if table["kind"] == "sklearn" and "campaign" in given.parts:
            whole = live(paper_sized_corpus(given.data, folder), models)
            print(f"  1.1 million writings: {whole.seconds:.0f} s, {whole.megabytes:,.0f} MB")


def in_another_interpreter(given, path, scratch):
    """The function does next to nothing, so the call's share of the round is at its largest."""
    (scratch / "lengths.py").write_text("def score(texts): return [len(t) / 1e4 for t in texts]")
    os.environ["ERISK_ALLOW_CODE"] = "true"
    for name, reads in [("the new text", {}), ("the last 20", {"last": 20})]:
        medians = []
        for place, python in [("here", {}), ("elsewhere", {"python": sys.executable})]:
            table = {"kind": f"{scratch}/lengths.py:score"} | reads | python
            measured = live(path, models_of(table, scratch / f"{name} {place}"))
            medians.append(
                median(per_round(measured, n, n + 1)[0] for n in range(given.rounds - 2))
            )
        here, elsewhere = medians
        times = f"{here:.3f} s here and {elsewhere:.3f} s elsewhere, {elsewhere / here - 1:+.0%}"
        print(f"a function of {name}: {times}", flush=True)


def main():
    given = options(__doc__, subjects=2348, rounds=100, parts="rounds,campaign,function")
    with workspace(given.dir) as folder, tempfile.TemporaryDirectory() as scratch:
        path = even_corpus(given.data, folder, given.subjects, given.rounds)
        if given.parts != "function":
            against_libraries(given, folder, path, Path(scratch))
        if "function" in given.parts:
            in_another_interpreter(given, path, Path(scratch))


if __name__ == "__main__":
    main()
