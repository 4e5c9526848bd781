"""The examples in the README and the docs work as they are printed."""

import importlib
import re
import shlex
from argparse import ArgumentParser

import pytest

from fuse_client.main import (
    CLIENT_COMMANDS,
    IN_WORK_TREES,
    TRUSTED_COMMANDS,
    TRUSTED_DAEMON_ACTIONS,
    WITH_OWN_FLAGS,
)
from fuse_client.options import parse, split_command
from fuse_daemon.core.config.load import load_config
from fuse_daemon.features.skills.skill import parse_skill
from tests.support.doc_examples import FENCE, PAGES, ROOT, blocks, example, run_script
from tests.support.scripted_model import call, say

HELP = (ROOT / "fuse_client/help.txt").read_text()
COMMANDS = TRUSTED_COMMANDS + CLIENT_COMMANDS
# From `fuse` in a command's place to the shell operator or comment that ends it.
INVOCATION = re.compile(
    r"""(?:^|^\$ |\| |&& |\$\(|^\w+=\S+ )fuse ((?:"[^"]*"|'[^']*'|(?!2>)[^"'|&>)#\\\n])+)""", re.M
)
PLACEHOLDERS = {"SEQ": "1", "DATE": "2026-01-31", "MODE": "auto", "M": "auto", "N": "1"}
PLACEHOLDERS |= {"ID": "3fa9", "SIDE": "files", "PROFILE": "careful"}


def invocations():
    for page, text in sorted(PAGES.items()):
        spans = re.findall(r"`([^`]+)`", FENCE.sub("", text))
        for shown in blocks(page, "sh", "console") + [" ".join(s.split()) for s in spans]:
            for line in INVOCATION.findall(shown):
                yield line.strip()


class Parsed(Exception):
    pass


