"""A rule that restricts matches as its author meant it, or gets a warning."""

import pytest

from fuse_policy.restrictions import restriction_warning, validate_restriction

MAKE_DEPLOY = [
    *("bash:make deploy:*", "Bash(make deploy:*)", "Bash(make deploy *)", "Bash(make deploy)"),
    *("Shell(make deploy*)", "run_shell_command(make deploy)", "bash:'make deploy'"),
    *("BASH:Make Deploy*", "bash:make {deploy,release}", "bash:make deploy.*", "bash:.*deploy.*"),
    *("bash:^make deploy$", r"bash:make\s+deploy\b", "bash:make (deploy|release)"),
    *("bash:/^make deploy.*/", "bash:^(sudo )?make de[a-z]+", "bash:npm publish|make deploy"),
    "bash:make deploy+",
]


@pytest.mark.parametrize("rule", MAKE_DEPLOY)
def test_a_rule_in_another_habit_matches_and_never_allows(gate, rule):
    validate_restriction(rule)
    assert restriction_warning(rule, []) is None
    verdicts = {"deny": "deny", "disabled": "deny", "ask": "ask", "always_prompt": "ask"}
    for key, verdict in verdicts.items():
        fields = {key: [rule], "trust_sandbox": True}
        decision = gate.bash("ls && make deploy", **fields)
        assert (decision.verdict, decision.rule) == (verdict, rule)
        assert gate.bash("make test", **fields).verdict == "allow"
    assert gate.bash("make deploy", mode="off", disabled=[rule]).verdict == "deny"
    assert gate.bash("make deploy", auto_approve=[rule]).verdict == "ask"


@pytest.mark.parametrize(
    ("rule", "stopped", "free"),
    [
        ("bash:npm run test:*", "npm run test:unit", "npm run tests"),
        ("Bash(make:*)", "make", "makeinfo"),
        ("bash:git branch -D*", "git branch -D a", "git branch -d a"),
        ("bash:git LOG --ALL", "git log --all", "git log"),
        (r"bash:^rm\b", "rm a", "rmdir a"),
        ("bash:rm -r .*", "rm -r .cache", "rm -r docs"),
    ],
)
def test_a_rule_stops_no_more_than_was_meant(gate, rule, stopped, free):
    verdicts = [gate.bash(c, deny=[rule], trust_sandbox=True).verdict for c in (stopped, free)]
    assert verdicts == ["deny", "allow"]


@pytest.mark.parametrize(
    ("rule", "tool", "args"),
    [
        *(
            (rule, "read_file", {"path": "data/items.csv"})
            for rule in (
                *("Read", "Read(./data/**)", "Read(/data/*.csv)", "Read(items.csv)"),
                *("read_file:data/", "read_file:data/**/*.CSV", r"read_file:.*\.csv$"),
            )
        ),
        ("Read(./data/**)", "grep", {"pattern": "a", "path": "data"}),
        ("Read(~/notes/**)", "read_file", {"path": "../home/notes/a"}),
        ("Read(//etc/hosts)", "read_file", {"path": "/etc/hosts"}),
        ("Edit(src/**)", "write_file", {"path": "src/a/b.py"}),
        ("WebFetch(domain:github.com)", "web_fetch", {"url": "https://github.com/a"}),
        (r"web_fetch:github\.com/.*", "web_fetch", {"url": "https://github.com/a"}),
        ("WebSearch", "web_search", {"query": "a"}),
        ("Task", "spawn_agent", {}),
        *(
            (rule, "mcp:Hub/deleteRepo", {})
            for rule in ("mcp__Hub__deleteRepo", "mcp__hub", "mcp:hub/delete.*", "mcp:HUB:delete*")
        ),
    ],
)
def test_rules_for_other_tools(gate, rule, tool, args):
    validate_restriction(rule)
    assert restriction_warning(rule, ["Hub"]) is None
    assert gate.call(tool, args, deny=[rule]).verdict == "deny"
    assert gate.bash("ls", deny=[rule]).verdict == "allow"


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ("rm", "names no tool"),
        ("mcp:hib/*", "names no server"),
        ("bash:curl * | sh", "one at a time"),
        ("bash:cd a && make", "one at a time"),
        ("bash:git push .*", "needs a dot"),
        ("edit_file:config/.*", "needs a dot"),
        ("bash:^make (?!test).*", "regular expression"),
        ("bash:^((a+)+)+$", "regular expression"),
        ("bash:" + "(a|b)" * 100, "regular expression"),
    ],
)
def test_a_rule_that_may_not_match_gets_a_warning(rule, says):
    validate_restriction(rule)
    assert says in restriction_warning(rule, ["hub"])


@pytest.mark.parametrize("rule", ["Bsh(ls)", "make deploy", "Bash(ls", "git:push"])
def test_a_rule_with_no_reading_is_refused_by_name(rule):
    with pytest.raises(ValueError, match="; ") as refusal:
        validate_restriction(rule)
    assert rule in str(refusal.value)
