"""Learns whether a sandbox can start here, and remembers that until the machine restarts.

Until it is known, a request starts its sandbox before it calls the model, so that a task which
cannot work fails at once. The answer only moves that start: no call runs without its sandbox.
"""

import os
from contextlib import suppress
from pathlib import Path

from fuse_proto import __version__
from fuse_sandbox.live import Sandbox
from fuse_sandbox.process import run_process
from fuse_sandbox.spec import SandboxError, Spec


class SandboxTrial:
    def __init__(self, fuse_home: Path) -> None:
        self._record = fuse_home / "run" / "sandbox-works"

    def recall(self) -> bool:
        """Whether the last trial passed, in these very surroundings."""
        with suppress(OSError):
            Sandbox.has_worked |= self._record.read_bytes() == _surroundings()
        return Sandbox.has_worked

    async def run(self) -> None:
        """If it fails, the next request's own sandbox says why."""
        try:
            Sandbox.has_worked = (await run_process(Spec(), ["true"])).code == 0
        except (SandboxError, OSError):
            Sandbox.has_worked = False
        with suppress(OSError):
            if Sandbox.has_worked:
                self._record.touch(0o600)
                self._record.write_bytes(_surroundings())
            else:
                self._record.unlink()


def _surroundings() -> bytes:
    """A container or a service may share this home, and forbid what a sandbox needs."""
    status = Path("/proc/self/status").read_text().splitlines()
    facts = [
        __version__,
        Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        *(os.readlink(f"/proc/self/ns/{kind}") for kind in ("user", "mnt")),
        *(line for line in status if line.startswith(("CapBnd", "NoNewPrivs", "Seccomp"))),
    ]
    return "\n".join(facts).encode()
