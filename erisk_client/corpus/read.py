"""The one way in: whatever files, folders or rows a team has, as one corpus."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import astuple

from erisk_client.corpus.groups import Group, absolute, read_groups
from erisk_client.corpus.labelling import label_subjects, some_have
from erisk_client.corpus.releases import Contents, is_pan, read_chats
from erisk_client.corpus.rows import corpus_table, read_rows
from erisk_client.data.corpus import Corpus, PackedHistory, renamed
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.labels import exact_name, read_label_lines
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
    return _read(paths, rows, as_paths(labels), Choices(by, day_first, quoted), labelled)


def read_labels(path: Path) -> dict[str, int]:
    """The labels in a labels file, or those of a corpus under the names that reading it gives."""
    is_table = path.is_file() and kind_of(path) in (".csv", ".tsv")
    is_corpus = path.is_dir() or kind_of(path) in (".jsonl", ".ndjson", ".json", ".xml", ".parquet")
    if not (corpus_table(path) if is_table else is_corpus):
        return read_label_lines(path)
    try:
        # Labels do not depend on the order of writings, so either reading of the dates will do.
        labels = _read([path], None, [], Choices(day_first=False), strict=True).labels
    except AmbiguityError as error:
        raise InputError(
            f"{error}. Give that option to `erisk corpus labels`, and use the labels that it prints"
        ) from None
    if not labels:
        raise InputError(f"{path}: no labels were found with this corpus; name the labels file")
    return dict(labels)


def as_corpus(corpus: CorpusLike, labels: Paths = (), **options: Any) -> Corpus:
    """What a public function was given as its corpus. The options are those of `read_corpus`."""
    if not isinstance(corpus, Corpus):
        return read_corpus(corpus, labels, **options)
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
    paths: list[Path],
    rows: Any,
    labels: list[Path],
    choices: Choices,
    labelled: bool = False,
    strict: bool = False,
) -> Corpus:
    """Unless labels are asked for, or `strict`, a fault in them leaves the corpus unlabelled."""
    if not paths and rows is None:
        raise InputError("name at least one corpus")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"{', '.join(map(str, paths))}: the same corpus is named twice")

    @cache
    def read(file: Path) -> dict[str, int]:
        return {exact_name(subject): label for subject, label in read_labels(file).items()}

    strict = strict or labelled or bool(labels)
    wholes, paths, labels = _take_pan(paths, labels, choices.by or "author")
    for file in labels:
        read(file)  # A slip here should not wait for millions of writings.
    if rows is not None:
        wholes.append(read_rows(rows, choices))
    groups = read_groups(paths, choices)
    for whole in wholes:
        groups.append(Group(absolute(whole.file), whole.file, whole.histories, whole.labels))
    histories = _named_histories(groups)
    try:
        known = label_subjects(groups, paths, labels, read, labelled)
    except InputError as error:
        if strict:
            raise
        note(f"Going on without labels: {error}")
        known = {}
    # Sorted, so that neither the format nor the order of files changes what is learnt.
    corpus = Corpus(histories, known).subset(sorted(histories))
    if labelled and len(classes := set(corpus.labels.values())) == 1:
        raise InputError(
            f"{', '.join(map(str, labels or [group.origin for group in groups[:3]]))}: "
            f"every subject is labelled {classes.pop()}; both classes, 0 and 1, are needed"
        )
    return corpus


def _take_pan(
    paths: list[Path], labels: list[Path], by: str
) -> tuple[list[Contents], list[Path], list[Path]]:
    """The PAN files, and the paths and labels that remain. PAN has labels of its own kind."""
    pan = list(filter(is_pan, paths))
    if not pan:
        return [], paths, labels
    if by not in CHAT_SUBJECTS:
        raise InputError(f"{pan[0]}: in PAN XML, --by is author or conversation, not {by}")
    if labels and len(labels) != len(paths):
        raise InputError(f"{pan[0]}: with PAN XML, give one --labels for each corpus, in order")
    paired = dict(zip(paths, labels, strict=False))
    chats = [read_chats(path, paired.pop(path, None), by == "author") for path in pan]
    return chats, [path for path in paths if path not in pan], list(paired.values())


def _named_histories(groups: list[Group]) -> dict[str, Sequence[Writing]]:
    """Ids stay as they are, but one that is in several groups becomes `2017_cases:subject1`."""
    counts = Counter(subject for group in groups for subject in group.histories)
    repeated = {subject for subject, count in counts.items() if count > 1}
    homes = [group.home for group in groups if not repeated.isdisjoint(group.histories)]
    depth = 1  # As few folder names as tell the homes apart.
    while len({home.parts[-depth:] for home in homes}) < len(homes):
        depth += 1
    histories = {}
    for group in groups:
        prefix = re.sub(r"\s", "_", ":".join(group.home.parts[-depth:]))
        for subject, history in group.histories.items():
            name = group.names[subject] = f"{prefix}:{subject}" if subject in repeated else subject
            if name in histories:
                raise InputError(f"two subjects would be called {name}; rename a file or folder")
            if name != subject:
                history = PackedHistory(name, (renamed(writing, name) for writing in history))
            # Replaced in the group too, so that the old copy is freed at once.
            histories[name] = group.histories[subject] = history
        if empty := [name for name in group.names.values() if not histories[name]]:
            note(f"{group.origin}: {some_have(empty)} a file but no writings")
    if repeated:
        first = min(repeated)
        examples = " and ".join([g.names[first] for g in groups if first in g.names][:2])
        note(f"{len(repeated)} ids repeat, and get longer names, as in {examples}")
    if not any(histories.values()):
        raise InputError(f"{groups[0].origin}: there are no writings in it")
    return {name: history for name, history in histories.items() if history}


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


def _checked(corpus: Corpus) -> Corpus:
    """One built by hand can hold what no reader would let through."""
    histories = dict(corpus.histories)
    for subject, history in corpus.histories.items():
        if isinstance(history, PackedHistory):
            continue
        for number, each in enumerate(history):
            is_own = isinstance(each, Writing) and each.subject == subject
            if not is_own or not all(isinstance(value, str) for value in astuple(each)[:4]):
                raise InputError(
                    f"histories[{subject!r}][{number}]: expected a Writing of that subject, "
                    "whose subject, text, title and date are all str"
                )
        # Training must read a thread as the engine will.
        histories[subject] = [merged([each]) if each.thread else each for each in history]
    return Corpus(histories, corpus.labels)
