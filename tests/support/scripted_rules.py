"""What the scripted model refuses, as the real APIs do, and its imitation of a prompt cache."""

import hashlib
import json
import re

MAX_IMAGE_BYTES = 10 << 20
_MAX_TOOLS = 128
_MAX_MARKERS = 4


def violation(api, request, headers):
    """The message of the 400 that the real API would answer with, if any."""
    rules = {"chat": _chat, "messages": _messages, "responses": _responses}[api]
    return next(_tools(api, request), None) or next(rules(request, headers), None)


def sign(request, thinking, before=None):
    """Binds thinking to the model, the system prompt, the tools and the messages before it."""
    prefix = [request.get(key) for key in ("model", "system", "tools")]
    return _digest([prefix, request["messages"][:before], thinking])


def encrypt(request, item_id):
    return _digest([request["model"], item_id])


class PromptCache:
    """The Messages API caches up to a marker. The Responses API caches any prefix, by its key."""

    def __init__(self):
        self._stored = set()

    def use(self, api, request):
        """Returns how many tokens were cached, and stores what this request adds."""
        if api == "chat":
            return 0
        parts = [request.get(key) for key in ("model", "prompt_cache_key", "tools")]
        if api == "messages":
            parts += _blocks(request.get("system") or [])
            parts += [block for m in request["messages"] for block in _blocks(m["content"])]
        else:
            parts += [request.get("instructions"), *request["input"]]
        prefix, size, found, cached, new = "", 0, 0, 0, set()
        for part in parts:
            prefix, size = _digest([prefix, part]), size + len(_canonical(part))
            found = size if prefix in self._stored else found
            if api == "responses" or (isinstance(part, dict) and "cache_control" in part):
                new.add(prefix)
                cached = found
        self._stored |= new
        return cached // 4


def _canonical(value):
    def unmarked(fields):
        return {key: item for key, item in fields.items() if key != "cache_control"}

    plain = json.loads(json.dumps(value), object_hook=unmarked)
    return json.dumps(plain, sort_keys=True, separators=(",", ":"))


def _digest(value):
    return hashlib.sha256(_canonical(value).encode()).hexdigest()


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _tools(api, request):
    tools = [tool.get("function", tool) for tool in request.get("tools", ())]
    if len(tools) > _MAX_TOOLS and "claude" not in request["model"]:
        yield f"Invalid 'tools': too long. Expected an array with maximum length {_MAX_TOOLS}."
    names = [tool.get("name") for tool in tools]
    for index, tool in enumerate(tools):
        schema, name = tool.get("parameters", tool.get("input_schema")), tool.get("name")
        if schema is None:
            continue
        where = f"Invalid schema for function '{name}'"
        where = f"tools.{index}.custom.input_schema" if api == "messages" else where
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) or names.count(name) > 1:
            yield f"tools.{index}.name: names must be unique, and match ^[a-zA-Z0-9_-]{{1,64}}$"
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "not"}:
            yield f"{where}: must be an object, with no oneOf, allOf or anyOf at the top level"
        for key, form in schema.get("properties", {}).items():
            if not re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key):
                yield f"{where}: Property keys should match pattern '^[a-zA-Z0-9_.-]{{1,64}}$'"
            if isinstance(form, dict) and form.get("type") == "array" and "items" not in form:
                yield f"{where}: array schema missing items"


def _signatures(request, index, blocks):
    for block in blocks:
        thinks = block["type"] == "thinking"
        if thinks and block.get("signature") != sign(request, block["thinking"], index):
            yield (
                f"messages.{index}.content.0: Invalid `signature` in `thinking` block. "
                "The block is bound to a different conversation."
            )


def _image(encoded):
    if len(encoded) > MAX_IMAGE_BYTES:
        yield f"image exceeds 10 MB maximum: {len(encoded)} bytes > {MAX_IMAGE_BYTES} bytes"


def _chat(request, headers):
    waiting = set()
    for index, message in enumerate(request["messages"]):
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "A message with role 'tool' must answer a preceding message's 'tool_calls'."
            waiting.discard(message["tool_call_id"])
        elif waiting:
            break
        waiting |= {call["id"] for call in message.get("tool_calls") or ()}
        yield from _signatures(request, index, message.get("thinking_blocks", ()))
        for part in _blocks(message.get("content")):
            if part["type"] == "image_url":
                if message["role"] != "user":
                    yield "Image URLs are only allowed for messages with role 'user'."
                yield from _image(part["image_url"]["url"])
    if waiting:
        yield f"'tool_calls' must be followed by tool messages responding to: {sorted(waiting)}"


def _messages(request, headers):
    if "anthropic-version" not in headers:
        yield "anthropic-version: header is required"
    if "max_tokens" not in request:
        yield "max_tokens: Field required"
    budget = request.get("thinking", {}).get("budget_tokens")
    if budget is not None and not 1024 <= budget < request["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`, which is at least 1024"
    if json.dumps(request).count('"cache_control": {') > _MAX_MARKERS:
        yield f"A maximum of {_MAX_MARKERS} blocks with cache_control may be provided."
    waiting, used = set(), set()
    for index, message in enumerate(request["messages"]):
        blocks = _blocks(message["content"])
        if message["role"] not in ("user", "assistant") or not blocks:
            yield f"messages.{index}: needs the role user or assistant, and non-empty content"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if {block.get("tool_use_id") for block in blocks[: len(results)]} != waiting:
            yield f"messages.{index}: each `tool_use` needs its `tool_result` immediately after"
        waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if waiting & used or not all(re.fullmatch(r"[a-zA-Z0-9_-]+", id_) for id_ in waiting):
            yield f"messages.{index}: `tool_use` ids must be unique, and match ^[a-zA-Z0-9_-]+$"
        used |= waiting
        yield from _signatures(request, index, blocks)
        inner = [
            part for b in blocks if b["type"] == "tool_result" for part in _blocks(b["content"])
        ]
        if any("cache_control" in b for b in [*inner, *(b for b in blocks if "signature" in b)]):
            yield f"messages.{index}: cache_control cannot be set on this block"
        for block in [*blocks, *inner]:
            if block["type"] == "text" and not block["text"].strip():
                yield "messages: text content blocks must contain non-whitespace text"
            if block["type"] == "image":
                yield from _image(block["source"]["data"])
    if waiting:
        yield "messages: `tool_use` ids were found without `tool_result` blocks"


def _responses(request, headers):
    if request.get("max_output_tokens", 16) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
    if len(request.get("prompt_cache_key", "")) > 64:
        yield "Invalid 'prompt_cache_key': string too long."
    items, waiting = request["input"], set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "function_call":
            waiting.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in waiting:
                yield f"No tool call found for function call output with call_id {item['call_id']}."
            waiting.discard(item["call_id"])
        elif item.get("type") == "reasoning":
            if item.get("encrypted_content") != encrypt(request, item["id"]):
                yield f"The encrypted content for item {item['id']} could not be verified."
            if "id" not in following:
                yield f"Item '{item['id']}' of type 'reasoning' was provided without its next item."
        for part in _blocks(item.get("content") or item.get("output")):
            if part["type"] == "input_image":
                yield from _image(part["image_url"])
    if waiting:
        yield f"No tool output found for function call {min(waiting)}."
