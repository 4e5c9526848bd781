"""Anthropic's and OpenAI's own SDKs, as a second opinion on requests and replies."""

import json
import types
import typing
from collections import abc
from functools import cache

import anthropic
import httpx2
import openai
import typing_extensions
from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

_REQUESTS = {
    "chat": completion_create_params.CompletionCreateParamsStreaming,
    "messages": message_create_params.MessageCreateParamsStreaming,
    "responses": response_create_params.ResponseCreateParamsStreaming,
}


def request_fault(api, request):
    """Where the request departs from the SDK's types, or "". An unknown field is a fault."""
    return _fault(request, _REQUESTS[api], "request")


@cache
def _fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def _fault(value, kind, path):
    # pydantic cannot do this job: it checks an `Iterable` only as someone iterates it.
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    wrong = f"{path} is {value!r:.60}"
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _fault(value, args[0], path)
    if isinstance(kind, typing_extensions.TypeAliasType):
        return _fault(value, kind.__value__, path)
    if origin in (typing.Union, types.UnionType):
        faults = [_fault(value, option, path) for option in args]
        return all(faults) and max(faults, key=lambda f: (".type is" not in f, len(f.split()[0])))
    if origin is typing.Literal:
        return "" if value in args else wrong
    if typing_extensions.is_typeddict(kind):
        return _object_fault(value, _fields(kind), path) if isinstance(value, dict) else wrong
    if origin in (dict, abc.Mapping):
        return "" if isinstance(value, dict) else wrong
    if origin in (list, abc.Iterable, abc.Sequence):
        if not isinstance(value, list):
            return wrong
        faults = (_fault(item, args[0], f"{path}[{n}]") for n, item in enumerate(value))
        return next(filter(None, faults), "")
    return "" if isinstance(value, int | float if kind is float else origin or kind) else wrong


def _object_fault(value, fields, path):
    faults = [
        _fault(item, fields[key], f"{path}.{key}") if key in fields else f"{path}.{key} is unknown"
        for key, item in sorted(value.items(), key=lambda pair: pair[0] != "type")
    ]
    required = (key for key, kind in fields.items() if typing.get_origin(kind) is typing.Required)
    faults += [f"{path}.{key} is missing" for key in required if key not in value]
    return next(filter(None, faults), "")


def read_reply(api, body):
    """The text and each call's arguments, as the SDK reads them from a response's body."""
    streamed = not body.lstrip().startswith(b"{")
    kind = "text/event-stream" if streamed else "application/json"
    response = httpx2.Response(200, content=body, headers={"content-type": kind})
    http = httpx2.Client(transport=httpx2.MockTransport(lambda request: response))
    sdk = anthropic.Anthropic if api == "messages" else openai.OpenAI
    client = sdk(api_key="none", base_url="http://recorded.invalid", http_client=http)
    endpoint, question, final = {
        "chat": lambda: (client.chat.completions, {"messages": []}, "until_done"),
        "messages": lambda: (
            client.beta.messages,
            {"messages": [], "max_tokens": 1},
            "get_final_message",
        ),
        "responses": lambda: (client.responses, {"input": []}, "get_final_response"),
    }[api]()
    if streamed:
        with endpoint.stream(model="m", **question) as stream:
            reply = getattr(stream, final)()
        reply = reply.current_completion_snapshot if api == "chat" else reply
    else:
        reply = endpoint.create(model="m", **question)
    if api == "messages":
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [block.input for block in reply.content if block.type == "tool_use"]
    if api == "responses":
        text, calls = reply.output_text, [i for i in reply.output if i.type == "function_call"]
    else:
        message = reply.choices[0].message
        text, calls = message.content or "", [call.function for call in message.tool_calls or ()]
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text)
    return text, [json.loads(call.arguments or "{}") or {} for call in calls]
