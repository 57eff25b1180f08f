"""From the files in a release's folders to groups of subjects, each with its label files."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import filterfalse, takewhile
from pathlib import Path

from erisk_client.corpus.order import Histories, date_column, oldest_first, settle_dates
from erisk_client.corpus.releases import Claims, Contents, read_individual
from erisk_client.corpus.rows import read_csv, read_json, read_parquet
from erisk_client.data.corpus import PackedHistory
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats.labels import exact_name
from erisk_client.formats.opening import Choices, OtherContentError, files_at, kind_of, stem_of
from erisk_client.formats.threads import merged
from erisk_client.terminal import note, progress

_READERS = {
    ".xml": read_individual,
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    **dict.fromkeys((".csv", ".tsv"), read_csv),
}
# Folders that arrange one group of subjects, as opposed to those that tell groups apart.
_CLASS_FOLDER = re.compile(r"(?i)(pos|neg)(?:itives?|atives?)?(?:[ _-]examples.*)?")
_PLAIN_FOLDER = re.compile(r"(?i)data|datos|all_combined|chunks|(?:chunk|round)[ _-]*\d+")
_LABELS_NAME = re.compile(r"(?i)(truth|label|golden).*\.(txt|csv|tsv)(\.gz)?$")


@dataclass(eq=False)
class Group:
    """Subjects among whom an id means one person: a table, say, or one year of a release."""

    home: Path
    """The table or folder, as an absolute path."""
    origin: Path
    """The path that the user gave."""
    histories: Histories = field(default_factory=dict)
    labels: Claims = field(default_factory=dict)
    """From folder names or a label column."""
    label_files: list[Path] = field(default_factory=list)
    """The nearest files that are named like labels."""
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

    def is_named_in(self, labels: dict[str, int]) -> bool:
        return not labels.keys().isdisjoint(self.meanings.keys())


def read_groups(paths: Sequence[Path], choices: Choices) -> list[Group]:
    groups: dict[Path, Group] = {}
    files: dict[tuple[Group, str], list[Contents]] = defaultdict(list)
    label_files: dict[Path, list[Path]] = {}
    for origin in paths:
        found, label_files[origin] = _read_path(origin, choices)
        for contents in found:
            file = contents.file
            among_rounds = contents.is_round and [file] != list(paths)
            home = absolute(file) if contents.is_whole and not among_rounds else _home(file)
            group = groups.setdefault(home, Group(home, origin))
            group.labels |= contents.labels
            label = _folder_label(file, origin)
            for subject in contents.histories:
                files[group, subject].append(contents)
                if label is not None:
                    group.labels[subject, label] = str(file)
    for (group, subject), own in files.items():
        group.histories[subject] = _join(subject, own, choices.day_first)
    for group in groups.values():
        if group.home.is_dir():  # A corpus in one file has settled its own dates.
            dates = date_column(group.histories.values(), choices.day_first)
            settle_dates(group.histories, dates, group.origin)
    _find_label_files(list(groups.values()), label_files)
    return list(groups.values())


def absolute(path: Path) -> Path:
    """Links are not followed: the names that the user sees are the ones that carry meaning."""
    return Path(os.path.normpath(path.absolute()))


def scope(label_file: Path, groups: Sequence[Group]) -> Path:
    """The nearest folder above the file that holds any subjects."""
    folder = _home(label_file)
    while folder != folder.parent and not any(g.home.is_relative_to(folder) for g in groups):
        folder = folder.parent
    return folder


def _read_path(path: Path, choices: Choices) -> tuple[list[Contents], list[Path]]:
    """Its corpus files, and the others that are named like labels."""
    files = files_at(path)
    if files == [path]:
        return [_read_named_file(path, choices)], []
    found, label_files, others = [], [], []
    for file in progress(files, f"Reading {path}"):
        is_like_labels = _LABELS_NAME.search(file.name)
        try:
            if kind_of(file) == ".parquet":  # In a folder, it is often a copy of the other files.
                raise OtherContentError(f"{file}: Parquet is read only if you name the file itself")
            if reader := _READERS.get(kind_of(file)):
                found.append(reader(file, choices))
                continue
        except OtherContentError as error:
            if not is_like_labels:
                others.append(str(error))
        if is_like_labels:
            label_files.append(file)
    if not found:
        raise InputError(others[0] if others else f"{path}: no {', '.join(_READERS)} files in it")
    if others:
        note(f"Passed over {len(others)} files, such as {others[0]}")
    return found, label_files


def _read_named_file(file: Path, choices: Choices) -> Contents:
    # Spreadsheets save tab-separated text as .txt.
    if reader := (_READERS | {".txt": read_csv, ".parquet": read_parquet}).get(kind_of(file)):
        return reader(file, choices)
    from erisk_client.store.read import is_campaign, read_campaign

    if not is_campaign(file):
        raise InputError(
            f"{file}: a corpus is a folder (unpack an archive first), a campaign's database, or a "
            f"file that ends in {', '.join(_READERS)}, those and .gz, or .parquet"
        )
    return Contents(file, dict(read_campaign(file).histories))


def _arranges(folder: Path) -> bool:
    return bool(_PLAIN_FOLDER.fullmatch(folder.name) or _CLASS_FOLDER.fullmatch(folder.name))


def _home(file: Path) -> Path:
    """The folder of the group of subjects that the file belongs to."""
    return next(filterfalse(_arranges, absolute(file).parents))


def _folder_label(file: Path, origin: Path) -> int | None:
    above = takewhile(_arranges, absolute(file).parents)
    for folder in (*above, *file.relative_to(origin).parents):
        if match := _CLASS_FOLDER.fullmatch(folder.name):
            return int(match[1].lower() == "pos")
    return None


def _join(subject: str, files: list[Contents], day_first: bool | None) -> Sequence[Writing]:
    """One history from a subject's chunks or saved rounds. An exact copy does no harm."""
    firsts: dict[int | None, Contents] = {}
    for contents in files:
        first = firsts.setdefault(contents.position, contents)
        _check_same(subject, first, contents.histories[subject], contents.file)
    whole = firsts.get(None)
    pieces = [firsts[position] for position in sorted(n for n in firsts if n is not None)]
    if not pieces:
        return files[0].histories[subject]
    history = pieces[0].histories[subject]
    if len(pieces) > 1:
        writings: list[Writing] = []
        for piece in pieces:
            own = piece.histories.pop(subject)  # Its memory is then freed.
            # As in a campaign, what one round brought for a subject is one writing.
            writings += [merged(own)] if piece.is_round and len(own) > 1 else own
        if kind_of(pieces[0].file) == ".xml":
            writings = oldest_first(writings, pieces[0].file, day_first)
        history = PackedHistory(subject, writings)
    if whole:
        _check_same(subject, whole, history, pieces[0].file)
    return history


