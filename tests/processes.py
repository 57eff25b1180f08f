"""Real `erisk` processes at little cost: each is forked from one that has done the imports."""

import multiprocessing
import os
import sys
import time

from erisk_client.cli.main import main
from erisk_client.versions import versions

TOKEN = "Zq7invented0Token+ForTests4Only9xKp2Lm5Nv8B"

versions()  # It is slow and cached, so the forks inherit it.
_forks = multiprocessing.get_context("forkserver")


def preload(*modules):
    """Call this before the first command."""
    _forks.set_forkserver_preload([__name__, "erisk_client.campaign.check", *modules])


def _child(arguments, environment, log, prepare):
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(environment)
    sys.argv = ["erisk", *map(str, arguments)]
    if prepare:
        prepare()
    main()


class Command:
    """Starts `erisk ARGUMENTS`, with its output in a file in `folder`."""

    def __init__(self, folder, *arguments, prepare=None, **environment):
        self._log = folder / f"{time.monotonic_ns()}.log"
        environment = {"ERISK_TOKEN": TOKEN, "ERISK_RETRY_WAIT": "0.01"} | environment
        arguments = (arguments, environment, self._log, prepare)
        self.process = _forks.Process(target=_child, args=arguments, daemon=True)
        self.process.start()

    @property
    def output(self):
        return self._log.read_text() if self._log.exists() else ""

    def wait(self, seconds=120):
        self.process.join(seconds)
        assert "Traceback" not in self.output, self.output
        return self.process.exitcode
