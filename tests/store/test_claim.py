"""One client at a time, wherever it runs and whatever was deleted."""

import json
import time

import pytest

from erisk_client.errors import TryAgainError
from erisk_client.store.disk import beside
from erisk_client.store.lock import is_running
from erisk_client.store.write import Writer, open_writing
from tests.store.campaigns import add_round, assert_holds_one_round


def claim_from_another_node(db, renewed):
    holder = {"token": "other", "host": "node7", "process": 1, "process_table": "node7"}
    beside(db, ".claim").write_text(json.dumps(holder | {"lock": None, "renewed": renewed}))


@pytest.mark.parametrize("deleted", [[".lock"], [".claim"], [".lock", ".claim"]])
def test_a_second_client_is_refused_though_files_were_deleted(db, writer, deleted):
    for ending in deleted:
        beside(db, ending).unlink()
    with pytest.raises(TryAgainError, match="another client"), open_writing(db):
        pass
    assert is_running(db)
    add_round(writer, 1)


def test_a_second_client_is_refused_on_a_shared_disk(shared_disk, db, writer):
    with pytest.raises(TryAgainError, match=r"another client.*process \d+ on"), open_writing(db):
        pass
    add_round(writer, 1)


@pytest.mark.parametrize("clock_ahead", [0, 3600])
def test_a_dead_clients_claim_lapses(shared_disk, db, clock_ahead):
    with open_writing(db) as connection:
        add_round(Writer(connection, db), 0)
    assert not is_running(db)
    started = time.monotonic()
    claim_from_another_node(db, time.time() + clock_ahead)
    assert is_running(db)
    with open_writing(db) as connection:
        assert time.monotonic() - started > 0.9
        assert_holds_one_round(connection, db)


def test_a_client_whose_claim_was_taken_commits_nothing_more(shared_disk, db, writer):
    claim_from_another_node(db, time.time())
    with pytest.raises(TryAgainError, match="node7 has taken this campaign over"):
        add_round(writer, 1)
    assert_holds_one_round(writer.connection, db)