def _check_same(subject: str, first: Contents, history: Sequence[Writing], file: Path) -> None:
    if first.histories[subject] is not history and first.histories[subject] != history:
        raise InputError(
            f"{file}: {subject} is also in {first.file}, with other writings; remove one of them"
        )


def _find_label_files(groups: list[Group], inside: dict[Path, list[Path]]) -> None:
    """Give each group the nearest of the label files inside the folder that the user named."""
    labels_in = cache(_labels_in)
    for group in groups:
        if group.home.is_file():
            # `train.jsonl` goes with `train-labels.txt`, and never with `test-labels.txt`.
            table = group.origin / group.home.relative_to(absolute(group.origin))
            own = re.compile(rf"(?i){re.escape(stem_of(table))}[ _.-]+(label|truth|golden|ground)")
            group.label_files = [path for path in labels_in(table.parent) if own.match(path.name)]
    taken = {path for group in groups for path in group.label_files}
    by_scope: dict[tuple[Path, Path], list[Path]] = defaultdict(list)
    for origin, paths in inside.items():
        for path in paths:
            if path not in taken:
                by_scope[origin, scope(path, groups)].append(path)
    for group in groups:
        for folder in (group.home, *group.home.parents):
            group.label_files = group.label_files or by_scope.get((group.origin, folder), [])
        if group.origin.is_dir() and not group.home.is_relative_to(absolute(group.origin)):
            # The user named `data/`, and the labels lie beside it.
            group.label_files = group.label_files or labels_in(group.home)


def _labels_in(folder: Path) -> list[Path]:
    visible = sorted(folder.glob("[!.]*"))
    return [path for path in visible if _LABELS_NAME.search(path.name) and path.is_file()]
