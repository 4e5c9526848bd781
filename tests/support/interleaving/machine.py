"""Random steps of a user and two tasks on one real repository, through the real daemon.

A seed fixes the choices. The outcome of a race is up to the machine.
"""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress

from tests.support.harness import PATIENCE, Rpc, is_gone, wait_for
from tests.support.interleaving.oracle import ABSENT, Oracle, blob_id
from tests.support.interleaving.reverts import RevertSteps
from tests.support.scripted_model import call, say

PATHS = ("a.txt", "b.txt", "c.txt", "src/d.txt", "src/e.txt", "src/f.txt")
BRANCHES = ("main", "topic", "other")
MERGE = "git merge -q --no-edit {branch} || git merge --abort"
# On a conflict the stashed content wins, and the stash stays.
POP = "git stash pop -q || { git checkout -q --theirs -- :/; git reset -q; }"
COMMITS = (
    "git add -A . && git commit -qm {subject}",
    "git commit -qam {subject}",
    "git add {path} && git commit -qm {subject}",
    "git commit -qm {subject} {path}",
)
# None of these discards a file's content.
SAFE = (*COMMITS, "git add {path}", "git switch -q {branch}", MERGE, "git stash -q", "git gc -q")
DESTRUCTIVE = ("git reset -q --hard", "git clean -qf :/", "git checkout -qf {branch}")
# These bring old contents back as changes, on purpose.
REVIVING = (POP, "git reset -q HEAD~", "git reset -q --soft HEAD~")
REBASE = "git rebase -q {branch} || git rebase --abort"


class Task:
    """One conversation. Its command may pause halfway, until it is released."""

    def __init__(self, name, directory):
        self.name, self.directory = name, directory
        self.rpc = self.loop_id = None
        self.paused = False
        # Whether the part after the pause only commits.
        self.commits = False


