"""Builds the config settings for each kind of model that `fuse init` offers."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from typing import Any, TypeVar

import anyio
from msgspec import Struct

from fuse_daemon.core.config.sections.models import Gateway, ModelAlias, Models
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.services.models.local import catalog
from fuse_daemon.services.models.ollama import DEFAULT_WINDOW, OLLAMA_PORT, ollama_window
from fuse_daemon.services.models.profiles import facts_of
from fuse_daemon.services.models.providers import providers
from fuse_daemon.services.models.routes.connections import Connections
from fuse_daemon.services.models.routes.gateway import GatewayRoute

Settings = dict[tuple[str, ...], Any]
T = TypeVar("T")

HEADER = files(__package__).joinpath("header.yml").read_text()
_USEFUL_WINDOW = 32768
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
    return _ask_server(url, key, environment, GatewayRoute.list_models)


def _ask_server(
    url: str,
    key: str,
    environment: Mapping[str, str],
    question: Callable[[GatewayRoute], Awaitable[T]],
) -> T:
    async def ask() -> T:
        connections = Connections()
        try:
            route = GatewayRoute(
                connections, url, key, environment, url_setting="the URL", key_setting="the setting"
            )
            return await question(route)
        finally:
            await connections.aclose()

    return anyio.run(ask)


def key_variable(provider: str, environment: Mapping[str, str]) -> str:
    """The provider's variable that is set, if any."""
    return next((key for key in providers()[provider].keys if environment.get(key)), "")


def provider(name: str, model_id: str, environment: Mapping[str, str]) -> Choice:
    row, found = providers()[name], key_variable(name, environment)
    variable, url, where = found or row.keys[0], row.url, row.title
    if url_variable := row.url_variable(environment):
        url = checked_url(environment[url_variable].strip(), f"a full URL in {url_variable}")
        where = f"{_shown(url)}, from {url_variable}"
    notes = [] if found else [f"{variable} is not set. Export it where you run fuse."]
    # litellm's names begin with the provider's. So do some of OpenRouter's own.
    bare = model_id.removeprefix(f"{name}/")
    model_id = model_id if name == "openrouter" and "/" not in bare else bare
    fields: dict[str, Any] = {"id": model_id or row.model, "api": row.api}
    fields |= {"api_base": url, "api_key_env": variable}
    alias = ModelAlias(**fields)
    facts = facts_of(alias, row)
    window = facts.context_window or alias.context_window
    if not facts.context_window:
        notes.append(f"The window of {alias.id} is unknown. Check `context_window` in the config.")
    return Choice(
        f"{alias.id}, with the key in {variable}. Your code goes to {where}",
        _alias(name, **fields, context_window=window),
        tuple(notes),
    )


def _shown(url: str) -> str:
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", url)


def checked_url(url: str, what: str = "the gateway's full URL") -> str:
    try:
        return Gateway(url=url).url
    except ValueError:
        raise BadRequest(f"Write {what}, such as http://localhost:4000/v1.") from None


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
    return Choice(f"{model_id}, through the gateway at {_shown(url)}", settings)


def ollama(model_id: str, environment: Mapping[str, str]) -> Choice:
    url = ollama_url(environment)
    listed = listed_models(url, "", environment)
    model_id = model_id or best(listed)
    if model_id not in listed and f"{model_id}:latest" not in listed:
        raise BadRequest(
            f"Ollama at {url} does not list {model_id or 'a chat model'}. "
            "Start it with `ollama serve`, and get a model with `ollama pull`."
        )
    return Choice(
        f"{model_id}, in the Ollama at {url}", _alias("ollama", id=model_id, api_base=url)
    )


def with_window(choice: Choice, environment: Mapping[str, str]) -> Choice:
    """Adds an Ollama model's window. Asking loads the model, so it waits until it is chosen."""
    fields = choice.settings.get(("models", "ollama"))
    if not fields:
        return choice
    question = partial(ollama_window, model=fields["id"])
    window = _ask_server(fields["api_base"], "", environment, question)
    said = f"Ollama runs it with a window of {window} tokens."
    if not window:
        given = environment.get("OLLAMA_CONTEXT_LENGTH", "")
        window = int(given) if re.fullmatch(r"[1-9][0-9]*", given) else DEFAULT_WINDOW
        said = f"Ollama does not say how large its window is, so fuse assumes {window} tokens."
    if window < _USEFUL_WINDOW:
        said += (
            f" That is little for an agent: start Ollama with OLLAMA_CONTEXT_LENGTH="
            f"{_USEFUL_WINDOW}, and run `fuse init --ollama` again."
        )
    return Choice(choice.label, _alias("ollama", **fields, context_window=window), (said,))


def ollama_url(environment: Mapping[str, str]) -> str:
    """OLLAMA_HOST is a URL, `host`, `host:port` or `:port`."""
    given = environment.get("OLLAMA_HOST", "").strip().rstrip("/")
    if "://" not in given:
        port = "" if re.search(r":[0-9]+$", given) else f":{OLLAMA_PORT}"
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
