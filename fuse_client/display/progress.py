"""Prints a loop's events for a one-shot task: the answer on stdout, all else on stderr."""

import json
import os
import sys
from itertools import takewhile

from fuse_client.daemon.wire import Json, is_ask
from fuse_client.display.calls import (
    decision_text,
    diff_lines,
    job_end_text,
    retry_text,
    rewind_text,
    summary,
    text_lines,
    thought_line,
)
from fuse_client.display.denials import InnerDenials
from fuse_client.display.output import OutputLines, result_lines
from fuse_client.display.style import Paint, clip, clip_start
from fuse_client.display.usage import usage_items
from fuse_proto.text import one_line, printable

_EXIT_CODES = {"done": 0, "cancelled": 130}
_ERROR_LINES = 3
_WIDTH_OFF_TERMINAL = 200
# A pipe gets the answer's own characters, but no escape sequence: it may end at a terminal.
_ESCAPES = {code: f"\\x{code:02x}" for code in (0x07, 0x08, 0x0E, 0x1B, *range(0x80, 0xA0))}


def warn(warnings: list[str] | None) -> None:
    for warning in warnings or ():
        print(f"fuse: warning: {printable(warning)}", file=sys.stderr)


def print_id(loop_id: str, *, as_json: bool) -> None:
    print(json.dumps({"loop_id": loop_id}) if as_json else one_line(loop_id))


def _call_key(event: Json) -> tuple[str, str]:
    return event.get("node_id", ""), event["payload"].get("id", "")


