"""Conversations and their messages, and PAN's XML."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from msgspec import Struct

from erisk_client.errors import InputError
from erisk_client.formats.opening import check_rereadable
from erisk_client.formats.xml import (
    EMAIL,
    Element,
    fault,
    plain_name,
    read_children,
    root_tag,
    text_in,
)


class Message(Struct, frozen=True, gc=False, array_like=True):
    line: int
    author: str
    time: str
    text: str


class Conversation(Struct, frozen=True, gc=False, array_like=True):
    id: str
    messages: tuple[Message, ...]

    @property
    def authors(self) -> list[str]:
        """In the order of their first messages."""
        return list(dict.fromkeys(message.author for message in self.messages))


ROOT = "conversations"

_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_OBEYED = re.compile("[\r\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""What XML allows, but a terminal would act on."""


def read_conversations(path: Path, *, bare: bool = False) -> Iterator[Conversation]:
    """With `bare`, as in a run for problem 2, ids may repeat and a message needs only its line."""
    check_rereadable(path)
    root = root_tag(path)
    if plain_name(root) != ROOT:
        raise InputError(f"{path}: expected <{ROOT}>, not <{root[:40]}>")
    seen = set()
    for element in read_children(path, root):
        _check_tag(path, element, "conversation")
        name = _attribute(element, "id")
        _check_word(path, element, "a conversation's id", name)
        if name in seen and not bare:
            raise fault(path, element, f"a second conversation has the id {name}")
        seen.add(name)
        messages = [_message(path, child, bare) for child in element]
        # A message with no author is a notice from the chat service, and nobody's writing.
        yield Conversation(name, tuple(message for message in messages if message.author or bare))


def conversations_xml(conversations: Iterable[Conversation]) -> Iterator[str]:
    """The pieces of a file that `read_conversations` reads back."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<conversations>\n'
    for conversation in conversations:
        messages = "".join(
            f'    <message line="{message.line}">\n'
            f"      <author>{escape(message.author)}</author>\n"
            f"      <time>{escape(message.time)}</time>\n"
            f"      <text>{escape(message.text).replace(escape(EMAIL), EMAIL)}</text>\n"
            "    </message>\n"
            for message in conversation.messages
        )
        piece = f"  <conversation id={quoteattr(conversation.id)}>\n{messages}  </conversation>\n"
        yield _OBEYED.sub(lambda match: f"&#{ord(match[0])};", _NOT_XML.sub(" ", piece))
    yield "</conversations>\n"


def _message(path: Path, element: Element, bare: bool) -> Message:
    _check_tag(path, element, "message")
    line = _attribute(element, "line")
    if not (line.isdecimal() and len(line) < 19):
        raise fault(path, element, 'a message needs its number, as in <message line="1">')
    fields: dict[str, str] = {}
    for field in element:
        name, text = plain_name(field.tag), text_in(field)
        fields[name] = f"{fields[name]}\n{text}" if name in fields else text
    author = fields.get("author", "")
    if not bare and not ("author" in fields and "text" in fields):
        raise fault(path, element, "a message needs an <author> and a <text>")
    if author and not bare:
        _check_word(path, element, "an author's id", author)
    return Message(int(line), sys.intern(author), fields.get("time", ""), fields.get("text", ""))


def _check_tag(path: Path, element: Element, expected: str) -> None:
    if plain_name(element.tag) != expected:
        raise fault(path, element, f"expected <{expected}>, not <{element.tag[:40]}>")


def _check_word(path: Path, element: Element, what: str, value: str) -> None:
    if not value or " " in value or not value.isprintable():
        raise fault(path, element, f"{what} must be one word, not '{value[:40]}'")


def _attribute(element: Element, name: str) -> str:
    if value := element.get(name):
        return value.strip()
    values = (value for key, value in element.items() if plain_name(key) == name)
    return str(next(values, "")).strip()
