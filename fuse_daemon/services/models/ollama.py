"""Asks Ollama for a model's window. It silently cuts a longer prompt, and its default is small."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from fuse_daemon.services.models.base import (
    AssistantMessage,
    ContextOverflow,
    Model,
    ModelInfo,
    Progress,
    Reply,
    Request,
)
from fuse_daemon.services.models.wire.decoder import BYTES_PER_TOKEN

if TYPE_CHECKING:
    from fuse_daemon.services.models.routes.gateway import GatewayRoute

OLLAMA_PORT = 11434
DEFAULT_WINDOW = 4096
_LOADING_SECONDS = 120
_WRONG_SHAPE = (AttributeError, LookupError, StopIteration, TypeError, ValueError)


class OllamaModel:
    """Learns the window at the first call, as loading the model would hold up a shell's start."""

    def __init__(
        self, route: "GatewayRoute", build: Callable[[int | None], Model], window: int | None
    ) -> None:
        """`build` makes the model for a window. `window` is None unless the model is loaded."""
        self._route, self._build, self._window = route, build, window
        self._model, self._asked = build(window), window is not None

    @property
    def info(self) -> ModelInfo:
        return self._model.info

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        if not self._asked:
            told = self.info.warnings
            self._window = await ollama_window(self._route, self.info.id)
            self._model, self._asked = self._build(self._window), True
            for warning in self.info.warnings:
                if progress and warning not in told:
                    await progress.notice(warning)
        if self._window and _size(request) // BYTES_PER_TOKEN > self._window:
            raise ContextOverflow(
                f"The prompt does not fit the {self._window} tokens that Ollama gives "
                f"{self.info.id}. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
            )
        return await self._model.complete(request, progress)


def _size(request: Request) -> int:
    replies = (m for m in request.messages if isinstance(m, AssistantMessage))
    arguments = [call.args for reply in replies for call in reply.tool_calls]
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    texts = [request.system, json.dumps([arguments, tools]), *(m.content for m in request.messages)]
    return sum(map(len, texts))


async def ollama_window(route: "GatewayRoute", model: str) -> int | None:
    """None if the server does not say."""
    if window := await loaded_window(route, model):
        return window
    # The window depends on the server's settings and memory, and is fixed as the model loads.
    # A request without a prompt only loads it.
    await route.ask_json("/api/generate", {"model": model, "stream": False}, _LOADING_SECONDS)
    if window := await loaded_window(route, model):
        return window
    with suppress(*_WRONG_SHAPE):
        shown = await route.ask_json("/api/show", {"model": model})
        if own := re.search(r"^num_ctx\s+([1-9][0-9]*)", shown.get("parameters") or "", re.M):
            return int(own[1])
        # Ollama's cloud runs a model with the largest window that it has.
        if shown.get("remote_host"):
            return next(int(v) for k, v in shown["model_info"].items() if "context_length" in k)
    return None


async def loaded_window(route: "GatewayRoute", model: str) -> int | None:
    with suppress(*_WRONG_SHAPE):
        for loaded in (await route.ask_json("/api/ps"))["models"]:
            if {model, f"{model}:latest"} & {loaded.get("name"), loaded.get("model")}:
                return max(int(loaded["context_length"]), 0) or None
    return None
