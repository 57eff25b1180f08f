"""The one way in: whatever files, folders or rows a team has, as one corpus."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import astuple

from erisk_client.corpus.order import date_column, oldest_first, settle_dates
from erisk_client.corpus.readers import (
    ROWS,
    Contents,
    corpus_header,
    is_pan,
    read_chats,
    read_csv,
    read_individual,
    read_json,
    read_parquet,
    read_rows,
)
from erisk_client.data.corpus import Corpus, PackedHistory, renamed
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.labels import exact_name, read_label_lines
from erisk_client.formats.opening import (
    CHAT_SUBJECTS,
    AmbiguityError,
    Choices,
    OtherContentError,
    check_rereadable,
    files_in,
    kind_of,
    stem_of,
)
from erisk_client.formats.threads import merged
from erisk_client.terminal import note, progress

Paths = str | Path | Sequence[str | Path]
Rows = Iterable[Mapping[str, Any]]
"""Dicts, or a pandas DataFrame."""
CorpusLike = Corpus | Paths | Rows
Labels = Mapping[str, int] | str | Path

_ReadLabels = Callable[[Path], dict[str, int]]

_READERS: dict[str, Callable[[Path, Choices], Contents]] = {
    ".xml": read_individual,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".csv": read_csv,
    ".tsv": read_csv,
}
# Folders that arrange one group of subjects, as opposed to those that tell groups apart.
_CLASS_FOLDER = re.compile(r"(?i)(pos|neg)(?:itives?|atives?)?(?:[ _-]examples.*)?")
_PLAIN_FOLDER = re.compile(r"(?i)data|datos|all_combined|chunks|(?:chunk|round)[ _-]*\d+")
_LABELS_NAME = re.compile(r"(?i)(truth|label|golden).*\.(txt|csv|tsv)(\.gz)?$")


@dataclass(eq=False)
class _Part:
    """Subjects among whom an id means one person: a table, say, or one year of a release."""

    home: Path
    """The table or folder, as an absolute path."""
    origin: Path
    """The path that the user gave."""
    histories: dict[str, Sequence[Writing]] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    """From folder names or a label column."""
    label_fault: str = ""
    label_files: list[Path] = field(default_factory=list)
    """The nearest files that are named like labels."""
    labelled_by: list[Path] = field(default_factory=list)
    """The label files that were used."""
    names: dict[str, str] = field(default_factory=dict)
    """The name in the corpus of each id."""

    @property
    def has_prefixes(self) -> bool:
        """Whether any of its ids is repeated elsewhere, and so has a longer name."""
        return any(subject != name for subject, name in self.names.items())

    @cached_property
    def meanings(self) -> dict[str, str]:
        """The name in the corpus for whatever a labels file may call a subject: id or full name."""
        pairs = self.names.items()
        return {exact_name(called): name for subject, name in pairs for called in (subject, name)}

    def is_named_in(self, labels: Mapping[str, int]) -> bool:
        return not labels.keys().isdisjoint(self.meanings.keys())


class _Stretch(NamedTuple):
    """What one file holds of one subject."""

    file: Path
    history: Sequence[Writing]
    position: int | None = None
    is_round: bool = False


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
    corpus, parts = _read(paths, labels, choices, labelled or bool(labels), rows)
    for part in parts:
        missing = [
            s for s, name in part.names.items() if part.histories[s] and name not in corpus.labels
        ]
        files = " and ".join(map(str, part.labelled_by))
        if missing and labelled:
            problem = f"{part.files[missing[0]]}: {_some(missing)} no label"
            if files:
                problem += f" in {files}"
            elif not part.labels:
                problem += ", as no labels were found; name their file with --labels, "
                problem += "or their column 'label'"
            raise InputError(problem)
        if missing and corpus.labels:
            note(f"{files or part.origin}: {_some(missing)} writings but no label")
    if labelled and len(classes := set(corpus.labels.values())) == 1:
        sources = {str(file) for part in parts for file in part.labelled_by or [part.origin]}
        raise InputError(
            f"{', '.join(sorted(sources))}: every subject is labelled {classes.pop()}; "
            "both classes, 0 and 1, are needed"
        )
    return corpus


def read_labels(path: Path) -> dict[str, int]:
    """The labels in a labels file, or those of a corpus under the names that reading it gives."""
    is_table = path.is_file() and kind_of(path) in (".csv", ".tsv")
    is_corpus = path.is_dir() or kind_of(path) in (".jsonl", ".ndjson", ".json", ".xml", ".parquet")
    if not (corpus_header(path) if is_table else is_corpus):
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
) -> tuple[Corpus, list[_Part]]:
    if not paths and rows is None:
        raise InputError("name at least one corpus")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"{', '.join(map(str, paths))}: the same corpus is named twice")

    @cache
    def read(file: Path) -> dict[str, int]:
        return {exact_name(subject): label for subject, label in read_labels(file).items()}

    parts, paths, labels = _take_pan(paths, labels, choices.by or "author")
    for file in labels:
        read(file)  # A slip here should not wait for millions of writings.
    if rows is not None:
        parts.append(_part(ROWS, read_rows(rows, choices)))
    parts = _read_parts(paths, choices) + parts
    _name_subjects(parts)
    try:
        known = _label_subjects(parts, paths, labels, read)
    except InputError as error:
        if strict:
            raise
        note(f"Going on without labels: {error}")
        known = {}
    histories = _combined_histories(parts)
    # Sorted, so that neither the format nor the order of files changes what is learnt.
    return Corpus(histories, known).subset(sorted(histories)), parts


def _combined_histories(parts: list[_Part]) -> dict[str, Sequence[Writing]]:
    histories = {}
    for part in parts:
        for subject, name in part.names.items():
            if history := part.histories[subject]:
                # Replaced in the part too, so that the old copy is freed at once.
                part.histories[subject] = history if name == subject else renamed(history, name)
                histories[name] = part.histories[subject]
        if empty := [name for name in part.names.values() if name not in histories]:
            note(f"{part.origin}: {_some(empty)} a file but no writings")
    if not histories:
        raise InputError(f"{parts[0].origin}: there are no writings in it")
    return histories


def _take_pan(
    paths: Sequence[Path], labels: Sequence[Path], by: str
) -> tuple[list[_Part], Sequence[Path], Sequence[Path]]:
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


def _part(path: Path, contents: Contents) -> _Part:
    if not contents.histories:
        raise InputError(f"{path}: there are no writings in it")
    histories, files = dict(contents.histories), dict.fromkeys(contents.histories, path)
    return _Part(_absolute(path), path, histories, files, contents.labels, contents.label_fault)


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


def _read_parts(paths: Sequence[Path], choices: Choices) -> list[_Part]:
    parts: dict[Path, _Part] = {}
    stretches: dict[tuple[_Part, str], list[_Stretch]] = defaultdict(list)
    label_files: dict[Path, list[Path]] = defaultdict(list)
    unsettled: dict[_Part, None] = {}
    for origin in paths:
        for file, contents in _read_files(origin, label_files[origin], choices):
            among_rounds = contents.is_round and [file] != list(paths)
            home = _absolute(file) if contents.is_whole and not among_rounds else _home(file)
            part = parts.setdefault(home, _Part(home, origin))
            label = _folder_label(file, origin)
            for subject, history in contents.histories.items():
                stretch = _Stretch(file, history, contents.position, contents.is_round)
                stretches[part, subject].append(stretch)
                part.files.setdefault(subject, file)
                if label is not None and part.labels.setdefault(subject, label) != label:
                    raise InputError(
                        f"{file}: {subject} is both positive and negative; "
                        f"see {part.files[subject]}"
                    )
            if not contents.dates_are_settled:
                unsettled[part] = None
            part.labels.update(contents.labels)
            part.label_fault = part.label_fault or contents.label_fault
    for part, subject in list(stretches):
        part.histories[subject] = _join(subject, stretches.pop((part, subject)), choices)
    for part in unsettled:
        dates = date_column(part.histories.values(), choices.day_first)
        settle_dates(part.histories, dates, part.origin)
    _find_labels(list(parts.values()), label_files)
    return list(parts.values())


def _absolute(path: Path) -> Path:
    """Links are not followed: the names that the user sees are the ones that carry meaning."""
    return Path(os.path.normpath(path.absolute()))


def _scope(label_file: Path, parts: Sequence[_Part]) -> Path:
    """The nearest folder above the file that holds any subjects."""
    folder = _home(label_file)
    while folder != folder.parent and not any(part.home.is_relative_to(folder) for part in parts):
        folder = folder.parent
    return folder


def _read_files(
    origin: Path, label_files: list[Path], choices: Choices
) -> Iterator[tuple[Path, Contents]]:
    """The corpus files at the path. Those named like labels are added to `label_files`."""
    if not origin.is_dir():
        contents = _read_named_file(origin, choices)
        if not contents.histories:
            raise InputError(f"{origin}: there are no writings in it")
        yield origin, contents
        return
    found = False
    others: list[InputError] = []
    for file in progress(files_in(origin), f"Reading {origin}"):
        try:
            if reader := _READERS.get(kind_of(file)):
                contents = reader(file, choices)
                if not contents.histories:
                    raise InputError(f"{file}: the file is empty")
                found = True
                yield file, contents
                continue
        except OtherContentError as error:
            if not _LABELS_NAME.search(file.name):
                others.append(error)
        if _LABELS_NAME.search(file.name):
            label_files.append(file)
        elif kind_of(file) == ".parquet":  # In a folder, it is often a copy of the other files.
            others.append(InputError(f"{file}: Parquet is read only if you name the file itself"))
    if not found and others:
        raise others[0]
    if not found:
        raise InputError(f"{origin}: no XML, JSON, JSON Lines, CSV or TSV files in this folder")
    if others:
        note(f"Passed over {len(others)} files, such as {others[0]}")


def _read_named_file(file: Path, choices: Choices) -> Contents:
    if not file.exists():
        raise InputError(f"{file}: no such file or folder")
    check_rereadable(file)
    if kind_of(file) in (".zip", ".tar", ".tgz", ".7z", ".rar"):
        raise InputError(f"{file}: unpack the archive, then name its folder")
    # Spreadsheets save tab-separated text as .txt.
    if reader := (_READERS | {".txt": read_csv, ".parquet": read_parquet}).get(kind_of(file)):
        return reader(file, choices)
    from erisk_client.store.read import is_campaign, read_campaign

    if not is_campaign(file):
        raise InputError(
            f"{file}: a corpus is a folder, a campaign's database, or a file that ends in "
            f"{', '.join(_READERS)}, those and .gz, or .parquet"
        )
    return Contents(read_campaign(file).histories, is_whole=True, dates_are_settled=True)


def _arrangement(file: Path) -> list[Path]:
    """The folders directly above the file that only arrange subjects, nearest first."""
    folders = []
    for folder in _absolute(file).parents:
        if not (_PLAIN_FOLDER.fullmatch(folder.name) or _CLASS_FOLDER.fullmatch(folder.name)):
            break
        folders.append(folder)
    return folders


def _home(file: Path) -> Path:
    """The folder of the group of subjects that the file belongs to."""
    folders = _arrangement(file)
    return folders[-1].parent if folders else _absolute(file).parent


def _folder_label(file: Path, origin: Path) -> int | None:
    for folder in (*_arrangement(file), *file.relative_to(origin).parents):
        if match := _CLASS_FOLDER.fullmatch(folder.name):
            return int(match[1].lower() == "pos")
    return None


def _join(subject: str, stretches: list[_Stretch], choices: Choices) -> Sequence[Writing]:
    """One history from a subject's chunks or saved rounds. An exact copy does no harm."""
    versions: list[_Stretch] = []
    pieces: dict[int, _Stretch] = {}
    for stretch in stretches:
        if stretch.position is None:
            versions.append(stretch)
        else:
            _check_same(subject, pieces.setdefault(stretch.position, stretch), stretch)
    if len(pieces) == 1:
        versions += pieces.values()
    elif pieces:
        writings: list[Writing] = []
        for _, piece in sorted(pieces.items()):
            # As in a campaign, what one round brought for a subject is one writing.
            twice = piece.is_round and len(piece.history) > 1
            writings += [merged(piece.history)] if twice else piece.history
        file = pieces[min(pieces)].file
        if kind_of(file) == ".xml":
            writings = oldest_first(writings, file, choices.day_first)
        versions.append(_Stretch(file, PackedHistory(subject, writings)))
    for version in versions[1:]:
        _check_same(subject, versions[0], version)
    return versions[0].history


