"""The sandbox's tests at level landlock, as both kinds of user.

tests/sandbox/test_other_user.py does the same for the full level.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.test_other_user import as_nobody

pytestmark = pytest.mark.live
ROOT = Path(__file__).parents[2]
# The rest of git/ tests the mirror, which this level does not have.
FILES = sorted(
    str(file.relative_to(ROOT))
    for pattern in ("test_*.py", "broker/test_*.py")
    for file in (ROOT / "tests/sandbox").glob(pattern)
    if file.name != "test_other_user.py"
)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("user", ["this user", "the other kind"])
@pytest.mark.parametrize("file", FILES)
def test_all_that_is_not_given_up_holds(file, user):
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        other = as_nobody(home) if os.getuid() == 0 else ["unshare", "--map-root-user"]
        options = ["-q", "-p", "no:cacheprovider", f"--basetemp={home}/tests", file]
        done = subprocess.run(
            [*other * (user != "this user"), sys.executable, "-B", "-m", "pytest", *options],
            cwd=ROOT,
            env={"HOME": home, "PATH": os.environ["PATH"], "FUSE_TEST_SANDBOX_LEVEL": "landlock"},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
