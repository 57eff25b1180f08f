"""Fans a round out to the runs. Live campaigns, replays, rebuilds and tuning all step this."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController

from erisk_client.data.text import Text, text_of
from erisk_client.data.writing import Writing
from erisk_client.engine.calls import (
    GRACE_SECONDS,
    Calls,
    FanOut,
    Interrupted,
    Services,
    in_background,
)
from erisk_client.engine.failure import blaming, is_ours
from erisk_client.engine.graph import Graph, run_owner
from erisk_client.engine.state import (
    Answer,
    Known,
    PartState,
    Records,
    Rows,
    Saved,
    Step,
    Timing,
    keep,
)
from erisk_client.errors import (
    ContractError,
    InputError,
    NeedsPersonError,
    PartError,
    TryAgainError,
)
from erisk_client.formats.threads import one_each
from erisk_client.model.arrays import Bools, Floats
from erisk_client.model.history import Histories
from erisk_client.model.inputs import Batch
from erisk_client.model.part import Part, State, hooks_of
from erisk_client.model.policy import Standing, decide
from erisk_client.model.scorer import Scorer, SubjectScorer, checked_scores

LAST_SCORE = "last score"
"""What the engine adds to the state of a scorer that reads histories."""

_OWN = ""  # The owner of the engine's own state: no part can have this name.


@dataclass
class Turn:
    """A round while it is being stepped. Everything has a row for each subject who wrote."""

    step: Step
    """Its records are a copy, which is put back once every part has been stepped."""
    writings: list[Writing]
    alerts: list[Bools]
    """Each run's decisions before this round."""
    wanted: Mapping[str, Bools]
    results: dict[str, Any]
    texts: dict[Text, list[str]] = field(default_factory=dict)
    lapped: float = field(default_factory=perf_counter)

    def lap(self, stage: str, part: str = "", seconds: float | None = None) -> None:
        """Charge the time since the last lap to this stage: all of it, or only these seconds."""
        if seconds is None:
            seconds = perf_counter() - self.lapped
        self.step.timings.append(Timing(stage, part, seconds))
        self.lapped += seconds