def _check_same(subject: str, one: _Stretch, other: _Stretch) -> None:
    if one is not other and one.history != other.history:
        raise InputError(
            f"{other.file}: {subject} is also in {one.file}, with other writings; "
            "remove one of them"
        )


def _find_labels(parts: list[_Part], inside: dict[Path, list[Path]]) -> None:
    """Give each part the nearest of the label files inside the folder that the user named."""
    labels_in = cache(_labels_in)
    for part in parts:
        if part.home.is_file():
            # `train.jsonl` goes with `train-labels.txt`, and never with `test-labels.txt`.
            table = next(iter(part.files.values()))
            own = re.compile(rf"(?i){re.escape(stem_of(table))}[ _.-]+(label|truth|golden|ground)")
            part.label_files = [path for path in labels_in(table.parent) if own.match(path.name)]
    taken = {path for part in parts for path in part.label_files}
    by_scope: dict[tuple[Path, Path], list[Path]] = defaultdict(list)
    for origin, paths in inside.items():
        for path in paths:
            if path not in taken:
                by_scope[origin, _scope(path, parts)].append(path)
    for part in parts:
        for folder in (part.home, *part.home.parents):
            part.label_files = part.label_files or by_scope.get((part.origin, folder), [])
        if part.origin.is_dir() and not part.home.is_relative_to(_absolute(part.origin)):
            # The user named `data/`, and the labels lie beside it.
            part.label_files = part.label_files or labels_in(part.home)


