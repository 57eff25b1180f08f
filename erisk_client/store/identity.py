"""What makes a campaign this one, so that it is never resumed as another."""

import hashlib
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, select

from erisk_client.errors import InputError
from erisk_client.store import schema
from erisk_client.store.connect import connect_reading, driver_of, read_consistently
from erisk_client.store.migrations import format_of

REPLAY = "replay"


@dataclass(frozen=True)
class Identity:
    source: str
    """The server's base, or a replayed corpus's name."""
    protocol: str
    secret: str = field(repr=False)
    """The token, or a replayed corpus's digest. Only a salted hash of it is stored."""
    fingerprint: str

    def credential(self, salt: str | None = None) -> str:
        salt = salt or secrets.token_hex(16)
        return f"{salt}:{hashlib.sha256(f'{salt}{self.secret}'.encode()).hexdigest()}"

    def has_secret_of(self, stored: Row[Any]) -> bool:
        salt = stored.credential.partition(":")[0]
        return bool(stored.credential == self.credential(salt))

    def verify(self, connection: Connection, path: Path, same_campaign: bool = False) -> bool:
        """Refuse another campaign's database. One with no round yet belongs to nobody.

        With `same_campaign`, another address or token is let through, and False is returned.
        """
        stored = _campaign_of(connection)
        if stored is None:
            return True
        is_replay, same_secret = stored.protocol == REPLAY, self.has_secret_of(stored)
        moved = not is_replay and (stored.source != self.source or not same_secret)
        advice = "Resume it as it was started, or give a new --db"
        if is_replay and not same_secret:
            difference = f"replayed another corpus, {stored.source}"
        elif stored.protocol != self.protocol:
            difference = f"ran against {stored.source} with --protocol {stored.protocol}"
        elif moved and not same_campaign:
            difference = "ran with another token"
            if stored.source != self.source:
                difference = f"ran against another server, {stored.source}"
            advice += ". If the lab only moved or reissued the token, add --same-campaign"
        elif stored.fingerprint != self.fingerprint:
            difference = f"ran with other models, code or named files, last seen in {stored.models}"
            advice += ". `erisk rebuild` replaces a campaign's models"
        else:
            return not moved
        raise InputError(f"{path}: this campaign {difference}. {advice}")


def stored_campaign(path: Path) -> Row[Any] | None:
    """The file's row of `campaign`, less the runs. None if there is no file, or no round yet."""
    if not path.is_file() or not path.stat().st_size:
        return None
    with connect_reading(path) as connection:
        driver = driver_of(connection)
        return read_consistently(
            driver, path, lambda: _campaign_of(connection) if format_of(driver, path) else None
        )


def stored_protocol(path: Path) -> str | None:
    """That of a live campaign which has begun."""
    stored = stored_campaign(path)
    return None if stored is None or stored.protocol == REPLAY else str(stored.protocol)


def _campaign_of(connection: Connection) -> Row[Any] | None:
    if connection.scalar(select(schema.rounds.c.number).limit(1)) is None:
        return None
    column = schema.campaign.c
    return connection.execute(select(*(each for each in column if each is not column.runs))).one()
