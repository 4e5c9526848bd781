"""Starts or resumes a loop in the user's own daemon."""

import gc

from fuse_client.daemon.connection import Connection, dial_or_start
from fuse_client.daemon.loops import call_with_model, chosen_loop, loop_settings
from fuse_client.options import Options
from fuse_client.process import has_terminal, work_in, working_directory


def run(options: Options, typed: str, task: str, started: Connection | None) -> int:
    settings = loop_settings(options, _who_answers(options))
    if options.images or options.output_schema or "@" in typed:
        from fuse_client.daemon.attachments import task_extras

        settings |= task_extras(options, typed)
    daemon = started or dial_or_start()
    settings |= {"interactive": False, "tied": not options.detach}
    if loop_id := chosen_loop(daemon, options):
        loop = call_with_model(daemon, "loop.resume", loop_id=loop_id, input=task, **settings)
        if options.resume and loop.get("workspace") not in (None, working_directory()):
            work_in(loop["workspace"])  # so that the closing line says where to undo it
    else:
        loop = call_with_model(daemon, "loop.start", task=task, **settings)
    # The daemon is at work by now, so this import costs the task no time.
    from fuse_client.commands.own_loop import follow

    gc.freeze()
    gc.enable()
    return follow(daemon, loop, settings["answers"], options)


def _who_answers(options: Options) -> str:
    if options.detach:
        return "approve-all" if options.approve_all else "wait"
    if options.approve_all:
        return "approve-all-terminal" if has_terminal() else "approve-all"
    return "terminal" if has_terminal() else "nobody"
