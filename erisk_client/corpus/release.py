"""An unzipped release: which files belong together, and which label belongs to whom."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from erisk_client.corpus.lab_files import Contents, read_individual
from erisk_client.corpus.order import date_column, oldest_first, settle_dates
from erisk_client.corpus.rows import read_csv, read_json, read_parquet
from erisk_client.data.corpus import PackedHistory
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.opening import (
    Choices,
    OtherContentError,
    check_rereadable,
    files_in,
    kind_of,
    stem_of,
)
from erisk_client.formats.threads import merged
from erisk_client.terminal import note, progress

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

Labels = dict[str, int]


@dataclass(eq=False)
class ReleasePart:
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


class _Stretch(NamedTuple):
    """What one file holds of one subject."""

    file: Path
    history: Sequence[Writing]
    position: int | None = None
    is_round: bool = False


def read_parts(paths: Sequence[Path], choices: Choices) -> list[ReleasePart]:
    parts: dict[Path, ReleasePart] = {}
    stretches: dict[tuple[ReleasePart, str], list[_Stretch]] = defaultdict(list)
    label_files: dict[Path, list[Path]] = defaultdict(list)
    unsettled: dict[ReleasePart, None] = {}
    for origin in paths:
        for file, contents in _read_files(origin, label_files[origin], choices):
            among_rounds = contents.is_round and [file] != list(paths)
            home = absolute(file) if contents.is_whole and not among_rounds else _home(file)
            part = parts.setdefault(home, ReleasePart(home, origin))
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


def absolute(path: Path) -> Path:
    """Links are not followed: the names that the user sees are the ones that carry meaning."""
    return Path(os.path.normpath(path.absolute()))


def scope(label_file: Path, homes: Sequence[Path]) -> Path:
    """The nearest folder above the file that holds any subjects."""
    folders = [_home(label_file), *_home(label_file).parents]
    for folder in folders:
        if any(home.is_relative_to(folder) for home in homes):
            return folder
    return folders[-1]


def _read_files(
    origin: Path, label_files: list[Path], choices: Choices
) -> Iterator[tuple[Path, Contents]]:
    """The corpus files at the path. Those named like labels are added to `label_files`."""
    if not origin.is_dir():
        contents = _reader(origin)(origin, choices)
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


def _reader(file: Path) -> Callable[[Path, Choices], Contents]:
    if not file.exists():
        raise InputError(f"{file}: no such file or folder")
    check_rereadable(file)
    if kind_of(file) in (".zip", ".tar", ".tgz", ".7z", ".rar"):
        raise InputError(f"{file}: unpack the archive, then name its folder")
    # Spreadsheets save tab-separated text as .txt.
    return (_READERS | {".txt": read_csv, ".parquet": read_parquet}).get(
        kind_of(file), _read_database
    )


def _read_database(file: Path, _: Choices) -> Contents:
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
    for folder in absolute(file).parents:
        if not (_PLAIN_FOLDER.fullmatch(folder.name) or _CLASS_FOLDER.fullmatch(folder.name)):
            break
        folders.append(folder)
    return folders


def _home(file: Path) -> Path:
    """The folder of the group of subjects that the file belongs to."""
    folders = _arrangement(file)
    return folders[-1].parent if folders else absolute(file).parent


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


def _find_labels(parts: list[ReleasePart], inside: dict[Path, list[Path]]) -> None:
    """Give each part the nearest of the label files inside the folder that the user named."""
    homes = [part.home for part in parts]
    labels_in = cache(_labels_in)
    for part in parts:
        if part.home.is_file():
            # `train.jsonl` goes with `train-labels.txt`, and never with `test-labels.txt`.
            file = next(iter(part.files.values()))
            part.label_files = [path for path in labels_in(file.parent) if _is_for(path, file)]
    taken = {path for part in parts for path in part.label_files}
    by_scope: dict[tuple[Path, Path], list[Path]] = defaultdict(list)
    for origin, paths in inside.items():
        for path in paths:
            if path not in taken:
                by_scope[origin, scope(path, homes)].append(path)
    for part in parts:
        for folder in (part.home, *part.home.parents):
            part.label_files = part.label_files or by_scope.get((part.origin, folder), [])
        if part.origin.is_dir() and not part.home.is_relative_to(absolute(part.origin)):
            # The user named `data/`, and the labels lie beside it.
            part.label_files = part.label_files or labels_in(part.home)


def _labels_in(folder: Path) -> list[Path]:
    visible = sorted(folder.glob("[!.]*"))
    return [path for path in visible if _LABELS_NAME.search(path.name) and path.is_file()]


def _is_for(label_file: Path, table: Path) -> bool:
    name = re.escape(stem_of(table))
    return bool(re.match(rf"(?i){name}[ _.-]+(label|truth|golden|ground)", label_file.name))


Names = dict[ReleasePart, dict[str, str]]
"""For each part, the name in the corpus of each of its ids."""


@dataclass
class Labelling:
    """Labels by the subjects' names in the corpus."""

    labels: Labels = field(default_factory=dict)
    files: dict[ReleasePart, list[Path]] = field(default_factory=dict)
    unused: dict[Path, list[str]] = field(default_factory=dict)
    """Subjects that a file labels but that are not in the corpus."""


