"""Giving a campaign other models, or repairing it, from its stored writings."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Table

from erisk_client.cache import Cache, reply_cache
from erisk_client.campaign.restore import bytes_of, fits_format_1, runs_of
from erisk_client.campaign.tracebacks import keeping_traceback
from erisk_client.data.writing import Writing
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.engine.graph import run_owner
from erisk_client.engine.state import Answer, Field, Known, Rows, Step
from erisk_client.errors import EriskError, InputError
from erisk_client.lineup.models import Models, as_models
from erisk_client.model.arrays import Bools
from erisk_client.retry import Retries, current_retries
from erisk_client.store import schema
from erisk_client.store.checksums import checksums_of, describe
from erisk_client.store.connect import open_reading
from erisk_client.store.disk import DamagedError, beside
from erisk_client.store.read import Reader, StateFormat
from erisk_client.store.schema import NEW
from erisk_client.store.snapshot import Snapshot
from erisk_client.store.write import Writer, open_writing
from erisk_client.terminal import note, progress
from erisk_client.training.folds import NotingRetries


@dataclass(frozen=True)
class RebuildPlan:
    owners: list[str]
    """All that the new models have."""
    replaced: set[str]
    """The owners whose stored state gives way to the computed one."""
    stepped: list[str]
    """The owners to take through the rounds: the replaced ones, and what they or a repair need."""
    dropped: set[str]
    """The owners that only the old models had."""
    known: set[str]
    """The scorers whose stored scores the stepped owners read."""
    unread: set[str]
    """The runs' scorers that nothing stepped reads."""
    kept_fields: list[tuple[Field, Field]]
    """For each entry of a record that is kept, its old place and its new one."""
    added_runs: range
    damaged_records: set[int]
    damaged_answers: set[tuple[int, int]]
    damage: list[str]
    """For people."""

    def in_words(self) -> list[str]:
        lines = [f"Damaged: {each}" for each in self.damage]
        lines.append(f"To compute: {', '.join(self.stepped) or 'nothing'}")
        if kept := [owner for owner in self.owners if owner not in self.stepped]:
            lines.append(f"Not computed again: {', '.join(kept)}")
        return lines


def plan_rebuild(reader: Reader, models: Models, everything: bool) -> RebuildPlan:
    layout = Engine(models, only=()).layout
    runs = {run_owner(number): run for number, run in enumerate(models.runs)}
    owners = [*models.parts, *runs]
    old = reader.state_format() or _of_format_1(reader, models)
    derived = (schema.state, schema.counts, schema.memories, schema.scores, schema.answers)
    damaged = {table: reader.damaged(table) for table in derived}

    replaced = {part for _, part in damaged[schema.counts] | damaged[schema.memories]}
    for owner in owners:
        same_model = old.parts.get(owner) == models.fingerprints[owner]
        if everything or not same_model or _entries(old.layout, owner) != _entries(layout, owner):
            replaced.add(owner)
    kept_fields = _kept_fields(old.layout, layout, replaced)

    # A policy that remembers nothing has nothing to compute, if its scorer's last scores are kept.
    wanted = replaced - runs.keys()
    kept_keys = {field.key for field, _ in kept_fields if field.owner == ""}
    for owner, run in runs.items():
        has_new_state = owner in replaced and _entries(layout, owner)
        if has_new_state or f"score of {run.scorer}" not in kept_keys:
            wanted.add(owner)
    added_runs = range(len(reader.statuses(0)), len(runs))
    damaged_answers = {
        (number, int(run)) for number, run in damaged[schema.answers] if run.isdigit()
    }
    wanted.update(map(run_owner, added_runs))
    wanted.update(run_owner(run) for _, run in damaged_answers)
    wanted.update(scorer for _, scorer in damaged[schema.scores])
    if damaged[schema.state]:
        wanted.update(field.owner for field in layout)
        wanted.update(runs)
    wanted &= set(owners)

    scorers = [run.scorer for owner, run in runs.items() if owner in wanted]
    needed = set(models.needs(*scorers, *(wanted - runs.keys())))
    stored = (reader.fully_scored() & needed) - wanted
    unread = {run.scorer for run in runs.values()} - needed
    stepped = models.to_redo(wanted, stored | unread)
    return RebuildPlan(
        owners=owners,
        replaced=replaced,
        stepped=stepped,
        dropped=(old.parts.keys() | reader.stored_parts()) - set(owners),
        known=stored - set(stepped),
        unread=unread,
        kept_fields=kept_fields,
        added_runs=added_runs,
        damaged_records={subject for subject, _ in damaged[schema.state]},
        damaged_answers=damaged_answers,
        damage=[describe(table, keys) for table, keys in damaged.items() if keys],
    )


