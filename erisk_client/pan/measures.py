"""PAN-2012's measures, from the task's overview (Inches and Crestani 2012)."""

from collections.abc import Set
from pathlib import Path
from typing import TypeVar

from erisk_client.errors import InputError
from erisk_client.formats.labels import read_ids, read_line_numbers
from erisk_client.formats.opening import check_rereadable, read_lines
from erisk_client.formats.xml import read_conversations

T = TypeVar("T")

BETAS = {1: 0.5, 2: 3.0}
"""By problem. Precision counts most for authors, and recall for lines."""


def measures(retrieved: float, hits: int, relevant: int, beta: float) -> dict[str, float]:
    def f(beta: float) -> float:
        # (1 + β²)PR / (β²P + R), in counts, which spares an empty run a division by zero.
        return (1 + beta**2) * hits / (beta**2 * relevant + retrieved) if hits else 0.0

    return {
        "precision": hits / max(retrieved, 1),
        "recall": hits / max(relevant, 1),
        "f1": f(1),
        "f_beta": f(beta),
        "beta": beta,
        "retrieved": retrieved,
        "relevant_retrieved": hits,
        "relevant": relevant,
    }


def compare(run: Set[T], truth: Set[T], problem: int) -> dict[str, float]:
    return measures(len(run), len(run & truth), len(truth), BETAS[problem])


def evaluate(run: Path, truth: Path, problem: int) -> dict[str, float]:
    check_rereadable(run)
    check_rereadable(truth)
    if problem == 1:
        # Each list tells whether a `user` at the top of the other is a header or an author.
        result = compare(read_ids(run, read_ids(truth)), read_ids(truth, read_ids(run)), problem)
    else:
        result = compare(read_flagged_lines(run), read_flagged_lines(truth), problem)
    if not result["relevant"]:
        raise InputError(f"{truth}: it is empty, so there is nothing to find")
    return result


def read_flagged_lines(path: Path) -> set[tuple[str, int]]:
    """Conversation ids and line numbers, from two columns or from XML shaped like a corpus."""
    first = next((line for line in read_lines(path) if line.strip()), "")
    if not first.lstrip().startswith("<"):
        return read_line_numbers(path)
    conversations = read_conversations(path, bare=True)
    return {(each.id, message.line) for each in conversations for message in each.messages}
