"""One workspace's checkpoint store on disk.

    state.json, current/  The workspace as of the last checkpoint, and the calls that are running
    steps/LOOP/           The journal: each change's old and new value, and whose call made it
    git/                  Contents, in a git repository of fuse's own
    copies/               Ignored files from 1 MiB up, as reflinks where the file system has them
    folder-*              An empty file named after the workspace's inode and time of birth. By it
                          the store follows a renamed folder; another folder at the old path gets
                          a store of its own
    deleted               An empty file: the workspace was seen to be deleted, and not renamed

Every write goes to `incoming/` first. `commit` moves it all into place, `state.json` last, and
`discard` removes it, so a failure leaves nothing behind. The caller holds the store's lock.

The git repository has its own config and attributes, so nothing in the workspace can make it run
a program or convert a file.
"""

import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress

from fuse_daemon.features.checkpoints.inside.process import (
    CheckpointFailure,
    GitFailure,
    GitProcess,
    joined,
)

TYPE_CHECKING = False  # Importing `typing` would slow each start.
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

FORMAT = 2
_CORE = "[core]\ncompression = 1\nquotePath = false\nprotectNTFS = false\nsplitIndex = false\n"
_REPOSITORIES = {
    "git": f"{_CORE}repositoryformatversion = 0\n",
    # Empty. It reads the index and commits of a workspace that uses this hash.
    "git-sha256": f"{_CORE}repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n",
}
_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"
_KEPT_INCOMING = ("", "/git", "/git/objects")
_OUTLAST_DAMAGE = ("lock", "running", "undone", "damaged")


class StoreDamaged(CheckpointFailure):
    pass


