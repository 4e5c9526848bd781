"""For tests that call a model without a daemon."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.core.config.credentials import config_secrets
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.secrets import Secrets, environment_secrets
from fuse_daemon.services.models.base import Request, ToolMessage, ToolSpec, UserMessage
from fuse_daemon.services.models.router import ModelRouter, RunOptions

BASH = ToolSpec("bash", "Runs a command.", {"properties": {"command": {"type": "string"}}})


def ask(*messages, tools=(BASH,), **options):
    return Request("Be brief.", messages or [UserMessage("go")], tools, **options)


def answered(reply):
    results = (ToolMessage(call.id, call.name, "ok") for call in reply.message.tool_calls)
    return [reply.message, *results]


async def converse(model, turns, request=None, progress=None):
    """Answers each call with "ok", and returns the messages."""
    request = request or ask()
    history = list(request.messages)
    for _ in range(turns):
        history += answered(await model.complete(replace(request, messages=history), progress))
    return history


@dataclass
class Watcher:
    texts: list = field(default_factory=list)
    thoughts: list = field(default_factory=list)
    notices: list = field(default_factory=list)
    retries: list = field(default_factory=list)

    async def text(self, delta):
        self.texts.append(delta)

    async def thinking(self, delta):
        self.thoughts.append(delta)

    async def notice(self, text):
        self.notices.append(text)

    async def retry(self, reason, wait_seconds, outcome):
        self.retries.append((reason, wait_seconds))


@dataclass
class Opener:
    router: ModelRouter
    home: Path
    url: str

    async def __call__(self, *, environment=None, gateway=None, run=None, trace=None, **alias):
        """Opens the one alias of a config, by default on the scripted gateway."""
        config = {
            "gateway": {"url": self.url, **(gateway or {})},
            "models": {"default": "main", "main": {"id": "scripted", **alias}},
        }
        (self.home / "config.yml").write_text(json.dumps(config))
        environment = {"HOME": str(self.home), **(environment or {})}
        loaded = load_config(self.home, None, environment)
        secrets = Secrets([*environment_secrets(environment), *config_secrets(loaded.config)])
        return await self.router.open("", loaded, environment, secrets, run or RunOptions(trace))
