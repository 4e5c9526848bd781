"""The gate judges each path of a patch."""

import pytest

from fuse_policy.types import Concern

UPDATE = "*** Update File: src/app.py\n-a\n+b"


def judge(gate, *parts, **fields):
    text = "\n".join(["*** Begin Patch", UPDATE, *parts, "*** End Patch"])
    return gate.call("apply_patch", {"patch": text}, **fields)


@pytest.mark.parametrize(
    "part",
    [
        "*** Add File: {}\n+x",
        "*** Update File: {}\n+x",
        "*** Delete File: {}",
        "*** Update File: {}\n*** Move to: docs/b.md",
        "*** Update File: docs/a.md\n*** Move to: {}",
    ],
)
def test_each_path_is_judged_as_an_edit_is(gate, part):
    (gate.workspace / "away").symlink_to(gate.home)
    assert judge(gate, part.format("data/x")).verdict == "allow"
    for path in ("../x", "away/x", ".git/hooks/pre-commit", "~/.ssh/config", ".fuse.local.yml"):
        decision = judge(gate, part.format(path), auto_approve=["apply_patch"])
        assert decision.verdict == "ask"
        assert [segment.verdict for segment in decision.segments].count("ask") == 1
    assert judge(gate, part.format("id_ed25519")).concerns == {Concern.SECRET}
    for rule in ("edit_file:data/*", "write_file:data/*", "apply_patch:data/*", "Edit(data/**)"):
        assert judge(gate, part.format("docs/../data/x"), deny=[rule]).verdict == "deny"
        assert judge(gate, part.format("data/x"), ask=[rule]).verdict == "ask"
    assert judge(gate, part.format("data/x"), mode="off", disabled=["edit_file"]).verdict == "deny"


def test_a_patch_is_no_way_round_a_rule_on_rm_mv_or_reading(gate):
    move = "*** Update File: data/items.csv\n*** Move to: docs/b.md"
    assert judge(gate, "*** Delete File: data/items.csv", deny=["bash:rm *"]).verdict == "deny"
    assert judge(gate, move, deny=["bash:mv *"]).verdict == "deny"
    assert judge(gate, move, deny=["read_file:data/*"]).verdict == "deny"
    assert judge(gate, deny=["bash:rm *", "bash:mv *"]).verdict == "allow"


def test_leave_to_edit_a_file_covers_a_patch_but_not_its_deletion(gate):
    (edit,) = gate.call("edit_file", {"path": "src/app.py"}, mode="smart").segments
    assert judge(gate, mode="smart").segments[0].always == edit.always
    for leave in ({"grants": [edit.grant]}, {"auto_approve": [edit.always]}):
        assert judge(gate, mode="smart", **leave).verdict == "allow"
        assert judge(gate, "*** Delete File: src/app.py", mode="smart", **leave).verdict == "ask"


def test_a_patch_that_cannot_be_read_is_denied(gate):
    assert judge(gate, "*** Rename File: a").verdict == "deny"
    assert gate.call("apply_patch", {"patch": 7}).verdict == "deny"
