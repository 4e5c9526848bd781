"""`fuse research-probe`: runs /research with nobody watching, then prints what its agents did."""

import os
import signal
import sys
from contextlib import aclosing
from pathlib import Path

import anyio

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.commands.console import tell, warn
from fuse_daemon.app.process import prepare_process
from fuse_daemon.app.service import open_service
from fuse_daemon.core.config.fields import parse_duration
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.payloads import Notice
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.engine.hosting.loops import Loops
from fuse_daemon.features.research.citations import SKILL
from fuse_daemon.features.research.digest import Digest
from fuse_daemon.services.store.base import LoopRecord
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line

_INTERRUPTED = "the run was interrupted"


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse research-probe", description=__doc__)
    parser.add_argument("--model", default="", metavar="ALIAS", help="the model that drives it")
    parser.add_argument("--trace", metavar="FILE", help="also write the raw model traffic here")
    parser.add_argument("--timeout", default="3m", metavar="DURATION", help="for the run (3m)")
    parser.add_argument("query", nargs="+")
    options = parser.parse_intermixed_args(argv)
    try:
        seconds = parse_duration(options.timeout.lower())
    except ValueError as error:
        parser.error(f"--timeout: {error}")
    if not seconds:
        parser.error("--timeout must be more than zero")
    if not (query := " ".join(options.query).strip()):
        parser.error("the query is empty; say what to research")

    home = Path(fuse_home())
    config = load_config(home, Path.cwd(), os.environ).config
    loop_request = LoopRequest(
        LOCAL_USER,
        "research-probe",
        Path.cwd(),
        dict(os.environ),
        ApprovalMode.PROBE,
        model=options.model,
        trace=Path(options.trace).absolute() if options.trace else None,
    )
    prepare_process()
    digest = Digest()
    stopped = anyio.run(_probe, home, config, loop_request, query, seconds, digest)
    print(digest.render(stopped))
    return 130 if stopped == _INTERRUPTED else int(not digest.report)


async def _probe(
    home: Path,
    config: Config,
    loop_request: LoopRequest,
    query: str,
    seconds: float,
    digest: Digest,
) -> str:
    """Returns why the run was stopped, if it was."""
    stopped = ""

    async def stop_early(loops: Loops, record: LoopRecord) -> None:
        nonlocal stopped
        with anyio.move_on_after(seconds) as deadline:
            await anext(signals)
        timed_out = f"the run timed out after {seconds:g}s"
        stopped = timed_out if deadline.cancelled_caught else _INTERRUPTED
        await loops.stop(record, "cancel")

    async with open_service(home, config) as service:
        loop_id, warnings = await service.loops.start(loop_request, f"/{SKILL} {query}")
        warn(warnings)
        print(f"Researching in loop {loop_id}, for at most {seconds:g}s.", file=sys.stderr)
        record = await service.loops.find(LOCAL_USER, loop_id)
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with (
                anyio.create_task_group() as tasks,
                aclosing(service.loops.follow(record, 0, None)) as batches,
            ):
                tasks.start_soon(stop_early, service.loops, record)
                async for events in batches:
                    for event in events:
                        digest.observe(event)
                        if isinstance(event.data, Notice):
                            tell(one_line(event.data.text))
                tasks.cancel_scope.cancel()
    return stopped
