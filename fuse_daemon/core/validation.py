"""Classes whose fields are checked against their annotations: config, params and tool arguments."""

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic import BaseModel as Validated

__all__ = [
    "AfterValidator",
    "BeforeValidator",
    "Field",
    "NonNegativeInt",
    "SecretStr",
    "Validated",
    "ValidationError",
    "field_validator",
    "model_validator",
]
