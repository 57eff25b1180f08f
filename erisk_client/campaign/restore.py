"""The engine's state in a campaign's database: whether these models can read it, and loading it."""

from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from erisk_client.campaign.format_1 import fits_format_1
from erisk_client.engine.engine import Engine
from erisk_client.engine.graph import run_owner
from erisk_client.engine.state import Saved
from erisk_client.errors import InputError
from erisk_client.lineup.models import Models
from erisk_client.lineup.proof import check_proof
from erisk_client.store import schema
from erisk_client.store.read import Reader
from erisk_client.store.schema import CHECKED


def restore(engine: Engine, reader: Reader, models: Models) -> None:
    """Give a new engine the state after the last stored round, if the models are sound."""
    check_proof(models)
    if reader.last_round() is None:
        engine.restore(Saved(stored_round=reader.round_writings))
        return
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
            stored_round=reader.round_writings,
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


def runs_of(models: Models) -> list[dict[str, Any]]:
    """The runs as the database describes them."""
    return [
        run | {"fingerprint": models.fingerprints[run_owner(number)]}
        for number, run in enumerate(models.describe())
    ]
