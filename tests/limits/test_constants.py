"""docs/limits.md and internal.txt state the values that the code has."""

import ast
import re
from configparser import ConfigParser
from functools import cache

import pytest

from tests.support.doc_examples import PAGES, ROOT

PACKAGES = ("fuse_client", "fuse_daemon", "policy", "sandbox", "proto/fuse_proto")
SOURCES = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", PAGES["limits.md"], re.M))
UNITS = {"": [1], "KiB": [1 << 10], "MiB": [1 << 20], "GiB": [1 << 30], "million": [10**6, 1 << 20]}
UNITS |= {"minute": [60], "hour": [3600], "day": [1, 86400]}


def read_table(name):
    table = ConfigParser(delimiters=["="], interpolation=None)
    table.optionxform = str
    table.read_string((ROOT / "tests/limits" / name).read_text())
    return table


TIES, INTERNAL = read_table("constants.txt"), read_table("internal.txt")


@cache
def assignments(file):
    (path,) = [path for path in SOURCES if str(path).endswith(f"/{file}.py")]
    module = ast.parse(path.read_text()).body
    in_classes = [node for each in module if isinstance(each, ast.ClassDef) for node in each.body]
    found = {}
    for node in in_classes + module:
        match node:
            case ast.Assign([ast.Name(name)], value):
                found[name] = value
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                found |= {name.id: value for name, value in zip(names, values, strict=True)}
    return found


def constant(file, name):
    # Not imported: some of these modules load heavy libraries or run in the sandbox.
    return eval(ast.unparse(assignments(file)[name]), {})


def amounts_in(text):
    """For each number but a kernel's version, the values that it may stand for."""
    text = re.sub(r"Linux [\d.]+", "", text)
    amounts = re.findall(rf"(\d[\d,]*(?:\.\d+)?) ?({'|'.join(filter(None, UNITS))})?", text)
    return [{float(n.replace(",", "")) * factor for factor in UNITS[unit]} for n, unit in amounts]


@pytest.mark.parametrize("heading", sorted({*TIES.sections(), *SECTIONS}))
def test_each_row_states_its_constants_and_no_other_number(heading):
    lines = SECTIONS[heading].splitlines()
    values = {line: set() for line in lines}
    for start, places in TIES[heading].items():
        rows = [line for line in lines if re.match(rf"\| \[?{re.escape(start)}", line)]
        assert len(rows) == 1, start
        for file, *names in map(str.split, places.split(",")):
            values[rows[0]] |= {constant(file, name) for name in names}
    for line, in_code in values.items():
        stated = amounts_in(line)
        assert in_code <= set().union(*stated), line
        assert all(amount & in_code for amount in stated), f"tie it in constants.txt: {line}"


@pytest.mark.parametrize("heading", INTERNAL.sections())
def test_each_internal_limit_has_its_value(heading):
    listed = {place: eval(value, {}) for place, value in INTERNAL[heading].items()}
    assert {place: constant(*place.split()) for place in listed} == listed
