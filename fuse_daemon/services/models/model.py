"""One model on one route: its attempts, their retries, and the errors that the user sees."""

from itertools import count
from uuid import uuid4

import anyio
from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.secrets import Secrets
from fuse_daemon.services.models.base import (
    ContextOverflow,
    ModelError,
    ModelInfo,
    ModelTimeout,
    OutputLimitSpent,
    Progress,
    RefusedReply,
    Reply,
    Request,
    UnusableReply,
)
from fuse_daemon.services.models.budget import CostBudget
from fuse_daemon.services.models.codecs import ModelCodec
from fuse_daemon.services.models.exchange import Exchange
from fuse_daemon.services.models.facts import Usage
from fuse_daemon.services.models.omissions import Omissions
from fuse_daemon.services.models.repairs import (
    SMALLEST_OUTPUT_LIMIT,
    RepairSearch,
    images_in,
    is_over_allowance,
)
from fuse_daemon.services.models.retries import RetrySchedule
from fuse_daemon.services.models.routes.base import ModelRoute
from fuse_daemon.services.models.trace import Trace
from fuse_daemon.services.models.wire.decoder import BYTES_PER_TOKEN
from fuse_daemon.services.models.wire.encoder import EncodedRequest, ModelProfile
from fuse_daemon.services.models.wire.failures import BadReply, Failure, ModelRefusal, ThinkingOnly
from fuse_daemon.services.models.wire.names import WireNames
from fuse_proto.text import one_line

_MAX_DETAIL = 500
_ERRORS: dict[type[Failure], type[ModelError]] = {
    BadReply: UnusableReply,
    ModelRefusal: RefusedReply,
    ThinkingOnly: OutputLimitSpent,
}


class _Unwatched:
    async def text(self, delta: str) -> None: ...

    async def thinking(self, delta: str) -> None: ...

    async def notice(self, text: str) -> None: ...

    async def retry(self, reason: str, wait_seconds: float, outcome: str) -> None: ...


class CallSettings(Struct, frozen=True):
    """What a loop brings to each of its models."""

    secrets: Secrets
    budget: CostBudget
    retry_seconds: float
    trace: Trace | None = None


