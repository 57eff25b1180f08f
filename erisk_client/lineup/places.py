"""Saying where in a line-up's file a mistake is. TOML's parser keeps no line numbers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from erisk_client.errors import InputError
from erisk_client.lineup.settings import SettingError


@dataclass(frozen=True)
class Places:
    source: str
    text: str = ""
    """Empty if the line-up was given as Python's tables."""

    @contextmanager
    def in_table(self, table: str) -> Iterator[None]:
        """Blames a ValueError on a table such as "scorers.linear", or on the whole file for ""."""
        try:
            yield
        except ValueError as error:
            heading = f"[{table}]" if table else ""  # "[]" would match an empty list.
            raise self._located(error, table, heading, 0) from error

    @contextmanager
    def in_run(self, number: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self._located(error, f"run {number}", "[[runs]]", number) from error

    def _located(self, error: ValueError, place: str, heading: str, occurrence: int) -> InputError:
        where = [self.source]
        if isinstance(error, SettingError) and error.word:
            line = self._line_of(error.word, heading, occurrence)
            if line is not None:
                where.append(f"line {line}")
        if place:
            where.append(place)
        return InputError(f"{', '.join(where)}: {error}")

    def _line_of(self, word: str, heading: str, occurrence: int) -> int | None:
        """The first line with the word, from that heading on, or else from the top."""
        lines = [line.partition("#")[0] for line in self.text.split("\n")]
        headings = [index for index, line in enumerate(lines) if heading in line]
        start = headings[occurrence] if occurrence < len(headings) else 0
        whole_word = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])")
        for index in range(start, len(lines)):
            if whole_word.search(lines[index]):
                return index + 1
        return None
