"""The calls that a gate saves on esconv's test half, against the recall that it loses.

The gated judge stands in for a good LLM: when asked, it gives the score of `screening`'s stack.
"""

import tomllib
from collections import Counter

import numpy as np

from benchmarks.tasks import labels_of, read_half, row
from benchmarks.workload import options, workspace
from erisk_client import SubjectScorer, train
from erisk_client.engine.engine import Engine
from erisk_client.lineup.parse import built_in_lineups
from erisk_client.model.part import settings_of

GATES = [
    None,
    {},
    *({"scorer": "words-plain", "above": above} for above in (0.2, 0.3, 0.4, 0.5)),
    *({"scorer": "symptoms", "above": above} for above in (0.3, 0.35, 0.4)),
]


class Judge(SubjectScorer):
    def score(self, subject):
        subject.count("calls")
        return subject.scores["stack"]


def outcome(models, test):
    """The calls made, whom the judge was ever asked about, and whom it alerted on."""
    engine, usage = Engine(models), Counter()
    for number in range(test.rounds):
        step = engine.step(test.round(number))
        usage.update(step.usage.get("judge", {}))
    return usage["calls"], step.answers[0].scores > 0, step.answers[0].decisions


def described(gate):
    if gate is None:
        return "none"
    return f"`{gate['scorer']}` above {gate['above']}" if gate else "only the alerted are skipped"


def main():
    given = options(__doc__)
    corpus, test = (read_half(given.data, "esconv", half) for half in ("train", "test"))
    labels = labels_of(test)
    lineup = tomllib.loads(built_in_lineups()["screening"].read_text())
    print(row("Gate", "Calls", "Saved", "Positives never asked about", "Recall", "Precision"))
    print(row("---", *["---:"] * 5))
    with workspace(given.dir) as folder:
        screening = train(corpus, folder / "screening", lineup=lineup, overwrite=True)
        policy = {"kind": "threshold", **settings_of(screening.runs[0].policy)}
        lineup["runs"] = [{"scorer": "judge", "policy": policy}]
        for gate in GATES:
            judge = {"kind": Judge, "reads": ["stack"]}
            lineup["scorers"]["judge"] = judge if gate is None else judge | {"only_if": gate}
            again = {"overwrite": True, "reuse": folder / "screening"}
            calls, asked, alerted = outcome(
                train(corpus, folder / "gated", lineup=lineup, **again), test
            )
            if gate is None:
                all_calls = calls
            shares = [1 - calls / all_calls, np.mean(~asked[labels])]
            quality = [np.mean(alerted[labels]), np.mean(labels[alerted])]
            cells = [*(f"{share:.0%}" for share in shares), *(f"{each:.2f}" for each in quality)]
            print(row(described(gate), f"{calls:,}", *cells), flush=True)


if __name__ == "__main__":
    main()
