"""Encodes and decodes the socket's JSON-RPC lines, and classifies events. It does no I/O."""

import json

from fuse_client.errors import ClientError, Refused
from fuse_proto.local import MAX_MESSAGE_BYTES

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from typing import Any

Json = dict[str, "Any"]

# The kinds of event that show a request to be under way, and those that end it.
STARTS = ("user.input", "turn.start", "tool.call")
ENDS = ("loop.finished", "loop.parked")
# The statuses of a loop that has a request. Observing an interrupted one takes it up again.
AT_WORK = ("running", "interrupted")


def encode_request(number: int, method: str, params: Json) -> bytes:
    request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    line = json.dumps(request).encode() + b"\n"
    if len(line) > MAX_MESSAGE_BYTES:
        raise ClientError("the message is over 16 MiB. Save it to a file and name the file.")
    return line


def result_of(reply: Json) -> Json:
    if error := reply.get("error"):
        raise Refused(error["code"], error["message"])
    return reply.get("result") or {}


def is_ask(event: Json) -> bool:
    """Whether the event waits for a person."""
    return event["kind"] == "question.ask" or (
        event["kind"] == "permission.decision" and bool(event["payload"].get("waiting"))
    )


def settled_ask(event: Json) -> str | None:
    """Returns the id of the ask that this event answers, if it answers one."""
    if event["kind"] in ("question.answer", "permission.decision") and not is_ask(event):
        return str(event["payload"].get("ask_id") or "") or None
    return None


class LineDecoder:
    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[Json]:
        self._partial += data
        if b"\n" not in data:
            if len(self._partial) > MAX_MESSAGE_BYTES:
                raise ClientError("the daemon sent a line of over 16 MiB.")
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [json.loads(line) for line in lines if line]
