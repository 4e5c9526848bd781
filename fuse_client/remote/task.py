"""Starts, resumes or attaches to a remote loop, and follows it to its answer."""

import os
import sys
from contextlib import closing

from fuse_client.daemon.wire import AT_WORK, Json
from fuse_client.display.follow import tell_how_to_answer, until_idle
from fuse_client.display.progress import ProgressPrinter, print_id, warn
from fuse_client.display.prompter import put_to_user
from fuse_client.errors import ClientError, UsageError
from fuse_client.options import Options
from fuse_client.process import has_terminal
from fuse_client.remote.follower import Follower
from fuse_client.remote.server import RemoteServer
from fuse_proto.gen.fuse.loop.v1 import loop_pb as pb


def run(options: Options, task: str) -> int:
    """With no task, attaches to `options.resume`."""
    _check_flags(options)
    with closing(RemoteServer(options.remote)) as server:
        if options.resume or options.latest:
            loop = _find(server, options.resume)
        else:
            approvals = not options.detach and (options.approve_all or has_terminal())
            model = os.fsencode(options.model).decode(errors="replace")
            start = pb.StartLoopRequest(task=task, model=model, approvals=approvals)
            loop_id = server.call("LoopService/StartLoop", start, pb.StartLoopResponse).loop_id
            loop = pb.Loop(loop_id=loop_id)
        if not task:
            return _follow(server, loop, options, attached=True)
        if options.resume or options.latest:
            send = pb.SendRequest(loop_id=loop.loop_id, input=task)
            server.call("LoopService/Send", send, pb.SendResponse)
        if options.detach:
            print_id(loop.loop_id, as_json=options.json)
            return 0
        try:
            return _follow(server, loop, options, attached=False)
        except KeyboardInterrupt:
            cancel = pb.CancelLoopRequest(loop_id=loop.loop_id)
            server.call("ControlService/CancelLoop", cancel, pb.CancelLoopResponse)
            print("fuse: cancelled.", file=sys.stderr)
            raise


def _check_flags(options: Options) -> None:
    if options.mode or options.trace or options.effort or options.max_cost:
        raise UsageError(
            "--remote takes no --mode, --trace, --effort or --max-cost: "
            "the server's config decides."
        )
    if options.images or options.output_schema:
        raise UsageError(
            "--remote takes no --image or --output-schema: its protocol has only text."
        )
    if options.model and (options.resume or options.latest):
        raise UsageError("a remote loop keeps its model. Leave out --model.")
    if options.approve_all and options.detach:
        raise UsageError("with --remote, --approve-all answers from here. Leave out --detach.")


def _find(server: RemoteServer, prefix: str) -> pb.Loop:
    request = pb.ListLoopsRequest(id_prefix=os.fsencode(prefix).decode(errors="replace"), limit=2)
    loops = server.call("ControlService/ListLoops", request, pb.ListLoopsResponse).loops
    if not loops:
        raise ClientError(f"you have no loop {f'{prefix!r} ' if prefix else ''}on that server.")
    if prefix and len(loops) > 1:
        raise ClientError(f"several ids start with {prefix!r}. Give more of it.")
    return loops[0]


def _follow(server: RemoteServer, loop: pb.Loop, options: Options, *, attached: bool) -> int:
    def on_ask(ask: Json) -> None:
        if options.approve_all:
            _answer(server, loop, {"ask_id": ask["payload"]["ask_id"], "answer": "once"})
        elif has_terminal():
            for answer in put_to_user(ask, events.upcoming):
                _answer(server, loop, answer)
        else:
            tell_how_to_answer(f"{loop.loop_id} --remote {options.remote}")

    with closing(Follower(server, loop.loop_id, 0 if attached else loop.last_seq)) as events:
        return until_idle(
            events.next,
            ProgressPrinter(
                loop.loop_id, as_json=options.json, verbose=options.verbose, inputs=attached
            ),
            on_ask,
            last_seq=loop.last_seq,
            at_work=not attached or loop.status in AT_WORK,
            sent_input=not attached,
        )


def _answer(server: RemoteServer, loop: pb.Loop, answer: Json) -> None:
    request = pb.AnswerApprovalRequest(
        loop_id=loop.loop_id,
        ask_id=answer["ask_id"],
        answer=answer.get("answer", "no"),
        advice=answer.get("advice", ""),
    )
    try:
        server.call("ControlService/AnswerApproval", request, pb.AnswerApprovalResponse)
    except ClientError as error:  # it timed out, or another client was quicker
        warn([str(error)])
