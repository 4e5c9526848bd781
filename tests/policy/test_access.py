"""What `request_access` can and cannot be given."""

import os

import pytest

from fuse_policy.access import access_grant
from fuse_policy.types import Concern


@pytest.mark.parametrize("mode", ["off", "smart", "auto"])
def test_only_a_person_can_say_yes(gate, mode):
    wanted = {"read": ["/srv/data"], "host_port": [5432]}
    asked = gate.call("request_access", wanted, mode=mode, auto_approve=["*"], trust_sandbox=True)
    assert (asked.verdict, asked.gray, asked.concerns) == ("ask", False, {Concern.UNSANDBOXED})
    answered = [segment.grant for segment in asked.segments]
    assert gate.call("request_access", wanted, answered, mode=mode).verdict == "ask"


@pytest.mark.parametrize("kind", ["read", "write"])
def test_fuses_home_and_stores_of_credentials_are_never_granted(gate, kind, tmp_path):
    home, other = gate.place.home, tmp_path.resolve()
    (other / "dotfiles/azure").mkdir(parents=True)
    (other / "someone/.ssh").mkdir(parents=True)
    if not os.path.lexists(f"{home}/.azure"):
        os.symlink(other / "dotfiles/azure", f"{home}/.azure")
    in_home = (
        ".ssh",
        ".aws/config",
        ".config",
        ".config/gh",
        ".cargo",
        ".local",
        ".netrc",
        ".npmrc",
    )
    paths = [
        *(home, os.path.dirname(home), gate.place.fuse_home, f"{gate.place.fuse_home}/audit"),
        *(f"{home}/{name}" for name in in_home),
        *("/", "/etc", "/proc/1", "/run", "/tmp", "/srv/.env", "/srv/../etc"),
        *(f"{other}/dotfiles", f"{other}/someone"),
        *(["/usr/lib", "/srv/app/.git/hooks"] if kind == "write" else []),
    ]
    try:
        verdicts = {path: gate.call("request_access", {kind: [path]}).verdict for path in paths}
    finally:
        os.unlink(f"{home}/.azure")
    assert [path for path, verdict in verdicts.items() if verdict != "deny"] == []
    assert gate.call("request_access", {kind: [f"{home}/.config/nvim"]}).verdict == "ask"


def test_a_deny_rule_holds(gate):
    for rule in ("request_access", "network:127.0.0.1:5432"):
        assert gate.call("request_access", {"host_port": [5432]}, deny=[rule]).verdict == "deny"


def test_the_write_roots_follow_a_grant(gate):
    for tool, args in (
        ("write_file", {"path": "/srv/out/a"}),
        ("bash", {"command": "ls >/srv/out/a"}),
    ):
        assert gate.call(tool, args, [access_grant("read", "/srv/out")]).verdict == "ask"
        assert gate.call(tool, args, [access_grant("write", "/srv/out")]).verdict == "allow"
