"""Checks a repository against what the user and the tasks really did.

Every written content is unique, so its blob id tells who wrote it and when.
"""

import hashlib
import itertools
import subprocess

ABSENT = "0" * 40


def blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


class Oracle:
    def __init__(self, top, env, checkpoints):
        self._top, self._env, self._checkpoints = top, env, checkpoints
        self._clock = itertools.count(1)
        # When someone first and last meant a path to hold a blob, or to be absent.
        self._first, self._last = {}, {}
        # The user's contents and commits.
        self.owed = set()
        self._checked = set()
        # The changes of each commit by its subject, which a rebase keeps.
        self._originals = {}

    def git(self, *words, **options):
        argv = ["git", "--no-optional-locks", *words]
        return subprocess.run(
            argv, cwd=self._top, env=self._env, capture_output=True, text=True, **options
        )

    def files(self):
        paths = (path for folder in (".", "src") for path in (self._top / folder).glob("*.txt"))
        return {str(path.relative_to(self._top)): blob_id(path.read_bytes()) for path in paths}

    def state(self):
        """All that a rewind must restore."""
        views = ("for-each-ref", "symbolic-ref HEAD", "ls-files --stage", "stash list")
        rows = (row for view in views for row in self.git(*view.split()).stdout.splitlines())
        return self.files(), [row for row in rows if "refs/fuse/dropped/" not in row]

    def made(self, path, blob):
        self._last[path, blob] = now = next(self._clock)
        self._first.setdefault((path, blob), 0 if blob == ABSENT else now)

    def made_since(self, before):
        """For a step that brings back old contents on purpose, such as an undo."""
        now = self.files()
        for path in now.keys() | before.keys():
            if now.get(path) != before.get(path):
                self.made(path, now.get(path, ABSENT))

    def committed(self):
        """The blob of each path in HEAD."""
        rows = (row.split() for row in self.git("ls-tree", "-r", "HEAD").stdout.splitlines())
        return {path: blob for _, _, blob, path in rows}

    def lost(self):
        """What the user had, and neither the work tree, git nor a checkpoint holds."""
        lost = self.owed - set(self.files().values())
        roots = ("--all", "--reflog", "--indexed-objects")
        lost -= set(self.git("rev-list", "--objects", *roots).stdout.split())
        for store in self._checkpoints.rglob("objects") if lost else ():
            asked = "".join(f"{object_id}\n" for object_id in lost)
            argv = ["git", "cat-file", "--batch-check"]
            env = self._env | {"GIT_OBJECT_DIRECTORY": str(store)}
            rows = subprocess.check_output(argv, cwd=self._top, env=env, input=asked, text=True)
            lost = {row.split()[0] for row in rows.splitlines() if row.endswith("missing")}
        return lost

    def check(self):
        assert not self.lost(), "content that the user had is unreachable"
        self._check_commits()
        fsck = self.git("fsck", "--no-dangling", "--no-progress")
        assert (fsck.returncode, fsck.stdout + fsck.stderr) == (0, "")

    def _check_commits(self):
        options = ("--no-merges", "--no-renames", "--no-abbrev", "--raw", "--reverse")
        log = self.git("log", "--branches", "HEAD", *options, "--format=%x00%H %s", check=True)
        for entry in log.stdout.split("\0")[1:]:
            head, *rows = filter(None, entry.splitlines())
            commit, subject = head.split(" ", 1)
            if commit in self._checked:
                continue
            self._checked.add(commit)
            if subject.startswith("user"):
                self.owed.add(commit)
            changes = [row.split()[2:] for row in rows]
            replayed = self._originals.get(subject, ())
            for old, new, _, path in changes:
                # A change that nobody made goes back to an older content, or deletes a newer one.
                meant = self._last.get((path, new), 0) > self._first.get((path, old), 0)
                assert meant or (path, new) in replayed, f"nobody made {path} in {head}: {rows}"
            self._originals.setdefault(subject, {(path, new) for _, new, _, path in changes})
