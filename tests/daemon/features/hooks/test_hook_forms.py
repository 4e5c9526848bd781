import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_daemon.core.config.document import ConfigError
from fuse_daemon.core.config.foreign.hooks import Hook
from fuse_daemon.core.config.load import load_config
from fuse_daemon.engine.workspace_access import ProgramResult
from fuse_daemon.features.hooks.answer import HookAnswer, read_answer
from fuse_daemon.features.hooks.tool_forms import forms_of, rewritten

PATCH = "*** Begin Patch\n*** Add File: a\n+x\n*** Update File: b\n*** Move to: c\n-old\n+new\n"


def shown(tool, **args):
    return [(form.names[0], form.input) for form in forms_of(tool, args, Path("/work"))]


def test_a_hook_gets_the_input_that_it_was_written_for():
    assert shown("bash", command="ls", timeout_seconds=2) == [
        ("Bash", {"command": "ls", "timeout": 2000})
    ]
    assert shown("read_file", path="a/../b", start_line=3, end_line=4) == [
        ("Read", {"file_path": "/work/b", "offset": 3, "limit": 2})
    ]
    assert shown("mcp:db/run", sql="x") == [("mcp__db__run", {"sql": "x"})]


def test_a_patch_or_a_jobs_input_is_no_way_round_a_guard():
    edit = {"old_string": "old", "new_string": "new"}
    assert shown("apply_patch", patch=f"{PATCH}*** End Patch") == [
        ("Write", {"file_path": "/work/a", "content": "x\n"}),
        ("Edit", {"file_path": "/work/b", **edit}),
        ("Edit", {"file_path": "/work/c", **edit}),
    ]
    assert shown("job", id=1, input="rm a\n") == [("Bash", {"id": 1, "command": "rm a\n"})]


def test_a_rewrite_changes_only_what_the_hook_changed():
    args = {"path": "a", "content": "a secret"}
    seen = {"file_path": "/work/a", "content": "[redacted]"}
    assert rewritten("write_file", args, seen, seen | {"file_path": "b"}) == args | {"path": "b"}


@pytest.mark.parametrize(
    ("matcher", "fits"),
    [
        ("", True),
        ("*", True),
        ("Write, edit", True),
        ("Edi", False),
        ("Ed.*", True),
        ("Bash", False),
    ],
)
def test_matchers(matcher, fits):
    assert Hook("PreToolUse", matcher, "true").matches("Edit", "edit_file") is fits


def specific(**fields):
    return json.dumps({"hookSpecificOutput": fields})


@pytest.mark.parametrize(
    ("code", "stdout", "answer"),
    [
        (0, "checked", HookAnswer()),
        (0, specific(permissionDecision="allow"), HookAnswer()),
        (2, specific(permissionDecision="allow"), HookAnswer(block="why")),
        (1, "log\n" + specific(permissionDecision="Deny"), HookAnswer(block="why")),
        (0, '{"decision": "block", "reason": "no"}', HookAnswer(block="no")),
        (0, '{"continue": false, "stopReason": "enough"}', HookAnswer(halt="enough")),
        (1, "", HookAnswer(failure="it exited with code 1: why")),
        (0, '{"decision": "blo', HookAnswer(failure="its output is not one valid JSON object")),
    ],
)
def test_answers(code, stdout, answer):
    assert read_answer(ProgramResult(code, stdout, "why\n"), text_is_context=False) == answer


VALUES = st.none() | st.booleans() | st.text(max_size=3) | st.lists(st.integers(), max_size=1)
KEYS = st.sampled_from(["decision", "reason", "hookSpecificOutput", "updatedInput", "continue"])


@given(st.dictionaries(KEYS, VALUES))
def test_exit_code_2_blocks_whatever_is_printed(said):
    assert read_answer(ProgramResult(2, json.dumps(said), ""), text_is_context=False).block


def test_a_faulty_hook_in_the_users_config_is_an_error(tmp_path):
    (tmp_path / "config.yml").write_text("hooks:\n  PreToolUse:\n    - hooks:\n      - cmd: x\n")
    with pytest.raises(ConfigError, match=r"config.yml:4: PreToolUse: .*add its `command`"):
        load_config(tmp_path, None, {})
