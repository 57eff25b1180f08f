"""Real `erisk` processes at little cost: each is forked from one that has done the imports."""

import multiprocessing
import os
import sys
import time

from erisk_client.cli.main import main

TOKEN = "Zq7invented0Token+ForTests4Only9xKp2Lm5Nv8B"

_forks = multiprocessing.get_context("forkserver")
_IMPORTED = [
    *(__name__, "tests.warm", "erisk_client.api", "erisk_client.campaign.check"),
    *("erisk_client.features.tfidf", "erisk_client.scorers.ss3", "scipy.linalg"),
    *("pytest", "httpcore", "anyio._backends._asyncio", "sqlalchemy.dialects.sqlite"),
]
_forks.set_forkserver_preload(_IMPORTED)


def preload(*modules):
    """Import these too. Call this before the first command."""
    _forks.set_forkserver_preload([*_IMPORTED, *modules])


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
