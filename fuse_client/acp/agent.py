"""The protocol's methods. None runs a tool: the editor's files and terminals are not sandboxed."""

import os
import re
from typing import Any

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection
from acp.schema import ClientCapabilities

from fuse_client.acp import settings
from fuse_client.acp.content import fenced
from fuse_client.acp.daemon import INVALID_PARAMS, DaemonClient
from fuse_client.acp.inputs import message_from, server_entry
from fuse_client.acp.session import EditorSession
from fuse_client.acp.updates import chunk, notice
from fuse_client.daemon.connection import identity
from fuse_client.daemon.wire import Json
from fuse_client.display.review import review_lines
from fuse_client.display.style import Paint
from fuse_proto import __version__

_NOT_FOUND = -32002
_TERMINAL_COMMAND = re.compile(r"/(undo|diff|trust|rewind( \d+)?)")
_PAGE = 100
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
}
_SET_UP = {"id": "init", "name": "Set up a model", "description": "Run `fuse init` in a terminal."}


class EditorAgent:
    editor: Connection

    def __init__(self) -> None:
        self._daemon = DaemonClient(self._notified, self._lost)
        self._sessions: dict[str, EditorSession] = {}

    async def initialize(self, client_capabilities: ClientCapabilities | None, **_: Any) -> Json:
        auth = client_capabilities and client_capabilities.auth
        in_terminal = {"type": "terminal", "args": ["--init"]} if auth and auth.terminal else {}
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "agentCapabilities": _CAPABILITIES,
            "authMethods": [_SET_UP | in_terminal],
            "agentInfo": {"name": "fuse", "title": "fuse", "version": __version__},
        }

    async def authenticate(self, method_id: str, **_: Any) -> Json:
        if method_id != _SET_UP["id"]:
            raise RequestError(INVALID_PARAMS, "The only method is `init`.")
        await self._daemon.call("loop.describe")
        return {}

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None, **_: Any) -> Json:
        client = _client(cwd, mcp_servers)
        loop = await self._daemon.call("loop.start", client=client, interactive=True)
        session = await self._add(loop["loop_id"], client)
        session.warnings = loop["warnings"]
        await session.open(resume=False)
        return {"sessionId": session.id} | settings.state(session.facts)

    async def load_session(
        self,
        cwd: str,
        session_id: str,
        mcp_servers: list[Any] | None,
        replay: bool = True,
        **_: Any,
    ) -> Json:
        client = _client(cwd, mcp_servers)
        loops = (await self._daemon.call("loop.list", loop_id=session_id))["loops"]
        if session_id not in (loop["loop_id"] for loop in loops):
            raise _unknown(session_id)
        session = await self._add(session_id, client)
        await session.open(resume=True, replay=replay)
        await session.send(settings.commands(session.facts))
        return settings.state(session.facts)

    async def resume_session(self, **params: Any) -> Json:
        return await self.load_session(**params, replay=False)

    async def list_sessions(self, cwd: str | None, cursor: str | None, **_: Any) -> Json:
        if cursor and not (cursor.isdecimal() and len(cursor) < 10):
            raise RequestError(INVALID_PARAMS, "The cursor is not one that fuse gave.")
        loops = (await self._daemon.call("loop.list", cwd=cwd))["loops"]
        start = int(cursor or 0)
        sessions = [
            {"sessionId": loop["loop_id"], "cwd": loop["workspace"], "updatedAt": loop["updated"]}
            | {"title": loop["title"] or None}
            for loop in loops[start : start + _PAGE]
        ]
        more = {"nextCursor": str(start + _PAGE)} if len(loops) > start + _PAGE else {}
        return {"sessions": sessions} | more

    async def close_session(self, session_id: str, **_: Any) -> Json:
        session = self._session(session_id)
        del self._sessions[session_id]
        await session.cancel()
        await session.leave()
        await session.call("loop.unobserve")
        return {}

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> Json:
        session, message = self._session(session_id), message_from(prompt)
        match message["input"].strip():
            case "/compact":
                return {"stopReason": await session.run("loop.compact")}
            case "/review":
                lines = review_lines(
                    (await session.call("loop.review"))["review"], Paint(False), 100
                )
                await session.send(chunk("agent_message_chunk", fenced("\n".join(lines))))
                return {"stopReason": "end_turn"}
            # The model would try its own hand at these, with git or edits.
            case typed if _TERMINAL_COMMAND.fullmatch(typed):
                where = session.facts["workspace"]
                await session.send(notice(f"For that, run fuse {typed[1:]} in {where}"))
                return {"stopReason": "end_turn"}
        return {"stopReason": await session.run("loop.send", **message)}

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> Json:
        await self.set_config_option("mode", session_id, mode_id)
        return {}

    async def set_config_option(
        self, config_id: str, session_id: str, value: object, **_: Any
    ) -> Json:
        session = self._session(session_id)
        await session.call("loop.set", **settings.choice(session.facts, config_id, value))
        await session.describe()
        return {"configOptions": settings.options(session.facts)}

    def result_sent(self, result: Json) -> None:
        """An editor drops the updates of a session whose id it has not had yet."""
        if session := self._sessions.get(result.get("sessionId", "")):
            session.start_soon(session.send(settings.commands(session.facts)))

    async def leave(self) -> None:
        for session in self._sessions.values():
            await session.leave()

    async def _add(self, loop_id: str, client: Json) -> EditorSession:
        if earlier := self._sessions.pop(loop_id, None):
            await earlier.call("loop.unobserve")
            # The new session puts its open asks again.
            await earlier.leave(refuse_asks=False)
        self._sessions[loop_id] = EditorSession(loop_id, client, self._daemon, self.editor)
        return self._sessions[loop_id]

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self._sessions:
            raise _unknown(session_id)
        return self._sessions[session_id]

    def _notified(self, method: str, params: Json) -> None:
        if session := self._sessions.get(params["loop_id"]):
            if method == "loop.event":
                session.events.put_nowait(params["event"])
            else:
                session.fail(params["message"])

    def _lost(self) -> None:
        for session in self._sessions.values():
            session.fail("fuse's daemon has stopped. Send a message to go on.")


def _client(cwd: str, servers: list[Any] | None) -> Json:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise RequestError(INVALID_PARAMS, f"cwd must be a directory's absolute path, not {cwd!r}.")
    entries = [server_entry(server) for server in servers or ()]
    return identity() | {"cwd": cwd, "terminal": "", "mcp_servers": entries}


def _unknown(session_id: str) -> RequestError:
    return RequestError(_NOT_FOUND, f"There is no session {session_id[:64]!r} here.")
