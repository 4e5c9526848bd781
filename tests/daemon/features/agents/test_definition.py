from pathlib import Path

import pytest

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.front_matter import BrokenFile
from fuse_daemon.features.agents.definition import alias_for, parse_agent

TOOLS = ["bash", "job", "read_file", "grep", "edit_file", "web_fetch", "mcp:db/query", "mcp:x/y"]


def parse(fields):
    text = f"---\ndescription: Use when: asked\n{fields}\n---\nBe strict."
    return parse_agent(text.encode(), Path("/agents/critic.md"), Config())


@pytest.mark.parametrize(
    ("fields", "tools"),
    [
        ("tools:", TOOLS),
        ("tools: []", []),
        ("tools: Read, Grep, TodoWrite", ["read_file", "grep"]),
        ('Tools: ["Bash(git diff:*)", mcp__db__query]', ["bash", "job", "mcp:db/query"]),
        ("tools:\n- Edit # only this\n- mcp__db__*", ["edit_file", "mcp:db/query"]),
        ("disallowedTools: Bash Write mcp__x WebFetch", ["read_file", "grep", "mcp:db/query"]),
    ],
)
def test_tool_lists_map_to_our_tools(fields, tools):
    agent, _ = parse(fields)
    assert (agent.name, list(filter(agent.may_use, TOOLS))) == ("critic", tools)


def test_what_does_not_carry_over_is_named():
    _, (item,) = parse("tools: Read, TodoWrite\nmodel: opus\npermissionMode: bypassPermissions")
    assert all(word in item.detail for word in ("TodoWrite", "opus", "permissionMode"))
    with pytest.raises(BrokenFile) as caught:
        parse("maxTurns: many")
    assert caught.value.line == 3


def test_a_model_maps_to_an_alias_that_the_user_set_up():
    config = Config.model_validate({"models": {"default": "a", "a": {"id": "claude-haiku-4-5"}}})
    wanted = ["Haiku", "claude-3-5-haiku-latest", "a", "sonnet", "sonnet-5", "inherit"]
    assert [alias_for(model, config) for model in wanted] == ["a", "a", "a", "", "", ""]