def _labels_in(folder: Path) -> list[Path]:
    visible = sorted(folder.glob("[!.]*"))
    return [path for path in visible if _LABELS_NAME.search(path.name) and path.is_file()]


def _name_subjects(parts: Sequence[_Part]) -> None:
    """Ids as they are, except that one found in several parts becomes `2017_cases:subject1`."""
    counts = Counter(subject for part in parts for subject in part.histories)
    repeated = {subject for subject, count in counts.items() if count > 1}
    homes = [part.home for part in parts if not repeated.isdisjoint(part.histories)]
    depth = 1  # As few folder names as tell the homes apart.
    while len({home.parts[-depth:] for home in homes}) < len(homes):
        depth += 1
    for part in parts:
        prefix = re.sub(r"\s", "_", ":".join(part.home.parts[-depth:]))
        part.names = {s: f"{prefix}:{s}" if s in repeated else s for s in part.histories}
    for name, count in Counter(name for part in parts for name in part.names.values()).items():
        if count > 1:
            raise InputError(f"two subjects would be called {name}; rename a file or folder")
    if repeated:
        first = min(repeated)
        examples = " and ".join([part.names[first] for part in parts if first in part.names][:2])
        note(f"{len(repeated)} ids repeat, and get longer names, as in {examples}")


def _label_subjects(
    parts: list[_Part], paths: Sequence[Path], given: Sequence[Path], read: _ReadLabels
) -> dict[str, int]:
    """A part takes the given files that speak of it, or else the labels that came with it."""
    known: dict[str, int] = {}
    _assign_given_files(parts, paths, given, read)
    for part in parts:
        if not part.labelled_by:
            if part.label_fault:
                raise InputError(part.label_fault)
            known |= {part.names[subject]: label for subject, label in part.labels.items()}
            # A bundle's shared file cannot speak of repeated ids, and its folders already do.
            if len(part.labels) < len(part.names) or not part.has_prefixes:
                _assign_own_files(part, read)
    sources: dict[str, Path] = {}
    for file in dict.fromkeys(file for part in parts for file in part.labelled_by):
        labels = _by_name(file, read(file), [part for part in parts if file in part.labelled_by])
        for name, label in labels.items():
            if known.setdefault(name, label) != label:
                other = sources.get(name, "its folder or label column")
                advice = "" if file in given else "; choose the labels with --labels"
                raise InputError(f"{file} and {other} disagree about {name}{advice}")
            sources[name] = file
        if file not in given:
            note(f"Labels are from {file}")
    return known


