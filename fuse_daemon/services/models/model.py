"""One model on one route: its attempts, their retries, and the errors that the user sees."""

import random
from uuid import uuid4

import anyio
from msgspec.structs import replace

from fuse_daemon.core.secrets import Secrets
from fuse_daemon.services.models.base import (
    ContextOverflow,
    ModelError,
    ModelInfo,
    ModelTimeout,
    Progress,
    Reply,
    Request,
)
from fuse_daemon.services.models.chat.encoder import RequestEncoder
from fuse_daemon.services.models.chat.failures import Failure, Unsupported
from fuse_daemon.services.models.chat.names import CallIds, ToolNames
from fuse_daemon.services.models.exchange import Exchange
from fuse_daemon.services.models.routes.base import Route
from fuse_daemon.services.models.trace import Trace
from fuse_proto.text import one_line

_FIRST_WAIT_SECONDS = 0.5
_MAX_DETAIL = 500


class _Unwatched:
    async def text(self, delta: str) -> None: ...

    async def notice(self, text: str) -> None: ...

    async def retry(self, reason: str, wait_seconds: float, outcome: str) -> None: ...


class ChatModel:
    def __init__(
        self, info: ModelInfo, route: Route, secrets: Secrets, trace: Trace | None = None
    ) -> None:
        self.info = info
        self._route, self._secrets, self._trace = route, secrets, trace
        self._names, self._ids = ToolNames(), CallIds()
        self._encoder = RequestEncoder(info, self._names, self._ids)
        self._unsupported: set[Unsupported] = set()

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        progress = progress or _Unwatched()
        left_out = set(self._unsupported)
        attempt = 0
        while True:
            attempt += 1
            body = self._encoder.encode(request, left_out)
            try:
                reply = await self._attempt(body, request, progress)
            except Failure as failure:
                if failure.is_overflow:
                    fix = f"Lower `context_window` of the model `{self.info.alias}`."
                    raise ContextOverflow(f"{self._cause(failure)} {fix}") from None
                if blamed := failure.blamed_parts(body) - left_out:
                    left_out |= blamed
                    await progress.retry(self._cause(failure), 0, "error")
                else:
                    await self._wait_or_give_up(failure, attempt, progress)
                continue
            # Only a success without a part proves that the part was the cause.
            if Unsupported.IMAGES in left_out - self._unsupported:
                await progress.notice(f"`{self.info.alias}` refuses images, so it gets text only.")
            self._unsupported |= left_out
            return replace(reply, attempts=attempt)

    async def _attempt(self, body: bytes, request: Request, progress: Progress) -> Reply:
        exchange = Exchange(self._route, progress, keep_bytes=self._trace is not None)
        label = {"id": uuid4().hex[:12], "model": self.info.id} if self._trace else {}
        if self._trace:
            await self._trace.request(label, body)
        try:
            builder = await exchange.run(body, request.headers)
        finally:
            if self._trace:
                await self._trace.response(label, exchange.status, bytes(exchange.received))
        return builder.finish(self.info.id, self._names, self._ids, len(body))

    async def _wait_or_give_up(self, failure: Failure, attempt: int, progress: Progress) -> None:
        if attempt >= failure.attempts:
            tries = f" Gave up after {attempt} attempts." if attempt > 1 else ""
            kind = ModelTimeout if failure.timed_out else ModelError
            raise kind(f"{self._cause(failure)}{tries} {self._fix(failure)}") from None
        wait = failure.wait_seconds
        if wait is None:
            # The jitter keeps subagents that failed together from returning together.
            wait = _FIRST_WAIT_SECONDS * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
        outcome = "timeout" if failure.timed_out else "error"
        await progress.retry(self._cause(failure), round(wait, 2), outcome)
        await anyio.sleep(wait)

    def _cause(self, failure: Failure) -> str:
        # Redacted before it is cut, as half a key would no longer be recognised.
        detail = " ".join(self._secrets.redact(failure.detail).split())
        detail = detail if len(detail) <= _MAX_DETAIL else detail[:_MAX_DETAIL] + "…"
        cause = f"{self._route.subject} {failure.what}{': ' if detail else ''}{detail.rstrip('.')}."
        return one_line(self._secrets.redact(cause))

    def _fix(self, failure: Failure) -> str:
        if failure.fix:
            return failure.fix
        if failure.blames_key:
            return self._route.key_fix
        if failure.status in (402, 429):
            return "Check the account's limits and credit, or choose another model."
        if failure.blames_model:
            return self._route.model_fix
        if "max_tokens" in failure.detail:
            return f"Set a lower `max_tokens` for the model `{self.info.alias}`."
        return "Try again or choose another model; `--trace FILE` records the whole exchange."
