"""The approvals and questions that wait for a person."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import anyio
from msgspec import Struct, field

from fuse_daemon.core.errors import BadRequest, NotFound


class Answer(Struct, frozen=True):
    # One of the ask's options.
    choice: str
    advice: str = ""
    # For a question: the chosen labels, or free text.
    choices: tuple[str, ...] = ()


class Ask(Struct):
    id: str
    options: Sequence[str]
    answer: Answer | None = None
    _news: anyio.Event = field(default_factory=anyio.Event)

    def wake(self) -> None:
        self._news.set()

    async def next_answer(self) -> Answer | None:
        """Waits for the answer. Returns None early if another grant may have settled this ask."""
        if self.answer is None:
            await self._news.wait()
            self._news = anyio.Event()
        return self.answer


def new_ask_id() -> str:
    return f"ask-{os.urandom(6).hex()}"


class Asks:
    def __init__(self) -> None:
        self.waiting: dict[str, Ask] = {}

    @contextmanager
    def open(self, ask_id: str, options: Sequence[str]) -> Iterator[Ask]:
        """Open it before anyone can see its event, or a quick answer would find nothing."""
        ask = self.waiting[ask_id] = Ask(ask_id, options)
        try:
            yield ask
        finally:
            del self.waiting[ask_id]

    def answer(self, ask_id: str, answer: Answer) -> None:
        ask = self.waiting.get(ask_id)
        if ask is None or ask.answer:
            raise NotFound(f"Nothing waits under {ask_id!r}: it was answered or withdrawn.")
        if ask.options and answer.choice not in ask.options:
            raise BadRequest(f"The answer must be one of: {', '.join(ask.options)}.")
        ask.answer = answer
        ask.wake()

    def announce_grant(self) -> None:
        for ask in self.waiting.values():
            ask.wake()
