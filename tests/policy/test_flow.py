import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fuse_policy.flow import FlowState, guard_flow
from fuse_policy.judge import judge
from fuse_policy.types import Call, Concern, Mode, Pattern
from tests.policy.gate import Gate, settings

LINK = "https://blog.example.org/a"
MARKED = FlowState("the page X", {LINK}, {5432})
LOOSE = {
    "auto_approve": ["bash", "web_fetch", "http", "mcp:*"],
    "network_allow": ["a.example"],
    "allow_push": True,
    "trust_sandbox": True,
    "harmless_tools": (Pattern("mcp:s/search"),),
}
REQUEST = {"host": "a.example", "port": 443, "path": "/x"}
WAYS_OUT = [
    Call("network", {"host": "a.example", "port": 443}),
    Call("network", {"host": "localhost", "port": 8080, "forwarded": True}),
    Call("http", REQUEST | {"method": "POST"}),
    Call("mcp:s/send", {"a": 1}),
    Call("bash", {"command": "make && git push origin main"}),
    Call("bash", {"command": "git subtree push --prefix docs origin pages"}),
    Call("web_fetch", {"url": f"{LINK}?x"}),
]
HARMLESS = [
    Call("network", {"host": "localhost", "port": 5432, "forwarded": True}),
    Call("http", REQUEST | {"method": "GET", "reads": "a read"}),
    Call("mcp:s/search", {}),
    Call("bash", {"command": "make && git stash push && git commit -m 'git push'"}),
    Call("web_search", {"query": "a"}),
    Call("web_fetch", {"url": "https://BLOG.example.org:443/a#top"}),
]


def guarded(place, call, state=MARKED, grants=(), **fields):
    config = settings(**fields)
    return guard_flow(call, judge(call, config, place, grants), config, place, grants, state)


@pytest.mark.parametrize("mode", ["auto", "smart", "off"])
def test_a_way_out_asks_whatever_the_rules_and_the_mode_allow(gate, mode):
    for call in WAYS_OUT:
        ask = guarded(gate.place, call, mode=mode, **LOOSE)
        assert (ask.verdict, ask.gray, Concern.FLOW in ask.concerns) == ("ask", False, True), call
        assert "the page X" in ask.reason
    for call in HARMLESS:
        assert guarded(gate.place, call, mode=mode, **LOOSE).verdict == "allow", call


@pytest.mark.parametrize("fields", [{}, LOOSE])
@pytest.mark.parametrize("call", WAYS_OUT)
def test_only_a_yes_after_the_mark_lasts(gate, call, fields):
    def grants(state):
        return {each.grant for each in guarded(gate.place, call, state, **fields).segments}

    def verdict(given):
        return guarded(gate.place, call, MARKED, given, **fields).verdict

    assert (verdict(grants(FlowState())), verdict(grants(MARKED))) == ("ask", "allow")
    others = (other for other in WAYS_OUT if other != call)
    for other in others:
        assert guarded(gate.place, other, MARKED, grants(MARKED), **fields).verdict == "ask"


def test_no_lasting_yes_for_a_forced_push_and_no_rule_that_would_not_count(gate):
    forced = Call("bash", {"command": "git push -f"})
    brokered = Call("http", REQUEST | {"method": "POST", "path": "/r.git/git-receive-pack"})
    for call in (forced, brokered):
        assert guarded(gate.place, call, **LOOSE).segments[0].grant == ""
    assert guarded(gate.place, WAYS_OUT[0]).segments[0].always == ""


def test_mode_auto_follows_a_given_link_unless_a_rule_objects(gate):
    def verdict(**fields):
        call = Call("web_fetch", {"url": LINK})
        return guarded(gate.place, call, FlowState(links={LINK}), **fields).verdict

    assert (verdict(), verdict(mode="smart")) == ("allow", "ask")
    assert (verdict(ask=["web_fetch"]), verdict(deny=["web_fetch"])) == ("ask", "deny")


@pytest.mark.parametrize("mode", ["auto", "off"])
def test_with_no_proxy_a_program_that_may_connect_asks(gate, mode):
    def verdict(tool, **args):
        place = replace(gate.place, sandboxed=False)
        return guarded(place, Call(tool, args), mode=mode, **LOOSE).verdict

    assert verdict("bash", command="ls && touch a") == "allow"
    assert verdict("bash", command="ls && make") == "ask"
    assert verdict("job", id=1, input="1\n", command="python3") == "ask"


def test_curl_to_a_brokered_host_is_left_to_the_broker(gate):
    fields = {"trust_sandbox": True, "brokered_hosts": (Pattern("a.example"),)}
    assert gate.bash("curl https://a.example/x", **fields).verdict == "allow"
    assert gate.bash("curl https://b.example/x", **fields).verdict == "ask"


def test_the_mark_never_loosens_a_verdict(tmp_path):
    place, order = Gate(tmp_path).place, ["allow", "ask", "deny"]
    rules = st.lists(st.sampled_from(["bash", "network", "http", "mcp:*", "web_fetch"]), max_size=2)
    lists = dict.fromkeys(("auto_approve", "deny", "ask", "disabled"), rules)

    @given(
        st.sampled_from(WAYS_OUT + HARMLESS), st.sampled_from(Mode), st.fixed_dictionaries(lists)
    )
    def check(call, mode, fields):
        states = replace(MARKED, marked_by=""), MARKED
        before, after = (guarded(place, call, state, mode=mode, **fields) for state in states)
        assert order.index(after.verdict) >= order.index(before.verdict)
        assert after.concerns >= before.concerns

    check()
