"""Root and an ordinary user meet different kernel rules, so every sandbox test runs as both."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TESTS = HERE.parent
FILES = sorted({*HERE.rglob("test_*.py"), TESTS / "daemon/features/checkpoints/test_files.py"})
# These test what the kernel enforces, and run in CI. `make test-live` runs the rest.
IN_CI = ("confinement", "edits", "file_tools", "hidden", "landlock", "process", "protection")
NOBODY = 65534


def as_nobody(home):
    """In a view of the files where that user can reach the checkout, even under /root."""
    # With a login shell, which the SSH server needs.
    accounts = Path(home, "passwd")
    accounts.write_text(f"root:x:0:0::/:/bin/sh\ntester:x:{NOBODY}:{NOBODY}::{home}:/bin/sh\n")
    accounts.chmod(0o644)
    words, opened = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", accounts, "/etc/passwd"], set()
    for path in (HERE.parents[1], Path(sys.base_prefix), Path(sys.prefix)):
        for parent in reversed(path.parents):
            if not parent.stat().st_mode & stat.S_IXOTH:
                words += [] if parent in opened else ["--tmpfs", parent]
                words += ["--dir", path, "--bind", path, path]
                opened.add(parent)
                break
    return [*words, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def case(file):
    marks = [] if file.stem.removeprefix("test_") in IN_CI else [pytest.mark.live]
    return pytest.param(str(file.relative_to(TESTS)), marks=marks)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("file", [case(file) for file in FILES if file != Path(__file__)])
def test_the_protections_hold_for_the_other_kind_of_user(file):
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        options = ["-q", "-p", "no:cacheprovider", f"--basetemp={home}/tests"]
        if os.getuid() == 0:
            switch = as_nobody(home)
        else:
            # An ordinary user can be root only in a namespace, where sshd cannot drop its rights.
            switch, options = ["unshare", "--map-root-user"], [*options, "-k", "not ssh"]
        done = subprocess.run(
            [*switch, sys.executable, "-B", "-m", "pytest", *options, TESTS / file],
            cwd=HERE.parents[1],
            env={"HOME": home, "PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
