"""ERISK_NOTIFY, through Apprise to a web hook on loopback."""

import json
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from erisk_client.campaign import live
from erisk_client.errors import TryAgainError
from erisk_client.lab.practice.faults import Fault
from tests.campaign.harness import TOKEN, filed, lab_for, run_campaign, scripted
from tests.processes import Command


@pytest.fixture
def hook():
    """Its address, and the bodies of the messages that it gets."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            messages.append(f"{sent['title']}: {sent['message']}")
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}/private-path", messages
        server.shutdown()


@pytest.fixture
def erisk(tmp_path, quick_models, db):
    def start(command, base, address, *more):
        arguments = [command, "--models", quick_models, "--server", base, "--db", db, *more]
        return Command(tmp_path, *arguments, ERISK_NOTIFY=address, no_proxy="127.0.0.1")

    return start


def test_a_stop_for_a_person_and_the_end_are_told_but_not_a_pause(erisk, hook, corpus):
    address, messages = hook
    with lab_for(corpus, faults=scripted((2, None, Fault(403)))) as (_, settings):
        codes = [
            erisk("run", settings.server, address, *more).wait()
            for more in (["--max-rounds", 1], ["--max-time", 0.001], [], [])
        ]
    assert codes == [0, 75, 78, 0]
    stopped, finished = messages
    assert "needs a person: GET: http 403" in stopped
    assert finished.startswith("erisk: campaign.db: finished")
    assert TOKEN[:12] not in stopped + finished


def test_a_message_that_fails_disturbs_nothing_and_its_address_is_not_logged(
    erisk, corpus, expected
):
    with socket.socket() as deaf, lab_for(corpus) as (_, settings):
        deaf.bind(("127.0.0.1", 0))
        client = erisk("run", settings.server, f"json://127.0.0.1:{deaf.getsockname()[1]}/private")
        assert client.wait() == 0
        assert filed(settings.server) == expected
        unknown = erisk("run", settings.server, "pigeon://private")
        assert unknown.wait() == 2
    assert "could not be sent" in client.output
    assert "address 1 is not one" in unknown.output
    assert "private" not in client.output + unknown.output


def test_check_sends_a_test_only_when_asked(erisk, hook):
    address, messages = hook
    for more in ([], ["--test-message"]):
        assert erisk("check", "http://127.0.0.1:1", address, "--offline", *more).wait() == 0
    assert messages == ["erisk: campaign.db: a test from `erisk check`"]


def test_a_standstill_is_told_once(corpus, models, db, monkeypatch, messages):
    monkeypatch.setattr(live, "QUIET_SECONDS", 0.5)
    monkeypatch.setattr(live, "HEARTBEAT_SECONDS", 0.05)
    faults = scripted(*[(1, 0, Fault(503))] * 1000)
    with lab_for(corpus, faults=faults) as (_, settings), pytest.raises(TryAgainError):
        run_campaign(models, replace(settings, patience=1), db)
    assert sum("no progress for an hour, after 2 rounds" in each for each in messages) == 1
