"""A model server on loopback that answers from a script, on all three APIs.

with ScriptedModel() as model:
    model.script(call("bash", command="ls"), say("done"))

It refuses what the real APIs refuse (see `scripted_rules.py`). `model.alias(api)` is the config
entry that reaches it, and `tool_results(request)` reads a request of any API.
"""

import contextlib
import json
import select
import socket
import socketserver
import threading
import traceback
from collections import deque
from dataclasses import dataclass, field

from tests.support.scripted_replies import render
from tests.support.scripted_rules import PromptCache, violation

APIS = ("chat", "messages", "responses")
_PATHS = {b"/chat/completions": "chat", b"/messages": "messages", b"/responses": "responses"}


@dataclass(frozen=True)
class Answer:
    text: str = ""
    # Pairs of a name and arguments. Arguments given as a string are sent as they are.
    tool_calls: tuple = ()
    # In the chat API's words, such as `length` or `content_filter`; also `refusal` and `abort`.
    finish_reason: str = ""
    # In the chat API's words too.
    usage: dict | None = None
    thinking: str = ""


@dataclass(frozen=True)
class Failure:
    status: int
    body: bytes
    headers: dict


@dataclass(frozen=True)
class Raw:
    chunks: tuple
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Endless:
    chunk: bytes
    batch: int


@dataclass(frozen=True)
class Hang:
    pass


def say(text, *, finish_reason="", usage=None):
    return Answer(text, finish_reason=finish_reason, usage=usage)


def call(name, /, **args):
    return Answer(tool_calls=((name, args),))


def think(text):
    """For `calls`. The thinking is signed or encrypted, as each API has it."""
    return Answer(thinking=text)


def calls(*answers, finish_reason="", usage=None):
    """One reply that joins several `call`s, and the text of any `say` or `think`."""
    return Answer(
        "".join(answer.text for answer in answers),
        tuple(each for answer in answers for each in answer.tool_calls),
        finish_reason,
        usage,
        "".join(answer.thinking for answer in answers),
    )


def fail(status, body="scripted failure", headers=None):
    """A string becomes the `message` of an error object; a dict or bytes is the whole body."""
    if isinstance(body, str):
        body = {"error": {"message": body}}
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
    return Failure(status, body, headers or {})


def raw(*chunks, headers=None):
    """A 200 stream. A dict becomes a `data:` event; a string or bytes is sent as it is.

    A function is called, and may block. `hang()` waits for the client to leave.
    """
    return Raw(chunks, headers or {})


def endless(chunk, batch=1):
    """A 200 stream that repeats one HTTP chunk at full speed, `batch` times in each write."""
    return raw(Endless(chunk, batch))


def hang():
    """Sends nothing until the client leaves, and then sets `ScriptedModel.abandoned`."""
    return Hang()


def delta(finish_reason=None, **fields):
    """One chunk for `raw`."""
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def tool_results(request):
    """The text of each tool result in a request, on any API."""
    parts = request.get("input") or request["messages"]
    # In the Messages API, results are blocks of a user's message.
    nested = (m["content"] for m in parts if m.get("role") == "user")
    parts = [*parts, *(block for blocks in nested if isinstance(blocks, list) for block in blocks)]
    found = [
        part.get("output", part.get("content"))
        for part in parts
        if part.get("role") == "tool" or part.get("type") in ("tool_result", "function_call_output")
    ]
    return [each if isinstance(each, str) else each[0]["text"] for each in found]


DONE = "data: [DONE]\n\n"


