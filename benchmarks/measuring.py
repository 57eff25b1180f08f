"""Timing a call, or a real child process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ERISK = [sys.executable, "-m", "erisk_client"]

# A small parent in between keeps the benchmark's own memory out of the child's peak.
_PARENT = """
import os, sys
read, write = os.pipe()
child = os.fork()
if child == 0:
    os.read(read, 1)
    os.execv(sys.argv[1], sys.argv[1:])
print(child, file=sys.stderr, flush=True)
os.write(write, b"1")
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """Peak resident memory."""
    rounds: list
    """For each round that it logged: seconds since the start, and bytes written by then."""


def timed(work, *arguments):
    """The seconds that it takes, and its result."""
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def measure(*arguments, program=ERISK, stdout=subprocess.DEVNULL):
    """Run a command to its end. `stdout` may be an open file. A campaign needs Linux's /proc."""
    environment = os.environ | {"ERISK_TOKEN": "benchmark", "ERISK_LOG_FORMAT": "json"}
    command = [sys.executable, "-S", "-c", _PARENT, *program, *map(str, arguments)]
    started, rounds, log = time.perf_counter(), [], []
    with subprocess.Popen(
        command, env=environment, stdout=stdout, stderr=subprocess.PIPE, text=True
    ) as parent:
        child = parent.stderr.readline().strip()
        for line in parent.stderr:
            log.append(line)
            if '"alerts"' in line:
                rounds.append((time.perf_counter() - started, _bytes_written(child)))
    seconds = time.perf_counter() - started
    if parent.returncode:
        sys.exit("".join(log[-20:-1]))
    cpu_seconds, peak = map(float, log[-1].split())
    unit = 1 if sys.platform == "darwin" else 1024
    return Measured(seconds, cpu_seconds, peak * unit / 1e6, rounds)


def _bytes_written(process):
    lines = Path(f"/proc/{process}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["wchar"])
