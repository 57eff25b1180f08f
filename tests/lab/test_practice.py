"""The practice server, as a team's own script would meet it."""

import asyncio
import csv
import json
from contextlib import contextmanager

import httpx
import pytest

from erisk_client import Corpus, Writing, practice_server
from erisk_client.corpus.write import write_corpus
from erisk_client.errors import InputError
from erisk_client.lab.practice.faults import FAULTS, Fault, Faults
from erisk_client.lab.practice.hosting import serving
from erisk_client.lab.practice.server import PracticeLab
from tests.campaign.harness import scripted, until

CORPUS = Corpus({"a": [Writing("a", "One", "Title"), Writing("a", "Two")], "b": [Writing("b")]})
GOOD = {"nick": "a", "decision": 0, "score": 0.5}
OTHER = GOOD | {"nick": "b"}


@contextmanager
def talking(**options):
    lab = PracticeLab(CORPUS, **{"runs": 2} | options)
    with serving(lab) as base, httpx.Client(base_url=base, trust_env=False) as http:
        yield http


def post(http, run, score, token="t+1"):
    answer = [{"nick": nick, "decision": 1, "score": score} for nick in "ba"]
    return http.post(f"submit/{token}/{run}", json=answer).status_code


def filed(http, run, token="t+1"):
    rows = csv.DictReader(http.get(f"filed/{token}").text.splitlines())
    return [float(row["score"]) for row in rows if (row["run"], row["subject"]) == (run, "a")]


def test_a_campaign_from_first_round_to_empty_list():
    with talking(gzip=True, protocol="writings") as http:
        first = http.get("getwritings/t+1")
        assert first.headers["Content-Encoding"] == "gzip"
        assert {"number": 0, "nick": "a", "title": "Title"}.items() <= first.json()[0].items()
        assert post(http, 0, 0.1) == 200
        assert http.get("getwritings/t+1").json() == first.json()
        assert post(http, 1, 0.2) == 200
        [second] = http.get("getwritings/t%2B1").json()
        assert (second["number"], second["content"]) == (1, "Two")
        assert [post(http, 1, 0.3), post(http, 0, 0.4)] == [200, 200]
        assert http.get("getwritings/t+1").json() == []
        assert post(http, 0, 0.5) == 400
        assert (filed(http, "0"), filed(http, "1")) == ([0.1, 0.4], [0.2, 0.3])
        assert http.get("getwritings/another").json() == first.json()
        assert "sends writings" in http.get("getdiscussions/t+1").text


@pytest.mark.parametrize(
    ("kind", "statuses", "run_0", "run_1"),
    [
        ("reject", [200, 400, 200, 400], [1], [3]),
        ("overwrite", [200] * 4, [2], [3, 4]),
        ("append", [200] * 4, [1, 2], [3, 4]),
    ],
)
def test_what_each_kind_does_with_a_second_post(kind, statuses, run_0, run_1):
    with talking(kind=kind) as http:
        assert [post(http, run, score) for score, run in enumerate([0, 0, 1, 1], 1)] == statuses
        assert (filed(http, "0"), filed(http, "1")) == (run_0, run_1)


def test_bad_answers_are_refused_and_not_filed():
    changes = [{"decision": d} for d in (2, True, 1.0, "1")] + [{"nick": "c"}, {"nick": "b"}]
    changes += [{"score": score} for score in (None, "0.5", float("nan"), float("inf"))]
    bodies = [json.dumps([GOOD | change, OTHER]) for change in changes]
    bodies += [json.dumps([GOOD, OTHER]).replace("0.5", "1e999"), "{", ""]
    with talking(token="t+1") as http:
        for body in bodies:
            headers = {"Content-Type": "application/json"}
            assert http.post("submit/t+1/0", content=body, headers=headers).status_code == 400, body
        assert http.post("submit/t+1/0", content=json.dumps([GOOD, OTHER])).status_code == 415
        assert post(http, 2, 0.5) == 400
        assert post(http, 0, 0.5, "wrong") == http.get("getwritings/wrong").status_code == 401
        assert filed(http, "0") == []


