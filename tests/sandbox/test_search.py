"""What grep and list_directory go into, and what they say of the rest."""

import pytest

from tests.support.workspace import put

pytestmark = pytest.mark.anyio


def plant(project, *names):
    for name in names:
        put(project.path / name, "needle\n")


async def grep(loop, **args):
    """The files with a hit, and the notes."""
    result = await loop.call("grep", pattern="needle", **args)
    assert not result.is_error, result.text
    return [line.removesuffix(":1:needle") for line in result.text.split("\n")]


async def listed(loop, glob, **args):
    return (await loop.call("list_directory", glob=glob, **args)).text.split("\n")


async def test_grep_leaves_out_what_git_ignores(project, loop):
    project.git("init", "-q")
    put(project.path / ".gitignore", b"\xef\xbb\xbfbuild/\r\n*.log\r\n!keep.log\r\nout/*\r\n")
    put(project.path / "src/.gitignore", "/made.py\n")
    put(project.path / ".git/info/exclude", "mine\n")
    put(project.home / ".config/git/ignore", "*.bak\n")
    put(project.path / "nested/.gitignore", "dist\n")
    project.git("init", "-q", "nested")
    ignored = ["build/a", "build/deep/b.log", "a.log", "src/made.py", "src/new/x.log", "mine"]
    plant(project, *ignored, "a.bak", "out/c", "nested/dist/d")
    kept = ["keep.log", "nested/e.log", "src/cart.py", "src/new/f.py", "tracked.log"]
    plant(project, *kept)
    project.git("add", "-f", "tracked.log")

    assert sorted(await grep(loop)) == kept
    assert await grep(loop, path="src") == ["src/cart.py", "src/new/f.py"]
    for args in ({"path": "build"}, {"glob": "build/**"}):
        assert await grep(loop, **args) == ["build/a", "build/deep/b.log"]
    assert await grep(loop, path="build/deep") == ["build/deep/b.log"]
    assert await grep(loop, path="out") == ["out/c"]
    assert await grep(loop, glob="made.py") == ["src/made.py"]
    nothing, note = await grep(loop, glob="*.bak")
    assert nothing == "[No matches.]"
    assert "a.bak" in note
    assert "include_ignored" in note
    everything = await grep(loop, include_ignored=True)
    assert (sorted(everything[: len(kept)]), len(everything)) == (kept, len(kept) + 9)
    assert (await listed(loop, "**/*.py"))[-1] == "src/made.py"


async def test_a_gitignore_counts_before_there_is_a_repository(project, loop):
    put(project.path / "app/.gitignore", "build/\n")
    plant(project, "app/build/a", "app/src/build/b", "app/src/c", "build/d")
    assert await grep(loop) == ["app/src/c", "build/d"]
    assert await grep(loop, path="app/src") == ["app/src/c"]


async def test_a_generated_folder_is_searched_if_named_or_tracked(project, loop):
    project.git("init", "-q")
    plant(project, "node_modules/left-pad/index.js", "node_modules/left-pad/node_modules/a/b.js")
    plant(project, "env/lib/site.py", "fixtures/venv/c.py", "web/[id]/page.js", ".hg/hgrc")
    for marker in ("env/pyvenv.cfg", "fixtures/venv/pyvenv.cfg"):
        put(project.path / marker, "")
    project.git("add", "fixtures")

    assert await grep(loop) == ["fixtures/venv/c.py", "web/[id]/page.js"]
    assert await listed(loop, "node_modules/left-pad/*.js") == ["node_modules/left-pad/index.js"]
    assert len(await grep(loop, glob="node_modules/**")) == 2
    assert len(await grep(loop, include_ignored=True)) == 5
    assert len(await grep(loop, glob="**/node_modules/**/*.js")) == 2
    assert await grep(loop, glob="{env/lib,.hg}/*") == [".hg/hgrc", "env/lib/site.py"]
    assert await listed(loop, "web/[id]/*") == ["web/[id]/page.js"]
    assert await listed(loop, "**/site.py") == [
        "[No entries.]",
        "[Skipped as generated: env/, node_modules/. Name one in the path or the glob to list it.]",
    ]
    assert "as `path`" in (await listed(loop, f"{project.path}/*"))[0]
    assert "alternatives" in (await listed(loop, "{a,b}" * 40))[0]


async def test_links_are_followed_in_the_workspace_and_named_if_not(project, loop):
    plant(project, "common/util.py", "single.py")
    links = {
        "src/shared": "../common",
        "src/one.py": "../single.py",
        "common/back": "../src",
        "src/up": "..",
        "src/cycle": "cycle",
        "src/system": "/usr/lib",
        "src/away.py": put(project.root / "away.py", "needle\n"),
    }
    (project.path / "src").mkdir()
    for name, target in links.items():
        (project.path / name).symlink_to(target)

    found = await grep(loop, path="src")
    assert found[:2] == ["src/shared/util.py", "src/one.py"]
    notes = "\n".join(found[2:])
    assert "loop were not followed: src/cycle" in notes
    assert "back up were not followed: src/up" in notes
    assert "leave the workspace were not followed: src/system" in notes
    assert "nothing in the sandbox were not followed: src/away.py" in notes
    assert "shared/util.py" in await listed(loop, "**/*.py", path="src")
    assert await listed(loop, "src/shared/*.py") == ["src/shared/util.py"]
    assert [hit for hit in await grep(loop) if hit[0] != "["] == ["single.py", "common/util.py"]


async def test_a_file_that_could_not_be_searched_is_named(project, loop):
    put(project.path / "wide", "café".encode("utf-16"))
    put(project.path / "old", "café".encode("latin-1"))
    put(project.path / "locked", "café").chmod(0)
    put(project.path / "binary", "\0café")
    assert (await loop.call("grep", pattern="café")).text.split("\n") == [
        "[No matches.]",
        "[Could not be read: locked.]",
        "[Only ASCII can match, as the encoding is not UTF-8: old.]",
        "[Not searched, as the encoding is UTF-16: wide.]",
    ]
    assert "binary file" in (await loop.call("grep", pattern="café", path="binary")).text
