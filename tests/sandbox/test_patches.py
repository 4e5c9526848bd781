"""apply_patch on real files."""

import os

import pytest

from tests.support.workspace import SECRET, put

pytestmark = pytest.mark.anyio
START = """*** Update File: a.txt
-old
+new
*** Add File: made/deep/b.txt
+b
*** Delete File: gone
*** Update File: run.sh
*** Move to: bin/run.sh
-old
+new"""


def patch(*parts):
    return "\n".join(["*** Begin Patch", *parts, "*** End Patch"])


def state(folder):
    def facts(path):
        return path.is_file() and (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)

    return {path: facts(path) for path in folder.rglob("*")}


@pytest.fixture(autouse=True)
def files(project):
    for name in ("a.txt", "gone", "run.sh"):
        put(project.path / name, "old\r\n")
    (project.path / "twin").hardlink_to(project.path / "a.txt")
    (project.path / "run.sh").chmod(0o755)
    os.setxattr(project.path / "run.sh", "user.note", b"kept")


async def test_a_patch_adds_updates_moves_and_deletes(project, loop):
    (project.path / "link").symlink_to("a.txt")
    (alias := project.root / "alias").symlink_to(project.path)
    text = patch(
        START, f"*** Delete File: {alias}/link", "*** Update File: bin/run.sh\n new\n+more"
    )
    before, tool = state(project.path), loop.tools["apply_patch"]
    diff = await tool.preview(tool.check({"patch": text}))
    assert state(project.path) == before

    result = await loop.call("apply_patch", input=text)
    assert result.text.startswith("Applied: update a.txt, add made/deep/b.txt, delete gone, move ")
    assert result.details["diff"] == diff
    assert "diff --git a/run.sh b/bin/run.sh\nmoved\n" in diff
    left = {str(p.relative_to(project.path)): f[0] for p, f in state(project.path).items() if f}
    assert left == {
        **dict.fromkeys(("a.txt", "twin"), b"new\r\n"),
        "made/deep/b.txt": b"b\n",
        "bin/run.sh": b"new\r\nmore\r\n",
    }
    moved = project.path / "bin/run.sh"
    assert (moved.stat().st_mode & 0o777, os.getxattr(moved, "user.note")) == (0o755, b"kept")


async def test_a_patch_that_fails_anywhere_changes_nothing(project, loop):
    put(project.path / "latin", b"caf\xe9\nold\n")
    put(project.path / "locked", "old\n").chmod(0o444)
    put(project.path / ".env")
    (project.path / "closed").mkdir(0o555)
    (project.path / "link").symlink_to("latin")
    before = state(project.path)
    for last, cause in [
        ("*** Update File: latin\n-absent", "not in latin"),
        ("*** Update File: latin\n-old\n+thé", "encoding"),
        ("*** Update File: gone\n-old", "gone does not exist"),
        ("*** Update File: twin\n-old", "hard links to one file"),
        ("*** Update File: locked\n-old", "Permission denied"),
        ("*** Update File: latin\n*** Move to: locked", "locked exists"),
        ("*** Update File: link\n*** Move to: other", "symbolic link"),
        ("*** Delete File: link\n*** Add File: link\n+x", "symbolic link"),
        ("*** Delete File: closed", "directory"),
        ("*** Delete File: absent", "does not exist"),
        ("*** Delete File: .env", "hides"),
        ("*** Add File: .fuse.local.yml\n+x", "only the user"),
        ("*** Add File: ~/file\n+x", "write_roots"),
        # These fail only when they are written.
        ("*** Add File: closed/file\n+x", "Permission denied"),
        ("*** Add File: made/deep/b.txt/c\n+x", "made/deep/b.txt/c"),
        ("*** Add File: /usr/file\n+x", "Read-only"),
    ]:
        result = await loop.call("apply_patch", patch=patch(START, last))
        assert result.is_error
        assert cause in result.text
        assert SECRET not in result.text
        assert state(project.path) == before, last
