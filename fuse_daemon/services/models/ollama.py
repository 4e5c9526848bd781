"""Asks Ollama for a model's window. It silently cuts a longer prompt, and its default is small."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fuse_daemon.services.models.routes.gateway import GatewayRoute

OLLAMA_PORT = 11434
DEFAULT_WINDOW = 4096
_LOADING_SECONDS = 120
_WRONG_SHAPE = (AttributeError, LookupError, StopIteration, TypeError, ValueError)


async def ollama_window(route: "GatewayRoute", model: str) -> int | None:
    """None if the server does not say."""
    if window := await _loaded_window(route, model):
        return window
    # The window depends on the server's settings and memory, and is fixed as the model loads.
    # A request without a prompt only loads it.
    await route.ask_json("/api/generate", {"model": model, "stream": False}, _LOADING_SECONDS)
    if window := await _loaded_window(route, model):
        return window
    with suppress(*_WRONG_SHAPE):
        shown = await route.ask_json("/api/show", {"model": model})
        if own := re.search(r"^num_ctx\s+([1-9][0-9]*)", shown.get("parameters") or "", re.M):
            return int(own[1])
        # Ollama's cloud runs a model with the largest window that it has.
        if shown.get("remote_host"):
            return next(int(v) for k, v in shown["model_info"].items() if "context_length" in k)
    return None


async def _loaded_window(route: "GatewayRoute", model: str) -> int | None:
    with suppress(*_WRONG_SHAPE):
        for loaded in (await route.ask_json("/api/ps"))["models"]:
            if {model, f"{model}:latest"} & {loaded.get("name"), loaded.get("model")}:
                return max(int(loaded["context_length"]), 0) or None
    return None
