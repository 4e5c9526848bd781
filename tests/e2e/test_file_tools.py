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


def test_a_patch_from_any_model_by_either_road(fuse, model):
    def patch(body):
        return f"*** Begin Patch\n{body}\n*** End Patch"

    def heredoc(body):
        return call("bash", command=f"cd src && apply_patch <<'EOF'\n{patch(body)}\nEOF")

    def offered():
        return [tool["function"]["name"] for tool in model.requests[-1]["tools"]]

    rules = {"mode": "auto", "auto": {"deny": ["edit_file:src/kept.py"]}}
    fuse.configure(permissions=rules, models={"gpt": {"id": "openai/gpt-5"}})
    fuse.git_init()
    model.script(
        call("apply_patch", patch=patch("*** Add File: src/a.py\n+one")),
        heredoc("*** Update File: a.py\n-one\n+$(two)"),
        heredoc("*** Delete File: a.py\n*** Add File: kept.py\n+x"),
        say("Done."),
        say("Hello."),
    )
    progress = fuse.run("go").stderr
    assert "apply_patch add src/a.py" in progress
    assert "apply_patch" not in offered()
    assert [path.read_text() for path in (fuse.workspace / "src").iterdir()] == ["$(two)\n"]
    assert "delete src/a.py, add src/kept.py" in fuse.run("audit", "list").stdout
    fuse.run("undo", "--yes")
    assert not (fuse.workspace / "src/a.py").exists()
    fuse.run("--model", "gpt", "hello")
    assert "apply_patch" in offered()
