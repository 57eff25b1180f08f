"""What the LLM paths add to a call, against plain httpx, on a mock that answers at once."""

import asyncio
import multiprocessing
import os
import tempfile
import time

import httpx

from benchmarks.workload import options
from erisk_client import Scorer, Writing, ask_llm
from erisk_client.engine.calls import Services
from erisk_client.engine.engine import Engine
from erisk_client.lineup.parse import read_lineup
from erisk_client.llm.asking import CONCURRENCY
from tests.scorers.llm_server import serving

SETTINGS = {"kind": "llm", "model": "mock", "prompt": "Rate these posts.\n{writings}"}


def serve(addresses):
    with serving() as server:
        server.delay = 0
        addresses.put(server.url)
        while True:
            time.sleep(1)
            server.requests.clear()


def plain_httpx(posts):
    async def work(client, waiting):
        for post in waiting:
            request = {"model": "mock", "messages": [{"role": "user", "content": post}]}
            (await client.post("chat/completions", json=request)).json()

    async def ask_all():
        async with httpx.AsyncClient(base_url=address, trust_env=False) as client:
            waiting = iter(posts)
            await asyncio.gather(*(work(client, waiting) for _ in range(CONCURRENCY)))

    address = os.environ["OPENAI_BASE_URL"]
    asyncio.run(ask_all())


def stepping(scorer, features=None):
    runs = [{"scorer": "s", "policy": "threshold"}]
    lineup = read_lineup({"features": features or {}, "scorers": {"s": scorer}, "runs": runs})
    services = Services()

    def step(posts):
        Engine(lineup, services).step([Writing(f"s{n}", post) for n, post in enumerate(posts)])

    return step


class FirstField(Scorer):
    feature: str

    def step(self, batch, state):
        return batch[self.feature][:, 0]


def milliseconds_each(path, posts):
    """Of this process's CPU, since the mock runs in another."""
    began = time.process_time()
    path(posts)
    return 1000 * (time.process_time() - began) / len(posts)


def main():
    given = options(__doc__, small=50, large=2348)
    addresses = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=[addresses], daemon=True).start()
    os.environ["OPENAI_BASE_URL"] = addresses.get()
    signs = {"signs": SETTINGS | {"fields": ["risk"]}}
    paths = {
        "ask_llm": lambda posts: ask_llm(posts, model="mock"),
        "scorer": stepping(SETTINGS),
        "feature": stepping({"kind": FirstField, "feature": "signs"}, signs),
    }
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ERISK_CACHE"] = cache
        for path in [plain_httpx, *paths.values()]:
            path(["Warming up."])
        for count in (given.small, given.large):
            posts = [f"Post {n} of {count}. " + "The basil has grown. " * 20 for n in range(count)]
            plain = milliseconds_each(plain_httpx, posts)
            print(f"{count:,} prompts: plain httpx takes {plain:.2f} ms of CPU for each")
            for name, path in paths.items():
                new, kept = (milliseconds_each(path, posts) / plain for _ in range(2))
                print(f"  {name}: {new:.2f} times that, and {kept:.2f} from the cache", flush=True)


if __name__ == "__main__":
    main()
