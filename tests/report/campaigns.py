"""Small campaigns whose every number is chosen here, written straight into a store."""

import numpy as np

from erisk_client.data.writing import Writing
from erisk_client.engine.state import Answer, Step
from erisk_client.store import schema
from erisk_client.store.identity import Identity
from erisk_client.store.schema import MISSED, STALE
from erisk_client.store.write import Writer, open_writing

THRESHOLDS = (0.7, 0.9)
LABELS = {"ash": 1, "birch": 1, "cedar": 0, "dogwood": 0}
# Birch falls silent in round 1, and dogwood arrives in it.
SCORES = [
    {"ash": 0.2, "birch": 0.3, "cedar": 0.1},
    {"ash": 0.75, "cedar": 0.8, "dogwood": 0.1},
    {"ash": 0.95, "birch": 0.4},
]
# Two launches of 10 and 20 seconds, a minute apart; the first was killed.
LAUNCHES = [(1, 1000, 1010, "running", "", None), (2, 1070, 1090, "finished", "", None)]
COMMITTED = [1005, 1080, 1084]
TIMINGS = [
    (1, None, "startup", "", 1),
    (1, 0, "preprocess", "", 1),
    (1, 0, "features", "words", 4),
    (1, 0, "predict", "run 1", 1),
    (1, 0, "network", "", 3),
    (2, None, "startup", "", 1),
    (2, 1, "features", "words", 2),
    (2, 1, "predict", "linear", 1),
    (2, 1, "timeouts", "", 12),
    (2, 2, "store", "", 1),
    (2, 2, "network", "", 2),
    (2, 2, "other", "", 1),
]
ATTEMPTS = [
    (1, 0, None, 1001, 1, "ok", 0),
    (1, 0, 0, 1008, 2, "ok", 0),
    (2, 1, None, 1071, 5, "timeout", 1),
    (2, 1, 1, 1077, 3, "timeout", 2),
    (2, 1, None, 1082, 0.5, "http 503", 0.5),
    (2, 2, 1, 1086, 2, "ok", 0),
]


def post(subject, number):
    return f"Synthetic marigold note {number} by {subject}"


def write_campaign(
    db,
    scores=SCORES,
    launches=LAUNCHES,
    names=("eager", "wary"),
    thresholds=THRESHOLDS,
    incidents=(),
):
    """Both runs send the same scores, and alert above their own thresholds."""
    with open_writing(db) as connection:
        writer = Writer(connection, db)
        parts = (["words", "linear"], ["words", "table"])
        runs = [
            {"name": name, "scorer": uses[1], "policy": "threshold", "parts": uses}
            | {"fingerprint": name}
            for name, uses in zip(names, parts, strict=True)
        ]
        writer.claim(Identity("http://127.0.0.1:1", "writings", "", "f"), f"{db}-models", runs)
        connection.exec_driver_sql("BEGIN")  # Or each row would wait for the disk.
        latest, highest = {}, {}
        for number, wrote in enumerate(scores):
            new = [subject for subject in wrote if subject not in latest]
            latest |= wrote
            highest = {s: max(score, highest.get(s, score)) for s, score in latest.items()}
            sent, peaks = np.array(list(latest.values())), np.array(list(highest.values()))
            answers = [Answer(peaks > t, sent, np.full(len(sent), t)) for t in thresholds]
            active = np.flatnonzero([subject in wrote for subject in latest])
            step = Step(new, active, np.zeros((len(active), 1), np.uint8), {}, answers, [])
            writings = [Writing(subject, post(subject, number)) for subject in wrote]
            writer.add_round(number, writings, step, "delivered")
        for number, committed in enumerate(COMMITTED):
            this_round = schema.rounds.c.number == number
            connection.execute(schema.rounds.update().where(this_round).values(committed=committed))
        writer.put(schema.launches, launches)
        if scores:
            writer.put(schema.timings, TIMINGS)
            writer.put(schema.attempts, ATTEMPTS)
        for number, run, kind in incidents:
            detail = f"Synthetic {kind} in round {number}."
            writer.put(schema.incidents, [(2, number, run, 1080, kind, detail)])
            if kind == "stale":
                writer.put(schema.deliveries, [(number, run, STALE)])
            if kind == "gap":
                writer.put(schema.deliveries, [(number, each, MISSED) for each in range(2)])
        connection.commit()
    return db


def add_rows(db, table, *rows):
    with open_writing(db) as connection:
        connection.execute(
            table.insert(), [dict(zip(table.c.keys(), r, strict=True)) for r in rows]
        )
        connection.commit()


def crowd(seed=0, noise=0.15, subjects=200):
    """Three rounds of scores, and labels. Every fourth subject is positive, and scores higher."""
    random = np.random.default_rng(seed)
    labels = {f"s{number}": int(number % 4 == 0) for number in range(subjects)}
    scores = [
        {name: 0.4 + 0.35 * label + random.normal(0, noise) for name, label in labels.items()}
        for _ in range(3)
    ]
    return scores, labels


def write_labels(path, labels=LABELS):
    path.write_text("".join(f"{subject} {label}\n" for subject, label in labels.items()), "utf-8")
    return path