class ProgressPrinter:
    def __init__(
        self, loop_id: str, *, as_json: bool = False, verbose: bool = False, inputs: bool = False
    ) -> None:
        """`inputs` shows the user's messages too, as a replay needs."""
        self._inputs = inputs
        self._loop_id = loop_id
        self._as_json = as_json
        self._verbose = verbose
        self._paint = Paint(sys.stderr.isatty())
        self._labels: dict[str, str] = {}
        self._denials = InnerDenials()
        self._last_error = self._last_notice = ""
        self._subagent_errors: set[str] = set()
        self._read, self._written, self._cached, self._cost = 0, 0, 0, 0.0
        self._glimpse = ""  # the one line that is drawn over as the model writes
        # By node and call id: each running command's output, and the lines printed of it.
        self._outputs: dict[tuple[str, str], tuple[OutputLines, set[str]]] = {}

    def show(self, event: Json) -> None:
        if event["kind"] in ("model.call.end", "context.summarize"):
            self._count(event["payload"])
        if self._as_json:
            print(json.dumps({"loop_id": self._loop_id, **event}), flush=True)
        if event["kind"] == "error" and not event.get("depth"):
            self._report_error(event["payload"]["err"])
        elif self._as_json:
            return
        elif event["kind"] in ("model.call.start", "model.delta"):
            if self._paint.terminal and not event.get("depth"):
                payload = event["payload"]
                self._draw_glimpse(payload.get("text") or payload.get("thinking"))
        elif lines := self._lines(event["kind"], event):
            label = self._labels.get(event.get("node_id", ""))
            prefix = self._paint(f"[{label}] ", "magenta") if label else ""
            self._say("\n".join(prefix + line for line in lines))
        if event["kind"] == "tool.output" and (running := self._outputs.get(_call_key(event))):
            self._draw_open_line(running[0].open_line)

    def finish(self, event: Json) -> int:
        """Prints the answer of a `loop.finished` or `loop.parked`, and gives the exit code."""
        self.clear()
        status, content = event["payload"].get("status", "done"), event["payload"].get("content")
        if status == "cancelled":
            self._say("fuse: cancelled.")
        elif status != "done" and not self._last_error:
            self._report_error(content or "the task failed.")
        elif status == "done" and content and not self._as_json:
            terminal = sys.stdout.isatty()
            answer = printable(content.replace("\r\n", "\n")) if terminal else content
            data = answer.translate(_ESCAPES).removesuffix("\n") + "\n"
            sys.stdout.buffer.write(data.encode(errors="backslashreplace"))
            sys.stdout.flush()
        self._report_usage()
        self._last_error = ""
        return _EXIT_CODES.get(status, 1)

    def clear(self) -> None:
        if self._glimpse:
            self._glimpse = ""
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _lines(self, kind: str, event: Json) -> list[str]:
        payload, paint = event["payload"], self._paint
        if not self._verbose and (denial := self._denials.line(event)):
            return [paint(denial, "yellow")]
        match kind:
            case "user.input" if self._inputs and not (event.get("depth") or payload.get("by")):
                typed = text_lines(payload.get("typed") or payload["content"])
                return [paint(f"> {line}", "bold") for line in typed]
            case "model.call.end" if not event.get("depth"):
                said = (payload.get("content") or "").strip() if payload.get("tool_calls") else ""
                return self._thought(payload.get("thinking")) + (text_lines(said) if said else [])
            case "tool.call":
                name, what = one_line(payload["name"]), summary(payload["name"], payload["args"])
                what = what if self._verbose else clip(what, self._width() - len(name) - 3)
                return [f"{paint('•', 'cyan')} {paint(name, 'bold')} {what}"]
            case "tool.output" if not payload.get("whole"):
                output, shown = self._outputs.setdefault(_call_key(event), (OutputLines(), set()))
                shown.update(lines := output.add(payload["text"]))
                return [paint(f"  │ {line}".rstrip(), "dim") for line in lines]
            case "tool.result":
                output, shown = self._outputs.pop(_call_key(event), (OutputLines(), set()))
                self.clear()
                shown.update(last := [output.open_line] if output.open_line else [])
                rest = [paint(f"│ {line}", "dim") for line in last] + self._result(payload, shown)
                return [f"  {line}" for line in rest]
            case "permission.decision" if self._verbose and not is_ask(event):
                return [paint(f"  {decision_text(payload)}", "dim")]
            case "spawn.start":
                self._labels[payload["child_node_id"]] = clip(one_line(payload["label"]), 24)
            # The notice at a task's end has named the jobs that it stopped.
            case "job.end" if f"`{one_line(payload['command'])}`" not in self._last_notice:
                return [paint(job_end_text(payload), "dim")]
            case "model.retry":
                return [paint(retry_text(payload), "yellow")]
            case "notice":
                self._last_notice = payload["text"]
                return [paint(line, "yellow") for line in text_lines(payload["text"])]
            case "error":
                self._subagent_errors.add(payload["err"])
                return [paint(one_line(payload["err"]), "yellow")]
            case "conversation.rewind":
                return [paint(rewind_text(payload), "dim")]
            case "context.summarize":
                return [paint("Summarized the earlier turns to make room.", "dim")]
        return []

    def _thought(self, thinking: str | None) -> list[str]:
        if not thinking:
            return []
        lines = ["∴ Thought", *(f"  {line}" for line in text_lines(thinking))]
        if not self._verbose:
            lines = [thought_line(thinking, min(self._width() - 1, 120), "--verbose")]
        return [self._paint(line, "dim") for line in lines]

    def _count(self, payload: Json) -> None:
        self._read += payload.get("input_tokens", 0)
        self._written += payload.get("output_tokens", 0) + payload.get("tokens_spent", 0)
        self._cached += payload.get("cached_tokens", 0)
        self._cost += payload.get("cost_usd", 0)

    def _report_usage(self) -> None:
        if not self._as_json and (self._cached or self._cost or (self._verbose and self._read)):
            items = usage_items(self._read + self._written, self._read, self._cached, self._cost)
            self._say(self._paint(" · ".join(items), "dim"))
        self._read, self._written, self._cached, self._cost = 0, 0, 0, 0.0

    def _result(self, result: Json, shown: set[str]) -> list[str]:
        if self._verbose and result.get("diff"):
            return diff_lines(result["diff"], self._paint)
        if not result["result"] or not (self._verbose or result["is_error"]):
            return []
        repeats = any(error in result["result"] for error in self._subagent_errors)
        if repeats and not self._verbose:
            return []
        lines = result_lines(result)
        if result.get("outcome") == "cancelled":
            lines.pop()  # a note for the model
        if not (self._verbose and "[…]" in shown):
            lines = list(takewhile(lambda line: line not in shown, reversed(lines)))[::-1]
        if not self._verbose:
            lines = [clip(line, 600) for line in lines if line.strip()][-_ERROR_LINES:]
        return [self._paint(line, "red" if result["is_error"] else "dim") for line in lines]

    def _draw_glimpse(self, delta: str | None) -> None:
        text = "thinking…" if delta is None else (self._glimpse.removesuffix("thinking…") + delta)
        self._glimpse = text[-400:] or " "
        shown = one_line(" ".join(self._glimpse.split()))
        tail = self._paint(clip_start(shown, self._width() - 1), "dim")
        print(f"\r{tail}\x1b[K", end="", file=sys.stderr, flush=True)

    def _draw_open_line(self, line: str) -> None:
        if line and self._paint.terminal:
            self._glimpse = " "
            row = self._paint(f"  │ {clip_start(line, self._width() - 5)}", "dim")
            print(f"\r{row}\x1b[K", end="", file=sys.stderr, flush=True)

    def _width(self) -> int:
        columns = os.get_terminal_size(2).columns if self._paint.terminal else 0
        return columns or _WIDTH_OFF_TERMINAL

    def _report_error(self, message: str) -> None:
        self._last_error = message
        self._say(f"fuse: {printable(message)}")

    def _say(self, text: str) -> None:
        self.clear()
        print(text, file=sys.stderr, flush=True)
