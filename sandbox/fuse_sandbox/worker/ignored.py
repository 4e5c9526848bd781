"""What git ignores and tracks below a directory. Only git itself knows all of its rules."""

import os

# The repository's config is not trusted, and with no sandbox this runs on the host.
_OPTIONS = ("-c", "core.fsmonitor=false", "-c", "safe.directory=*", "-c", "protocol.allow=never")
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"
# No rule names this file, so it is ignored only where everything is.
_ANY_FILE = "fuse-any-file"


class GitListing:
    """Paths are from `directory`. If git ignores all of that, nothing in it counts as ignored."""

    def __init__(self, directory: str) -> None:
        self._directory = os.path.realpath(directory)
        self._ignored: set[str] | None = None
        self._tracked: set[str] | None = None
        self._repository = _nearest(self._directory, ".git")
        self._top = self._repository or _nearest(self._directory, ".gitignore")
        self.has_rules = bool(self._top)
        self.failure = ""

    def ignores(self, path: str) -> bool:
        if self._ignored is None:
            self._ignored = {name.rstrip("/") for name in self._list_ignored()}
        return path in self._ignored

    def tracks_below(self, folder: str) -> bool:
        if self._tracked is None:
            self._tracked = set()
            for path in self._git("ls-files", "-z") if self._repository else ():
                while path and path not in self._tracked:
                    self._tracked.add(path)
                    path = path.rpartition("/")[0]
        return folder in self._tracked

    def _list_ignored(self) -> list[str]:
        if self._repository:
            return self._ask()
        if not self.has_rules:
            return []
        import tempfile

        # A project that is not yet a repository gets an empty one for this question.
        with tempfile.TemporaryDirectory() as empty:
            self._git("init", "--quiet", "--bare", "--template=", empty)
            return self._ask(f"--git-dir={empty}", f"--work-tree={self._top}")

    def _ask(self, *options: str) -> list[str]:
        question = (*options, "check-ignore", "--no-index", _ANY_FILE)
        if self._top != self._directory and self._git(*question):
            return []
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        return self._git(*options, *listing)

    def _git(self, *words: str) -> list[str]:
        import subprocess

        try:
            done = subprocess.run(
                ["git", *_OPTIONS, *words],
                cwd=self._directory,
                env={**os.environ, "PATH": _SYSTEM_PATH},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except OSError as error:
            self.failure = f"git did not start: {error.strerror}"
            return []
        if done.returncode not in (0, 1):
            self.failure = done.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]


def _nearest(directory: str, name: str) -> str:
    """The closest directory that holds `name`, from this one up."""
    while not os.path.lexists(os.path.join(directory, name)):
        if directory == (directory := os.path.dirname(directory)):
            return ""
    return directory
