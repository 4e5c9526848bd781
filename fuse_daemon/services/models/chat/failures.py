"""What a failed attempt means, and whether another may succeed."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum

MAX_ATTEMPTS = 5
MAX_WAIT_SECONDS = 60.0
_PASSING_STATUSES = {408, 409, 425, 429, *range(500, 600)} - {501}
_OVERFLOW = re.compile(
    r"context[ _]?(?:length|window|limit|size)|prompt (?:is )?too long|input (?:is )?too long"
    r"|maximum (?:prompt|input|sequence) length|exceeds the maximum number of tokens"
    r"|tokens exceed the configured limit|reduce the length of the messages"
    r"|exceeded model token limit|request_too_large|sequence length is greater",
    re.I,
)
_OUT_OF_CREDIT = re.compile(r"insufficient[_ ](?:quota|balance|credits)|budget_exceeded", re.I)
# litellm reports some providers' missing keys as a server's error.
_NO_KEY = re.compile(r"missing credentials|missing \w+ api key|api_key client option", re.I)
_UNKNOWN_MODEL = re.compile(r"invalid model|model_not_found|provider not provided", re.I)
_IMAGES = re.compile(r"image|vision|multi-?modal", re.I)


class Unsupported(Enum):
    """Parts of a request that some models refuse, and that it can do without."""

    STREAM_OPTIONS = "stream_options"
    # The refusal names the field's newer form.
    MAX_TOKENS = "max_completion_tokens"
    IMAGES = "image_url"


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
        wait_seconds: float | None = None,
        evidence: str = "",
        timed_out: bool = False,
    ) -> None:
        super().__init__(what)
        self.what, self.detail, self.fix, self.status = what, detail, fix, status
        # How many attempts in all a failure of this kind is worth.
        self.attempts = attempts
        self.wait_seconds = wait_seconds
        self.timed_out = timed_out or status in (408, 504)
        # The whole error body, whose codes say more than its message.
        self._evidence = evidence

    @property
    def is_overflow(self) -> bool:
        # A rate limit also speaks of tokens and limits.
        return self.status == 413 or (self.status != 429 and bool(_OVERFLOW.search(self._evidence)))

    @property
    def blames_key(self) -> bool:
        # A LiteLLM proxy without a database looks there for any key but its master key.
        no_database = "no connected db" in self._evidence.lower()
        return self.status in (401, 403) or no_database or bool(_NO_KEY.search(self._evidence))

    @property
    def blames_model(self) -> bool:
        return self.status in (404, 405) or bool(_UNKNOWN_MODEL.search(self._evidence))

    def blamed_parts(self, body: bytes) -> set[Unsupported]:
        refused = self.status in (400, 422)
        fields = (Unsupported.STREAM_OPTIONS, Unsupported.MAX_TOKENS)
        parts = {field for field in fields if refused and field.value in self._evidence}
        # Text-only models refuse images in too many wordings to list.
        suspect = (refused and not parts) or _IMAGES.search(self._evidence)
        if suspect and b'{"type":"image_url"' in body:
            parts.add(Unsupported.IMAGES)
        return parts


def refusal(status: int, body: str, headers: Mapping[str, str]) -> Failure:
    lasting = _OUT_OF_CREDIT.search(body) or _NO_KEY.search(body)
    passing = status in _PASSING_STATUSES and not lasting
    try:
        detail = _message(json.loads(body))
    except (ValueError, RecursionError):
        detail = re.sub(r"<[^<>]*>", " ", body)
    return Failure(
        f"answered {status}",
        detail,
        status=status,
        attempts=MAX_ATTEMPTS if passing else 1,
        wait_seconds=_retry_after(headers),
        evidence=body,
    )


def stream_error(error: object) -> Failure:
    """An error that came inside a reply with status 200."""
    fields = error if isinstance(error, dict) else {}
    code, headers, body = str(fields.get("code")), fields.get("headers"), json.dumps(error)
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return refusal(int(code), body, headers if isinstance(headers, dict) else {})
    attempts = 1 if _OUT_OF_CREDIT.search(body) else MAX_ATTEMPTS
    return Failure("failed", _message(error), attempts=attempts, evidence=body)


def _message(error: object) -> str:
    if isinstance(error, list) and error:
        return _message(error[0])
    if isinstance(error, dict):
        for key in ("error", "message", "detail"):
            if error.get(key):
                return _message(error[key])
    return error if isinstance(error, str) else json.dumps(error)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError, OverflowError):
            return min(MAX_WAIT_SECONDS, max(0.0, float(seconds(str(headers[name])))))
    return None