def _assign_given_files(
    parts: list[_Part], paths: Sequence[Path], given: Sequence[Path], read: _ReadLabels
) -> None:
    """A file speaks of its own corpus if files and corpora pair up, or else of any near it."""
    pairs = _pair_up(parts, paths, given, read)
    for file in given:
        near = parts
        if pairs:
            near = [part for part in parts if (file, part.origin) in pairs]
        elif any(_absolute(file).is_relative_to(_absolute(path)) for path in paths):
            folder = _scope(file, parts)
            near = [part for part in parts if part.home.is_relative_to(folder)]
        named = [part for part in near if part.is_named_in(read(file))]
        if not named:
            raise InputError(
                f"{file}: none of its subjects is in the corpus: it has names such as "
                f"{min(read(file))}, and the corpus such as {min(parts[0].histories)}"
            )
        for part in named:
            part.labelled_by.append(file)


def _pair_up(
    parts: list[_Part], paths: Sequence[Path], given: Sequence[Path], read: _ReadLabels
) -> set[tuple[Path, Path]]:
    """One file for each corpus, in order; corpora that bring their own labels need none."""
    if len(paths) < 2 or (len(given) < 2 and not any(part.has_prefixes for part in parts)):
        return set()
    possible = {(f, part.origin) for f in given for part in parts if part.is_named_in(read(f))}
    unlabelled = {part.origin for part in parts if not (part.labels or part.label_files)}
    for corpora in (paths, [path for path in paths if path in unlabelled]):
        pairs = possible.intersection(zip(given, corpora, strict=False))
        if len(corpora) == len(given) and {file for file, _ in pairs} == set(given):
            return pairs
    return set()


def _assign_own_files(part: _Part, read: _ReadLabels) -> None:
    """The release's own label files count if they name any of the part's subjects."""
    for file in part.label_files:
        try:
            if part.is_named_in(read(file)):
                part.labelled_by.append(file)
        except OtherContentError as error:
            if len(part.label_files) == 1 and not part.labels:
                raise
            note(f"Passed over {error}")


def _by_name(file: Path, labels: dict[str, int], parts: list[_Part]) -> dict[str, int]:
    """The file's labels under the subjects' names in the corpus."""
    meanings: dict[str, str] = {}
    for part in parts:
        for subject in sorted(labels.keys() & part.meanings.keys()):
            name = part.meanings[subject]
            if meanings.setdefault(subject, name) != name:
                raise InputError(
                    f"{file}: {subject} could be {meanings[subject]} or {name}; use those names, "
                    "or name each corpus with its own --labels, in the same order"
                )
    if unused := [subject for subject in labels if subject not in meanings]:
        note(f"{file}: {_some(unused)} a label but no writings")
    return {name: labels[subject] for subject, name in meanings.items()}
