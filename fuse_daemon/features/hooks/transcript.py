"""The conversation as a file in Claude Code's form, for a hook that reads it."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fuse_daemon.core.errors import Unavailable
from fuse_daemon.core.events import Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.hooks.tool_forms import forms_of
from fuse_daemon.services.models.base import AssistantMessage, Message, ToolMessage


@contextmanager
def transcript_file(context: LoopContext, messages: Sequence[Message]) -> Iterator[Path]:
    """Commands can read the scratch directory, so the file lasts only while the hook runs."""
    path = Path(os.path.realpath(context.scratch), f"transcript-{os.urandom(8).hex()}.jsonl")
    try:
        try:
            with open(path, "x", encoding="utf-8", errors="replace") as file:
                for message in messages:
                    entry = context.secrets.redact(_entry(message, context))
                    print(json.dumps(entry, ensure_ascii=False, separators=(",", ":")), file=file)
        except OSError as error:
            raise Unavailable(f"its transcript cannot be written: {error.strerror}") from None
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def _entry(message: Message, context: LoopContext) -> Json:
    role, content = "user", list[Json]()
    if isinstance(message, AssistantMessage):
        role = "assistant"
        content += [{"type": "text", "text": message.content}] if message.content else []
        for call in message.tool_calls:
            for form in _forms(call.name, call.args, context.workspace):
                content.append({"type": "tool_use", "id": call.id} | form)
    elif isinstance(message, ToolMessage):
        result = {"content": message.content, "is_error": message.is_error}
        content.append({"type": "tool_result", "tool_use_id": message.call_id} | result)
    said = {"role": role, "content": content or message.content}
    return {"type": role, "sessionId": context.loop_id, "message": said}


def _forms(tool: str, args: Json, workspace: Path) -> list[Json]:
    try:
        forms = forms_of(tool, args, workspace)
    except (TypeError, ValueError):
        # The history also holds calls whose arguments were refused.
        return [{"name": tool, "input": args}]
    return [{"name": form.names[0], "input": form.input} for form in forms]