class Engine:
    """After an error its state is half-updated: make a new one, and restore that.

    With `only`, it steps just those parts and runs, and is told the other scores by `Known`.
    """

    def __init__(
        self, graph: Graph, services: Services | None = None, only: Collection[str] | None = None
    ) -> None:
        self._graph = graph
        self._services = services or Services()
        self._stepped = set(graph.owners if only is None else only)
        self._records = _lay_out(graph)
        self.layout = self._records.layout
        self.blank = self._records.blank.tobytes()
        """The record of a subject who has not yet written."""
        self._states = {
            name: PartState(name, self._records) for name in graph.parts if name in self._stepped
        }
        self._histories = Histories()
        self._stopping = Event()
        self._ids: dict[str, int] = {}
        self._rounds = 0
        self._blas = ThreadpoolController().select(user_api="blas")
        self._files = {path: _stamp(path) for path in graph.watched}
        self.alerts: list[Bools] = [np.zeros(0, bool) for _ in graph.runs]
        for name in self._states:
            self._check_ready(name)

    @property
    def subjects(self) -> list[str]:
        """Names by id."""
        return list(self._ids)

    def restore(self, saved: Saved) -> None:
        self._ids = {subject: i for i, subject in enumerate(saved.subjects)}
        self._records.load(saved.records, len(self._ids))
        for name, added in saved.counts:
            self._states[name].tally.restore(added)
        for name, subject, memory in saved.memories:
            self._states[name].memories[subject] = memory
        self._histories = Histories(saved.stored_round)
        self.alerts = list(saved.alerts) or self.alerts
        self._rounds = saved.rounds

    def stop(self) -> None:
        """From any thread: have `step` raise `Interrupted` as soon as it can."""
        self._stopping.set()

    async def step_async(self, writings: Sequence[Writing]) -> Step:
        """`step` in a thread. If this is cancelled, it ends soon even though a call hangs."""
        stepping = in_background(partial(self.step, writings))
        # Only its end is awaited, since an `Interrupted` in a future would stop the whole loop.
        ended = asyncio.wrap_future(in_background(stepping.exception))
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            self.stop()
            await asyncio.wait([ended], timeout=GRACE_SECONDS + 0.5)
            ended.cancel()
            raise
        return stepping.result()

    def step(self, writings: Sequence[Writing], known: Known | None = None) -> Step:
        self._rounds += 1
        turn = self._admit(writings, known or Known({}))
        step = turn.step
        if any(self._graph.parts[name].reads_history for name in self._states):
            self._histories.add(self._rounds - 1, turn.writings)
        # BLAS splits its sums by thread, so its bits would depend on the cores at hand.
        with self._blas.limit(limits=1):
            if turn.writings:
                self._score(turn)
            turn.lap("store")
            self._decide(turn)
        self._check_files()
        for name in self._graph.scorers:
            if name in self._stepped:
                step.scores[name] = turn.results.get(name, np.empty(0))
        if len(step.silent):
            step.records = self._records.rows.take(step.changed, axis=0)
        else:  # Records can be large, so the round's copy is filled again. "clip" spares a buffer.
            np.take(self._records.rows, step.active, axis=0, out=step.records, mode="clip")
        turn.lap("store")
        return step

    def _check_ready(self, name: str) -> None:
        calls = Calls(name, self._services, self._stopping)
        try:
            with blaming(self._graph, name), calls.running():
                calls.retry(hooks_of(self._graph.parts[name]).check_ready)
        except PartError as error:
            # A setting that is missing is the user's mistake, and has no traceback worth keeping.
            if isinstance(error.__cause__, InputError) and is_ours(error.__cause__):
                raise InputError(f"{name}: {error.__cause__}") from None
            raise

    def _check_files(self) -> None:
        for path, stamp in self._files.items():
            if _stamp(path) != stamp:
                raise NeedsPersonError(
                    f"{path}: a setting names this file, and it has changed since the launch."
                    " Put it back, or have `erisk rebuild` take the change in"
                )

    def _admit(self, writings: Sequence[Writing], known: Known) -> Turn:
        """Put the round in an order of our own, so that the server's order cannot change a bit."""
        began, by_subject = perf_counter(), one_each(writings)
        new_subjects = sorted(by_subject.keys() - self._ids.keys())
        for subject in new_subjects:
            self._ids[subject] = len(self._ids)
        self._records.grow(len(new_subjects))
        for number, earlier in enumerate(self.alerts):
            sent = known.alerts[number] if number < len(known.alerts) else earlier
            self.alerts[number] = np.zeros(len(self._ids), bool)
            self.alerts[number][: len(sent)] = sent

        subjects = sorted(by_subject, key=lambda subject: self._ids[subject])
        ids = np.array([self._ids[subject] for subject in subjects], np.int64)
        step = Step(new_subjects, ids, self._records.rows[ids])
        own = self._own(step.records)
        own["read"] += 1
        own["latest round"][:] = self._rounds
        in_order = [by_subject[subject] for subject in subjects]
        alerts = [alerts[ids] for alerts in self.alerts]
        return Turn(step, in_order, alerts, known.wanted, dict(known.scores), lapped=began)

    def _score(self, turn: Turn) -> None:
        for text in set(map(self._graph.text_of, self._states)):
            turn.texts[text] = [text_of(writing, text) for writing in turn.writings]
        turn.lap("preprocess")
        for name in self._states:
            if self._stopping.is_set():
                raise Interrupted
            self._step_part(name, turn)
        own = self._own(turn.step.records)
        for run in self._graph.runs:
            own[f"score of {run.scorer}"][:] = turn.results[run.scorer]
        self._records.rows[turn.step.active] = turn.step.records

    def _step_part(self, name: str, turn: Turn) -> None:
        part, state = self._graph.parts[name], self._states[name]
        calls = Calls(name, self._services, self._stopping)

        def attempt() -> Any:
            try:
                return self._call(name, turn, calls)
            except TryAgainError:
                state.roll_back(turn.step)
                raise

        with blaming(self._graph, name), calls.running():
            if isinstance(part, SubjectScorer):
                turn.results[name] = attempt()  # Each subject is retried by itself.
            else:
                turn.results[name] = calls.retry(attempt)
            state.commit(turn.step)
        calls.usage["retries"] += calls.retries
        if usage := {what: number for what, number in calls.usage.items() if number}:
            turn.step.usage[name] = usage
        if calls.retries:
            turn.lap("timeouts", name, calls.seconds_lost)
        turn.lap(_stage_of(part), name)

    def _call(self, name: str, turn: Turn, calls: Calls) -> Any:
        part = self._graph.parts[name]
        batch, views = self._batch(name, turn, calls), self._records.state(name, turn.step.records)
        if isinstance(part, Scorer) and part.reads_history:
            asked = self._graph.let_through(name, len(batch), turn.results, turn.alerts)
            return self._call_on_some(asked & turn.wanted.get(name, True), batch, views, calls)
        state = dict(views)
        result = part.step(batch, state)
        keep(state, views)
        return _checked(result, batch) if isinstance(part, Scorer) else result

    def _call_on_some(self, asked: Bools, batch: Batch, views: State, calls: Calls) -> Floats:
        """A scorer that reads histories misses nothing of a round in which it is skipped."""
        name, scorer = calls.part, self._graph.scorer(calls.part)
        last_scores = views.pop(LAST_SCORE)
        if asked.any():
            if not asked.all():
                batch = batch.only(np.flatnonzero(asked))
            batch.last_scores = last_scores[asked]
            if isinstance(scorer, SubjectScorer):
                scores = FanOut(scorer, batch, calls, self._graph).scores()
            else:
                state = {key: view[asked] for key, view in views.items()}
                scores = _checked(scorer.step(batch, state), batch)
                keep(state, views, asked)
            if self._graph.wiring_of(name).only_if and scores.min() < scorer.lowest:
                raise ContractError(
                    f"gave {scores.min():g}, less than the {scorer.lowest:g} of those whom only_if "
                    "skips; set `lowest` on its class"
                )
            last_scores[asked] = scores
        calls.usage["skipped"] += int((~asked).sum())
        return np.where(np.isnan(last_scores), scorer.lowest, last_scores)

    def _batch(self, name: str, turn: Turn, calls: Calls) -> Batch:
        graph, state = self._graph, self._states[name]
        results = {each: turn.results[each] for each in graph.inputs_of(name)}
        for asked_for, supplier in graph.wiring_of(name).stand_ins.items():
            results[asked_for] = results.pop(supplier)
        return Batch(
            writings=turn.writings,
            texts=turn.texts[graph.text_of(name)],
            read=self._own(turn.step.records)["read"].copy(),
            ids=turn.step.active,
            tally=state.tally,
            results=results,
            progress=calls.progress,
            usage=calls.usage,
            text=graph.text_of(name),
            all_histories=self._histories if graph.parts[name].reads_history else None,
            memory_of=state.memory_of,
        )

    def _decide(self, turn: Turn) -> None:
        active = np.zeros(len(self._ids), bool)
        active[turn.step.active] = True
        changed = np.zeros(len(self._ids), bool)
        for number in range(len(self._graph.runs)):
            own_bytes = self._records.rows[:, self._records.bytes_of(run_owner(number))]
            before = own_bytes.copy()
            turn.step.answers.append(self._answer(number, active))
            changed |= (own_bytes != before).any(axis=1)
            turn.lap("predict", run_owner(number))
        turn.step.silent = np.flatnonzero(changed & ~active).astype(np.int64)

    def _answer(self, number: int, active: Bools) -> Answer:
        run, owner, rows = self._graph.runs[number], run_owner(number), self._records.rows
        own = self._own(rows)
        scores = own[f"score of {run.scorer}"].copy()
        thresholds: Floats = np.full(len(scores), np.nan)
        if owner in self._stepped:
            # A scorer that was not stepped has no valid state.
            scorer_state = (
                self._records.state(run.scorer, rows) if run.scorer in self._stepped else {}
            )
            now = Standing(
                round=self._rounds,
                scores=scores.copy(),
                read=_read_only(own["read"]),
                active=_read_only(active),
                probability=self._graph.scorer(run.scorer).probability,
                scorer_state={key: _read_only(view) for key, view in scorer_state.items()},
            )
            views = self._records.state(owner, rows)
            state = dict(views)
            with blaming(self._graph, owner):
                alerts, thresholds = decide(run.policy, now, state)
                keep(state, views)
                self.alerts[number] |= alerts
        return Answer(self.alerts[number], scores, thresholds.astype(np.float32))

    def _own(self, rows: Rows) -> State:
        return self._records.state(_OWN, rows)


