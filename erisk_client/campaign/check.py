"""Finding out before launch day what would stop a campaign. Nothing is answered or stored."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from erisk_client.cache import CACHE_VARIABLE, cache_folder, reply_cache
from erisk_client.campaign.live import identify
from erisk_client.campaign.log import Notifier
from erisk_client.campaign.restore import verify_stored
from erisk_client.campaign.settings import Environment, read_environment
from erisk_client.engine.trial import try_out
from erisk_client.errors import EriskError, InputError
from erisk_client.files import check_writable
from erisk_client.lab import wire
from erisk_client.lab.client import RequestError, connect, next_step
from erisk_client.lab.settings import Settings
from erisk_client.lineup.models import Models
from erisk_client.lineup.proof import check_proof
from erisk_client.store.connect import check_sqlite, open_reading
from erisk_client.store.disk import describe_disk
from erisk_client.store.identity import stored_protocol
from erisk_client.store.lock import is_running
from erisk_client.store.read import Reader

NEEDED_BYTES = 2_000_000_000  # For 1.1 million writings.
_LONGEST_WAIT = 60

T = TypeVar("T")


class Finding(NamedTuple):
    topic: str
    verdict: str
    """ok, problem or skipped"""
    message: str


class _SkippedError(Exception):
    pass


@dataclass
class Check:
    """Each check leaves what it found out for the later ones."""

    options: Mapping[str, Any]
    env_file: Path | None
    offline: bool
    test_message: bool
    same_campaign: bool

    _environment: Environment | None = None
    _settings: Settings | None = None
    _models: Models | None = None
    _stored_rounds: int | None = None

    def findings(self) -> Iterator[Finding]:
        checks: dict[str, Callable[[], str]] = {
            "settings": self._check_settings,
            "models": self._check_models,
            "scoring": self._check_scoring,
            "disk": self._check_disk,
            "cache": self._check_cache,
            "database": self._check_database,
            "server": self._check_server,
        }
        for topic, check in checks.items():
            yield self._finding(topic, check)
        if self.test_message or (self._environment and self._environment.notify):
            yield self._finding("notify", self._check_notify)

    def _finding(self, topic: str, check: Callable[[], str]) -> Finding:
        try:
            verdict, message = "ok", check()
        except _SkippedError as reason:
            verdict, message = "skipped", str(reason)
        except (EriskError, OSError) as error:
            verdict, message = "problem", str(error)
        if self._environment:
            message = self._environment.without_token(message)
        return Finding(topic, verdict, message)

    def _check_settings(self) -> str:
        self._environment = environment = read_environment(self.options, self.env_file)
        begun_with = stored_protocol(environment.db) if environment.db else None
        self._settings = settings = environment.lab_settings(begun_with)
        message = f"{settings.protocol} from {settings.server}, with a token"
        if settings.encrypted or settings.local:
            return message
        return f"{message}; plain http is not encrypted"

    def _check_models(self) -> str:
        environment = _needed(self._environment, "the settings")
        folder = environment.require("models")
        self._models = Models.load(folder, allow_code=environment.allow_code)
        return f"{folder} loads; the server must expect as many runs, {len(self._models.runs)}"

    def _check_scoring(self) -> str:
        started = time.perf_counter()
        models = _needed(self._models, "the models")
        check_proof(models)
        subjects, steps = try_out(models)
        for answer in steps[-1].answers:
            wire.decode_answer(wire.encode_answer(subjects, answer))
        seconds = time.perf_counter() - started
        return f"every run answered {len(steps)} invented rounds in {seconds:.1f} s"

    def _check_disk(self) -> str:
        db: Path = _needed(self._environment, "the settings").require("db").resolve()
        if db.is_dir():
            raise InputError(f"{db}: is a folder; name a file, such as campaign.db")
        if db.exists() and not os.access(db, os.W_OK):
            raise InputError(f"{db}: not writable by this user")
        check_writable(db)
        folder = next(parent for parent in db.parents if parent.exists())
        free = shutil.disk_usage(folder).free
        space = f"{free / 1e9:.1f} GB free in {folder}"
        if free < NEEDED_BYTES:
            raise InputError(f"only {space}; a campaign can need {NEEDED_BYTES / 1e9:.0f} GB")
        return f"{space}, {describe_disk(db)}"

    def _check_cache(self) -> str:
        _needed(self._environment, "the settings")  # An env file may name the folder.
        try:
            check_writable(cache_folder() / "replies")
        except InputError as error:
            raise InputError(f"{error}; name another folder in {CACHE_VARIABLE}") from None
        reply_cache().check_writable()
        return f"{cache_folder()} can be written"

    def _check_database(self) -> str:
        check_sqlite()
        db = _needed(_needed(self._environment, "the settings").db, "--db")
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
        if not self._stored_rounds:
            return f"{db} holds no round yet"
        return f"{db} will resume after round {self._stored_rounds - 1}"

    def _check_server(self) -> str:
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
            raise InputError(
                f"it is at round {served.number}, but the database holds {stored} rounds"
            )
        return f"one GET found round {served.number}, with {len(served.writings)} writings"

    async def _fetch(self, settings: Settings) -> wire.Round | None:
        settings = replace(settings, timeout=min(settings.timeout, _LONGEST_WAIT))
        runs = len(self._models.runs) if self._models else None
        try:
            async with connect(settings, runs=runs) as lab:
                return await lab.fetch()
        except RequestError as failure:
            step = next_step(failure, settings) if failure.lasting else "`erisk run` would retry"
            raise InputError(f"{failure}. {step}") from None

    def _check_notify(self) -> str:
        notifier = Notifier(_needed(self._environment, "the settings"))
        if not self.test_message:
            return "Apprise knows each address; --test-message sends to them"
        if not notifier.send_now("a test from `erisk check`"):
            raise InputError("a service did not take the test message; check ERISK_NOTIFY")
        return "a test message was sent"


def _needed(value: T | None, what: str) -> T:
    if value is None:
        raise _SkippedError(f"needs {what}")
    return value
