"""Runs generated commands with real bash in the sandbox, where every program only logs itself."""

import os
import shlex
import shutil
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from fuse_policy.bash.segments import follow
from fuse_policy.findings import InspectionError, Level
from fuse_policy.judge import judge
from fuse_policy.types import Call, Layer
from fuse_sandbox.spec import Mount, Spec
from tests.policy.gate import Gate, settings
from tests.support.sandbox import open_sandbox

_LOG = 'line=; for word; do line="$line$word\x1f"; done; printf "%s\x1e" "$line" >> "$LOG"'
_PROGRAMS = {"pa": 0, "pb": 0, "no": 1, "git": 0, "npm": 0, "cat": 0}
_REAL = ("bash", "sh", "env", "timeout", "xargs")


class StandIns:
    def __init__(self, root, run):
        self._root, self._run = root, run
        self._gate = Gate(root)
        self._place = replace(self._gate.place, search_path=str(root / "bin"))
        (root / "bin").mkdir()
        for name, code in _PROGRAMS.items():
            (root / "bin" / name).write_text(
                f'#!/bin/sh\nset -- {name} "$@"\n{_LOG}\nexit {code}\n'
            )
            (root / "bin" / name).chmod(0o755)
        for name in _REAL:
            (root / "bin" / name).symlink_to(shutil.which(name, path="/usr/bin:/bin"))
        (root / "startup").write_text(f"command_not_found_handle() {{ {_LOG}; return 127; }}\n")

    def judge(self, command, **fields):
        self._reset()
        return judge(Call("bash", {"command": command}), settings(**fields), self._place)

    def run(self, command):
        """The words of each program that bash started."""
        log = self._root / "log"
        log.write_text("")
        environment = f"HOME={self._gate.home} PATH={self._root}/bin LOG={log}"
        # The pipe stays open until the last background job has ended.
        self._run(
            f"cd {self._gate.workspace}; {environment} BASH_ENV={self._root}/startup"
            f" /usr/bin/timeout 2 /bin/bash -c {shlex.quote(command)} 9>&1 </dev/null | /bin/cat"
        )
        lines = log.read_bytes().decode(errors="replace").split("\x1e")[:-1]
        return [line.split("\x1f")[:-1] for line in lines]

    def _reset(self):
        workspace = self._gate.workspace
        for directory in (workspace, self._gate.home):
            shutil.rmtree(directory)
            (directory / "d/e").mkdir(parents=True)
        (workspace / "link").symlink_to("d/e")
        (workspace / "f").touch()

    def check(self, command, **fields):
        """Asserts that the command does no more than the gate saw. False if it made no claim."""
        self._reset()
        try:
            steps = follow(command, ".", settings(**fields), self._place)
        except InspectionError:
            return False
        runs = [run for step in steps for run in step.runs]
        for finding in (finding for run in runs for finding in run.effects.findings):
            if finding.rule == "unknown-path" or (
                finding.layer is Layer.PARSE and finding.level is Level.GUARDED
            ):
                return False
        before = self._files()
        started = self.run(command)
        written = {path for run in runs for path in run.effects.written}
        assert {path for path, _ in self._files() - before} <= written, command
        for words in started:
            assert any(_explains(run, words) for run in runs), (command, words)
        return True

    def _files(self):
        paths = (f"{top}/{name}" for top, _, names in os.walk(self._root) for name in names)
        return {(path, os.lstat(path).st_size) for path in paths if path != f"{self._root}/log"}


def _explains(run, words):
    if words[0] not in run.effects.programs:
        return False
    exact = all(argument.fixed for argument in run.command)
    return not exact or [argument.text for argument in run.command][-len(words) :] == words


@contextmanager
def stand_ins(directory):
    root, scratch = directory.resolve() / "root", directory.resolve() / "scratch"
    root.mkdir()
    scratch.mkdir()
    spec = Spec(directory=root, mounts=(Mount.write(root), Mount.write(scratch)))
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_sandbox(spec, scratch)) as sandbox,
    ):
        yield StandIns(root, lambda line: portal.call(lambda: sandbox.run(line, timeout=10)))
