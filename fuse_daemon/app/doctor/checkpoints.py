"""Shows how much of the disk the checkpoints take."""

import shutil
from pathlib import Path

from fuse_daemon.app.doctor.check import Check
from fuse_daemon.features.checkpoints.inside.retention import MAX_STORE_BYTES
from fuse_daemon.features.checkpoints.location import MAX_TOTAL_BYTES, disk_use

_LOW_BYTES = 256 << 20


def check_checkpoints(fuse_home: Path) -> Check:
    use = disk_use(fuse_home)
    detail = (
        f"{use.bytes / 2**20:,.1f} MiB for {use.workspaces} workspace{'s' * (use.workspaces != 1)}"
        f"; trimmed to {MAX_STORE_BYTES >> 30} GiB each and {MAX_TOTAL_BYTES >> 30} GiB in all"
    )
    if fuse_home.is_dir() and (free := shutil.disk_usage(fuse_home).free) < _LOW_BYTES:
        fix = "Free some space: a change whose checkpoint does not fit must ask."
        return Check("checkpoints", "warn", f"{detail}; only {free >> 20} MiB are free", fix)
    return Check("checkpoints", "ok", detail)
