"""A writing, and the thread that it was written in."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace


class Comment(Struct, frozen=True, gc=False):
    """One reply in a thread.

    Args:
        id: The comment's own id.
        author: Who wrote it.
        date: When it was written, spelt as in the source.
        body: Its text.
        parent: The id of the comment or the thread that it answers.

    Example:
        >>> Comment("c1", "ann", "2024-01-02 04:00:00", "Rye.", parent="t1").author
        'ann'
    """

    id: str = ""
    author: str = ""
    date: str = ""
    body: str = ""
    parent: str = ""


class Thread(Struct, frozen=True, gc=False):
    """A submission and its comments, by everyone who took part.

    Args:
        id: The submission's id.
        author: Who opened the thread.
        date: When the thread was opened, spelt as in the source.
        title: The submission's title.
        body: The submission's text.
        comments: The replies, in the order of the source.

    Example:
        >>> reply = Comment("c1", "ann", body="Rye.", parent="t1")
        >>> thread = Thread("t1", "bob", title="Bread", body="Which flour?", comments=(reply,))
        >>> [comment.body for comment in thread.comments if comment.author == "ann"]
        ['Rye.']
    """

    id: str = ""
    author: str = ""
    date: str = ""
    title: str = ""
    body: str = ""
    comments: tuple[Comment, ...] = ()


class Writing(Struct, frozen=True, gc=False, omit_defaults=True):
    """One post or comment. Under the discussions protocol, all that a subject wrote in a thread.

    Args:
        subject: Who wrote it.
        text: The subject's own words, and nobody else's.
        title: The title, if the subject gave one.
        date: When the subject wrote, spelt as in the source; empty if unknown. In a thread, this
            is the time of the subject's first text, or the thread's own if there is none.
        thread: The whole thread, if the source has threads.
        more_threads: Further threads, when a round brought the subject several. `text` then holds
            the subject's words from all of them.

    Example:
        >>> writing = Writing("ann", "I repotted it.", title="Basil", date="2024-01-02 03:04:05")
        >>> writing.text, writing.threads
        ('I repotted it.', ())
    """

    subject: str
    text: str = ""
    title: str = ""
    date: str = ""
    thread: Thread | None = None
    more_threads: tuple[Thread, ...] = ()

    @property
    def threads(self) -> tuple[Thread, ...]:
        """`thread` and `more_threads` together."""
        return (self.thread, *self.more_threads) if self.thread else ()


def with_threads(writing: Writing, threads: Sequence[Thread]) -> Writing:
    return replace(writing, thread=threads[0] if threads else None, more_threads=tuple(threads[1:]))
