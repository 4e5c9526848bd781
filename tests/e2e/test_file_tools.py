"""The file tools, through the installed command."""

from tests.support.harness import payloads
from tests.support.scripted_model import call, say


def test_work_in_a_linked_workspace_with_a_link_that_loops(fuse, model):
    fuse.configure(permissions={"mode": "auto"})
    (fuse.workspace / ".gitignore").write_text("build/\n")
    (fuse.workspace / "cycle").symlink_to("cycle")
    fuse.git_init()
    alias = fuse.workspace.with_name("alias")
    alias.symlink_to(fuse.workspace)
    model.script(
        call("write_file", path=f"{alias}/build/made.js", content="addToCart\n"),
        call("write_file", path=f"{alias}/cart.py", content="addToCart\n"),
        call("grep", pattern="addToCart"),
        say("Done."),
    )
    events = fuse.events("go", cwd=alias)
    assert (fuse.workspace / "cart.py").read_text() == "addToCart\n"
    found = payloads(events, "tool.result")[-1]["result"]
    assert found == "cart.py:1:addToCart\n[Links that loop were not followed: cycle.]"
