"""Replaces the start of a conversation with a summary.

The user's requests, late instructions and loaded skills are kept in their own words. The cut never
falls between a call and its result, and the summary is made in pieces that fit, so it cannot
overflow.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from fuse_daemon.core.payloads import ContextSummarized
from fuse_daemon.engine.agent.history import History, as_text, clip, estimate_tokens, message_tokens
from fuse_daemon.engine.agent.prompt import prompt
from fuse_daemon.services.models.base import (
    AssistantMessage,
    ContextOverflow,
    Message,
    Model,
    ModelError,
    OutputLimitSpent,
    Progress,
    Request,
    ToolMessage,
    UnusableReply,
    UserMessage,
)

_SMALLEST_PIECE = 256
_MAX_SUMMARY_TOKENS = 4096
_KEPT = "The conversation could not be summarized, and is kept whole"


class NoSummary(ModelError):
    pass


async def compact(
    history: History,
    model: Model,
    room: int,
    keep: int,
    headers: Mapping[str, str],
    progress: Progress,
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
    summarizer = _Summarizer(model, min(room // 8, _MAX_SUMMARY_TOKENS), headers, progress)
    summary = await _summarize(dropped, summarizer, room)
    stays = {message.content for message in tail}
    late = [text for text in history.instructions.values() if text not in stays]
    pins = [*_shared_out(late, room // 4), *_pins(history.skills, requests, room)]
    text = "\n\n".join([f"Summary of our conversation so far:\n{summary}", *pins])
    kept_turns = sum(isinstance(message, AssistantMessage) for message in tail)
    return ContextSummarized(
        turn_start=history.first_turn,
        turn_end=history.turn - kept_turns,
        tokens_before=history.estimated_tokens,
        tokens_after=estimate_tokens(text) + sum(map(message_tokens, tail)),
        tokens_spent=summarizer.tokens_spent,
        summary=text,
        kept=len(tail),
        cost_usd=summarizer.cost_usd,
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


def _shared_out(texts: list[str], tokens: int) -> list[str]:
    """Cuts only the longest, and only if the texts do not fit together."""
    kept = {}
    for index, text in enumerate(sorted(texts, key=len)):
        kept[text] = clip(text, max(tokens, 0) // (len(texts) - index))
        tokens -= estimate_tokens(kept[text])
    return [kept[text] for text in texts]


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


async def _summarize(messages: Sequence[Message], summarizer: "_Summarizer", room: int) -> str:
    piece_tokens = room * 3 // 4
    summary, done = "", 0
    while done < len(messages):
        lines = _piece(messages[done:], piece_tokens)
        so_far = [f"Summary so far: {summary}"] if summary else []
        try:
            summary = await summarizer.summary_of("\n\n".join(so_far + lines))
        except ContextOverflow:
            # The model's real window is smaller than the configured one.
            piece_tokens //= 2
            if piece_tokens < _SMALLEST_PIECE:
                raise
            continue
        done += len(lines)
    return summary


class _Summarizer(Struct):
    model: Model
    # The tokens that a summary should take.
    length: int
    headers: Mapping[str, str]
    progress: Progress
    tokens_spent: int = 0
    cost_usd: float | None = None

    async def summary_of(self, transcript: str) -> str:
        """Raises NoSummary if the model does not finish one."""
        # The limit leaves room for the model's thinking, so the prompt sets the length.
        limit = max(self.length, self.model.info.context_window // 5)
        longest, whole = self.length * 2, ""
        for words in (self.length // 2, self.length // 6):
            system = f"{prompt('summarize')} Write at most {words} words."
            request = Request(system, [UserMessage(transcript)], (), limit, self.headers)
            try:
                reply = await self.model.complete(request, self.progress)
            except OutputLimitSpent:
                continue
            except UnusableReply as error:
                raise NoSummary(f"{_KEPT}: {error}") from None
            self.tokens_spent += reply.input_tokens + reply.output_tokens
            if reply.cost_usd is not None:
                self.cost_usd = (self.cost_usd or 0) + reply.cost_usd
            if not reply.truncated and not reply.paused:
                whole = reply.message.content.strip()
                if estimate_tokens(whole) <= longest:
                    return whole
        if not whole:
            fix = "Raise `max_tokens`, or choose another model."
            raise NoSummary(f"{_KEPT}: the summary was cut short twice. {fix}")
        await self.progress.notice("The summary was too long twice, so its middle is left out.")
        return clip(whole, longest)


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
