"""What is true of the conversation now, folded from its events."""

import time
from collections import deque
from dataclasses import dataclass, field

from fuse_client.daemon.wire import AT_WORK, STARTS, Json, is_ask, settled_ask
from fuse_client.display.output import OutputLines

_AGENT_ENDS = {"": "done", "cancelled": "interrupted"}
CallKey = tuple[str, str]  # node and call id: two agents' models may pick the same id


@dataclass
class Subagent:
    label: str
    parent_id: str
    status: str = "running"
    calls: int = 0
    queued: bool = False  # it waits for a place among `agents.max_concurrent`


@dataclass
class LoopView:
    facts: Json  # the latest `loop.describe`, kept current by events
    loop_id: str = ""
    last_seq: int = 0
    working_since: float | None = None
    running_calls: dict[CallKey, Json] = field(default_factory=dict)
    outputs: dict[CallKey, OutputLines] = field(default_factory=dict)
    agents: dict[str, Subagent] = field(default_factory=dict)
    earlier_agents: dict[str, Subagent] = field(default_factory=dict)
    asks: dict[str, Json] = field(default_factory=dict)
    granted_for: dict[str, str] = field(default_factory=dict)  # a grant itself is only a digest
    outbox: list[str] = field(default_factory=list)  # typed here, and not yet sent
    unlogged: list[str] = field(default_factory=list)  # sent from here, and not yet in the log
    thought: str = ""  # the end of the root's thinking, while it thinks
    retry_at: dict[str, float] = field(default_factory=dict)  # by node
    _settled: deque[str] = field(default_factory=lambda: deque(maxlen=1024))

    @property
    def working(self) -> bool:
        return self.working_since is not None

    @property
    def waiting_messages(self) -> list[str]:
        return self.unlogged + self.outbox

    def claim(self, logged: str) -> bool:
        """Whether a message in the log is one that was sent from here."""
        if logged in self.unlogged:
            self.unlogged.remove(logged)
        elif self.unlogged and "[redacted" in logged.lower():
            self.unlogged.pop(0)
        else:
            return False
        return True

    def apply(self, event: Json) -> None:
        kind, payload, node = event["kind"], event["payload"], event["node_id"]
        self.last_seq = event["seq"]
        if is_ask(event):
            self.asks[payload["ask_id"]] = event
        elif ask_id := settled_ask(event):
            self.settle(ask_id)
            for grant in payload.get("granted") or ():
                self.granted_for[grant] = f"{payload['tool']} {payload['command'][:200]}"
        if kind in STARTS:
            self.start_work()
        match kind:
            case "user.input" if agent := self.agents.get(node):
                agent.queued = False
            case "model.delta" if not event["depth"]:
                thinking = self.thought + payload.get("thinking", "")
                self.thought = "" if payload["text"] else thinking[-400:]
            case "model.retry":
                self.retry_at[node] = time.monotonic() + payload["wait_seconds"]
                self.thought = self.thought if event["depth"] else ""
            case "model.call.end":
                self.retry_at.pop(node, None)
                self.thought = self.thought if event["depth"] else ""
            case "tool.call":
                self.running_calls[node, payload["id"]] = payload
                if node in self.agents:
                    self.agents[node].calls += 1
            case "tool.output" if not payload.get("whole"):
                self.outputs.setdefault((node, payload["id"]), OutputLines()).add(payload["text"])
            case "tool.result":
                self.outputs.pop((node, payload["id"]), None)
                self.running_calls.pop((node, payload["id"]), None)
            case "spawn.start":
                self.agents[payload["child_node_id"]] = Subagent(
                    payload["label"], node, queued=True
                )
            case "spawn.done" if agent := self.agents.get(payload["child_node_id"]):
                agent.status = _AGENT_ENDS.get(payload.get("err") or "", "failed")
            case "loop.parked" | "loop.finished":
                self.stop_work()
        if event["seq"] > self.facts.get("last_seq", 0):
            self._update_facts(event)

    def describe(self, facts: Json) -> None:
        """Applies a `loop.describe` reply, which also covers events that were not replayed."""
        self.facts = facts
        known = facts.get("last_seq", 0)
        waiting = {event["payload"]["ask_id"]: event for event in facts.get("asks") or ()}
        waiting |= {ask_id: event for ask_id, event in self.asks.items() if event["seq"] > known}
        self.asks = {key: event for key, event in waiting.items() if key not in self._settled}
        if known >= self.last_seq and facts.get("status") in AT_WORK:
            self.start_work()
            for agent in facts.get("agents") or ():
                self.agents.setdefault(
                    agent["node_id"], Subagent(agent["label"], agent["parent_id"])
                )

    def settle(self, ask_id: str) -> None:
        self.asks.pop(ask_id, None)
        self._settled.append(ask_id)

    def start_work(self) -> None:
        self.working_since = self.working_since or time.monotonic()

    def stop_work(self) -> None:
        self.working_since, self.thought = None, ""
        self.retry_at.clear()
        self.running_calls.clear()
        self.outputs.clear()
        self.earlier_agents |= self.agents
        self.agents.clear()
        self.asks.clear()

    def _update_facts(self, event: Json) -> None:
        payload = event["payload"]
        match event["kind"]:
            case "loop.settings":
                self.facts |= {name: payload[name] for name in ("mode", "model") if name in payload}
            case "flow.mark":
                self.facts["marked_by"] = payload["source"]
            case "model.call.end":
                self.facts["total_tokens"] = payload.get("total_tokens")
                self.facts["cost_usd"] = payload.get("total_cost_usd")
                self.facts["input_tokens"] = payload.get("total_input_tokens")
                self.facts["cached_tokens"] = payload.get("total_cached_tokens")
                if not event["depth"]:
                    used = payload["input_tokens"] + payload["output_tokens"]
                    self.facts["context_tokens"] = used
            case "context.summarize" if not event["depth"]:
                self.facts["context_tokens"] = payload["tokens_after"]
                self.facts["cost_usd"] = payload.get("total_cost_usd")
