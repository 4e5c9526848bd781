"""An editor that speaks ACP to `fuse acp`, and checks each message against the published schema."""

import json
import subprocess
from functools import cache
from itertools import count
from pathlib import Path

from jsonschema import Draft202012Validator

PROTO = Path(__file__).parents[2] / "proto"


@cache
def schema():
    subprocess.run([PROTO / "install-packages"], check=True)
    path = PROTO / "node_modules/@agentclientprotocol/sdk/schema/v1/schema.json"
    return json.loads(path.read_text())["$defs"]


@cache
def validator(method, *kinds):
    [name] = [n for n, s in schema().items() if s.get("x-method") == method and n.endswith(kinds)]
    return Draft202012Validator({"$defs": schema(), "$ref": f"#/$defs/{name}"})


def select(option):
    return {"result": {"outcome": {"outcome": "selected", "optionId": option}}}


class Editor:
    def __init__(self, fuse, **options):
        self.cwd = str(fuse.workspace)
        self.process = fuse.spawn("acp", stdin=subprocess.PIPE, cwd=fuse.home, **options)
        self.updates, self.asks = [], []
        # One for each permission request: its reply, or None to leave it unanswered.
        self.replies = []
        self._ids, self._methods, self._results = count(1), {}, {}
        capabilities = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}
        self.agent = self.call("initialize", protocolVersion=1, clientCapabilities=capabilities)

    def write(self, line):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def notify(self, method, **params):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}))

    def start(self, method, **params):
        self._methods[number := next(self._ids)] = method
        self.write(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
        return number

    def result(self, number):
        """The result, or the whole reply if it is an error."""
        self.until(lambda: number in self._results)
        return self._results[number].get("result", self._results[number])

    def call(self, method, **params):
        return self.result(self.start(method, **params))

    def new(self, servers=()):
        self.session = self.call("session/new", cwd=self.cwd, mcpServers=servers)
        self.id = self.session.get("sessionId")
        return self.session

    def start_prompt(self, *parts):
        blocks = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
        return self.start("session/prompt", sessionId=self.id, prompt=blocks)

    def prompt(self, *parts):
        return self.result(self.start_prompt(*parts))

    def of(self, kind):
        return [update for update in self.updates if update["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.of(kind))

    def until(self, condition):
        while not condition():
            self.read()

    def read(self):
        message = json.loads(self.process.stdout.readline())
        assert message["jsonrpc"] == "2.0"
        method, params = message.get("method"), message.get("params")
        if method is None:
            if "result" in message:
                validator(self._methods[message["id"]], "Response").validate(message["result"])
            self._results[message["id"]] = message
            return message
        validator(method, "Request", "Notification").validate(params)
        if method == "session/update":
            self.updates.append(params["update"])
        elif method != "$/cancel_request":
            assert method == "session/request_permission"
            self.asks.append(params)
            if reply := self.replies.pop(0):
                self.write(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply))
        return message
