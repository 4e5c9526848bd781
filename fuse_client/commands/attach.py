"""`fuse attach`: in the shell on a terminal, and otherwise as a transcript."""

from fuse_client.commands.task import open_shell, run_remotely
from fuse_client.daemon.connection import dial_or_start
from fuse_client.daemon.wire import AT_WORK
from fuse_client.display.follow import tell_how_to_answer, until_idle
from fuse_client.display.progress import ProgressPrinter
from fuse_client.errors import UsageError
from fuse_client.options import Options
from fuse_client.process import has_screen


def run(options: Options) -> int:
    if len(options.words) != 1 or not options.words[0]:
        raise UsageError("usage: fuse attach ID. `fuse sessions` lists the ids.")
    options.resume = options.words.pop()
    if options.remote:
        return run_remotely(options, "")
    if has_screen() and not options.json:
        return open_shell(options)
    daemon = dial_or_start()
    loop = daemon.call("loop.find", loop_id=options.resume)
    loop_id = loop["loop_id"]
    observed = daemon.call("loop.observe", loop_id=loop_id, from_seq=0, answers="wait")
    return until_idle(
        daemon.next_event,
        ProgressPrinter(loop_id, as_json=options.json, verbose=options.verbose, inputs=True),
        lambda _: tell_how_to_answer(loop_id),
        last_seq=observed["last_seq"],
        at_work=loop["status"] in AT_WORK,
    )
