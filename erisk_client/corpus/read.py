"""The one way in: whatever files, folders or rows a team has, as one corpus."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

from erisk_client.corpus.lab_files import Contents, is_pan, read_chats
from erisk_client.corpus.release import (
    Labelling,
    Names,
    ReleasePart,
    absolute,
    label_subjects,
    name_subjects,
    read_parts,
)
from erisk_client.corpus.rows import ROWS, corpus_header, read_rows
from erisk_client.data.corpus import Corpus, PackedHistory, renamed
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.labels import read_label_lines
from erisk_client.formats.names import exact_name
from erisk_client.formats.opening import CHAT_SUBJECTS, AmbiguityError, Choices, kind_of
from erisk_client.formats.threads import merged
from erisk_client.terminal import note

Paths = str | Path | Sequence[str | Path]
Rows = Iterable[Mapping[str, Any]]
"""Dicts, or a pandas DataFrame."""
CorpusLike = Corpus | Paths | Rows
Labels = Mapping[str, int] | str | Path


def read_corpus(
    paths: Paths | Rows,
    labels: Paths = (),
    *,
    labelled: bool = False,
    by: str | None = None,
    day_first: bool | None = None,
    quoted: bool | None = None,
) -> Corpus:
    """Read and combine any supported files or release folders, or read rows that are in memory.

    Args:
        paths: One path or several; or a pandas DataFrame or a list of dicts, with a writing a row
            in the columns `subject`, `text` and, if known, `date`, `title` and `label`.
        labels: Files of labels, in place of those found with the corpus.
        labelled: Require a label for everyone, and both classes.
        by: What a subject is: a column's name or, in PAN's XML, "author" (the default) or
            "conversation".
        day_first: Whether 01/02/2024 is in February, if no other date in the file tells.
        quoted: Whether a table's quotes enclose cells, or are part of the text.

    Example:
        corpus = read_corpus("train.jsonl", "train-labels.txt")
        print(corpus.histories[corpus.subjects[0]][0].text)
    """
    paths, rows = _paths_or_rows(paths)
    labels = as_paths(labels)
    # Unless labels are asked for, a fault in those that were found leaves the corpus unlabelled.
    choices = Choices(by, day_first, quoted)
    corpus, names, labelling = _read(paths, labels, choices, labelled or bool(labels), rows)
    for part, own in names.items():
        missing = [s for s, name in own.items() if part.histories[s] and name not in corpus.labels]
        files = " and ".join(map(str, labelling.files.get(part, ())))
        if missing and labelled and not files and not part.labels:
            raise InputError(
                f"{part.files[missing[0]]}: {_some(missing)} no label, "
                "as no labels were found; name their file with --labels, or their column 'label'"
            )
        if missing and labelled:
            place = f" in {files}" if files else ""
            raise InputError(f"{part.files[missing[0]]}: {_some(missing)} no label{place}")
        if missing and corpus.labels:
            note(f"{files or part.origin}: {_some(missing)} writings but no label")
    if labelled and len(classes := set(corpus.labels.values())) == 1:
        files = ", ".join(map(str, labelling.unused or paths or [ROWS]))
        raise InputError(
            f"{files}: every subject is labelled {classes.pop()}; both classes, 0 and 1, are needed"
        )
    return corpus


def read_labels(path: Path) -> dict[str, int]:
    """The labels in a labels file, or those of a corpus under the names that reading it gives."""
    if not _is_corpus(path):
        return read_label_lines(path)
    try:
        # Labels do not depend on the order of writings, so either reading of the dates will do.
        labels = _read([path], (), Choices(day_first=False), strict=True)[0].labels
    except AmbiguityError as error:
        raise InputError(
            f"{error}. Give that option to `erisk corpus labels`, and use the labels that it prints"
        ) from None
    if not labels:
        raise InputError(f"{path}: no labels were found with this corpus; name the labels file")
    return dict(labels)


def as_corpus(corpus: CorpusLike, labels: Paths = (), labelled: bool = False) -> Corpus:
    """What a public function was given as its corpus."""
    if not isinstance(corpus, Corpus):
        return read_corpus(corpus, labels, labelled=labelled)
    known: dict[str, int] = {}
    for path in as_paths(labels):
        known |= read_labels(path)
    return _checked(Corpus(corpus.histories, known or corpus.labels))


def as_paths(paths: Any) -> list[Path]:
    several = isinstance(paths, Iterable) and not isinstance(paths, str | Mapping)
    items = list(paths) if several else [paths]
    for item in items:
        if not isinstance(item, str | PathLike):
            raise InputError(
                f"expected paths, not a {type(item).__name__}. A corpus can also be one DataFrame "
                "or list of dicts, with labels in a column 'label', or Corpus(histories, labels)"
            )
    return list(map(Path, items))


def as_labels(labels: Labels) -> Mapping[str, int]:
    if isinstance(labels, Mapping):
        return labels
    if not isinstance(labels, str | PathLike):
        raise InputError(f"labels must be one path or a dict, not a {type(labels).__name__}")
    return read_labels(Path(labels))


def _read(
    paths: Sequence[Path], labels: Sequence[Path], choices: Choices, strict: bool, rows: Any = None
) -> tuple[Corpus, Names, Labelling]:
    if not paths and rows is None:
        raise InputError("name at least one corpus")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"{', '.join(map(str, paths))}: the same corpus is named twice")
    read = cache(read_labels)
    parts, paths, labels = _take_pan(paths, labels, choices.by or "author")
    for file in labels:
        read(file)  # A slip here should not wait for millions of writings.
    if rows is not None:
        parts.append(_part(ROWS, read_rows(rows, choices)))
    names = name_subjects(read_parts(paths, choices) + parts)
    spellings = {exact_name(subject): subject for own in names.values() for subject in own}

    @cache
    def read_as_spelt(file: Path) -> dict[str, int]:
        return {spellings.get(exact_name(name), name): label for name, label in read(file).items()}

    try:
        labelling = label_subjects(names, paths, labels, read_as_spelt)
    except InputError as error:
        if strict:
            raise
        note(f"Going on without labels: {error}")
        labelling = Labelling()
    for file, unused in labelling.unused.items():
        if file not in labels:
            note(f"Labels are from {file}")
        if unused:
            note(f"{file}: {_some(unused)} a label but no writings")
    return _combine(names, labelling), names, labelling


def _combine(names: Names, labelling: Labelling) -> Corpus:
    histories = {}
    for part, own in names.items():
        for subject, name in own.items():
            if history := part.histories[subject]:
                # Replaced in the part too, so that the old copy is freed at once.
                part.histories[subject] = history if name == subject else renamed(history, name)
                histories[name] = part.histories[subject]
        if empty := [name for name in own.values() if name not in histories]:
            note(f"{part.origin}: {_some(empty)} a file but no writings")
    if not histories:
        raise InputError(f"{next(iter(names)).origin}: there are no writings in it")
    # Sorted, so that neither the format nor the order of files changes what is learnt.
    subjects = sorted(histories)
    return Corpus(histories, labelling.labels).subset(subjects)


def _take_pan(
    paths: Sequence[Path], labels: Sequence[Path], by: str
) -> tuple[list[ReleasePart], Sequence[Path], Sequence[Path]]:
    """PAN files as parts, and the paths and labels that remain. PAN has labels of its own kind."""
    pan = list(filter(is_pan, paths))
    if not pan:
        return [], paths, labels
    if by not in CHAT_SUBJECTS:
        raise InputError(f"{pan[0]}: in PAN XML, --by is author or conversation, not {by}")
    if labels and len(labels) != len(paths):
        raise InputError(f"{pan[0]}: with PAN XML, give one --labels for each corpus, in order")
    paired = dict(zip(paths, labels, strict=False))
    parts = [_part(path, read_chats(path, paired.pop(path, None), by == "author")) for path in pan]
    return parts, [path for path in paths if path not in pan], list(paired.values())


def _part(path: Path, contents: Contents) -> ReleasePart:
    histories, files = dict(contents.histories), dict.fromkeys(contents.histories, path)
    return ReleasePart(
        absolute(path), path, histories, files, contents.labels, contents.label_fault
    )


def _paths_or_rows(given: Any) -> tuple[list[Path], Any]:
    if hasattr(given, "iloc") and hasattr(given, "columns"):
        return [], given
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return as_paths(given), None
    items = iter(given)
    first = list(islice(items, 1))
    if first and isinstance(first[0], Mapping):
        return [], chain(first, items)
    return as_paths([*first, *items]), None


def _is_corpus(path: Path) -> bool:
    if path.is_file() and kind_of(path) in (".csv", ".tsv"):
        return bool(corpus_header(path))
    return path.is_dir() or kind_of(path) in (".jsonl", ".ndjson", ".json", ".xml", ".parquet")


def _some(subjects: list[str]) -> str:
    if len(subjects) == 1:
        return f"1 subject ({subjects[0]}) has"
    more = ", ..." if len(subjects) > 3 else ""
    return f"{len(subjects)} subjects ({', '.join(sorted(subjects)[:3])}{more}) have"


def _checked(corpus: Corpus) -> Corpus:
    """One built by hand can hold what no reader would let through."""
    histories = dict(corpus.histories)
    for subject, history in corpus.histories.items():
        if isinstance(history, PackedHistory):
            continue
        for number, writing in enumerate(history):
            if not _is_writing_of(subject, writing):
                raise InputError(
                    f"histories[{subject!r}][{number}]: expected a Writing of that subject, "
                    "whose subject, text, title and date are all str"
                )
        # Training must read a thread as the engine will.
        histories[subject] = [merged([each]) if each.thread else each for each in history]
    return Corpus(histories, corpus.labels)


def _is_writing_of(subject: str, writing: object) -> bool:
    if not isinstance(writing, Writing) or writing.subject != subject:
        return False
    fields = (writing.subject, writing.text, writing.title, writing.date)
    return all(isinstance(field, str) for field in fields)
