"""The collections' own files: eRisk's XML and threads, and PAN's XML."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from erisk_client.corpus.order import Histories, date_column, oldest_first, settle_dates
from erisk_client.data.corpus import PackedHistory, renamed
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats import xml
from erisk_client.formats.columns import WRITINGS, Columns, parse_number
from erisk_client.formats.json_values import as_text
from erisk_client.formats.labels import exact_name, loose_name, read_offenders
from erisk_client.formats.opening import Choices, OtherContentError, kind_of, located, stem_of
from erisk_client.formats.threads import checked_thread, from_thread, is_target, posts_of
from erisk_client.terminal import note

MAX_WRITINGS = 200_000
"""In one subject's file. The lab's have up to about 2,000."""

_CHUNK_FOLDER = re.compile(r"chunk[ _-]*(\d+)", re.IGNORECASE)

Claims = dict[tuple[str, int | None], str]
"""Each subject and label, and where it was first found. One that cannot be read is None."""


@dataclass
class Contents:
    """What any reader makes of a file."""

    file: Path
    histories: Histories
    labels: Claims = field(default_factory=dict)
    position: int | None = None
    """Where a file that holds only a stretch of each history belongs among the others."""
    is_round: bool = False
    """Whether all its writings have one `number`, as in a saved reply of the server."""
    is_whole: bool = True
    """Whether it is a corpus in itself, like a table, and not one of a release's many files."""

    def __post_init__(self) -> None:
        if not self.histories:
            raise InputError(f"{self.file}: there are no writings in it")


def read_individual(path: Path, choices: Choices) -> Contents:
    root = xml.root_tag(path)
    if xml.plain_name(root) == xml.PAN_ROOT:
        raise InputError(f"{path}: this is PAN XML; name the file itself, not its folder")
    if xml.plain_name(root) != "individual":
        raise OtherContentError(f"{path}: the root element is <{root[:40]}>, not <INDIVIDUAL>")
    subject, rows = "", []
    for count, element in enumerate(xml.read_children(path, root)):
        if count > MAX_WRITINGS:
            raise xml.fault(path, element, f"over {MAX_WRITINGS:,} writings; use JSON Lines")
        name = xml.plain_name(element.tag)
        if name == "writing" and (fields := list(element)):
            columns = _columns_of(tuple([field.tag for field in fields]))
            rows.append(columns.read(list(map(xml.text_in, fields))))
        elif name == "writing":
            rows.append({"text": xml.text_in(element)} if element.text else {})
        elif name == "id":
            if subject not in ("", xml.text_in(element)):
                raise xml.fault(path, element, "a second <ID>; keep one file a subject")
            subject = xml.text_in(element)
        elif len(element) or name in ("text", "title"):
            raise xml.fault(path, element, f"expected <WRITING>, not <{element.tag[:40]}>")
    if rows and not any("text" in row or "title" in row for row in rows):
        raise InputError(f"{path}: no <WRITING> has a <TEXT> or a <TITLE>")
    subject, chunk = _identity(path, subject)
    writings = oldest_first([Writing(subject, **row) for row in rows], path, choices.day_first)
    history = PackedHistory(subject, writings)
    return Contents(path, {subject: history}, position=chunk, is_whole=False)


@lru_cache(256)
def _columns_of(tags: tuple[str, ...]) -> Columns:
    names = {column: WRITINGS[column] for column in ("text", "title", "date")}
    return Columns(map(xml.plain_name, tags), names)


def _identity(path: Path, given: str) -> tuple[str, int | None]:
    """The subject, and the number of the chunk if the file is one."""
    stem = stem_of(path)
    numbered = re.fullmatch(r"(.+)_(\d+)", stem)
    if folder := _CHUNK_FOLDER.fullmatch(path.absolute().parent.name):
        if numbered and int(numbered[2]) == int(folder[1]) and given in ("", stem):
            return numbered[1], int(folder[1])
        return given or stem, int(folder[1])
    if numbered and numbered[1] == given:
        return given, int(numbered[2])
    return given or stem, None


def is_thread(value: object) -> bool:
    if not isinstance(value, dict) or "text" in value or "subject" in value:
        return False
    nests = isinstance(value.get("submission"), dict) or isinstance(value.get("comments"), list)
    return nests or "targetSubject" in value or "submissionId" in value


