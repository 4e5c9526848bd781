"""A conversation follows its folder, and never goes on in another."""

import shutil
import subprocess

from tests.support.scripted_model import call, say


def test_it_goes_on_in_a_renamed_folder_and_in_a_copy_only_when_told(fuse, model):
    old, new, copy = (fuse.workspace.with_name(name) for name in ("project", "new", "copy"))
    model.script(call("write_file", path="first.txt", content="1"), say("First."))
    fuse.run("--mode", "auto", "remember herons")
    [loop_id] = (loop["loop_id"] for loop in fuse.lines("sessions", "--json"))
    old.rename(new)

    old.mkdir()
    for flags in (["--continue"], ["--resume", loop_id]):
        assert f"{old}, which is another folder" in fuse.run(*flags, "go on", code=1).stderr
    (old / "first.txt").write_text("1")
    assert "No task has run" in fuse.run("undo", "--yes", code=1).stderr
    model.script(call("write_file", path="other.txt", content="1"), say("Other."))
    fuse.run("--mode", "auto", "another project")
    shutil.rmtree(old)

    assert "first.txt" in fuse.run("diff", cwd=new).stdout
    fuse.run("undo", "--yes", cwd=new)
    assert not (new / "first.txt").exists()
    model.script(call("bash", command="touch second.txt"), say("Second."))
    done = fuse.run("--mode", "auto", "--continue", "go on", cwd=new)
    assert f"moved from {old} to {new}" in done.stderr
    assert "remember herons" in str(model.requests[-1]["messages"])
    assert (new / "second.txt").exists()
    assert fuse.lines("sessions", "--json", cwd=new)[0]["workspace"] == str(new)
    fuse.run("undo", "--yes", cwd=new)
    assert not (new / "second.txt").exists()

    shutil.copytree(new, copy)
    shutil.rmtree(new)
    for flags in (["--continue"], ["--resume", loop_id]):
        refusal = fuse.run(*flags, "go on", cwd=copy, code=1).stderr
        assert f"{new}, which no longer exists" in refusal
        assert f"`fuse sessions move {loop_id}`" in refusal
    fuse.run("sessions", "move", loop_id[:6], cwd=copy)
    model.script(say("Third."))
    fuse.run("--continue", "go on", cwd=copy)
    assert f"Working directory: {copy}\n" in model.requests[-1]["messages"][0]["content"]


def test_a_task_in_a_subfolder_is_found_from_the_top_and_after_a_restore(fuse, model):
    (source := fuse.workspace / "my src").mkdir()
    fuse.git_init()
    model.script(call("write_file", path="new.txt", content="1"), say("Done."))
    fuse.run("--mode", "auto", "write it", cwd=source)
    assert f"`cd '{source}'` first" in fuse.run("undo", "--yes", code=1).stderr
    assert f"`cd '{source}'` first" in fuse.run("review", code=1).stderr
    patch = fuse.run("diff", cwd=source).stdout
    subprocess.run(
        ["git", "apply", "-R", "--check"], input=patch.encode(), cwd=fuse.workspace, check=True
    )

    [loop] = fuse.lines("sessions", "--json")
    backup = shutil.copytree(source, fuse.workspace / "backup")
    shutil.rmtree(source)
    backup.rename(source)
    fuse.run("sessions", "move", loop["loop_id"], cwd=source)
    fuse.run("undo", "--yes", cwd=source)
    assert not (source / "new.txt").exists()
