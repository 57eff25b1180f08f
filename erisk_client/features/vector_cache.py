"""Vectors of training texts, kept on disk so that training again encodes only what is new."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from erisk_client.model.arrays import Floats, Ints


class VectorCache:
    """One model's vectors, by the hash of their texts. Each addition is a file of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, texts: Sequence[str]) -> Iterator[tuple[Ints, Floats]]:
        """For each file that knows some of the texts: their positions, and their vectors."""
        positions = {_key(text): position for position, text in enumerate(texts)}
        for path in sorted(self._folder.glob("*.safetensors")):
            # A file that is cut short, or still being written, is only a cache miss.
            with suppress(SafetensorError, OSError), safe_open(path, "numpy") as file:
                found = np.array([positions.get(bytes(k), -1) for k in file.get_tensor("keys")])
                if (is_wanted := found >= 0).any():
                    yield found[is_wanted], file.get_tensor("vectors")[is_wanted]

    def add(self, texts: Sequence[str], vectors: Floats) -> None:
        keys = np.array([list(_key(text)) for text in texts], np.uint8)
        path = self._folder / f"{secrets.token_hex(8)}.safetensors"
        # A full or read-only disk costs time later, and is no reason to lose this training.
        with suppress(OSError):
            # A vector gives away much of what its text says.
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            path.write_bytes(save({"keys": keys, "vectors": np.ascontiguousarray(vectors)}))


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
