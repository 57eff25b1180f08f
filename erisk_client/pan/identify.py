"""Applying a detector to a collection, and writing what it finds."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from erisk_client.errors import InputError
from erisk_client.files import check_output, save
from erisk_client.formats.csv_writing import csv_lines, guard
from erisk_client.formats.xml import Conversation, conversations_xml
from erisk_client.model.arrays import Floats
from erisk_client.pan.detector import Detector, Ranking, Rows
from erisk_client.pan.parties import Collection, Parties, reason_to_drop
from erisk_client.terminal import printable, progress

AUTHORS, LINES, REVIEW = "problem1.txt", "problem2.xml", "authors.csv"

_QUOTED = 3
_LONGEST_QUOTE = 500

_QUOTE_COLUMNS = [
    f"{column}_{n}" for n in range(1, _QUOTED + 1) for column in ("conversation", "line", "text")
]
_COLUMNS = ["rank", "author", "flagged", "score", "suspicion", "role", "conversations"]
_COLUMNS += _QUOTE_COLUMNS

_Quotes = dict[str, list[tuple[float, str, int, str]]]
"""By author: (leaning, conversation, line, text)."""


@dataclass(frozen=True)
class Findings:
    conversations: int
    messages: int
    dropped: dict[str, int]
    authors_scored: int
    authors_flagged: int
    lines_flagged: int


def rank_authors(collection: Collection, detector: Detector) -> tuple[Ranking, Counter[str]]:
    """Everyone with a conversation that passes the pre-filter, and why the others did not."""
    stages, settings = detector.stages, detector.settings
    authors: list[str] = []
    evidence: list[Floats] = [np.empty((0, 2))]
    dropped: Counter[str] = Counter()
    for batch in progress(collection.batches(), "Scoring"):
        reasons = [reason_to_drop(conversation, settings.min_messages) for conversation in batch]
        dropped.update(filter(None, reasons))
        if kept := [c for c, reason in zip(batch, reasons, strict=True) if not reason]:
            parties = Parties.of(kept, stages.cleaning.revision)
            authors += parties.authors
            evidence.append(stages.evidence(Rows(parties, stages.tfidf)))
    return settings.rank(authors, np.concatenate(evidence)), dropped


def identify(
    corpus: Path,
    models: Path,
    out: Path,
    threshold: float | None,
    review: int,
    all_lines: bool,
    force: bool,
) -> Findings:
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
    lines = _Lines(detector, set(flagged), set(ranking.authors[: len(flagged) + review]), all_lines)
    out.mkdir(0o700, parents=True, exist_ok=True)
    save(out / LINES, map(str.encode, conversations_xml(lines.flag(collection))))
    save(out / AUTHORS, (f"{guard(author)}\n".encode() for author in flagged))
    save(out / REVIEW, csv_lines(_COLUMNS, _review(ranking, len(flagged), lines.quotes)))
    return Findings(
        collection.conversations,
        collection.messages,
        dict(sorted(dropped.items())),
        len(ranking.authors),
        len(flagged),
        lines.count,
    )


class _Lines:
    """Reads the lines of the authors under review, in conversations that were dropped too."""

    def __init__(self, detector: Detector, flagged: set[str], read: set[str], every: bool) -> None:
        self._stages, self._flagged, self._read, self._every = detector.stages, flagged, read, every
        self.quotes: _Quotes = defaultdict(list)
        self.count = 0

    def flag(self, collection: Collection) -> Iterator[Conversation]:
        for batch in progress(collection.batches(), "Choosing lines"):
            lines = [(c.id, m) for c in batch for m in c.messages if m.author in self._read]
            if not lines:
                continue
            leanings = self._stages.leanings([message.text for _, message in lines])
            chosen = defaultdict(list)
            for (conversation, message), leaning in zip(lines, leanings.tolist(), strict=True):
                if leaning > 0:
                    quote = leaning, conversation, message.line, message.text[:_LONGEST_QUOTE]
                    self._offer(message.author, quote)
                if message.author in self._flagged and (leaning > 0 or self._every):
                    chosen[conversation].append(message)
                    self.count += 1
            yield from (Conversation(name, tuple(messages)) for name, messages in chosen.items())

    def _offer(self, author: str, quote: tuple[float, str, int, str]) -> None:
        best = self.quotes[author]
        if all(quote[-1] != other[-1] for other in best):
            heapq.heappush(best, quote)
            if len(best) > _QUOTED:
                heapq.heappop(best)


def _review(ranking: Ranking, flagged: int, quotes: _Quotes) -> Iterator[list[object]]:
    for rank, (author, *scores, conversations) in enumerate(zip(*ranking, strict=True), 1):
        cells: list[object] = []
        for _, conversation, line, text in sorted(quotes.get(author, ()), reverse=True):
            cells += [conversation, line, printable(text)]
        cells += [""] * (len(_QUOTE_COLUMNS) - len(cells))
        rounded = [round(float(score), 6) for score in scores]
        yield [rank, author, int(rank <= flagged), *rounded, int(conversations), *cells]
