"""Modes plan and autonomous."""

import pytest

from fuse_policy.judge import judge
from fuse_policy.types import Call, Concern, Mode, Pattern, Place, Settings

PATCH = "*** Begin Patch\n*** Add File: a\n+x\n*** End Patch"
REQUEST = {"host": "a.example", "port": 443, "path": "/"}
RULES = ("bash", "write_file", "apply_patch", "mcp:kit/save", "http:POST a.example/*")
LOOSE = Settings(
    Mode.PLAN,
    auto_approve=tuple(map(Pattern, RULES)),
    network_allow=(Pattern("a.example"),),
    allow_push=True,
)


@pytest.fixture
def decide(tmp_path):
    def decide(tool, settings=LOOSE, sandboxed=True, **args):
        places = (str(tmp_path / name) for name in ("work", "home", "fuse", "scratch"))
        return judge(Call(tool, args), settings, Place(*places, "/usr/bin:/bin", sandboxed))

    (tmp_path / "work").mkdir()
    return decide


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("write_file", {"path": "a"}),
        ("apply_patch", {"patch": PATCH}),
        ("bash", {"command": "git push origin main"}),
        ("bash", {"command": "echo $(git push)"}),
        ("bash", {"command": "ls", "unsandboxed": True}),
        ("job", {"command": "bash", "input": "git push\n"}),
        ("bash", {"command": "touch a", "sandboxed": False}),
        ("http", REQUEST | {"method": "POST"}),
        ("request_access", {"host_port": 5432}),
    ],
)
def test_no_rule_allows_a_change(decide, tool, args):
    decision = decide(tool, **args)
    assert (decision.verdict, decision.layer) == ("deny", "plan")


@pytest.mark.parametrize(("tool", "args"), [("mcp:kit/save", {}), ("network", REQUEST)])
def test_only_a_person_allows_what_fuse_cannot_see_into(decide, tool, args):
    decision = decide(tool, **args)
    assert (decision.verdict, Concern.UNSANDBOXED in decision.concerns) == ("ask", True)
    assert not any(segment.grant or segment.always for segment in decision.segments)


def test_exploring_needs_no_approval(decide):
    plan = Settings(Mode.PLAN)
    assert decide("bash", plan, command="python3 check.py $(ls)").verdict == "allow"
    assert decide("bash", plan, sandboxed=False, command="ls | wc -l").verdict == "allow"
    assert decide("http", plan, method="GET", reads="a GET", **REQUEST).verdict == "allow"
    assert decide("read_file", plan, path=".env").verdict == "ask"


def test_autonomous_trusts_the_sandbox_and_keeps_the_rules(decide):
    settings = Settings(Mode.AUTONOMOUS, deny=(Pattern("bash:make deploy*"),))
    commands = ("make test", "git push", "make deploy")
    verdicts = [decide("bash", settings, command=each).verdict for each in commands]
    assert verdicts == ["allow", "ask", "deny"]