def name_subjects(parts: Sequence[ReleasePart]) -> Names:
    """Ids as they are, except that one found in several parts becomes `2017_cases:subject1`."""
    counts = Counter(subject for part in parts for subject in part.histories)
    repeated = {subject for subject, count in counts.items() if count > 1}
    homes = [part.home for part in parts if not repeated.isdisjoint(part.histories)]
    depth = 1  # As few folder names as tell the homes apart.
    while len({home.parts[-depth:] for home in homes}) < len(homes):
        depth += 1
    names = {}
    for part in parts:
        prefix = re.sub(r"\s", "_", ":".join(part.home.parts[-depth:]))
        names[part] = {s: f"{prefix}:{s}" if s in repeated else s for s in part.histories}
    taken = Counter(name for own in names.values() for name in own.values())
    for name, count in taken.items():
        if count > 1:
            raise InputError(f"two subjects would be called {name}; rename a file or folder")
    if repeated:
        first = min(repeated)
        examples = " and ".join([own[first] for own in names.values() if first in own][:2])
        note(f"{len(repeated)} ids repeat, and get longer names, as in {examples}")
    return names


def label_subjects(
    names: Names, paths: Sequence[Path], given: Sequence[Path], read: Callable[[Path], Labels]
) -> Labelling:
    """A part takes the given files that speak of it, or else the labels that came with it."""
    result = Labelling()
    reach = _reach(names, paths, given, read)
    reached = {part for parts in reach.values() for part in parts}
    for part, own in names.items():
        if part not in reached:
            if part.label_fault:
                raise InputError(part.label_fault)
            result.labels |= {own[subject]: label for subject, label in part.labels.items()}
            # A bundle's shared file cannot speak of repeated ids, and its folders already do.
            if len(part.labels) < len(own) or not _has_prefixes(own):
                for file in _found(part, read):
                    reach.setdefault(file, []).append(part)
    labelled_by: dict[str, Path] = {}
    for file, parts in reach.items():
        labels, result.unused[file] = _resolve(file, read(file), [names[part] for part in parts])
        for name, label in labels.items():
            if result.labels.setdefault(name, label) != label:
                other = labelled_by.get(name, "its folder or label column")
                advice = "" if file in given else "; choose the labels with --labels"
                raise InputError(f"{file} and {other} disagree about {name}{advice}")
            labelled_by[name] = file
        for part in parts:
            result.files.setdefault(part, []).append(file)
    return result


def _reach(
    names: Names, paths: Sequence[Path], given: Sequence[Path], read: Callable[[Path], Labels]
) -> dict[Path, list[ReleasePart]]:
    """The parts that each given file speaks of."""
    parts = list(names)
    if len(paths) > 1 and (len(given) > 1 or any(map(_has_prefixes, names.values()))):
        # One file for each corpus, in order; corpora that bring their own labels need none.
        unlabelled = {part.origin for part in parts if not (part.labels or part.label_files)}
        for corpora in (paths, [path for path in paths if path in unlabelled]):
            if len(corpora) != len(given):
                continue
            pairs: dict[Path, list[ReleasePart]] = {file: [] for file in given}
            for file, corpus in zip(given, corpora, strict=True):
                own = [part for part in parts if part.origin == corpus]
                pairs[file] += _mentioned(read(file), own, names)
            if all(pairs.values()):
                return pairs
    reach = {}
    for file in given:
        near = parts
        if any(absolute(file).is_relative_to(absolute(path)) for path in paths):
            folder = scope(file, [part.home for part in parts])
            near = [part for part in parts if part.home.is_relative_to(folder)]
        reach[file] = _mentioned(read(file), near, names)
        if not reach[file]:
            raise InputError(
                f"{file}: none of its subjects is in the corpus: it has names such as "
                f"{min(read(file))}, and the corpus such as {min(parts[0].histories)}"
            )
    return reach


def _mentioned(labels: Labels, parts: list[ReleasePart], names: Names) -> list[ReleasePart]:
    """The parts with a subject whom the labels name, by id or by full name."""
    return [part for part in parts if labels.keys() & {*names[part], *names[part].values()}]


def _has_prefixes(names: dict[str, str]) -> bool:
    """Whether any of a part's ids is repeated elsewhere, and so has a longer name."""
    return any(subject != name for subject, name in names.items())


def _found(part: ReleasePart, read: Callable[[Path], Labels]) -> list[Path]:
    """The release's own label files that name any of the part's subjects."""
    files = []
    for file in part.label_files:
        try:
            if not part.histories.keys().isdisjoint(read(file)):
                files.append(file)
        except OtherContentError as error:
            if len(part.label_files) == 1 and not part.labels:
                raise
            note(f"Passed over {error}")
    return files


def _resolve(file: Path, labels: Labels, parts: list[dict[str, str]]) -> tuple[Labels, list[str]]:
    """The file's labels by name in the corpus, and its subjects that match no one."""
    meanings: dict[str, set[str]] = {}
    for names in parts:
        for subject, name in names.items():
            meanings.setdefault(subject, set()).add(name)
            meanings.setdefault(name, set()).add(name)
    resolved = {}
    for subject, label in labels.items():
        matches = sorted(meanings.get(subject, ()))
        if len(matches) > 1:
            raise InputError(
                f"{file}: {subject} could be {matches[0]} or {matches[1]}; use those names, "
                "or name each corpus with its own --labels, in the same order"
            )
        resolved.update(dict.fromkeys(matches, label))
    return resolved, [subject for subject in labels if subject not in meanings]
