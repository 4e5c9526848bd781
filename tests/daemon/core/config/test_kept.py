import os
import stat

import pytest

from fuse_daemon.core.config import kept, yaml_file
from fuse_daemon.core.config.load import parse_user_file

TEXT = """\
gateway: {key: sk-first-0123456789}
skill_paths: [~/skills]
models: {mine: {id: a, extra_body: {n: 1.5, list: [true, null]}}}
permissions:
  disabled: [grep]
colour: red
"""


@pytest.fixture
def start(setup, monkeypatch):
    """Loads as a new process does. Returns the config, and whether the YAML was parsed."""
    (setup.fuse_home / "run").mkdir()
    parse, parsed = yaml_file.parse, []
    monkeypatch.setattr(yaml_file, "parse", lambda *given: parsed.append(1) or parse(*given))

    def load(*text, **environment):
        parsed.clear()
        parse_user_file.cache_clear()
        return setup.load(*text, **environment), bool(parsed)

    return load


@pytest.fixture
def copy(setup):
    return setup.fuse_home / "run" / "config-parsed"


def test_the_next_start_gets_the_same_config_lines_and_warnings_unparsed(start, copy):
    (first, parsed), (second, parsed_again) = start(TEXT), start()
    assert (parsed, parsed_again) == (True, False)
    assert (second.config, second.warnings) == (first.config, first.warnings)
    assert second.gate_settings().disabled[0].source.endswith("config.yml:5")
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600


def test_an_edit_of_the_same_size_and_time_is_seen(start, setup):
    start(TEXT)
    before = setup.user_file.stat()
    setup.user_file.write_text(TEXT.replace("grep", "bash"))
    os.utime(setup.user_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert start()[0].config.permissions.disabled == ("bash",)


def test_the_environment_counts_afresh_and_is_not_kept(start, copy):
    start(TEXT, LLM_GATEWAY_KEY="sk-from-the-environment")
    assert b"environment" not in copy.read_bytes()
    config = start(HOME="/elsewhere")[0].config
    assert config.skill_paths == ("/elsewhere/skills",)
    assert config.gateway.key.get_secret_value() == "sk-first-0123456789"


@pytest.mark.parametrize(
    ("name", "value"), [("__version__", "9"), ("_FORMAT", 9), ("_parser_digest", lambda: "9")]
)
def test_other_code_parses_again(start, monkeypatch, name, value):
    start(TEXT)
    monkeypatch.setattr(kept, name, value)
    assert [start()[1], start()[1]] == [True, False]


@pytest.mark.parametrize("rest", [b"", b'[{"max_turns"', b"7", b"\xff"])
def test_a_damaged_copy_is_replaced(start, copy, rest):
    config = start(TEXT)[0].config
    copy.write_bytes(copy.read_bytes().splitlines(keepends=True)[0] + rest)
    loaded, parsed = start()
    assert (loaded.config, parsed, start()[1]) == (config, True, False)


@pytest.mark.parametrize("change", ["known", "broken", "deleted"])
def test_a_secret_that_left_the_file_leaves_the_copy(start, setup, copy, change):
    setup.load("max_turns: 5")
    setup.load(TEXT)
    assert b"sk-first" in copy.read_bytes()
    if change == "known":
        setup.load("max_turns: 5")
    elif change == "broken":
        setup.error("a: [")
    else:
        setup.user_file.unlink()
        setup.load()
    assert not copy.exists()


def test_an_error_reads_the_same_from_the_copy(start, setup):
    first = setup.error("\nmax_turns: many")
    parse_user_file.cache_clear()
    assert setup.error() == first
    assert "config.yml:2: max_turns: write a whole number" in first


def test_nothing_is_written_without_the_daemons_folder(setup):
    setup.load(TEXT)
    assert os.listdir(setup.fuse_home) == ["config.yml"]
