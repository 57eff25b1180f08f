"""Reading a campaign's rounds. Every row is checked against its checksum on the way."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import zstandard
from numpy.typing import NDArray
from sqlalchemy import Connection, Table, func, select, union

from erisk_client.data.corpus import Corpus, PackedHistory
from erisk_client.data.writing import Writing
from erisk_client.engine.state import Answer, Field
from erisk_client.errors import DamagedError
from erisk_client.formats.threads import one_each
from erisk_client.store import schema
from erisk_client.store.connect import connect, driver_of, open_reading, read_consistently
from erisk_client.store.disk import damaged_file, has_log, translated
from erisk_client.store.migrations import APPLICATION_ID
from erisk_client.store.schema import Key, LaunchDetails, checksums_of, describe

T = TypeVar("T")
Row = tuple[Any, ...]

_AT_ONCE = 16  # Rounds or subjects in one query: few, as it may hold the writer up.
_BY_SUBJECT = (schema.subjects, schema.state, schema.memories)
_NOT_DERIVED = (schema.subjects, schema.rounds, schema.writings)


class StateFormat(NamedTuple):
    layout: list[Field]
    parts: dict[str, str]
    """The fingerprint of each feature, scorer and run that made the state."""


class Reader:
    def __init__(self, connection: Connection, path: Path) -> None:
        self.connection = connection
        self.path = path

    def last_round(self) -> int | None:
        number: int | None = self.connection.scalar(select(func.max(schema.rounds.c.number)))
        return number

    def round_numbers(self, within: range | None = None) -> range:
        last = self.last_round()
        stop = 0 if last is None else last + 1
        return range(stop) if within is None else range(within.start, min(within.stop, stop))

    def subject_ids(self) -> range:
        last = self.connection.scalar(select(func.max(schema.subjects.c.id)))
        return range(0 if last is None else last + 1)

    def subject_names(self) -> list[str]:
        """By id."""
        ids = self.subject_ids()
        return [name for _, name, _ in self.rows(schema.subjects, ids, at_once=len(ids) + 1)]

    def round_writings(self, number: int) -> list[Writing]:
        """As received: a subject may appear twice."""
        for row in self.rows(schema.writings, range(number, number + 1)):
            return self._decoded(schema.writings, row, schema.unpack_writings, row[1])
        return []

    def round_answers(self, number: int) -> list[Answer]:
        """By run."""
        return [answer for _, _, answer in self.answers(rounds=range(number, number + 1))]

    def round_decisions(self, number: int, run: int) -> NDArray[np.bool_]:
        for row in self.rows(schema.answers, range(number, number + 1), run):
            return self._decisions(row)
        raise self.damage(schema.answers, (number, str(run)))

    def round_scores(self, number: int, scorer: str) -> NDArray[np.float64]:
        """Of those who wrote, by id."""
        (row,) = self.rows(schema.scores, range(number, number + 1), scorer)
        return schema.unpack_array(row[2], schema.SCORES)

    def answers(
        self, run: int | None = None, rounds: range | None = None
    ) -> Iterator[tuple[int, int, Answer]]:
        """(round, run, answer) in that order, a few in memory at a time."""
        for row in self.rows(schema.answers, self.round_numbers(rounds), run):
            yield row[0], row[1], self._decoded(schema.answers, row, schema.unpack_answer, *row[2:])

    def activity(self) -> Iterator[tuple[int, NDArray[np.int32]]]:
        """Each round's number and the ids of the subjects who wrote in it."""
        for row in self.rows(schema.rounds, self.round_numbers(), at_once=1024):
            ids = self._decoded(schema.rounds, row, schema.unpack_array, row[3], schema.ACTIVE_IDS)
            yield row[0], ids

    def statuses(self, number: int) -> list[str]:
        """Of a round's answers, by run."""
        query = select(schema.deliveries.c.status).where(schema.deliveries.c.round == number)
        return list(self.connection.scalars(query.order_by("run")))

    def marks(self) -> set[str]:
        return set(self.connection.scalars(select(schema.marks.c.name)))

    @cached_property
    def details(self) -> dict[int, LaunchDetails]:
        """By launch id. Launches that wrote format 1 have none."""
        found = {}
        for launch, details in self.connection.exec_driver_sql("SELECT * FROM launch_details"):
            with suppress(ValueError, TypeError):  # Damage here is no reason to stop a campaign.
                found[launch] = msgspec.json.decode(details, type=LaunchDetails)
        return found

    def state_format(self) -> StateFormat | None:
        """None for a campaign of format 1, until it has resumed."""
        column = schema.state_format.c
        try:
            row = self.connection.execute(select(column.layout, column.parts)).first()
            return msgspec.convert(tuple(row), StateFormat) if row else None
        except ValueError:
            return StateFormat([], {})  # It fits no models, so a rebuild keeps nothing.

    def fully_scored(self) -> set[str]:
        """The scorers whose scores are stored for every round."""
        scorer, rounds = schema.scores.c.scorer, len(self.round_numbers())
        query = select(scorer).group_by(scorer).having(func.count() == rounds)
        return set(self.connection.scalars(query))

    def stored_parts(self) -> set[str]:
        """The features and scorers that have rows of their own."""
        columns = (schema.counts.c.feature, schema.memories.c.scorer, schema.scores.c.scorer)
        return set(self.connection.scalars(union(*map(select, columns))))

    def checksum(self, table: Table, key: Key) -> int | None:
        query = "SELECT value FROM checksums WHERE source = ? AND number = ? AND part = ?"
        return self.connection.exec_driver_sql(query, (table.name, *key)).scalar()

    def rows(
        self, table: Table, numbers: range, part: str | int | None = None, at_once: int = _AT_ONCE
    ) -> Iterator[Row]:
        """A checked table's rows for these rounds or subjects, in order."""
        for start in numbers[::at_once]:
            rows, damaged = self._fetch(table, start, min(start + at_once, numbers.stop), part)
            if damaged:
                raise self.damage(table, min(damaged))
            yield from rows

    def damaged(self, table: Table) -> set[Key]:
        """Every row of a checked table that is changed or missing."""
        numbers = self.subject_ids() if table in _BY_SUBJECT else self.round_numbers()
        found: set[Key] = set()
        for start in numbers[::_AT_ONCE]:
            found |= self._fetch(table, start, min(start + _AT_ONCE, numbers.stop), None)[1]
        return found

    def damage(self, table: Table, key: Key) -> DamagedError:
        remedy = "`erisk rebuild` computes it again from the stored writings"
        if table in _NOT_DERIVED:
            remedy = "Only a backup can bring that back"
        return DamagedError(f"{self.path}: is damaged in {describe(table, [key])}. {remedy}")

    def _fetch(
        self, table: Table, start: int, stop: int, part: str | int | None
    ) -> tuple[list[Row], set[Key]]:
        """The rows, and the keys of the damaged ones. A row of format 1 has no checksum."""
        driver = driver_of(self.connection)
        key = [column.name for column in table.primary_key]
        of_rows = f"SELECT * FROM {table.name} WHERE {key[0]} >= :start AND {key[0]} < :stop"
        of_checksums = (
            "SELECT number, part, value FROM checksums"
            " WHERE source = :source AND number >= :start AND number < :stop"
        )
        if part is not None:
            of_rows += f" AND {key[1]} = :part"
            of_checksums += " AND part = :part"
        of_rows += f" ORDER BY {', '.join(key)}"
        values = {"source": table.name, "start": start, "stop": stop, "part": part}

        def read() -> list[list[Row]]:
            return [driver.execute(query, values).fetchall() for query in (of_rows, of_checksums)]

        if lock := self.connection.info.get("lock"):  # The writer's, so nobody else writes.
            with lock, translated(self.path):
                rows, checksums = read()
        else:
            rows, checksums = read_consistently(driver, self.path, read)
        found = checksums_of(table, rows)
        if len(found) != len(rows):
            raise damaged_file(self.path)
        expected = {(number, name): value for number, name, value in checksums}
        return rows, {each for each, value in expected.items() if found.get(each) != value}

    def _decisions(self, row: Row) -> NDArray[np.bool_]:
        return self._decoded(schema.answers, row, schema.unpack_array, row[2], schema.DECISIONS)

    def _decoded(self, table: Table, row: Row, unpack: Callable[..., T], *arguments: Any) -> T:
        """Damage from before a row had a checksum shows only when it is unpacked."""
        try:
            return unpack(*arguments)
        except (zstandard.ZstdError, ValueError, TypeError, MemoryError):
            (key,) = checksums_of(table, [row])
            raise self.damage(table, key) from None


def is_campaign(path: Path) -> bool:
    """By its content, whatever its name."""
    if not path.is_file():
        return False
    try:
        with closing(connect(path, "mode=ro", "immutable=1")) as driver:
            (application,) = driver.execute("PRAGMA application_id").fetchone()
    except sqlite3.Error as error:
        # It is a database, then, and reading it will say what is wrong.
        return error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT
    return bool(application == APPLICATION_ID) or has_log(path)


def read_campaign(path: Path) -> Corpus:
    """Every subject's writings, with their threads. A campaign holds no labels."""
    with open_reading(path) as connection:
        reader = Reader(connection, path)
        histories = {name: PackedHistory(name) for name in reader.subject_names()}
        for number in reader.round_numbers():
            for subject, writing in one_each(reader.round_writings(number)).items():
                histories[subject].append(writing)
    return Corpus(histories)
