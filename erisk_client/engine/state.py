"""What is remembered of each subject, and how it travels to the store and back."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from erisk_client.errors import ContractError
from erisk_client.model.arrays import Bools
from erisk_client.model.history import StoredRound
from erisk_client.model.part import Memory, State, pack
from erisk_client.model.tally import Tally

Rows = NDArray[np.uint8]

MAX_RECORD = 1 << 20
_EMPTY = b"{}"


class Field(NamedTuple):
    """One entry of one owner's state, and the bytes of a record that hold it."""

    owner: str
    """A part's name, "run N" for a run's policy, or "" for the engine."""
    key: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    size: int

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)


class Records:
    """The layout follows from the owners' initial states, in order."""

    def __init__(self, initial: Mapping[str, Mapping[str, ArrayLike]]) -> None:
        self._keys = {owner: list(state) for owner, state in initial.items()}
        values = {
            (owner, key): _as_numbers(owner, key, value)
            for owner, state in initial.items()
            for key, value in state.items()
        }
        columns = [(_column(*place), value.dtype, value.shape) for place, value in values.items()]
        self._dtype = np.dtype(columns, align=True)
        if self._dtype.itemsize > MAX_RECORD:
            raise ContractError(f"a subject's state is over the limit of {MAX_RECORD:,} bytes")
        self.blank: Rows = np.zeros((1, self._dtype.itemsize), np.uint8)
        self.layout: list[Field] = []
        assert self._dtype.fields is not None
        for (owner, key), value in values.items():
            self._typed(self.blank)[_column(owner, key)] = value
            offset = self._dtype.fields[_column(owner, key)][1]
            self.layout.append(
                Field(owner, key, value.dtype.str, value.shape, offset, value.nbytes)
            )
        self.rows: Rows = self.blank[:0]

    def grow(self, subjects: int) -> None:
        if subjects:
            self.rows = np.concatenate([self.rows, self.blank.repeat(subjects, axis=0)])

    def load(self, records: Iterable[bytes], subjects: int) -> None:
        self.rows = np.empty((subjects, self._dtype.itemsize), np.uint8)
        for row, record in zip(self.rows, records, strict=True):
            row[:] = np.frombuffer(record, np.uint8)

    def state(self, owner: str, rows: Rows) -> State:
        """Views into the rows."""
        typed = self._typed(rows)
        return {key: typed[_column(owner, key)] for key in self._keys[owner]}

    def bytes_of(self, owner: str) -> slice:
        """The stretch of a record that holds an owner's state."""
        own = [field for field in self.layout if field.owner == owner]
        if not own:
            return slice(0, 0)
        return slice(own[0].offset, own[-1].offset + own[-1].size)

    def _typed(self, rows: Rows) -> NDArray[Any]:
        return rows.view(self._dtype)[:, 0]


class PartState:
    """All that one part remembers of the subjects: arrays, term counts and JSON memories.

    A round's changes are either rolled back or committed, and then they are stored as they are.
    """

    def __init__(self, name: str, records: Records) -> None:
        self.tally = Tally()
        self.memories: dict[int, bytes] = {}
        """As bytes, so that a part gets back just what it would after a restart."""
        self._name = name
        self._records = records
        self._handed_out: dict[int, Memory] = {}

    def memory_of(self, subject: int) -> Memory:
        if subject not in self._handed_out:
            self._handed_out[subject] = json.loads(self.memories.get(subject, _EMPTY))
        return self._handed_out[subject]

    def roll_back(self, step: "Step") -> None:
        own_bytes = self._records.bytes_of(self._name)
        step.records[:, own_bytes] = self._records.rows[step.active, own_bytes]
        self.tally.roll_back()
        self._handed_out.clear()

    def commit(self, step: "Step") -> None:
        """Give the step the term counts that were added, and the memories that have changed."""
        for subject, memory in self._handed_out.items():
            packed = pack(memory)
            if packed != self.memories.get(subject, _EMPTY):
                self.memories[subject] = packed
                step.memories.append((self._name, subject, packed))
        self._handed_out.clear()
        if added := self.tally.take_added():
            step.counts[self._name] = added