def _of_format_1(reader: Reader, models: Models) -> StateFormat:
    """Format 1 recorded neither layout nor parts. The old model folder tells, if it is there."""
    nothing_to_keep = StateFormat([], {})
    fingerprint, folder = reader.stored_models()
    try:
        if models.fingerprint != fingerprint:
            models = Models.load(folder, allow_code=models.lineup.code.allowed)
        engine = Engine(models, only=())
        if models.fingerprint != fingerprint or not fits_format_1(engine, reader, models):
            return nothing_to_keep
    except EriskError:
        return nothing_to_keep
    return StateFormat(engine.layout, dict(models.fingerprints))


def _entries(layout: list[Field], owner: str) -> list[tuple[str, str, tuple[int, ...]]]:
    """An owner's state, wherever in the record it lies."""
    return [(field.key, field.dtype, field.shape) for field in layout if field.owner == owner]


def _kept_fields(
    old: list[Field], new: list[Field], replaced: set[str]
) -> list[tuple[Field, Field]]:
    old_fields = {(field.owner, field.key, field.dtype, field.shape): field for field in old}
    kept = []
    for field in new:
        # The engine keeps each run's latest score among its own entries.
        source = field.owner or field.key.removeprefix("score of ")
        before = old_fields.get((field.owner, field.key, field.dtype, field.shape))
        if before and source not in replaced:
            kept.append((before, field))
    return kept


def rebuild(
    db: str | Path,
    models: Models | str | Path,
    *,
    everything: bool = False,
    allow_code: bool = False,
    retries: Retries | None = None,
) -> int:
    """Give the campaign the state that `models` would have by now. Returns how many rounds.

    Only what has changed or is damaged is computed, unless `everything` is asked for. Stored
    answers stay, and with them the alerts. All is written in one transaction at the end, so a
    failure or a kill leaves the campaign as it was.
    """
    db, models = Path(db), as_models(models, allow_code)
    with open_reading(db):  # Refuse a missing file, which opening it to write would create.
        pass
    checkpoints, replies = Cache(beside(db, ".rebuild")), reply_cache()
    with open_writing(db) as connection, keeping_traceback(db):
        reader, writer = Reader(connection, db), Writer(connection, db)
        _check_runs(reader, models)
        plan = plan_rebuild(reader, models, everything)
        for line in [*plan.in_words(), *_changes_of_scorer(reader, models)]:
            note(line)
        engine = Engine(
            models,
            Services(checkpoints, replies, NotingRetries(), retries or current_retries()),
            plan.stepped,
        )
        result = _Rebuilt(reader, models, plan, engine)
        if plan.stepped:
            result.step_through_rounds()
        with writer.transaction():
            result.write(writer)
        checkpoints.clear()
        for part, counted in result.usage.items():
            note(f"{part}: {', '.join(f'{count:,} {what}' for what, count in counted.items())}")
        if result.unmended:
            number, run = min(result.unmended)
            raise DamagedError(
                f"{db}: the rest is rebuilt, but the damaged answer of run {run} in round {number}"
                " is not one that these models give. Rebuild with the models that gave it, or"
                " restore a backup"
            )
        return len(reader.round_numbers())


def _check_runs(reader: Reader, models: Models) -> None:
    last = reader.last_round()
    if last is None:
        raise InputError(f"{reader.path}: holds no round yet, so `erisk run` takes any models")
    statuses, runs = reader.statuses(last), len(models.runs)
    # A wrong count of runs shows in round 0, and can still be mended there.
    dropped_were_sent = any(status != NEW for status in statuses[runs:])
    if runs != len(statuses) and (last > 0 or dropped_were_sent):
        raise InputError(
            f"{models.folder}: has {runs} run{'s' * (runs != 1)}, but the campaign has answered"
            f" with {len(statuses)}; train a line-up with as many"
        )


def _changes_of_scorer(reader: Reader, models: Models) -> list[str]:
    lines = []
    with suppress(DamagedError):  # The rebuild may be here to mend just that.
        campaign = Snapshot(reader.path, reader.connection)
        for old, new in zip(campaign.runs, models.runs, strict=False):
            if old.scorer != new.scorer:
                alerts = reader.round_decisions(reader.round_numbers()[-1], old.number).sum()
                lines.append(
                    f"Run {old.number} changes its scorer from {old.scorer} to {new.scorer}."
                    f" Alerts are final, so it carries over the {alerts:,} that it has raised"
                )
    return lines


