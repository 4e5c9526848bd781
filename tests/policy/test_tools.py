"""The file tools, MCP tools, connections, and the patterns that name them."""

import pytest
from msgspec.structs import replace

from fuse_policy.judge import judge
from fuse_policy.patterns import match_host, validate_host_pattern, validate_pattern
from fuse_policy.types import Call, Concern, Pattern, Place, Settings
from tests.policy.gate import Gate


@pytest.mark.parametrize(
    ("mode", "verdicts"),
    [
        ("off", "allow allow allow allow"),
        ("prompt-all", "ask ask ask ask"),
        ("smart", "allow allow ask ask"),
        ("auto", "allow allow allow ask"),
    ],
)
def test_modes(gate, mode, verdicts):
    tools = ("read_file", "web_search", "edit_file", "mcp:server/tool")
    decisions = [gate.call(tool, {"path": "README.md"}, mode=mode) for tool in tools]
    assert [decision.verdict for decision in decisions] == verdicts.split()
    assert decisions[-1].gray == (mode == "auto")
    for tool in tools:
        assert gate.call(tool, {"path": "a"}, mode=mode, disabled=[tool]).layer == "disabled"


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("read_file", {"path": "link"}),
        ("read_file", {"path": "private/a.txt"}),
        ("read_file", {"path": "~/.fuse/audit.key"}),
        ("grep", {"path": "link"}),
        ("grep", {"glob": ".env*"}),
        ("grep", {"path": "~"}),
        ("edit_file", {"path": ".env"}),
    ],
)
def test_file_tools_ask_before_a_secret(gate, tool, args):
    (gate.workspace / "link").symlink_to(".env")
    decision = gate.call(tool, args, auto_approve=[tool], hide=[".env", "private/"])
    assert (decision.verdict, decision.concerns) == ("ask", {Concern.SECRET})


@pytest.mark.parametrize(
    ("glob", "path"),
    [
        ("config/prod.json", "config/prod.json"),
        ("/config/prod.json", "config/prod.json"),
        ("**/config/prod.json", "api/config/prod.json"),
        ("vault/**/*.txt", "vault/a/b/c.txt"),
        ("vault/old/", "vault/old/a"),
        ("~/notes/bank", "~/notes/bank"),
    ],
)
@pytest.mark.parametrize("folder", ["plain", "[2024-01]"])
def test_what_the_sandbox_hides_by_path_is_a_secret(tmp_path, folder, glob, path):
    gate = Gate(tmp_path / folder)
    assert gate.call("read_file", {"path": path}, hide=[glob]).rule == "sandbox.hide"
    assert gate.call("read_file", {"path": "README.md"}, hide=[glob]).verdict == "allow"


def test_a_home_with_brackets_in_its_name_keeps_its_secrets(tmp_path):
    assert Gate(tmp_path / "[a]").bash("cat ~/.kube/config").concerns == {Concern.SECRET}


@pytest.mark.parametrize(
    "path", ["../a", "out/a", ".git/config", "meta/config", ".fuse.local.yml", "~/.fuse/skills/a"]
)
def test_an_edit_out_of_scope_asks(gate, path):
    (gate.workspace / "out").symlink_to("/srv")
    (gate.workspace / "meta").symlink_to(".git")
    decision = gate.call(
        "write_file", {"path": path}, auto_approve=["write_file"], write_roots=["~"]
    )
    assert (decision.verdict, decision.layer, decision.gray) == ("ask", "edit_scope", False)


def test_the_usable_parts_of_fuses_home(gate):
    assert gate.call("write_file", {"path": f"{gate.scratch}/a"}).verdict == "allow"
    assert gate.call("read_file", {"path": "~/.fuse/skills/a/notes.md"}).verdict == "allow"
    gate.place = replace(gate.place, workspace=f"{gate.place.fuse_home}/workspaces/a")
    assert gate.bash("touch a; grep -r x .").verdict == "allow"
    assert gate.bash("cat ../b/a").concerns == {Concern.SECRET}


def test_a_file_pattern_is_matched_against_the_real_path(gate):
    def verdict(path):
        fields = {"mode": "smart", "auto_approve": ["write_file:src/*"]}
        return gate.call("write_file", {"path": path}, **fields).verdict

    assert [verdict("./src/a/b.py"), verdict("src/../README.md")] == ["allow", "ask"]


