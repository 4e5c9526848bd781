"""What a release stored opens whole, and goes on, in this one.

Each folder of released/ and each archive of released_homes/ was written by that release's daemon
and never changes. Their keys sign nothing else. tests/support/release_home.py makes an archive.
"""

import hashlib
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.harness import payloads
from tests.support.release_home import HOMES, ROOT
from tests.support.scripted_model import call, say

RELEASES = sorted(Path(__file__).with_name("released").iterdir())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_it_opens_whole_and_resumes(release, fuse, model):
    expected = json.loads((release / "expected.json").read_text())
    shutil.copytree(release, fuse.fuse_home, dirs_exist_ok=True)
    with closing(sqlite3.connect(fuse.fuse_home / "fuse.db")) as database, database:
        database.execute("UPDATE loops SET workspace = ?", [str(fuse.workspace)])
    model.script(call("spawn_agent", label="again", task="look"), say("Still nothing."), say("."))

    with fuse.connect() as rpc:
        rpc.call("loop.observe", loop_id=expected["loop_id"])
        rpc.until("loop.parked", content="Made it.")
    assert rpc.seen == expected["events"]
    assert fuse.lines("audit", "list", "--json") == expected["audit"]

    fuse.run("--continue", "go on")
    summary, *rest = (message["content"] for message in model.requests[-1]["messages"][1:])
    assert "They had me say first." in summary
    assert [rest[0], rest[1], rest[5], rest[6]] == [
        "naïve 二番",
        "Delegating.",
        "Made it.",
        "go on",
    ]
    assert rest[-1].endswith("agent budget: 2/64 used (62 remaining)")
    fuse.run("audit", "verify")


@pytest.fixture(params=sorted(HOMES.iterdir()), ids=lambda path: path.name)
def released(request, fuse):
    """Unpacks a whole home and its project, and moves them here. Returns what the release saw."""
    root, old, new = fuse.home.parent, str(ROOT / "project"), str(fuse.workspace)
    with tarfile.open(request.param) as archive:
        archive.extractall(root, filter="tar")
    with closing(sqlite3.connect(fuse.fuse_home / "fuse.db")) as database, database:
        database.execute("UPDATE loops SET workspace = ?", [new])
    config = fuse.fuse_home / "config.yml"
    config.write_text(config.read_text().replace(old, new))
    [store] = fuse.fuse_home.glob("checkpoints/v*/*")
    store.rename(store.with_name(hashlib.sha256(new.encode()).hexdigest()[:24]))
    return json.loads((root / "expected.json").read_text())


def test_a_whole_home_keeps_its_conversations_keys_rules_and_pruned_log(released, fuse, model):
    for old, now in zip(released["sessions"], fuse.lines("sessions", "--json"), strict=True):
        assert (old | {"workspace": str(fuse.workspace)}).items() <= now.items()
    with fuse.connect() as rpc:
        rpc.call("loop.observe", loop_id=released["loop_id"])
        rpc.until("loop.parked", content="Changed.")
    assert rpc.seen == released["events"]
    for old, now in zip(released["audit"], fuse.lines("audit", "list", "--json"), strict=True):
        assert old.items() <= now.items()
    fuse.run("audit", "verify")
    fuse.run("audit", "verify", fuse.home.parent / "export.jsonl")
    assert json.loads(fuse.run("identity", "jwks").stdout) == released["jwks"]

    model.script(call("bash", command="touch first.txt"), say("Again."))
    [decision] = payloads(fuse.events("--continue", "once more"), "permission.decision")
    assert (decision["verdict"], decision["rule"]) == ("allow", "bash:touch first.txt")
    assert "change the app" in json.dumps(model.requests[-1]["messages"])
    fuse.run("audit", "verify")
    fuse.run("audit", "prune", "--before", "1s")
    fuse.run("audit", "verify")


def test_its_checkpoints_still_undo_and_redo(released, fuse, model):
    def files():
        paths = [*fuse.workspace.glob("*.txt"), *fuse.workspace.glob("src/*")]
        return {path.name: (path.read_bytes(), path.stat().st_mode & 0o777) for path in paths}

    after = files()
    fuse.run("undo", "--yes")
    assert files() == {
        "app.py": (b"x = 1\n", 0o644),
        "first.txt": (b"", 0o644),
        "key.txt": (b"keep\n", 0o644),
        "notes.txt": (b"caf\xe9\r\nnot committed\r\n", 0o644),
    }
    fuse.run("undo", "--yes")
    assert files() == after

    model.script(say("Gone, then."))
    [undone] = (s["loop_id"] for s in released["sessions"] if s["title"] == "write a draft")
    fuse.run("--resume", undone, "where is it?")
    assert "draft.txt" in model.requests[-1]["messages"][-2]["content"]


def test_its_requests_rewind_even_one_that_never_ended(released, fuse):
    [record] = fuse.fuse_home.glob(f"checkpoints/v1/*/loops/{released['loop_id']}.json")
    stored = json.loads(record.read_text())
    del stored["requests"][-1]["after"], stored["requests"][-1]["unfinished"]
    record.write_text(json.dumps(stored))
    (fuse.workspace / "ignored.log").write_text("There all along, for all that anyone knows.")

    assert "never ended" in fuse.run("rewind", "2", "--yes").stdout
    assert (fuse.workspace / "first.txt").exists()
    fuse.run("rewind", "1", "--yes")

    names = sorted(path.name for path in fuse.workspace.rglob("*.*") if ".git" not in str(path))
    assert names == ["app.py", "ignored.log", "key.txt", "notes.txt"]
    assert (fuse.workspace / "src/app.py").read_text() == "x = 1\n"
