"""The table of providers, and how an alias is matched to one."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct, convert

from fuse_daemon.core.config.sections.models import ModelAlias
from fuse_daemon.core.events import Json


class ModelProvider(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults describe a server that fuse knows nothing about."""

    title: str = "The gateway"
    api: str = "chat"
    url: str = ""
    # Variables that replace `url`, and variables that hold the key.
    url_variables: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    # What `fuse init` chooses.
    model: str = ""
    # What comes before a model's id in the table of prices.
    price_prefix: str = ""
    # The efforts that it takes, if that table does not say.
    efforts: tuple[str, ...] = ()

    # The rest is for the chat API only.
    refused_fields: frozenset[str] = frozenset()
    takes_cache_key: bool = False
    # It wants `reasoning: {effort}` in place of `reasoning_effort`.
    nests_effort: bool = False
    # It shows its thinking only if Google's `thinking_config` asks for it.
    takes_thinking_config: bool = False
    marks_result_parts: bool = False
    # It refuses a user message straight after a tool result.
    needs_reply_after_results: bool = False
    # Fields that every earlier reply must have, and the first call of each.
    reply_defaults: Json = {}
    call_defaults: Json = {}

    def is_at(self, url: str) -> bool:
        return bool(self.url) and urlsplit(url).hostname == urlsplit(self.url).hostname

    def url_variable(self, environment: Mapping[str, str]) -> str:
        """The one that is set, if any."""
        return next((name for name in self.url_variables if environment.get(name, "").strip()), "")


@cache
def providers() -> dict[str, ModelProvider]:
    table = tomllib.loads(Path(__file__).with_name("providers.toml").read_text("utf-8"))
    return convert(table, dict[str, ModelProvider])


def provider_of(alias: ModelAlias, url: str) -> ModelProvider:
    """By its host. Behind a proxy, by the variable of its key."""
    known = providers().values()
    by_key = (one for one in known if alias.api_key_env in one.keys and alias.api == one.api)
    return next((one for one in known if one.is_at(url)), None) or next(by_key, ModelProvider())
