"""Opens the model that an alias in the config names."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio

from fuse_daemon.core.config.load import LoadedConfig, home_of
from fuse_daemon.core.config.sections.models import Gateway, ModelAlias
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.services.models.base import Model, ModelError, ModelInfo, NoModelConfigured
from fuse_daemon.services.models.local import catalog
from fuse_daemon.services.models.model import ChatModel
from fuse_daemon.services.models.routes.base import Route
from fuse_daemon.services.models.routes.child import Children, ChildRoute, Launch
from fuse_daemon.services.models.routes.environment import LOCAL_MODEL, PROVIDER, passed_on
from fuse_daemon.services.models.trace import Trace

if TYPE_CHECKING:
    from fuse_daemon.services.models.routes.connections import Connections
    from fuse_daemon.services.models.routes.gateway import GatewayRoute

_LOCAL_MAX_TOKENS = 1024


class ModelRouter:
    """The daemon has one router, which owns the connections and the child processes."""

    def __init__(self) -> None:
        self._children = Children()
        self._connections: Connections | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._children.aclose()
        if self._connections:
            await self._connections.aclose()

    async def open(
        self,
        alias: str,
        loaded: LoadedConfig,
        environment: Mapping[str, str],
        secrets: Secrets,
        trace: Path | None = None,
    ) -> Model:
        """`environment` is the client's, and `secrets` holds its keys and the config's."""
        config = loaded.config
        name, entry = alias or config.models.default, config.models.resolve(alias)
        key = _named_key(name, entry, environment)
        route: Route
        if entry.provider == "local":
            route = self._local(entry, environment)
        elif entry.provider == "litellm":
            route = self._provider(entry, key, environment)
        else:
            route = gateway = await self._gateway(name, entry, key, config.gateway, environment)
            if not loaded.model_configured and not await gateway.list_models():
                raise NoModelConfigured(
                    f"No model is set up, and no gateway lists its models at {config.gateway.url}. "
                    "Run `fuse init`, or set LLM_GATEWAY_URL and LLM_GATEWAY_KEY."
                )
        # The variable that an alias names need not look like a secret's.
        secrets.add(key)
        info = _describe(name, entry, config.max_tokens)
        return ChatModel(info, route, secrets, Trace(trace, secrets) if trace else None)

    async def _gateway(
        self,
        name: str,
        entry: ModelAlias,
        key: str,
        gateway: Gateway,
        environment: Mapping[str, str],
    ) -> "GatewayRoute":
        if self._connections is None:
            # The HTTP library is slow to import, and other loops must not wait for that.
            await anyio.to_thread.run_sync(import_module, f"{__package__}.routes.gateway")
        from fuse_daemon.services.models.routes.connections import Connections
        from fuse_daemon.services.models.routes.gateway import GatewayRoute

        self._connections = self._connections or Connections()
        # An alias with a server of its own never gets the shared gateway's key.
        shared = not entry.api_base and not entry.api_key_env
        return GatewayRoute(
            self._connections,
            entry.api_base or gateway.url,
            gateway.key.get_secret_value() if shared else key,
            environment,
            url_setting=(
                f"`models.{name}.api_base`"
                if entry.api_base
                else "`gateway.url` or LLM_GATEWAY_URL"
            ),
            key_setting=(
                "`gateway.key` or LLM_GATEWAY_KEY"
                if shared
                else entry.api_key_env or f"`models.{name}.api_key_env`"
            ),
        )

    def _provider(self, entry: ModelAlias, key: str, environment: Mapping[str, str]) -> Route:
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

    def _local(self, entry: ModelAlias, environment: Mapping[str, str]) -> Route:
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


def _describe(name: str, entry: ModelAlias, max_tokens: int) -> ModelInfo:
    local, window = entry.provider == "local", entry.context_window
    if local and "context_window" not in entry.model_fields_set:
        known = catalog.candidates().get(entry.id)
        window = known.context_window if known else catalog.DEFAULT_CONTEXT_WINDOW
    # A reply as long as the window would leave no room for the conversation.
    usual = min(max_tokens, _LOCAL_MAX_TOKENS if local else max_tokens, max(1, window // 4))
    limit = entry.max_tokens or usual
    return ModelInfo(name, entry.id or "local", window, limit, entry.system_prefix, minimal=local)