def keep(state: State, views: State, rows: slice | Bools = slice(None)) -> None:
    """Copy into the views what their owner assigned to `state` rather than changed in place."""
    if state.keys() != views.keys():
        raise ContractError(f"must keep the names of its initial_state: {sorted(views)}")
    for key, view in views.items():
        if state[key] is not view:
            value = np.asarray(state[key])
            if not np.can_cast(value.dtype, view.dtype, "same_kind"):
                raise ContractError(
                    f"put {value.dtype} in its state {key!r}, which starts as {view.dtype}; "
                    "in initial_state, 0 is an integer and 0.0 a float"
                )
            view[rows] = value


def _column(owner: str, key: str) -> str:
    return f"{owner}/{key}"


def _as_numbers(owner: str, key: str, value: ArrayLike) -> NDArray[Any]:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ContractError(
            f"the state {key!r} of {owner!r} must be numbers or booleans; "
            "keep text in batch.memory, or in a SubjectScorer's subject.memory"
        )
    return array


class Answer(NamedTuple):
    """One run's answer. Each array has an entry for every subject seen so far, by subject id."""

    decisions: NDArray[np.bool_]
    scores: NDArray[np.float64]
    thresholds: NDArray[np.float32]
    """The score that the policy asked for in this round; NaN where no score would have done."""


class Timing(NamedTuple):
    """Wall-clock seconds that no other timing covers."""

    stage: str
    part: str
    seconds: float


@dataclass
class Step:
    """Everything that one round changed."""

    new_subjects: list[str]
    """Those first seen in this round. Ids count up from 0 in order of arrival."""
    active: NDArray[np.int64]
    """The ids of the subjects who wrote, ascending."""
    records: NDArray[np.uint8]
    """A row of bytes for each of `changed`: that subject's whole fixed-size state."""
    counts: dict[str, bytes] = field(default_factory=dict)
    """For each feature that counts terms, what this round added."""
    answers: list[Answer] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    silent: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """The ids of those who did not write, but whose state a policy changed."""
    memories: list[tuple[str, int, bytes]] = field(default_factory=list)
    """(part, subject's id, JSON) for each memory that changed."""
    scores: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """Every stepped scorer's scores for `active`."""
    usage: dict[str, dict[str, int]] = field(default_factory=dict)
    """What each part counted, such as "calls", "retries", "cached" and "skipped"."""

    @property
    def changed(self) -> NDArray[np.int64]:
        """The ids of the rows of `records`."""
        return np.concatenate([self.active, self.silent])


@dataclass(frozen=True)
class Known:
    """What is known of a round already, for an engine that steps only some of the parts."""

    scores: Mapping[str, NDArray[np.floating[Any]]]
    """For each scorer that is read but not stepped, the scores of those who wrote, by id."""
    alerts: Sequence[NDArray[np.bool_]] = ()
    """The decisions that each run had sent before this round."""
    wanted: Mapping[str, Bools] = field(default_factory=dict)
    """For a scorer that reads histories: which of those who wrote it need be asked about."""


@dataclass(frozen=True)
class Saved:
    """The sum of all steps so far."""

    subjects: Sequence[str] = ()
    records: Iterable[bytes] = ()
    """The latest record of every subject, by id."""
    counts: Iterable[tuple[str, bytes]] = ()
    """Every step's (feature, counts), in any order."""
    alerts: Sequence[Bools] = ()
    """The decisions of each run's latest answer."""
    rounds: int = 0
    memories: Iterable[tuple[str, int, bytes]] = ()
    """The latest of each part and subject."""
    stored_round: StoredRound | None = None
    """It must also give the rounds that are stepped from now on, once the next has begun."""
