"""What a failed attempt means, and whether another may succeed."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress

MAX_ATTEMPTS = 5
_PASSING_STATUSES = {408, 409, 425, 429, *range(500, 600)} - {501}
# These patterns are compiled at their first use, which spares the daemon's start.
_OVERFLOW = (
    r"(?i)context[ _]?(?:length|window|limit|size)|prompt (?:is )?too long|input (?:is )?too long"
    r"|maximum (?:prompt|input|sequence) length|exceeds the maximum number of tokens"
    r"|tokens exceed the configured limit|reduce the length of the messages"
    r"|exceeded model token limit|request_too_large|sequence length is greater"
)
# No wait of minutes mends these. Gemini's daily quota has a `quotaId` with `PerDay` in it.
_QUOTA_SPENT = (
    r"(?i)insufficient[_ ](?:quota|balance|credits)|budget_exceeded|budget has been exceeded"
    r"|spend_limit_reached|credit_balance_exhausted|credit balance is too low|billing_error"
    r"|billing_(?:hard_limit|not_active)|exceeded_current_quota|quotaId\W+\w*PerDay"
    r"|free-models-per-day|used all available credits"
)
# litellm reports some missing keys as a server's error. Gemini and xAI answer a wrong one with 400.
_BAD_KEY = (
    r"(?i)missing credentials|missing \w+ api key|api_key client option"
    r"|api[ _]key[ _](?:not valid|invalid)|incorrect api key"
)
_UNKNOWN_MODEL = r"(?i)invalid model|model_not_found|provider not provided"
# Only an error's code counts: its message may quote a tool named `get_policy`.
_FILTERED = (
    r'"code": ?"(?:content_filter|content_policy_violation|invalid_prompt|\w+_policy)"'
    r"|ContentPolicyViolation|Content Exists Risk"
)
# Groq answers 400 when its model writes a call that does not parse. The next sample may.
_BAD_SAMPLE = r"tool_use_failed|output_parse_failed"
# The status that an error inside a stream stands for, by its type or code.
_STREAM_STATUSES = {
    "overloaded_error": 529,
    "server_is_overloaded": 503,
    "api_error": 500,
    "server_error": 500,
    "timeout_error": 504,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "slow_down": 429,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "invalid_request_error": 400,
    "invalid_prompt": 400,
}
_NAMED_DELAY = (
    r"(?i)(?:retryDelay\W+|(?:try again|retry) (?:in|after) )((?:[0-9.]+ ?(?:ms|[hms])[a-z]* ?)+)"
)
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Failure(Exception):
    """One attempt failed. `detail` is the other side's text: it may hold anything, even a key."""

    def __init__(
        self,
        what: str,
        detail: str = "",
        *,
        fix: str = "",
        status: int = 0,
        attempts: int = MAX_ATTEMPTS,
        outage: bool = False,
        wait_seconds: float | None = None,
        evidence: str = "",
        timed_out: bool = False,
        cut: bool = False,
    ) -> None:
        super().__init__(what)
        self.what, self.detail, self.fix, self.status = what, detail, fix, status
        # How many attempts a failure of this kind is worth. An outage is also waited out.
        self.attempts, self.outage = attempts, outage
        # The delay that the server named.
        self.wait_seconds = wait_seconds
        self.timed_out = timed_out or status in (408, 504)
        # The stream ended before the reply did.
        self.cut = cut
        # The whole error body, whose codes say more than its message.
        self.evidence = evidence

    @property
    def is_overflow(self) -> bool:
        # A rate limit also speaks of tokens and limits.
        return self.status == 413 or (
            self.status != 429 and bool(re.search(_OVERFLOW, self.evidence))
        )

    @property
    def blames_key(self) -> bool:
        # A LiteLLM proxy without a database looks there for any key but its master key.
        no_database = "no connected db" in self.evidence.lower()
        return self.status in (401, 403) or no_database or bool(re.search(_BAD_KEY, self.evidence))

    @property
    def blames_model(self) -> bool:
        return self.status in (404, 405) or bool(re.search(_UNKNOWN_MODEL, self.evidence))

    @property
    def blames_quota(self) -> bool:
        return self.status == 402 or bool(re.search(_QUOTA_SPENT, self.evidence))


class BadReply(Failure):
    """The server answered, but with nothing that may be used. None of the reply's calls runs."""


class ModelRefusal(BadReply):
    """The model or its provider's filter refused the request."""


class ThinkingOnly(BadReply):
    """The output limit was reached before any text or call."""


def http_error(status: int, body: str, headers: Mapping[str, str]) -> Failure:
    try:
        detail = _message(json.loads(body))
    except (ValueError, RecursionError):
        detail = re.sub(r"<[^<>]*>", " ", body)
    if status == 400 and re.search(_FILTERED, body):
        return refused(detail)
    failure = Failure(f"answered {status}", detail, status=status, attempts=1, evidence=body)
    if status in _PASSING_STATUSES and not (failure.blames_quota or failure.blames_key):
        failure.attempts, failure.outage = MAX_ATTEMPTS, True
        failure.wait_seconds = _header_delay(headers)
        if failure.wait_seconds is None:
            failure.wait_seconds = _body_delay(body)
    elif re.search(_BAD_SAMPLE, body):
        # The body quotes the model's output, which says nothing about the request.
        return Failure(failure.what, detail, attempts=3)
    return failure


def stream_error(error: object) -> Failure:
    """An error that came inside a reply with status 200."""
    fields = error if isinstance(error, dict) else {}
    code, headers, body = str(fields.get("code")), fields.get("headers"), json.dumps(error)
    status = _STREAM_STATUSES.get(code) or _STREAM_STATUSES.get(str(fields.get("type")))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        status = int(code)
    if status:
        return http_error(status, body, headers if isinstance(headers, dict) else {})
    if re.search(_FILTERED, body):
        return refused(_message(error))
    attempts = 1 if re.search(_QUOTA_SPENT, body) else MAX_ATTEMPTS
    return Failure("failed", _message(error), attempts=attempts, evidence=body)


def refused(detail: str) -> BadReply:
    fix = "Reword the request, or choose another model."
    return ModelRefusal("refused to answer", detail, fix=fix, attempts=1)


def _message(error: object) -> str:
    if isinstance(error, list) and error:
        return _message(error[0])
    if isinstance(error, dict):
        # OpenRouter's own message is only "Provider returned error".
        if isinstance(error.get("metadata"), dict) and error["metadata"].get("raw"):
            return f"{error.get('message')}: {_message(error['metadata']['raw'])}"
        for key in ("error", "message", "detail"):
            if error.get(key):
                return _message(error[key])
    return error if isinstance(error, str) else json.dumps(error)


def _header_delay(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", _seconds_until),
    ):
        with suppress(KeyError, ValueError, OverflowError):
            return max(0.0, float(seconds(str(headers[name]))))
    return None


def _body_delay(body: str) -> float | None:
    """Such as Gemini's `"retryDelay": "45.8s"`, or "try again in 2m3s"."""
    delays = []
    for text in re.findall(_NAMED_DELAY, body):
        parts = re.findall(r"([0-9]+(?:\.[0-9]+)?) ?(ms|[hms])", text.lower())
        delays.append(sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts))
    return max(delays, default=None)


def _seconds_until(date: str) -> float:
    from email.utils import parsedate_to_datetime

    return parsedate_to_datetime(date).timestamp() - time.time()
