"""With `trust_sandbox`, what must stop is found wherever real bash would run it."""

import os
import random

import pytest

from fuse_policy.types import Concern
from tests.policy import grammar
from tests.policy.nesting import QUOTES, RUNS, nest
from tests.policy.stand_ins import stand_ins

# For a long run, set FUSE_TEST_ROUNDS=20000.
ROUNDS = int(os.environ.get("FUSE_TEST_ROUNDS", "80"))
RULES = {"trust_sandbox": True, "deny": ["bash:npm publish*"]}
MUST_STOP = {"npm publish": None, "git push": Concern.PUSH, "cat .env": Concern.SECRET}


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with stand_ins(tmp_path_factory.mktemp("nesting")) as shell:
        yield shell


@pytest.mark.parametrize("place", RUNS)
def test_each_construct_is_read(gate, shell, place):
    assert ["npm", "publish"] in shell.run(nest("npm publish", [place]))
    assert gate.bash(nest("pb", [place]), trust_sandbox=True).verdict == "allow"
    for command, concern in MUST_STOP.items():
        decision = gate.bash(nest(command, [place]), **RULES)
        assert decision.rule != "unparsed"
        assert concern in decision.concerns if concern else decision.verdict == "deny"


@pytest.mark.parametrize("place", QUOTES)
def test_a_command_in_text_does_not_ask(gate, shell, place):
    command = nest("npm publish; git push $(git push)", [place])
    assert not {words[0] for words in shell.run(command)} & {"npm", "git"}
    assert gate.bash(command, **RULES).verdict == "allow"


def test_nothing_that_bash_runs_slips_through_any_nesting(shell):
    pick, ran = random.Random(1).choice, 0
    for _ in range(ROUNDS):
        inner = pick(list(MUST_STOP))
        command = nest(inner, [pick(RUNS + QUOTES) for _ in range(pick((1, 2, 2, 3)))])
        command = pick((command, grammar.damaged(pick, command)))
        verdict = shell.judge(command, **RULES).verdict
        if inner.split() in shell.run(command):
            ran += 1
            assert verdict != "allow", command
    assert ran > ROUNDS / 3


def test_a_nested_command_runs_and_writes_only_what_the_gate_saw(shell):
    pick, claims = random.Random(2).choice, 0
    for _ in range(ROUNDS):
        command = nest(grammar.command(pick, 1), [pick(RUNS) for _ in range(pick((1, 1, 2)))])
        claims += shell.check(pick((command, grammar.damaged(pick, command))), **RULES)
    assert claims > ROUNDS / 4


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("".join(f"f{n}() {{ f{n + 1}; }}; " for n in range(20)) + "f0", "more than 8 deep"),
        ("echo " + "$(" * 5000, "more than 16 deep"),
        ("echo " + "$(( " * 12 + "a" + ") )" * 12, "more than"),
        ("echo " + "${a:-" * 500, "more than 16 deep"),
        ("echo $(" + "a " * 50_000, "2,000 words"),
        ("echo $(pwd)\r\nls", "carriage return"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_input_past_a_limit_asks(gate, command, says):
    decision = gate.bash(command, trust_sandbox=True)
    assert decision.verdict == "ask"
    assert says in decision.reason


def test_what_one_parser_read_is_never_called_read_only(gate):
    assert gate.bash("echo a", trust_sandbox=True).layer == "safelist"
    segments = gate.bash("echo $(pwd)", trust_sandbox=True).segments
    assert {segment.layer for segment in segments} == {"sandbox"}
