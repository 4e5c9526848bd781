"""Turns events into the lines that stay in the scrollback."""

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
from fuse_client.display.output import result_lines
from fuse_client.display.style import clip, count
from fuse_client.shell.answer import StreamedAnswer
from fuse_client.shell.scrollback import Scrollback
from fuse_client.shell.state import LoopView
from fuse_client.shell.wrapping import wrap
from fuse_proto.text import one_line, printable
from fuse_proto.tools import traits_of

_FOLDED_ROWS = 5
_FOLDED_DIFF_ROWS = 40
_FOLDED_INPUT_ROWS = 12


class Transcript:
    def __init__(self, screen: Scrollback, *, verbose: bool) -> None:
        self.verbose = verbose
        self.answer: StreamedAnswer | None = None
        self._screen = screen
        self._paint = screen.paint
        self._last_text: str | None = None
        self._thinking: list[str] = []
        self._thinking_shown = False
        self._last_error = ""
        self.folded: list[str] = []
        self.folded_diff: list[str] | None = None
        self._warned: set[str] = set()
        # By call id: the decision that is shown with the call's result.
        self._decided: dict[str, str] = {}
        self._denials = InnerDenials()

    def warn(self, warnings: list[str] | None) -> None:
        """Shows each warning once, although the daemon repeats them whenever the loop wakes."""
        for warning in warnings or ():
            if warning not in self._warned:
                self._warned.add(warning)
                self._screen.say(printable(warning), "yellow", mark="!")

    def show(self, event: Json, state: LoopView) -> None:
        """Prints an event. Call it before the event is applied to the state."""
        payload, say = event["payload"], self._screen.say
        agent = state.agents.get(event["node_id"])
        label = self._paint(f"[{one_line(agent.label)}] ", "magenta") if agent else ""
        if (denial := self._denials.line(event)) and not self.verbose:
            say(denial, "yellow", mark="✗")
        match event["kind"]:
            case "tool.result":
                call = state.running_calls.get((event["node_id"], payload["id"])) or payload
                if not event["depth"] or self.verbose or payload.get("diff"):
                    self._tool(call, payload, label)
            case "permission.decision" if not is_ask(event):
                if self.verbose or (payload.get("decided_by") == "human" and payload.get("ask_id")):
                    call = state.running_calls.get((event["node_id"], payload["tool_call_id"]), {})
                    if (
                        not event["depth"]
                        and call.get("name") == payload["tool"]
                        and call["id"] not in self._decided
                    ):
                        self._decided[call["id"]] = decision_text(payload)
                    else:
                        self._decision(payload, label)
            case "job.end":
                say(
                    job_end_text(payload), "yellow" if payload.get("exit_code") else "dim", mark="■"
                )
            case "question.answer" if event["depth"]:
                say(f"{label}You answered: {one_line(', '.join(payload['choices'] or ()))}")
            case "notice" if payload["text"] not in self._warned:
                say("\n".join(text_lines(payload["text"])), "yellow", mark="!")
            case _ if not event["depth"]:
                self._root_event(event["kind"], payload)

    def unfold(self) -> None:
        self._screen.add(self.folded or [self._paint("  Nothing is folded.", "dim")], spaced=True)

    def end_answer(self, whole: str = "") -> None:
        if self.answer:
            self.answer.finish(whole)
        self.answer = None

    def _root_event(self, kind: str, payload: Json) -> None:
        say = self._screen.say
        match kind:
            case "user.input" if payload.get("by") != "fuse":
                self._last_error = ""
                self._input(payload.get("typed") or payload["content"])
            case "model.call.start":
                self.end_answer()
                self.answer = StreamedAnswer(self._screen)
                self._thinking, self._thinking_shown = [], False
            case "model.delta" if self.answer:
                self._thinking.append(payload.get("thinking", ""))
                if payload["text"]:
                    self._show_thinking()
                    self.answer.feed(payload["text"])
            case "model.retry":
                self._thinking, self._thinking_shown = [], False
                self.answer = StreamedAnswer(self._screen)
                say(retry_text(payload), "yellow", mark="!")
            case "model.call.end":
                self._thinking = [payload.get("thinking", "")]
                self._show_thinking()
                self.answer = self.answer or StreamedAnswer(self._screen)
                self._last_text = payload.get("content") or ""
                self.end_answer(self._last_text)
            case "context.summarize":
                before, after = payload["tokens_before"], payload["tokens_after"]
                say(f"Compacted the conversation from {before:,} to {after:,} tokens.", "dim")
            case "conversation.rewind":
                say(rewind_text(payload), "dim")
            case "error":
                self._error(payload["err"])
            case "loop.parked" | "loop.finished":
                self._end(payload.get("status", "done"), payload.get("content") or "")

    def _show_thinking(self) -> None:
        """Once for a reply, above its text."""
        if self._thinking_shown or not (text := "".join(self._thinking).strip()):
            return
        self._thinking_shown, width = True, self._screen.width
        rows = self._output([row for line in text_lines(text) for row in wrap(line, width - 5)])
        if self.verbose:
            self._screen.add([self._paint("∴ Thought", "dim"), *rows], spaced=True)
        else:
            self.folded = rows
            line = thought_line(text, width - 1, "Ctrl+O")
            self._screen.add([self._paint(line, "dim")], spaced=True)

    def _input(self, text: str) -> None:
        rows = [row for line in text_lines(text) for row in wrap(line, self._screen.width - 3)]
        rows = [f"{' ' if index else '>'} {row}" for index, row in enumerate(rows)]
        rows = [self._paint(row, "bold cyan") for row in rows]
        self._screen.add(self._fold(rows, _FOLDED_INPUT_ROWS), spaced=True)

    def _end(self, status: str, content: str) -> None:
        self.end_answer()
        if status == "cancelled":
            self._screen.say("Interrupted. Tell fuse what to do instead.", "yellow", mark="■")
        elif status == "error" and not self._last_error:
            self._error(content)
        elif self._last_text == content == "":
            self._screen.say("The model's answer was empty.", "yellow", mark="!")
        elif status == "done" and self._last_text is not None:
            # fuse may have added a note, such as which citations are unbacked.
            said = self._last_text.strip()
            StreamedAnswer(self._screen).finish(content.strip().removeprefix(said))
        self._last_text = None

    def _error(self, message: str) -> None:
        self.end_answer()
        self._last_error = message
        self._screen.say("\n".join(text_lines(message)), "red", mark="✗")

    def _decision(self, decision: Json, label: str) -> None:
        allowed = decision["verdict"] == "allow"
        mark = self._paint("✓", "green") if allowed else self._paint("✗", "red")
        what = one_line(f"{decision['tool']} {decision.get('command') or ''}".strip())
        line = f"{mark} {label}{self._paint(f'{what} ({decision_text(decision)})', 'dim')}"
        self._screen.add(wrap(line, self._screen.width - 1, "  "), spaced=True)

    def _tool(self, call: Json, result: Json, label: str) -> None:
        name, width, paint = result["name"], self._screen.width, self._paint
        failed = bool(result["is_error"] or result.get("exit_code"))
        what = summary(name, call.get("args"))
        what = what if self.verbose else clip(what, 2 * width)
        mark = paint("✗", "red") if failed else paint("●", "green")
        head = f"{mark} {label}{paint(one_line(name), 'bold')} {what}".rstrip()
        if not label and (decided := self._decided.pop(result["id"], "")):
            head += paint(f" ({decided})", "dim")
        lines = result_lines(result) if result["result"].strip() else []
        whole = self.verbose or call.get("by") == "user"
        if result.get("outcome") == "cancelled":
            head, lines = head + paint(" · interrupted", "dim"), lines[:-1]  # a note for the model
        if name == "exit_plan" and not failed:
            # The panel that showed it is gone.
            plan = text_lines(str((call.get("args") or {}).get("plan", "")))
            rows = [f"  {row}" for line in plan for row in wrap(line, width - 3)]
            head = f"{mark} {paint('Plan', 'bold')}"
            rows += self._output([row for line in lines for row in wrap(line, width - 5)])
        elif result.get("diff") and not failed:
            rows = [f"  {line}" for line in diff_lines(result["diff"], paint)]
            self.folded_diff = rows if len(rows) > _FOLDED_DIFF_ROWS + 1 else self.folded_diff
            rows = rows if whole else self._fold(rows, _FOLDED_DIFF_ROWS)
        elif whole:
            rows = self._output(lines)
        elif traits_of(name).concurrent and not failed:
            self.folded = self._output(lines)
            head, rows = head + paint(f" · {count(len(lines), 'line')}", "dim"), []
        else:
            shown = [row for line in lines for row in wrap(line, width - 5)]
            rows = self._fold(self._output(shown), _FOLDED_ROWS)
        self._screen.add([*wrap(head, width - 1, "  "), *rows], spaced=True)

    def _output(self, lines: list[str]) -> list[str]:
        return [self._paint(f"  │ {line}".rstrip(), "dim") for line in lines]

    def _fold(self, rows: list[str], limit: int) -> list[str]:
        """Hides the middle of long output. A command's result is usually on its last lines."""
        if len(rows) <= limit + 1:
            return rows
        self.folded = rows
        note = self._paint(f"  … {len(rows) - limit} more lines (Ctrl+O shows them)", "dim")
        return [*rows[: limit // 2], note, *rows[limit // 2 - limit :]]
