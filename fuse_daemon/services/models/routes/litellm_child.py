"""The child process that calls providers through litellm."""

import asyncio
import json
import os
import re
import socket
from contextlib import suppress
from typing import Any

from fuse_daemon.services.models.routes.child_side import DONE, event, incoming_calls

_MAX_REQUEST_BYTES = 1 << 30
# The daemon has its own, shorter limits.
_TIMEOUT_SECONDS = 3600


async def _relay(litellm: Any, call: dict[str, Any], writer: asyncio.StreamWriter) -> None:
    try:
        stream = await litellm.acompletion(
            **call["request"], **call["options"], max_retries=0, timeout=_TIMEOUT_SECONDS
        )
        try:
            async for chunk in stream:
                fields = chunk.model_dump(exclude_none=True)
                if "usage" in fields:
                    # litellm knows no price for many models.
                    with suppress(Exception):
                        fields["usage"].setdefault("cost", _cost(litellm, call, chunk.usage))
                writer.write(event(**fields))
                await writer.drain()
        finally:
            await stream.aclose()
        writer.write(DONE)
    except Exception as error:
        writer.write(event(error=_describe(error)))


def _cost(litellm: Any, call: dict[str, Any], usage: Any) -> float:
    return float(sum(litellm.cost_per_token(call["request"]["model"], usage_object=usage)))


def _describe(error: Exception) -> dict[str, Any]:
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", {})
    text = str(error).partition("\nTraceback")[0]
    return {
        "message": re.sub(r"^(?:litellm\.\w+: )+", "", text),
        "type": type(error).__name__,
        "code": getattr(error, "status_code", None),
        "headers": {k.lower(): v for k, v in headers.items() if k.lower().startswith("retry-")},
    }


async def _serve(litellm: Any, connection: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=_MAX_REQUEST_BYTES)
    try:
        relay = asyncio.create_task(_relay(litellm, json.loads(await reader.readline()), writer))
        # The daemon cancels a call by closing its socket.
        cancelled = asyncio.create_task(reader.read())
        await asyncio.wait([relay, cancelled], return_when=asyncio.FIRST_COMPLETED)
        relay.cancel()
        cancelled.cancel()
    finally:
        writer.close()


async def main() -> None:
    # Or litellm fetches its tables from the internet, and loads any `.env` that it finds.
    os.environ.update(
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
        LITELLM_MODE="PRODUCTION",
    )
    import litellm

    litellm.telemetry = False
    litellm.drop_params = True
    litellm.disable_hf_tokenizer_download = True
    # Lets it add what a provider insists on, such as a tool list for a summary of tool calls.
    litellm.modify_params = True
    calls = incoming_calls()
    running: set[asyncio.Task[None]] = set()
    while True:
        connection = await asyncio.to_thread(next, calls, False)
        if isinstance(connection, socket.socket):
            running.add(task := asyncio.create_task(_serve(litellm, connection)))
            task.add_done_callback(running.discard)
        elif connection is False or not running:
            return


if __name__ == "__main__":
    asyncio.run(main())
