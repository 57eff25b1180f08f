"""Run inside a client, this makes it `kill -9` itself at step number DIE_AT.

The steps are the moments before and after each commit, and after each request and engine step.
"""

import inspect
import itertools
import os
import signal

from sqlalchemy import Connection

from erisk_client.engine.engine import Engine
from erisk_client.lab.client import Client

steps = itertools.count(1)


def step():
    if next(steps) == int(os.environ["DIE_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)


def mortal(function):
    async def waiting(*args):
        result = await function(*args)
        step()
        return result

    def direct(*args):
        step()
        result = function(*args)
        step()
        return result

    # Before a request comes a commit, which is a step already.
    return waiting if inspect.iscoroutinefunction(function) else direct


Connection.commit = mortal(Connection.commit)
Engine.step_async = mortal(Engine.step_async)
Client.fetch = mortal(Client.fetch)
Client.submit = mortal(Client.submit)
