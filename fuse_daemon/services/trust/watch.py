"""Follows `fuse trust` and `fuse trust --revoke` while a loop lives."""

import os
from pathlib import Path

from anyio.to_thread import run_sync

from fuse_daemon.core.config.foreign.files import read_foreign_settings
from fuse_daemon.services.trust.status import TrustStatus, trust_status


class TrustWatch:
    """It reads the definitions again only after the user has changed a record.

    So an edit by the agent leaves the approved ones in force.
    """

    def __init__(self, fuse_home: Path, workspace: Path, status: TrustStatus | None) -> None:
        """`status` is None for a remote principal."""
        self.status = status
        self._fuse_home, self._workspace = fuse_home, workspace
        self._seen = self._records()

    async def refresh(self) -> list[str]:
        """Returns the new warnings."""
        earlier = self.status
        if earlier is None or (now := self._records()) == self._seen:
            return []
        found = await run_sync(read_foreign_settings, self._workspace, earlier.found.home)
        self.status, self._seen = await run_sync(trust_status, self._fuse_home, found), now
        return [warning for warning in self.status.warnings() if warning not in earlier.warnings()]

    def _records(self) -> int:
        """A record is replaced whole or deleted, and either changes its folder."""
        try:
            return os.stat(self._fuse_home / "trust").st_ctime_ns
        except OSError:
            return 0
