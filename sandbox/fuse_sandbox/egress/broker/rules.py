"""Loads `rules.toml`."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("rules.toml").read_text())


@cache
def pattern(section: str, name: str) -> re.Pattern[str]:
    return re.compile(table()[section][name], re.IGNORECASE)
