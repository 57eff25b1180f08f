"""A campaign that a released version left with an answer in doubt resumes exactly."""

import gzip
from pathlib import Path

import httpx
import pytest

import erisk_client as erisk
from erisk_client.errors import InputError
from tests.campaign.harness import TOKEN, filed, query, rows
from tests.store.campaigns import change
from tests.streams import opens_format_1

HERE = Path(__file__).parent
MODELS = HERE.parent / "lineup" / "format-1" / "models"

pytestmark = opens_format_1
ANSWERS = rows((HERE / "released" / "answers.csv").read_text())
ROUND, RUN = 3, 2


def send(server, number, run):
    answer = [
        {"nick": row["subject"], "decision": int(row["decision"]), "score": float(row["score"])}
        for row in ANSWERS
        if (row["round"], row["run"]) == (str(number), str(run))
    ]
    httpx.post(f"{server}/submit/{TOKEN}/{run}", json=answer, trust_env=False).raise_for_status()


def unpack(name, db):
    db.write_bytes(gzip.decompress((HERE / "in-doubt" / f"{name}.db.gz").read_bytes()))


def resume_and_compare(db, landed):
    """The server files a duplicate under the next round, so any wrong resend shows."""
    sent = query(db, "SELECT round, run FROM deliveries WHERE status = 'delivered' ORDER BY round")
    with erisk.practice_server(HERE / "released" / "corpus.jsonl", runs=5, kind="append") as server:
        for number, run in [*sent, (ROUND, RUN)] if landed else sent:
            send(server, number, run)
        change(db, "UPDATE campaign SET source = ?", server)
        erisk.run(MODELS, db, server=server, token=TOKEN, max_rounds=2, patience=30)
        held = rows(filed(server))
    expected = [row for row in ANSWERS if int(row["round"]) <= ROUND + 2]
    for ours, theirs in zip(held, expected, strict=True):
        # Another processor may round the last bits otherwise.
        assert float(ours["score"]) == pytest.approx(float(theirs["score"]), abs=1e-4)
        assert ours | {"score": theirs["score"]} == theirs
    told = query(db, f"SELECT kind, run FROM incidents WHERE round >= {ROUND}")
    assert told == ([] if landed else [("resend", RUN)])


@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("name", ["0.1.0-dropped", "0.2.0-dropped", "0.2.0-page"])
def test_the_answer_is_resent_only_if_it_was_lost(name, landed, db):
    unpack(name, db)
    resume_and_compare(db, landed)


@pytest.mark.parametrize("proven", [True, False])
def test_also_where_the_server_acknowledged_in_words_of_its_own(proven, db):
    unpack("0.2.0-page", db)
    change(db, """UPDATE delivery_state SET state = replace(state, 'ons":true', 'ons":false')""")
    if not proven:
        forgotten = "json_set(state, '$.state.acknowledgement', NULL)"
        change(db, f"UPDATE delivery_state SET state = {forgotten}")
    resume_and_compare(db, landed=False)


def test_a_damaged_state_is_named(db):
    unpack("0.2.0-page", db)
    change(db, "UPDATE delivery_state SET state = json_set(state, '$.state.posts', 7)")
    with pytest.raises(InputError, match="delivery_state is damaged"):
        resume_and_compare(db, landed=False)
