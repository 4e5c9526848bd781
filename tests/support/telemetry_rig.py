"""The real signals in this process, fed by hand with events."""

from contextlib import contextmanager
from itertools import count

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.principal import Principal
from fuse_daemon.features.telemetry.projector import Projector
from fuse_daemon.features.telemetry.signals import open_signals
from tests.support.events import event

LOOP = "00000000000000aa"


class Rig:
    def __init__(self, signals):
        self.signals, self.hooks, self._seq = signals, Projector(signals), count(1)
        self.open()

    def open(self):
        self.hooks.opened(LOOP, Principal("acme", "alice"), False)

    def emit(self, kind, node="root", /, **payload):
        with self.hooks.storing(LOOP, "append"):
            made = event(kind, node, next(self._seq), **payload)
        self.hooks.event(LOOP, made)

    def ask_model(self, node="root"):
        self.emit("turn.start", node, turn=1)
        self.emit("model.call.start", node, model="glm")

    def begin_tool(self, name="bash"):
        self.ask_model()
        self.emit("model.call.end", input_tokens=10, output_tokens=2)
        self.emit("tool.call", id="c", name=name)

    def turn(self, name="bash"):
        self.begin_tool(name)
        self.emit(
            "permission.decision", tool_call_id="c", tool=name, verdict="allow", layer="rules"
        )
        self.emit("tool.result", id="c", name=name, outcome="success")
        self.emit("turn.end", turn=1)

    def page(self, accept=""):
        return self.signals.snapshot()(accept)[0].decode()


@contextmanager
def open_rig(**observability):
    settings = {"metrics": {"enabled": True}} | observability
    auth = [{"token": "token-of-alice", "tenant": "acme"}]
    config = Config.model_validate({"observability": settings, "loop_server": {"auth": auth}})
    with open_signals(config) as signals:
        yield Rig(signals)