class _Rebuilt:
    """What a rebuild has computed, which waits in memory for its one transaction."""

    def __init__(self, reader: Reader, models: Models, plan: RebuildPlan, engine: Engine) -> None:
        self._reader = reader
        self._models = models
        self._plan = plan
        self._engine = engine
        blank = np.frombuffer(engine.blank, np.uint8)
        self._records: Rows = np.tile(blank, (len(reader.subject_ids()), 1))
        self._rows: dict[Table, list[tuple[Any, ...]]] = defaultdict(list)
        self._memories: dict[tuple[int, str], bytes] = {}
        self._added_answers: dict[int, Answer] = {}
        self.usage: dict[str, Counter[str]] = defaultdict(Counter)
        self.unmended = set(plan.damaged_answers)

    def step_through_rounds(self) -> None:
        reader, names = self._reader, self._reader.subject_names()
        reads_text = any(owner in self._models.parts for owner in self._plan.stepped)
        alerts: list[Bools] = []
        for number, active in progress(list(reader.activity()), "Rebuilding"):
            if reads_text:
                writings = reader.round_writings(number)
            else:
                writings = [Writing(names[subject]) for subject in active]
            scores = {scorer: np.zeros(len(active)) for scorer in self._plan.unread}
            scores |= {scorer: reader.round_scores(number, scorer) for scorer in self._plan.known}
            step = self._engine.step(writings, Known(scores, alerts))
            self._keep(number, step)
            alerts = [self._sent(number, run, answer) for run, answer in enumerate(step.answers)]

    def write(self, writer: Writer) -> None:
        plan, models = self._plan, self._models
        self._write_records(writer)
        for part in plan.replaced | plan.dropped:
            writer.drop(schema.counts, part)
            writer.drop(schema.memories, part)
        for part in {*plan.stepped, *plan.dropped}:
            writer.drop(schema.scores, part)
        for table, rows in self._rows.items():
            writer.put(table, rows)
        writer.put(schema.memories, [(*key, memory) for key, memory in self._memories.items()])
        writer.replace_models(models.fingerprint, str(models.folder.resolve()), runs_of(models))
        writer.put_state_format(self._engine.layout, models.fingerprints)
        writer.add_answers(0, self._added_answers, NEW)

    def _keep(self, number: int, step: Step) -> None:
        replaced = self._plan.replaced
        self._records[step.changed] = step.records
        for feature, added in step.counts.items():
            if feature in replaced:
                self._rows[schema.counts].append((number, feature, added))
        for scorer, subject, memory in step.memories:
            if scorer in replaced:
                self._memories[subject, scorer] = memory
        for scorer, scores in step.scores.items():
            packed = schema.pack_array(scores, schema.SCORES)
            self._rows[schema.scores].append((number, scorer, packed))
        for part, counted in step.usage.items():
            self.usage[part].update(counted)

    def _sent(self, number: int, run: int, computed: Answer) -> Bools:
        """The decisions that a run gave in a round. They, not the new models', are its alerts."""
        if run in self._plan.added_runs:
            self._added_answers[run] = computed
        elif (number, run) in self._plan.damaged_answers:
            row = (number, run, *schema.pack_answer(computed))
            # Only the very bytes that were stored may take their place.
            ((key, checksum),) = checksums_of(schema.answers, [row]).items()
            if checksum == self._reader.checksum(schema.answers, key):
                self._rows[schema.answers].append(row)
                self.unmended.remove((number, run))
        else:
            return self._reader.round_decisions(number, run)
        return computed.decisions

    def _write_records(self, writer: Writer) -> None:
        """Put the entries that are kept among the computed ones, and store the rows that differ."""
        plan, changed = self._plan, []
        for subject, record in enumerate(self._records):
            old = None
            if plan.kept_fields and subject not in plan.damaged_records:
                ((_, old),) = self._reader.rows(schema.state, range(subject, subject + 1))
                old_bytes = np.frombuffer(old, np.uint8)
                for before, after in plan.kept_fields:
                    record[bytes_of(after)] = old_bytes[bytes_of(before)]
            if record.tobytes() != old:
                changed.append((subject, record.data))
        writer.put(schema.state, changed)
