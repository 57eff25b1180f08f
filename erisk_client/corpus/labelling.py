"""Which labels belong to which subjects."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from erisk_client.corpus.groups import Group, absolute, scope
from erisk_client.errors import InputError
from erisk_client.formats.opening import OtherContentError
from erisk_client.terminal import note

_Read = Callable[[Path], dict[str, int]]


def label_subjects(
    groups: list[Group], paths: list[Path], given: list[Path], read: _Read, everyone: bool
) -> dict[str, int]:
    """A group takes the given files that speak of it, or else the labels that came with it."""
    files = defaultdict(list, _groups_of_given_files(groups, paths, given, read))
    covered = {group for each in files.values() for group in each}
    claims: list[tuple[str, int | None, object]] = []
    for group in groups:
        if group not in covered:
            claims += [(group.names[s], label, place) for (s, label), place in group.labels.items()]
            for file in _own_files(group, read):
                files[file].append(group)
    for file, own in files.items():
        claims += [(name, label, file) for name, label in _by_name(file, read(file), own).items()]
        if file not in given:
            note(f"Labels are from {file}")
    known: dict[str, int] = {}
    sources: dict[str, object] = {}
    for name, label, source in claims:
        if label is None:
            raise InputError(f"{source}: the label of {name} is not 0 or 1")
        if known.setdefault(name, label) != label:
            advice = "" if source in given else "; choose the labels with --labels"
            raise InputError(f"{source} and {sources[name]} disagree about {name}{advice}")
        sources[name] = source
    for group in groups:
        missing = [s for s, name in group.names.items() if group.histories[s] and name not in known]
        if missing and (known or everyone):
            place = " and ".join(str(file) for file in files if group in files[file])
            problem = f"{place or group.origin}: {some_have(missing)} writings but no label"
            if everyone:
                raise InputError(f"{problem}; name a file with --labels, or a column 'label'")
            note(problem)
    return known


def some_have(subjects: list[str]) -> str:
    if len(subjects) == 1:
        return f"1 subject ({subjects[0]}) has"
    more = ", ..." if len(subjects) > 3 else ""
    return f"{len(subjects)} subjects ({', '.join(sorted(subjects)[:3])}{more}) have"


def _groups_of_given_files(
    groups: list[Group], paths: list[Path], given: list[Path], read: _Read
) -> dict[Path, list[Group]]:
    """A file speaks of its own corpus if files and corpora pair up, or else of any near it."""
    named = {file: [group for group in groups if group.is_named_in(read(file))] for file in given}
    if len(paths) > 1 and (len(given) > 1 or any(group.has_prefixes for group in groups)):
        # One file for each corpus, in order; corpora that bring their own labels need none.
        unlabelled = {group.origin for group in groups if not (group.labels or group.label_files)}
        for corpora in (paths, [path for path in paths if path in unlabelled]):
            pairs = set(zip(given, corpora, strict=False))
            paired = {file: [g for g in named[file] if (file, g.origin) in pairs] for file in given}
            if len(corpora) == len(given) and all(paired.values()):
                return paired
    for file in given:
        if any(absolute(file).is_relative_to(absolute(path)) for path in paths):
            folder = scope(file, groups)
            named[file] = [group for group in named[file] if group.home.is_relative_to(folder)]
        if not named[file]:
            raise InputError(
                f"{file}: none of its subjects is in the corpus: it has names such as "
                f"{min(read(file))}, and the corpus such as {min(groups[0].histories)}"
            )
    return named


def _own_files(group: Group, read: _Read) -> list[Path]:
    """The release's own label files count if they name any of the group's subjects."""
    if group.has_prefixes and {subject for subject, _ in group.labels} == set(group.names):
        return []  # A bundle's shared file cannot speak of repeated ids, and its folders do.
    files = []
    for file in group.label_files:
        try:
            if group.is_named_in(read(file)):
                files.append(file)
        except OtherContentError as error:
            if len(group.label_files) == 1 and not group.labels:
                raise
            note(f"Passed over {error}")
    return files


def _by_name(file: Path, labels: dict[str, int], groups: list[Group]) -> dict[str, int]:
    """The file's labels under the subjects' names in the corpus."""
    meanings: dict[str, str] = {}
    for group in groups:
        for subject in sorted(labels.keys() & group.meanings.keys()):
            name = group.meanings[subject]
            if meanings.setdefault(subject, name) != name:
                raise InputError(
                    f"{file}: {subject} could be {meanings[subject]} or {name}; use those names, "
                    "or name each corpus with its own --labels, in the same order"
                )
    if unused := [subject for subject in labels if subject not in meanings]:
        note(f"{file}: {some_have(unused)} a label but no writings")
    return {name: labels[subject] for subject, name in meanings.items()}
