"""What reports read of a campaign, which may be running."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Column, Connection, Row, Select, Table, func, select, text

from erisk_client.data.writing import Writing
from erisk_client.engine.state import Answer
from erisk_client.errors import DamagedError, InputError
from erisk_client.store import schema
from erisk_client.store.connect import open_reading
from erisk_client.store.disk import damaged_file
from erisk_client.store.read import Reader


class StoredRun(NamedTuple):
    number: int
    name: str
    scorer: str
    policy: str
    parts: list[str]
    """Every feature and scorer that it depends on."""


class RunPeriod(NamedTuple):
    """The rounds that a run answered with one scorer and policy."""

    first_round: int
    last_round: int | None
    """None for the period that is still going."""
    run: StoredRun
    fingerprint: str
    """Of the model folder."""
    models: Path


@contextmanager
def snapshot(path: Path) -> Iterator["Snapshot"]:
    with open_reading(path) as connection:
        yield Snapshot(path, connection)


class Snapshot(Reader):
    """A campaign as it stood at one moment, however long the reading takes."""

    def __init__(self, path: Path, connection: Connection) -> None:
        super().__init__(connection, path)
        try:
            (campaign,) = self._select(schema.campaign)
            self.runs = [_run(number, run) for number, run in enumerate(campaign.runs)]
        except (ValueError, KeyError, TypeError):
            raise DamagedError(
                f"{path}: is damaged in the description of its runs. `erisk run` with the same"
                " models writes it again"
            ) from None
        self._campaign = campaign
        self.source: str = campaign.source
        self.protocol: str = campaign.protocol
        self.fingerprint: str = campaign.fingerprint
        self.models = Path(campaign.models)

    def history(self, number: int) -> list[RunPeriod]:
        """A run's scorers and policies, oldest first. A rebuild that left it alone adds none."""
        periods: list[RunPeriod] = []
        first, previous = 0, None
        try:
            for models in [*self._select(schema.former_models), self._campaign]:
                if number >= len(models.runs):
                    continue  # A rebuild added this run.
                run, last = models.runs[number], getattr(models, "last_round", None)
                if previous and previous == run.get("fingerprint"):
                    first = periods.pop().first_round
                stored, folder = _run(number, run), Path(models.models)
                periods.append(RunPeriod(first, last, stored, models.fingerprint, folder))
                if last is not None:
                    first, previous = last + 1, run.get("fingerprint")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise damaged_file(self.path) from None
        return periods

    def run(self, number: int) -> StoredRun:
        if not 0 <= number < len(self.runs):
            raise InputError(f"{self.path} has no run {number}; its last is {len(self.runs) - 1}")
        return self.runs[number]

    @cached_property
    def subjects(self) -> list[str]:
        """Names by id."""
        return self.subject_names()

    @cached_property
    def rounds(self) -> Sequence[Row[Any]]:
        """Each round's `number`, when it was `committed`, and how many were `active`."""
        column = schema.rounds.c
        query = select(column.number, column.committed, column.active).order_by(column.number)
        return self._select(schema.rounds, query)

    @cached_property
    def launches(self) -> Sequence[Row[Any]]:
        return self._select(schema.launches)

    def usage(self, rounds: range | None = None) -> dict[str, dict[str, int]]:
        """What each part counted, such as calls, tokens, and calls that it was spared."""
        column = schema.usage.c
        query = select(column.part, column.what, func.sum(column["count"])).group_by("part", "what")
        totals: dict[str, dict[str, int]] = {}
        for part, what, total in map(tuple, self._select(schema.usage, query, rounds)):
            totals.setdefault(part, {})[what] = total
        return totals

    def timings(self, rounds: range | None = None) -> Sequence[Row[*tuple[Any, ...]]]:
        return self._select(schema.timings, rounds=rounds)

    def attempts(self, rounds: range | None = None) -> Sequence[Row[Any]]:
        """A pause is stored as planned, and read as far as its launch has got through it."""
        column, launch = schema.attempts.c, schema.launches.c
        since = func.max(launch.seen - column.started - column.seconds, 0)
        query = select(
            *(each for each in column if each is not column.pause),
            func.min(column.pause, since).label("pause"),
        ).join(schema.launches, launch.id == column.launch)
        return self._select(schema.attempts, query, rounds)

    def incidents(self) -> Sequence[Row[Any]]:
        """Every resend, stale answer and gap, oldest first."""
        return self._select(schema.incidents)

    def deliveries(self) -> dict[str, int]:
        """How many answers have each status."""
        return Counter(self.connection.scalars(select(schema.deliveries.c.status)))

    def answers_with(self, status: str) -> list[tuple[int, int]]:
        """The (round, run) of each answer that has this status."""
        column = schema.deliveries.c
        query = select(column.round, column.run).where(column.status == status)
        return sorted((number, run) for number, run in self.connection.execute(query))

    def answer(self, run: int, number: int) -> Answer:
        """Empty for a round that the campaign has not reached."""
        for _, _, answer in self.answers(run, range(number, number + 1)):
            return answer
        return Answer(np.empty(0, np.bool_), np.empty(0), np.empty(0, np.float32))

    @cached_property
    def delays(self) -> NDArray[np.int64]:
        """By run and subject, the number of the first alert's round plus one; 0 for no alert."""
        delays = np.zeros((len(self.runs), len(self.subjects)), dtype=np.int64)
        for row in self.rows(schema.answers, self.round_numbers()):
            number, run, decisions = row[0], row[1], self._decisions(row)
            seen = delays[run, : len(decisions)]
            seen[decisions & (seen == 0)] = number + 1
        return delays

    def writings(self, number: int, subjects: Collection[str]) -> list[Writing]:
        """What these subjects wrote in one round, as received: one may appear twice."""
        return [writing for writing in self.round_writings(number) if writing.subject in subjects]

    def _select(
        self, table: Table, query: Select[Any] | None = None, rounds: range | None = None
    ) -> Sequence[Row[Any]]:
        """A table's rows in order, or what a query makes of them."""
        # SQLite lets any column hold anything, and one damaged byte can change a value's type.
        fits = " AND ".join(map(_has_its_type, table.c))
        if self.connection.scalar(text(f"SELECT 1 FROM {table.name} WHERE NOT ({fits}) LIMIT 1")):
            raise damaged_file(self.path)
        if query is None:
            query = select(table).order_by(text("rowid"))
        if rounds is not None:
            query = query.where(table.c.round >= rounds.start, table.c.round < rounds.stop)
        return self.connection.execute(query).all()


