"""Which of the config's models can answer, as far as that shows without a paid request."""

from collections.abc import Awaitable, Callable, Mapping
from importlib.util import find_spec

from fuse_daemon.core.config.sections.models import BUILT_IN_ALIASES, ModelAlias, Models


async def usable_aliases(
    models: Models, environment: Mapping[str, str], served: Callable[[], Awaitable[list[str]]]
) -> list[str]:
    """`served` lists the ids at the shared gateway."""
    aliases = models.aliases
    ids = await served()

    def is_usable(name: str, entry: ModelAlias) -> bool:
        if entry.api_key_env and not environment.get(entry.api_key_env, "").strip():
            return False
        if entry.provider == "local":
            return find_spec("mistralrs") is not None
        built_in = BUILT_IN_ALIASES.get(name)
        if entry.provider == "litellm" or entry.api_base or not built_in or entry.id != built_in.id:
            # The user set it up, and a server may answer for ids that it does not list.
            return True
        return any(entry.id == each or _covers(each, entry.id) for each in ids)

    return [name for name, entry in sorted(aliases.items()) if is_usable(name, entry)]


def _covers(wildcard: str, model_id: str) -> bool:
    return wildcard.endswith("*") and model_id.startswith(wildcard[:-1])
