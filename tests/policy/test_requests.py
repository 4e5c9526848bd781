"""Requests that the credential broker has opened, and the `http:` patterns."""

import pytest

from fuse_policy.patterns import validate_pattern
from fuse_policy.types import Concern, Pattern


@pytest.fixture
def send(gate):
    def judge(method, path, *grants, args=None, **fields):
        given = {"method": method, "host": "api.example", "port": 443, "path": path}
        reads = {"reads": "a read"} if method in ("GET", "HEAD") else {}
        return gate.call("http", given | reads | (args or {}), grants, **fields)

    return judge


def test_reads_pass_and_writes_ask_with_a_rule_for_next_time(send):
    assert send("GET", "/a", mode="smart").verdict == "allow"
    asked = send("POST", "/issues/7/comments?x=1", args={"credential": "forge"}, auto_approve=["*"])
    (segment,) = asked.segments
    assert (asked.verdict, asked.gray) == ("ask", False)
    assert segment.text == "POST api.example/issues/7/comments?x=1, as forge"
    assert segment.always == "http:POST api.example/issues/*/comments"
    assert send("POST", "/issues/8/comments", auto_approve=[segment.always]).verdict == "allow"
    for method, path in (("DELETE", "/issues/8/comments"), ("POST", "/issues/8/lock?/comments")):
        assert send(method, path, segment.grant, auto_approve=[segment.always]).verdict == "ask"
    assert send("POST", "/a", auto_approve=["http:post API.example:443/*"]).verdict == "allow"


def test_a_rule_for_a_mutation_covers_that_one_only(send):
    def mutate(*names, **fields):
        return send("POST", "/graphql", args={"mutations": list(names)}, **fields)

    rule = mutate("addComment").segments[0].always
    assert mutate("addComment", auto_approve=[rule]).verdict == "allow"
    assert mutate("addComment", "deleteIssue", auto_approve=[rule]).verdict == "ask"
    assert mutate(auto_approve=[rule]).verdict == "ask"
    assert mutate("a", "deleteIssue", deny=["http:POST */graphql delete*"]).verdict == "deny"
    assert (mutate().segments[0].always, mutate().segments[0].grant) == ("", "")


@pytest.mark.parametrize("path", ["/graphql", "/graphql/?a=1"])
def test_a_rule_against_a_mutation_stops_a_body_that_could_hide_it(send, path):
    rules = ["http:POST api.example/graphql delete*"]
    assert send("POST", path, deny=rules, auto_approve=["http:POST *"]).verdict == "deny"
    assert send("POST", path, always_prompt=rules, auto_approve=["http:POST *"]).verdict == "ask"
    for other in ({"mutations": ["addComment"]}, {"reads": "a GraphQL query"}):
        assert (
            send("POST", path, args=other, deny=rules, auto_approve=["http:POST *"]).verdict
            == "allow"
        )
    assert send("POST", "/issues", deny=rules, auto_approve=["http:POST *"]).verdict == "allow"


def test_a_push_asks_every_time(send):
    (segment,) = send("POST", "/a.git/git-receive-pack").segments
    assert (segment.verdict, segment.grant, segment.always) == ("ask", "", "")


@pytest.mark.parametrize(
    "path", ["/user/keys", "/user/keys/", "//user/%6Beys?a", "/User/Keys", "/user;a/keys.json"]
)
def test_a_deny_rule_holds_however_the_path_is_spelled(send, path):
    for rule in (
        "http:GET api.example/user/keys",
        "http:api.example/user/*",
        "network:api.example",
    ):
        for method in ("GET", "HEAD"):
            assert send(method, path, deny=[rule]).verdict == "deny"
    assert send("GET", path, always_prompt=["http:* */user/keys"]).verdict == "ask"


def test_nothing_opens_a_read_only_host_or_a_faulty_request(send):
    for args in ({"read_only": True}, {"fault": "it is odd."}):
        assert send("PUT", "/a", args=args, mode="off", auto_approve=["http"]).verdict == "deny"


def test_a_pattern_with_a_scheme_is_an_error():
    for text in ("http:POST https://api.example/a", "http://api.example/a"):
        with pytest.raises(ValueError, match="METHOD host/path"):
            validate_pattern(text)


def test_a_placeholder_is_no_secret_in_the_sandbox(gate):
    def concerns(variable, **more):
        command = f'curl -H "Authorization: Bearer ${variable}" https://api.example/user'
        fields = {"placeholders": ["GH_TOKEN"], "brokered_hosts": [Pattern("api.example")]}
        decision = gate.call("bash", {"command": command, **more}, trust_sandbox=True, **fields)
        return decision.verdict, Concern.SECRET in decision.concerns

    assert concerns("GH_TOKEN") == ("allow", False)
    assert concerns("OTHER_TOKEN") == concerns("GH_TOKEN", unsandboxed=True) == ("ask", True)
