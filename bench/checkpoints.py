"""What checkpoints and the git mirror cost. Run: python -m bench.checkpoints [FILES]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from bench.report import figure, median_seconds
from fuse_daemon.core.config.schema import Config
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_sandbox.git.guard import GitGuard

RUNS = 9


def measure(root: Path, files: int, large: bool) -> None:
    home, workspace = root / "home", root / "project"
    home.mkdir(parents=True)
    environment = {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"}

    def git(*arguments: str) -> None:
        subprocess.run(
            ["git", *arguments], cwd=workspace, env=environment, check=True, capture_output=True
        )

    for number in range(files):
        folder = workspace / f"d{number // 1000}" / f"d{number // 25}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}.py").write_text(f"value = {number}\n" * 10)
    # Git reads again each file that is as young as its index.
    time.sleep(1.2)
    (home / ".gitconfig").write_text("[user]\nname = B\nemail = b@example.com\n[gc]\nauto = 0\n")
    git("init")
    git("-c", "core.bigFileThreshold=0", "-c", "core.compression=0", "add", ".")
    git("commit", "-qm", "start")
    manager = CheckpointManager(Config(), workspace, home, home / ".fuse")

    def edit() -> None:
        (workspace / "d0/d0/f0.py").write_text(f"value = {time.time_ns()}\n")

    with start_blocking_portal() as portal:

        def request() -> None:
            with portal.wrap_async_context_manager(manager.request("loop")):
                edit()

        [first] = median_seconds(request, runs=1)
        status, both = median_seconds(lambda: git("status"), request, runs=RUNS)
    detail = f"{both / 2 * 1e3:.0f} ms against {status * 1e3:.0f} ms; the first took {first:.1f} s"
    if large:
        name = f"checkpoint / git status, {files:,} files"
        figure(name, both / 2 / status, at_most=3, detail=detail)
        return
    figure(f"both checkpoints of a request, {files} files", both * 1e3, "ms")
    [start] = median_seconds(
        lambda: GitGuard(workspace, home / "git", environment).close(), runs=RUNS
    )
    figure("git mirror: make and remove", start * 1e3, "ms")
    guard = GitGuard(workspace, home / "git", environment)
    while not guard.idle():
        guard.sync()
    [idle] = median_seconds(guard.idle, runs=1000)
    guard.close()
    figure("git mirror: check around a call, nothing changed", idle * 1e3, "ms", at_most=1)


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        measure(Path(root, "small").resolve(), 100, large=False)
        measure(Path(root, "large").resolve(), int([*sys.argv[1:], 50_000][0]), large=True)


if __name__ == "__main__":
    main()
