"""Models that a team has trained already, over HTTP, against their libraries on the same text.

The library reads what the model is defined on: a whole history, or its last 20 writings. It is
timed on a tenth of the subjects, and its time is multiplied by ten.
"""

import tempfile
from pathlib import Path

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


def main():
    given = options(__doc__, subjects=2348, rounds=100, parts="rounds,campaign")
    with workspace(given.dir) as folder, tempfile.TemporaryDirectory() as scratch:
        training = training_corpus(given.data, folder)
        path = even_corpus(given.data, folder, given.subjects, given.rounds)
        corpus = read_corpus(path)
        for name, table, library in trained(read_corpus(training), Path(scratch)):
            lineup = {"scorers": {"s": table}, "runs": [{"scorer": "s", "policy": "threshold"}]}
            models = train(None, Path(scratch, name), lineup=lineup, allow_code=True).folder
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


if __name__ == "__main__":
    main()
