import resource

import pytest

from fuse_daemon.core.errors import Unavailable
from fuse_daemon.features.mcp import files


def test_a_write_that_fails_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "server/oauth.json"
    with files.editing(path, "") as entries:
        entries["token"] = "old"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(Unavailable, match="Cannot write"), files.editing(path, "") as entries:
            entries["token"] = "x" * (2 << 20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files.read(path, "") == {"token": "old"}
    assert list(path.parent.iterdir()) == [path]
