"""eRisk XML: one <INDIVIDUAL> a file."""

import re
from functools import lru_cache
from pathlib import Path

from erisk_client.corpus.order import oldest_first
from erisk_client.corpus.readers.contents import Contents
from erisk_client.data.corpus import PackedHistory
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.formats import pan_xml
from erisk_client.formats.choices import Choices
from erisk_client.formats.columns import WRITINGS, Columns
from erisk_client.formats.opening import OtherContentError, stem_of
from erisk_client.formats.xml import fault, plain_name, read_children, root_tag, text_in

MAX_WRITINGS = 200_000
"""In one subject's file. The lab's have up to about 2,000."""

_CHUNK_FOLDER = re.compile(r"chunk[ _-]*(\d+)", re.IGNORECASE)


def read_individual(path: Path, choices: Choices) -> Contents:
    root = root_tag(path)
    if plain_name(root) == pan_xml.ROOT:
        raise InputError(f"{path}: this is PAN XML; name the file itself, not its folder")
    if plain_name(root) != "individual":
        raise OtherContentError(f"{path}: the root element is <{root[:40]}>, not <INDIVIDUAL>")
    subject, rows = "", []
    for count, element in enumerate(read_children(path, root)):
        if count > MAX_WRITINGS:
            raise fault(path, element, f"over {MAX_WRITINGS:,} writings; use JSON Lines")
        name = plain_name(element.tag)
        if name == "writing" and (fields := list(element)):
            columns = _columns_of(tuple([field.tag for field in fields]))
            rows.append(columns.read(list(map(text_in, fields))))
        elif name == "writing":
            rows.append({"text": text_in(element)} if element.text else {})
        elif name == "id":
            if subject not in ("", text_in(element)):
                raise fault(path, element, "a second <ID>; keep one file a subject")
            subject = text_in(element)
        elif len(element) or name in ("text", "title"):
            raise fault(path, element, f"expected <WRITING>, not <{element.tag[:40]}>")
    if rows and not any("text" in row or "title" in row for row in rows):
        raise InputError(f"{path}: no <WRITING> has a <TEXT> or a <TITLE>")
    subject, chunk = _identity(path, subject)
    writings = [
        Writing(subject, row.get("text", ""), row.get("title", ""), row.get("date", ""))
        for row in rows
    ]
    history = PackedHistory(subject, oldest_first(writings, path, choices.day_first))
    return Contents({subject: history}, position=chunk)


@lru_cache(256)
def _columns_of(tags: tuple[str, ...]) -> Columns:
    names = {column: WRITINGS[column] for column in ("text", "title", "date")}
    return Columns(list(map(plain_name, tags)), names)


def _identity(path: Path, given: str) -> tuple[str, int | None]:
    """The subject, and the number of the chunk if the file is one."""
    stem = stem_of(path)
    numbered = re.fullmatch(r"(.+)_(\d+)", stem)
    if folder := _CHUNK_FOLDER.fullmatch(path.absolute().parent.name):
        if numbered and int(numbered[2]) == int(folder[1]) and given in ("", stem):
            return numbered[1], int(folder[1])
        return given or stem, int(folder[1])
    if numbered and numbered[1] == given:
        return given, int(numbered[2])
    return given or stem, None
