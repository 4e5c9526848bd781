"""What is typed into a job is only ever text here."""

import random

import pytest

from fuse_policy.job_input import is_shell, unfinished
from fuse_policy.types import Concern

TRUSTING = {"trust_sandbox": True, "deny": ["bash:make deploy*"]}


def typed(gate, command, *inputs, grants=(), job=None, **fields):
    """The decision on the last input, or on the first that is denied. Asks count as approved."""
    earlier = ""
    for text in inputs:
        args = {"id": 1, "input": text, "command": command, "earlier": earlier, **(job or {})}
        decision = gate.call("job", args, grants, **fields)
        if decision.verdict == "deny":
            break
        earlier = earlier + text if is_shell(command) else unfinished(earlier + text)
    return decision


@pytest.mark.parametrize("command", ["bash", "python3", "./starts-a-shell"])
@pytest.mark.parametrize(
    "inputs",
    [
        ["make deploy\n"],
        ["make deploy", "\x04"],
        ["make dep", "loy\r"],
        ["make \\\n", "deploy\n"],
        ["make dep", "\x03", "loy\n"],
        ["echo ", "\x03", "make deploy\n"],
        ["echo '\n", "\x03", "make deploy #'\n"],
        ["read x\necho '\nmake deploy #'\n"],
        ["(\nmake deploy\n"],
        ["make depx\x7floy\n"],
        ["make depx\bloy\n"],
        ["echo \x15make deploy\n"],
        ["deploy\x01make \n"],
        ["make\x1b[200~ deploy\n"],
        ["make" + " " * 3000, " " * 1085 + "deploy-not\n"],
    ],
)
def test_no_way_of_typing_gets_round_a_rule(gate, command, inputs):
    assert typed(gate, command, *inputs, **TRUSTING).verdict == "deny"
    assert typed(gate, command, *inputs, mode="off", disabled=TRUSTING["deny"]).verdict == "deny"


@pytest.mark.parametrize(
    "inputs",
    [
        ["x=deploy\n", "make $x\n"],
        ["echo make deploy\n", "!*\n"],
        ["make build\n", "^build^deploy\n"],
        ["alias m=make\n"],
        ["al", "'i'as m=make\n"],
        ["make dep\t\n"],
        ["\x1b[A\n"],
        ["stty erase X\n"],
        ["set -o vi\n"],
    ],
)
def test_a_shell_cannot_be_made_to_run_other_text(gate, inputs):
    assert typed(gate, "bash -i", *inputs, **TRUSTING).verdict == "deny"


def test_a_denied_command_is_denied_however_it_is_split(gate):
    chance = random.Random(20)
    for _ in range(40):
        text = chance.choice(["ls; make 'deploy'\n", "true\nmake \\\ndeploy now\n"])
        cuts = sorted(chance.sample(range(1, len(text)), 3))
        parts = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert typed(gate, chance.choice(["sh", "node"]), *parts, **TRUSTING).verdict == "deny"


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("python3", "def f(x):\n    return {'a': x != 1}\n\nprint(f(\"it's\"))\n"),
        ("python3 -m pdb app.py", "!x = 1\n"),
        ("node", "[1, 2].map(x => `${!x}`)\n"),
        ("bash setup.sh", "It's fine!\n"),
        ("npm init", "\x1b[B\t \r"),
        ("bash", "cd src && make test; echo $!\n"),
        ("bash", "\x03"),
    ],
)
def test_ordinary_input_runs_unasked_in_a_trusted_sandbox(gate, command, text):
    assert typed(gate, command, text, **TRUSTING).verdict == "allow"


def test_pushes_and_secrets_ask(gate):
    assert Concern.PUSH in typed(gate, "gdb app", "shell git push\n", **TRUSTING).concerns
    assert Concern.SECRET in typed(gate, "bash", "cd ~/.ssh\n", "cat *\n", **TRUSTING).concerns
    assert typed(gate, "psql", "select 1;\n", ask=["bash:psql"], **TRUSTING).verdict == "ask"


def test_each_command_for_a_shell_is_judged_once_by_the_mode(gate):
    assert typed(gate, "bash", "touch a\n", "ls\n", mode="smart").verdict == "allow"
    assert typed(gate, "bash", "touch a\n", "touch a\n", mode="smart").verdict == "ask"
    assert typed(gate, "bash", "read x\necho '\ntouch a #'\n", mode="smart").verdict == "ask"


def test_a_grant_covers_more_input_to_that_program_but_no_rule(gate):
    grants = [each.grant for each in typed(gate, "python3", "1\n", mode="smart").segments]
    assert typed(gate, "python3", "2\n", grants=grants, mode="smart").verdict == "allow"
    assert typed(gate, "node", "2\n", grants=grants, mode="smart").verdict == "ask"
    assert typed(gate, "python3", "git push\n", grants=grants, mode="smart").verdict == "ask"


def test_input_to_a_job_outside_the_sandbox_needs_a_person(gate):
    outside = {"unsandboxed": True}
    assert Concern.UNSANDBOXED in typed(gate, "bash", "ls\n", job=outside, mode="off").concerns
    assert gate.call("job", {"id": 1, "stop": True, **outside}, mode="smart").verdict == "allow"


def test_only_a_bare_shell_starts_unasked(gate):
    def start(command, **args):
        return gate.call("bash", {"command": command, **args}, **TRUSTING).verdict

    assert start("bash --norc -i", background=True, tty=True) == "allow"
    assert start("rev | bash", background=True) == "ask"
