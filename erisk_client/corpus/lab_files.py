"""The collections' own files: eRisk XML, eRisk JSON (2025 on) and PAN XML."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from erisk_client.corpus.order import oldest_first
from erisk_client.data.corpus import PackedHistory, with_author
from erisk_client.data.writing import Thread, Writing
from erisk_client.errors import InputError
from erisk_client.formats.dates import is_plain
from erisk_client.formats.entries import JsonObject, is_target, posts_of, read_thread
from erisk_client.formats.json_values import as_text, strict_text
from erisk_client.formats.labels import read_offenders
from erisk_client.formats.names import exact_name, loose_name
from erisk_client.formats.opening import Choices, OtherContentError, kind_of, stem_of
from erisk_client.formats.tables import WRITINGS, Columns, parse_number
from erisk_client.formats.threads import from_thread
from erisk_client.formats.xml import (
    PAN_ROOT,
    fault,
    plain_name,
    read_children,
    read_conversations,
    root_tag,
    text_in,
)
from erisk_client.terminal import note

MAX_WRITINGS = 200_000
"""In one subject's file. The lab's have up to about 2,000."""

_CHUNK_FOLDER = re.compile(r"chunk[ _-]*(\d+)", re.IGNORECASE)


@dataclass
class Contents:
    histories: Mapping[str, Sequence[Writing]] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    label_fault: str = ""
    """What is wrong with the label column, which matters only if its labels are wanted."""
    position: int | None = None
    """Where a file that holds only a stretch of each history belongs among the others."""
    is_round: bool = False
    """Whether all its writings have one `number`, as in a saved reply of the server."""
    is_whole: bool = False
    """Whether it is a corpus in itself, like a table, and not one of a release's many files."""
    dates_are_settled: bool = False
    """If not, they are settled together with those of the files around it."""


def read_individual(path: Path, choices: Choices) -> Contents:
    root = root_tag(path)
    if plain_name(root) == PAN_ROOT:
        raise InputError(f"{path}: this is PAN XML; name the file itself, not its folder")
    if plain_name(root) != "individual":
        raise OtherContentError(f"{path}: the root element is <{root[:40]}>, not <INDIVIDUAL>")
    subject, rows = "", []
    for count, element in enumerate(read_children(path, root)):
        if count > MAX_WRITINGS:
            raise fault(path, element, f"over {MAX_WRITINGS:,} writings; use JSON Lines")
        name = plain_name(element.tag)
        if name == "writing" and (fields := list(element)):
            columns = _columns_of(tuple([field.tag for field in fields]))
            rows.append(columns.read(list(map(text_in, fields))))
        elif name == "writing":
            rows.append({"text": text_in(element)} if element.text else {})
        elif name == "id":
            if subject not in ("", text_in(element)):
                raise fault(path, element, "a second <ID>; keep one file a subject")
            subject = text_in(element)
        elif len(element) or name in ("text", "title"):
            raise fault(path, element, f"expected <WRITING>, not <{element.tag[:40]}>")
    if rows and not any("text" in row or "title" in row for row in rows):
        raise InputError(f"{path}: no <WRITING> has a <TEXT> or a <TITLE>")
    subject, chunk = _identity(path, subject)
    writings = [
        Writing(subject, row.get("text", ""), row.get("title", ""), row.get("date", ""))
        for row in rows
    ]
    history = PackedHistory(subject, oldest_first(writings, path, choices.day_first))
    plain = all(is_plain(writing.date) for writing in writings)
    return Contents({subject: history}, position=chunk, dates_are_settled=plain)


@lru_cache(256)
def _columns_of(tags: tuple[str, ...]) -> Columns:
    names = {column: WRITINGS[column] for column in ("text", "title", "date")}
    return Columns(list(map(plain_name, tags)), names)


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


def checked_thread(entry: object, subject: str) -> Thread:
    """Unlike a live round, a file is refused if a post in it cannot be read. Raises ValueError."""
    if not isinstance(entry, dict) or not entry:
        raise ValueError("expected a submission and its comments")
    comments = entry.get("comments") or []
    if not isinstance(comments, list) or not set(map(type, comments)) <= {dict}:
        raise ValueError("a thread's comments must be a list of objects")
    try:
        return read_thread(entry, subject, strict_text)
    except ValueError as error:
        raise ValueError(f"each field of a thread's posts {error}") from None


def read_threads(entries: list[Any], path: Path, choices: Choices) -> Contents:
    """A thread belongs to its `targetSubject`, or else to whom the file is named for."""
    owner = stem_of(path)
    objects = [entry for entry in entries if isinstance(entry, dict)]
    unnamed = [entry for entry in objects if not _target_subject(entry)]
    alias = _name_inside(unnamed, path) if unnamed else owner
    writings = []
    for number, entry in enumerate(entries, 1):
        subject = _target_subject(entry)
        try:
            thread = checked_thread(entry, subject or alias)
        except ValueError as error:
            raise InputError(f"{path}, thread {number}: {error}") from None
        if not subject and alias != owner:
            thread = with_author(thread, alias, owner)
        writings.append(from_thread(subject or owner, thread))
    given = (parse_number(as_text(entry.get("number"))) for entry in entries)
    numbers = [number for number in given if number is not None]
    # The server's numbers are the order that a campaign would see; without them, dates tell.
    numbered = len(numbers) == len(entries) and len(set(numbers)) > 1
    if numbered:
        writings = [writings[i] for i in sorted(range(len(numbers)), key=numbers.__getitem__)]
    by_subject: dict[str, list[Writing]] = defaultdict(list)
    for writing in writings:
        by_subject[writing.subject].append(writing)
    histories = {}
    for subject, own in by_subject.items():
        if not numbered and len(own) > 1:
            own = oldest_first(own, path, choices.day_first)
        histories[subject] = PackedHistory(subject, own)
    return Contents(
        histories or {owner: PackedHistory(owner)},
        position=min(numbers, default=None),
        is_round=len(set(numbers)) == 1,
        is_whole=kind_of(path) != ".json",
    )


def _target_subject(entry: object) -> str:
    return as_text(entry.get("targetSubject")).strip() if isinstance(entry, dict) else ""


def _name_inside(entries: list[JsonObject], path: Path) -> str:
    """The name that the subject whom the file is named for goes by inside it."""

    def author(post: JsonObject) -> str:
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
    return kind_of(path) == ".xml" and path.is_file() and plain_name(root_tag(path)) == PAN_ROOT


def read_chats(path: Path, labels: Path | None, by_author: bool) -> Contents:
    """Each message is a writing, in the file's order: PAN's times have no day and may run back.

    `labels` lists the offenders. A conversation is positive if one of them writes in it.
    """
    histories: dict[str, PackedHistory] = {}
    subjects_of: dict[str, list[str]] = defaultdict(list)
    for conversation in read_conversations(path):
        for message in conversation.messages:
            subject = message.author if by_author else conversation.id
            if subject not in histories:
                histories[subject] = PackedHistory(subject)
            histories[subject].append_text(message.text)
        for author in conversation.authors:
            subjects_of[author].append(author if by_author else conversation.id)
    if not histories:
        raise InputError(f"{path}: there are no messages in it")
    if not labels:
        return Contents(histories)
    offenders = read_offenders(labels, subjects_of)
    positives = {subject for offender in offenders for subject in subjects_of[offender]}
    return Contents(histories, {subject: int(subject in positives) for subject in histories})