class CheckpointStore:
    def __init__(self, path: str, workspace: str, git: str) -> None:
        self.path, self.workspace, self.program = path, workspace, git
        self.state: Json = {}
        self.notices: list[str] = []
        # The state as it was read from disk, or written there.
        self._committed = b""

    def load(self) -> None:
        if not os.stat(".").st_nlink:
            with suppress(OSError), open(f"{self.path}/deleted", "w"):
                pass
            raise CheckpointFailure(f"the workspace {self.workspace} was deleted")
        self.discard()
        self._committed = b""
        for name, config in _REPOSITORIES.items():
            self._repair(f"{name}/config", config)
            self._repair(f"{name}/info/attributes", _ATTRIBUTES)
            self._repair(f"{name}/HEAD", "ref: refs/heads/unborn\n")
        for name in ("git/objects", "git/refs", "git-sha256/refs", "running"):
            _make_folder(f"{self.path}/{name}")
        if not self.names("steps") and (self.names("loops") or not self.exists("state.json")):
            self.state = new_state()
            return
        try:
            self._committed = self._read_checked("state.json")
            self.state = json.loads(self._committed)
        except StoreDamaged:
            if not self.names("loops"):
                raise
            self.state = new_state()  # A migration was cut short.

    def set_aside(self, cause: str) -> None:
        """Only the latest damaged store is kept."""
        remove_tree(f"{self.path}/damaged")
        os.mkdir(f"{self.path}/damaged")
        for name in set(self.names(".")).difference(_OUTLAST_DAMAGE):
            os.rename(f"{self.path}/{name}", f"{self.path}/damaged/{name}")
        self.notices.append(
            f"The checkpoint store was damaged ({cause}), so earlier changes cannot be undone. "
            f"It is set aside in {self.path}/damaged, and a new one has started."
        )
        self.load()

    def check_index(self) -> None:
        """Tells a damaged store from another reason for git to fail."""
        try:
            self.git("ls-files", "--", ".git")
        except GitFailure as error:
            # If git fails without the index too, as in a deleted workspace, the store is sound.
            self.git("ls-files", GIT_INDEX_FILE=self.current("none"))
            raise StoreDamaged(str(error)) from None

    def check_objects(self) -> None:
        """A power cut leaves new objects empty, and git takes an empty one for a saved content."""
        for folder in (name for name in self.names("git/objects") if len(name) == 2):
            with os.scandir(f"{self.path}/git/objects/{folder}") as objects:
                if not all(each.stat().st_size for each in objects):
                    raise StoreDamaged("a saved content is empty")

    def start(self, *arguments: str, stdin: bytes = b"", **variables: str) -> GitProcess:
        environment = {
            "GIT_DIR": f"{self.path}/git",
            "GIT_WORK_TREE": self.workspace,
            "GIT_INDEX_FILE": self.current(self.state.get("index", "none")),
            "GIT_OBJECT_DIRECTORY": f"{self.path}/incoming/git/objects",
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": alternates(f"{self.path}/git/objects"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",
        }
        return GitProcess([self.program, *arguments], environment | variables, stdin)

    def git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        return self.start(*arguments, stdin=stdin, **variables).output()

    def present(self, objects: Iterable[str], **variables: str) -> set[str]:
        if not (asked := joined(objects, "\n")):
            return set()
        check = ("cat-file", "--batch-check=%(objectname)", "--buffer")
        lines = self.git(*check, stdin=asked, **variables).decode().splitlines()
        return {line for line in lines if " " not in line}

    def current(self, name: str) -> str:
        """The path of a file that the state names, whether or not it is committed yet."""
        new = f"{self.path}/incoming/current/{name}"
        return new if os.path.exists(new) else f"{self.path}/current/{name}"

    def incoming(self, name: str) -> str:
        """Where to write a file that `commit` will move to `name`."""
        path = f"{self.path}/incoming/{name}"
        _make_folder(os.path.dirname(path))
        return path

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(f"{self.path}/{folder}")
        except FileNotFoundError:
            return []

    def exists(self, name: str) -> bool:
        return os.path.lexists(f"{self.path}/{name}")

    def read(self, name: str) -> "Json":
        return dict(json.loads(self._read_checked(name)))

    def _read_checked(self, name: str) -> bytes:
        try:
            with open(f"{self.path}/{name}", "rb") as file:
                content = file.read()
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise StoreDamaged(f"{name}: {error.strerror}") from None
        body = content[len(_envelope(b"")) - 1 : -1]
        if not body or content != _envelope(body):
            raise StoreDamaged(f"{name} does not match its checksum")
        return body

    def write(self, name: str, value: "Json") -> None:
        self._write_checked(name, json.dumps(value).encode())

    def _write_checked(self, name: str, body: bytes) -> None:
        with open(self.incoming(name), "wb") as file:
            file.write(_envelope(body))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self.path}/{name}")

    def commit(self) -> None:
        if (state := json.dumps(self.state).encode()) != self._committed:
            self._committed = b""
            self._write_checked("state.json", state)
        incoming = f"{self.path}/incoming"
        for folder, _, names in os.walk(incoming, topdown=False):
            target = self.path + folder.removeprefix(incoming)
            if names:
                _make_folder(target)
            # A pack goes before its .idx file.
            for name in sorted(names, reverse=True):
                os.rename(f"{folder}/{name}", f"{target}/{name}")
        self._committed = state
        named = {self.state.get("index"), (self.state.get("git") or {}).get("staged")}
        for name in set(self.names("current")) - named:
            self.remove(f"current/{name}")

    def discard(self) -> None:
        incoming = f"{self.path}/incoming"
        for folder, _, names in os.walk(incoming, topdown=False):
            for name in names:
                os.unlink(f"{folder}/{name}")
            # Every later order would have to look into it.
            if folder.removeprefix(incoming) not in _KEPT_INCOMING:
                with suppress(OSError):
                    os.rmdir(folder)
        _make_folder(f"{incoming}/git/objects")

    def _repair(self, name: str, text: str) -> None:
        with suppress(OSError), open(f"{self.path}/{name}", "rb") as file:
            if file.read() == text.encode():
                return
        os.makedirs(os.path.dirname(f"{self.path}/{name}"), exist_ok=True)
        with open(f"{self.path}/{name}", "wb") as file:
            file.write(text.encode())


def remove_tree(path: str) -> None:
    import shutil  # Slow to import, and seldom needed.

    shutil.rmtree(path, ignore_errors=True)


def _make_folder(path: str) -> None:
    if not os.path.isdir(path):
        os.makedirs(path, exist_ok=True)


def new_state() -> "Json":
    return {"steps": 0, "requests": {}, "reverting": None, "bytes": 0, "added": 0, "ended": 0}


def alternates(*folders: str) -> str:
    """Quoted, since a path may hold the colon that separates them."""
    quoted = (folder.replace("\\", "\\\\").replace('"', '\\"') for folder in folders)
    return ":".join(f'"{folder}"' for folder in quoted)


def _envelope(body: bytes) -> bytes:
    return b'{"format": %d, "crc32": "%08x", "value": %s}' % (FORMAT, zlib.crc32(body), body)
