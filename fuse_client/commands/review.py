"""`fuse review`: what a conversation did, on one screen, as JSON or as a page."""

import json
import shutil
import sys
from argparse import ArgumentParser
from pathlib import Path

from fuse_client.daemon.connection import dial_or_start
from fuse_client.daemon.loops import find_loop
from fuse_client.display.review import review_lines
from fuse_client.display.style import Paint
from fuse_client.errors import ClientError
from fuse_proto.text import one_line


def run(argv: list[str]) -> int:
    about = "Shows what a conversation did, from its events, audit records and checkpoints."
    parser = ArgumentParser("fuse review", description=about, allow_abbrev=False)
    parser.add_argument("id", metavar="ID", nargs="?", help="default: this directory's latest")
    parser.add_argument("--json", "-json", action="store_true", help="print one JSON object")
    parser.add_argument("--html", "-html", metavar="FILE", help="write a self-contained page")
    options, daemon = parser.parse_args(argv), dial_or_start()
    loop_id = find_loop(daemon, options.id)
    answer = daemon.call("loop.review", loop_id=loop_id, html=options.html is not None)
    for notice in answer["notices"]:
        print(f"fuse: {one_line(notice)}", file=sys.stderr)
    if options.html is not None:
        _write(Path(options.html), answer["html"])
    if options.json:
        print(json.dumps(answer["review"]))
    elif options.html is None:
        width = shutil.get_terminal_size((200, 0)).columns
        print("\n".join(review_lines(answer["review"], Paint(sys.stdout.isatty()), width)))
    return 0


def _write(path: Path, page: str) -> None:
    # The task may have left a link there, to have one of the user's files overwritten.
    if path.is_symlink() and path.parent != Path("/dev"):
        raise ClientError(f"{path} is a symbolic link. Remove it, or name another file.")
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ClientError(f"cannot write {path}: {error.strerror}. Name another file.") from None
    print(f"Wrote {one_line(str(path))}.", file=sys.stderr)
