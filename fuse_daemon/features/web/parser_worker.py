"""The parser's process. A request is a line of JSON and `size` bytes; a reply is a line of JSON."""

import json
import os
import resource
import sys
from functools import lru_cache
from typing import Any

from protego import Protego

from fuse_daemon.features.web.extract import UnreadablePage, extract
from fuse_daemon.features.web.words import cut_at_word

_MEMORY = 1 << 30
_TITLE_BYTES = 300


def main() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Nobody reads the libraries' warnings, and a full pipe would stall the parser.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        print(json.dumps(_answer(request, sys.stdin.buffer.read(request["size"]))), flush=True)


def _answer(request: dict[str, Any], body: bytes) -> dict[str, Any]:
    try:
        if "agent" in request:
            return {"allowed": _robots(body).can_fetch(request["url"], request["agent"])}
        title, text = extract(request["url"], body, request["content_type"], request["limit"])
    except UnreadablePage as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": f"the parser failed on it ({type(error).__name__})"}
    text = text.strip()
    kept = cut_at_word(text, request["limit"])
    title = cut_at_word(" ".join(title.split()), _TITLE_BYTES)
    return {"title": title, "text": kept, "truncated": len(kept) < len(text)}


@lru_cache(maxsize=8)
def _robots(body: bytes) -> Any:
    return Protego.parse(body.decode("utf-8-sig", errors="replace"))


if __name__ == "__main__":
    main()
