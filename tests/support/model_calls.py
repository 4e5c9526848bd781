"""For tests that call a model without a daemon."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from fuse_daemon.core.config.credentials import config_secrets
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.secrets import Secrets, environment_secrets
from fuse_daemon.services.models.base import Request, ToolSpec, UserMessage
from fuse_daemon.services.models.router import ModelRouter

BASH = ToolSpec("bash", "Runs a command.", {"properties": {"command": {"type": "string"}}})


def ask(*messages, tools=(BASH,), **options):
    return Request("Be brief.", messages or [UserMessage("go")], tools, **options)


@dataclass
class Watcher:
    texts: list = field(default_factory=list)
    notices: list = field(default_factory=list)
    retries: list = field(default_factory=list)

    async def text(self, delta):
        self.texts.append(delta)

    async def notice(self, text):
        self.notices.append(text)

    async def retry(self, reason, wait_seconds, outcome):
        self.retries.append((reason, wait_seconds))


@dataclass
class Opener:
    router: ModelRouter
    home: Path
    url: str

    async def __call__(self, *, environment=None, trace=None, gateway=None, **alias):
        """Opens the one alias of a config, by default on the scripted gateway."""
        config = {
            "gateway": {"url": self.url, **(gateway or {})},
            "models": {"default": "main", "main": {"id": "scripted", **alias}},
        }
        (self.home / "config.yml").write_text(json.dumps(config))
        environment = {"HOME": str(self.home), **(environment or {})}
        loaded = load_config(self.home, None, environment)
        secrets = Secrets([*environment_secrets(environment), *config_secrets(loaded.config)])
        return await self.router.open("", loaded, environment, secrets, trace)