@pytest.mark.parametrize("path", [None, 3, "a\0", "\ud800", "a/" * 9000])
def test_a_bad_path_asks(gate, path):
    assert gate.call("read_file", {"path": path}).layer == "parse"


def test_a_grant_for_a_file_covers_both_edit_tools_unless_a_rule_asks(gate):
    def verdict(tool, path, **fields):
        return gate.call(tool, {"path": path}, [segment.grant], mode="smart", **fields).verdict

    (segment,) = gate.call("edit_file", {"path": "README.md"}, mode="smart").segments
    assert verdict("write_file", "./README.md") == "allow"
    assert verdict("edit_file", "src/app.py") == "ask"
    assert verdict("write_file", "README.md", always_prompt=["write_file"]) == "ask"


def test_mcp_patterns_and_grants(gate):
    (segment,) = gate.call("mcp:hub/list", {"a": 1}, trust_sandbox=True).segments
    assert gate.call("mcp:hub/list", {"a": 1}, [segment.grant]).layer == "cache"
    assert gate.call("mcp:hub/list", {"a": 2}, [segment.grant]).verdict == "ask"
    for pattern in (segment.always, "mcp:hub/*", "mcp:hub"):
        assert gate.call("mcp:hub/list", {}, auto_approve=[pattern]).verdict == "allow"
        assert gate.call("mcp:hub2/list", {}, auto_approve=[pattern]).verdict == "ask"


def test_a_connection_to_a_new_host_asks(gate):
    def connect(host, *grants, **fields):
        return gate.call("network", {"host": host, "port": 443}, grants, **fields)

    asked = connect("A.example.", trust_sandbox=True, auto_approve=["*"])
    assert (asked.verdict, asked.gray, asked.concerns) == ("ask", False, {Concern.NEW_HOST})
    (segment,) = asked.segments
    assert connect("a.example", segment.grant).layer == "cache"
    assert connect("a.example", network_allow=[segment.always]).verdict == "allow"
    assert connect("b.example", segment.grant, network_allow=[segment.always]).verdict == "ask"
    assert connect("b.example", mode="off").verdict == "allow"
    assert connect("*").verdict == "deny"


def test_host_globs():
    patterns = [Pattern("*.Example.com"), Pattern("db.test:5432")]
    hosts = [("a.b.example.com.", 1), ("example.com", 1), ("db.test", 5432), ("db.test", 22)]
    assert [bool(match_host(patterns, *host)) for host in hosts] == [True, False, True, False]


@pytest.mark.parametrize("text", ["", "git *", "bash:", ":ls", "bsh:ls", "git:push", "bash:a [b"])
def test_a_malformed_pattern_is_refused(text):
    with pytest.raises(ValueError, match="; "):
        validate_pattern(text)


@pytest.mark.parametrize("text", ["", "https://a.test", "a.test/b", ".a.test", "a.test:99999"])
def test_a_malformed_host_is_refused(text):
    with pytest.raises(ValueError, match="; "):
        validate_host_pattern(text)


def test_a_link_that_loops_stops_no_search(gate):
    (gate.workspace / "src/cycle").symlink_to("cycle")
    assert gate.call("grep", {"pattern": "x"}).verdict == "allow"
    assert gate.bash("grep -r x src").verdict == "allow"
    assert gate.call("read_file", {"path": "src/cycle"}).verdict == "allow"
    decision = gate.call("write_file", {"path": "src/cycle"})
    assert decision.verdict == "ask"
    assert "`src/cycle` is a symbolic link that leads back to itself" in decision.reason
    for number in range(50):
        (gate.workspace / f"docs/{number}").symlink_to(str(number + 1))
    assert gate.call("read_file", {"path": "docs/0"}).verdict == "ask"


def test_a_search_is_judged_by_where_its_links_lead(gate):
    gate.add("data/keys/id_ed25519")
    (gate.workspace / "src/up").symlink_to("../src")
    assert gate.call("grep", {"path": "src"}).verdict == "allow"
    (gate.workspace / "src/shared").symlink_to("../data")
    assert gate.call("grep", {"path": "src"}).concerns == {Concern.SECRET}


def test_a_disabled_call_names_the_file_of_its_rule_but_not_the_folder():
    rule = Pattern("read_file", "/src/.claude/settings.json:4")
    place = Place(*["/nowhere"] * 5)
    decision = judge(Call("read_file", {"path": "a"}), Settings(disabled=(rule,)), place)
    assert decision.reason == "It is disabled in settings.json:4."
