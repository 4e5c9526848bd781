"""The workspace that a loop would get, with no daemon and no gate."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from fuse_daemon.core.config.credentials import known_secrets
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import first_leaf
from fuse_daemon.core.events import Draft, Json
from fuse_daemon.core.payloads import Notice
from fuse_daemon.core.principal import DEFAULT_TENANT, Principal
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.scratch import Scratch
from fuse_daemon.engine.tool import CallContext, Ruling
from fuse_daemon.features.workspace.extension import Workspace
from fuse_policy.connections import judge_connection
from fuse_policy.patterns import HTTP
from fuse_policy.requests import judge_request
from fuse_policy.types import Call, Mode, Pattern, Settings, Verdict


@asynccontextmanager
async def open_workspace(
    config: Config,
    environment: Mapping[str, str],
    workspace: Path,
    user_home: Path,
    fuse_home: Path,
    *,
    notice: Callable[[str], None] | None = None,
    stdio: tuple[int, ...] = (),
) -> AsyncIterator[Workspace]:
    allowed = tuple(map(Pattern, config.sandbox.network.allow))
    mode = Mode.OFF if config.permissions.mode is Mode.OFF else Mode.SMART

    async def review(tool: str, args: Json, call: CallContext) -> Ruling:
        judge = judge_request if tool == HTTP else judge_connection
        decision = judge(Call(tool, args), Settings(mode, network_allow=allowed), ())
        advice = " Nobody can be asked here." * (decision.verdict is Verdict.ASK)
        return Ruling(decision.verdict is Verdict.ALLOW, decision.reason + advice)

    async def emit(*drafts: Draft) -> None:
        for draft in drafts:
            if notice and isinstance(data := draft.data, Notice):
                notice(data.text)

    fuse_home.mkdir(0o700, parents=True, exist_ok=True)
    scratch = Scratch(fuse_home, f"run-{os.urandom(6).hex()}")
    try:
        async with anyio.create_task_group() as tasks:
            context = LoopContext(
                loop_id=scratch.path.name,
                principal=Principal(DEFAULT_TENANT, config.tool_identity.local_subject),
                config=config,
                environment=environment,
                workspace=workspace.resolve(),
                user_home=user_home,
                fuse_home=fuse_home,
                scratch=scratch.path,
                secrets=known_secrets(config, environment),
                review=review,
                emit=emit,
                tasks=tasks,
            )
            opened = Workspace(context, stdio=stdio)
            try:
                yield opened
            finally:
                with anyio.CancelScope(shield=True):
                    await opened.aclose()
                    await scratch.aclose()
                tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise first_leaf(group) from None
