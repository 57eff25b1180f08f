"""XML, one child of the root at a time so that it takes little memory; and PAN's conversations."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias
from xml.sax.saxutils import escape, quoteattr

from lxml import etree
from msgspec import Struct

from erisk_client.errors import InputError
from erisk_client.formats.opening import check_rereadable, read_blocks

Element: TypeAlias = etree._Element

MAX_CHILD = 16_000_000
"""Bytes of one writing or one conversation, which is held whole."""

EMAIL = "<email/>"
"""What stands for an address, both in PAN's XML and in a message's text."""

_BLOCK = 1 << 18
_BARE = re.compile("EntityRef|CharRef|invalid element name|attribute|tag mismatch")
"""libxml2's words for what is mostly a bare & or <."""

PAN_ROOT = "conversations"

_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_OBEYED = re.compile("[\r\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""What XML allows, but a terminal would act on."""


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


def root_tag(path: Path) -> str:
    """The root element's tag. A file that declares entities is refused: none is ever expanded."""
    parser: Any = etree.XMLPullParser(["start"], resolve_entities=False)
    with _reading(path):
        start = next(_blocks(path), b"")
        for offset in range(0, len(start), 256):
            parser.feed(start[offset : offset + 256])
            for _, root in parser.read_events():
                declarations = root.getroottree().docinfo.internalDTD
                if declarations is not None and declarations.entities():
                    raise fault(path, root, "XML entities are never expanded; write their text")
                return str(root.tag)
        return str(parser.close().tag)


def read_children(path: Path, tag: str) -> Iterator[Element]:
    """Those of the root, which has this tag."""
    parser: Any = etree.XMLPullParser(["start"], tag=tag, remove_comments=True, remove_pis=True)
    root, unfinished = None, 0
    with _reading(path):
        for block in _blocks(path):
            parser.feed(block)
            for _, element in parser.read_events():
                root = element if root is None else root
            unfinished += len(block)
            # The last child may not be whole yet.
            if root is not None and len(root) > 1:
                yield from root[:-1]
                del root[:-1]
                unfinished = 0
            if unfinished > MAX_CHILD:
                raise InputError(f"{path}: an element is over {MAX_CHILD // 10**6} MB; split it")
        yield from parser.close()


@lru_cache(64)
def plain_name(tag: str) -> str:
    """In lower case and without its namespace."""
    return tag.rpartition("}")[2].lower()


def text_in(element: Element) -> str:
    """All of its text, that of any elements inside it too."""
    if not len(element):
        return (element.text or "").strip()
    pieces = [element.text or ""]
    for child in element:
        inner = text_in(child)
        if plain_name(child.tag) == "email":
            pieces.append(EMAIL + inner)
        else:
            pieces.append(f" {inner} " if inner else " ")
        pieces.append(child.tail or "")
    return "".join(pieces).strip()


def fault(path: Path, element: Element, reason: str) -> InputError:
    return InputError(f"{path}, line {element.sourceline}: {reason}")


def _blocks(path: Path) -> Iterator[bytes]:
    blocks = read_blocks(path, _BLOCK)
    # A blank line above the declaration is an editor's slip. Swapping keeps the line numbers.
    yield re.sub(rb"\A(\s+)(<\?xml.*?\?>)", rb"\2\1", next(blocks, b""))
    yield from blocks


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        reason = error.msg.rsplit(", line ", 1)[0].strip()
        if _BARE.search(reason):
            reason += "; if a text has a bare & or <, write &amp; or &lt;"
        elif re.search("(?i)encoding|UTF-8", reason):
            reason += "; save the file as UTF-8"
        raise InputError(f"{path}, line {error.lineno or 1}: broken XML: {reason}") from None


def read_conversations(path: Path, *, bare: bool = False) -> Iterator[Conversation]:
    """With `bare`, as in a run for problem 2, ids may repeat and a message needs only its line."""
    check_rereadable(path)
    root = root_tag(path)
    if plain_name(root) != PAN_ROOT:
        raise InputError(f"{path}: expected <{PAN_ROOT}>, not <{root[:40]}>")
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
