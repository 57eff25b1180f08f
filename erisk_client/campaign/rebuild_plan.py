"""What a rebuild must compute, and what it leaves alone. An owner is a feature, scorer or run."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from erisk_client.campaign.format_1 import state_format_of_1
from erisk_client.engine.engine import Engine
from erisk_client.engine.graph import run_owner
from erisk_client.engine.state import Field
from erisk_client.lineup.changes import unchanged
from erisk_client.lineup.models import Models
from erisk_client.model.part import hooks_of
from erisk_client.model.policy import scores_kept
from erisk_client.store import schema
from erisk_client.store.read import Reader
from erisk_client.store.schema import describe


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
    spared: dict[str, dict[int, list[int]]]
    """For each scorer that need not be asked about the whole past: whom to ask, by round."""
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
    layout, owners = Engine(models, only=()).layout, models.owners
    runs = {run_owner(number): run for number, run in enumerate(models.runs)}
    old = reader.state_format() or state_format_of_1(reader, models)
    derived = (schema.state, schema.counts, schema.memories, schema.scores, schema.answers)
    damaged = {table: reader.damaged(table) for table in derived}
    damaged_answers = {(n, int(run)) for n, run in damaged[schema.answers] if run.isdigit()}
    added_runs = range(len(reader.statuses(0)), len(runs))

    same = set() if everything else unchanged(old.parts, models.fingerprints)
    same -= {part for _, part in damaged[schema.counts] | damaged[schema.memories]}
    kept = {owner for owner in same if _entries(old.layout, owner) == _entries(layout, owner)}
    replaced = set(owners) - kept
    kept_fields = _kept_fields(old.layout, layout, replaced)
    kept_keys = {field.key for field, _ in kept_fields if field.owner == ""}

    def must_be_computed(owner: str) -> bool:
        if damaged[schema.state] and (owner in runs or _entries(layout, owner)):
            return True
        if owner not in runs:
            return owner in replaced or any(owner == name for _, name in damaged[schema.scores])
        if owner in map(run_owner, [*added_runs, *(run for _, run in damaged_answers)]):
            return True
        # A new policy that remembers nothing needs only its scorer's last scores.
        has_new_state = owner in replaced and bool(_entries(layout, owner))
        return has_new_state or f"score of {runs[owner].scorer}" not in kept_keys

    wanted = set(filter(must_be_computed, owners))
    needed = set(models.needs(*(runs[each].scorer if each in runs else each for each in wanted)))
    stored = (reader.fully_scored() & needed) - wanted
    unread = {run.scorer for run in runs.values()} - needed
    stepped = models.to_redo(wanted, stored | unread)
    known = stored - set(stepped)

    spared = {}
    if not (everything or added_runs or any(damaged.values())):
        for name in set(models.scorers) & set(stepped):
            if last := _scores_needed(models, name, known):
                spared[name] = _last_asked(reader, models, name, last)
    return RebuildPlan(
        owners=owners,
        replaced=replaced,
        stepped=stepped,
        dropped=(old.parts.keys() | reader.stored_parts()) - set(owners),
        known=known,
        unread=unread,
        spared=spared,
        kept_fields=kept_fields,
        added_runs=added_runs,
        damaged_records={subject for subject, _ in damaged[schema.state]},
        damaged_answers=damaged_answers,
        damage=[describe(table, keys) for table, keys in damaged.items() if keys],
    )


def _scores_needed(models: Models, name: str, known: set[str]) -> int | None:
    """On how many of a subject's latest scores from this scorer later answers depend; or None."""
    gate = models.wiring_of(name).only_if
    if not models.parts[name].reads_history or (gate and gate.scorer and gate.scorer not in known):
        return None
    for other, part in models.parts.items():
        if name in models.needs(other):
            looks_back = other != name and part.reads_history  # It keeps its last score.
            if hooks_of(part).remembers or looks_back:
                return None
    counts = [scores_kept(models.runs[number].policy) for number in models.runs_on(name)]
    return None if None in counts else max(filter(None, counts))


def _last_asked(reader: Reader, models: Models, name: str, last: int) -> dict[int, list[int]]:
    """By round, the subjects for whom it is one of the `last` in which the scorer is asked."""
    gate, subjects = models.wiring_of(name).only_if, len(reader.subject_ids())
    latest: list[deque[int]] = [deque(maxlen=last) for _ in range(subjects)]
    alerts = np.zeros((len(models.runs), subjects), bool)
    for number, active in reader.activity():
        scores = {}
        if gate and gate.scorer:
            scores[gate.scorer] = reader.round_scores(number, gate.scorer)
        asked = models.let_through(name, len(active), scores, list(alerts[:, active]))
        for subject in active[asked].tolist():
            latest[subject].append(number)
        for run in models.runs_on(name) if gate else ():
            sent = reader.round_decisions(number, run)
            alerts[run, : len(sent)] = sent
    by_round: dict[int, list[int]] = {}
    for subject, rounds in enumerate(latest):
        for number in rounds:
            by_round.setdefault(number, []).append(subject)
    return by_round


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
