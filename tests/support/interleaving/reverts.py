"""The steps of the machine in which the user takes something back."""

import signal
import time

from tests.support.harness import PATIENCE

REWINDS = ("", "", "--only files", "--only conversation", "--fork", "--all")


class RevertSteps:
    def revert_choices(self):
        started = any(task.loop_id for task in self.tasks)
        quiet = not self.editor and not any(task.paused for task in self.tasks)
        return {
            self.user_undoes: 2,
            self.user_interrupts_an_undo: 1,
            self.user_rewinds: 4 * started,
            self.user_interrupts_a_rewind: 1.5 * started,
            self.user_takes_back_a_request: 4 * quiet,
        }

    def user_undoes(self, stop=None):
        self._revert(self.random.choice(self.tasks), "undo", stop=stop)

    def user_interrupts_an_undo(self):
        number = self.random.choice((signal.SIGINT, signal.SIGKILL))
        self.user_undoes(lambda undo: undo.send_signal(number))

    def user_rewinds(self, stop=None):
        task = self.random.choice([task for task in self.tasks if task.loop_id])
        number = self.random.randint(1, max(self._requests(task), 1))
        flags = self.random.choice(REWINDS).split()
        self._revert(task, "rewind", number, "--resume", task.loop_id, *flags, stop=stop)

    def user_interrupts_a_rewind(self):
        """The daemon does the work of a rewind, so it is the one to kill."""
        stops = (
            lambda rewind: rewind.send_signal(signal.SIGINT),
            lambda _: self.daemon_is_killed(),
        )
        self.user_rewinds(self.random.choice(stops))

    def user_takes_back_a_request(self):
        """With nothing in between, a rewind and its undo each restore the state exactly."""
        task = self.random.choice(self.tasks)
        # A sandbox's start delivers the commits of one that was killed.
        self._send(task, "touch .")
        self._await(task)
        plan = self.fuse.run("undo", code=None, cwd=self.top / task.directory).stdout
        if "did not finish" in plan:
            assert self._revert(task, "undo") == 0
        before = self.oracle.state()
        self.task_runs(task=task)
        after = self.oracle.state()
        assert self._revert(task, "rewind", self._requests(task), "--resume", task.loop_id) == 0
        assert self.oracle.state() == before
        assert self._revert(task, "undo") == 0
        assert self.oracle.state() == after

    def _requests(self, task):
        return len(self.fuse.lines("rewind", "--list", "--json", "--resume", task.loop_id))

    def _revert(self, task, *arguments, stop=None):
        before = self.oracle.files()
        command = self.fuse.spawn(*arguments, "--yes", cwd=self.top / task.directory)
        if stop:
            # It prints its plan, and then starts to change files.
            command.stdout.readline()
            time.sleep(self.random.uniform(0, 0.15))
            stop(command)
        output, errors = command.communicate(timeout=PATIENCE)
        assert stop or "Traceback" not in errors, errors
        self.history.append(f"  {arguments} in {task.directory}: exit {command.returncode}")
        self.history.append(f"    {output + errors!r}")
        self.oracle.made_since(before)
        return command.returncode
