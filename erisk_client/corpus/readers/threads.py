"""eRisk JSON from 2025 on: a list of threads, with the release's field names or the server's."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from erisk_client.corpus.order import oldest_first
from erisk_client.corpus.readers.contents import Contents
from erisk_client.data.corpus import PackedHistory, with_author
from erisk_client.data.writing import Thread, Writing
from erisk_client.errors import InputError
from erisk_client.formats.choices import Choices
from erisk_client.formats.columns import parse_number
from erisk_client.formats.entries import JsonObject, is_target, posts_of, read_thread
from erisk_client.formats.json_values import as_text, strict_text
from erisk_client.formats.opening import kind_of, stem_of
from erisk_client.formats.threads import from_thread
from erisk_client.terminal import note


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
    subjects, threads = [], []
    for number, entry in enumerate(entries, 1):
        subject = as_text(entry.get("targetSubject")) if isinstance(entry, dict) else ""
        try:
            threads.append(checked_thread(entry, subject or owner))
        except ValueError as error:
            raise InputError(f"{path}, thread {number}: {error}") from None
        subjects.append(subject)
    unnamed = [position for position, subject in enumerate(subjects) if not subject]
    if unnamed and not any(_wrote_in(threads[position], owner) for position in unnamed):
        alias = _target([entries[position] for position in unnamed], path)
        for position in unnamed if alias else ():
            threads[position] = with_author(threads[position], alias, owner)

    writings = [from_thread(s or owner, t) for s, t in zip(subjects, threads, strict=True)]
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


def _wrote_in(thread: Thread, author: str) -> bool:
    return thread.author == author or any(comment.author == author for comment in thread.comments)


def _target(entries: list[JsonObject], path: Path) -> str:
    """The name that the file's subject goes by inside it."""
    posts = (post for entry in entries for post in posts_of(entry) if is_target(post))
    targets = {as_text(post.get("author")) or as_text(post.get("user_id")) for post in posts}
    if len(targets) > 1:
        raise InputError(
            f"{path}: {len(targets)} authors are marked as the target; "
            "keep one file a subject, or give each thread a targetSubject"
        )
    if not targets:
        note(
            f"{path}: {stem_of(path)} wrote nothing in any thread, "
            "and no author is marked as the target"
        )
    return next(iter(targets), "")
