"""Serves a team's function to the client, on a socket. Each message is a pickle of plain data.

Another environment's interpreter runs this file, so it must work on Python 3.6 with nothing
installed. It forks: the child runs the function, and the parent only watches. The parent can
therefore end a child that hangs, which it does when the client closes its input or is killed.
"""

import faulthandler
import importlib.util
import os
import pickle
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any


def main() -> int:
    descriptor = int(sys.argv.pop())
    with tempfile.TemporaryDirectory(prefix="erisk-") as scratch:
        child = os.fork()
        if child == 0:
            try:
                os.setpgid(0, 0)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                serve(descriptor, Path(scratch, "work").resolve())
            finally:
                os._exit(1)
        with suppress(OSError):
            os.setpgid(child, child)  # Both do this, since either may come first.
        signal.signal(signal.SIGTERM, lambda *_: end(child))
        threading.Thread(target=end_with_input, args=(child,), daemon=True).start()
        _, status = os.waitpid(child, 0)
        end(child)
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def end_with_input(child: int) -> None:
    os.read(0, 1)
    end(child)


def end(child: int) -> None:
    """Kill it, and every process that it has started."""
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)


def serve(descriptor: int, folder: Path) -> None:
    """The first request says what to load, and each later one is a list of texts."""
    faulthandler.enable()
    connection = socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM)
    os.close(descriptor)
    function, requests = None, connection.makefile("rb")
    while True:
        request = pickle.load(requests)
        reply = {}
        try:
            if function is None:
                function = load(folder, **request)
            else:
                reply = {"scores": plain(function(request))}
        except BaseException as error:
            traceback.print_exc()
            reply = {"error": type_and_place(error, folder), "words": str(error)}
        connection.sendall(pickle.dumps(reply, protocol=4))


def load(folder: Path, code: str, data: str, file: str, name: str) -> Any:
    """It works in a folder of its own, so that what it writes does not change the model folder."""
    shutil.copytree(code, folder)
    for stored in Path(data).rglob("*") if data else []:
        link = folder / stored.relative_to(data)
        if stored.is_file() and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(stored.absolute())
    os.chdir(folder)
    sys.path[0] = str(folder)
    spec: Any = importlib.util.spec_from_file_location(Path(file).stem, str(folder / file))
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    # A pickle from a script or a notebook looks for its functions in __main__.
    sys.modules["erisk_worker"], sys.modules["__main__"] = sys.modules["__main__"], module
    spec.loader.exec_module(module)
    function = getattr(module, name)
    if isinstance(function, type) or not callable(function):
        raise TypeError("with python, kind must name a function from texts to scores")
    return function


def plain(value: Any) -> Any:
    """Arrays and tensors as lists of numbers, since the client may lack their library."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return [item if type(item) is float else plain(item) for item in value]
    return value if type(value) in (bool, int, float) else repr(value)


def type_and_place(error: BaseException, folder: Path) -> str:
    """Such as "KeyError at judge.py, line 12", if it passed through the team's own files."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if folder in Path(frame.filename).parents:
            return f"{type(error).__name__} at {Path(frame.filename).name}, line {frame.lineno}"
    return type(error).__name__


if __name__ == "__main__":
    sys.exit(main())
