"""The delivery rule's record, kept in the campaign's database."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
from sqlalchemy import select

from erisk_client import files
from erisk_client.campaign.launch import Launch
from erisk_client.errors import InputError
from erisk_client.lab.delivery.state import DeliveryState, Outcome
from erisk_client.lab.wire import DECISIONS
from erisk_client.store import schema
from erisk_client.store.disk import beside
from erisk_client.store.read import Reader
from erisk_client.store.snapshot import incident_line


class _Saved(msgspec.Struct):
    """The rule's state, and what three clocks read when it was saved."""

    state: DeliveryState
    campaign_time: float
    system_time: float
    monotonic_time: float

    def campaign_time_now(self) -> float:
        """When in doubt the earlier time, which can only make a wait longer."""
        passed = time.time() - self.system_time
        if time.monotonic() >= self.monotonic_time:  # Or else this is another machine or boot.
            passed = min(passed, time.monotonic() - self.monotonic_time)
        return self.campaign_time + max(passed, 0)


class StoredDeliveryLog:
    """A `DeliveryLog` whose rows join the timing log's commits."""

    def __init__(self, launch: Launch, notify: Callable[[str], None]) -> None:
        self._launch = launch
        self._notify = notify
        self._timing_log = launch.timing_log
        self.request = launch.timing_log.request
        self.pause = launch.timing_log.pause
        self.commit = launch.timing_log.commit
        saved = _load(launch.store)
        self.state = saved.state if saved else DeliveryState()
        self._epoch = (saved.campaign_time_now() if saved else 0) - time.monotonic()

    def now(self) -> float:
        return self._epoch + time.monotonic()

    def served(self, number: int | None) -> None:
        self._timing_log.round = number

    def record(self, state: DeliveryState, statuses: list[str]) -> None:
        saved = _Saved(state, self.now(), time.time(), time.monotonic())
        self._timing_log.add(schema.delivery_state, (0, msgspec.json.encode(saved).decode()))
        for run, status in enumerate(statuses):
            self._timing_log.add(schema.deliveries, (state.round, run, status))

    def incident(self, kind: str, number: int | None, run: int | None, detail: str) -> None:
        row = (self._timing_log.launch_id, number, run, time.time(), kind, detail)
        self._timing_log.add(schema.incidents, row)
        message = incident_line(kind, number, run, detail)
        self._launch.log.event("warning", message, kind=kind, round=number, run=run)
        if kind == "stale":
            self._notify(message)

    def keep_reply(self, body: bytes) -> str:
        path = beside(self._launch.store.path, ".unreadable-reply")
        try:
            files.save(path, [body])
        except InputError as error:
            return f"it could not be kept: {error}"
        return f"it is kept in {path}, which may hold posts"


def _load(store: Reader) -> _Saved | None:
    text = store.connection.scalar(select(schema.delivery_state.c.state))
    if text is None:
        return None
    try:
        saved = msgspec.json.decode(text)
        if "acknowledgement" in saved["state"]:
            _upgrade_from_format_2(saved["state"])
        return msgspec.convert(saved, _Saved, str_keys=True)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(
            f"{store.path}: its table delivery_state is damaged. Delete its row with sqlite3;"
            " answers in doubt are then given a whole settling time again"
        ) from None


def _upgrade_from_format_2(state: dict[str, Any]) -> None:
    """Version 0.2.0 kept a hash of each reply's words, which does not tell its shape."""
    proven = state["acknowledgement"]
    for post in state["posts"]:
        reply = post["reply"]
        if reply is None:
            continue
        if reply["lists_decisions"]:
            post["shape"] = DECISIONS
        elif proven is None:
            post["shape"] = reply["shape"]  # It still tells whether the replies were all alike.
        elif reply["shape"] != proven["shape"]:
            post["outcome"] = Outcome.UNKNOWN
    if proven and proven["lists_decisions"]:
        state["known_shapes"] = [DECISIONS]
    state["watches"] = state["watches"]["by_run"]
    del state["advance_takes"]  # It included the client's own pauses.
