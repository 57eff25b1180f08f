"""Names for arrays, and fast work on them: in parallel, compiled, and with progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

T = TypeVar("T")


class Progress(Protocol):
    """Wrap a long loop in it: `for epoch in data.progress(range(20), "epochs")`."""

    def __call__(self, items: Iterable[T], description: str, /) -> Iterable[T]: ...


def unwatched(items: Iterable[T], description: str) -> Iterable[T]:
    return items


Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any
"""A SciPy CSR matrix; SciPy ships no types."""

R = TypeVar("R")

_CHUNK = 128


def offsets(lengths: Ints | Bools | list[int]) -> NDArray[np.int64]:
    """Where each of these consecutive runs starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: Ints, lengths: Ints) -> NDArray[np.int64]:
    """range(start, start + length) for each pair, joined."""
    bounds = offsets(lengths)
    joined: NDArray[np.int64] = np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], lengths)
    return joined


def in_chunks(
    work: Callable[[slice], object],
    rows: int,
    progress: Progress = unwatched,
    description: str = "",
) -> None:
    """Call `work` on every chunk of rows, on all cores. It should release the GIL.

    The chunks do not depend on the number of cores, so neither do the bits of the result.
    """
    if not rows:
        return
    chunks = [slice(start, min(start + _CHUNK, rows)) for start in range(0, rows, _CHUNK)]
    if len(chunks) == 1:
        work(chunks[0])
    else:
        list(on_all_cores(work, chunks, progress, description))


def on_all_cores(
    work: Callable[[T], R], items: Sequence[T], progress: Progress, description: str
) -> Iterator[R]:
    """Each item's result, in order. The work must not itself call this, or `in_chunks`."""
    results = _threads().map(work, items)
    for _ in progress(items, description):
        yield next(results)


@cache
def _threads() -> ThreadPoolExecutor:
    from joblib import cpu_count

    return ThreadPoolExecutor(min(cpu_count(), 8))


F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F, fastmath: bool = False) -> F:
    """Compiled on first use, and kept on disk if there is room. It runs without the GIL."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return cast(F, njit(function, cache=True, **options))
    except RuntimeError:  # A read-only install, run by a user who has no home.
        return cast(F, njit(function, **options))


def inlined(function: F) -> F:
    return cast(F, njit(function, inline="always"))
