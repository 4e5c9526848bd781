"""Writes a scripted `Answer` as each API sends it: one whole object, and a stream of events."""

import itertools
import json

from tests.support.scripted_rules import encrypt, sign

_ids = itertools.count(1)


def render(api, answer, request, prompt_tokens, cached):
    calls = [
        (f"call_{next(_ids)}", name, args if isinstance(args, str) else json.dumps(args))
        for name, args in answer.tool_calls
    ]
    written = len(answer.text + answer.thinking + json.dumps(calls)) // 4 + 1
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": written, **(answer.usage or {})}
    if cached:
        usage.setdefault("prompt_tokens_details", {"cached_tokens": min(cached, prompt_tokens)})
    writer = {"chat": _chat, "messages": _messages, "responses": _responses}[api]
    return writer(answer, calls, usage, request)


def _halves(text):
    return filter(None, [text[: len(text) // 2], text[len(text) // 2 :]])


def _cached(usage):
    return usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)


def _cost(usage):
    return {"cost": usage["cost"]} if "cost" in usage else {}


def _chat(answer, calls, usage, request):
    usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    message = {"role": "assistant", "content": answer.text}
    reason = answer.finish_reason or ("tool_calls" if calls else "stop")
    if reason == "refusal":
        message, reason = {"role": "assistant", "content": None, "refusal": answer.text}, "stop"
    if answer.thinking:
        message["reasoning_content"] = answer.thinking
        if "claude" in request["model"]:
            block = {"type": "thinking", "thinking": answer.thinking}
            message["thinking_blocks"] = [block | {"signature": sign(request, answer.thinking)}]
    if calls:
        message["tool_calls"] = [
            {"index": n, "id": id_, "type": "function", "function": {"name": name, "arguments": a}}
            for n, (id_, name, a) in enumerate(calls)
        ]
    envelope = {"id": "scripted", "created": 0, "model": request.get("model", "")}
    choice = {"index": 0, "message": message, "finish_reason": reason}
    whole = {**envelope, "object": "chat.completion", "choices": [choice], "usage": usage}
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        {"choices": [], "usage": usage},
    ]
    return whole, [envelope | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]


def _messages(answer, calls, usage, request):
    # Each block as it starts, and the field, text and type of its deltas.
    blocks = []
    if answer.thinking:
        signature = ("signature", sign(request, answer.thinking), "signature_delta")
        start = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append((start, [("thinking", answer.thinking, "thinking_delta"), signature]))
    if answer.text:
        blocks.append(({"type": "text", "text": ""}, [("text", answer.text, "text_delta")]))
    for call_id, name, arguments in calls:
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        blocks.append((start, [("partial_json", arguments, "input_json_delta")]))
    counts = {
        "input_tokens": usage["prompt_tokens"] - _cached(usage),
        "cache_read_input_tokens": _cached(usage),
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"]}
    start = head | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": counts}
    events, content = [{"type": "message_start", "message": start}, {"type": "ping"}], []
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for key, text, kind in deltas:
            for piece in [text] if key == "signature" else _halves(text):
                delta = {"type": kind, key: piece}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
        content.append(block | {key: text for key, text, _ in deltas})
        if block["type"] == "tool_use" and not request.get("stream"):
            content[-1]["input"] = json.loads(content[-1].pop("partial_json"))
    reasons = {"length": "max_tokens", "content_filter": "refusal", "stop": "end_turn"}
    reason = reasons.get(answer.finish_reason, answer.finish_reason)
    stop = {"stop_reason": reason or ("tool_use" if calls else "end_turn"), "stop_sequence": None}
    final = {"output_tokens": usage["completion_tokens"], **_cost(usage)}
    if reason != "abort":
        events += [{"type": "message_delta", "delta": stop, "usage": final}]
        events += [{"type": "message_stop"}]
    return head | stop | {"content": content, "usage": counts | final}, events


def _responses(answer, calls, usage, request):
    # Each item, with the type and text of its deltas.
    items = []
    if answer.thinking:
        item = {"type": "reasoning", "id": f"rs_{next(_ids)}"}
        item["summary"] = [{"type": "summary_text", "text": answer.thinking}]
        item["encrypted_content"] = encrypt(request, item["id"])
        items.append((item, "reasoning_summary_text", answer.thinking))
    if answer.text:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        if answer.finish_reason == "refusal":
            part = {"type": "refusal", "refusal": answer.text}
        item = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant"}
        item |= {"status": "completed", "content": [part]}
        item["phase"] = "commentary" if calls else "final_answer"
        items.append((item, part["type"], answer.text))
    for call_id, name, arguments in calls:
        item = {"type": "function_call", "id": f"fc_{next(_ids)}", "status": "completed"}
        item |= {"call_id": call_id, "name": name, "arguments": arguments}
        items.append((item, "function_call_arguments", arguments))
    head = {"id": "resp_1", "object": "response", "created_at": 0, "model": request["model"]}
    events = [{"type": "response.created", "response": head | {"status": "in_progress"}}]
    for index, (item, kind, text) in enumerate(items):
        place = {"output_index": index}
        blank = {k: type(v)() for k, v in item.items() if k in ("content", "summary", "arguments")}
        events.append({"type": "response.output_item.added", **place, "item": item | blank})
        place |= {"item_id": item["id"], "content_index": 0, "summary_index": 0}
        for key, name in (("content", "content_part"), ("summary", "reasoning_summary_part")):
            for part in item.get(key, ()):
                empty = part | {field: "" for field in ("text", "refusal") if field in part}
                events.append({"type": f"response.{name}.added", **place, "part": empty})
        events += [{"type": f"response.{kind}.delta", **place, "delta": p} for p in _halves(text)]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    counts = {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": {"cached_tokens": _cached(usage)},
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage["prompt_tokens"] + usage["completion_tokens"],
        **_cost(usage),
    }
    whole = head | {"status": "completed", "output": [item for item, *_ in items], "usage": counts}
    reasons = {"length": "max_output_tokens", "content_filter": "content_filter"}
    if reason := reasons.get(answer.finish_reason):
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if answer.finish_reason != "abort":
        events.append({"type": f"response.{whole['status']}", "response": whole})
    return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]