class ScriptedModel:
    def __init__(self, *, record=True, port=0, tls=None):
        """Without `record` the requests are neither kept nor checked, as a benchmark needs."""
        self.requests = []
        self.bodies = []
        # One dict for each request, with names in lower case.
        self.headers = []
        # Why it refused a request. A refusal takes no reply from the script.
        self.violations = []
        self.connections_made = 0
        # For a path such as `/api/ps`: a function that returns the JSON to answer with.
        self.endpoints = {}
        self._cache = PromptCache()
        self.models = ["scripted"]
        self.abandoned = threading.Event()
        self.closed = threading.Event()
        self._record = record
        self._queue = deque()
        self._responder = lambda request: fail(400, "the scripted model has no reply left")
        self._arrived = threading.Condition()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.model = self
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"
        if tls:
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        for connection in [self._server.socket, *self._server.connections]:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()

    def alias(self, api, **fields):
        """A config entry for this server. Its id is of the family that speaks that API."""
        name = {"chat": "scripted", "messages": "claude-scripted", "responses": "gpt-scripted"}[api]
        return {"id": name, "api": api, "api_base": self.url, **fields}

    def script(self, *replies):
        """Queues replies. Each may also be a function of the request's body."""
        self._queue.extend(replies)

    def respond(self, responder):
        """`responder(request_body)` gives the reply when the queue is empty. It may block."""
        self._responder = responder

    def wait_for_requests(self, count, timeout=60):
        with self._arrived:
            arrived = self._arrived.wait_for(lambda: len(self.requests) >= count, timeout)
        assert arrived, f"the model got {len(self.requests)} requests, not {count}"

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                accepted = self._server.get_request()
                self.connections_made += 1
                self._server.process_request(*accepted)

    def _reply_to(self, api, headers, body):
        request = json.loads(body)
        with self._arrived:
            if self._record:
                self.headers.append(headers)
                self.bodies.append(body)
                self.requests.append(request)
            self._arrived.notify_all()
            if self._record and (broken := violation(api, request, headers)):
                self.violations.append(broken)
                error = {"type": "invalid_request_error", "message": broken}
                return request, fail(400, {"type": "error", "error": error})
            reply = self._queue.popleft() if self._queue else self._responder
        try:
            return request, reply(request) if callable(reply) else reply
        except Exception as error:
            # A dropped connection would look like an outage, which fuse waits out.
            traceback.print_exc()
            return request, fail(400, f"the test's responder raised {type(error).__name__}")


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 1024

    def __init__(self, *args):
        self.connections = set()
        super().__init__(*args)


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.model = self.server.model
        self.server.connections.add(self.connection)
        with contextlib.suppress(OSError):
            while self._exchange():
                pass
        self.server.connections.discard(self.connection)

    def _exchange(self):
        request_line = self.rfile.readline().split()
        if not request_line:
            return False
        headers = {}
        while line := self.rfile.readline().strip():
            name, _, value = line.decode("latin-1").partition(":")
            headers[name.lower()] = value.strip()
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return False
        path = request_line[1].partition(b"?")[0]
        if path.endswith(b"/v1/models"):
            listed = [{"id": name, "object": "model"} for name in self.model.models]
            return self._whole(200, json.dumps({"object": "list", "data": listed}).encode())
        if endpoint := self.model.endpoints.get(path.decode()):
            return self._whole(200, json.dumps(endpoint()).encode())
        api = next((api for end, api in _PATHS.items() if path.endswith(b"/v1" + end)), None)
        if api is None:
            return self._whole(404, b'{"detail": "Not Found"}')
        request, reply = self.model._reply_to(api, headers, body)
        if isinstance(reply, Failure):
            return self._whole(reply.status, reply.body, reply.headers)
        if isinstance(reply, Hang):
            return self._hang()
        if isinstance(reply, Raw):
            return self._stream(reply)
        cached = self.model._cache.use(api, request) if self.model._record else 0
        whole, events = render(api, reply, request, len(body) // 4, cached)
        if not request.get("stream"):
            return self._whole(200, json.dumps(whole).encode())
        stream = b"".join(map(_encode, [*events, DONE] if api == "chat" else events))
        return self._whole(200, stream, {"content-type": "text/event-stream"})

    def _whole(self, status, body, headers=None):
        fields = {"content-type": "application/json", "content-length": len(body)}
        self.wfile.write(_head(status, fields, headers or {}) + body)
        return True

    def _stream(self, reply):
        fields = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self.wfile.write(_head(200, fields, reply.headers))
        for chunk in reply.chunks:
            if isinstance(chunk, Hang):
                return self._hang()
            if isinstance(chunk, Endless):
                framed = b"%x\r\n%s\r\n" % (len(chunk.chunk), chunk.chunk) * chunk.batch
                while True:
                    self.wfile.write(framed)
            if callable(chunk):
                chunk()
            elif data := _encode(chunk):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
        return True

    def _hang(self):
        departure = select.poll()
        departure.register(self.connection, select.POLLIN)
        departure.poll()
        self.model.abandoned.set()
        return False


def _head(status, fields, overrides):
    fields = fields | {name.lower(): value for name, value in overrides.items()}
    lines = [f"HTTP/1.1 {status} Scripted", *(f"{name}: {value}" for name, value in fields.items())]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def _encode(chunk):
    if isinstance(chunk, dict):
        name = f"event: {chunk['type']}\n" if "type" in chunk else ""
        chunk = f"{name}data: {json.dumps(chunk)}\n\n"
    return chunk.encode() if isinstance(chunk, str) else chunk
