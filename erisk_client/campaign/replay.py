"""A campaign over a corpus on disk: the same engine and database, and no HTTP."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from erisk_client.campaign.launch import Ending, launching
from erisk_client.campaign.log import Log, LogFormat
from erisk_client.corpus.read import Paths, as_corpus
from erisk_client.data.corpus import Corpus, PackedHistory, has_threads
from erisk_client.data.writing import Writing
from erisk_client.errors import InputError
from erisk_client.lineup.models import Models, as_models
from erisk_client.store.identity import REPLAY, Identity, stored_campaign
from erisk_client.store.schema import DELIVERED


def replay(
    corpus: Corpus | Paths,
    models: Models | str | Path,
    db: str | Path,
    *,
    allow_code: bool = False,
    name: str = "a corpus",
    max_rounds: int | None = None,
    log_format: LogFormat = LogFormat.NONE,
    started: float | None = None,
) -> Ending:
    """Start or resume a campaign over a corpus, with no server.

    Args:
        corpus: A `Corpus` or its paths. It needs no labels.
        models: `Models` or their folder.
        db: The campaign's database, which is made if it is not there.
        max_rounds: Pause after this many new rounds.
        allow_code: Run the Python that the model folder holds or names.

    Returns:
        Whether the campaign is `finished`, and how many `rounds` it has had in all.

    Example:
        finished, rounds = replay("test.jsonl", "models", "try.db")
    """
    corpus, models = as_corpus(corpus), as_models(models, allow_code)
    total = corpus.rounds
    if not total:
        raise InputError(f"{name}: has no writing to replay")
    identity = _identify(corpus, models, Path(db), name)
    with launching(Path(db), models, identity, Log(log_format), started) as launch:
        for number in range(launch.rounds, total)[:max_rounds]:
            launch.timing_log.round = number
            launch.report(launch.play(number, corpus.round(number), DELIVERED))
        return launch.end(finished=launch.rounds == total)


def _identify(corpus: Corpus, models: Models, db: Path, name: str) -> Identity:
    def identity_of(known_by: Corpus) -> Identity:
        read = known_by if models.reads_threads else known_by.without_threads()
        return Identity(name, REPLAY, _digest(read), models.fingerprint)

    identity = identity_of(corpus)
    if not any(map(has_threads, corpus.histories.values())):
        return identity
    stored = stored_campaign(db)
    if stored is None or identity.has_secret_of(stored):
        return identity
    # A replay that began in format 1 knows each writing by its thread's date, not its own.
    return identity_of(Corpus({s: _dated_by_thread(s, h) for s, h in corpus.histories.items()}))


def _dated_by_thread(subject: str, history: Sequence[Writing]) -> PackedHistory:
    dated = (replace(w, date=w.thread.date) if w.thread else w for w in history)
    return PackedHistory(subject, dated)


def _digest(corpus: Corpus) -> str:
    digest = hashlib.sha256()
    for subject in corpus.subjects:
        digest.update(msgspec.json.encode(list(corpus.histories[subject])))
    return digest.hexdigest()
