"""`gateway` and `models`."""

import json
from typing import Annotated, Any, Literal, Self

from fuse_daemon.core.config.fields import AnyCase, Duration, Section, Url, VariableName
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.validation import (
    Field,
    NonNegativeFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)
from fuse_proto.text import one_line

# From the least to the most.
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_WRITTEN_BY_FUSE = ("model", "stream", "system", "instructions", "messages", "input")
_BUILT_IN: dict[str, dict[str, Any]] = {
    "deepseek-flash": {"id": "cloud/deepseek-v4-flash"},
    "deepseek-pro": {"id": "cloud/deepseek-v4-pro"},
    "kimi": {"id": "cloud/kimi-k3"},
    "glm": {"id": "cloud/glm-5.2"},
    "minimax": {"id": "cloud/minimax-m3"},
    "qwen-cloud": {"id": "cloud/qwen3-8b", "max_tokens": 4096},
    "qwen-coder": {"id": "local/qwen-coder-7b", "max_tokens": 4096},
    "qwen-local": {"id": "local/qwen-7b", "max_tokens": 4096},
    "llama": {"id": "local/llama3.1:8b", "max_tokens": 2048},
    "claude": {"id": "claude/sonnet"},
    "sonnet-5": {"id": "claude/sonnet-5"},
}


class Gateway(Section):
    url: Url = "http://localhost:4000/v1"
    key: SecretStr = SecretStr("llm-gateway-local")


class Price(Section):
    """Dollars for a million tokens. Cached tokens cost as much as other input, unless given."""

    input: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.model_fields_set and None in (self.input, self.output):
            raise ValueError("give both `input` and `output`, in dollars for a million tokens")
        return self


class ModelAlias(Section):
    # Empty only with the provider `local`, which then chooses a model.
    id: str = ""
    provider: Annotated[Literal["gateway", "litellm", "local"], AnyCase] = "gateway"
    max_tokens: PositiveInt | None = None
    context_window: PositiveInt = 128_000
    system_prefix: str = ""
    persona: str = ""
    api_base: Url | None = None
    api_key_env: VariableName | None = None
    api: Annotated[Literal["chat", "messages", "responses"], AnyCase] = "chat"
    effort: Annotated[Effort, AnyCase] | None = None
    extra_body: dict[str, Any] = Field({})
    price: Price = Price()
    retry_for: Duration = 900.0

    @field_validator("extra_body")
    @classmethod
    def _can_be_merged(cls, body: dict[str, Any]) -> dict[str, Any]:
        if taken := next((key for key in _WRITTEN_BY_FUSE if key in body), None):
            raise ValueError(f"remove `{taken}`, which fuse writes itself")
        if not isinstance(body.get("tools") or [], list):
            raise ValueError("write `tools` as a list")
        try:
            json.dumps(body, allow_nan=False)
        except ValueError:
            raise ValueError("a number is too large; put it in quotes") from None
        return body

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.id and self.provider != "local":
            raise ValueError("add `id`, the name that the gateway or provider knows the model by")
        if self.api != "chat" and self.provider != "gateway":
            raise ValueError(f"remove `api` or `provider`: {self.provider} chooses its own format")
        return self


BUILT_IN_ALIASES = {name: ModelAlias(**fields) for name, fields in _BUILT_IN.items()}


class Models(Section, extra=ModelAlias):
    default: str = "deepseek-flash"

    @model_validator(mode="before")
    @classmethod
    def _adjust_built_in(cls, given: Any) -> Any:
        """An entry without an `id` changes single fields of the built-in alias of its name."""
        if not isinstance(given, dict):
            return given
        return {
            name: _BUILT_IN.get(name, {}) | fields
            if isinstance(fields, dict) and not fields.keys() & {"id", "provider"}
            else fields
            for name, fields in given.items()
        }

    @property
    def aliases(self) -> dict[str, ModelAlias]:
        return BUILT_IN_ALIASES | self.model_extra

    def resolve(self, alias: str | None = None) -> ModelAlias:
        """The default model if `alias` is empty."""
        name, aliases = alias or self.default, self.aliases
        if name in aliases:
            return aliases[name]
        from difflib import get_close_matches

        by_id = [known for known, model in aliases.items() if model.id == name]
        nearest = by_id or get_close_matches(name[:100].lower(), aliases, n=1)
        hint = f"Did you mean `{nearest[0]}`? " if nearest else ""
        raise BadRequest(
            one_line(
                f"Unknown model alias `{name[:100]}`. {hint}Choose one of "
                f"{', '.join(sorted(aliases))}, or add it under `models` in the config."
            )
        )
