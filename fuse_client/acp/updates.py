"""Turns a loop's events into the protocol's session updates. It does no I/O."""

import os
import re

from fuse_client.acp.content import diff_hunks, escaped, text_block, verbatim
from fuse_client.daemon.wire import Json
from fuse_client.display.calls import retry_text, summary, text_lines
from fuse_client.display.denials import InnerDenials
from fuse_client.display.style import clip
from fuse_proto.text import one_line
from fuse_proto.tools import traits_of

_TITLE_WIDTH = 200
_LIVE_CHARACTERS = 16_000
_STEP = re.compile(r"^(?:[-*]|\d+[.)]) +(.+)", re.M)


class OpenCall:
    def __init__(self, call_id: str, name: str) -> None:
        self.id, self.name, self.output = call_id, name, ""


class UpdateTranslator:
    def __init__(self, directory: str) -> None:
        self.context_window = 0
        # By the agent's id and the call's.
        self.calls: dict[tuple[str, str], OpenCall] = {}
        self.directory = directory
        self._used_ids: set[str] = set()
        self._labels: dict[str, str] = {}
        self._denials = InnerDenials()
        self._streamed = {"text": "", "thinking": ""}

    def translate(self, event: Json) -> list[Json]:
        payload, root = event["payload"], not event["depth"]
        call = self.calls.get((event["node_id"], payload.get("tool_call_id", payload.get("id"))))
        if denial := self._denials.line(event):
            return [notice(denial)]
        match event["kind"]:
            case "model.call.start" if root:
                self._streamed = {"text": "", "thinking": ""}
            case "model.delta" if root:
                return self._stream(payload.get("thinking", ""), payload["text"])
            case "model.call.end" if root:
                rest = self._rest(payload.get("thinking", ""), payload["content"])
                return [*rest, self._usage(payload)]
            case "loop.parked" | "loop.finished" if payload["status"] == "done":
                # fuse may have added a note to the answer.
                return self._rest("", payload["content"]) if self._streamed["text"] else []
            case "model.retry" if root:
                self._streamed = {"text": "", "thinking": ""}
                return [notice(retry_text(payload))]
            case "spawn.start":
                self._labels[payload["child_node_id"]] = f"[{one_line(payload['label'])}] "
            case "tool.call":
                return self._start(event)
            case "permission.decision" if call and payload["verdict"] == "allow":
                return [_update(call, status="in_progress")] * (payload["tool"] == call.name)
            case "tool.output" if call and not payload.get("whole"):
                call.output = (call.output + payload["text"])[-_LIVE_CHARACTERS:]
                return [_update(call, content=[verbatim(call.output)])]
            case "tool.result" if call:
                del self.calls[event["node_id"], payload["id"]]
                return [self._finish(call, payload)]
            case "notice":
                return [notice(payload["text"])]
            case "context.summarize" if root:
                return [notice("Summarized the earlier turns to make room.")]
            case "conversation.rewind" if payload["request"]:
                return [notice(f"Rewound to before request {payload['request']}.")]
        return []

    def _stream(self, thinking: str, text: str) -> list[Json]:
        self._streamed["thinking"] += thinking
        self._streamed["text"] += text
        parts = {"agent_thought_chunk": thinking, "agent_message_chunk": text}
        return [chunk(kind, part) for kind, part in parts.items() if part]

    def _rest(self, thinking: str, text: str) -> list[Json]:
        pairs = zip(
            (thinking, text), (self._streamed[n] for n in ("thinking", "text")), strict=True
        )
        return self._stream(*(new[len(old) :] * new.startswith(old) for new, old in pairs))

    def _usage(self, reply: Json) -> Json:
        used = reply["input_tokens"] + reply["output_tokens"]
        update = {"sessionUpdate": "usage_update", "used": used, "size": self.context_window}
        cost = reply.get("total_cost_usd")
        return update if cost is None else update | {"cost": {"amount": cost, "currency": "USD"}}

    def _start(self, event: Json) -> list[Json]:
        name, args, given = (event["payload"][key] for key in ("name", "args", "id"))
        # Some models number their calls anew in each reply.
        call = OpenCall(f"{given}-{event['seq']}" if given in self._used_ids else given, name)
        self._used_ids.add(call.id)
        self.calls[event["node_id"], given] = call
        title = f"{self._labels.get(event['node_id'], '')}{one_line(name)} {summary(name, args)}"
        start = tool_call(call.id, title, name) | {"rawInput": args}
        if isinstance(path := args.get(traits_of(name).path), str) and traits_of(name).path:
            location: Json = {"path": os.path.normpath(os.path.join(self.directory, path))}
            if type(line := args.get("start_line")) is int and 0 < line < 1 << 31:
                location["line"] = line
            start["locations"] = [location]
        return [start, *([_plan(args["plan"])] if name == "exit_plan" and "plan" in args else [])]

    def _finish(self, call: OpenCall, result: Json) -> Json:
        update = _update(call, status="failed" if result["is_error"] else "completed")
        if hunks := list(diff_hunks(result.get("diff", ""), self.directory)):
            locations = [{"path": hunk["path"], "line": line} for hunk, line in hunks]
            return update | {"content": [hunk for hunk, _ in hunks], "locations": locations}
        return update | {"content": [verbatim(result["result"])]}


def chunk(kind: str, text: str) -> Json:
    return {"sessionUpdate": kind, "content": text_block(text)}


def notice(text: str) -> Json:
    """What fuse itself tells the user, set apart from the model's words."""
    # Two spaces end a line in Markdown.
    quoted = "  \n> ".join(escaped(one_line(line)) for line in text_lines(text))
    return chunk("agent_message_chunk", f"\n\n> fuse: {quoted}\n\n")


def tool_call(call_id: str, title: str, tool: str) -> Json:
    shown = {"title": clip(title.strip(), _TITLE_WIDTH), "kind": _kind(tool), "status": "pending"}
    return {"sessionUpdate": "tool_call", "toolCallId": call_id} | shown


def _update(call: OpenCall, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call.id, **fields}


def _kind(tool: str) -> str:
    traits = traits_of(tool)
    if traits.changes_workspace:
        return "edit" if traits.edits else "execute"
    if traits.reads:
        return "read" if traits.reads == "file" else "search"
    kinds = {"web_fetch": "fetch", "web_search": "search", "exit_plan": "switch_mode"}
    return kinds.get(tool, "other")


def _plan(text: object) -> Json:
    steps = _STEP.findall(str(text)) or [str(text)]
    entries = [{"content": step, "priority": "medium", "status": "pending"} for step in steps]
    return {"sessionUpdate": "plan", "entries": entries}
