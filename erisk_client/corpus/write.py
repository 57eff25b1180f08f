"""Saving a corpus, whole or split, with its labels. A file appears whole or not at all."""

import gzip
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

import msgspec

from erisk_client.corpus.order import needs_numbers
from erisk_client.data.corpus import Corpus, has_threads, without_threads
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.files import check_output, whole
from erisk_client.formats.csv_writing import csv_lines
from erisk_client.formats.labels import label_lines, read_label_lines
from erisk_client.formats.opening import is_gzipped, kind_of, stem_of
from erisk_client.terminal import note, progress

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_COLUMNS = ("subject", "date", "title", "text")


def split_corpus(corpus: Corpus, test_share: float = 0.5, seed: int = 0) -> tuple[Corpus, Corpus]:
    """The training and test corpora. They depend only on the names, the labels and the seed."""
    if not 0 < test_share < 1:
        raise InputError(f"the test share must lie between 0 and 1, not {test_share}")
    test: set[str] = set()
    for label in (0, 1):
        members = [subject for subject in corpus.histories if corpus.labels[subject] == label]
        if len(members) < 2:
            raise InputError(f"a split needs at least 2 subjects labelled {label}")
        members.sort(key=lambda subject: sha256(f"{seed} {subject}".encode()).digest())
        wanted = max(round(len(members) * test_share), 1)
        test.update(members[: min(wanted, len(members) - 1)])  # Each side gets at least one.
    return corpus.subset(s for s in corpus.subjects if s not in test), corpus.subset(sorted(test))


def write_corpus(corpus: Corpus, path: Path) -> None:
    """JSON Lines, CSV or TSV, gzipped or not, as the file's name says.

    The writings are numbered if their dates would put any of them in another order.
    """
    numbered = needs_numbers(list(corpus.histories.values()))
    histories = progress(corpus.histories.values(), f"Writing {path}")
    if separator := _SEPARATORS.get(kind_of(path)):
        header = (*_COLUMNS, "number") if numbered else _COLUMNS
        rows = (row for history in histories for row in _rows(without_threads(history), numbered))
        _save(path, csv_lines(header, (row.values() for row in rows), separator))
        if any(map(has_threads, corpus.histories.values())):
            note(f"{path} holds each subject's own text only; JSON Lines would keep the threads")
    else:
        encoder = msgspec.json.Encoder()
        _save(path, (encoder.encode_lines(_rows(history, numbered)) for history in histories))


def write_labels(labels: Mapping[str, int], path: Path) -> None:
    _save(path, [label_lines(labels).encode()])


def labels_path(path: Path) -> Path:
    """Where a corpus file's labels go, and are found again."""
    return path.with_name(f"{stem_of(path)}-labels.txt")


def check_free(path: Path, force: bool) -> None:
    """Refuse, before any work is done, a place where writing would fail or destroy something."""
    if kind_of(path) not in (".jsonl", ".ndjson", *_SEPARATORS):
        raise InputError(f"{path}: the name must end in .jsonl, .csv or .tsv, or those and .gz")
    check_output(path, force)


def save(corpora: Mapping[Path, Corpus], force: bool) -> None:
    """Write each corpus with its labels beside it, or, if something is in the way, none."""
    labels = {}
    for path, corpus in corpora.items():
        check_free(path, force)
        beside = labels_path(path)
        if corpus.labels and not _holds(beside, corpus.labels):
            check_output(beside, force)
            labels[beside] = corpus.labels
        elif not corpus.labels and beside.exists():
            note(f"{beside} was there before, and will be taken for the labels of {path}")
    for path, corpus in corpora.items():
        write_corpus(corpus, path)
    for path, known in labels.items():
        write_labels(known, path)


def _holds(path: Path, labels: Mapping[str, int]) -> bool:
    """Converting `a.csv` to `a.jsonl` finds `a-labels.txt` in place already."""
    try:
        return read_label_lines(path) == labels
    except InputError:
        return False


def _rows(history: Sequence[Writing], numbered: bool) -> Iterator[dict[str, object]]:
    for number, writing in enumerate(history):
        row = {column: getattr(writing, column) for column in _COLUMNS}
        if numbered:
            row["number"] = number
        if writing.thread:
            row["thread"] = writing.thread
        if writing.more_threads:
            row["more_threads"] = writing.more_threads
        yield row


def _save(path: Path, chunks: Iterable[bytes]) -> None:
    with whole(path) as file:
        if is_gzipped(path):
            # With no name and no time inside, the same corpus gives the same bytes.
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as zipped:
                zipped.writelines(chunks)
        else:
            file.writelines(chunks)
