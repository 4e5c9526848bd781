"""The table of who answers an ask."""

import pytest

from fuse_daemon.engine.gate.approval_mode import ApprovalMode, automatic_answer
from fuse_policy.types import Concern, GateDecision, Layer, Verdict


def outcome(answers, tool="bash", concern=None, contained=True):
    ask = GateDecision(Verdict.ASK, Layer.RULES, "why", concerns=frozenset(filter(None, [concern])))
    answer = automatic_answer(ApprovalMode(answers), tool, ask, contained)
    return answer.verdict.value if answer else "person"


@pytest.mark.parametrize(
    ("answers", "plain", "unsandboxed"),
    [
        ("wait", "person", "person"),
        ("terminal", "person", "person"),
        ("owner", "person", "deny"),
        ("approve-all", "allow", "deny"),
        ("approve-all-terminal", "allow", "person"),
        ("nobody", "deny", "deny"),
        ("probe", "deny", "deny"),
        ("unattended", "allow", "deny"),
    ],
)
def test_a_command(answers, plain, unsandboxed):
    assert outcome(answers) == plain
    assert outcome(answers, concern=Concern.UNSANDBOXED) == unsandboxed


@pytest.mark.parametrize("concern", Concern)
def test_no_concern_is_waved_through_unattended(concern):
    assert outcome("unattended", concern=concern) == "deny"
    assert outcome("probe", "web_fetch", concern) == "deny"


@pytest.mark.parametrize("tool", ["bash", "edit_file", "web_fetch", "mcp:rentals/search"])
def test_contained_is_void_when_it_is_off(tool):
    assert outcome("unattended", tool) == "allow"
    assert outcome("unattended", tool, contained=False) == "deny"


def test_the_probe_fetches_and_nothing_unknown_is_contained():
    assert outcome("probe", "web_fetch") == "allow"
    assert outcome("unattended", "network") == "deny"
