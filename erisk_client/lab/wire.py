"""The lab's JSON, both ways. Reading is lenient, since no writing may stop a campaign."""

import codecs
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from erisk_client.data.writing import Writing
from erisk_client.engine.state import Answer
from erisk_client.formats.json_values import as_text, parse_json
from erisk_client.formats.threads import (
    discussion_entries,
    read_discussion,
    read_writing,
    writing_entries,
)
from erisk_client.lab.protocols import Protocol

NO_NUMBER = -1
"""The number of a round in which no entry has one."""
DECISIONS = "decisions"
"""The shape of the one acknowledgement that the lab has documented."""
HTML = "html"

_MOST_KEYS = 20  # An object with more is keyed by subject, and its keys can change.
_SUBJECT_KEYS = {Protocol.WRITINGS: "nick", Protocol.DISCUSSIONS: "targetSubject"}
_NUMBER = re.compile(r"([0-9]{1,9})(\.0)?")


class Round(NamedTuple):
    number: int
    writings: list[Writing]
    nameless: int = 0
    """Entries left out because they name no subject."""


class Decision(msgspec.Struct, gc=False):
    """What an answer says of one subject."""

    nick: str
    decision: Literal[0, 1]
    score: float


class NotARoundError(ValueError):
    pass


class OtherProtocolError(NotARoundError):
    pass


def decode_round(body: bytes, protocol: Protocol) -> Round | None:
    """The round in a reply, or None for the empty list that ends a campaign."""
    try:
        reply = parse_json(body)
    except ValueError:
        raise NotARoundError from None
    if reply == []:
        return None
    if type(reply) is not list:
        raise NotARoundError
    entries = [entry for entry in reply if type(entry) is dict]
    key = _SUBJECT_KEYS[protocol]
    named = [entry for entry in entries if as_text(entry.get(key))]
    if not named and any(_SUBJECT_KEYS[protocol.other] in entry for entry in entries):
        raise OtherProtocolError
    if not named:
        raise NotARoundError
    read = read_writing if protocol is Protocol.WRITINGS else read_discussion
    return Round(_round_number(named), list(map(read, named)), len(reply) - len(named))


def _round_number(entries: list[dict[str, Any]]) -> int:
    """The majority decides, so that one odd entry cannot move the campaign."""
    for spelling, _ in Counter(str(entry.get("number")) for entry in entries).most_common():
        if number := _NUMBER.fullmatch(spelling):
            return int(number[1])
    return NO_NUMBER


def encode_round(number: int, writings: Sequence[Writing], protocol: Protocol) -> bytes:
    entries_of = writing_entries if protocol is Protocol.WRITINGS else discussion_entries
    entries = []
    for place, writing in enumerate(writings):
        entries += entries_of(number, place, writing)
    return msgspec.json.encode(entries)


def encode_answer(subjects: Sequence[str], answer: Answer) -> bytes:
    decisions = answer.decisions.astype(int).tolist()
    return msgspec.json.encode(list(map(Decision, subjects, decisions, answer.scores.tolist())))


def decode_answer(body: bytes) -> list[Decision]:
    """Strict, as the lab is: integer decisions and finite scores."""
    return msgspec.json.decode(body, type=list[Decision])


def shape_of(status: int, body: bytes) -> str:
    """Describe a reply by its status and its kind of body, and by none of its words."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    try:
        # Raw spares reading thousands of echoed decisions.
        value = msgspec.json.decode(body, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        if body.startswith(b"<"):
            return f"{status} {HTML}"
        return f"{status} text" if body else f"{status} nothing"
    if isinstance(value, list):
        lists_decisions = bool(value) and b'"decision"' in bytes(value[0])
        return DECISIONS if lists_decisions else f"{status} list"
    keys = sorted(value) if len(value) <= _MOST_KEYS else "many"
    # Hashed, since a key can echo the token.
    return f"{status} object {hashlib.sha256(repr(keys).encode()).hexdigest()[:12]}"
