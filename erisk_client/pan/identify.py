"""Applying a detector to a collection, and writing what it finds."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from erisk_client.errors import InputError
from erisk_client.files import check_output, save
from erisk_client.formats.csv_writing import csv_lines, guard
from erisk_client.formats.xml import Conversation, conversations_xml
from erisk_client.model.arrays import Floats
from erisk_client.pan.detector import Collection, Detector, Parties, Ranking, Rows, reason_to_drop
from erisk_client.terminal import printable, progress

AUTHORS, LINES, REVIEW = "problem1.txt", "problem2.xml", "authors.csv"

_QUOTED = 3
_LONGEST_QUOTE = 500

_QUOTE_COLUMNS = [
    f"{column}_{n}" for n in range(1, _QUOTED + 1) for column in ("conversation", "line", "text")
]
_COLUMNS = ["rank", "author", "flagged", "score", "suspicion", "role", "conversations"]
_COLUMNS += _QUOTE_COLUMNS

_Quotes = dict[str, dict[str, tuple[float, str, int, str]]]
"""By author and then by text: (leaning, conversation, line, text)."""


def rank_authors(collection: Collection, detector: Detector) -> tuple[Ranking, Counter[str]]:
    """Everyone with a conversation that passes the pre-filter, and why the others did not."""
    settings = detector.settings
    authors: list[str] = []
    evidence: list[Floats] = [np.empty((0, 2))]
    dropped: Counter[str] = Counter()
    for batch in progress(collection.batches(), "Scoring"):
        reasons = [reason_to_drop(conversation, settings.min_messages) for conversation in batch]
        dropped.update(filter(None, reasons))
        if kept := [c for c, reason in zip(batch, reasons, strict=True) if not reason]:
            parties = Parties.of(kept, detector.cleaning.revision)
            authors += parties.authors
            evidence.append(detector.evidence(Rows(parties, detector.tfidf)))
    return settings.rank(authors, np.concatenate(evidence)), dropped


def identify(
    corpus: Path,
    models: Path,
    out: Path,
    threshold: float | None,
    review: int,
    all_lines: bool,
    force: bool,
) -> dict[str, Any]:
    """Write both runs and the ranked list, which quotes the flagged and the next `review`."""
    if threshold is not None and math.isnan(threshold):
        raise InputError("--threshold must be a number from 0 to 1")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: exists and is not a folder; choose another --out")
    for name in (AUTHORS, LINES, REVIEW):
        check_output(out / name, force)
    detector = Detector.load(models)
    collection = Collection.read(corpus)
    ranking, dropped = rank_authors(collection, detector)
    flagged = ranking.above(detector.settings.threshold if threshold is None else threshold)
    read = set(ranking.authors[: len(flagged) + review])
    lines, quotes = _choose_lines(collection, detector, set(flagged), read, all_lines)
    out.mkdir(0o700, parents=True, exist_ok=True)
    save(out / LINES, map(str.encode, conversations_xml(lines)))
    save(out / AUTHORS, (f"{guard(author)}\n".encode() for author in flagged))
    save(out / REVIEW, csv_lines(_COLUMNS, _review(ranking, len(flagged), quotes)))
    return {
        "conversations": collection.conversations,
        "messages": collection.messages,
        "dropped": dict(sorted(dropped.items())),
        "authors_scored": len(ranking.authors),
        "authors_flagged": len(flagged),
        "lines_flagged": sum(len(conversation.messages) for conversation in lines),
    }


def _choose_lines(
    collection: Collection, detector: Detector, flagged: set[str], read: set[str], all_lines: bool
) -> tuple[list[Conversation], _Quotes]:
    """The flagged authors' lines, and quotes of all who are `read`, even in dropped chats."""
    chosen = defaultdict(list)
    quotes: _Quotes = defaultdict(dict)
    for batch in progress(collection.batches(), "Choosing lines"):
        lines = [(c.id, m) for c in batch for m in c.messages if m.author in read]
        leanings = detector.leanings([m.text for _, m in lines]).tolist() if lines else []
        for (conversation, message), leaning in zip(lines, leanings, strict=True):
            if leaning > 0:
                text = message.text[:_LONGEST_QUOTE]
                quotes[message.author].setdefault(text, (leaning, conversation, message.line, text))
            if message.author in flagged and (leaning > 0 or all_lines):
                chosen[conversation].append(message)
    return [Conversation(name, tuple(messages)) for name, messages in chosen.items()], quotes


def _review(ranking: Ranking, flagged: int, quotes: _Quotes) -> Iterator[list[object]]:
    for rank, (author, *scores, conversations) in enumerate(zip(*ranking, strict=True), 1):
        cells: list[object] = []
        for _, conversation, line, text in heapq.nlargest(_QUOTED, quotes[author].values()):
            cells += [conversation, line, printable(text)]
        cells += [""] * (len(_QUOTE_COLUMNS) - len(cells))
        rounded = [round(float(score), 6) for score in scores]
        yield [rank, author, int(rank <= flagged), *rounded, int(conversations), *cells]
