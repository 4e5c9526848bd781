"""Offers `fuse trust` on the first run in a repository, and runs it for `/trust`."""

import subprocess

from fuse_client.daemon.connection import Connection
from fuse_client.daemon.wire import Json
from fuse_client.process import trusted_argv

OFFER = "You have not trusted this repository yet. /trust shows what it would run, and asks."


def is_first_run(daemon: Connection, facts: Json) -> bool:
    """In a repository that is not trusted."""
    if not facts.get("offer_trust"):
        return False
    return not daemon.call("loop.list", cwd=facts["workspace"])["loops"]


def ask_for_trust(workspace: str) -> None:
    subprocess.run(trusted_argv("trust"), cwd=workspace, check=False)
