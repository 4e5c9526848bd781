"""Renders a review as one HTML page that loads nothing and runs nothing."""

from collections.abc import Sequence
from importlib.resources import files
from itertools import dropwhile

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
from fuse_daemon.features.review.masking import Masker
from fuse_daemon.features.review.report import ConversationReview
from fuse_daemon.services.audit.base import call_text
from fuse_proto.diff import DiffLine, read_diff
from fuse_proto.text import dollars, duration, printable

_OUTPUT_CHARACTERS = 2000


class _Moment(Struct):
    seconds: float
    # `user`, `agent`, `call`, `failed` or `note`.
    style: str
    label: str
    text: str
    output: str = ""


def render_page(review: ConversationReview, evidence: Evidence, masker: Masker) -> str:
    """`review` is masked already. The template gets only masked text, so it may cut any."""
    templates = Environment(
        autoescape=True,
        finalize=lambda value: printable(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"dollars": dollars, "duration": duration}
    page = templates.from_string(files(__package__).joinpath("page.html").read_text())
    diffs = [_diff_rows(masker.whole(file.patch)) for file in evidence.changes.files]
    # Paired by position, since masking can change a path.
    changed = sorted(zip(review.files, diffs, strict=True), key=lambda pair: pair[0].ignored)
    attention: dict[str, list[str]] = {}
    for item in review.attention:
        attention.setdefault(item.reason, []).append(item.subject)
    timeline = [_masked(moment, masker) for moment in _timeline(evidence.events)]
    return page.render(review=review, attention=attention, changed=changed, timeline=timeline)


def _diff_rows(patch: str) -> list[DiffLine]:
    lines = read_diff(patch.replace("\r\n", "\n"))
    return list(dropwhile(lambda line: line.kind == "other", lines))


def _masked(moment: _Moment, masker: Masker) -> _Moment:
    label, output = masker.whole(moment.label), masker.quoting(moment.output)
    text = masker.quoting(moment.text) if moment.style == "note" else masker.whole(moment.text)
    return _Moment(moment.seconds, moment.style, label, text, output[-_OUTPUT_CHARACTERS:])


def _timeline(events: Sequence[Event]) -> list[_Moment]:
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
                    call.output = data.result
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
