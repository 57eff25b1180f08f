"""Running cells as a notebook does: in `__main__`, with no file, while an event loop runs."""

import subprocess
import sys

KERNEL = """
import asyncio, sys
async def _kernel():
    for number, cell in enumerate(sys.stdin.read().split("\\n# %%")):
        exec(compile(cell, f"<cell {number}>", "exec"), globals())
asyncio.run(_kernel())
"""


def run_cells(cells, folder):
    """What they printed."""
    command = [sys.executable, "-c", KERNEL]
    done = subprocess.run(command, input=cells, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
