"""`fuse identity jwks`: the public key with which an MCP server checks delegation tokens."""

import json
import os
from pathlib import Path

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.services.identity.keys import key_set
from fuse_proto.local import fuse_home


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse identity", description=__doc__)
    parser.add_argument("verb", choices=["jwks"])
    parser.parse_args(argv)
    home = Path(fuse_home())
    identity = load_config(home, None, os.environ).config.tool_identity
    if identity.signing_key:
        raise BadRequest(
            "Tokens are signed with tool_identity.signing_key, which has no public part. "
            "Remove that key, and fuse signs with an RS256 key of its own."
        )
    print(json.dumps(key_set(identity, home), indent=2))
    return 0
