"""Fans a round out to the runs. Live campaigns, replays, rebuilds and tuning all step this."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController

from erisk_client.data.text import text_of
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
from erisk_client.engine.state import Answer, Field, Known, Records, Rows, Saved, Step, Timing, keep
from erisk_client.errors import ContractError, InputError, PartError
from erisk_client.model.arrays import Bools, Floats, Ints
from erisk_client.model.history import Histories, one_each
from erisk_client.model.inputs import Batch
from erisk_client.model.memory import Memories
from erisk_client.model.part import (
    Part,
    State,
    hooks_of,
)
from erisk_client.model.policy import Standing
from erisk_client.model.scorer import Scorer, SubjectScorer
from erisk_client.model.tally import Tally


class Stopwatch:
    def __init__(self) -> None:
        self.timings: list[Timing] = []
        self._lapped = perf_counter()

    def lap(self, stage: str, part: str = "") -> None:
        """Charge all the time since the last lap to this stage."""
        self.set_apart(stage, part, perf_counter() - self._lapped)

    def set_apart(self, stage: str, part: str, seconds: float) -> None:
        """Charge some of the lap that is running to another stage."""
        self.timings.append(Timing(stage, part, seconds))
        self._lapped += seconds


LAST_SCORE = "last score"
"""What the engine adds to the state of a scorer that reads histories."""


@dataclass
class Turn:
    """A round while it is being stepped. Everything has a row for each subject who wrote."""

    writings: list[Writing]
    ids: Ints
    rows: Rows
    """A copy of these subjects' records, which is put back once every part has been stepped."""
    read: Ints
    alerts: list[Bools]
    """Each run's decisions before this round."""
    results: dict[str, Any] = field(default_factory=dict)
    texts: dict[bool, list[str]] = field(default_factory=dict)
    """With and without context."""
    usage: dict[str, dict[str, int]] = field(default_factory=dict)


