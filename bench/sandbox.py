"""What the sandbox adds to a command: `python -m bench.sandbox`."""

import os
import statistics
import subprocess
import tempfile
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path

import anyio

from bench.report import figure
from fuse_daemon.core.config.schema import Config
from fuse_daemon.features.workspace.extension import Workspace
from fuse_daemon.features.workspace.standalone import open_workspace

COMMANDS = {
    "true": 300,
    "echo hello > note.txt": 300,
    "ls src | wc -l": 200,
    "git status --short": 60,
    "python3 -c pass": 60,
}
DIRECTORIES, FILES = 200, 10
STARTS = 10


def make_project(root: Path) -> None:
    project = root / "project"
    for directory in range(DIRECTORIES):
        (project / f"src/{directory}").mkdir(parents=True)
        for file in range(FILES):
            (project / f"src/{directory}/{file}.py").write_text(f"value = {file}\n")
    (project / ".gitignore").write_text(".env\n")
    (project / ".env").write_text("DUMMY=1\n")
    (root / "home").mkdir()
    # Git reads again, at each `status`, every file that is as new as the index.
    for path in project.rglob("*"):
        os.utime(path, (time.time() - 60,) * 2)
    for words in ("init -q", "add -A", "-c user.name=B -c user.email=b@example.com commit -qm 1"):
        subprocess.run(["git", *words.split()], cwd=project, env=environment(root), check=True)


def environment(root: Path) -> dict[str, str]:
    return {"HOME": str(root / "home"), "PATH": "/usr/bin:/bin"}


def workspace(
    root: Path, enabled: bool, level: str = "full"
) -> AbstractAsyncContextManager[Workspace]:
    config = Config.model_validate({"sandbox": {"enabled": enabled, "level": level}})
    home = root / "home"
    return open_workspace(config, environment(root), root / "project", home, home / ".fuse")


async def timed(opened: Workspace, command: str) -> float:
    started = time.perf_counter()
    ran = await opened.shell.run(command)
    if ran.code:
        raise SystemExit(f"{command}: {ran.output}")
    return time.perf_counter() - started


async def measure(root: Path) -> None:
    async with AsyncExitStack() as stack:
        kinds = ((True, "full"), (False, "full"), (True, "landlock"))
        boxes = [await stack.enter_async_context(workspace(root, *kind)) for kind in kinds]
        for command, runs in COMMANDS.items():
            # They take turns, so that a change in load hits both alike.
            samples = [[await timed(each, command) for each in boxes] for _ in range(runs)]
            inside, outside, landlock = map(statistics.median, zip(*samples, strict=True))
            detail = f"{inside * 1e3:.2f} ms, {outside * 1e3:.2f} ms"
            figure(f"sandbox on / off: {command}", inside / outside, at_most=1.5, detail=detail)
            detail = f"{landlock * 1e3:.2f} ms, {inside * 1e3:.2f} ms"
            figure(f"landlock / full: {command}", landlock / inside, at_most=1, detail=detail)
    starts = []
    for _ in range(STARTS):
        async with workspace(root, True) as fresh:
            starts.append(await timed(fresh, "true"))
    name = f"a loop's first command, in {DIRECTORIES * FILES} files with a hidden one"
    figure(name, statistics.median(starts) * 1e3, "ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        make_project(Path(root))
        anyio.run(measure, Path(root))


if __name__ == "__main__":
    main()