@pytest.fixture
def parse_only(monkeypatch, tmp_path):
    """Gives a trusted command's arguments to its own parser, and stops it there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FUSE_HOME", str(tmp_path))
    for name in ("parse_args", "parse_intermixed_args"):

        def stop(parser, argv, real=getattr(ArgumentParser, name)):  # noqa: B008
            real(parser, argv)
            raise Parsed

        monkeypatch.setattr(ArgumentParser, name, stop)

    def run(command, arguments):
        package = "fuse_client" if command in WITH_OWN_FLAGS else "fuse_daemon.app"
        module = importlib.import_module(f"{package}.commands.{command.replace('-', '_')}")
        with pytest.raises((Parsed, SystemExit)) as stopped:
            (module.run if command in WITH_OWN_FLAGS else module.main)(arguments)
        return stopped.value

    return run


@pytest.fixture
def run_block(fuse):
    """Runs the one shell example of a page that holds this text."""

    return lambda page, text, code=0: run_script(fuse, example(page, text), code)


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(config, id=page)
        for page in sorted(PAGES.keys() - {"configuration.md"})  # It has a test of its own.
        for config in blocks(page, "yaml")
    ],
)
def test_each_config_loads_without_a_warning(tmp_path, config):
    (tmp_path / "config.yml").write_text(config)
    assert load_config(tmp_path, tmp_path, {"HOME": str(tmp_path)}).warnings == ()


@pytest.mark.parametrize("line", sorted(set(invocations())))
def test_each_command_line_is_accepted(line, parse_only, capsys):
    words = [PLACEHOLDERS.get(word, word) for word in shlex.split(re.sub(r"[][]", "", line))]
    command, rest = split_command(words, COMMANDS)
    if command in IN_WORK_TREES and "--worktree" in rest:
        del rest[(at := rest.index("--worktree")) : at + 2]
    has_own_parser = command in TRUSTED_COMMANDS + WITH_OWN_FLAGS
    if has_own_parser or (command == "daemon" and {*rest} & {*TRUSTED_DAEMON_ACTIONS}):
        stopped = parse_only(command, rest)
        # Prose may name a command and leave out its arguments.
        named_only = "arguments are required" in capsys.readouterr().err and "--" not in line
        assert isinstance(stopped, Parsed) or stopped.code == 0 or named_only
        return
    options = parse(command, [*rest, "value"] if words == ["--remote"] else rest)
    if not command:
        # Any unknown word would pass for a task.
        assert not options.words or '"' in line or "--" in words
    elif command in ("daemon", "sessions") and options.words:
        assert re.search(rf"fuse {command} .*\b{options.words[0]}\b", HELP)


@pytest.mark.parametrize("command", TRUSTED_COMMANDS)
def test_the_command_line_page_and_help_list_each_command_and_verb(command, parse_only, capsys):
    parse_only(command, ["--help"])
    usage = capsys.readouterr().out
    verbs = re.findall(r"^    ([a-z]+)  ", usage, re.M) + re.findall(r"^  \{(\w+)\}", usage, re.M)
    for text in (PAGES["cli.md"], HELP):
        rows = " ".join(row for row in text.splitlines() if f"fuse {command}" in row)
        assert [word for word in (command, *verbs) if word not in rows] == []


def test_the_command_line_page_lists_each_flag_and_variable():
    sources = "".join(path.read_text() for path in ROOT.glob("fuse_*/**/*.py"))
    variables = re.findall(r'"((?:FUSE|LLM|BRAVE|TAVILY|OLLAMA|SSL)_\w*[A-Z])"', sources)
    names = {*variables, *re.findall(r"^  (--[\w-]+)", HELP, re.M)}
    assert {"FUSE_TOKEN", "--detach"} <= names
    assert [name for name in names if f"`{name}" not in PAGES["cli.md"]] == []


def test_the_command_line_examples_run(fuse, model, run_block):
    fuse.git_init()
    (fuse.workspace / "Makefile").write_text("test:\n\t@echo 1 failed\n")
    model.script(*map(say, ("fixed", "looks good", "tested", "upgraded", "a typo")))
    assert run_block("cli.md", "--detach").stdout.split() == ["fixed", "tested", "upgraded"]
    assert (fuse.workspace / "review.md").read_text() == "looks good\n"
    assert run_block("cli.md", "make test").stdout == "a typo\n"
    assert model.requests[-1]["messages"][-1]["content"] == "why does this fail?\n\n1 failed\n"


def test_the_readme_config_lets_a_gray_command_run_unasked(fuse, model):
    (fuse.fuse_home / "config.yml").write_text(*blocks("README.md", "yaml"))
    model.script(call("bash", command="perl -e 'mkdir q(made)'"), say("done"))
    fuse.run("make a folder")
    assert (fuse.workspace / "made").is_dir()


def test_the_policy_example_runs(run_block):
    shown = run_block("permissions.md", "policy check").stdout
    assert shown.startswith("ask (mode auto)")
    assert "allow  git status" in shown


def test_the_audit_examples_run(fuse, model, run_block):
    (fuse.workspace / "stricter.yml").write_text("permissions: {disabled: [list_directory]}")
    model.script(call("list_directory"), call("bash", command="touch refused"), say("done"))
    fuse.run("look around")
    done = run_block("audit.md", "audit replay")
    assert "bash touch refused" in done.stdout
    assert re.search(r"allow +-> deny +list_directory", done.stdout)


def test_the_sandbox_example_cannot_read_the_key(fuse, run_block):
    (fuse.home / ".ssh").mkdir()
    (fuse.home / ".ssh/id_ed25519").write_text("dummy key")
    done = run_block("sandbox.md", "id_ed25519", code=1)
    assert done.stdout == ""
    assert "No such file" in done.stderr


def test_the_sandbox_example_runs_a_line_for_bash(fuse):
    (fuse.workspace / "package.json").write_text('{"scripts": {"test": "expr 6 + 36"}}')
    (fuse.workspace / "package-lock.json").write_text('{"lockfileVersion": 3, "packages": {}}')
    (fuse.workspace / ".npmrc").write_text("offline=true\naudit=false\nupdate-notifier=false\n")
    (line,) = [line for line in example("sandbox.md", "npm ci").splitlines() if "npm" in line]
    assert run_script(fuse, line).stdout.endswith("42\n")


def test_the_skill_example_loads(tmp_path):
    (skill,) = blocks("skills.md", "markdown")
    assert parse_skill(skill.encode(), tmp_path, has_files=True).name == "changelog"
