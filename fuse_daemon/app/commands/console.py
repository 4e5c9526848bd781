"""Prints a command's messages and warnings."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from fuse_daemon.core.config.load import LoadedConfig, load_config
from fuse_proto.local import fuse_home
from fuse_proto.text import printable


def tell(text: str) -> None:
    print(f"fuse: {printable(text)}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell(f"warning: {warning}")


def load_and_warn() -> LoadedConfig:
    """Loads this directory's config, and prints its warnings."""
    loaded = load_config(Path(fuse_home()), Path.cwd(), os.environ)
    warn(loaded.due_warnings())
    return loaded
