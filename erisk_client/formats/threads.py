"""From threads to a subject's writing and back, so that a corpus and a live round agree."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from erisk_client.data.text import join_texts, tidy_text
from erisk_client.data.writing import Comment, Thread, Writing, with_threads
from erisk_client.formats.dates import seconds_of, tidy_date
from erisk_client.formats.json_values import as_text, strict_text
from erisk_client.formats.labels import exact_name, loose_name


def from_thread(subject: str, thread: Thread) -> Writing:
    """The subject's own text in the thread, in order, and nothing by anyone else."""
    title = ""
    posts = [(c.body, c.date) for c in thread.comments if c.author == subject]
    if thread.author == subject:
        title = thread.title if tidy_text(thread.title) else ""
        posts.insert(0, (thread.body, thread.date))
    dates = [thread.date] if title else []
    dates += [date for body, date in posts if tidy_text(body)]
    dates = dates or [date for _, date in posts]
    first = min(filter(None, dates), key=_time, default=thread.date)
    return Writing(subject, join_texts(body for body, _ in posts), title, first, thread)


def threads_of(writing: Writing) -> tuple[Thread, ...]:
    """The writing's threads, with the text or date that only the writing has put into the first.

    A server sends the threads alone, so whatever they lack would be lost on the way.
    """
    if not writing.thread:
        return ()
    subject, thread = writing.subject, writing.thread
    own = [from_thread(subject, each) for each in writing.threads]
    if own == [writing]:
        return writing.threads
    held = {line for each in own for line in _lines(each)}
    if missing := join_texts(line for line in _lines(writing) if line not in held):
        comment = Comment("", subject, writing.date, missing, thread.id)
        thread = replace(thread, comments=(*thread.comments, comment))
    if writing.date and writing.date != own[0].date:
        thread = _dated(thread, subject, writing.date)
    return (thread, *writing.more_threads)


def as_in_threads(writing: Writing) -> Writing:
    """The writing as a server would give it, with its text and date taken from its threads."""
    parts = _parts(writing)
    return parts[0] if len(parts) == 1 else merged(parts)


def merged(writings: Sequence[Writing]) -> Writing:
    """What a scorer is handed for all that one subject wrote in one round, mostly one writing.

    The result is the same whether the writings come from a corpus or over either protocol.
    """
    if len(writings) == 1 and not writings[0].thread:
        return _tidied(writings[0])
    parts = [part for writing in writings for part in map(_tidied, _parts(writing))]
    if len(parts) > 1:
        parts = sorted(set(parts), key=_place_in_round)
    if len(parts) == 1:
        return parts[0]
    texts = dict.fromkeys(join_texts([part.title, part.text]) for part in parts)
    writing = Writing(parts[0].subject, join_texts(texts), "", parts[0].date)
    return with_threads(writing, [part.thread for part in parts if part.thread])


def _parts(writing: Writing) -> list[Writing]:
    """A writing for each thread, or the writing itself."""
    return [from_thread(writing.subject, thread) for thread in threads_of(writing)] or [writing]


def _tidied(writing: Writing) -> Writing:
    text, title = tidy_text(writing.text), tidy_text(writing.title)
    return Writing(writing.subject, text, title, writing.date.strip(), writing.thread)


def _place_in_round(part: Writing) -> tuple[bool, float, str, str]:
    """Those with text come first, by time. The rest makes the server's order irrelevant."""
    text = join_texts([part.title, part.text])
    return not text, _time(part.date), text, repr(part)


def _dated(thread: Thread, subject: str, date: str) -> Thread:
    """The thread with this date wherever the subject's posts, or the thread itself, have none."""
    comments = tuple(
        replace(comment, date=date) if comment.author == subject and not comment.date else comment
        for comment in thread.comments
    )
    return replace(thread, date=thread.date or date, comments=comments)


def _lines(writing: Writing) -> list[str]:
    return [line.strip() for line in f"{writing.title}\n{writing.text}".strip().splitlines()]


def _time(date: str) -> float:
    """No date may stop a campaign, so one that cannot be read counts as the latest."""
    try:
        return seconds_of(date)
    except ValueError:
        return math.inf


