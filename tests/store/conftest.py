import pytest

from erisk_client.store import disk, lock
from erisk_client.store.write import Writer, open_writing
from tests.store.campaigns import add_round


@pytest.fixture
def db(tmp_path):
    return tmp_path / "odd ?#% name.db"


@pytest.fixture
def writer(db):
    with open_writing(db) as connection:
        writer = Writer(connection, db)
        add_round(writer, 0)
        yield writer


@pytest.fixture(autouse=True)
def quick_claims(monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(lock, "LAPSE_SECONDS", 1.0)


@pytest.fixture
def shared_disk(monkeypatch):
    monkeypatch.setattr(disk, "file_system", lambda db: "nfs4")
