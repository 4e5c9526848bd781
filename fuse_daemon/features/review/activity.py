"""Reads a conversation's checks, hosts, permissions and usage from its events."""

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from fuse_daemon.core.events import ENDS, Event, rfc3339
from fuse_daemon.core.payloads import (
    ApprovalRequest,
    ContextSummarized,
    JobEnded,
    ModelCallEnd,
    PermissionDecision,
    ToolCalled,
    ToolReturned,
    UserInput,
)
from fuse_daemon.engine.conversation_changes import ChangeStep
from fuse_daemon.features.review.checks import checks_in
from fuse_daemon.features.review.report import CheckRun, HostUse, Permission, Spending
from fuse_policy.types import NETWORK
from fuse_proto.tools import traits_of

_NAMED_PATHS = 20


def allowed_calls(events: Sequence[Event]) -> Iterator[tuple[ToolCalled, Event | None]]:
    """Yields each call that the gate allowed, with its result if it has one yet."""
    calls: dict[tuple[str, str], ToolCalled] = {}
    running: dict[tuple[str, str], ToolCalled] = {}
    for event in events:
        match data := event.data:
            case ToolCalled():
                calls[event.node_id, data.id] = data
            case PermissionDecision(verdict="allow"):
                key = event.node_id, data.tool_call_id
                if key in calls and calls[key].name == data.tool:
                    running[key] = calls.pop(key)
            case ToolReturned() if call := running.pop((event.node_id, data.id), None):
                yield call, event
    yield from ((call, None) for call in running.values())


def check_runs(events: Sequence[Event], steps: Sequence[ChangeStep]) -> list[CheckRun]:
    runs = [
        (e.ts, e.data.command, e.data.exit_code) for e in events if isinstance(e.data, JobEnded)
    ]
    ended_jobs = {line for _, line, _ in runs}
    for call, end in allowed_calls(events):
        line = call.args.get("command")
        if isinstance(line, str) and traits_of(call.name).runs:
            result = end.data if end and isinstance(end.data, ToolReturned) else None
            in_background = call.args.get("background") or call.args.get("tty")
            if not (in_background and line in ended_jobs):
                code = result.exit_code if result and result.outcome != "timeout" else None
                runs.append(((end or events[-1]).ts, line, code))
    last: dict[str, tuple[float, int | None, str, int]] = {}
    for ts, line, code in sorted(runs, key=lambda run: run[0]):
        for command, outcome in checks_in(line, code):
            last[command] = ts, code, outcome, last.pop(command, (0,))[-1] + 1
    return [
        CheckRun(command, code, outcome, count, rfc3339(ts), _changed_after(steps, ts))
        for command, (ts, code, outcome, count) in last.items()
    ]


def _changed_after(steps: Sequence[ChangeStep], ts: float) -> list[str]:
    paths: dict[str, None] = {}
    for step in reversed(steps):
        if step.time <= ts or len(paths) >= _NAMED_PATHS:
            break
        paths |= dict.fromkeys(step.paths)
    return sorted(paths)[:_NAMED_PATHS]


def hosts_reached(events: Sequence[Event], outcomes: Mapping[int, str]) -> list[HostUse]:
    """`outcomes` are the audit log's, which knows of a connection that was allowed and not made."""
    hosts: dict[str, HostUse] = {}
    for data in (event.data for event in events):
        if not isinstance(data, PermissionDecision) or data.verdict != "allow":
            continue
        if data.tool == NETWORK and outcomes.get(data.audit_seq or 0) not in ("blocked", "error"):
            host, request = data.command.removesuffix(":443").removesuffix(":80"), ""
        elif data.tool == "web_fetch":
            host, request = _host_of(data.command), ""
        elif data.tool == "http":
            host, request = data.command.partition(" ")[2].partition("/")[0], data.command
        else:
            continue
        use = hosts.setdefault(host, HostUse(host))
        use.count += 1
        use.requests += [request] * bool(request)
    return list(hosts.values())


def _host_of(url: str) -> str:
    try:
        return urlsplit(url if "://" in url else f"//{url}").netloc.rpartition("@")[2]
    except ValueError:
        return url


def permissions(events: Sequence[Event]) -> list[Permission]:
    found: list[Permission] = []
    # Each ask that has no answer yet, by its agent and subject.
    asks: dict[tuple[str, str, str], PermissionDecision] = {}
    for event in events:
        if not isinstance(data := event.data, PermissionDecision):
            continue
        key = event.node_id, data.tool_call_id, data.command
        if data.verdict == "ask":
            asks[key] = data
        elif (ask := asks.pop(key, None)) or data.verdict == "deny":
            lasts = data.granted or data.tool == "request_access"
            result = "denied" if data.verdict == "deny" else "granted" if lasts else "allowed"
            reason = f"{ask.reason} ({data.reason})" if ask else data.reason
            found.append(
                Permission(result, data.tool, data.command, reason, bool(ask), data.decided_by)
            )
    waiting = (ask for ask in asks.values() if isinstance(ask, ApprovalRequest))
    return found + [Permission("waiting", a.tool, a.command, a.reason, True, "") for a in waiting]


def usage(events: Sequence[Event], running_until: float | None) -> Spending:
    replies = [event.data for event in events if isinstance(event.data, ModelCallEnd)]
    totals = [e.data for e in events if isinstance(e.data, ModelCallEnd | ContextSummarized)]
    seconds, started = 0.0, None
    for event in events:
        if started is None and isinstance(event.data, UserInput):
            started = event.ts
        elif started is not None and event.kind in ENDS:
            seconds, started = seconds + event.ts - started, None
    if started is not None:
        seconds += (running_until or events[-1].ts) - started
    return Spending(
        tokens=(totals[-1].total_tokens or 0) if totals else 0,
        cost_usd=totals[-1].total_cost_usd if totals else None,
        seconds=round(seconds, 1),
        model_calls=len(replies),
        tool_calls=sum(isinstance(event.data, ToolCalled) for event in events),
        models=list(dict.fromkeys(reply.model for reply in replies)),
    )
