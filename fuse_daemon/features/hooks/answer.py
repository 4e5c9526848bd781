"""Reads what a hook said: its exit code, and the JSON on its stdout."""

import json
import re
from typing import Any

from msgspec import Struct

from fuse_daemon.core.events import Json
from fuse_daemon.engine.workspace_access import ProgramResult

MAX_TEXT = 10_000
_BLOCKS = 2
# Bash and Python exit with 2 for these, as a hook does to block.
_NOT_STARTED = re.compile(
    r"can't open file|syntax error|numeric argument required|invalid option|\\r"
    r"|(command|required file) not found|bad interpreter"
)
_NO_REASON = "It gave no reason."
_DECISIONS = ("", "allow", "approve", "defer", "ask", "deny", "block")


class HookAnswer(Struct, frozen=True):
    """A hook's `allow` is not kept: only the gate allows."""

    # Each of these four is a reason, or empty.
    block: str = ""
    ask: str = ""
    halt: str = ""
    failure: str = ""
    # For the model, and for the user.
    context: str = ""
    message: str = ""
    updated_input: Json | None = None
    # Its errors are like those of a script that cannot start.
    may_not_have_started: bool = False


def read_answer(ran: ProgramResult, *, text_is_context: bool) -> HookAnswer:
    """JSON counts with any exit code."""
    if ran.timed_out:
        return HookAnswer(failure="it timed out")
    output, errors = ran.stdout.strip(), _text(ran.stderr)
    said = _json_in(output)
    specific = said.get("hookSpecificOutput") if said else None
    fields = (said or {}) | (specific if isinstance(specific, dict) else {})
    decisions = {_text(fields.get(key)).lower() for key in ("permissionDecision", "decision")}
    reason = _text(fields.get("permissionDecisionReason") or fields.get("reason"))
    updated = fields.get("updatedInput")
    failure = ""
    if ran.code not in (0, _BLOCKS):
        last_words = " ".join(errors[-300:].split()).rstrip(".")
        failure = f"it exited with code {ran.code}" + (f": {last_words}" if errors else "")
    elif said is None and not ran.code and not text_is_context and _is_meant_as_json(output):
        failure = "its output is not one valid JSON object"
    elif not decisions.issubset(_DECISIONS) or not isinstance(updated, dict | None):
        failure = "its decision or its `updatedInput` cannot be read"
    blocks = ran.code == _BLOCKS or not decisions.isdisjoint(("deny", "block"))
    plain = output if said is None and text_is_context and not ran.code else ""
    return HookAnswer(
        block=(reason or errors or _text(output) or _NO_REASON) if blocks else "",
        ask=(reason or _NO_REASON) if "ask" in decisions else "",
        halt=(_text(fields.get("stopReason")) or _NO_REASON) * (fields.get("continue") is False),
        failure="" if blocks else failure,
        context=_text(fields.get("additionalContext") or plain),
        message=_text(fields.get("systemMessage")),
        updated_input=updated if isinstance(updated, dict) else None,
        may_not_have_started=bool(ran.code and not said and _NOT_STARTED.search(errors)),
    )


def _json_in(output: str) -> Json | None:
    """All of the output, or its last line: a script may print a log first."""
    for text in (output, output.rpartition("\n")[2]):
        try:
            if isinstance(found := json.loads(text.removeprefix("\ufeff")), dict):
                return found
        except (ValueError, RecursionError):
            continue
    return None


def _is_meant_as_json(output: str) -> bool:
    return output.startswith("{") or 'ecision"' in output


def _text(value: Any) -> str:
    text = str(value or "").strip().encode(errors="replace").decode().replace("\0", "")
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[: MAX_TEXT // 2]}\n[The middle is left out.]\n{text[-MAX_TEXT // 2 :]}"
