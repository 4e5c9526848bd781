"""Turns the SDK's exceptions into a message and a kind of failure."""

import logging
import traceback
from dataclasses import dataclass
from typing import Literal

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import PARSE_ERROR
from pydantic import ValidationError

from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.errors import FuseError, first_leaf
from fuse_daemon.features.mcp.http import Rejected
from fuse_daemon.features.mcp.link import RequestState
from fuse_sandbox.spec import SandboxError

Kind = Literal["unauthorized", "forbidden", "timeout", "disconnected", "unavailable", "error"]


@dataclass(eq=False)
class McpFailure(FuseError):
    kind: Kind
    text: str
    status: int = 0

    def __str__(self) -> str:
        return self.text


def classify(raised: Exception, entry: McpServer, exchange: RequestState) -> McpFailure:
    """The text may hold the server's words: clean it before it is cut or shown."""
    error, status = first_leaf(raised), exchange.status
    if isinstance(error, McpFailure):
        return error
    login = f"Run `fuse mcps login {entry.name}`."
    if status in (401, 403):
        bare = entry.auth.type == "none" and not entry.headers
        hint = f"Its entry has no `auth`. If it is in `.mcp.json`: {login} " if bare else ""
        if isinstance(error, AuthorizationRequiredError):
            hint = f"{login} "
        elif isinstance(error, OAuthError) and not isinstance(error, Rejected):
            hint = f"{_words(error)} "
        kind: Kind = "unauthorized" if status == 401 else "forbidden"
        text = f"It refused the request: HTTP {status} ({kind}). {hint}{exchange.complaint}"
        return McpFailure(kind, text, status)
    if isinstance(error, AuthorizationRequiredError):
        return McpFailure("unauthorized", f"It needs a login. {login}")
    if status >= 400:
        hint = "Check its `url` and `transport`. " if status in (404, 405) else ""
        return McpFailure("error", f"It answered HTTP {status}. {hint}{exchange.complaint}", status)
    cause = error.__cause__ if isinstance(error, ConnectionClosedError) else error
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return McpFailure("unavailable", f"It cannot be reached: {str(cause) or 'timed out'}.")
    if isinstance(error, ConnectionClosedError | httpx2.TransportError):
        return McpFailure("disconnected", "The connection to it broke.")
    return McpFailure("error", _words(error))


def _words(error: BaseException) -> str:
    match error:
        case FuseError() | SandboxError():
            return str(error)
        case OAuthError():
            cause = error.__cause__ if isinstance(error.__cause__, FuseError) else error
            return f"OAuth failed: {str(cause).rstrip('.')}."
        # The SDK's own words for these quote part of the input, and half a token is not found.
        case MCPError(code=code) if code == PARSE_ERROR:
            return "Its reply was not valid JSON-RPC."
        case ValidationError():
            place = ".".join(map(str, error.errors()[0]["loc"]))
            return f"Its reply does not follow the protocol, at `{place}`."
        case MCPError():
            return f"It answered with error {error.code}: {error.message}"
        case httpx2.HTTPStatusError():
            return "It redirected to another origin. If you trust that, make it its `url`."
        case httpx2.HTTPError() | RuntimeError():
            return f"It does not speak MCP as fuse expects: {error}"
        case OSError():
            return f"It cannot be started: {error.strerror}."
    # Without its message, which may quote the server.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("fuse").error("%s in an MCP connection\n%s", type(error).__name__, frames)
    return f"It failed unexpectedly ({type(error).__name__})."
