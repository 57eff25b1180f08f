"""The built-in line-ups, trained on each task's training half and measured on its test half.

Prints the tables of docs/quality.md, and then every measure of every run. `--dir` keeps the
models, so that a second run only measures.
"""

import subprocess
import sys

import numpy as np

from benchmarks.tasks import TASKS, labels_of, read_half, row, stream
from benchmarks.workload import options, workspace
from erisk_client import Models
from erisk_client.corpus.write import save
from erisk_client.evaluation.bootstrap import Bootstrap, Estimate

SYMPTOMS = {"cssrs": "self-harm", "severe": "self-harm"}
AT_RISK = TASKS[:4]
EVERYONE, PAPER = "alert on everyone", "the paper's ten runs"
BEST = {"erde50": np.min, "f_latency": np.max, "ndcg100": np.max}
SHOWN = ["precision", "recall", "f1", "erde5", "erde50", "f_latency"]


def trained(corpus_file, lineup, *arguments):
    out = corpus_file.with_name(f"{corpus_file.stem}-{lineup}")
    if not out.exists():
        corpus = [] if lineup == "zero-shot" else [corpus_file]
        command = ["train", *corpus, "--lineup", lineup, "--out", out, *arguments]
        erisk = [sys.executable, "-P", "-m", "erisk_client"]
        subprocess.run([*erisk, *map(str, command)], check=True, stdout=sys.stderr)
    return Models.load(out)


def measure_task(task, given, folder):
    """For each group of runs, each run's name and its estimates."""
    file = folder / f"{task}.jsonl"
    save({file: read_half(given.data, task, "train")}, force=True)
    symptoms = ["--symptoms", SYMPTOMS.get(task, "depression")]
    groups = {PAPER: [trained(file, "unsl-2021-t1"), trained(file, "unsl-2021-t2")]}
    groups["`default`"] = [trained(file, "default")]
    groups["`screening`"] = [trained(file, "screening", *symptoms)]
    groups["`zero-shot`"] = [trained(file, "zero-shot", *symptoms)]

    test = read_half(given.data, task, "test")
    bootstrap = Bootstrap(labels_of(test))
    measured = {EVERYONE: [(EVERYONE, bootstrap.decisions(np.ones(len(test.subjects), int)))]}
    for group, lineups in groups.items():
        measured[group] = [
            (run.name, bootstrap.decisions(delays) | bootstrap.ranking(scores, test.subjects))
            for models in lineups
            for run, delays, scores in zip(models.runs, *stream(models, test), strict=True)
        ]
    return measured


def best(runs, measure):
    """The best run is chosen anew in each resample."""
    estimates = [own[measure] for _, own in runs]
    resampled = BEST[measure]([estimate.resampled for estimate in estimates], axis=0)
    return Estimate(BEST[measure]([estimate.value for estimate in estimates]), resampled)


def mean_ratio(results, tasks, group, measure):
    """The group's best over the paper's best: the geometric mean over these tasks."""
    pairs = [[best(results[task][name], measure) for name in (group, PAPER)] for task in tasks]
    value = np.mean([np.log(ours.value / theirs.value) for ours, theirs in pairs])
    resampled = np.mean([np.log(ours.resampled / theirs.resampled) for ours, theirs in pairs], 0)
    return Estimate(np.exp(value), np.exp(resampled))


def shown(estimate, digits=3):
    low, high = estimate.interval
    return f"{estimate.value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def print_best(results):
    print(row("Task", "Best run of", "ERDE50", "F-latency", "NDCG@100"))
    print(row(*["---"] * 5))
    for task, groups in results.items():
        for group, runs in groups.items():
            cells = [shown(best(runs, name)) if name in runs[0][1] else "" for name in BEST]
            print(row(task, group, *cells))


def print_ratios(results):
    print("\n" + row("Line-up", "Measure", *TASKS, "First four"))
    print(row(*["---"] * (len(TASKS) + 3)))
    columns = [*([task] for task in TASKS), AT_RISK]
    for group in ("`screening`", "`default`"):
        for measure, name in [("erde50", "ERDE50"), ("ndcg100", "NDCG@100")]:
            ratios = [mean_ratio(results, tasks, group, measure) for tasks in columns]
            print(row(group, name, *(shown(ratio, 2) for ratio in ratios)))


def print_by_run(results):
    """ERDE50 and F-latency."""
    print("\n" + row("Line-up", "Run", *TASKS))
    print(row(*["---"] * (len(TASKS) + 2)))
    for group, runs in results[TASKS[0]].items():
        for number, (name, _) in enumerate(runs if group != EVERYONE else []):
            measured = [results[task][group][number][1] for task in TASKS]
            cells = [f"{own['erde50'].value:.3f}/{own['f_latency'].value:.2f}" for own in measured]
            print(row("paper" if group == PAPER else group, name, *cells))


def print_runs(results):
    for task, groups in results.items():
        print(f"\n### {task}\n")
        print(row("Line-up", "Run", "P", "R", "F1", "ERDE5", "ERDE50", "F-latency"))
        print(row("---", "---", *["---:"] * len(SHOWN)))
        for group, runs in groups.items():
            label = {EVERYONE: "", PAPER: "paper"}.get(group, group)
            for name, own in runs:
                print(row(label, name, *(f"{own[measure].value:.3f}" for measure in SHOWN)))


def main():
    given = options(__doc__)
    with workspace(given.dir) as folder:
        results = {task: measure_task(task, given, folder) for task in TASKS}
    print_best(results)
    print_ratios(results)
    print_by_run(results)
    print_runs(results)


if __name__ == "__main__":
    main()