def read_threads(entries: list[Any], path: Path, choices: Choices) -> Contents:
    """A thread belongs to its `targetSubject`, or else to whom the file is named for."""
    entries = [entry if isinstance(entry, dict) else {} for entry in entries]
    targets = [as_text(entry.get("targetSubject")).strip() for entry in entries]
    unnamed = [entry for entry, target in zip(entries, targets, strict=True) if not target]
    owner = stem_of(path)
    alias = _name_inside(unnamed, path) if any(unnamed) else owner
    writings = []
    for count, (entry, target) in enumerate(zip(entries, targets, strict=True), 1):
        try:
            writing = from_thread(target or alias, checked_thread(entry, target or alias))
        except ValueError as error:
            raise located(error, f"{path}, thread {count}") from None
        writings.append(writing if target or alias == owner else renamed(writing, owner))
    given = (parse_number(as_text(entry.get("number"))) for entry in entries)
    numbers = [number for number in given if number is not None]
    # The server's numbers are the order that a campaign would see; without them, dates tell.
    numbered = len(numbers) == len(entries) and len(set(numbers)) > 1
    if numbered:
        writings = [writings[i] for i in sorted(range(len(numbers)), key=numbers.__getitem__)]
    by_subject: dict[str, list[Writing]] = defaultdict(list)
    for writing in writings:
        by_subject[writing.subject].append(writing)
    histories: Histories = {}
    for subject, own in by_subject.items():
        if not numbered and len(own) > 1:
            own = oldest_first(own, path, choices.day_first)
        histories[subject] = PackedHistory(subject, own)
    if is_whole := kind_of(path) != ".json":
        settle_dates(histories, date_column(histories.values(), choices.day_first), path)
    histories = histories or {owner: PackedHistory(owner)}
    position, is_round = min(numbers, default=None), len(set(numbers)) == 1
    return Contents(path, histories, {}, position, is_round, is_whole)


def _name_inside(entries: list[dict[str, Any]], path: Path) -> str:
    """The name that the subject whom the file is named for goes by inside it."""

    def author(post: dict[str, Any]) -> str:
        return exact_name(as_text(post.get("author")) or as_text(post.get("user_id")))

    owner = stem_of(path)
    posts = [post for entry in entries for post in posts_of(entry)]
    marked = {loose_name(author(post)): author(post) for post in posts if is_target(post)}
    others = [name for key, name in marked.items() if key not in ("", loose_name(owner))]
    if loose_name(owner) in marked or exact_name(owner) in map(author, posts):
        if others:
            note(f"{path}: {others[0]} is marked as the target too, but is not taken for {owner}")
        return owner
    if len(others) > 1:
        raise InputError(
            f"{path}: {len(others)} authors are marked as the target; "
            "keep one file a subject, or give each thread a targetSubject"
        )
    if not marked:
        note(f"{path}: {owner} wrote nothing in any thread, and no author is marked as the target")
    return others[0] if others else owner


def is_pan(path: Path) -> bool:
    is_xml = kind_of(path) == ".xml" and path.is_file()
    return is_xml and xml.plain_name(xml.root_tag(path)) == xml.PAN_ROOT


def read_chats(path: Path, labels: Path | None, by_author: bool) -> Contents:
    """Each message is a writing, in the file's order: PAN's times have no day and may run back.

    `labels` lists the offenders. A conversation is positive if one of them writes in it.
    """
    histories: dict[str, Any] = {}
    subjects_of: dict[str, list[str]] = defaultdict(list)
    for conversation in xml.read_conversations(path):
        for message in conversation.messages:
            subject = message.author if by_author else conversation.id
            if subject not in histories:
                histories[subject] = PackedHistory(subject)
            histories[subject].append_text(message.text)
        for author in conversation.authors:
            subjects_of[author].append(author if by_author else conversation.id)
    if not labels:
        return Contents(path, histories)
    offenders = read_offenders(labels, subjects_of)
    positives = {subject for offender in offenders for subject in subjects_of[offender]}
    return Contents(path, histories, {(s, int(s in positives)): str(labels) for s in histories})
