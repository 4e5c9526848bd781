"""Tools as plain text in a chat, so that any model's own chat template will do.

Many small models' templates drop the tools, and the engine drops a call that it cannot match.
"""

import json
import re
from collections.abc import Iterator
from importlib.resources import files
from string import Template

from fuse_daemon.core.events import Json

OPEN, CLOSE = "<tool_call>", "</tool_call>"


def plain_messages(request: Json) -> list[dict[str, str]]:
    """Neighbours of one role are joined, as many templates insist that roles alternate."""
    messages: list[dict[str, str]] = []
    for role, text in _turns(request):
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += f"\n\n{text}"
        else:
            messages.append({"role": role, "content": text})
    return messages


def _turns(request: Json) -> Iterator[tuple[str, str]]:
    turns = [_turn(message) for message in request["messages"]]
    yield from (turn for turn in turns if turn[0] == "system")
    if request.get("tools"):
        listing = "\n".join(json.dumps(_brief(tool["function"])) for tool in request["tools"])
        template = Template(files(__package__).joinpath("tool_prompt.md").read_text().strip())
        yield "system", template.substitute(tools=listing)
    yield from (turn for turn in turns if turn[0] != "system")


def _brief(function: Json) -> Json:
    """Lists only the required arguments, as a CPU is slow to read each token of a prompt."""
    schema = function["parameters"]
    required = schema.get("required") or list(schema["properties"])
    properties = {name: {"type": schema["properties"][name].get("type")} for name in required}
    return {
        "name": function["name"],
        "description": function["description"].partition(". ")[0],
        "parameters": {"type": "object", "properties": properties},
    }


def _turn(message: Json) -> tuple[str, str]:
    text = message["content"] or ""
    if isinstance(text, list):
        text = "\n".join(part.get("text", "(an image)") for part in text)
    if message["role"] == "tool":
        return "user", f"<tool_response>\n{text}\n</tool_response>"
    for call in message.get("tool_calls", ()):
        function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
        text += f"\n{OPEN}\n{json.dumps(function, ensure_ascii=False)}\n{CLOSE}"
    return message["role"], text.strip()


def answer_text(output: str) -> str:
    """The text before the first call, without the result tags that small models copy."""
    return re.sub(r"</?tool_response>", "", output.partition(OPEN)[0]).lstrip()


def visible_text(output: str) -> str:
    """The answer so far, without last characters that may be the start of a tag."""
    return answer_text(re.sub(r"</?[a-z_]*\Z", "", output))


def tool_calls(output: str) -> Iterator[Json]:
    for block in output.split(OPEN)[1:]:
        text = block.strip()
        try:
            value = json.JSONDecoder().raw_decode(text)[0]
        except (ValueError, RecursionError):
            value = None
        for call in value if isinstance(value, list) else [value]:
            if isinstance(call, dict) and isinstance(call.get("name"), str):
                yield {"name": call["name"], "arguments": call.get("arguments")}
            else:
                # Arguments that cannot be read: the model is told so, and nothing runs.
                name = re.search(r'"name":\s*"([\w-]+)"', text)
                yield {"name": name[1] if name else "", "arguments": "{"}
