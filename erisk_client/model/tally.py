"""Running term counts for every subject, at a cost that depends only on what is added."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save
from scipy.sparse import csr_matrix

from erisk_client.model.arrays import Ints, Sparse, compiled, in_chunks, inlined, offsets

_Slots = NDArray[np.int32]


class Tally:
    """An open-addressing hash table for each subject, side by side in one array.

    A slot is (term, count), and is free while its count is 0.
    """

    def __init__(self) -> None:
        self._slots: _Slots = np.zeros((0, 2), np.int32)
        self._end = 0  # The first slot that no table has taken.
        # For each subject: where its table starts, how many slots it has, and how many are used.
        self._starts = np.zeros(0, np.int64)
        self._sizes = np.zeros(0, np.int64)
        self._used = np.zeros(0, np.int64)
        self._added: bytes | None = None

    def add(self, ids: Ints, counts: Sparse) -> Ints:
        """Add a row of counts for each subject. Returns what each entry's count was before."""
        arrays = {"ids": ids, "bounds": counts.indptr, "terms": counts.indices, "n": counts.data}
        self._added = save({k: _narrow(v) for k, v in arrays.items()})
        self._reserve(ids, np.diff(counts.indptr))
        return self._add(**arrays)

    def take_added(self) -> bytes | None:
        """The latest addition, to be stored."""
        added, self._added = self._added, None
        return added

    def roll_back(self) -> None:
        """Undo the latest addition, unless it has been taken."""
        if added := self.take_added():
            # Backwards, so that a slot is freed only after those that had to step over it.
            back = {name: values[::-1].astype(np.int64) for name, values in load(added).items()}
            bounds = back["bounds"][0] - back["bounds"]
            self._add(back["ids"], bounds, back["terms"], -back["n"])

    def restore(self, added: bytes) -> None:
        arrays = load(added)
        self._reserve(arrays["ids"].astype(np.int64), np.diff(arrays["bounds"]))
        self._add(**arrays)

    def rows(self, ids: Ints, width: int) -> Sparse:
        """Sorted, as the order of slots depends on that of additions, which a resume changes."""
        bounds = offsets(self._used[ids])
        entries = np.empty(bounds[-1], np.int64)

        def work(rows: slice) -> None:
            own = bounds[rows.start : rows.stop + 1]
            _gather(self._slots, self._starts[ids[rows]], self._sizes[ids[rows]], own, entries)
            for start, end in pairwise(own.tolist()):
                entries[start:end].sort()

        in_chunks(work, len(ids))
        counts, terms = entries.astype(np.int32), (entries >> 32).astype(np.int32)
        return csr_matrix((counts, terms, bounds), (len(ids), width))

    def _add(self, ids: Ints, bounds: Ints, terms: Ints, n: Ints) -> Ints:
        ids, bounds = ids.astype(np.int64), bounds.astype(np.int64)
        before = np.empty(len(terms), np.int32)
        entries = terms.astype(np.int32, copy=False), n.astype(np.int32, copy=False)
        tables = self._slots, self._starts, self._sizes, self._used

        def work(rows: slice) -> None:
            _add(*tables, ids[rows], bounds[rows.start : rows.stop + 1], *entries, before)

        in_chunks(work, len(ids))
        return before

    def _reserve(self, ids: Ints, extra: Ints) -> None:
        """Keep each table at most three quarters full, moving those that would not be."""
        newcomers = int(ids.max(initial=-1)) + 1 - len(self._used)
        if newcomers > 0:
            self._starts = np.pad(self._starts, (0, newcomers))
            self._sizes = np.pad(self._sizes, (0, newcomers))
            self._used = np.pad(self._used, (0, newcomers))
        needed = (self._used[ids] + extra.astype(np.int64)) * 4 // 3 + 1
        full = needed > self._sizes[ids]
        if not full.any():
            return
        moving = ids[full]
        old = self._slots
        sizes = self._sizes.copy()
        sizes[moving] = 2 ** np.ceil(np.log2(needed[full]))  # `_find` needs a power of two.
        if self._end + sizes[moving].sum() > len(old):
            # No room is left, so every table moves to a new array, which also closes the gaps.
            moving = np.arange(len(sizes))
            self._slots = np.zeros((2 * sizes.sum(), 2), np.int32)
            self._end = 0
        starts = self._end + offsets(sizes[moving])
        old_starts, old_sizes = self._starts[moving], self._sizes[moving]

        def work(rows: slice) -> None:
            bounds = starts[rows.start : rows.stop + 1]
            _move(old, old_starts[rows], old_sizes[rows], self._slots, bounds)

        in_chunks(work, len(moving))
        self._starts[moving] = starts[:-1]
        self._sizes = sizes
        self._end = starts[-1]


def _narrow(values: Ints) -> Ints:
    """In the smallest type that holds them."""
    return values.astype(np.min_scalar_type(values.max(initial=0)))


@inlined
def _find(slots: _Slots, start: int, size: int, term: int) -> int:
    """The slot that holds the term, or else the free one where it belongs."""
    at = (term * 0x9E3779B1 >> 15) & (size - 1)
    while slots[start + at, 1] and slots[start + at, 0] != term:
        at = (at + 1) & (size - 1)
    return start + at


@compiled
def _add(
    slots: _Slots,
    starts: Ints,
    sizes: Ints,
    used: Ints,
    ids: Ints,
    bounds: Ints,
    terms: Ints,
    counts: Ints,
    before: Ints,
) -> None:
    for row, subject in enumerate(ids):
        start, size, fresh = starts[subject], sizes[subject], 0
        for entry in range(bounds[row], bounds[row + 1]):
            at = _find(slots, start, size, terms[entry])
            before[entry] = slots[at, 1]
            slots[at, 0] = terms[entry]
            slots[at, 1] += counts[entry]
            fresh += int(before[entry] == 0) - int(slots[at, 1] == 0)
        used[subject] += fresh


@compiled
def _move(old: _Slots, old_starts: Ints, old_sizes: Ints, new: _Slots, starts: Ints) -> None:
    for table, old_start in enumerate(old_starts):
        for slot in range(old_start, old_start + old_sizes[table]):
            if old[slot, 1]:
                at = _find(new, starts[table], starts[table + 1] - starts[table], old[slot, 0])
                new[at, 0], new[at, 1] = old[slot, 0], old[slot, 1]


@compiled
def _gather(slots: _Slots, starts: Ints, sizes: Ints, bounds: Ints, entries: Ints) -> None:
    """Each used slot as one number: the term in its high half, and the count in its low one."""
    for table, start in enumerate(starts):
        at = bounds[table]
        for slot in range(start, start + sizes[table]):
            if at < bounds[table + 1]:
                # A free slot is written too, and then overwritten: a branch would be slower.
                entries[at] = np.int64(slots[slot, 0]) << 32 | slots[slot, 1]
                at += slots[slot, 1] != 0
