"""docs/limits.md states the values that the code has."""

import ast
import re
from configparser import ConfigParser
from functools import cache

import pytest

from tests.support.doc_examples import PAGES, ROOT

PACKAGES = ("fuse_client", "fuse_daemon", "policy", "sandbox", "proto/fuse_proto")
SOURCES = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
TIES = ConfigParser(delimiters=["="], interpolation=None)
TIES.optionxform = str
TIES.read(ROOT / "tests/limits/constants.txt")
UNITS = {"": [1], "KiB": [1 << 10], "MiB": [1 << 20], "GiB": [1 << 30], "million": [10**6, 1 << 20]}
UNITS |= {"%": [0.01], "ms": [0.001], "minute": [60], "hour": [3600], "day": [1, 86400]}


@cache
def assignments(file):
    (path,) = [path for path in SOURCES if str(path).endswith(f"/{file}.py")]
    found = {}
    for node in ast.parse(path.read_text()).body:
        match node:
            case ast.Assign([ast.Name(name)], value):
                found[name] = value
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                found |= {name.id: value for name, value in zip(names, values, strict=True)}
    return found


def numbers_in(row):
    amounts = re.findall(rf"(\d[\d,]*(?:\.\d+)?) ?({'|'.join(filter(None, UNITS))})?", row)
    return [float(n.replace(",", "")) * factor for n, unit in amounts for factor in UNITS[unit]]


@pytest.mark.parametrize("heading", TIES.sections())
def test_each_row_states_its_constants(heading):
    table = PAGES["limits.md"].split(f"## {heading}\n")[1].split("\n## ")[0]
    wrong = []
    for start, places in TIES[heading].items():
        rows = re.findall(rf"^\| \[?{re.escape(start)}.*", table, re.M)
        assert len(rows) == 1, start
        for file, *names in map(str.split, places.split(",")):
            for name in names:
                # Not imported: some of these modules load heavy libraries or run in the sandbox.
                value = eval(ast.unparse(assignments(file)[name]), {})
                if pytest.approx(value) not in numbers_in(rows[0]):
                    wrong.append(f"{file}.{name} is {value}: {rows[0]}")
    assert wrong == []
