"""A repository in a throw-away HOME, the user's git outside it, and a guarded sandbox around it."""

import os
import subprocess
from pathlib import Path

import anyio

from fuse_sandbox.git.guard import GitGuard
from fuse_sandbox.process import run_process
from fuse_sandbox.spec import Mount, Spec


class GitProject:
    def __init__(self, root):
        self.root, self.home = root, root / "home"
        self.top = self.workspace = root / "project"
        self.home.mkdir()
        self.top.mkdir()
        self.env = {"HOME": str(self.home), "PATH": "/usr/bin:/bin", "GIT_EDITOR": "true"}
        self.guard, self.notes = None, []
        (self.home / ".gitconfig").write_text(
            "[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n"
        )

    def user(self, script, cwd=None):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=cwd or self.top, env=self.env, capture_output=True
        )
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    def init(self):
        self.user("git init -q; mkdir src; echo 1 >a; echo 1 >src/b; git add .; git commit -qm one")
        return self

    def nested(self):
        found = (Path(top, ".git") for top, _, _ in os.walk(self.workspace))
        return [path for path in found if os.path.lexists(path) and path.parent != self.workspace]

    def open(self):
        if not self.guard:
            self.guard = GitGuard(self.workspace, self.root / "state", self.env, self.nested())
        return self.guard

    def close(self):
        if self.guard:
            self.notes += self.guard.close(self.nested())
        self.guard = None

    def sync(self, quiet=True):
        if not self.open().idle(self.nested()):
            outcome = self.guard.sync(self.nested(), quiet)
            self.notes += outcome.notes
            if outcome.renew:
                self.close()

    def unsynced(self, script, code=0):
        """Runs in the sandbox with no sync around it, like a call that is still under way."""
        guard = self.open()
        mounts = [*map(Mount.read, guard.read_roots), Mount.write(self.workspace), *guard.mounts]
        variables = guard.environment | {"GIT_EDITOR": "true"}
        spec = Spec(self.workspace, variables, tuple(mounts), self.home)
        done = anyio.run(run_process, spec, ["/bin/bash", "-ec", script])
        output = (done.stdout + done.stderr).decode(errors="replace").strip()
        assert code in (None, done.code), f"{script}: {output}"
        return output

    def agent(self, script, code=0):
        self.sync()
        output = self.unsynced(script, code)
        self.sync()
        return output

    def script(self, path, body):
        path = Path(self.top, path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