class RoutedModel:
    def __init__(
        self,
        info: ModelInfo,
        profile: ModelProfile,
        codec: ModelCodec,
        route: ModelRoute,
        settings: CallSettings,
    ) -> None:
        self.info = info
        self._facts, self._codec, self._route, self._settings = (
            profile.facts,
            codec,
            route,
            settings,
        )
        self._names = WireNames()
        self._encoder = codec.encoder(profile, self._names)
        self._omissions = Omissions()
        self._accepted_images: set[int] = set()
        self._notices_given: set[str] = set()

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        progress = progress or _Unwatched()
        schedule = RetrySchedule(self._settings.retry_seconds if request.patient else 0)
        fields = self._encoder.optional_fields
        search = RepairSearch(request, self._omissions, self._accepted_images, fields)
        # A discarded reply is paid for too.
        costs: list[float] = []
        for attempt in count(1):
            self._settings.budget.check()
            sent = self._encode(search.request, search.omissions)
            for text in sent.tools.notices:
                if text not in self._notices_given:
                    self._notices_given.add(text)
                    await progress.notice(text)
            try:
                reply = await self._attempt(sent, request, progress, costs)
                break
            except Failure as failure:
                if search.repair(failure, sent):
                    await progress.retry(self._cause(failure), 0, "error")
                else:
                    await self._wait_or_give_up(failure, attempt, schedule, progress)
        known, self._omissions = self._omissions, self._omissions | search.omissions
        for text in self._omissions.notices(known, self.info.alias):
            await progress.notice(text)
        if not self._omissions.all_images:
            self._accepted_images |= set(map(hash, images_in(request))) - self._omissions.images
        message = self._encoder.bind(reply.message, sent)
        cost = round(sum(costs), 10) or None
        return replace(reply, message=message, cost_usd=cost, attempts=attempt)

    def _encode(self, request: Request, omissions: Omissions) -> EncodedRequest:
        request = omissions.apply(request)
        sent = self._encoder.encode(request, omissions.fields, omissions.max_tools)
        if omissions.allowance:
            room = omissions.allowance - len(sent.body) // BYTES_PER_TOKEN
            limit = min(sent.max_tokens, max(room * 9 // 10, SMALLEST_OUTPUT_LIMIT))
            request = replace(request, max_tokens=limit)
            sent = self._encoder.encode(request, omissions.fields, omissions.max_tools)
        return sent

    async def _attempt(
        self, sent: EncodedRequest, request: Request, progress: Progress, costs: list[float]
    ) -> Reply:
        trace, decoder = self._settings.trace, self._codec.decoder(self._names)
        exchange = Exchange(self._route, decoder, progress, keep_bytes=trace is not None)
        label = {"id": uuid4().hex[:12], "model": self.info.id} if trace else {}
        if trace:
            await trace.request(label, sent.body)
        reply = None
        try:
            await exchange.run(sent.body, request.headers)
            return (reply := decoder.finish(self.info.id, len(sent.body)))
        except Failure as failure:
            # Half a reply is paid for each time, so it gets only its few attempts.
            failure.outage |= failure.cut and not decoder.has_output
            raise
        finally:
            usage = decoder.usage()
            if reply:
                usage = replace(usage, input=reply.input_tokens, output=reply.output_tokens)
            cost = self._facts.cost(usage) if usage != Usage() else None
            if reply or cost is not None:
                self._settings.budget.add(cost, self.info.alias)
                costs += [] if cost is None else [cost]
            if trace:
                await trace.response(label, exchange.status, bytes(exchange.received))

    async def _wait_or_give_up(
        self, failure: Failure, attempt: int, schedule: RetrySchedule, progress: Progress
    ) -> None:
        cause = self._cause(failure)
        if is_over_allowance(failure):
            fix = "The prompt alone is over the account's rate limit: raise that, or start anew."
            raise ContextOverflow(f"{cause} {fix}") from None
        if failure.is_overflow:
            fix = f"Lower `context_window` of the model `{self.info.alias}`."
            raise ContextOverflow(f"{cause} {fix}") from None
        wait = schedule.next_wait(failure)
        if wait is None:
            if schedule.is_too_long(failure):
                cause += f" It asks for a wait of {(failure.wait_seconds or 0) / 60:.0f} minutes."
            tries = f" Gave up after {attempt} attempts." if attempt > 1 else ""
            kind = ModelTimeout if failure.timed_out else _ERRORS.get(type(failure), ModelError)
            raise kind(f"{cause}{tries} {self._fix(failure)}") from None
        await progress.retry(cause, round(wait, 2), "timeout" if failure.timed_out else "error")
        await anyio.sleep(wait)

    def _cause(self, failure: Failure) -> str:
        redact = self._settings.secrets.redact
        # Redacted before it is cut, as half a key would no longer be recognised.
        detail = " ".join(redact(failure.detail).split())
        detail = detail if len(detail) <= _MAX_DETAIL else detail[:_MAX_DETAIL] + "…"
        cause = f"{self._route.subject} {failure.what}{': ' if detail else ''}{detail.rstrip('.')}."
        return one_line(redact(cause))

    def _fix(self, failure: Failure) -> str:
        if failure.fix:
            return failure.fix
        if failure.blames_quota or failure.status == 429:
            return "Check the account's limits and credit, or choose another model."
        if failure.blames_key:
            return self._route.key_fix
        if failure.blames_model:
            return self._route.model_fix
        if "max_tokens" in failure.detail:
            return f"Set a lower `max_tokens` for the model `{self.info.alias}`."
        return "Try again or choose another model; `--trace FILE` records the whole exchange."
