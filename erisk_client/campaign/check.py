"""Finding out before launch day what would stop a campaign. Nothing is answered or stored."""

import asyncio
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from erisk_client.cache import CACHE_VARIABLE, cache_folder, reply_cache
from erisk_client.campaign.live import identify
from erisk_client.campaign.log import sender
from erisk_client.campaign.restore import verify_stored
from erisk_client.campaign.settings import Environment
from erisk_client.engine.trial import try_out
from erisk_client.errors import EriskError, InputError
from erisk_client.files import check_writable, nearest_folder
from erisk_client.lab import wire
from erisk_client.lab.client import RequestError, connect, next_step
from erisk_client.lab.settings import Settings
from erisk_client.lineup.models import Models
from erisk_client.lineup.proof import check_proof
from erisk_client.store.connect import check_sqlite, open_reading
from erisk_client.store.disk import check_not_a_folder, describe_disk
from erisk_client.store.identity import stored_protocol
from erisk_client.store.lock import is_running
from erisk_client.store.read import Reader

NEEDED_BYTES = 2_000_000_000  # For 1.1 million writings.
_LONGEST_WAIT = 60

T = TypeVar("T")


class _SkippedError(Exception):
    pass


@dataclass
class Check:
    """Each check says what it found, and leaves that for the later ones."""

    environment: Environment
    offline: bool
    test_message: bool
    same_campaign: bool

    _settings: Settings | None = None
    _models: Models | None = None
    _stored_rounds: int | None = None

    def findings(self) -> Iterator[tuple[str, str, str]]:
        """Each topic, with "ok", "problem" or "skipped", and a message."""
        checks = [self.settings, self.models, self.scoring, self.disk, self.cache]
        checks += [self.database, self.server]
        if self.test_message or self.environment.notify:
            checks.append(self.notify)
        for check in checks:
            try:
                verdict, message = "ok", check()
            except _SkippedError as reason:
                verdict, message = "skipped", str(reason)
            except (EriskError, OSError) as error:
                verdict, message = "problem", str(error)
            yield check.__name__, verdict, self.environment.without_token(message)

    def settings(self) -> str:
        db = self.environment.db
        self._settings = lab = self.environment.lab_settings(stored_protocol(db) if db else None)
        message = f"{lab.protocol} from {lab.server}, with a token"
        return f"{message}; plain http is not encrypted" if lab.exposed else message

    def models(self) -> str:
        folder = self.environment.require("models")
        self._models = Models.load(folder, allow_code=self.environment.allow_code)
        return f"{folder} loads; the server must expect as many runs, {len(self._models.runs)}"

    def scoring(self) -> str:
        started = time.perf_counter()
        models = _needed(self._models, "the models")
        check_proof(models)
        subjects, steps = try_out(models)
        for answer in steps[-1].answers:
            wire.decode_answer(wire.encode_answer(subjects, answer))
        seconds = time.perf_counter() - started
        return f"every run answered {len(steps)} invented rounds in {seconds:.1f} s"

    def disk(self) -> str:
        db = self.environment.require("db")
        check_not_a_folder(db)
        if db.exists() and not os.access(db, os.W_OK):
            raise InputError(f"{db}: not writable by this user")
        check_writable(db)
        free = shutil.disk_usage(nearest_folder(db)).free
        space = f"{free / 1e9:.1f} GB free in {nearest_folder(db)}"
        if free < NEEDED_BYTES:
            raise InputError(f"only {space}; a campaign can need {NEEDED_BYTES / 1e9:.0f} GB")
        return f"{space}, {describe_disk(db)}"

    def cache(self) -> str:
        try:
            check_writable(cache_folder() / "replies")
        except InputError as error:
            raise InputError(f"{error}; name another folder in {CACHE_VARIABLE}") from None
        reply_cache().check_writable()
        return f"{cache_folder()} can be written"

    def database(self) -> str:
        check_sqlite()
        db = _needed(self.environment.db, "--db")
        if not db.exists() or not db.stat().st_size:
            self._stored_rounds = 0
            return f"{db} will be a new campaign"
        with open_reading(db) as connection:
            models = _needed(self._models, "the models")
            identity = identify(_needed(self._settings, "the settings"), models)
            identity.verify(connection, db, self.same_campaign)
            if is_running(db):
                return f"a client is running {db} now"
            verify_stored(connection, db, models)
            self._stored_rounds = len(Reader(connection, db).round_numbers())
        return f"{db} will go on with round {self._stored_rounds}"

    def server(self) -> str:
        if self.offline:
            raise _SkippedError("--offline")
        served = asyncio.run(self._fetch(_needed(self._settings, "the settings")))
        stored = self._stored_rounds
        if served is None:
            if stored == 0:
                raise InputError("it says that the campaign is over, but the database is new")
            return "it says that the campaign is over"
        if served.number == wire.NO_NUMBER:
            return f"one GET found a round with no number, and {len(served.writings)} writings"
        if stored is not None and served.number not in (stored - 1, stored):
            raise InputError(f"it is at round {served.number}, but {stored} rounds are stored")
        return f"one GET found round {served.number}, with {len(served.writings)} writings"

    def notify(self) -> str:
        send = sender(self.environment)
        if not self.test_message:
            return "Apprise knows each address; --test-message sends to them"
        if not send("a test from `erisk check`"):
            raise InputError("a service did not take the test message; check ERISK_NOTIFY")
        return "a test message was sent"

    async def _fetch(self, settings: Settings) -> wire.Round | None:
        settings = replace(settings, timeout=min(settings.timeout, _LONGEST_WAIT))
        runs = len(self._models.runs) if self._models else None
        try:
            async with connect(settings, runs=runs) as lab:
                return await lab.fetch()
        except RequestError as failure:
            step = next_step(failure, settings) if failure.lasting else "`erisk run` would retry"
            raise InputError(f"{failure}. {step}") from None


def _needed(value: T | None, what: str) -> T:
    if value is None:
        raise _SkippedError(f"needs {what}")
    return value
