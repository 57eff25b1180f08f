"""The engine's state in a campaign's database: whether these models can read it, and loading it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Connection

from erisk_client.data.writing import Writing
from erisk_client.engine.engine import Engine
from erisk_client.engine.graph import run_owner
from erisk_client.engine.state import Field, Saved
from erisk_client.errors import InputError
from erisk_client.lineup.models import Models
from erisk_client.model.part import Configurable
from erisk_client.store import schema
from erisk_client.store.checksums import CHECKED
from erisk_client.store.connect import connect_reading
from erisk_client.store.read import Reader

# Format 1 recorded no layout. In it, built-in models with several entries kept them in this order.
_FORMAT_1_ORDERS = [
    ["sums", "words"],
    ["sum", "count"],
    ["sum", "max"],
    ["h", "c"],
    ["h", "c", "halted"],
    ["tokens", "length"],
    ["recent", "mth"],
    ["past", "latest"],
]


def restore(engine: Engine, reader: Reader, models: Models) -> None:
    """Give a new engine the state after the last stored round."""
    check_layout(engine, reader, models)
    rounds, subjects = reader.round_numbers(), reader.subject_ids()
    answers = reader.round_answers(rounds[-1])
    if len(answers) != len(models.runs):
        raise reader.damage(schema.answers, (rounds[-1], str(len(answers))))
    memories = reader.rows(schema.memories, subjects)
    engine.restore(
        Saved(
            subjects=reader.subject_names(),
            records=(record for _, record in reader.rows(schema.state, subjects)),
            counts=((feature, added) for _, feature, added in reader.rows(schema.counts, rounds)),
            alerts=[answer.decisions.copy() for answer in answers],
            rounds=len(rounds),
            memories=((scorer, subject, memory) for subject, scorer, memory in memories),
            earlier=_newest_first(reader.path, rounds),
        )
    )


def verify_stored(connection: Connection, db: Path, models: Models) -> None:
    """Read every row of a campaign, and refuse damage or a layout that is not these models'."""
    reader = Reader(connection, db)
    if reader.last_round() is None:
        return
    check_layout(Engine(models, only=()), reader, models)
    for table in CHECKED:
        if damaged := reader.damaged(table):
            raise reader.damage(table, min(damaged))


def check_layout(engine: Engine, reader: Reader, models: Models) -> None:
    """The same models can lay their state out otherwise once erisk-client is upgraded."""
    stored = reader.state_format()
    if stored is None:
        fits = fits_format_1(engine, reader, models)
    else:
        fits = stored.layout == engine.layout
    if not fits:
        cause = "is damaged, or " if stored is None else ""
        raise InputError(
            f"{reader.path}: its stored state {cause}is not laid out as this version lays out these"
            " models' state. `erisk rebuild` computes it again from the stored writings"
        )


def fits_format_1(engine: Engine, reader: Reader, models: Models) -> bool:
    """All that can be checked of state that has neither a recorded layout nor checksums."""
    owners: dict[str, Configurable] = dict(models.parts)
    owners |= {run_owner(number): run.policy for number, run in enumerate(models.runs)}
    for owner, model in owners.items():
        keys = [field.key for field in engine.layout if field.owner == owner]
        built_in = type(model).initial_state.__module__.startswith("erisk_client.")
        if built_in and len(keys) > 1 and keys not in _FORMAT_1_ORDERS:
            return False

    written = np.zeros(len(reader.subject_ids()), np.int64)
    for _, active in reader.activity():
        written[active] += 1
    read = next(field for field in engine.layout if (field.owner, field.key) == ("", "read"))
    found = []
    for _, record in reader.rows(schema.state, reader.subject_ids()):
        if len(record) != len(engine.blank):
            return False
        found.append(np.frombuffer(record[bytes_of(read)], read.dtype)[0])
    return bool(found == written.tolist())


def runs_of(models: Models) -> list[dict[str, Any]]:
    """The runs as the database describes them."""
    return [
        run | {"fingerprint": models.fingerprints[run_owner(number)]}
        for number, run in enumerate(models.describe())
    ]


def bytes_of(field: Field) -> slice:
    return slice(field.offset, field.offset + field.size)


def _newest_first(db: Path, rounds: range) -> Iterator[list[Writing]]:
    """Scorers' threads ask for these at any time, so they have a connection of their own."""
    with connect_reading(db) as connection:
        reader = Reader(connection, db)
        for number in reversed(rounds):
            yield reader.round_writings(number)
