"""A live campaign: fetch a round, step the engine, commit, deliver, and again."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from erisk_client.campaign.delivery_log import StoredDeliveryLog
from erisk_client.campaign.launch import Ending, Launch, check_max_rounds, launching
from erisk_client.campaign.log import Log, notifying
from erisk_client.campaign.settings import settings_in_force
from erisk_client.engine.state import Answer
from erisk_client.errors import InputError, TryAgainError
from erisk_client.lab.client import connect
from erisk_client.lab.delivery.courier import Courier, Pending
from erisk_client.lab.settings import Settings
from erisk_client.lab.wire import Round, encode_answer
from erisk_client.lineup.models import Models, as_models
from erisk_client.signals import Stopped, on_signals
from erisk_client.store.identity import Identity, stored_protocol
from erisk_client.store.schema import COPY, MISSED, NEW
from erisk_client.store.snapshot import Snapshot, incident_summary

HEARTBEAT_SECONDS = 5.0
QUIET_SECONDS = 3600.0
"""How long a campaign may make no progress before the team is notified."""


def run(
    models: Models | str | Path | None = None,
    db: str | Path | None = None,
    *,
    server: str | None = None,
    token: str | None = None,
    protocol: str | None = None,
    env_file: str | Path | None = None,
    max_rounds: int | None = None,
    resend: Collection[int] = (),
    same_campaign: bool = False,
    accept_gap: bool = False,
    started: float | None = None,
    **settings: Any,
) -> Ending:
    """Start or resume a campaign against a server, as `erisk run` does.

    A setting that is not given comes from its variable, such as ERISK_TOKEN, and then from
    `env_file`. This works in a notebook too. Ctrl-C stops it with nothing lost, and the same call
    goes on.

    Args:
        models: `Models` or their folder.
        db: The campaign's database, which is made if it is not there.
        server: The task's base address.
        token: The team's token. Prefer ERISK_TOKEN in code that others will see.
        protocol: "discussions" or "writings". By default the one that the campaign began with, or
            else "discussions".
        env_file: A file of NAME=value settings.
        max_rounds: Pause after this many new rounds.
        resend: The runs whose answers to send again, if their round is still open.
        same_campaign: Accept a new address or token, if the server fits the database.
        accept_gap: Go on from the server's round, if the database is behind it.
        started: When the caller began, by `time.time()`. Start-up and `max_time` count from it.
        **settings: The other options of `erisk run`. In seconds: `max_time`, `timeout`, `settle`,
            `retry_wait`, `retry_max_wait` and `patience`. Also `allow_code`, `max_reply`,
            `parallel_posts`, `notify`, and `log_format`, which is "none" for silence.

    Returns:
        Whether the campaign is `finished`, and how many `rounds` it has had in all.

    Raises:
        TryAgainError: `max_time` or the patience has run out. The same call goes on.

    Example:
        finished, rounds = run("models", "campaign.db", env_file="deploy.env")
    """
    check_max_rounds(max_rounds)
    started = started or time.time()
    settings |= {"db": db, "server": server, "token": token, "protocol": protocol}
    with settings_in_force(settings, env_file) as environment, notifying(environment) as notify:
        path, log = environment.require("db"), Log(environment.log_format)
        lab = environment.lab_settings(stored_protocol(path))
        loaded = as_models(models or environment.require("models"), environment.allow_code)
        with launching(path, loaded, identify(lab, loaded), log, started, same_campaign) as launch:
            if lab.exposed:
                log.event("warning", "the server is plain http: token and posts travel unencrypted")
            campaign = _LiveCampaign(launch, lab, notify, accept_gap)
            deadline = started + (environment.max_time or math.inf)
            return _run_until_stopped(campaign.play(max_rounds, resend), deadline)


def _run_until_stopped(work: Coroutine[Any, Any, Ending], deadline: float) -> Ending:
    """Run the work until it ends, or a signal or the deadline cancels it.

    Its event loop has a thread of its own, since a notebook already runs a loop in this one.
    """
    loop, signals = asyncio.new_event_loop(), []
    task = loop.create_task(work)
    loop.call_later(deadline - time.time(), task.cancel)

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    def stop(number: int) -> None:
        signals.append(number)
        with suppress(RuntimeError):  # The loop has just closed.
            loop.call_soon_threadsafe(task.cancel)

    with on_signals(stop), ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_loop)
        try:
            while not running.done():
                wait([running], timeout=0.1)  # A signal's handler may only run between waits.
        except BaseException:  # Such as from a signal that the caller handles.
            stop(0)
            raise
    if not task.cancelled():
        return task.result()
    if signals:
        raise Stopped(signals[0])
    raise TryAgainError("--max-time was reached. Nothing is lost: run the same command to go on")


def identify(settings: Settings, models: Models) -> Identity:
    return Identity(settings.server, settings.protocol, settings.token, models.fingerprint)


@dataclass
class _LiveCampaign:
    launch: Launch
    settings: Settings
    notify: Callable[[str], None]
    accept_gap: bool

    async def play(self, max_rounds: int | None, resend: Collection[int]) -> Ending:
        launch = self.launch
        record = StoredDeliveryLog(launch, self.notify)
        heartbeat = asyncio.create_task(self._beat())
        try:
            async with connect(self.settings, runs=len(launch.models.runs)) as lab:
                worked = launch.rounds > 0 and launch.adopted
                courier = Courier(lab, self.settings, record, record.state, worked, self.accept_gap)
                launch.timing_log.lap("startup")
                served = await self._begin(courier, resend)
                answered = 0
                while served and answered != max_rounds:
                    await self._store_missed_rounds(served.number, record)
                    served = await self._answer(served, courier)
                    answered += 1
        finally:
            heartbeat.cancel()
        return self._end(finished=served is None)

    async def _beat(self) -> None:
        """Keep long waits on disk, and tell the team once of each standstill."""
        launch, told_of = self.launch, None
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            launch.timing_log.beat()
            since = launch.progress.latest
            if launch.timing_log.now() - since >= QUIET_SECONDS and since != told_of:
                told_of = since
                waiting = launch.timing_log.reason or "see `erisk status`"
                self.notify(f"no progress for an hour, after {launch.rounds} rounds: {waiting}")

    async def _begin(self, courier: Courier, resend: Collection[int]) -> Round | None:
        """Settle what an earlier launch left. Returns the first round that is still to score."""
        launch, store, last = self.launch, self.launch.store, self.launch.rounds - 1
        for run in resend:
            if not launch.rounds or run not in range(len(launch.models.runs)):
                raise InputError(f"--resend {run}: this campaign has no answer of that run")
        if not launch.rounds:
            return await courier.first_round()
        answers, from_copy = self._encoded(store.round_answers(last)), COPY in store.marks()
        writings = store.round_writings(last)
        pending = Pending(last, writings, answers, store.statuses(last), from_copy)
        launch.timing_log.round = last
        if not launch.adopted:
            self._check_same_campaign(await courier.look(), pending)
            launch.adopt()
        return await courier.resume(pending, resend)

    def _check_same_campaign(self, served: Round | None, pending: Pending) -> None:
        subjects = {writing.subject for writing in served.writings} if served else set()
        ahead = served.number - pending.number if served else 0
        if served is None:
            difference = "it says that its campaign is over"
        elif ahead < 0 or (ahead > 1 and not self.accept_gap):
            difference = f"it is at round {served.number}, and ours ends at round {pending.number}"
        elif ahead == 0 and subjects != {writing.subject for writing in pending.writings}:
            difference = f"its round {served.number} has other subjects than ours"
        elif not subjects <= set(self.launch.engine.subjects):
            difference = "it has subjects that ours has never seen"
        else:
            return
        raise InputError(f"--same-campaign: this server has another campaign: {difference}")

    async def _store_missed_rounds(self, number: int, record: StoredDeliveryLog) -> None:
        """Under --accept-gap. They are stored as rounds in which nobody wrote."""
        for missed in range(self.launch.rounds, number):
            detail = "its writings were never read, and the lab holds other answers in its place"
            record.incident("gap", missed, None, detail)
            await self.launch.play_async(missed, [], MISSED)

    async def _answer(self, served: Round, courier: Courier) -> Round | None:
        number, writings, nameless = served
        if nameless:
            message = f"round {number}: left out {nameless} entries that name no subject"
            self.launch.log.event("warning", message, round=number)
        step = await self.launch.play_async(number, writings, NEW)
        answers = self._encoded(step.answers)
        following = await courier.deliver(Pending(number, writings, answers, [NEW] * len(answers)))
        self.launch.report(step)
        return following

    def _encoded(self, answers: Sequence[Answer]) -> list[bytes]:
        return [encode_answer(self.launch.engine.subjects, answer) for answer in answers]

    def _end(self, finished: bool) -> Ending:
        self.launch.timing_log.commit()
        campaign = Snapshot(self.launch.store.path, self.launch.store.connection)
        had_finished = any(launch.state == "finished" for launch in campaign.launches)
        remark = ""
        if summary := incident_summary(incident.kind for incident in campaign.incidents()):
            remark = f"the campaign has had {summary}; `erisk status` lists them"
            self.launch.log.event("warning", remark)
        ending = self.launch.end(finished)
        if finished and not had_finished:
            self.notify(f"{ending}; {remark}" if remark else str(ending))
        return ending
