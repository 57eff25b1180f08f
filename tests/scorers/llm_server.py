"""A chat endpoint on loopback that is slow, and fails as it is told to."""

import json
import math
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread


def completion(content, **choice):
    choices = [{"message": {"role": "assistant", "content": content}, **choice}]
    return {"choices": choices, "usage": {"prompt_tokens": 30, "completion_tokens": 7}}


def first_token(**chances):
    top = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
    return completion(next(iter(chances)), logprobs={"content": [{"top_logprobs": top}]})


def error(status, message, **fields):
    return status, {"error": {"message": message, **fields}}


def by_length(prompt):
    return completion(json.dumps({"risk": len(prompt) % 100 / 100, "notes": f"{len(prompt)}"}))


class Endpoint(ThreadingHTTPServer):
    """`answer(prompt)` gives a completion, a status, or a status and a body.

    So does `objection(request)`, which goes first, or else None. `faults` spoil the first requests.
    `models` is what the server says it has; with None it does not say.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer, self.faults, self.delay = by_length, [], 0.002
        self.objection, self.models = lambda request: None, [{"id": "mock"}]
        self.requests, self.keys = [], set()
        self.at_once = self.most_at_once = 0
        self.lock = Lock()

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_listing = self.path == "/v1/models" and self.server.models is not None
        self._send({"data": self.server.models} if is_listing else 404, None)

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.keys.add(self.headers["Authorization"])
            fault = server.faults.pop(0) if server.faults else None
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        time.sleep(1 if fault == "hang" else server.delay)
        with server.lock:
            server.at_once -= 1
        if self.path != "/v1/chat/completions":
            fault = 404
        if fault not in ("hang", "drop"):
            with suppress(ConnectionError):
                prompt = request["messages"][-1]["content"]
                self._send(fault or server.objection(request) or server.answer(prompt), request)

    def _send(self, reply, request):
        status = 200
        if isinstance(reply, int):  # As real servers do, it quotes what it was sent.
            quoted = f"{self.headers['Authorization']} {request and request['messages']}"
            status, reply = reply, {"error": quoted}
        elif isinstance(reply, tuple):
            status, reply = reply
        body = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "0.25")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with Endpoint() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