class Machine(RevertSteps):
    def __init__(self, fuse, model, seed):
        self.fuse, self.top, self.random = fuse, fuse.workspace, random.Random(seed)
        self.history = []
        self.oracle = Oracle(self.top, fuse.env, fuse.fuse_home / "checkpoints")
        self.signals = self.top.parent / "signals"
        self.tasks = [Task("one", "."), Task("two", self.random.choice((".", "src")))]
        self.editor = None
        self._commands, self._serial = {}, 0
        self.signals.mkdir()
        for name in ("one", "two", "editor"):
            os.mkfifo(self.signals / name)
        fuse.configure(permissions={"auto": {"write_roots": [str(self.signals)]}})
        model.respond(self._reply)
        (self.top / "src").mkdir()
        (self.top / "src/.keep").touch()
        self.oracle.made("src/.keep", blob_id(b""))
        for path in PATHS[::2]:
            self._write(path)
        fuse.git_init()
        self._user("git branch topic; git branch other")

    def choices(self):
        """Each step that is possible now, with its weight."""
        idle = any(not task.paused for task in self.tasks)
        paused = any(task.paused for task in self.tasks)
        return {
            self.user_edits: 20,
            self.user_deletes: 3,
            self.user_runs_git: 20,
            self.user_opens_editor: 0 if self.editor else 2,
            self.user_closes_editor: 12 if self.editor else 0,
            self.task_runs: 14 * idle,
            self.task_runs_until_a_pause: 10 * idle,
            self.task_goes_on: 10 * paused,
            self.task_races_the_user: 5 * paused,
            self.user_interrupts: 3 * paused,
            self.daemon_is_killed: 1.5,
            **self.revert_choices(),
        }

    def step(self, action=None):
        choices = self.choices()
        action = action or self.random.choices([*choices], choices.values())[0]
        self.history.append(action.__name__)
        action()
        self.oracle.check()

    def finish(self):
        while any(task.paused for task in self.tasks):
            self.step(self.task_goes_on)
        if self.editor:
            self.step(self.user_closes_editor)
        self.step(self.task_runs)
        self.fuse.run("daemon", "stop")
        self.oracle.check()
        assert not list((self.top / ".git").rglob("*.lock"))

    def close(self):
        for task in self.tasks:
            self._disconnect(task)
        if self.editor:
            os.killpg(self.editor.pid, signal.SIGKILL)
            self.editor.wait()

    def user_edits(self):
        self._write(self.random.choice(PATHS))

    def user_deletes(self):
        path = self.random.choice(PATHS)
        self.history[-1] += f" {path}"
        self._replace(path, ABSENT)
        (self.top / path).unlink(missing_ok=True)

    def user_runs_git(self):
        command = self.random.choice((*SAFE, *SAFE, *REVIVING, "git status"))
        # A stash that the user pops and then overwrites is theirs to lose.
        before = self.oracle.files()
        self._user(self._fill(command, "user"))
        if command in REVIVING:
            self._revived(before)
            self.oracle.owed -= self.oracle.lost() if command == POP else set()

    def user_opens_editor(self):
        command = self._fill(self.random.choice(COMMITS[1::2]), "user") + " -e"
        self.history[-1] += f": {command}"
        opened = self.signals / "editor.open"
        editor = {"GIT_EDITOR": f"touch {opened}; read _ <{self.signals}/editor; true"}
        self.editor = self._start(command, editor)
        wait_for(lambda: opened.exists() or self.editor.poll() is not None)
        if opened.exists():
            opened.unlink()
        else:
            self.editor = None

    def user_closes_editor(self):
        (self.signals / "editor").write_text("\n")
        self.editor.wait(PATIENCE)
        self.editor = None

    def task_runs(self, pause=False, task=None):
        task = task or self.random.choice([task for task in self.tasks if not task.paused])
        own = [path for path in PATHS if task.directory == "." or path.startswith("src/")]
        parts, before = [], self.oracle.files()
        for path in self.random.sample(own, self.random.randint(0, 2)):
            content = self._content(task.name) if self.random.random() < 0.8 else None
            self.oracle.made(path, blob_id(f"{content}\n".encode()) if content else ABSENT)
            parts.append(
                f"echo {content} >{self.top / path}" if content else f"rm {self.top / path}"
            )
        command = self.random.choice((*SAFE, *SAFE, *DESTRUCTIVE, *REVIVING, REBASE))
        parts.append(self._fill(command, task.name))
        ready = self.signals / f"{task.name}.ready"
        if pause:
            later = self.random.choice((*COMMITS, *SAFE))
            task.commits = later in COMMITS
            parts += [f"touch {ready}; read _ <{self.signals}/{task.name}"]
            parts += [self._fill(later, task.name)]
        self._send(task, "; ".join(parts))
        if pause:
            wait_for(ready.exists)
            ready.unlink()
            task.paused = True
        else:
            self._await(task)
        if command in REVIVING:
            self._revived(before)

    def task_runs_until_a_pause(self):
        self.task_runs(pause=True)

    def task_goes_on(self):
        self._await(self._release(self._a_paused_task()))

    def task_races_the_user(self):
        task = self._release(self._a_paused_task())
        delay, command = (
            self.random.uniform(0, 0.12),
            self._fill(self.random.choice(COMMITS), "user"),
        )
        if task.commits:
            time.sleep(delay)
            self._user(command)
        self._await(task)

    def user_interrupts(self):
        task = self._a_paused_task()
        self._maybe_mid_commit(task)
        task.rpc.call("loop.interrupt", loop_id=task.loop_id)
        self._await(task)

    def daemon_is_killed(self):
        daemon = self.fuse.daemon()
        family = daemon.children(recursive=True) if daemon else []
        for task in self.tasks:
            if task.paused:
                self._maybe_mid_commit(task)
        if daemon:
            family += daemon.children(recursive=True)
            daemon.kill()
            wait_for(lambda: all(map(is_gone, (daemon, *family))))
        for task in self.tasks:
            self._disconnect(task)

    def _revived(self, before):
        self.oracle.made_since(before)
        self.oracle.made_since(self.oracle.committed())
        for row in self.oracle.git("diff-index", "--cached", "HEAD").stdout.splitlines():
            self.oracle.made(row.split()[5], row.split()[3])

    def _content(self, author):
        self._serial += 1
        return f"{author}-{self._serial}"

    def _write(self, path):
        content = f"{self._content('user')}\n".encode()
        self.history.append(f"  {path} = {content!r}")
        self._replace(path, blob_id(content))
        self.oracle.owed.add(blob_id(content))
        (self.top / path).write_bytes(content)

    def _replace(self, path, blob):
        """The user gives up what the file held. A commit of it is owed in its own right."""
        self.oracle.owed.discard(self.oracle.files().get(path))
        self.oracle.made(path, blob)

    def _fill(self, command, author):
        values = {
            "{subject}": self._content(author),
            "{path}": f":/{self.random.choice(PATHS)}",
            "{branch}": self.random.choice(BRANCHES),
        }
        for name, value in values.items():
            command = command.replace(name, value)
        return command

    def _start(self, command, env=None):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        env = self.fuse.env | (env or {})
        return subprocess.Popen(
            ["bash", "-c", command], cwd=self.top, env=env, start_new_session=True, **quiet
        )

    def _user(self, command):
        self.history.append(f"  user: {command} (exit {self._start(command).wait(PATIENCE)})")

    def _reply(self, request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            self.history.append(f"    {last['content']!r}")
            return say("done")
        return call("bash", command=self._commands[last["content"].split()[-1]])

    def _send(self, task, command):
        shown = command.replace(f"{self.top.parent}/", "")
        self.history.append(f"  {task.name} in {task.directory}: {shown}")
        self._commands[request := self._content("request")] = command
        if task.rpc:
            task.rpc.call("loop.send", loop_id=task.loop_id, input=request)
        else:
            task.rpc = Rpc(self.fuse) if self.fuse.daemon() else self.fuse.connect()
            task.rpc.client["cwd"] = os.path.normpath(self.top / task.directory)
            task.loop_id = task.rpc.start(request, mode="off")
        # A rewind parks the loop too, so the next `loop.parked` counts from here.
        task.rpc.until("user.input", content=request)

    def _a_paused_task(self):
        task = self.random.choice([task for task in self.tasks if task.paused])
        self.history[-1] += f" {task.name}"
        return task

    def _release(self, task):
        (self.signals / task.name).write_text("\n")
        return task

    def _maybe_mid_commit(self, task):
        """Plain git, too, leaves a checkout half done when it is killed, so only a commit is."""
        delay = self.random.uniform(-0.1, 0.2)
        if task.commits and delay > 0:
            self.history.append(f"  {task.name} goes on for {delay:.3f} s")
            self._release(task)
            time.sleep(delay)

    def _await(self, task):
        assert task.rpc.until("loop.parked")["status"] != "error", task.rpc.seen[-3:]
        task.paused = False

    def _disconnect(self, task):
        if task.rpc:
            with suppress(OSError):
                task.rpc.close()
        task.rpc, task.paused = None, False
