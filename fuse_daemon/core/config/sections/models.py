"""`gateway` and `models`."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, SecretStr, model_validator

from fuse_daemon.core.config.fields import AnyCase, Section, Url, VariableName
from fuse_daemon.core.errors import BadRequest
from fuse_proto.text import one_line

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

    @model_validator(mode="after")
    def _has_id(self) -> Self:
        if not self.id and self.provider != "local":
            raise ValueError("add `id`, the name that the gateway or provider knows the model by")
        return self


BUILT_IN_ALIASES = {name: ModelAlias(**fields) for name, fields in _BUILT_IN.items()}


class Models(Section):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, ModelAlias] = Field(init=False)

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
        return BUILT_IN_ALIASES | self.__pydantic_extra__

    def resolve(self, alias: str | None = None) -> ModelAlias:
        """The default model if `alias` is empty."""
        name, aliases = alias or self.default, self.aliases
        if name in aliases:
            return aliases[name]
        by_id = [known for known, model in aliases.items() if model.id == name]
        nearest = by_id or get_close_matches(name[:100].lower(), aliases, n=1)
        hint = f"Did you mean `{nearest[0]}`? " if nearest else ""
        raise BadRequest(
            one_line(
                f"Unknown model alias `{name[:100]}`. {hint}Choose one of "
                f"{', '.join(sorted(aliases))}, or add it under `models` in the config."
            )
        )
