"""One workspace's store: a git repository of fuse's own, and a list of requests for each loop.

The repository has its own config and attributes, so nothing in the workspace can make it run a
program or convert a file.
"""

import json
import os
import time

MAX_REQUESTS = 100
MAX_STORE_BYTES = 2 << 30
_COLLECT_AFTER_BYTES = 256 << 20
_SKELETON = {
    "config": "[core]\nrepositoryformatversion = 0\ncompression = 1\nquotePath = false\n",
    "info/attributes": "* -text -eol -filter -ident -working-tree-encoding !diff\n",
    # What a tool makes again, for a workspace that has no .gitignore.
    "info/exclude": "node_modules/\n.venv/\n__pycache__/\n.mypy_cache/\n.pytest_cache/\n",
    "HEAD": "ref: refs/heads/unborn\n",
}

TYPE_CHECKING = False  # Importing `typing` would slow each start.
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]


class Refusal(Exception):
    """Its message is for the user."""


class Store:
    def __init__(self, path: str, workspace: str, git: str) -> None:
        self.path, self.workspace, self._git = path, workspace, git
        if not os.path.exists(f"{path}/git/HEAD"):
            for name in ("git/objects", "git/refs", "git/info", "loops", "extras"):
                os.makedirs(f"{path}/{name}", exist_ok=True)
            for name, text in _SKELETON.items():
                self._write(f"git/{name}", text)
        # The caller holds the store's lock, so this one is left from a kill.
        self.remove("git/index.lock")

    def start(self, *arguments: str, stdin: bytes = b"", **variables: str) -> "Running":
        environment = {
            "GIT_DIR": f"{self.path}/git",
            "GIT_WORK_TREE": self.workspace,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",
        }
        return Running([self._git, *arguments], environment | variables, stdin)

    def git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        return self.start(*arguments, stdin=stdin, **variables).output()

    def load(self, name: str) -> "Json":
        try:
            with open(f"{self.path}/{name}.json") as file:
                return dict(json.load(file))
        except FileNotFoundError:
            return {}

    def save(self, name: str, value: "Json") -> None:
        self._write(f"{name}.json", json.dumps(value))

    def remove(self, name: str) -> None:
        if os.path.lexists(f"{self.path}/{name}"):
            os.unlink(f"{self.path}/{name}")

    def requests(self, loop: str) -> "list[Json]":
        """Oldest first. Each has `time`, `before`, and `after` once it has ended."""
        return list(self.load(f"loops/{loop}").get("requests", []))

    def record(self, loop: str, requests: "list[Json]") -> None:
        if requests:
            self.save(f"loops/{loop}", {"requests": requests})
        else:
            self.remove(f"loops/{loop}.json")

    def trim(self) -> None:
        """Now and then, drops the oldest requests and whatever only they needed."""
        state = self.load("state")
        if state["added"] < _COLLECT_AFTER_BYTES and state["taken"] < MAX_REQUESTS:
            return
        keep = MAX_REQUESTS
        while self._collect(keep, state["last"]) > MAX_STORE_BYTES and keep:
            keep //= 4
        self.save("state", state | {"added": 0, "taken": 0})

    def _collect(self, keep: int, last: "Json") -> int:
        loops = {name[:-5]: self.requests(name[:-5]) for name in os.listdir(f"{self.path}/loops")}
        times = sorted(request["time"] for requests in loops.values() for request in requests)
        oldest = [*times, time.time()][max(len(times) - keep, 0)]
        snapshots = [last]
        for loop, requests in loops.items():
            self.record(
                loop, kept := [request for request in requests if request["time"] >= oldest]
            )
            snapshots += [r[side] for r in kept for side in ("before", "after") if side in r]
        trees = {snapshot["tree"] for snapshot in snapshots}
        self._write("git/packed-refs", "".join(f"{tree} refs/kept/{tree}\n" for tree in trees))
        self.git("repack", "-adq", "--window=0")
        self.git("prune", "--expire=now")
        extras = {f"{snapshot['extras']}.json" for snapshot in snapshots}
        for name in set(os.listdir(f"{self.path}/extras")) - extras:
            self.remove(f"extras/{name}")
        files = (f"{top}/{name}" for top, _, names in os.walk(self.path) for name in names)
        return sum(map(os.path.getsize, files))

    def _write(self, name: str, text: str) -> None:
        with open(f"{self.path}/new", "w") as file:
            file.write(text)
        os.rename(f"{self.path}/new", f"{self.path}/{name}")


class Running:
    """A git process whose streams are files in memory, so that several can run side by side."""

    def __init__(self, argv: list[str], environment: dict[str, str], stdin: bytes) -> None:
        self._streams = [open(os.memfd_create("git"), "w+b") for _ in range(3)]  # noqa: SIM115
        self._streams[0].write(stdin)
        self._streams[0].seek(0)
        actions = [(os.POSIX_SPAWN_DUP2, s.fileno(), n) for n, s in enumerate(self._streams)]
        self._pid = os.posix_spawn(argv[0], argv, environment, file_actions=actions)

    def output(self, succeeds: tuple[int, ...] = (0,), limit: int = -1) -> bytes:
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        with self._streams[0], self._streams[1] as out, self._streams[2] as errors:
            out.seek(0)
            errors.seek(0)
            if code not in succeeds:
                raise Refusal(f"git failed: {errors.read(300).decode(errors='replace').strip()}")
            return out.read(limit)


def split(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]


def joined(lines: "list[str] | set[str]") -> bytes:
    return os.fsencode("".join(f"{line}\0" for line in lines))
