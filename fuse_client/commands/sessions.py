"""`fuse sessions`, with `rm` and `move`."""

import json
import sys

from fuse_client.daemon.connection import dial_or_start
from fuse_client.daemon.wire import Json
from fuse_client.display.style import age, clip, short_path
from fuse_client.errors import UsageError
from fuse_client.options import Options
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line


def run(options: Options) -> int:
    match options.words:
        case [] | ["list"]:
            _print_loops(dial_or_start().call("loop.list")["loops"], options)
        case ["rm", *wanted] if wanted and all(wanted):  # an empty id would match the latest
            _remove(wanted)
        case ["move", start] if start:
            daemon = dial_or_start()
            loop_id = daemon.call("loop.find", loop_id=start)["loop_id"]
            folder = daemon.call("loop.move", loop_id=loop_id)["workspace"]
            print(f"Moved {loop_id} to {one_line(folder)}. Go on with `fuse --continue`.")
        case _:
            raise UsageError("usage: fuse sessions [--json] | fuse sessions rm|move ID")
    return 0


def _remove(wanted: list[str]) -> None:
    from fuse_client.shell.history import MessageHistory

    daemon = dial_or_start()
    # Find all first, so that one wrong id deletes nothing.
    found = [daemon.call("loop.find", loop_id=start)["loop_id"] for start in wanted]
    for loop_id in dict.fromkeys(found):
        daemon.call("loop.remove", loop_id=loop_id)
        MessageHistory(fuse_home()).forget(loop_id)
        print(f"Removed {loop_id}.")


def _print_loops(loops: list[Json], options: Options) -> None:
    loops = sorted(loops, key=lambda loop: not loop.get("asks"))
    if options.json:
        for loop in loops:
            print(json.dumps(loop))
        return
    if not loops:
        print('No conversations yet. Start one with `fuse` or `fuse "task"`.')
        return
    rows = [("ID", "STATUS", "UPDATED", "DIRECTORY", "TITLE")]
    rows += [
        (
            loop["loop_id"],
            "needs you" if loop.get("asks") else loop["status"],
            age(loop["updated"]),
            short_path(loop["workspace"]),
            clip(one_line(" ".join(loop["title"].split())), 60),
        )
        for loop in loops
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if loops[0].get("asks"):
        sys.stdout.flush()  # so that the hint follows the table in a pipe too
        print(f"\nTo answer, run: fuse attach {loops[0]['loop_id']}", file=sys.stderr)
