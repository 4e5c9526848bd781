"""The `request_access` tool."""

import os
from typing import Annotated

from fuse_daemon.core.errors import Forbidden
from fuse_daemon.core.events import Json
from fuse_daemon.core.validation import BeforeValidator, Field, Validated
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import BadArguments, BuiltinTool, CallContext, ToolResult
from fuse_daemon.features.workspace.access import AccessGrants
from fuse_daemon.features.workspace.egress import can_open
from fuse_daemon.features.workspace.file_tools import PathText, Text
from fuse_daemon.features.workspace.files import WorkspaceFiles
from fuse_policy.access import CONFIG_KEYS, REQUEST_ACCESS, wanted
from fuse_policy.types import Call
from fuse_sandbox.spec import PROXY_PORT
from fuse_sandbox.view.roots import real

MAX_ITEMS = 16
_DONE = {
    "read": "{} is readable.",
    "write": "{} is writable.",
    "host_port": "The host's localhost:{0} is reachable as localhost:{0}.",
    "publish_port": "The user can open http://localhost:{}.",
}
# Models send one value as often as a list, and an empty one for what they mean to leave out.
_AsList = BeforeValidator(lambda given: given if isinstance(given, list) else [given] * bool(given))


class AccessArguments(Validated):
    reason: Text = Field(min_length=1, max_length=2000)
    read: Annotated[list[PathText], _AsList] = Field([], max_length=MAX_ITEMS)
    write: Annotated[list[PathText], _AsList] = Field([], max_length=MAX_ITEMS)
    host_port: Annotated[list[int], _AsList] = Field([], max_length=MAX_ITEMS)
    publish_port: Annotated[list[int], _AsList] = Field([], max_length=MAX_ITEMS)


class RequestAccess(BuiltinTool[AccessArguments]):
    name = REQUEST_ACCESS
    description = (
        "Ask the user to share paths outside the workspace, to open a port of their localhost, "
        "or to publish a port of the sandbox."
    )
    arguments = AccessArguments

    def __init__(self, context: LoopContext, files: WorkspaceFiles, grants: AccessGrants) -> None:
        super().__init__()
        self._context, self._files, self._grants = context, files, grants

    def check(self, args: Json) -> Json:
        """The person sees real paths, and only those are opened."""
        args = {name: value for name, value in super().check(args).items() if value}
        if args.keys().isdisjoint(CONFIG_KEYS):
            raise BadArguments(
                f"Give one of {', '.join(CONFIG_KEYS)}. For a remote host, just connect: that asks."
            )
        for kind in args.keys() & {"read", "write"}:
            args[kind] = list(dict.fromkeys(self._real_path(kind, path) for path in args[kind]))
        inward, outward = args.get("host_port", []), args.get("publish_port", [])
        if not all(can_open(port) and port < 1 << 16 for port in (*inward, *outward)):
            raise BadArguments(f"A port must be from 1024 to 65535, and not {PROXY_PORT}.")
        if set(inward) & set(outward):
            raise BadArguments("A port can be opened one way only.")
        return args

    async def execute(self, args: AccessArguments, call: CallContext) -> ToolResult:
        lines = []
        for kind, value in wanted(Call(self.name, args.model_dump())):
            if not call.human_approved and not self._grants.has(kind, value):
                raise Forbidden("Only a person's yes grants access, and nobody gave one.")
            # An earlier grant is applied again, as its folder may have been deleted since.
            await self._grants.grant(kind, value, call)
            lines.append(_DONE[kind].format(value))
        return ToolResult(" ".join(["Granted.", *lines, *self._grants.take_notes()]))

    def _real_path(self, kind: str, given: str) -> str:
        path = real(self._context.workspace / self._files.expand(given))
        if path.is_relative_to(self._context.workspace):
            raise BadArguments(
                f"{path} is in the workspace, which is shared already. "
                "What is hidden or read-only there cannot be granted."
            )
        if kind == "read" and not os.path.exists(path):
            raise BadArguments(f"{path} does not exist on the host.")
        return str(path)