@pytest.mark.parametrize("kind", ["reject", "overwrite", "append"])
def test_an_incomplete_answer_is_acknowledged_and_logged_and_the_round_stays(kind, capsys):
    with talking(kind=kind, runs=1) as http:
        reply = http.post("submit/t+1/0", json=[GOOD])
        assert (reply.status_code, reply.json()) == (200, [GOOD])
        assert http.post("submit/t+1/0", json=[]).status_code == 200
        assert (http.get("getwritings/t+1").json()[0]["number"], filed(http, "0")) == (0, [])
        assert post(http, 0, 0.7) == 200
        assert (http.get("getwritings/t+1").json()[0]["number"], filed(http, "0")) == (1, [0.7])
    first, second = capsys.readouterr().err.splitlines()
    assert first.startswith("round 0, run 0") and first.endswith("lacks 1 of 2 subjects: 'b'")
    assert second.endswith("'a', 'b'")


def test_the_public_server_takes_a_path_and_works_inside_an_event_loop(tmp_path):
    path, lines = tmp_path / "corpus.jsonl", []
    write_corpus(CORPUS, path)

    async def cell():
        with (
            practice_server(path, runs=1, kind="append", token="t+1", log=lines.append) as base,
            httpx.Client(base_url=base, trust_env=False) as http,
        ):
            assert len(http.get("getdiscussions/t+1").json()) == 2
            assert (post(http, 0, 0.5), post(http, 0, 0.5, "wrong")) == (200, 401)
        return base

    base = asyncio.run(cell())
    assert lines == ["round 0 is answered"]
    with pytest.raises(httpx.ConnectError):
        httpx.get(base, trust_env=False)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("kind", "ignore"),
        ("protocol", "threads"),
        ("runs", 6),
        ("port", -1),
        ("faults", 20),
        ("delay", float("nan")),
        ("stall", "long"),
    ],
)
def test_a_bad_setting_of_the_public_server_is_named(name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        practice_server(CORPUS, **{name: value}).__enter__()


def test_each_fault_spoils_the_reply_and_lands_or_not_as_it_says():
    faults, queue = Faults(stall=0.2), list(FAULTS["POST"])
    faults.draw = lambda number, run: queue.pop(0)
    with talking(faults=faults) as http:
        for token, fault in enumerate(FAULTS["POST"]):
            if fault.reply in ("drop", "stall", "cut"):
                with pytest.raises(httpx.TransportError):
                    post(http, 0, 0.5, token)
            else:
                status = fault.reply if isinstance(fault.reply, int) else 200
                assert post(http, 0, 0.5, token) == status
            if fault.handled == "late":
                until(lambda: filed(http, "0", token))  # noqa: B023
            assert filed(http, "0", token) == ([] if fault.handled == "never" else [0.5])


def test_a_get_can_be_stale_a_false_end_or_slow_to_advance():
    faults = scripted(
        (0, 0, Fault("slow advance", "first")),
        (1, None, None),
        (1, None, Fault("false end")),
        (1, None, Fault("stale round")),
        stall=6,
    )
    with talking(faults=faults, runs=1, kind="append") as http:
        post(http, 0, 0.5)
        slow, end, stale = (http.get("getwritings/t+1") for _ in range(3))
        assert (slow.json()[0]["number"], end.json(), stale.json()[0]["number"]) == (0, [], 0)
        assert float(slow.headers["Erisk-Settle"]) > faults.lateness
        until(lambda: http.get("getwritings/t+1").json()[0]["number"] == 1)


def test_it_expects_five_runs_unless_our_client_says_how_many():
    with talking(runs=None) as http:
        http.get("getdiscussions/ours", headers={"Erisk-Runs": "2"})
        assert [post(http, 2, 0.5, "ours"), post(http, 4, 0.5, "theirs")] == [400, 200]
        assert post(http, "9" * 5000, 0.5) == 400


def test_faults_follow_their_seed_and_rate():
    def drawn(seed, **options):
        faults = Faults(0.3, seed, **options)
        return [faults.draw(0, run % 5) for run in range(1000)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert 250 < sum(map(bool, drawn(1))) < 350
    doubts = [fault and fault.reply != "slow advance" for fault in drawn(1, one_doubt=True)]
    assert len({run % 5 for run, doubt in enumerate(doubts) if doubt}) == 1


def test_a_busy_port_and_an_empty_corpus_are_named():
    with talking() as http, pytest.raises(InputError, match="cannot listen"):
        serving(PracticeLab(CORPUS), http.base_url.port).__enter__()
    with pytest.raises(InputError, match="no writing"):
        PracticeLab(Corpus({}))
