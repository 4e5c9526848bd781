"""Combines an alias's settings with what is known about its model."""

from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.models import Effort, ModelAlias
from fuse_daemon.services.models.base import ModelInfo
from fuse_daemon.services.models.facts import ModelFacts, Rates, look_up
from fuse_daemon.services.models.providers import ModelProvider
from fuse_daemon.services.models.wire.encoder import ModelProfile

_LOCAL_MAX_TOKENS = 1024
# Thinking counts as output, and at these efforts it alone can fill the usual limit.
_HIGH_EFFORTS = ("high", "xhigh", "max")
_HIGH_EFFORT_MAX_TOKENS = 65536
_FREE = (Rates(0, 0, 0, 0),)
_EFFORTS: tuple[str, ...] = get_args(Effort)


def facts_of(alias: ModelAlias, provider: ModelProvider) -> ModelFacts:
    """Reads a file, so call it in a thread."""
    if alias.provider == "local":
        from fuse_daemon.services.models.local import catalog

        known = catalog.candidates().get(alias.id)
        window = known.context_window if known else catalog.DEFAULT_CONTEXT_WINDOW
        return ModelFacts(window, _LOCAL_MAX_TOKENS, _FREE, reasons=False)
    bare = alias.id.removeprefix("anthropic/").removeprefix("openai/")
    facts = look_up(*dict.fromkeys([provider.price_prefix + alias.id, bare]))
    price = alias.price
    if price.input is not None and price.output is not None:
        cached = price.input if price.cache_read is None else price.cache_read
        stored = price.input if price.cache_write is None else price.cache_write
        rates = Rates(price.input / 1e6, price.output / 1e6, cached / 1e6, stored / 1e6)
        facts = replace(facts, rates=(rates,))
    return facts


def describe(
    name: str,
    alias: ModelAlias,
    provider: ModelProvider,
    facts: ModelFacts,
    *,
    config: Config,
    effort: str,
    served_window: int | None = None,
) -> tuple[ModelInfo, ModelProfile]:
    """`served_window` is the one that the server itself reports."""
    window, warnings = alias.context_window, []
    if "context_window" not in alias.model_fields_set:
        window = served_window or facts.context_window or window
    elif served_window and served_window < window:
        warnings.append(
            f"Ollama runs {alias.id} with a window of {served_window} tokens, not {window}, so "
            "fuse keeps to that. To raise it, start Ollama with OLLAMA_CONTEXT_LENGTH."
        )
        window = served_window
    wanted = effort or alias.effort or ""
    effort = _nearest_effort(wanted, facts.efforts or provider.efforts)
    if wanted and facts.reasons is False:
        effort = ""
        warnings.append(f"`{name}` does not reason, so the effort `{wanted}` is not sent.")
    elif effort != wanted:
        warnings.append(f"`{name}` has no effort `{wanted}`, so it gets `{effort}`.")
    max_tokens = config.max_tokens
    if effort in _HIGH_EFFORTS and facts.max_output and "max_tokens" not in config.model_fields_set:
        max_tokens = _HIGH_EFFORT_MAX_TOKENS
    # A reply as long as the window would leave no room for the conversation.
    usual = min(max_tokens, facts.max_output or max_tokens, max(1, window // 4))
    limit = alias.max_tokens or usual
    info = ModelInfo(
        name,
        alias.id or "local",
        window,
        limit,
        alias.system_prefix,
        minimal=alias.provider == "local",
        priced=bool(facts.rates),
        warnings=tuple(warnings),
    )
    return info, ModelProfile(info.id, limit, provider, facts, effort, alias.extra_body)


def _nearest_effort(wanted: str, offered: Sequence[str]) -> str:
    levels = [level for level in _EFFORTS if level in offered]
    if not wanted or not levels:
        return wanted
    # Someone who asks for a little thinking is not given none. A tie goes to the higher level.
    thinking = [level for level in levels if level != "none" or wanted == "none"] or levels
    return min(reversed(thinking), key=lambda n: abs(_EFFORTS.index(n) - _EFFORTS.index(wanted)))
