"""What a rebuild must compute, and what it leaves alone. An owner is a feature, scorer or run."""

from collections import deque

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


class RebuildPlan:
    def __init__(self, reader: Reader, models: Models, everything: bool) -> None:
        self._layout = Engine(models, only=()).layout
        self._runs = {run_owner(number): run for number, run in enumerate(models.runs)}
        self.added_runs = range(len(reader.statuses(0)), len(models.runs))

        derived = (schema.state, schema.counts, schema.memories, schema.scores, schema.answers)
        damaged = self.damaged = {table: reader.damaged(table) for table in derived}
        self.damaged_answers = {(n, int(r)) for n, r in damaged[schema.answers] if r.isdigit()}

        old = reader.state_format() or state_format_of_1(reader, models)
        same = set() if everything else unchanged(old.parts, models.fingerprints)
        same -= {part for _, part in damaged[schema.counts] | damaged[schema.memories]}
        kept = {each for each in same if _entries(old.layout, each) == _entries(self._layout, each)}
        self.replaced = set(models.owners) - kept
        """The owners whose stored state gives way to the computed one."""
        self.dropped = (old.parts.keys() | reader.stored_parts()) - set(models.owners)
        self.kept_fields = _kept_fields(old.layout, self._layout, self.replaced)

        wanted = set(filter(self._must_be_computed, models.owners))
        roots = [self._runs[each].scorer if each in self._runs else each for each in wanted]
        needed = set(models.needs(*roots))
        stored = (reader.fully_scored() & needed) - wanted
        self.unread = {run.scorer for run in models.runs} - needed
        """The runs' scorers that nothing stepped reads."""
        self.stepped = models.to_redo(wanted, stored | self.unread)
        """The owners to take through the rounds: the replaced ones, and what they need."""
        self.known = stored - set(self.stepped)
        """The scorers whose stored scores the stepped owners read."""

        self.spared: dict[str, dict[int, list[int]]] = {}
        """For each scorer that need not be asked about the whole past: whom to ask, by round."""
        if not (everything or self.added_runs or any(damaged.values())):
            for name in set(models.scorers) & set(self.stepped):
                if last := _scores_needed(models, name, self.known):
                    self.spared[name] = _last_asked(reader, models, name, last)

    def _must_be_computed(self, owner: str) -> bool:
        has_state = bool(_entries(self._layout, owner))
        if self.damaged[schema.state] and (owner in self._runs or has_state):
            return True
        if owner not in self._runs:
            return owner in self.replaced or owner in (n for _, n in self.damaged[schema.scores])
        if owner in map(run_owner, [*self.added_runs, *(run for _, run in self.damaged_answers)]):
            return True
        # A new policy that remembers nothing needs only its scorer's last scores.
        kept_keys = {field.key for field, _ in self.kept_fields if field.owner == ""}
        has_scores = f"score of {self._runs[owner].scorer}" in kept_keys
        return (owner in self.replaced and has_state) or not has_scores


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
    """For each entry of a record that is kept, its old place and its new one."""
    old_fields = {(field.owner, field.key, field.dtype, field.shape): field for field in old}
    kept = []
    for field in new:
        # The engine keeps each run's latest score among its own entries.
        source = field.owner or field.key.removeprefix("score of ")
        before = old_fields.get((field.owner, field.key, field.dtype, field.shape))
        if before and source not in replaced:
            kept.append((before, field))
    return kept
