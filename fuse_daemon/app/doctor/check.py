"""The result of one check."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    name: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    # Empty where `detail` is an error that names its own fix.
    fix: str = ""
