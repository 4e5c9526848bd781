"""The child process that runs the local model, one call at a time."""

import json
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import ModelError
from fuse_daemon.services.models.local import catalog, hub, tool_text
from fuse_daemon.services.models.routes.child_side import DONE, event, incoming_calls
from fuse_proto.text import one_line


class Engine:
    def __init__(self, name: str, notice: Callable[[str], None]) -> None:
        try:
            import mistralrs
        except ImportError:
            raise ModelError(catalog.NO_ENGINE) from None
        chosen = None if name else catalog.choose(catalog.Machine.this(), hub.is_available)
        name = chosen.id if chosen else name
        folder = hub.fetch(name, notice)
        notice(f"Loading {name}.")
        # Of a model that the config names, `fuse init` has said it already.
        if chosen and chosen.trial_only:
            notice(catalog.TRIAL_NOTICE.format(name))
        self._library: Any = mistralrs
        self._runner = self._library.Runner(
            which=self._library.Which.Plain(model_id=str(folder)),
            in_situ_quant="Q8_0",
            token_source="none",
            max_seqs=1,
            prefix_cache_n=2,
        )

    def stream(self, request: Json) -> Iterator[bytes]:
        chunks = self._runner.send_chat_completion_request(
            self._library.ChatCompletionRequest(
                model="default",
                messages=tool_text.plain_messages(request),
                max_tokens=request["max_tokens"],
                temperature=0.0,
                enable_thinking=False,
                # A small model would go on, and invent the result.
                stop_seqs=[tool_text.CLOSE],
                stream=True,
            )
        )
        output, shown, finish_reason, usage = "", 0, "stop", {}
        for chunk in chunks:
            output += chunk.choices[0].delta.content or ""
            finish_reason = chunk.choices[0].finish_reason or finish_reason
            if chunk.usage:
                usage = {n: getattr(chunk.usage, n) for n in ("prompt_tokens", "completion_tokens")}
            visible = tool_text.visible_text(output)
            yield event(choices=[{"delta": {"content": visible[shown:]}}])
            shown = len(visible)
        calls = [{"index": n, "function": f} for n, f in enumerate(tool_text.tool_calls(output))]
        last = {"content": tool_text.answer_text(output)[shown:], "tool_calls": calls}
        yield event(choices=[{"delta": last, "finish_reason": finish_reason}], usage=usage)
        yield DONE


def _serve(connection: socket.socket, name: str, engine: Engine | None) -> Engine | None:
    def notice(text: str) -> None:
        connection.sendall(event(notice=text))

    try:
        with connection.makefile("rb") as lines:
            request = json.loads(lines.readline())["request"]
        engine = engine or Engine(name, notice)
        for data in engine.stream(request):
            connection.sendall(data)
    except Exception as error:
        with suppress(OSError):
            connection.sendall(_failure(error, loaded=engine is not None))
    return engine


def _failure(error: Exception, *, loaded: bool) -> bytes:
    if loaded:
        # Sampling is greedy, so another attempt would end the same way.
        return event(error={"message": str(error), "code": 400})
    if isinstance(error, ModelError):
        return event(cannot_run=one_line(str(error)))
    fix = "Name a chat model that mistral.rs supports, or run `fuse init`."
    return event(cannot_run=one_line(f"The local model cannot be loaded: {error!s:.300}. {fix}"))


def main(name: str) -> None:
    # With a thread on every core, one other busy program all but stops the engine.
    os.environ.setdefault("RAYON_NUM_THREADS", str(max(1, catalog.Machine.this().cores // 2)))
    engine = None
    for connection in incoming_calls():
        if connection is None:
            return
        with connection:
            engine = _serve(connection, name, engine)


if __name__ == "__main__":
    main(sys.argv[1])
