"""A real terminal: tmux, on a socket of its own.

with Terminal([fuse, "shell"], env=environment, cwd=workspace) as terminal:
    terminal.enter("hello")
    terminal.wait_for("Hi there")
"""

import contextlib
import fcntl
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import termios
import time
from pathlib import Path

_CONFIG = """
set -g history-limit 20000
set -g status off
set -s escape-time 0
set -g default-terminal tmux-256color
set -g default-shell /bin/sh
"""
# The pane outlives the command, so that its last words and exit code can be read.
_WRAPPER = 'trap : INT; "$@"; echo "[exit $?]"; exec sleep 600'
_READ_SECONDS = 2


class Terminal:
    poll_seconds = 0.03

    def __init__(self, command, *, env, cwd, columns=100, rows=36):
        # Short, as a socket's path must be.
        self._directory = Path(tempfile.mkdtemp(prefix="tmux-"))
        (self._directory / "conf").write_text(_CONFIG)
        environment = {"TERM": "tmux-256color", "LANG": "C.UTF-8", **env}
        assignments = [f"{name}={value}" for name, value in environment.items()]
        words = ["sh", "-c", _WRAPPER, "sh", "env", "-i", *assignments, *map(str, command)]
        (self._directory / "start").write_text(f"exec {shlex.join(words)}\n")
        size = ("-x", str(columns), "-y", str(rows))
        self._tmux("new-session", "-d", *size, "-c", str(cwd), "sh", str(self._directory / "start"))
        self.pid = int(self._tmux("display-message", "-p", "#{pane_pid}"))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        """As closing the window does."""
        if self._directory.exists():
            with contextlib.suppress(subprocess.CalledProcessError):
                self._tmux("kill-server")
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGHUP)
            shutil.rmtree(self._directory)

    def type(self, text):
        self._tmux("send-keys", "-l", "--", text)

    def press(self, *keys):
        """Keys by their tmux names: Enter, Escape, BTab, C-j, Up."""
        self._tmux("send-keys", *keys)

    def enter(self, text):
        self.type(text)
        self.press("Enter")
        # Lines that the shell finds waiting together are a paste to it. Not every program reads.
        deadline = time.monotonic() + _READ_SECONDS
        while self._has_unread_input() and time.monotonic() < deadline:
            time.sleep(0.005)

    def _has_unread_input(self):
        tty = os.open(self._tmux("display-message", "-p", "#{pane_tty}").strip(), os.O_NOCTTY)
        try:
            return any(fcntl.ioctl(tty, termios.FIONREAD, bytes(4)))
        finally:
            os.close(tty)

    def paste(self, text):
        (self._directory / "paste").write_text(text)
        self._tmux("load-buffer", str(self._directory / "paste"))
        self._tmux("paste-buffer", "-p")

    def resize(self, columns, rows):
        self._tmux("resize-window", "-x", str(columns), "-y", str(rows))

    def screen(self, *, styles=False):
        return self._tmux("capture-pane", "-p", *(["-e"] if styles else [])).rstrip()

    def text(self, *, styles=False):
        """The scrollback and the screen."""
        return self._tmux("capture-pane", "-p", "-S", "-", *(["-e"] if styles else [])).rstrip()

    def title(self):
        return self._tmux("display-message", "-p", "#{pane_title}").strip()

    def wait_for(self, *wanted, timeout=60):
        return self.wait_until(lambda text: all(each in text for each in wanted), wanted, timeout)

    def wait_until_gone(self, unwanted, timeout=60):
        return self.wait_until(lambda text: unwanted not in text, f"no {unwanted!r}", timeout)

    def wait_until(self, condition, what="the condition", timeout=60):
        deadline = time.monotonic() + timeout
        while not condition(text := self.text()):
            hopeless = time.monotonic() > deadline or re.search(r"\[exit \d+\]$", text)
            assert not hopeless, f"waited for {what}; saw:\n{text}"
            time.sleep(self.poll_seconds)
        return text

    def _tmux(self, *arguments):
        options = ["-u", "-S", self._directory / "socket", "-f", self._directory / "conf"]
        return subprocess.run(
            ["tmux", *options, *arguments],
            env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        ).stdout