def _has_its_type(column: Column[Any]) -> str:
    """As SQL. No time or count comes near the bound on numbers."""
    name = f'"{column.name}"'
    if str(column.type) in ("INTEGER", "FLOAT"):
        fits = f"typeof({name}) IN ('integer', 'real') AND abs({name} * 1.0) < 1e11"
    elif str(column.type) == "TEXT":
        fits = f"typeof({name}) = 'text'"
    else:
        fits = f"{name} IS NOT NULL"
    return f"({name} IS NULL OR {fits})" if column.nullable else fits


def _run(number: int, run: dict[str, Any]) -> StoredRun:
    return StoredRun(number, run["name"], run["scorer"], run["policy"], run["parts"])


_NOUNS = {
    "stale": ("answer found stale", "answers found stale"),
    "unsure": ("answer that may be stale", "answers that may be stale"),
    "gap": ("missed round or answer", "missed rounds or answers"),
    "resend": ("resend", "resends"),
    "unreadable": ("unreadable reply", "unreadable replies"),
}


def incident_line(kind: str, number: int | None, run: int | None, detail: str) -> str:
    label = [kind]
    if number is not None:
        label.append(f"round {number}")
    if run is not None:
        label.append(f"run {run}")
    return f"{', '.join(label)}: {detail}"


def incident_summary(kinds: Iterable[str]) -> str:
    """Such as "1 answer found stale, 3 resends"; the gravest first."""
    counts = Counter(kinds)
    phrases = []
    for kind, (one, several) in _NOUNS.items():
        if counts[kind]:
            phrases.append(f"{counts[kind]:,} {one if counts[kind] == 1 else several}")
    return ", ".join(phrases)
