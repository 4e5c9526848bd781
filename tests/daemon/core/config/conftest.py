from textwrap import dedent

import pytest

from fuse_daemon.core.config.document import ConfigError
from fuse_daemon.core.config.load import load_config


class Setup:
    """A throw-away home and working directory."""

    def __init__(self, root):
        self.home = root / "home"
        self.fuse_home = self.home / ".fuse"
        self.cwd = root / "work" / "app"
        self.user_file = self.fuse_home / "config.yml"
        self.local_file = self.cwd / ".fuse.local.yml"
        self.fuse_home.mkdir(parents=True)
        self.cwd.mkdir(parents=True)

    def load(self, user=None, local=None, cwd=None, **environment):
        for path, text in ((self.user_file, user), (self.local_file, local)):
            if text is not None:
                path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return load_config(self.fuse_home, cwd or self.cwd, {"HOME": str(self.home)} | environment)

    def error(self, *files, **options):
        with pytest.raises(ConfigError) as caught:
            self.load(*files, **options)
        return str(caught.value)


@pytest.fixture
def setup(tmp_path):
    return Setup(tmp_path)
