"""Giving a campaign other models, or repairing it, from its stored writings."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Table

from erisk_client.cache import Cache, reply_cache
from erisk_client.campaign.rebuild_plan import RebuildPlan
from erisk_client.campaign.restore import runs_of
from erisk_client.campaign.settings import settings_in_force
from erisk_client.data.writing import Writing
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.engine.failure import keeping_traceback
from erisk_client.engine.state import Answer, Known, Rows, Saved, Step
from erisk_client.errors import DamagedError, InputError
from erisk_client.lineup.models import Models, as_models
from erisk_client.lineup.proof import check_proof
from erisk_client.model.arrays import Bools
from erisk_client.model.part import hooks_of
from erisk_client.store import schema
from erisk_client.store.connect import open_reading
from erisk_client.store.disk import beside
from erisk_client.store.read import Reader
from erisk_client.store.schema import NEW, checksums_of
from erisk_client.store.snapshot import Snapshot
from erisk_client.store.write import Writer, open_writing
from erisk_client.terminal import note, progress
from erisk_client.training.fitting import NotingRetries, tell_of_calls


def rebuild(
    db: str | Path,
    models: Models | str | Path,
    *,
    everything: bool = False,
    env_file: str | Path | None = None,
    **settings: Any,
) -> int:
    """Give a stopped campaign other models, or repair it. What was sent, and the alerts, stay.

    Only what has changed or is damaged is computed. All is written in one transaction at the end,
    so a failure or a kill leaves the campaign as it was.

    Args:
        db: The campaign's database.
        models: `Models` or their folder.
        everything: Compute every model again, for every round.
        env_file, settings: As for `run`, such as `allow_code=True` or `patience=600`.

    Returns:
        How many rounds the campaign has had.

    Example:
        rebuild("campaign.db", train(None, "better", lineup="better.toml", reuse="models"))
    """
    with settings_in_force(settings, env_file) as environment:
        return _rebuild(Path(db), as_models(models, environment.allow_code), everything)


def _rebuild(db: Path, models: Models, everything: bool) -> int:
    with open_reading(db):  # Refuse a missing file, which opening it to write would create.
        pass
    checkpoints = Cache(beside(db, ".rebuild"))
    with open_writing(db) as connection, keeping_traceback(beside(db, ".error")):
        store = Writer(connection, db)
        _check_runs(store, models)
        check_proof(models)
        plan = RebuildPlan(store, models, everything)
        _announce(plan, store, models)
        result = _Rebuilt(store, models, plan, checkpoints)
        if plan.stepped:
            result.step_through_rounds()
        with store.transaction():
            result.write(store)
        checkpoints.clear()
        for part, counted in result.usage.items():
            note(f"{part}: {', '.join(f'{count:,} {what}' for what, count in counted.items())}")
        if result.unrepaired:
            number, run = min(result.unrepaired)
            raise DamagedError(
                f"{db}: the rest is rebuilt, but the damaged answer of run {run} in round {number}"
                " is not one that these models give. Rebuild with the models that gave it, or"
                " restore a backup"
            )
        return len(store.round_numbers())


def _check_runs(reader: Reader, models: Models) -> None:
    last = reader.last_round()
    if last is None:
        raise InputError(f"{reader.path}: holds no round yet, so `erisk run` takes any models")
    statuses, runs = reader.statuses(last), len(models.runs)
    # A wrong count of runs shows in round 0, and can still be fixed there.
    dropped_were_sent = any(status != NEW for status in statuses[runs:])
    if runs != len(statuses) and (last > 0 or dropped_were_sent):
        raise InputError(
            f"{models.folder}: has {runs} run{'s' * (runs != 1)}, but the campaign has answered"
            f" with {len(statuses)}; train a line-up with as many"
        )


def _announce(plan: RebuildPlan, reader: Reader, models: Models) -> None:
    for table, keys in plan.damaged.items():
        if keys:
            note(f"Damaged: {schema.describe(table, keys)}")
    note(f"To compute: {', '.join(plan.stepped) or 'nothing'}")
    if kept := [owner for owner in models.owners if owner not in plan.stepped]:
        note(f"Not computed again: {', '.join(kept)}")
    with suppress(DamagedError):  # The rebuild may be here to repair just that.
        campaign = Snapshot(reader.path, reader.connection)
        for old, new in zip(campaign.runs, models.runs, strict=False):
            if old.scorer != new.scorer:
                alerts = reader.round_decisions(reader.round_numbers()[-1], old.number).sum()
                note(
                    f"Run {old.number} changes its scorer from {old.scorer} to {new.scorer}."
                    f" Alerts are final, so it carries over the {alerts:,} that it has raised"
                )
    for name, part in models.parts.items():
        if name in plan.spared and hooks_of(part).remote:
            tell_of_calls(name, sum(map(len, plan.spared[name].values())))
        elif name in plan.stepped and hooks_of(part).remote:
            writers = np.concatenate([active for _, active in reader.activity()])
            tell_of_calls(name, hooks_of(part).expected_calls(np.bincount(writers)))


class _Rebuilt:
    """What a rebuild has computed, which waits in memory for its one transaction."""

    def __init__(self, reader: Reader, models: Models, plan: RebuildPlan, finished: Cache) -> None:
        self._reader = reader
        self._models = models
        self._plan = plan
        services = Services(finished, reply_cache(), NotingRetries())
        self._engine = Engine(models, services, plan.stepped)
        self._engine.restore(Saved(stored_round=reader.round_writings))
        blank = np.frombuffer(self._engine.blank, np.uint8)
        self._records: Rows = np.tile(blank, (len(reader.subject_ids()), 1))
        self._rows: dict[Table, list[tuple[Any, ...]]] = defaultdict(list)
        self._memories: dict[tuple[int, str], bytes] = {}
        self._added_answers: dict[int, Answer] = {}
        self.usage: dict[str, Counter[str]] = defaultdict(Counter)
        self.unrepaired = set(plan.damaged_answers)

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
            spared = self._plan.spared.items()
            wanted = {name: np.isin(active, whom.get(number, [])) for name, whom in spared}
            step = self._engine.step(writings, Known(scores, alerts, wanted))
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
            # Scores that rest on a spared scorer's past are not what it would have given.
            if self._plan.spared.keys().isdisjoint(self._models.needs(scorer)):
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
                self.unrepaired.remove((number, run))
        else:
            return self._reader.round_decisions(number, run)
        return computed.decisions

    def _write_records(self, writer: Writer) -> None:
        """Put the entries that are kept among the computed ones, and store the rows that differ."""
        plan, changed = self._plan, []
        damaged = {subject for subject, _ in plan.damaged[schema.state]}
        for subject, record in enumerate(self._records):
            old = None
            if plan.kept_fields and subject not in damaged:
                ((_, old),) = self._reader.rows(schema.state, range(subject, subject + 1))
                old_bytes = np.frombuffer(old, np.uint8)
                for before, after in plan.kept_fields:
                    record[after.span] = old_bytes[before.span]
            if record.tobytes() != old:
                changed.append((subject, record.data))
        writer.put(schema.state, changed)
