"""Opens the model that an alias in the config names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import anyio
from msgspec import Struct, field

from fuse_daemon.core.config.load import LoadedConfig, home_of
from fuse_daemon.core.config.sections.models import Gateway, ModelAlias
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.services.models.availability import usable_aliases
from fuse_daemon.services.models.base import Model, ModelError, NoModelConfigured
from fuse_daemon.services.models.budget import CostBudget
from fuse_daemon.services.models.codecs import codec_of
from fuse_daemon.services.models.model import CallSettings, RoutedModel
from fuse_daemon.services.models.ollama import OLLAMA_PORT, OllamaModel, loaded_window
from fuse_daemon.services.models.profiles import describe, facts_of
from fuse_daemon.services.models.providers import ModelProvider, provider_of
from fuse_daemon.services.models.routes.base import ModelRoute
from fuse_daemon.services.models.routes.child import Children, ChildRoute, Launch
from fuse_daemon.services.models.routes.connections import Connections
from fuse_daemon.services.models.routes.gateway import GatewayRoute
from fuse_daemon.services.models.trace import Trace


class RunOptions(Struct, frozen=True):
    """What the flags of one run ask of a model."""

    trace: Path | None = None
    effort: str = ""
    budget: CostBudget = field(default_factory=CostBudget)


class ModelRouter:
    """The daemon has one router, which owns the connections and the child processes."""

    def __init__(self) -> None:
        self._children = Children()
        self._connections = Connections()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._children.aclose()
        await self._connections.aclose()

    async def open(
        self,
        alias: str,
        loaded: LoadedConfig,
        environment: Mapping[str, str],
        secrets: Secrets,
        options: RunOptions | None = None,
    ) -> Model:
        """`environment` is the client's, and `secrets` holds its keys and the config's."""
        config, options = loaded.config, options or RunOptions()
        name, entry = alias or config.models.default, config.models.resolve(alias)
        key = _named_key(name, entry, environment)
        # The variable that an alias names need not look like a secret's.
        secrets.add(key)
        provider, ollama = ModelProvider(), None
        route: ModelRoute
        if entry.provider == "local":
            route = self._local(entry, environment)
        elif entry.provider == "litellm":
            route = self._litellm(entry, key, environment)
        else:
            provider = provider_of(entry, entry.api_base or config.gateway.url)
            gateway = self._gateway(name, entry, provider, key, config.gateway, environment)
            if not loaded.model_configured and not await gateway.list_models():
                raise NoModelConfigured(
                    f"No model is set up, and no gateway lists its models at {config.gateway.url}. "
                    "Run `fuse init`, or set LLM_GATEWAY_URL and LLM_GATEWAY_KEY."
                )
            if name == "ollama" or f":{OLLAMA_PORT}" in (entry.api_base or config.gateway.url):
                ollama = gateway
            route = gateway
        facts = await anyio.to_thread.run_sync(facts_of, entry, provider)
        trace = Trace(options.trace, secrets) if options.trace else None
        settings = CallSettings(secrets, options.budget, entry.retry_for, trace)

        def build(served_window: int | None) -> Model:
            info, profile = describe(
                name,
                entry,
                provider,
                facts,
                config=config,
                effort=options.effort,
                served_window=served_window,
            )
            return RoutedModel(info, profile, codec_of(entry.api), route, settings)

        if ollama:
            return OllamaModel(ollama, build, await loaded_window(ollama, entry.id))
        return build(None)

    async def usable(self, loaded: LoadedConfig, environment: Mapping[str, str]) -> list[str]:
        """The aliases that can answer."""
        shared, entry = loaded.config.gateway, ModelAlias(id="any")

        async def served() -> list[str]:
            models = loaded.config.models
            default = models.resolve()
            # Someone who never set a gateway up may have another program on its default port.
            if not shared.model_fields_set and (default.api_base or default.provider != "gateway"):
                return []
            route = self._gateway("", entry, ModelProvider(), "", shared, environment)
            return await route.list_models()

        return await usable_aliases(loaded.config.models, environment, served)

    def _gateway(
        self,
        name: str,
        entry: ModelAlias,
        provider: ModelProvider,
        key: str,
        gateway: Gateway,
        environment: Mapping[str, str],
    ) -> GatewayRoute:
        url, url_setting = entry.api_base or gateway.url, f"`models.{name}.api_base`"
        variable = provider.url_variable(environment)
        if not entry.api_base:
            url_setting = "`gateway.url` or LLM_GATEWAY_URL"
        elif variable and provider.is_at(url):
            url, url_setting = environment[variable].strip(), variable
        # An alias with a server of its own never gets the shared gateway's key.
        key_setting = entry.api_key_env or f"`models.{name}.api_key_env`"
        if not entry.api_base and not entry.api_key_env:
            key, key_setting = gateway.key.get_secret_value(), "`gateway.key` or LLM_GATEWAY_KEY"
        return GatewayRoute(
            self._connections,
            url,
            key,
            environment,
            url_setting=url_setting,
            key_setting=key_setting,
            api=entry.api,
            provider=provider,
        )

    def _litellm(self, entry: ModelAlias, key: str, environment: Mapping[str, str]) -> ModelRoute:
        from fuse_daemon.services.models.routes.environment import PROVIDER, passed_on

        module = "fuse_daemon.services.models.routes.litellm_child"
        options = {"api_key": key, "api_base": entry.api_base}
        variable = entry.api_key_env or "the provider's variable, such as ANTHROPIC_API_KEY,"
        return ChildRoute(
            self._children,
            Launch(module, (), passed_on(PROVIDER, environment)),
            subject=f"The provider of {entry.id}",
            key_fix=f"The key is the likely cause: set {variable} where you run fuse.",
            model_fix="Write the model's `id` as provider/model, as litellm names it.",
            idle_seconds=300,
            options={name: value for name, value in options.items() if value},
        )

    def _local(self, entry: ModelAlias, environment: Mapping[str, str]) -> ModelRoute:
        from fuse_daemon.services.models.routes.environment import LOCAL_MODEL, passed_on

        model = home_of(environment) + entry.id[1:] if entry.id.startswith("~/") else entry.id
        return ChildRoute(
            self._children,
            Launch(
                "fuse_daemon.services.models.local.child",
                (model,),
                passed_on(LOCAL_MODEL, environment),
            ),
            subject="The local model",
            key_fix="If the model is gated, set HF_TOKEN.",
            model_fix="Name a model on huggingface.co, or a folder by its absolute path.",
            # It says nothing while it reads a long prompt or serves another loop.
            idle_seconds=1800,
            stop_on_cancel=True,
        )


def _named_key(name: str, entry: ModelAlias, environment: Mapping[str, str]) -> str:
    key = environment.get(entry.api_key_env or "", "").strip()
    if entry.api_key_env and not key:
        raise ModelError(
            f"The model `{name}` takes its key from {entry.api_key_env}, which is not set. "
            "Export it where you run fuse, or choose another model with `fuse init`."
        )
    return key
