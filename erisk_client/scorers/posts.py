"""Which of a subject's posts a trained model is given."""

from collections.abc import Mapping, Sequence

from erisk_client.features.sentences import Queue
from erisk_client.model.part import BuiltIn, Count, Part


class ReadsPosts(BuiltIn):
    """Reads a subject's `last` writings, or the sentences that a `queue` feature holds."""

    last: Count | None = None
    queue: str | None = None

    def __post_init__(self) -> None:
        if self.last and self.queue:
            raise ValueError("give last or queue, not both")

    def inputs(self) -> Mapping[str, type[Part]]:
        return {self.queue: Queue} if self.queue else {}


def latest(texts: Sequence[str], last: int | None) -> list[str]:
    """The texts of the last so many writings, or of all, without the empty ones."""
    return [text for text in (texts[-last:] if last else texts) if text]
