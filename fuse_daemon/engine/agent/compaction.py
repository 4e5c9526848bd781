"""Replaces the start of a conversation with a summary.

The user's requests and loaded skills are kept in their own words. The cut never falls between a
call and its result, and the summary is made in pieces that fit, so it cannot overflow.
"""

from collections.abc import Mapping, Sequence

from fuse_daemon.core.payloads import ContextSummarized
from fuse_daemon.engine.agent.history import History, as_text, clip, estimate_tokens, message_tokens
from fuse_daemon.engine.agent.prompt import prompt
from fuse_daemon.services.models.base import (
    AssistantMessage,
    ContextOverflow,
    Message,
    Model,
    Request,
    ToolMessage,
    UserMessage,
)

_SMALLEST_PIECE = 256
_MAX_SUMMARY_TOKENS = 4096


async def compact(
    history: History, model: Model, room: int, keep: int, headers: Mapping[str, str]
) -> ContextSummarized | None:
    """Returns None if nothing can go.

    `room` is the tokens that the conversation may fill, and `keep` those of its end to leave alone.
    """
    if len(history.messages) < 2:
        return None
    last, requests = history.messages[-1], history.requests
    # A request that the model has yet to read stays whole, where it is.
    unread = isinstance(last, UserMessage) and last.content in requests[-1:]
    if keep and unread and message_tokens(last) < room // 2:
        keep, requests = max(keep, message_tokens(last)), [*requests[:-1], ""]
    cut = _cut_point(history.messages, keep)
    dropped, tail = history.messages[:cut], history.messages[cut:]
    answered = any(isinstance(message, AssistantMessage) for message in dropped)
    if not answered and sum(map(message_tokens, dropped)) < room // 2:
        return None
    summary, spent = await _summarize(dropped, model, room, headers)
    pins = _pins(history.skills, requests, room)
    text = "\n\n".join([f"Summary of our conversation so far:\n{summary}", *pins])
    kept_turns = sum(isinstance(message, AssistantMessage) for message in tail)
    return ContextSummarized(
        turn_start=history.first_turn,
        turn_end=history.turn - kept_turns,
        tokens_before=history.estimated_tokens,
        tokens_after=estimate_tokens(text) + sum(map(message_tokens, tail)),
        tokens_spent=spent,
        summary=text,
        kept=len(tail),
    )


def _cut_point(messages: Sequence[Message], keep: int) -> int:
    cut = len(messages)
    for index in reversed(range(len(messages))):
        keep -= message_tokens(messages[index])
        if keep < 0:
            break
        if not isinstance(messages[index], ToolMessage):
            cut = index
    return cut


def _pins(skills: Mapping[str, str], requests: Sequence[str], room: int) -> list[str]:
    pins = [
        f"Loaded skill {name}:\n{clip(body, room // 4 // len(skills))}"
        for name, body in skills.items()
    ]
    if earlier := "\n---\n".join(requests[:-1]):
        pins.append(f"My earlier messages:\n{clip(earlier, room // 12)}")
    if requests and requests[-1]:
        pins.append(f"My latest request:\n{clip(requests[-1], room // 4)}")
    return pins


async def _summarize(
    messages: Sequence[Message], model: Model, room: int, headers: Mapping[str, str]
) -> tuple[str, int]:
    length = min(room // 8, _MAX_SUMMARY_TOKENS)
    piece_tokens = room * 3 // 4
    summary, spent, done = "", 0, 0
    while done < len(messages):
        lines = _piece(messages[done:], piece_tokens)
        so_far = [f"Summary so far: {summary}"] if summary else []
        transcript = UserMessage("\n\n".join(so_far + lines))
        try:
            request = Request(prompt("summarize"), [transcript], (), length, headers=headers)
            reply = await model.complete(request)
        except ContextOverflow:
            # The model's real window is smaller than the configured one.
            piece_tokens //= 2
            if piece_tokens < _SMALLEST_PIECE:
                raise
            continue
        summary = clip(reply.message.content.strip(), length * 4 // 3) or summary
        spent += reply.input_tokens + reply.output_tokens
        done += len(lines)
    return summary, spent


def _piece(messages: Sequence[Message], tokens: int) -> list[str]:
    lines: list[str] = []
    left = tokens
    for message in messages:
        line = clip(as_text(message), tokens // 4)
        left -= estimate_tokens(line)
        if lines and left < 0:
            break
        lines.append(line)
    return lines
