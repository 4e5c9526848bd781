import re
from pathlib import Path

import pytest

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.validate import schema_keys
from fuse_daemon.core.config.yaml_file import parse
from fuse_daemon.core.validation import REQUIRED
from fuse_daemon.core.validation.convert import convert

MANUAL = (Path(__file__).parents[4] / "docs/configuration.md").read_text()


def listed_defaults():
    """Each item starts with keys and their defaults, below the latest line "Under `section`"."""
    section = ""
    for line in MANUAL.splitlines():
        if line.startswith("#"):
            section = ""
        elif under := re.match(r"Under `(\S+)`", line):
            section = f"{under[1]}."
        elif line.startswith("- "):
            for key, default in re.findall(r"`(\S+)`(?: \(`(.+?)`\))?", line.split(": ")[0]):
                path = re.sub(r"<\w+>", "*", section + key).replace("[]", ".*")
                yield tuple(path.split(".")), default


DEFAULTS = dict(listed_defaults())
SAMPLE = Config.model_validate(
    {
        "models": {"a": {"id": "a"}},
        "projects": {"/a": {}},
        "credentials": {"a": {"hosts": ["a"], "env": "A"}},
        "mcp_servers": [{"name": "a", "command": ["a"]}],
        "loop_server": {"auth": [{"token": "a"}]},
    }
)


def test_the_manual_lists_exactly_the_keys_of_the_schema():
    keys = set(schema_keys())
    leaves = keys - {key[:n] for key in keys for n in range(len(key))}
    assert DEFAULTS.keys() - keys == set()
    assert [key for key in leaves if not any(key[: len(row)] == row for row in DEFAULTS)] == []


@pytest.mark.parametrize("key", DEFAULTS, ids=".".join)
def test_the_manual_gives_the_true_default(key):
    section = SAMPLE
    for name in key[:-1]:
        if name != "*":
            section = getattr(section, name)
        elif isinstance(section, dict | tuple):
            section = section[next(iter(section)) if isinstance(section, dict) else 0]
        else:
            section = section.aliases["a"]
    field = type(section).model_fields[key[-1]]
    if DEFAULTS[key]:
        written = parse(Path(), f"a: {DEFAULTS[key]}".encode(), 1000).data["a"]
        assert convert(field.annotation, written) == field.default
    elif not any(other[:-1] == key for other in schema_keys()):
        assert field.default in (REQUIRED, None, "", (), {})


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", MANUAL, re.S), ids=lambda e: e.split(":")[0]
)
def test_each_example_loads_without_a_warning(setup, example):
    assert setup.load(example).warnings == ()
