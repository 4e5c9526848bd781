"""`fuse acp`: serves an editor on stdio until it closes the pipe."""

import asyncio
import os
import signal
import sys
from argparse import ArgumentParser

from fuse_client.errors import UsageError
from fuse_client.process import trusted_argv


def run(argv: list[str]) -> int:
    about = "Speaks the Agent Client Protocol on stdio, for an editor."
    parser = ArgumentParser("fuse acp", description=about, allow_abbrev=False)
    parser.add_argument("--init", action="store_true", help="run `fuse init`, as editors ask to")
    if parser.parse_args(argv).init:
        os.execv(sys.executable, trusted_argv("init"))
    asyncio.run(_serve())
    return 0


async def _serve() -> None:
    from acp import stdio_streams
    from acp.agent.router import build_agent_router
    from acp.connection import Connection

    from fuse_client.acp.agent import EditorAgent
    from fuse_client.acp.transport import MAX_LINE_BYTES, StdioTransport

    try:
        transport = StdioTransport(*await stdio_streams(MAX_LINE_BYTES))
    except ValueError:
        raise UsageError(
            "`fuse acp` needs pipes on stdin and stdout. An editor starts it."
        ) from None
    # The transport has its own copy of stdout, so nothing else can write into the protocol.
    os.dup2(2, 1)
    agent = EditorAgent()
    transport.on_result = agent.result_sent
    router = build_agent_router(agent)  # type: ignore[arg-type]
    async with Connection(router, transport) as agent.editor:
        serving = asyncio.create_task(agent.editor.main_loop())
        # Many editors end their agent with a signal, and do not close the pipe first.
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        await serving
        await agent.leave()