JsonObject = dict[str, Any]

_PLAIN = "plain-"
"""Starts the id of a thread that the practice server made up for a writing that has none."""


def read_writing(entry: JsonObject) -> Writing:
    """An entry of `getwritings`. It never fails: a field that is not text is empty."""
    text, title = as_text(entry.get("content")), as_text(entry.get("title"))
    return Writing(as_text(entry.get("nick")), text, title, tidy_date(as_text(entry.get("date"))))


def read_discussion(entry: JsonObject) -> Writing:
    """An entry of `getdiscussions`. It never fails: a field that is not text is empty."""
    subject = as_text(entry.get("targetSubject"))
    thread = read_thread(entry, subject)
    if thread.id.startswith(_PLAIN) and thread.author == subject and not thread.comments:
        return Writing(subject, thread.body, thread.title, thread.date)
    return from_thread(subject, thread)


def read_thread(entry: JsonObject, subject: str, text: Callable[[object], str] = as_text) -> Thread:
    """A thread with the server's field names, a release's or our own.

    `text` reads each field. The subject's posts get the subject's name, however they spell it.
    """
    own_name = exact_name(subject)

    def read_post(post: JsonObject, served_id: str, released_id: str) -> Comment:
        get = post.get
        author = text(get("author")) or text(get("user_id"))
        if exact_name(author) == own_name or (
            is_target(post) and loose_name(author) in ("", loose_name(subject))
        ):
            author = subject
        return Comment(
            text(get(served_id)) or text(get(released_id)) or text(get("id")),
            author,
            tidy_date(text(get("date")) or text(get("created_utc"))),
            text(get("body")) or text(get("selftext")) or text(get("text")),
            text(get("parent")) or text(get("parent_id")),
        )

    first, *replies = posts_of(entry)
    opening = read_post(first, "submissionId", "submission_id")
    comments = tuple([read_post(post, "commentId", "comment_id") for post in replies])
    title = text(first.get("title"))
    return Thread(opening.id, opening.author, opening.date, title, opening.body, comments)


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


def posts_of(entry: JsonObject) -> list[JsonObject]:
    """The submission, which a release nests and the server does not, and then the comments."""
    submission, comments = entry.get("submission"), entry.get("comments")
    posts = [submission if type(submission) is dict else entry]
    if type(comments) is list:
        posts += [comment for comment in comments if type(comment) is dict]
    return posts


def is_target(post: JsonObject) -> bool:
    """Whether a release marks the post as written by the subject."""
    return post.get("target") in (True, "true", "True", "TRUE", "1")


def writing_entries(number: int, place: int, writing: Writing) -> list[JsonObject]:
    """The writing as `getwritings` sends it. `place` is its position in the round."""
    entry = {"id": place, "number": number, "nick": writing.subject, "redditor": place}
    return [entry | {"title": writing.title, "content": writing.text, "date": writing.date}]


def discussion_entries(number: int, place: int, writing: Writing) -> list[JsonObject]:
    """The writing as `getdiscussions` sends it: an entry for each of its threads.

    A writing with no thread becomes a submission with no comments.
    """
    made_up_id = f"{_PLAIN}{number}-{place}"
    alone = Thread(made_up_id, writing.subject, writing.date, writing.title, writing.text)

    def fields(post: Thread | Comment) -> JsonObject:
        return {"author": post.author, "date": post.date, "body": post.body}

    entries = []
    for thread in threads_of(writing) or [alone]:
        comments = [{"commentId": c.id, **fields(c), "parent": c.parent} for c in thread.comments]
        entry = {"submissionId": thread.id, **fields(thread), "title": thread.title}
        entry |= {"number": number, "targetSubject": writing.subject, "comments": comments}
        entries.append(entry)
    return entries


def one_each(writings: Iterable[Writing]) -> dict[str, Writing]:
    """A round's writings by subject. One who appears twice has written both."""
    by_subject = defaultdict(list)
    for writing in writings:
        by_subject[writing.subject].append(writing)
    return {subject: merged(own) for subject, own in by_subject.items()}
