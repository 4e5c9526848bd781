"""Frozen classes whose fields are checked: the config, the socket's params and tools' arguments.

They are written as pydantic's models are, and a test holds them to pydantic's results. To import
pydantic and build that many models would take a third of a first task's time.
"""

import json
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, dataclass_transform

from msgspec.structs import replace

from fuse_daemon.core.validation.convert import (
    Context,
    call_validator,
    collecting,
    convert,
    refusal,
)
from fuse_daemon.core.validation.rules import (
    REQUIRED,
    AfterValidator,
    BeforeValidator,
    Fault,
    Field,
    FieldRules,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidatorMethod,
    field_validator,
    model_validator,
)

__all__ = [
    "REQUIRED",
    "AfterValidator",
    "BeforeValidator",
    "Fault",
    "Field",
    "NonNegativeFloat",
    "NonNegativeInt",
    "PositiveFloat",
    "PositiveInt",
    "SecretStr",
    "Validated",
    "ValidationError",
    "field_validator",
    "model_validator",
]


@dataclass_transform(kw_only_default=True)
class Validated:
    model_fields: ClassVar[dict[str, FieldRules]] = {}
    _validators: ClassVar[tuple[ValidatorMethod, ...]] = ()
    _extra: ClassVar["Literal['ignore', 'forbid'] | type"] = "ignore"
    # The fields that were given, and so are not defaults.
    model_fields_set: frozenset[str]
    model_extra: dict[str, Any]

    def __init_subclass__(cls, extra: Literal["forbid"] | type | None = None) -> None:
        """Keys that name no field are dropped, unless `extra` forbids them or gives their type."""
        cls._extra, cls.model_fields, own = extra or cls._extra, dict(cls.model_fields), vars(cls)
        for name, annotation in own.get("__annotations__", {}).items():
            given = own.get(name, REQUIRED)
            rules = given if isinstance(given, FieldRules) else FieldRules(given)
            cls.model_fields[name] = replace(rules, annotation=annotation)
        cls._validators += tuple(v for v in own.values() if isinstance(v, ValidatorMethod))

    def __init__(self, **given: Any) -> None:
        vars(self).update(vars(self.model_validate(given)))

    @classmethod
    def model_validate(cls, given: Any, *, context: Context = None) -> Self:
        if isinstance(given, cls):
            return given
        given = cls._apply("before", given)
        if not isinstance(given, Mapping):
            message = f"Input should be a valid dictionary or instance of {cls.__name__}"
            raise refusal("model_type", message)
        values, faults, unused = {}, list[Fault](), dict(given)
        for name, rules in cls.model_fields.items():
            if (key := rules.alias or name) in unused:
                with collecting(faults, key):
                    value = convert(rules.annotation, unused.pop(key), context, rules.limits)
                    values[name] = cls._apply("field", value, name)
            elif rules.default is REQUIRED:
                faults.append(Fault(type="missing", loc=(key,), msg="Field required"))
        for key, value in unused.items() if cls._extra != "ignore" else ():
            with collecting(faults, key):
                if cls._extra == "forbid":
                    raise refusal("extra_forbidden", "Extra inputs are not permitted")
                values[key] = convert(cls._extra, value, context)
        if faults:
            raise ValidationError(faults)
        checked: Self = cls._apply("after", cls.model_construct(**values))
        return checked

    @classmethod
    def model_validate_json(cls, text: bytes) -> Self:
        try:
            given = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise refusal("json_invalid", f"Invalid JSON: {error}") from None
        if not isinstance(given, dict):
            raise refusal("model_type", "Input should be an object")
        return cls.model_validate(given)

    @classmethod
    def model_construct(cls, /, **values: Any) -> Self:
        """Checks nothing."""
        made = object.__new__(cls)
        state = vars(made)
        state["model_fields_set"] = frozenset(values)
        for name, rules in cls.model_fields.items():
            state[name] = values.pop(name) if name in values else _fresh(rules.default)
        state["model_extra"] = values
        return made

    def model_copy(self, *, update: Mapping[str, Any]) -> Self:
        """Checks nothing."""
        made = self.model_construct(**(self._values() | dict(update)))
        vars(made)["model_fields_set"] = self.model_fields_set.union(update)
        return made

    def model_dump(self, *, exclude_unset: bool = False) -> dict[str, Any]:
        """Plain dicts and lists, with the keys that `model_validate` takes."""

        def plain(value: Any) -> Any:
            if isinstance(value, Validated):
                return value.model_dump(exclude_unset=exclude_unset)
            if isinstance(value, dict):
                return {key: plain(item) for key, item in value.items()}
            return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value

        aliases = {name: rules.alias for name, rules in self.model_fields.items()}
        return {
            aliases.get(name) or name: plain(value)
            for name, value in self._values().items()
            if name in self.model_fields_set or not exclude_unset
        }

    @classmethod
    def _apply(cls, when: str, value: Any, field_name: str = "") -> Any:
        for validator in cls._validators:
            if (validator.when, validator.field_name) == (when, field_name):
                value = call_validator(validator.method.__get__(None, cls), value)
        return value

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields} | self.model_extra

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen. Use `model_copy`.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(tuple(self._values().values()))

    def __repr__(self) -> str:
        names = (name for name, rules in self.model_fields.items() if rules.shown)
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"


def _fresh(default: Any) -> Any:
    return default.copy() if isinstance(default, list | dict) else default
