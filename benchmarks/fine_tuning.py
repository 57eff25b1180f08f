"""Whether `screening` gains from a `bert` that is fine-tuned on the queue.

Prints the table of docs/screening.md: average precision after all writings, by cross-validation on
the training halves alone. The defaults are small, to suit a CPU.
"""

import tomllib

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.tasks import read_half, row
from benchmarks.workload import options
from erisk_client.evaluation.bootstrap import RESAMPLES, Estimate
from erisk_client.lineup.parse import built_in_lineups, read_lineup
from erisk_client.training.fitting import examples_for, fit_features
from erisk_client.training.folds import out_of_fold
from erisk_client.training.splitting import Splitting

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SYMPTOMS = {"cssrs": "self-harm", "severe": "self-harm"}
COMPARED = ["bert", "vote", "vote-with-bert", "stack", "stack-with-bert"]


def screening_with_bert(task, given):
    document = tomllib.loads(built_in_lineups()["screening"].read_text())
    features, scorers = document["features"], document["scorers"]
    features["sentences"]["symptoms"] = SYMPTOMS.get(task, "depression")
    features["nearest"] = {"kind": "queue", "feature": "sentences", "size": given.size}
    settings = {name: vars(given)[name] for name in ("model", "window", "epochs", "learning_rate")}
    scorers["bert"] = {"kind": "bert", "queue": "nearest", **settings}
    for name in ("vote", "stack"):
        members = [*scorers[name]["members"], "bert"]
        scorers[f"{name}-with-bert"] = scorers[name] | {"members": members}
    document["runs"] = [{"scorer": name, "policy": "threshold"} for name in COMPARED]
    return read_lineup(document)


def average_precision(labels, scores):
    """The resamples are the same in every call, so that differences are paired."""
    drawn = np.random.default_rng(0).integers(len(labels), size=(RESAMPLES, len(labels)))
    resampled = [average_precision_score(labels[rows], scores[rows]) for rows in drawn]
    return Estimate(average_precision_score(labels, scores), np.array(resampled))


def shown(gain):
    low, high = gain.interval
    return f"{gain.value:+.3f} ({low:+.3f} to {high:+.3f})"


def main():
    bert = {"model": MINILM, "size": 6, "window": 96, "epochs": 2, "learning_rate": 1e-4}
    given = options(__doc__, tasks="esconv", folds=2, **bert)
    print(row("Task", "Chance", "`bert`", "Vote", "Gain with `bert`", "Stack", "Gain with `bert`"))
    print(row("---", *["--:"] * 6))
    for task in given.tasks.split(","):
        lineup = screening_with_bert(task, given)
        data = examples_for(lineup, read_half(given.data, task, "train"))
        fit_features(lineup, data)
        found = out_of_fold(lineup, data, COMPARED, Splitting(given.folds))
        quality = {
            name: average_precision(data.labels, found[name].scores[-1]) for name in COMPARED
        }
        cells = [f"{data.labels.mean():.3f}", f"{quality['bert'].value:.3f}"]
        for name in ("vote", "stack"):
            gain = quality[f"{name}-with-bert"] - quality[name]
            cells += [f"{quality[name].value:.3f}", shown(gain)]
        print(row(task, *cells), flush=True)


if __name__ == "__main__":
    main()
