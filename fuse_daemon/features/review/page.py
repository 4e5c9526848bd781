"""Renders a review as one HTML page that loads nothing and runs nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from msgspec import Struct

from fuse_daemon.core.events import Event
from fuse_daemon.core.payloads import (
    LoopFinished,
    LoopParked,
    ModelCallEnd,
    Notice,
    PermissionDecision,
    RequestFailed,
    ToolCalled,
    ToolReturned,
    UserInput,
)
from fuse_daemon.core.rewind_payloads import ConversationRewound
from fuse_daemon.features.review.build import Evidence
from fuse_daemon.features.review.report import ConversationReview
from fuse_daemon.services.audit.base import call_text
from fuse_proto.text import duration, printable

_OUTPUT_CHARACTERS = 2000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_LINE_STYLES = {"+": "add", "-": "del"}


class _Moment(Struct):
    seconds: float
    # `user`, `agent`, `call`, `failed` or `note`.
    style: str
    label: str
    text: str
    output: str = ""


def render_page(review: ConversationReview, evidence: Evidence, clean: Callable[[str], str]) -> str:
    """`clean` removes secrets. Every value on the page passes it, and is escaped."""
    templates = Environment(
        autoescape=True,
        finalize=lambda value: printable(clean(str(value))),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["duration"] = duration
    page = templates.from_string(files(__package__).joinpath("page.html").read_text())
    # Whole, since a private key spans lines.
    diffs = {f.path: list(_diff_rows(clean(f.patch))) for f in evidence.changes.files}
    attention: dict[str, list[str]] = {}
    for item in review.attention:
        attention.setdefault(item.reason, []).append(item.subject)
    timeline = _timeline(evidence.events, clean)
    return page.render(review=review, attention=attention, diffs=diffs, timeline=timeline)


def _diff_rows(patch: str) -> Iterator[tuple[str, int | str, int | str, str]]:
    """Yields each line's style, its old and new numbers, and its text."""
    old = new = 0
    start = patch.find("\n@@")
    for line in patch[start + 1 :].removesuffix("\n").split("\n") if start >= 0 else ():
        sign, line = line[:1], line.removesuffix("\r")
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            yield "hunk", "", "", line
        elif sign in "+- ":
            yield (
                _LINE_STYLES.get(sign, ""),
                old * (sign != "+") or "",
                new * (sign != "-") or "",
                line,
            )
            old, new = old + (sign != "+"), new + (sign != "-")


def _timeline(events: Sequence[Event], clean: Callable[[str], str]) -> list[_Moment]:
    moments: list[_Moment] = []
    calls: dict[tuple[str, str], _Moment] = {}
    for event in events:
        at = event.ts - events[0].ts
        match data := event.data:
            case UserInput() if not event.depth:
                moments.append(_Moment(at, "user", data.by or "You", data.typed or data.content))
            case ModelCallEnd() if data.content.strip() and not event.depth:
                moments.append(_Moment(at, "agent", "Model", data.content.strip()))
            case ToolCalled():
                label = f"{event.node_id} {data.name}" if event.depth else data.name
                moments.append(_Moment(at, "call", label, call_text(data.name, data.args)))
                calls[event.node_id, data.id] = moments[-1]
            case ToolReturned() if call := calls.pop((event.node_id, data.id), None):
                call.style = "failed" if data.is_error else "call"
                # What was only read may be an ignored file, which must not reach a pull request.
                if data.is_error or data.exit_code is not None:
                    call.output = clean(data.result)[-_OUTPUT_CHARACTERS:]
            case PermissionDecision() if data.verdict == "deny" or data.decided_by == "human":
                moments.append(_Moment(at, "note", "Gate", data.reason))
            case Notice():
                moments.append(_Moment(at, "note", "fuse", data.text))
            case ConversationRewound():
                moments.append(_Moment(at, "note", "Rewind", "The conversation was rewound."))
            case RequestFailed():
                moments.append(_Moment(at, "failed", "Error", data.err))
            case LoopFinished(status="cancelled") | LoopParked(status="cancelled"):
                moments.append(_Moment(at, "note", "You", "Cancelled."))
    return moments
