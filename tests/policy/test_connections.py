"""A command's connection to a host. No address here is ever contacted."""

import pytest

from fuse_policy.types import Concern


@pytest.fixture
def connect(gate):
    def judge(host, *grants, port=443, args=None, **fields):
        return gate.call("network", {"host": host, "port": port, **(args or {})}, grants, **fields)

    return judge


@pytest.mark.parametrize(
    "rule",
    [{"ask": ["network:a.example"]}, {"always_prompt": ["network"]}, {"mode": "prompt-all"}],
)
@pytest.mark.parametrize("args", [{}, {"forwarded": True}])
def test_a_rule_asks_about_an_allowed_host(connect, rule, args):
    asked = connect(
        "a.example", "network:a.example", args=args, network_allow=["a.example"], **rule
    )
    assert (asked.verdict, Concern.RULE in asked.concerns) == ("ask", True)
    (segment,) = asked.segments
    assert not segment.always
    assert connect("a.example", segment.grant, **rule).verdict == "allow"
    assert connect("a.example", **{**rule, "mode": "off"}).verdict == "allow"


@pytest.mark.parametrize(
    ("rule", "host", "args"),
    [
        ("network:A.Example:443", "a.example", {}),
        ("network:a.example.", "a.example", {}),
        ("network:*.example:*", "a.example", {}),
        ("network:localhost:443", "127.0.0.1", {}),
        ("network:127.0.0.1:443", "localhost", {"forwarded": True}),
        ("network:[::1]:443", "::1", {}),
        ("network:10.0.0.5", "::ffff:a00:5", {}),
        ("network:10.0.0.*", "a.example", {"addresses": ["10.0.0.5"]}),
    ],
)
def test_a_deny_rule_holds_under_every_spelling(connect, rule, host, args):
    denied = connect(host, f"network:{host}", args=args, deny=[rule], network_allow=["*"])
    assert denied.verdict == "deny"
    assert rule in denied.reason
    assert "network.allow" not in denied.reason


def test_a_private_address_needs_a_yes_of_its_own(connect):
    def private(*grants, address="10.0.0.5", **fields):
        return connect("a.example", *grants, args={"addresses": [address]}, **fields)

    asked = private("network:a.example", network_allow=["*.example"], mode="off")
    (segment,) = asked.segments
    assert (asked.verdict, segment.always) == ("ask", "a.example:443")
    assert "10.0.0.5" in asked.reason
    assert Concern.UNSANDBOXED in asked.concerns
    assert private(segment.grant).verdict == "allow"
    assert private(network_allow=[segment.always]).verdict == "allow"
    assert private(segment.grant, port=22).verdict == "ask"
    assert private(segment.grant, address="10.0.0.6").verdict == "ask"
    for address in ("169.254.1.1", "::ffff:169.254.1.1", "fe80::1", "224.0.0.1", "::"):
        assert private(address=address).verdict == "deny"
