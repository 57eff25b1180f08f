"""The smallest campaign, and ways to spoil one."""

import sqlite3
from contextlib import closing

import numpy as np

from erisk_client.data.writing import Writing
from erisk_client.engine.state import Answer, Step
from erisk_client.store import schema
from erisk_client.store.identity import Identity
from erisk_client.store.read import Reader

IDENTITY = Identity("https://lab.invalid/t1", "writings", "invented-token", "print")
RUNS = [{"name": "run", "scorer": "scorer", "policy": "policy", "parts": []}]


def add_round(writer, number, size=4):
    answer = Answer(np.array([False, True]), np.array([0.1, 1 / 3]), np.array([0.5, 0.25]))
    records = np.full((2, size), number % 256, np.uint8)
    new = [] if number else ["a", "b"]
    step = Step(new, np.array([0, 1]), records, {"words": bytes([number % 256])}, [answer], [])
    with writer.transaction():
        writer.claim(IDENTITY, "models", RUNS)
        writer.add_round(number, [Writing("a", "Café"), Writing("b")], step, "new")


def assert_holds_one_round(connection, db):
    IDENTITY.verify(connection, db)
    reader = Reader(connection, db)
    assert (reader.last_round(), reader.statuses(0)) == (0, ["new"])
    assert reader.subject_names() == ["a", "b"]
    assert reader.round_writings(0) == [Writing("a", "Café"), Writing("b")]
    ((_, _, answer),) = reader.answers()
    assert [list(column) for column in answer] == [[0, 1], [0.1, 1 / 3], [0.5, 0.25]]
    assert list(reader.rows(schema.counts, reader.round_numbers())) == [(0, "words", b"\0")]


def change(db, statement, *values):
    with closing(sqlite3.connect(db)) as driver, driver:
        assert driver.execute(statement, values).rowcount


def zero_half(db, table, column, where):
    with closing(sqlite3.connect(db)) as driver:
        (blob,) = driver.execute(f"SELECT {column} FROM {table} WHERE {where}").fetchone()
    spoilt = blob[: len(blob) // 2].ljust(len(blob), b"\0")
    assert spoilt != blob
    change(db, f"UPDATE {table} SET {column} = ? WHERE {where}", spoilt)
