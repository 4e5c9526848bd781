"""Builds the config settings for each kind of model that `fuse init` offers."""

import os
import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from importlib.util import find_spec
from typing import Any

import anyio
from msgspec import Struct

from fuse_daemon.core.config.sections.models import Gateway, Models
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.services.models.local import catalog
from fuse_daemon.services.models.routes.connections import Connections
from fuse_daemon.services.models.routes.gateway import GatewayRoute

Settings = dict[tuple[str, ...], Any]

HEADER = files(__package__).joinpath("header.yml").read_text()
PROVIDERS = tomllib.loads(files(__package__).joinpath("providers.toml").read_text())
_OLLAMA_PORT = 11434
_OLLAMA_WINDOW = 32768
# Families that call tools well, the best first.
_PREFERRED = (
    *("sonnet", "opus", "gpt-5", "coder", "devstral", "gpt-oss"),
    *("qwen", "mistral", "llama3", ""),
)
# `*` is a LiteLLM wildcard. Ollama sends a `cloud` model's prompts to its own servers.
_ONLY_BY_NAME = re.compile(r"\*|embed|rerank|whisper|tts|image|dall-e|moderation|[:-]cloud$", re.I)


class Choice(Struct, frozen=True):
    label: str
    settings: Settings
    notes: tuple[str, ...] = ()


def _alias(name: str, **fields: Any) -> Settings:
    return {("models", "default"): name, ("models", name): fields}


def listed_models(url: str, key: str, environment: Mapping[str, str]) -> list[str]:
    async def ask() -> list[str]:
        connections = Connections()
        try:
            return await GatewayRoute(
                connections, url, key, environment, url_setting="the URL", key_setting="the setting"
            ).list_models()
        finally:
            await connections.aclose()

    return anyio.run(ask)


def key_variable(provider: str, environment: Mapping[str, str]) -> str:
    """The provider's variable that is set, if any."""
    return next((key for key in PROVIDERS[provider]["keys"] if environment.get(key)), "")


def provider(name: str, model_id: str, environment: Mapping[str, str]) -> Choice:
    row, found = PROVIDERS[name], key_variable(name, environment)
    variable = found or row["keys"][0]
    fields = {"id": row["id"], "context_window": row["context_window"]}
    if model_id:
        fields = {"id": f"{name}/{model_id.removeprefix(f'{name}/')}"}
    return Choice(
        f"{fields['id']}, with the key in {variable}. Your code goes to {name}",
        _alias(name, provider="litellm", **fields, api_key_env=variable),
        () if found else (f"{variable} is not set. Export it where you run fuse.",),
    )


def checked_url(url: str) -> str:
    try:
        return Gateway(url=url).url
    except ValueError:
        raise BadRequest(
            "Write the gateway's full URL, such as http://localhost:4000/v1."
        ) from None


def best(listed: list[str]) -> str:
    usable = [name for name in listed if not _ONLY_BY_NAME.search(name)]
    return next((name for family in _PREFERRED for name in usable if family in name.lower()), "")


def gateway(url: str, listed: list[str], model_id: str, models: Models) -> Choice:
    # The user may have given a built-in alias's name to a model that is elsewhere.
    aliases = {
        entry.id: name
        for name, entry in models.aliases.items()
        if entry.provider == "gateway" and not entry.api_base
    }
    model_id = model_id or next((known for known in aliases if known in listed), best(listed))
    if not model_id:
        raise BadRequest(
            "That gateway lists no models for chat. Start it, check the URL (it usually ends in "
            "/v1) and the key (LLM_GATEWAY_KEY), or name the model with --gateway URL --id MODEL."
        )
    settings: Settings = {("gateway", "url"): url}
    if model_id in aliases:
        settings["models", "default"] = aliases[model_id]
    else:
        settings |= _alias("gateway", id=model_id)
    shown = re.sub(r"(?<=//)[^/]*@|\?.*", "", url)
    return Choice(f"{model_id}, through the gateway at {shown}", settings)


def ollama(model_id: str, environment: Mapping[str, str]) -> Choice:
    url = ollama_url(environment)
    listed = listed_models(url, "", environment)
    model_id = model_id or best(listed)
    if model_id not in listed and f"{model_id}:latest" not in listed:
        raise BadRequest(
            f"Ollama at {url} does not list {model_id or 'a chat model'}. "
            "Start it with `ollama serve`, and get a model with `ollama pull`."
        )
    given = environment.get("OLLAMA_CONTEXT_LENGTH", "")
    window = int(given) if re.fullmatch(r"[1-9][0-9]*", given) else _OLLAMA_WINDOW
    return Choice(
        f"{model_id}, in the Ollama at {url}",
        _alias("ollama", id=model_id, api_base=url, context_window=window),
        (f"Run Ollama with OLLAMA_CONTEXT_LENGTH={window}, or it may silently cut long prompts.",),
    )


def ollama_url(environment: Mapping[str, str]) -> str:
    """OLLAMA_HOST is a URL, `host`, `host:port` or `:port`."""
    given = environment.get("OLLAMA_HOST", "").strip().rstrip("/")
    if "://" not in given:
        port = "" if re.search(r":[0-9]+$", given) else f":{_OLLAMA_PORT}"
        given = f"http://{given}{port}"
    return re.sub(r"//(?:0\.0\.0\.0)?(?=:)", "//localhost", given) + "/v1"


def local(model: str) -> Choice:
    """`model` is a name on the hub, a folder, or empty for the best that suits this machine."""
    from fuse_daemon.services.models.local import hub

    if find_spec("mistralrs") is None:
        raise BadRequest(catalog.NO_ENGINE)
    if model.startswith(("/", "~", ".")) or os.path.isdir(model):
        model = os.path.abspath(os.path.expanduser(model))
    if model:
        hub.check(model)
    else:
        model = catalog.choose(catalog.Machine.this(), hub.is_available).id
    notes = []
    if known := catalog.candidates().get(model):
        if not hub.cached(model):
            notes.append(f"The first task downloads it ({known.download_gb} GB).")
        if known.trial_only:
            notes.append(catalog.TRIAL_NOTICE.format(model))
    settings = _alias("local", provider="local", id=model)
    return Choice(f"{model}, on this machine", settings, tuple(notes))
