"""The lab's JSON objects: a writing or a thread, as the server or a release spells it."""

from collections.abc import Callable
from typing import Any

from erisk_client.data.writing import Comment, Thread, Writing
from erisk_client.formats.dates import tidy_date
from erisk_client.formats.json_values import as_text
from erisk_client.formats.labels import exact_name, loose_name
from erisk_client.formats.threads import from_thread, threads_of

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
    return [
        {
            "submissionId": thread.id,
            "author": thread.author,
            "date": thread.date,
            "title": thread.title,
            "body": thread.body,
            "number": number,
            "targetSubject": writing.subject,
            "comments": [
                {
                    "commentId": comment.id,
                    "author": comment.author,
                    "date": comment.date,
                    "body": comment.body,
                    "parent": comment.parent,
                }
                for comment in thread.comments
            ],
        }
        for thread in threads_of(writing) or [alone]
    ]
