"""The paper's cleaning steps, for any script, in linear time."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count, pairwise, repeat
from typing import ClassVar

import numpy as np

from erisk_client.formats.entities import restore_entities, restore_first_entities
from erisk_client.model.arrays import Ints, offsets, ranges
from erisk_client.model.feature import Feature
from erisk_client.model.inputs import Texts, progress_in
from erisk_client.model.part import BuiltIn, Inputs

REVISION = 2
"""Revision 1 restored fewer HTML entities. Models that were trained with it keep it."""

_LINK = re.compile(r"(?:https?://|\bwww\.)\S+")
_SUBREDDIT = re.compile(r"(?<![\w/])/?r/(?=\w)")
_NUMBER = re.compile(r"\d(?<![^\W_]\d)\d*+(?:[.,]\d++)*(?![^\W_])")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


class _Alphabet(dict[int, str | None]):
    """A `str.translate` table that decides on each character when it first meets it."""

    def __init__(self, symbols: bool) -> None:
        self.symbols = symbols

    def __missing__(self, code: int) -> str | None:
        character = chr(code)
        category = unicodedata.category(character)
        name = unicodedata.name(character, "")
        kept: str | None
        if character in "'’ʼ" or category == "Cf" or name.startswith("VARIATION SELECTOR"):
            kept = None
        elif category[0] in "LMN":
            kept = f" {character} " if self.symbols and name.startswith(_UNSPACED) else character
        else:
            kept = f" {character} " if self.symbols and category[0] in "PS" else " "
        self[code] = kept
        return kept


_ALPHABETS = {symbols: _Alphabet(symbols) for symbols in (False, True)}
_ASCII = bytes(ord(_ALPHABETS[False][code] or " ") for code in range(256))
_NOT_DIGITS = bytes(code for code in range(256) if code not in b"0123456789")


def clean(text: str, symbols: bool = False) -> str:
    """The text as the built-in models read it: lower-case words, one space apart.

    HTML entities are restored, a link becomes `weblink` and a number becomes `number`.

    Args:
        text: A post, in any script.
        symbols: Whether each punctuation mark and emoji is a word too, and so is each character
            of a script that is written without spaces.

    Example:
        >>> clean("It #39;s 2 loaves, see https://example.org!")
        'its number loaves see weblink'
        >>> clean("Why?!", symbols=True)
        'why ? !'
    """
    return " ".join(words_of(text, symbols))


def words_of(text: str, symbols: bool = False, revision: int = REVISION) -> list[str]:
    # Each test spares most texts a slower pattern.
    if ";" in text:
        text = restore_first_entities(text) if revision == 1 else restore_entities(text)
    text = text.lower()
    if "://" in text or "www." in text:
        text = _LINK.sub(" weblink ", text)
    if "r/" in text:
        text = _SUBREDDIT.sub(" ", text)
    is_ascii = text.isascii()  # Most posts are, and bytes are searched five times as fast.
    if not is_ascii or text.encode().translate(None, delete=_NOT_DIGITS):
        text = _NUMBER.sub(" number ", text)
    if is_ascii and not symbols:
        return text.encode().translate(_ASCII, delete=b"'").decode().split()
    return unicodedata.normalize("NFC", text).translate(_ALPHABETS[symbols]).split()


@dataclass
class Words:
    distinct: list[str]
    ids: Ints
    """Every text's words, one text after another, as positions in `distinct`."""
    starts: Ints
    """Where each text starts in `ids`, and then where the last one ends."""

    @classmethod
    def of(cls, texts: Iterable[list[str]]) -> "Words":
        positions: dict[str, int] = defaultdict(count().__next__)
        ids, lengths = array("i"), []
        for words in texts:
            ids.fromlist([positions[word] for word in words])
            lengths.append(len(words))
        return cls(list(positions), np.asarray(ids), offsets(lengths))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[list[str]]:
        for start, end in pairwise(self.starts.tolist()):
            yield [self.distinct[i] for i in self.ids[start:end].tolist()]

    def __getitem__(self, rows: Ints) -> "Words":
        lengths = self.starts[rows + 1] - self.starts[rows]
        ids = self.ids[ranges(self.starts[rows], lengths)]
        used = np.zeros(len(self.distinct), bool)
        used[ids] = True
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        distinct = [self.distinct[i] for i in np.flatnonzero(used).tolist()]
        return Words(distinct, renumbered[ids], offsets(lengths))

    def lookup(self, vocabulary: Mapping[str, int]) -> Ints:
        """For every word of every text, its number in the vocabulary, or -1."""
        numbers = map(vocabulary.get, self.distinct, repeat(-1))
        found: Ints = np.fromiter(numbers, np.int32, len(self.distinct))[self.ids]
        return found


class Cleaning(BuiltIn, Feature):
    is_cleaning: ClassVar[bool] = True

    symbols: bool = False
    revision: int = REVISION

    def encode(self, source: Texts) -> Words:
        texts = progress_in(source)(source.texts, "writings")
        return Words.of(words_of(text, self.symbols, self.revision) for text in texts)


CLEANINGS = {False: "cleaning", True: "cleaning+symbols"}
"""The names of the two cleanings, which every line-up has without asking."""


class ReadsWords(BuiltIn):
    symbols: bool = False

    def inputs(self) -> Inputs:
        return {CLEANINGS[self.symbols]: Cleaning}

    def words(self, source: Texts) -> Words:
        words: Words = source[CLEANINGS[self.symbols]]
        return words
