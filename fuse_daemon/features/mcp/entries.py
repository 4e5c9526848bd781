"""A config entry from the flags of `fuse mcps add`."""

import os
import shlex
from argparse import Namespace

from fuse_daemon.core.config.fields import expand_home
from fuse_daemon.core.config.load import home_of
from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Json
from fuse_daemon.core.validation import ValidationError
from fuse_daemon.features.mcp.faults import fault
from fuse_daemon.features.mcp.program import SCRIPTS


def entry_from(flags: Namespace) -> Json:
    """Raises BadRequest unless the entry could work."""
    if flags.command and flags.url:
        raise BadRequest("Give --command for a local server or --url for a remote one, not both.")
    if flags.token and flags.client_secret:
        raise BadRequest("Give --token or --client-secret, not both.")
    try:
        command = shlex.split(flags.command or "")
    except ValueError as error:
        raise BadRequest(f"--command is not quoted as a shell would take it: {error}.") from None
    if command and "/" in command[0]:
        command[0] = _absolute(command[0])
    # The server will not start in this directory.
    command[1:] = [_absolute(word) if _is_relative_path(word) else word for word in command[1:]]
    if any("=" not in pair for pair in flags.env):
        raise BadRequest("Write --env as NAME=VALUE, or NAME='${NAME}' to keep it out of the file.")
    if any(":" not in pair for pair in flags.header):
        raise BadRequest("Write --header as 'Name: value', with '${VAR}' in place of a key.")
    headers = (pair.split(":", 1) for pair in flags.header)
    implied = "bearer" if flags.token else "oauth2" if flags.client_id else None
    entry = _without_empty(
        {
            "name": flags.name,
            "transport": flags.transport or ("streamable-http" if flags.url else "stdio"),
            "command": tuple(command),
            "url": flags.url,
            "env": dict(pair.split("=", 1) for pair in flags.env),
            "headers": {name.strip(): value.strip() for name, value in headers},
            "audience": flags.audience,
            "auth": {
                "type": flags.auth or implied or ("identity" if flags.audience else None),
                "client_id": flags.client_id,
                "client_secret": flags.token or flags.client_secret,
                "scopes": tuple((flags.scopes or "").replace(",", " ").split()),
            },
            "sandbox": {
                "read_roots": tuple(map(_absolute, flags.read)),
                "write_roots": tuple(map(_absolute, flags.write)),
                "network": {"allow": tuple(flags.allow_host)},
            },
        }
    )
    if flags.no_sandbox:
        entry["sandbox"] = False
    try:
        reason = fault(McpServer.model_validate({"name": ""} | entry))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        reason = f"{key}: {first['msg'].removeprefix('Value error, ')}."
    if reason:
        raise BadRequest(f"That server could not work, so it was not added. {reason}")
    return entry


def _is_relative_path(word: str) -> bool:
    spelled_as_one = word.partition("/")[0] in (".", "..") or word.endswith(SCRIPTS)
    return spelled_as_one and os.path.exists(word)


def _absolute(path: str) -> str:
    return os.path.abspath(expand_home(path, home_of(os.environ)))


def _without_empty(fields: Json) -> Json:
    pruned = {k: _without_empty(v) if isinstance(v, dict) else v for k, v in fields.items()}
    return {key: value for key, value in pruned.items() if value}
