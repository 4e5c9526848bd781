"""`fuse "task"`: starts or resumes a loop, and follows it to its answer."""

import gc
import os
import sys

from fuse_client.commands.piped import read_stdin
from fuse_client.daemon.connection import Connection, dial_or_start
from fuse_client.daemon.loops import call_with_model, chosen_loop, loop_settings
from fuse_client.daemon.wire import Json, is_ask
from fuse_client.display.change_summary import change_summary
from fuse_client.display.progress import ProgressPrinter, print_id, warn
from fuse_client.errors import Refused, UsageError
from fuse_client.options import Options
from fuse_client.process import has_screen, has_terminal


def run(options: Options) -> int:
    typed = os.fsencode(" ".join(options.words)).decode(errors="replace")
    scripted = options.json or options.detach or options.remote or options.output_schema
    if not options.words and not scripted and has_screen():
        return open_shell(options)
    piped = read_stdin(required=options.wait_for_stdin or not options.words)
    task = "\n\n".join(part for part in (typed, piped) if part.strip())
    if not task:
        raise UsageError('no task. Usage: fuse [flags] "task". See `fuse help`.')
    if options.remote:
        return run_remotely(options, task)

    settings = loop_settings(options, _who_answers(options))
    if options.images or options.output_schema or "@" in typed:
        from fuse_client.daemon.attachments import task_extras

        settings |= task_extras(options, typed)
    daemon = dial_or_start()
    settings |= {"interactive": False, "tied": not options.detach}
    if loop_id := chosen_loop(daemon, options):
        loop = call_with_model(daemon, "loop.resume", loop_id=loop_id, input=task, **settings)
    else:
        loop = call_with_model(daemon, "loop.start", task=task, **settings)
    warn(loop.get("warnings"))
    if options.detach:
        print_id(loop["loop_id"], as_json=options.json)
        return 0
    return _follow_own(daemon, loop["loop_id"], loop.get("last_seq", 0), options)


def open_shell(options: Options) -> int:
    if options.words:
        raise UsageError('`fuse shell` takes no task. Type it there, or run `fuse "task"`.')
    if not has_screen():
        raise UsageError('the shell needs a terminal. In a script, run `fuse "task"`.')
    gc.disable()  # imports make no garbage, and the collector would walk them again and again
    from fuse_client.shell.app import run as run_shell

    gc.freeze()
    gc.enable()
    return run_shell(options)


def _who_answers(options: Options) -> str:
    if options.detach:
        return "approve-all" if options.approve_all else "wait"
    if options.approve_all:
        return "approve-all-terminal" if has_terminal() else "approve-all"
    return "terminal" if has_terminal() else "nobody"


def run_remotely(options: Options, task: str) -> int:
    from fuse_client.remote import run as run_remote

    return run_remote(options, task)


def _follow_own(daemon: Connection, loop_id: str, from_seq: int, options: Options) -> int:
    progress = ProgressPrinter(loop_id, as_json=options.json, verbose=options.verbose)
    try:
        answers = _who_answers(options)
        daemon.call("loop.observe", loop_id=loop_id, from_seq=from_seq, answers=answers)
        end, change = _until_end(daemon, loop_id, progress, prompts=has_terminal())
        code = progress.finish(end)
        if change:
            print(change_summary(change, loop_id), file=sys.stderr)
        return code
    except KeyboardInterrupt:
        # A second Ctrl+C leaves at once; the loop is tied to this connection and ends anyway.
        progress.clear()
        daemon.call("loop.cancel", loop_id=loop_id)
        while daemon.events or daemon.receive(2):
            while daemon.events:
                progress.show(event := daemon.events.popleft())
                if event["kind"] == "loop.finished":
                    progress.finish(event)
                    return 130
        return 130
    finally:
        progress.clear()


def _until_end(
    daemon: Connection, loop_id: str, progress: ProgressPrinter, *, prompts: bool
) -> tuple[Json, Json | None]:
    """Returns the event that ended the task, and the sum of its changes if it made any."""
    change = None
    asked = False  # a shell's loop may still park for an earlier request
    while True:
        event = daemon.next_event()
        progress.show(event)
        asked = asked or event["kind"] == "user.input"
        if event["kind"] == "workspace.change":
            change = event["payload"]
        if event["kind"] == "loop.finished" or (asked and event["kind"] == "loop.parked"):
            return event, change
        if prompts and is_ask(event):
            progress.clear()
            _answer(daemon, loop_id, event)


def _answer(daemon: Connection, loop_id: str, ask: Json) -> None:
    from fuse_client.display.prompter import put_to_user

    for answer in put_to_user(ask, daemon.upcoming):
        try:
            daemon.call("loop.answer", loop_id=loop_id, **answer)
        except Refused as refusal:  # another terminal was quicker
            warn([str(refusal)])
