"""`Validated` is held to pydantic's results: the same values, and the same words for a fault."""

from enum import StrEnum
from typing import Annotated, Any, Literal

import pydantic
import pytest

from fuse_daemon.core import validation
from fuse_daemon.core.validation import Field, SecretStr, Validated, ValidationError
from fuse_daemon.core.validation.json_schema import json_schema

VALUES = [
    *("", "a", "A", "é", "\ud800", "a\n", "0", "7", "07", "-1", "1_0", " 7 ", "7.0", "7.5", "٣"),
    *("1e1", "inf", "nan", "9" * 20, "true", "false", "True", "yes", "off"),
    *(None, True, False, 0, 1, 7, -1, 7.0, 7.5, 10**20, float("inf")),
    *([], ["a"], ("7",), [7, "x", None], [1, 2, 3], {}, {"a": "7"}, {"A": "x"}, {"n": "7"}),
]


class Colour(StrEnum):
    A = "a"
    B = "b"


def no_capitals(text):
    if text != text.lower():
        raise ValueError("write it in lower case")
    return text


def kinds(library, base):
    class Part(base):
        n: int
        other: str = library.Field("", alias="a")

    lower = Annotated[str, library.AfterValidator(no_capitals)]
    listed = library.BeforeValidator(lambda given: given if isinstance(given, list) else [given])
    return [
        *(str, int, float, bool, Any, int | None, Literal["a", "b"], Colour, lower, Part),
        *(library.PositiveInt, library.NonNegativeFloat, list[int], tuple[lower, ...]),
        dict[lower, int],
        Annotated[int, library.Field(ge=1, le=7)],
        Annotated[str, library.Field(min_length=1, max_length=1)],
        Annotated[str, library.Field(pattern="^a$")],
        Annotated[list[Any], library.Field(min_length=1, max_length=2)],
        Annotated[list[int], listed],
    ]


class Finite(pydantic.BaseModel, allow_inf_nan=False):
    pass


def outcome(model, value):
    try:
        found = model.model_validate({"value": value})
    except (ValidationError, pydantic.ValidationError) as error:
        return [(fault["loc"], fault["msg"]) for fault in error.errors()]
    if hasattr(part := found.value, "model_fields_set"):
        return part.n, part.other, set(part.model_fields_set)
    return repr(part)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    list(zip(kinds(validation, Validated), kinds(pydantic, Finite), strict=True)),
)
def test_each_kind_of_field_takes_and_refuses_what_pydantic_does(ours, theirs):
    model = type("Model", (Validated,), {"__annotations__": {"value": ours}})
    reference = pydantic.create_model("Model", __base__=Finite, value=(theirs, ...))
    for value in VALUES:
        assert outcome(model, value) == outcome(reference, value), ascii(value)


class Login(Validated):
    name: str = Field(description="Yours")
    token: SecretStr | None = None
    keys: dict[str, str] = Field({}, repr=False)
    tries: int = 3


def test_no_secret_shows_in_an_object_or_an_error():
    login = Login(name="me", token="hush", keys={"a": "hush"})
    assert "hush" not in f"{login} {login.token} {login.model_dump()['token']!r}"
    with pytest.raises(ValidationError) as caught:
        Login(name="me", tries="hush", token=["hush"])
    assert [fault["loc"] for fault in caught.value.errors()] == [("token",), ("tries",)]
    assert "hush" not in f"{caught.value} {caught.value.errors()}"


def test_an_object_is_frozen_and_shares_no_default():
    login = Login(name="me")
    with pytest.raises(AttributeError):
        login.name = "you"
    assert login.keys is not Login(name="me").keys
    changed = login.model_copy(update={"tries": 1})
    assert (login.tries, changed.model_dump(exclude_unset=True)) == (3, {"name": "me", "tries": 1})


def test_other_keys_are_dropped_refused_or_typed():
    class Strict(Login, extra="forbid"):
        pass

    class Open(Login, extra=int):
        pass

    given = {"name": "me", "model_fields_set": "7"}
    assert Login.model_validate(given) == Login(name="me")
    assert Open.model_validate(given).model_extra == {"model_fields_set": 7}
    with pytest.raises(ValidationError, match="model_fields_set: Extra inputs are not permitted"):
        Strict.model_validate(given)


def test_a_schema_has_types_descriptions_and_aliases_and_no_limits():
    class Step(Validated):
        kind: Literal["a", "b"]

    class Arguments(Validated):
        steps: list[Step] = Field(description="In order", max_length=9)
        wait: Annotated[float, Field(ge=0)] | None = Field(None, alias="waitFor")

    step = {"kind": {"type": "string", "enum": ["a", "b"]}}
    items = {"type": "object", "required": ["kind"], "properties": step}
    assert json_schema(Arguments) == {
        "type": "object",
        "required": ["steps"],
        "properties": {
            "steps": {"type": "array", "description": "In order", "items": items},
            "waitFor": {"type": "number"},
        },
    }
