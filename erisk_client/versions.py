"""What this process runs on: the libraries that a score can depend on, and the hardware."""

import os
import platform
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
from msgspec import Struct

_LIBRARIES = (
    *("erisk-client", "numpy", "scipy", "scikit-learn", "numba", "torch", "pyss3", "gensim"),
    *("transformers", "sentence-transformers", "tokenizers"),
)


class Hardware(Struct, frozen=True):
    processor: str
    cores: int
    """Those that the launch was allowed to use."""
    memory: int
    """The machine's, in bytes."""
    gpu: str
    """Empty unless a model used one through PyTorch."""


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found


def hardware() -> Hardware:
    # A cluster gives a job only some of a machine's cores.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return Hardware(_processor(), cores, psutil.virtual_memory().total, _gpu())


def peak_memory() -> int:
    """The most bytes that this process has held."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@cache
def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _gpu() -> str:
    """Asking must neither import PyTorch nor start CUDA."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return ""
    return str(cuda.get_device_name())
