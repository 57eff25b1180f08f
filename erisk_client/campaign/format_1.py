"""Reading the state of a campaign of format 1, which recorded neither its layout nor its parts."""

from pathlib import Path

import numpy as np
from sqlalchemy import select

from erisk_client.engine.engine import Engine
from erisk_client.errors import EriskError
from erisk_client.lineup.models import Models
from erisk_client.store import schema
from erisk_client.store.read import Reader, StateFormat

# Built-in models with several entries kept them in this order.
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


def fits_format_1(engine: Engine, reader: Reader, models: Models) -> bool:
    """All that can be checked of state that has neither a recorded layout nor checksums."""
    for owner, model in models.members.items():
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
        found.append(np.frombuffer(record[read.span], read.dtype)[0])
    return bool(found == written.tolist())


def state_format_of_1(reader: Reader, models: Models) -> StateFormat:
    """As the old model folder tells, if it is there."""
    nothing_to_keep = StateFormat([], {})
    query = select(schema.campaign.c.fingerprint, schema.campaign.c.models)
    fingerprint, folder = reader.connection.execute(query).one()
    try:
        if models.fingerprint != fingerprint:
            models = Models.load(Path(folder), allow_code=models.code.allowed)
        engine = Engine(models, only=())
        if models.fingerprint != fingerprint or not fits_format_1(engine, reader, models):
            return nothing_to_keep
    except EriskError:
        return nothing_to_keep
    return StateFormat(engine.layout, dict(models.fingerprints))