def _lay_out(graph: Graph) -> Records:
    """Stored campaigns depend on these names and on their order."""
    scores = {f"score of {run.scorer}": 0.0 for run in graph.runs}
    states: dict[str, dict[str, ArrayLike]] = {_OWN: {"read": 0, "latest round": 0, **scores}}
    for name, part in graph.parts.items():
        with blaming(graph, name):
            states[name] = dict(part.initial_state())
        if isinstance(part, Scorer) and part.reads_history:
            states[name][LAST_SCORE] = np.nan
    for number, run in enumerate(graph.runs):
        with blaming(graph, run_owner(number)):
            states[run_owner(number)] = dict(run.policy.initial_state())
    try:
        return Records(states)
    except (ContractError, ValueError) as error:
        raise InputError(f"the runs' state cannot be laid out: {error}") from error


def _checked(result: Any, batch: Batch) -> Floats:
    scores = checked_scores(result, len(batch))
    if not np.isfinite(scores).all():
        row = int(np.isfinite(scores).argmin())
        raise ContractError(f"gave {scores[row]} for {batch.writings[row].subject}")
    return scores


def _stage_of(part: Part) -> str:
    """What `erisk timings` counts its time as."""
    if isinstance(part, Scorer):
        return "predict"
    return "preprocess" if hooks_of(part).is_cleaning else "features"


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def _stamp(path: Path) -> tuple[int, int] | None:
    """It changes whenever the file is written."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
