"""Stepping every scorer on invented writings, so that a slip shows before any real work."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from erisk_client.data.writing import Comment, Thread, Writing
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.engine.graph import Gate, Graph
from erisk_client.engine.state import Known, Step
from erisk_client.errors import PartError, TryAgainError
from erisk_client.formats.threads import from_thread
from erisk_client.retry import Retries

RETRIES = Retries(first=1, patience=10)


def _started(subject: str, date: str, title: str, body: str) -> Writing:
    reply = Comment("c1", "neighbour", date, "Thanks for telling us.", "t1")
    return from_thread(subject, Thread("t1", subject, date, title, body, (reply,)))


def _answered(subject: str, date: str, body: str) -> Writing:
    answer = Comment("c2", subject, date, body, "t2")
    return from_thread(subject, Thread("t2", "cook", date, "Bread", "Which flour?", (answer,)))


ROUNDS = [
    [
        _started("gardener", "2024-03-01T09:30:00", "Herbs", "I repotted the basil this morning."),
        _answered("baker", "2024-03-01T23:45:00", "Rye, and a little spelt."),
        _answered("silent", "2024-03-02T12:00:00", ""),
    ],
    [
        _answered("gardener", "2024-03-04T03:10:00", "Café ☕ 東京 example.org &amp; " * 50),
    ],
]
"""Synthetic, with dates and threads. They are few, since each may cost a call to a remote model."""


def try_out(graph: Graph, tried: Collection[str] = ()) -> tuple[list[str], list[Step]]:
    """The invented subjects, and the steps of `ROUNDS`. Nobody is skipped, and no reply is kept.

    Parts and runs that were `tried` before are not called: a middling score stands in for theirs.
    """
    untried = [owner for owner in graph.owners if owner not in tried]
    spared = [name for name in graph.scorers if name in tried]
    wiring = {}
    for name, own in graph.wiring.items():
        if own.only_if:
            open_gate = Gate(own.only_if.scorer, above=float("-inf"), skip_alerted=False)
            own = replace(own, only_if=open_gate)
        wiring[name] = own
    try:
        only = graph.to_redo(untried, stored=spared)
        engine = Engine(replace(graph, wiring=wiring), Services(retries=RETRIES), only)
        steps = []
        for writings in ROUNDS:
            middling = {name: np.full(len(writings), 0.5) for name in spared}
            steps.append(engine.step(writings, Known(middling)))
    except (PartError, TryAgainError) as error:
        error.args = (in_full(error),)
        raise
    return engine.subjects, steps


def in_full(error: BaseException) -> str:
    """The message with the words of the exception behind it: only for invented writings."""
    cause = error.__cause__
    while isinstance(cause, PartError):
        cause = cause.__cause__
    words = " ".join(str(cause or "").split())[:500]
    return str(error) if words in str(error) else f"{error}: {words}"
