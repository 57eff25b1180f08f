"""Conversations as arrays, with a row for each party: one author in one conversation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from erisk_client.features.cleaning import REVISION, Words, words_of
from erisk_client.formats.pan_xml import Conversation
from erisk_client.model.arrays import Bools, Floats, Ints, Sparse, offsets
from erisk_client.pan.behaviour import behaviour_of


@dataclass
class Parties:
    authors: list[str]
    sizes: Ints
    """How many parties each conversation has. Their rows are consecutive."""
    words: Words
    behaviour: Floats

    @classmethod
    def of(cls, conversations: Sequence[Conversation], revision: int = REVISION) -> "Parties":
        """`revision` is that of the cleaning."""
        authors: list[str] = []
        texts: list[list[str]] = []
        rows, sizes = [], []
        for conversation in conversations:
            row_of = {}
            for author in conversation.authors:
                row_of[author] = len(authors)
                authors.append(author)
                texts.append([])
            sizes.append(len(row_of))
            for message in conversation.messages:
                row = row_of[message.author]
                rows.append(row)
                texts[row].append(message.text)
        messages = [message for conversation in conversations for message in conversation.messages]
        behaviour = behaviour_of(messages, np.array(rows), np.arange(len(sizes)).repeat(sizes))
        return cls(authors, np.array(sizes), words_in(map("\n".join, texts), revision), behaviour)

    @cached_property
    def conversation(self) -> Ints:
        """Of each party."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def members(self) -> Sparse:
        """Conversations × parties."""
        count = len(self.authors)
        return csr_matrix((np.ones(count, np.int32), np.arange(count), offsets(self.sizes)))

    def conversations_with(self, chosen: Bools) -> Bools:
        """For each conversation, whether any of the chosen parties is in it."""
        return np.asarray(self.members @ chosen > 0)


def words_in(texts: Iterable[str], revision: int) -> Words:
    """Punctuation and emoticons count: in chat they say much of who is writing."""
    return Words.of(words_of(text, symbols=True, revision=revision) for text in texts)