class Scoring:
    """It holds what the parts keep outside the records: term counts, memories and histories."""

    def __init__(
        self, graph: Graph, names: list[str], records: Records, services: Services, stopping: Event
    ) -> None:
        self._graph = graph
        self._parts = {name: graph.parts[name] for name in names}
        self._records = records
        self._services = services
        self._stopping = stopping
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._memories = Memories()
        self._histories = Histories()
        for name in self._parts:
            self._check_ready(name)

    def restore(self, saved: Saved) -> None:
        for name, added in saved.counts:
            self._tallies[name].restore(added)
        self._memories = Memories(saved.memories)
        self._histories = Histories(saved.earlier)

    def step(self, turn: Turn, watch: Stopwatch) -> None:
        """Fills in the turn's results and usage, and changes its rows."""
        if any(part.reads_history for part in self._parts.values()):
            self._histories.add(turn.writings)
        for context in {self._graph.context_of(name) for name in self._parts}:
            turn.texts[context] = [
                text_of(writing, "context" if context else "own") for writing in turn.writings
            ]
        watch.lap("preprocess")
        for name, part in self._parts.items():
            if self._stopping.is_set():
                raise Interrupted
            calls = Calls(name, self._services, self._stopping)
            attempt = partial(self._attempt, name, turn, calls)
            with blaming(self._graph, name), calls.telling_of_retries():
                if isinstance(part, SubjectScorer):
                    turn.results[name] = attempt()  # Each subject is retried by itself.
                else:
                    turn.results[name] = calls.patiently(attempt, self._stopping)
            calls.usage["retries"] += calls.retries
            if usage := {what: number for what, number in calls.usage.items() if number}:
                turn.usage[name] = usage
            if calls.retries:
                watch.set_apart("timeouts", name, calls.seconds_lost)
            watch.lap(_stage_of(part), name)

    def scores_in(self, turn: Turn) -> dict[str, Any]:
        scorers = [name for name, part in self._parts.items() if isinstance(part, Scorer)]
        return {name: turn.results.get(name, np.empty(0)) for name in scorers}

    def take_counts(self) -> dict[str, bytes]:
        added = {name: tally.take_added() for name, tally in self._tallies.items()}
        return {name: counts for name, counts in added.items() if counts}

    def take_memories(self) -> list[tuple[str, int, bytes]]:
        return self._memories.take_changed()

    def _check_ready(self, name: str) -> None:
        calls = Calls(name, self._services, self._stopping)
        try:
            with blaming(self._graph, name), calls.telling_of_retries():
                calls.patiently(hooks_of(self._parts[name]).check_ready, self._stopping)
        except PartError as error:
            # A setting that is missing is the user's slip, and has no traceback worth keeping.
            if isinstance(error.__cause__, InputError) and is_ours(error.__cause__):
                raise InputError(f"{name}: {error.__cause__}") from None
            raise

    def _attempt(self, name: str, turn: Turn, calls: Calls) -> Any:
        part = self._parts[name]
        if calls.retries:  # The attempt that failed may have changed the state.
            own_bytes = self._records.bytes_of(name)
            turn.rows[:, own_bytes] = self._records.rows[turn.ids, own_bytes]
        batch, views = self._batch(name, turn, calls), self._records.state(name, turn.rows)
        if isinstance(part, Scorer) and part.reads_history:
            return self._step_some(name, self._let_through(name, turn), batch, views, calls)
        state = dict(views)
        result = part.step(batch, state)
        keep(state, views)
        self._keep_memories(name, batch)
        return _checked(result, batch) if isinstance(part, Scorer) else result

    def _step_some(
        self, name: str, asked: Bools, batch: Batch, views: State, calls: Calls
    ) -> Floats:
        """A scorer that reads histories misses nothing of a round in which it is skipped."""
        scorer = self._graph.scorer(name)
        last_scores = views.pop(LAST_SCORE)
        if asked.any():
            if not asked.all():
                batch = batch.only(np.flatnonzero(asked))
            batch.last_scores = last_scores[asked]
            if isinstance(scorer, SubjectScorer):
                fingerprint = self._graph.fingerprints.get(name, "")
                others = self._graph.scorers_read_by(name)
                scores = FanOut(scorer, batch, calls, fingerprint, others).scores()
            else:
                state = {key: view[asked] for key, view in views.items()}
                scores = _checked(scorer.step(batch, state), batch)
                keep(state, views, asked)
            if self._graph.wiring_of(name).only_if and scores.min() < scorer.lowest:
                raise ContractError(
                    f"gave {scores.min():g}, less than the {scorer.lowest:g} of those whom only_if "
                    "skips; set `lowest` on its class"
                )
            self._keep_memories(name, batch)
            last_scores[asked] = scores
        calls.usage["skipped"] += int((~asked).sum())
        return np.where(np.isnan(last_scores), scorer.lowest, last_scores)

    def _let_through(self, name: str, turn: Turn) -> Bools:
        """Whom a scorer's `only_if` has it asked about."""
        asked = np.ones(len(turn.ids), bool)
        gate = self._graph.wiring_of(name).only_if
        if gate is None:
            return asked
        if gate.scorer:
            asked &= turn.results[gate.scorer] > gate.above
        runs = self._graph.runs_on(name)
        if gate.skip_alerted and runs:
            asked &= ~np.all([turn.alerts[number] for number in runs], axis=0)
        return asked

    def _batch(self, name: str, turn: Turn, calls: Calls) -> Batch:
        graph = self._graph
        results = {each: turn.results[each] for each in graph.inputs_of(name)}
        for asked_for, supplier in graph.wiring_of(name).stand_ins.items():
            results[asked_for] = results.pop(supplier)
        return Batch(
            writings=turn.writings,
            texts=turn.texts[graph.context_of(name)],
            read=turn.read,
            ids=turn.ids,
            tally=self._tallies[name],
            results=results,
            progress=calls.progress,
            usage=calls.usage,
            context=graph.context_of(name),
            all_histories=self._histories if graph.parts[name].reads_history else None,
            memory_of=partial(self._memories.get, name),
        )

    def _keep_memories(self, name: str, batch: Batch) -> None:
        if batch.used_memory:
            for subject, memory in zip(batch.ids.tolist(), batch.memory, strict=True):
                self._memories.put(name, subject, memory)


def _checked(result: Any, batch: Batch) -> Floats:
    try:
        scores = np.array(result, np.float64)
    except (TypeError, ValueError) as error:
        raise ContractError("gave scores that are not numbers") from error
    if scores.shape != (len(batch),):
        raise ContractError(f"gave scores of shape {scores.shape} for {len(batch)} texts")
    finite = np.isfinite(scores)
    if not finite.all():
        first = int(finite.argmin())
        raise ContractError(f"gave {scores[first]} for {batch.writings[first].subject}")
    return scores


_OWN = ""  # The owner of the engine's own state: no part can have this name.


