"""One process's turn at a campaign, live or replayed: open it, add rounds, say how it ended."""

import asyncio
import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

from erisk_client.cache import Cache, reply_cache
from erisk_client.campaign.log import Log
from erisk_client.campaign.restore import restore, runs_of
from erisk_client.campaign.timing_log import RoundProgress, TimingLog
from erisk_client.data.writing import Writing
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.engine.failure import keeping_traceback
from erisk_client.engine.state import Step, Timing
from erisk_client.errors import EriskError, InputError
from erisk_client.lineup.models import Models
from erisk_client.retry import current_retries
from erisk_client.store import schema
from erisk_client.store.disk import beside
from erisk_client.store.identity import Identity
from erisk_client.store.write import Writer, open_writing
from erisk_client.versions import versions


class Ending(NamedTuple):
    finished: bool
    """False if the launch paused at `max_rounds`."""
    rounds: int
    """In the whole campaign so far."""

    def __str__(self) -> str:
        rounds = f"{self.rounds} round{'s' * (self.rounds != 1)}"
        if self.finished:
            return f"finished: the campaign is over after {rounds}"
        return f"paused at --max-rounds, after {rounds} in all: run the same command to go on"


class Launch:
    def __init__(
        self, store: Writer, models: Models, identity: Identity, log: Log, started: float
    ) -> None:
        self.store = store
        self.models = models
        self.log = log
        self.timing_log = TimingLog(store, log, started)
        self.progress = RoundProgress(store, log, self.timing_log)
        self.rounds = len(store.round_numbers())
        self.adopted = False
        """Whether the database names this launch's server and token."""
        self._identity = identity
        self._checkpoints = Cache(beside(store.path, ".round"))

    def adopt(self) -> None:
        """Store this launch's server and token as the campaign's."""
        folder = str(self.models.folder.resolve())
        with self.timing_log.transaction():
            self.store.claim(self._identity, folder, runs_of(self.models))
        self.adopted = True

    def load(self) -> None:
        """Make the engine, with the state that the last stored round left."""
        services = Services(self._checkpoints, reply_cache(), self.progress, current_retries())
        self.engine = Engine(self.models, services)
        restore(self.engine, self.store, self.models)
        # What made the stored state must stay on record, so that a rebuild sees any change.
        if not self.rounds or self.store.state_format() is None:
            with self.timing_log.transaction():
                self.store.put_state_format(self.engine.layout, self.models.fingerprints)
        self.timing_log.lap()
        self.timing_log.stage = "other"
        self._round_began = self.timing_log.now()

    def play(self, number: int, writings: Sequence[Writing], status: str) -> Step:
        """Step a round, and commit it with its answers in this status."""
        with self._stepping(number):
            step = self.engine.step(writings)
        self._commit(number, writings, step, status)
        return step

    async def play_async(self, number: int, writings: Sequence[Writing], status: str) -> Step:
        """`play` off the event loop. If cancelled, it ends within seconds though a call hangs."""
        with self._stepping(number):
            step = await self.engine.step_async(writings)
        self._commit(number, writings, step, status)
        return step

    def report(self, step: Step) -> None:
        now, number = self.timing_log.now(), self.rounds - 1
        seconds, self._round_began = now - self._round_began, now
        alerts = [int(answer.decisions.sum()) for answer in step.answers]
        self.log.event(
            "round",
            f"round {number}: {len(step.active)} of {len(self.engine.subjects)} subjects"
            f" wrote, alerts by run {'/'.join(map(str, alerts))}, {seconds:.2f} s",
            round=number,
            active=len(step.active),
            alerts=alerts,
            seconds=round(seconds, 4),
        )

    def end(self, finished: bool) -> Ending:
        ending = Ending(finished, self.rounds)
        state = "finished" if finished else "paused"
        self.timing_log.stand(state, "" if finished else "--max-rounds was reached")
        self.log.event(state, str(ending), rounds=self.rounds)
        return ending

    @contextmanager
    def _stepping(self, number: int) -> Iterator[None]:
        """The engine itemises a finished round's time. One cut short is scoring, or retries."""
        self.timing_log.lap()
        self.timing_log.stage = "predict"
        try:
            with self.progress.of_round(number):
                yield
        except BaseException:
            for part, (retries, seconds) in list(self.progress.lost.items()):
                self.timing_log.itemise([Timing("timeouts", part, seconds)])
                self.timing_log.add(schema.usage, (number, part, "retries", retries))
            raise
        self.timing_log.stage = "other"

    def _commit(self, number: int, writings: Sequence[Writing], step: Step, status: str) -> None:
        """The round's one transaction: its writings, the state that it changed, its answers."""
        self.timing_log.itemise(step.timings)
        with self.timing_log.transaction():
            self.store.add_round(number, writings, step, status)
            self.progress.store()
        self.rounds = number + 1
        self._checkpoints.clear()


@contextmanager
def launching(
    db: Path,
    models: Models,
    identity: Identity,
    log: Log,
    started: float | None,
    same_campaign: bool = False,
) -> Iterator[Launch]:
    """Record a launch and load its engine; afterwards, record why it stopped early.

    `started` is when the caller began to load the models, which is part of start-up. With
    `same_campaign` another server or token is let in, but stored only by `Launch.adopt`.
    """
    started = started or time.time()
    with open_writing(db) as connection, log.showing():
        same_source = identity.verify(connection, db, same_campaign)
        launch = Launch(Writer(connection, db), models, identity, log, started)
        _warn_of_new_versions(launch)
        if same_source:
            launch.adopt()
        with launch.timing_log.transaction():
            launch.progress.store()
        try:
            with keeping_traceback(beside(db, ".error")):
                launch.load()
                gc.freeze()  # Or each full collection, every few rounds, walks all the libraries.
                doing = f"resuming after round {launch.rounds - 1}" if launch.rounds else "starting"
                runs = f"{len(models.runs)} run{'s' * (len(models.runs) != 1)}"
                log.event("launch", f"{doing}: {runs}, {identity.source}, {db}")
                yield launch
        except BaseException as error:
            with suppress(Exception):  # The disk may be full; the first error is the one to tell.
                launch.timing_log.stand("stopped", _reason(error))
                launch.progress.commit()
            raise
        finally:
            gc.unfreeze()


def _warn_of_new_versions(launch: Launch) -> None:
    earlier = launch.store.details
    if not earlier or not launch.rounds:
        return
    before, now = earlier[max(earlier)].versions, versions()
    changed = [name for name in before if name in now and now[name] != before[name]]
    if changes := ", ".join(f"{name} {before[name]} to {now[name]}" for name in changed):
        launch.log.event(
            "warning",
            f"libraries have changed since the last launch ({changes}),"
            " so scores from here on may differ from what the old ones would give",
        )


def check_max_rounds(max_rounds: int | None) -> None:
    if max_rounds is not None and (not isinstance(max_rounds, Integral) or max_rounds < 0):
        raise InputError(f"max_rounds must be a whole number, 0 or above, not {max_rounds!r}")


def _reason(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
        return "interrupted; run the same command to go on"
    return str(error) if isinstance(error, EriskError) else f"crashed with {type(error).__name__}"
