"""Replays recorded exchanges with real providers through the codecs.

The recordings are VCR cassettes, such as those under `tests/` in pydantic-ai's repository. Each
reply is compared with what the provider's official SDK reads from the same bytes, and is then
encoded into a next request, which is checked against the SDK's types.

    python -m bench.recordings FOLDER
"""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import yaml

from fuse_daemon.services.models.base import Reply, Request, ToolMessage, UserMessage
from fuse_daemon.services.models.codecs import codec_of
from fuse_daemon.services.models.wire.encoder import ModelProfile
from fuse_daemon.services.models.wire.failures import Failure, http_error
from fuse_daemon.services.models.wire.names import WireNames
from fuse_daemon.services.models.wire.stream import ChunkReader
from tests.support import official_sdks

PATHS = {"/chat/completions": "chat", "/v1/messages": "messages", "/responses": "responses"}


def exchanges(folder: Path) -> Iterator[tuple[str, str, int, bytes]]:
    """The file's name, the API, the status and the body of each model call."""
    for path in sorted(folder.rglob("*.yaml")):
        data = path.read_bytes()
        if not any(ending.encode() in data for ending in PATHS):
            continue
        for each in yaml.load(data, yaml.CSafeLoader).get("interactions") or ():
            request, response = each["request"], each["response"]
            url = request.get("uri", "").partition("?")[0]
            api = next((api for ending, api in PATHS.items() if url.endswith(ending)), None)
            if api and request["method"] == "POST":
                parsed = response.get("parsed_body")
                body = response["body"]["string"] if parsed is None else json.dumps(parsed)
                body = body.encode() if isinstance(body, str) else body
                yield path.name, api, response["status"]["code"], body


def decode(api: str, body: bytes, piece: int) -> Reply:
    reader, decoder = ChunkReader(), codec_of(api).decoder(WireNames())
    for start in range(0, len(body), piece):
        for chunk in reader.feed(body[start : start + piece]):
            decoder.add(chunk)
    for chunk in reader.close():
        decoder.add(chunk)
    if reader.done:
        decoder.end_of_stream()
    return decoder.finish("m", 0)


def next_request(api: str, reply: Reply) -> dict:
    encoder = codec_of(api).encoder(ModelProfile("m", 4096), WireNames())
    opening = [UserMessage("go")]
    message = encoder.bind(reply.message, encoder.encode(Request("Be brief.", opening)))
    results = [ToolMessage(call.id, call.name, "ok") for call in message.tool_calls]
    messages = [*opening, message, *(results or [UserMessage("more")])]
    return json.loads(encoder.encode(Request("Be brief.", messages)).body)


def replay(api: str, status: int, body: bytes) -> tuple[str, str]:
    """An outcome, and the details that are worth a look."""
    if status != 200:
        failure = http_error(status, body.decode(), {})
        return "an error, with its message read" if failure.detail else "FAULT: no message", ""
    try:
        reply = decode(api, body, 97)
    except Failure as failure:
        return f"no answer: {failure.what}", failure.detail[:100]
    ours = "".join(reply.message.content.split()), [c.args for c in reply.message.tool_calls]
    try:
        text, arguments = official_sdks.read_reply(api, body)
    except Exception as error:
        return "read, though the SDK cannot", repr(error)[:100]
    if ours != ("".join(text.split()), arguments):
        return "FAULT: differs from the SDK", f"{ours!s:.200} != {(text, arguments)!s:.200}"
    if fault := official_sdks.request_fault(api, next_request(api, reply)):
        return "read as the SDK does, but the next request is outside its types", fault[:200]
    return "read as the SDK does, and sent back within its types", ""


def main(folder: str) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    streamed = 0
    for name, api, status, body in exchanges(Path(folder)):
        outcome, details = replay(api, status, body)
        counts[api, outcome] += 1
        streamed += status == 200 and not body.lstrip().startswith(b"{")
        if details or outcome.startswith("no answer"):
            print(f"{name}: {outcome}: {details}", file=sys.stderr)
    for (api, outcome), count in sorted(counts.items()):
        print(f"{api:<10} {count:>5}  {outcome}")
    print(f"{counts.total()} exchanges, of which {streamed} were streamed")
    sys.exit(not counts or any("FAULT" in outcome for _, outcome in counts))


# Without a folder, as under `make bench`, there is nothing to replay.
if __name__ == "__main__" and sys.argv[1:]:
    main(sys.argv[1])
