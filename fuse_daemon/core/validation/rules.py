"""What a `Validated` class says about its fields, and the error for a value that does not fit."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypedDict, TypeVar

from msgspec import Struct, field

REQUIRED: Any = object()
F = TypeVar("F")


class FieldRules(Struct, frozen=True, eq=False):
    # A list or a dict is copied for each instance.
    default: Any = REQUIRED
    # The field's name in the input.
    alias: str = ""
    description: str = ""
    shown: bool = True
    # `ge`, `gt`, `le`, `min_length`, `max_length` and `pattern`.
    limits: dict[str, Any] = field(default_factory=dict)
    annotation: Any = None


def Field(
    default: Any = REQUIRED,
    *,
    alias: str = "",
    description: str = "",
    repr: bool = True,
    **limits: float | str,
) -> Any:
    """Stands as a field's default, or with limits alone in `Annotated`."""
    return FieldRules(default, alias, description, repr, limits)


class BeforeValidator(Struct, frozen=True):
    """Gets the value as it was given. Like every validator, it refuses one with a ValueError."""

    function: Callable[[Any], Any]


class AfterValidator(Struct, frozen=True):
    """Gets the value once it has its type."""

    function: Callable[..., Any]
    # Whether it also gets the `context` of `model_validate`.
    with_context: bool = False


class ValidatorMethod(Struct, frozen=True):
    # `before` and `after` the whole object, or after the `field` of this name.
    when: Literal["before", "after", "field"]
    method: Any
    field_name: str = ""


def field_validator(name: str) -> Callable[[F], F]:
    """Marks a class method as the last validator of a field."""
    return lambda method: ValidatorMethod("field", method, name)  # type: ignore[return-value]


def model_validator(*, mode: Literal["before", "after"]) -> Callable[[F], F]:
    """Marks a class method that gets the whole input, or a method of the finished object."""
    return lambda method: ValidatorMethod(mode, method)  # type: ignore[return-value]


class SecretStr(Struct, frozen=True):
    """Text that printing does not show."""

    _value: str

    def get_secret_value(self) -> str:
        return self._value

    def __len__(self) -> int:
        return len(self._value)

    def __repr__(self) -> str:
        return "**********"


class Fault(TypedDict):
    """One wrong value. It never holds the value, which may be a secret."""

    type: str
    loc: tuple[str | int, ...]
    msg: str


class ValidationError(ValueError):
    def __init__(self, faults: list[Fault]) -> None:
        super().__init__("; ".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in faults))
        self._faults = faults

    def errors(self) -> list[Fault]:
        return self._faults


PositiveInt = Annotated[int, Field(gt=0)]
NonNegativeInt = Annotated[int, Field(ge=0)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
