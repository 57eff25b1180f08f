"""The versions that a score can depend on. Model folders and launches record them."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

_LIBRARIES = (
    *("erisk-client", "numpy", "scipy", "scikit-learn", "numba", "torch", "pyss3", "gensim"),
    *("transformers", "sentence-transformers", "tokenizers"),
)


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found
