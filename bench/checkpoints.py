"""What checkpoints, a rewind and the git mirror cost. Run: python -m bench.checkpoints [FILES]"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from bench.report import figure, median_seconds
from fuse_daemon.core.config.schema import Config
from fuse_daemon.features.checkpoints.location import disk_use
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.features.checkpoints.tracker import RequestTracker
from fuse_sandbox.git.guard import GitGuard
from tests.support.harness import Fuse
from tests.support.scripted_model import ScriptedModel, call, say

RUNS = 7
EDITED = "d0/d0/f0.py"
# Git reads again each file that is as young as its index.
SETTLE_SECONDS = 1.2


def git(fuse: Fuse, *arguments: str) -> None:
    command = ["git", *arguments]
    subprocess.run(command, cwd=fuse.workspace, env=fuse.env, check=True, capture_output=True)


def make_project(fuse: Fuse, files: int) -> None:
    """A clean repository, with a `node_modules` of half as many files again."""
    for root, count in ((fuse.workspace, files), (fuse.workspace / "node_modules", files // 2)):
        for number in range(count):
            folder = root / f"d{number // 1000}" / f"d{number // 25}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"f{number}.py").write_text(f"value = {number}\n" * 10)
    (fuse.workspace / ".gitignore").write_text("node_modules/\n")
    time.sleep(SETTLE_SECONDS)
    identity = "[user]\nname = B\nemail = b@example.com\n"
    (fuse.home / ".gitconfig").write_text(f"{identity}[gc]\nauto = 0\n")
    git(fuse, "init")
    git(fuse, "-c", "core.bigFileThreshold=0", "-c", "core.compression=0", "add", ".")
    git(fuse, "commit", "-qm", "start")


def against_status(name: str, seconds: float, status: float, goal: float | None = None) -> None:
    detail = f"{seconds * 1e3:.0f} ms against {status * 1e3:.0f} ms"
    figure(f"{name} / git status", seconds / status, at_most=goal, detail=detail)


def measure_checkpoints(fuse: Fuse, files: int) -> None:
    manager = CheckpointManager(Config(), fuse.workspace, fuse.home, fuse.fuse_home)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(manager.helper()) as helper,
    ):
        tracker = RequestTracker(manager, helper, "bench", lambda: 1)
        [first] = median_seconds(lambda: portal.call(tracker.snapshot), runs=1)
        used = disk_use(fuse.fuse_home).bytes
        portal.call(tracker.begin_call, "call")

        def after_an_edit() -> None:
            (fuse.workspace / EDITED).write_text(f"value = {time.time_ns()}\n")
            portal.call(tracker.snapshot)

        # After a pause, as for a model's reply, a checkpoint compares every file.
        before = (lambda: time.sleep(0.1), lambda: git(fuse, "status"))
        _, status, edited = median_seconds(*before, after_an_edit, runs=RUNS)
        against_status(f"checkpoint after an edit, {files:,} files", edited, status, 2)
        time.sleep(SETTLE_SECONDS)
        _, status, unchanged = median_seconds(
            *before, lambda: portal.call(tracker.snapshot), runs=RUNS
        )
        against_status("checkpoint with no change", unchanged, status, 2)
    figure("first checkpoint", first, "s", detail=f"its store takes {used / 1e6:.1f} MB")


def measure_rewind(fuse: Fuse, model: ScriptedModel) -> None:
    """The installed command, from its start to its end, with the daemon running."""
    before = (fuse.workspace / EDITED).read_bytes()

    def task() -> None:
        model.script(call("write_file", path=EDITED, content="changed\n"), say("Done."))
        fuse.run("--mode", "off", "change it")

    def rewind() -> None:
        fuse.run("rewind", "1", "--yes")
        assert (fuse.workspace / EDITED).read_bytes() == before

    _, status, rewound = median_seconds(task, lambda: git(fuse, "status"), rewind, runs=RUNS)
    against_status("fuse rewind of one file", rewound, status, 4)


def measure_small_project(fuse: Fuse, model: ScriptedModel) -> None:
    def task(*commands: str) -> None:
        model.script(*(call("bash", command=command) for command in commands), say("Done."))
        fuse.run("--approve-all", "go")

    def calls(command: str) -> list[str]:
        return [command.format(f"{time.time_ns()}{number}") for number in range(10)]

    one_read, one_write, reads, writes = median_seconds(
        lambda: task("echo"),
        lambda: task(f"echo {time.time_ns()} >{EDITED}"),
        lambda: task("echo", *calls("echo {}")),
        lambda: task(f"echo >{EDITED}", *calls(f"echo {{}} >{EDITED}")),
        runs=RUNS,
    )
    figure("checkpoints of a request's first change, 100 files", (one_write - one_read) * 1e3, "ms")
    further = (writes - one_write) - (reads - one_read)
    figure("checkpoints of each further change", further / 10 * 1e3, "ms")

    def guard() -> GitGuard:
        return GitGuard(fuse.workspace, fuse.home / "git", fuse.env)

    [start] = median_seconds(lambda: guard().close(), runs=RUNS)
    figure("git mirror: make and remove", start * 1e3, "ms")
    with closing(guard()) as mirror:
        while not mirror.idle():
            mirror.sync()
        [idle] = median_seconds(mirror.idle, runs=1000)
    figure("git mirror: check around a call, nothing changed", idle * 1e3, "ms", at_most=1)


def main() -> None:
    files = int([*sys.argv[1:], 50_000][0])
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
        with closing(Fuse(Path(root, "large").resolve(), model.url)) as fuse:
            make_project(fuse, files)
            measure_checkpoints(fuse, files)
            measure_rewind(fuse, model)
        with closing(Fuse(Path(root, "small").resolve(), model.url)) as fuse:
            make_project(fuse, 100)
            measure_small_project(fuse, model)


if __name__ == "__main__":
    main()
