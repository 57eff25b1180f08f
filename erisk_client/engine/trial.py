"""Stepping every scorer on invented writings, so that a mistake shows before any real work."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from erisk_client.data.writing import Comment, Thread, Writing
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.engine.graph import Gate, Graph
from erisk_client.engine.state import Known, Step
from erisk_client.errors import PartError, TryAgainError
from erisk_client.formats.threads import from_thread
from erisk_client.retry import Retries, current_retries


def brief_retries() -> Retries:
    """Someone is waiting for a trial, so a server that is down ends it within seconds."""
    usual = current_retries()
    return Retries(min(usual.first, 1), usual.longest, min(usual.patience, 10))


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

VARIED_ROUNDS = [
    *ROUNDS,
    [
        _started(
            "baker", "2024-03-05T02:20:00", "Tired", "I can't sleep, and I feel sad and alone."
        ),
        _answered(
            "silent", "2024-03-05T18:00:00", "We had a great day out, thank you all so much!"
        ),
        _started("player", "2024-03-05T21:00:00", "", "I lost my money again and nobody knows."),
    ],
    [
        _answered("baker", "2024-03-06T08:05:00", "Work has been hard, but my friends help a lot."),
        _answered("player", "2024-03-06T13:30:00", "Do you think that the new game is worth it?"),
    ],
]
"""More of them, with everyday words, for models that cost nothing to call."""


def try_out(
    graph: Graph, tried: Collection[str] = (), rounds: Sequence[Sequence[Writing]] = ROUNDS
) -> tuple[list[str], list[Step]]:
    """The invented subjects, and each round's step. Nobody is skipped, and no reply is kept.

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
        engine = Engine(replace(graph, wiring=wiring), Services(retries=brief_retries()), only)
        steps = []
        for writings in rounds:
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
