"""Packs a fuse home and its project, as this checkout writes them, for tests/e2e/released_homes/.

Run it once for each release: python -m tests.support.release_home
"""

import json
import shutil
import subprocess
import tarfile
from datetime import UTC, datetime
from pathlib import Path

from fuse_proto import __version__
from tests.support.harness import Fuse
from tests.support.scripted_model import ScriptedModel, call, say

# The audit log signs the paths that it records, so they must be neutral from the start.
ROOT = Path("/tmp/example")
HOMES = Path(__file__).parents[1] / "e2e/released_homes"
_LEFT_OUT = ("daemon.log", "daemon.lock", "instances", "run", "tmp", "projects", "hooks")
_CHANGE = "sed -i s/1/2/ src/app.py; rm notes.txt; chmod 600 key.txt; echo new >src/new.py"


def use(fuse, model):
    """Returns what the release itself shows of the home that it made."""
    setup = "mkdir src; echo 'x = 1' >src/app.py; echo keep >key.txt; echo '*.log' >.gitignore"
    subprocess.run(["bash", "-ec", setup], cwd=fuse.workspace, check=True)
    fuse.git_init()
    (fuse.workspace / "notes.txt").write_bytes(b"caf\xe9\r\nnot committed\r\n")
    fuse.run("init", "--gateway", model.url, "--id", "scripted")

    model.script(call("bash", command="echo pruned"), say("Old."))
    fuse.run("an old task")
    pruned_before = datetime.now(UTC).isoformat()
    model.script(call("write_file", path="draft.txt", content="draft\n"), say("Drafted."))
    fuse.run("--approve-all", "write a draft")
    fuse.run("undo", "--yes")

    model.script(call("bash", command="touch first.txt"), say("Touched."))
    model.script(call("bash", command=_CHANGE), say("Changed."))
    with fuse.connect() as rpc:
        loop_id = rpc.start("touch a file")
        for answer, then in (("always", "change the app"), ("once", "")):
            ask = rpc.until("permission.decision", waiting=True)
            rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer=answer)
            rpc.until("loop.parked")
            if then:
                rpc.call("loop.send", loop_id=loop_id, input=then)
        # The daemon holds its own chain, so the note of this prune is signed by a second key.
        fuse.run("audit", "prune", "--before", pruned_before)
    (ROOT / "export.jsonl").write_text(fuse.run("audit", "export").stdout)
    return {
        "loop_id": loop_id,
        "events": rpc.seen,
        "sessions": fuse.lines("sessions", "--json"),
        "audit": fuse.lines("audit", "list", "--json"),
        "jwks": json.loads(fuse.run("identity", "jwks").stdout),
    }


def _anonymous(member):
    if Path(member.name).name in _LEFT_OUT:
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    ROOT.mkdir()
    try:
        with ScriptedModel() as model:
            fuse = Fuse(ROOT, model.url)
            fuse.env["PATH"] = "/usr/bin:/bin"
            try:
                (ROOT / "expected.json").write_text(json.dumps(use(fuse, model), indent=1))
            finally:
                fuse.close()
        HOMES.mkdir(exist_ok=True)
        with tarfile.open(HOMES / f"{__version__}.tar.xz", "x:xz") as archive:
            for path in sorted(ROOT.iterdir()):
                archive.add(path, path.name, filter=_anonymous)
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
