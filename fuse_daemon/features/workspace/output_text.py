"""Turns a command's bytes into plain, redacted text as they come."""

import codecs
import re

from fuse_daemon.core.secrets import REDACTED, Secrets
from fuse_sandbox.running import NewOutput, Ran

# Colours, cursor moves and titles. Each is bounded, so that a stray ESC cannot swallow the output.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]{,64}[ -/]?[@-~]|\][^\x07\x1b\n]{,512}(?:\x07|\x1b\\)|[ -/]?[0-Z\\^-~])"
    r"|[\0\x07]"
)
_UNFINISHED = re.compile(
    r"\r{,8}(?:\x1b(?:\[[0-?]{,64}[ -/]?|\][^\x07\x1b\n]{,512}\x1b?|[ -/]?))?\Z"
)
_LONGEST_UNFINISHED = 530
_LINE_END = re.compile(r"\r{1,8}\n")
# A shorter stretch of a secret is likelier to be chance.
_MIN_FRAGMENT = 4


class OutputText:
    """Holds back an end that the next bytes may turn into a secret or an escape sequence.

    Escape sequences and a terminal's CRLF go first, as either could hide a secret from redaction.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._raw = self._held = ""

    def add(self, output: NewOutput) -> str:
        if not output.omitted:
            return self._release(self._plain(output.head + output.tail))
        before = self._plain(output.head)
        self._decoder.reset()
        self._raw = self._held = ""
        after = self._plain(output.tail)
        before, after = _redact_around_cut(self._secrets, before, after)
        return f"{before}\n[{output.omitted} bytes left out.]\n{self._release(after)}"

    def finish(self) -> str:
        rest, self._raw, self._held = self._held + self._decoder.decode(b"", True), "", ""
        return _redact_around_cut(self._secrets, rest, "")[0]

    def _plain(self, data: bytes) -> str:
        raw = self._raw + self._decoder.decode(data)
        unfinished = _UNFINISHED.search(raw, max(0, len(raw) - _LONGEST_UNFINISHED))
        assert unfinished
        self._raw = unfinished[0]
        return self._held + _LINE_END.sub("\n", _ESCAPE.sub("", raw[: unfinished.start()]))

    def _release(self, text: str) -> str:
        # Not redacted before it is held: one secret may be the start of a longer one.
        ready = self._secrets.safe_length(text)
        while ready != (earlier := self._start_of_secret_across(text, ready)):
            ready = earlier
        self._held = text[ready:]
        return self._secrets.redact(text[:ready])

    def _start_of_secret_across(self, text: str, cut: int) -> int:
        starts = (
            text.find(value, max(0, cut - len(value) + 1), cut + len(value) - 1)
            for value in self._secrets.values()
        )
        return min((start for start in starts if start >= 0), default=cut)


def redacted_output(ran: Ran, secrets: Secrets) -> str:
    """A result's text, without the part of a secret that a cut has left."""
    if not ran.cut:
        return ran.output
    start, end = ran.cut
    before, after = _redact_around_cut(secrets, ran.output[:start], ran.output[end:])
    return before + ran.output[start:end] + after


def _redact_around_cut(secrets: Secrets, before: str, after: str) -> tuple[str, str]:
    before = secrets.redact(before)
    if len(before) - (safe := secrets.safe_length(before)) >= _MIN_FRAGMENT:
        before = before[:safe] + REDACTED
    ends = (
        len(value) - start
        for value in secrets.values()
        for start in range(1, len(value) - _MIN_FRAGMENT + 1)
        if value[start] == after[:1] and after.startswith(value[start:])
    )
    fragment = max(ends, default=0)
    return before, REDACTED + after[fragment:] if fragment else after
