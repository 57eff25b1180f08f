"""What parts remember of each subject as JSON, beside their arrays of fixed size."""

import json
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from erisk_client.errors import ContractError

Memory: TypeAlias = dict[str, Any]

MAX_MEMORY = 1 << 24
_EMPTY = b"{}"


class Memories:
    """They are held as bytes, so that a part gets back just what it would after a restart."""

    def __init__(self, stored: Iterable[tuple[str, int, bytes]] = ()) -> None:
        self._packed = {(part, subject): memory for part, subject, memory in stored}
        self._changed: list[tuple[str, int, bytes]] = []

    def get(self, part: str, subject: int) -> Memory:
        memory: Memory = json.loads(self._packed.get((part, subject), _EMPTY))
        return memory

    def put(self, part: str, subject: int, memory: Memory) -> None:
        packed = pack(memory)
        if packed != self._packed.get((part, subject), _EMPTY):
            self._packed[part, subject] = packed
            self._changed.append((part, subject, packed))

    def take_changed(self) -> list[tuple[str, int, bytes]]:
        changed, self._changed = self._changed, []
        return changed


def pack(value: object) -> bytes:
    """As JSON. What would not come back the same is refused."""
    try:
        packed = json.dumps(value, allow_nan=False, separators=(",", ":"), default=_number)
        survives = json.loads(packed) == value
    except (TypeError, ValueError, RecursionError):
        survives = False
    if not survives:
        raise ContractError(
            "kept a value that is not JSON: use text, finite numbers, booleans, None, "
            "lists (not tuples or sets), and dicts whose keys are text"
        )
    if len(packed) > MAX_MEMORY:
        raise ContractError(f"kept a value that is over the limit of {MAX_MEMORY:,} bytes")
    return packed.encode()


def _number(value: object) -> object:
    if not isinstance(value, np.generic):
        raise TypeError
    return value.item()
