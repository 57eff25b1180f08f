"""Stand-ins for harmless conversations, for a corpus that has few or none."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from erisk_client.formats.pan_xml import Conversation, Message


def without_offenders(
    conversations: Sequence[Conversation], offenders: set[str]
) -> list[Conversation]:
    """Conversations are taken in pairs, and each one's offender gives way to the other's partner.

    Only pairs are linked, so that folds can still keep every author on one side.
    """
    usable = [each for each in conversations if not offenders.issuperset(each.authors)]
    # Neighbours in a file often have the same people, so the pairs come from its two halves.
    half = len(usable) // 2
    made = []
    for one, other in zip(usable[:half], usable[half:], strict=False):
        made.append(_recast(one, _partners_messages(other, offenders), offenders))
        made.append(_recast(other, _partners_messages(one, offenders), offenders))
    return [each for each in made if len(each.authors) > 1]


def _partners_messages(conversation: Conversation, offenders: set[str]) -> list[Message]:
    """Those of whoever wrote most, offenders aside."""
    counts = Counter(m.author for m in conversation.messages if m.author not in offenders)
    ((partner, _),) = counts.most_common(1)
    return [message for message in conversation.messages if message.author == partner]


def _recast(
    conversation: Conversation, stand_ins: list[Message], offenders: set[str]
) -> Conversation:
    """The turns and times stay, so that they do not give the conversation away as made up."""
    unused = iter(stand_ins)
    messages = []
    for message in conversation.messages:
        if message.author not in offenders:
            messages.append(message)
        elif stand_in := next(unused, None):
            messages.append(replace(message, author=stand_in.author, text=stand_in.text))
    return Conversation(conversation.id, tuple(messages))
