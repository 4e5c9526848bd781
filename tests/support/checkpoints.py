"""A project with real checkpoints and a real store, and no daemon or model."""

import os
import stat
import subprocess
from contextlib import asynccontextmanager, contextmanager

import anyio
from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.events import Draft
from fuse_daemon.core.payloads import LoopFinished, UserInput
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.features.checkpoints.changes import conversation_changes
from fuse_daemon.features.checkpoints.conversation import ConversationLog
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.features.checkpoints.planner import RevertPlanner
from fuse_daemon.features.checkpoints.tracker import RequestTracker
from fuse_daemon.services.storage import open_store
from fuse_daemon.services.store.base import LoopRecord
from tests.support.git_project import GitProject

_GIT_STATE = """git for-each-ref | grep -v refs/fuse/dropped/
git symbolic-ref -q HEAD || git rev-parse HEAD
git ls-files --stage -t; git stash list --format='%H %gs'; git status --porcelain
ls .git | grep -E '^(MERGE_HEAD|CHERRY_PICK_HEAD|rebase-)' || true"""


class RunningRequest:
    def __init__(self, project, portal, tracker):
        self._project, self.portal, self.tracker = project, portal, tracker

    @contextmanager
    def calling(self, paths=None, call="call"):
        self.portal.call(self.tracker.prepare_call, paths)
        call = self.portal.call(self.tracker.begin_call, call, paths)
        yield
        self.portal.call(self.tracker.end_call, call)

    def run(self, script, paths=None, call="call"):
        with self.calling(paths, call):
            self._project.user(script)


class CheckpointedProject(GitProject):
    def __init__(self, root):
        super().__init__(root)
        self.fuse_home, self.notices = self.home / ".fuse", []
        self.manager = CheckpointManager(Config(), self.top, self.home, self.fuse_home, self._note)

    @contextmanager
    def running(self, loop="loop", folder=""):
        """A request. An exception in the block ends it as a crash would."""
        manager = replace(self.manager, workspace=self.manager.workspace / folder)
        with start_blocking_portal() as portal:
            seq = portal.call(self._log_input, loop)
            with portal.wrap_async_context_manager(manager.helper()) as helper:
                tracker = RequestTracker(manager, helper, loop, lambda: seq)
                yield RunningRequest(self, portal, tracker)
                portal.call(tracker.finish)

    def request(self, *scripts, loop="loop"):
        with self.running(loop) as request:
            for script in scripts:
                request.run(script)

    def undo(self, apply=True, loop="", everything=False):
        """Each file's action, or why it stays. `plan` and `outcome` keep the whole answers."""
        return anyio.run(self._revert, lambda planner, _: planner.undo(loop), apply, "", everything)

    def rewind(self, number, apply=True, loop="loop", everything=False, **options):
        def planning(planner, record):
            return planner.rewind(record, number, **options)

        return anyio.run(self._revert, planning, apply, loop, everything)

    def changes(self, loop="loop", **options):
        async def read():
            async with self._store() as store:
                record = await store.get_loop(LOCAL_USER.tenant, loop)
                log = await ConversationLog.read(store, record)
            return await conversation_changes(self.manager, log, **options)

        return anyio.run(read)

    def files(self):
        paths = (path for path in self.top.rglob("*") if ".git" not in path.parts)
        return {
            str(path.relative_to(self.top)): os.readlink(path)
            if path.is_symlink()
            else (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
            for path in paths
            if path.is_symlink() or path.is_file()
        }

    def everything(self):
        return self.files(), self.user(_GIT_STATE)

    def stored(self):
        """All the contents that the store holds itself."""
        git = ["git", "--git-dir", self.manager.store / "git", "cat-file"]
        objects = subprocess.check_output([*git, "--batch-all-objects", "--batch"])
        return objects + b"".join(p.read_bytes() for p in self.manager.store.glob("copies/*"))

    @asynccontextmanager
    async def _store(self):
        async with open_store(self.fuse_home, None) as (store, _):
            yield store

    async def _log_input(self, loop):
        async with self._store() as store:
            if await store.get_loop(LOCAL_USER.tenant, loop):
                lease = await store.acquire(loop, 60)
            else:
                owner = LOCAL_USER.tenant, LOCAL_USER.subject
                record = LoopRecord(
                    loop, *owner, str(self.top), "", "model", False, {"remote": False}
                )
                lease = await store.create_loop(record, 60)
            drafts = [Draft.of(UserInput(1, "a request")), Draft.of(LoopFinished("done", ""))]
            events = await store.append(lease, drafts, status="done")
            await store.release(lease)
        return events[0].seq

    async def _revert(self, planning, apply, loop, everything):
        async with self._store() as store:
            planner = RevertPlanner(self.manager, store, everything=everything, writes=apply)
            async with planning(planner, await store.get_loop(LOCAL_USER.tenant, loop)) as revert:
                self.plan, self.outcome = revert.describe(), None
                if apply and not revert.is_empty:
                    self.outcome = await revert.apply()
        entries = self.plan["changes"] + self.plan["skipped"]
        return {entry["path"]: entry.get("action") or entry["reason"] for entry in entries}

    async def _note(self, notice):
        self.notices.append(notice)
