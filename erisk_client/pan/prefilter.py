"""The 2012 winner's rules for conversations that are not worth classifying."""

import re

from erisk_client.formats.pan_xml import Conversation

MIN_MESSAGES = 6
"""Messages an author, on average."""

_JUNK = re.compile(r"[^\w\s]{20,}")
_JUNK_RUNS = 3


def reason_to_drop(conversation: Conversation, min_messages: int) -> str | None:
    messages = conversation.messages
    authors = len({message.author for message in messages})
    if authors < 2:
        return "one author"
    if len(messages) < min_messages * authors:
        return "too few messages"
    runs = _JUNK.findall("\n".join([message.text for message in messages]))
    return "junk" if len(runs) >= _JUNK_RUNS else None