class Engine:
    """After an error its state is half-updated: make a new one, and restore that.

    With `only`, it steps just those parts and runs, and is told the other scores by `Known`.
    """

    def __init__(
        self, graph: Graph, services: Services | None = None, only: Collection[str] | None = None
    ) -> None:
        self._graph = graph
        self._only = only
        self._records = _lay_out(graph)
        self._stopping = Event()
        parts = [name for name in graph.parts if self._steps(name)]
        self._scoring = Scoring(graph, parts, self._records, services or Services(), self._stopping)
        self._ids: dict[str, int] = {}
        self._rounds = 0
        self._blas = ThreadpoolController().select(user_api="blas")
        self.alerts: list[Bools] = [np.zeros(0, bool) for _ in graph.runs]

    @property
    def subjects(self) -> list[str]:
        """Names by id."""
        return list(self._ids)

    @property
    def layout(self) -> list[Field]:
        """How a subject's record is laid out."""
        return self._records.layout

    @property
    def blank(self) -> bytes:
        """The record of a subject who has not yet written."""
        return self._records.blank.tobytes()

    def restore(self, saved: Saved) -> None:
        self._ids = {subject: i for i, subject in enumerate(saved.subjects)}
        self._records.load(saved.records, len(self._ids))
        self._scoring.restore(saved)
        self.alerts = list(saved.alerts) or self.alerts
        latest = self._own(self._records.rows)["latest round"]
        self._rounds = max(saved.rounds, int(latest.max(initial=0)))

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
        watch = Stopwatch()
        self._rounds += 1
        new_subjects, turn = self._admit(writings, known or Known({}))
        # BLAS splits its sums by thread, so its bits would depend on the cores at hand.
        with self._blas.limit(limits=1):
            if turn.writings:
                self._scoring.step(turn, watch)
                self._keep_scores(turn)
            watch.lap("store")
            answers, silent = self._decide(turn.ids, watch)
        step = Step(
            new_subjects=new_subjects,
            active=turn.ids.astype(np.int64),
            records=self._changed_records(turn, silent),
            counts=self._scoring.take_counts(),
            answers=answers,
            timings=watch.timings,
            silent=silent,
            memories=self._scoring.take_memories(),
            scores=self._scoring.scores_in(turn),
            usage=turn.usage,
        )
        watch.lap("store")
        return step

    def _steps(self, owner: str) -> bool:
        return self._only is None or owner in self._only

    def _admit(self, writings: Sequence[Writing], known: Known) -> tuple[list[str], Turn]:
        """Put the round in an order of our own, so that the server's order cannot change a bit."""
        by_subject = one_each(writings)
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
        rows = self._records.rows[ids]
        own = self._own(rows)
        own["read"] += 1
        own["latest round"][:] = self._rounds
        turn = Turn(
            writings=[by_subject[subject] for subject in subjects],
            ids=ids,
            rows=rows,
            read=own["read"].copy(),
            alerts=[alerts[ids] for alerts in self.alerts],
            results=dict(known.scores),
        )
        return new_subjects, turn

    def _keep_scores(self, turn: Turn) -> None:
        own = self._own(turn.rows)
        for run in self._graph.runs:
            own[f"score of {run.scorer}"][:] = turn.results[run.scorer]
        self._records.rows[turn.ids] = turn.rows

    def _decide(self, ids: Ints, watch: Stopwatch) -> tuple[list[Answer], NDArray[np.int64]]:
        """Every run's answer, and those who did not write but whose state a policy changed."""
        active = np.zeros(len(self._ids), bool)
        active[ids] = True
        changed = np.zeros(len(self._ids), bool)
        answers = []
        for number in range(len(self._graph.runs)):
            own_bytes = self._records.rows[:, self._records.bytes_of(run_owner(number))]
            before = own_bytes.copy()
            answers.append(self._answer(number, active))
            changed |= (own_bytes != before).any(axis=1)
            watch.lap("predict", run_owner(number))
        return answers, np.flatnonzero(changed & ~active).astype(np.int64)

    def _answer(self, number: int, active: Bools) -> Answer:
        run, owner, rows = self._graph.runs[number], run_owner(number), self._records.rows
        own = self._own(rows)
        scores = own[f"score of {run.scorer}"].copy()
        thresholds: Floats = np.full(len(scores), np.nan)
        if self._steps(owner):
            # That of a scorer which is not stepped would be blank, and must not be believed.
            scorer_state = self._records.state(run.scorer, rows) if self._steps(run.scorer) else {}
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
                alerts, thresholds = run.policy.decide(now, state)
                keep(state, views)
                self.alerts[number] |= alerts
        return Answer(self.alerts[number], scores, thresholds.astype(np.float32))

    def _changed_records(self, turn: Turn, silent: Ints) -> Rows:
        if len(silent):
            return self._records.rows.take(np.concatenate([turn.ids, silent]), axis=0)
        # Records can be large, so the round's own copy is filled again. "clip" spares a buffer.
        np.take(self._records.rows, turn.ids, axis=0, out=turn.rows, mode="clip")
        return turn.rows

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


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def _stage_of(part: Part) -> str:
    """What `erisk timings` counts its time as."""
    if isinstance(part, Scorer):
        return "predict"
    return "preprocess" if hooks_of(part).is_cleaning else "features"
