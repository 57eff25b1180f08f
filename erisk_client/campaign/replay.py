"""A campaign over a corpus on disk: the same engine and database, and no HTTP."""

import hashlib
import time
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from erisk_client.campaign.launch import Ending, check_max_rounds, launching
from erisk_client.campaign.log import Log, LogFormat
from erisk_client.campaign.settings import settings_in_force
from erisk_client.corpus.read import Paths, as_corpus
from erisk_client.data.corpus import Corpus
from erisk_client.errors import InputError
from erisk_client.lineup.models import Models, as_models
from erisk_client.store.identity import REPLAY, Identity, stored_campaign
from erisk_client.store.migrations import older_readings
from erisk_client.store.schema import DELIVERED
from erisk_client.training.reuse import warn_if_trained_on


def replay(
    corpus: Corpus | Paths,
    models: Models | str | Path | None = None,
    db: str | Path | None = None,
    *,
    env_file: str | Path | None = None,
    max_rounds: int | None = None,
    name: str = "a corpus",
    started: float | None = None,
    **settings: Any,
) -> Ending:
    """Start or resume a campaign over a corpus, with no server, as `erisk replay` does.

    A setting that is not given comes from its variable, such as ERISK_PATIENCE, and then from
    `env_file`. Ctrl-C stops it with nothing lost, and the same call goes on.

    Args:
        corpus: A `Corpus` or its paths. It needs no labels.
        models: `Models` or their folder.
        db: The campaign's database, which is made if it is not there.
        env_file: A file of NAME=value settings.
        max_rounds: Pause after this many new rounds.
        name: What reports call the corpus. A replay knows its corpus by the content alone.
        started: When the caller began, by `time.time()`. Start-up counts from it.
        **settings: `allow_code`, to run the Python that the model folder holds or names;
            `retry_wait`, `retry_max_wait` and `patience`, in seconds, for a model that fails;
            `log_format`, such as "plain" for a line a round. By default it is silent.

    Returns:
        Whether the campaign is `finished`, and how many `rounds` it has had in all.

    Example:
        finished, rounds = replay("test.jsonl", "models", "try.db")
    """
    check_max_rounds(max_rounds)
    started = started or time.time()
    with settings_in_force(settings | {"db": db}, env_file) as environment:
        path = environment.require("db")
        loaded = as_models(models or environment.require("models"), environment.allow_code)
        corpus = as_corpus(corpus)
        total = corpus.rounds
        if not total:
            raise InputError(f"{name}: has no writing to replay")
        asks_for_log = "log_format" in environment.model_fields_set
        log = Log(environment.log_format if asks_for_log else LogFormat.NONE)
        with launching(path, loaded, _identify(corpus, loaded, path, name), log, started) as launch:
            if not launch.rounds:
                warn_if_trained_on(corpus, loaded)
            for number in range(launch.rounds, total)[:max_rounds]:
                launch.timing_log.round = number
                launch.report(launch.play(number, corpus.round(number), DELIVERED))
            return launch.end(finished=launch.rounds == total)


def _identify(corpus: Corpus, models: Models, db: Path, name: str) -> Identity:
    """The replay's identity, in the spelling that the database has if it has one."""
    stored = stored_campaign(db)
    for reading in chain([corpus], older_readings(corpus)):
        read = reading if models.reads_threads else reading.without_threads()
        identity = Identity(name, REPLAY, _digest(read), models.fingerprint)
        if stored is None or identity.has_secret_of(stored):
            break
    return identity


def _digest(corpus: Corpus) -> str:
    digest = hashlib.sha256()
    for subject in corpus.subjects:
        digest.update(msgspec.json.encode(list(corpus.histories[subject])))
    return digest.hexdigest()
