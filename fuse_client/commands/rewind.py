"""`fuse rewind`: lists a conversation's requests, or goes back to just before one."""

import json
import signal
import sys
from argparse import ArgumentParser, Namespace

from fuse_client.daemon.connection import Connection, dial_or_start
from fuse_client.daemon.loops import find_loop
from fuse_client.daemon.wire import Json
from fuse_client.display.style import age, clip
from fuse_client.errors import ClientError
from fuse_proto.text import one_line

# With no id, it gets no reply of its own.
_STOP = b'{"jsonrpc": "2.0", "method": "loop.rewind.stop"}\n'


def run(argv: list[str]) -> int:
    options, daemon = _parse(argv), dial_or_start()
    loop_id = find_loop(daemon, options.resume)
    if options.number is None:
        _list(daemon.call("loop.requests", loop_id=loop_id)["requests"], loop_id, options)
        return 0
    params = {name: getattr(options, name) for name in ("number", "only", "fork", "all")}
    plan = daemon.call("loop.rewind", loop_id=loop_id, **params)
    _show(plan)
    if plan["uncertain"]:
        print("With --all it also takes back what no call is known to have changed.")
    if plan["empty"]:
        print("Nothing to rewind.")
        return int(plan["incomplete"])
    if not options.yes and not _confirmed(plan["question"]):
        print("Nothing was rewound.")
        return 0
    done = _apply(daemon, loop_id=loop_id, apply=True, digest=plan["digest"], **params)
    _show(done)
    if done["whole"] and done["text"]:
        print(f"Request {options.number} was: {clip(one_line(done['text']), 500)}")
        print(f"To go on: fuse --resume {done['loop_id']}")
    return 0 if done["whole"] and not plan["incomplete"] else 1


def _parse(argv: list[str]) -> Namespace:
    about = "Takes files, git's state and the conversation back to just before a request."
    parser = ArgumentParser("fuse rewind", description=about, allow_abbrev=False)
    add = parser.add_argument
    add("number", metavar="N", nargs="?", type=int, help="the request, as --list numbers them")
    add("--list", action="store_true", help="list the conversation's requests")
    add("--json", action="store_true", help="with --list: one object per line")
    add("--only", type=str.lower, choices=("files", "conversation"), help="leave the other side")
    add("--fork", action="store_true", help="keep the conversation, and start a new one there")
    add("--all", action="store_true", help="also what no call is known to have changed")
    add("--resume", metavar="ID", help="the conversation; default: this directory's latest")
    add("--yes", "-y", action="store_true", help="do not ask first")
    options = parser.parse_args(argv)
    if options.number is not None and (options.list or options.json):
        parser.error("--list and --json go without N")
    if options.number is None and (options.only or options.fork or options.all or options.yes):
        parser.error("say which request to go back to; `fuse rewind --list` numbers them")
    if options.fork and options.only == "files":
        parser.error("--fork starts a new conversation, so it cannot go with --only files")
    if options.resume == "":
        parser.error("--resume needs an id")
    return options


def _list(requests: list[Json], loop_id: str, options: Namespace) -> None:
    for request in requests:
        text = clip(one_line(" ".join(request["text"].split())), 80)
        row = f"{request['number']:>3}  {age(request['ts']):<9} {text}"
        print(json.dumps(request | {"loop_id": loop_id}) if options.json else row)
    if not options.list and not options.json:
        print("`fuse rewind N` goes back to just before request N.", file=sys.stderr)


def _apply(daemon: Connection, **params: object) -> Json:
    """Ctrl+C asks the daemon to stop, and its answer says how far the rewind got."""
    link = daemon.link
    signal.signal(signal.SIGINT, lambda *_: link.sendall(_STOP))
    return daemon.call("loop.rewind", **params)


def _show(answer: Json) -> None:
    for notice in answer["notices"]:
        print(f"fuse: {one_line(notice)}", file=sys.stderr)
    print("".join(f"{one_line(line)}\n" for line in answer["lines"]), end="", flush=True)


def _confirmed(question: str) -> bool:
    if not sys.stdin.isatty():
        raise ClientError("Nothing was rewound: there is no terminal to ask on. Pass --yes.")
    print(f"{question} [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
