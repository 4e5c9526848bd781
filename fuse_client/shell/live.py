"""The rows around the input box, which are drawn again at every frame."""

import time

from fuse_client.daemon.wire import Json
from fuse_client.display.calls import summary
from fuse_client.display.modes import is_degraded
from fuse_client.display.style import Paint, clip, clip_start, count, short_path
from fuse_client.display.usage import usage_items
from fuse_client.shell.state import LoopView, Subagent
from fuse_client.shell.wrapping import flow
from fuse_proto.text import one_line

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_CALL_ROWS = 4
_MAX_TREE_ROWS = 10
_MAX_QUEUE_ROWS = 3
_MODE_COLOURS = {"auto": "green", "autonomous": "green", "plan": "cyan", "off": "red"}
_AGENT_MARKS = {"running": ("◦", "cyan"), "done": ("✓", "green")}


def activity_rows(state: LoopView, width: int, paint: Paint) -> list[str]:
    word = "queued" if state.working else "sending"
    queued = [
        paint(clip(f"↳ {word}: {one_line(text[:400])}", width - 1), "dim")
        for text in state.waiting_messages
    ]
    return _work_rows(state, width, paint) + _at_most(queued, _MAX_QUEUE_ROWS, paint)


def _work_rows(state: LoopView, width: int, paint: Paint) -> list[str]:
    if state.working_since is None:
        return []
    calls = [
        f"{paint('◦', 'cyan')} {clip(_call_text(call), width - 3)}"
        for (node, _), call in state.running_calls.items()
        if node == "root" and call["name"] != "spawn_agent"
    ]
    # Commands of one agent run one at a time.
    printed = [
        line for key, each in state.outputs.items() if key[0] == "root" for line in each.last_lines
    ]
    output = [paint(clip(f"  │ {line}".rstrip(), width - 1), "dim") for line in printed]
    tree = tree_rows(state.agents, width, paint, state)
    if len(tree) > _MAX_TREE_ROWS:  # make room for those at work
        running = {node: agent for node, agent in state.agents.items() if agent.status == "running"}
        tree = tree_rows(running, width, paint, state)
    rows = _at_most(calls, _MAX_CALL_ROWS, paint) + output + _at_most(tree, _MAX_TREE_ROWS, paint)
    seconds = time.monotonic() - state.working_since
    doing = "Waiting for you" if state.asks else "Working"
    if not state.asks and (wait := max(state.retry_at.values(), default=0) - time.monotonic()) > 0:
        doing = f"Trying the model again in {_span(wait + 1)}"
    elif not state.asks and state.thought:
        doing = "Thinking"
        rows.append(paint(clip_start(one_line(" ".join(state.thought.split())), width - 1), "dim"))
    if state.agents:
        done = sum(agent.status != "running" for agent in state.agents.values())
        doing += f", {done} of {count(len(state.agents), 'agent')} done"
    spinner = paint(_SPINNER[int(seconds * 8) % len(_SPINNER)], "cyan")
    return [*rows, f"{spinner} {doing} {paint(f'({_span(seconds)}, Esc to interrupt)', 'dim')}"]


def tree_rows(agents: dict[str, Subagent], width: int, paint: Paint, state: LoopView) -> list[str]:
    doing = {node: _call_text(call) for (node, _), call in state.running_calls.items()}
    for (node, _), output in state.outputs.items():
        doing[node] = " │ ".join([clip(doing.get(node, ""), 30), *output.last_lines[-1:]])
    doing |= {event["node_id"]: "waiting for you" for event in state.asks.values()}

    def branch(nodes: list[str], stem: str) -> list[str]:
        rows = []
        for node in nodes:
            agent, last = agents[node], node == nodes[-1]
            mark = paint(*_AGENT_MARKS.get(agent.status, ("✗", "red")))
            label = clip(one_line(agent.label), 28)
            now = "queued" if agent.queued else doing.get(node, "thinking")
            note = now if agent.status == "running" else agent.status
            note = f"{count(agent.calls, 'call')} · {note}" if agent.calls else note
            note = clip(one_line(note), max(width - len(stem) - len(label) - 8, 8))
            twig = paint(stem + ("└ " if last else "├ "), "dim")
            rows.append(f"{twig}{mark} {label}  {paint(note, 'dim')}")
            children = [child for child in agents if agents[child].parent_id == node]
            rows += branch(children, stem + ("  " if last else "│ "))
        return rows

    return branch([node for node in agents if agents[node].parent_id not in agents], "")


def status_rows(facts: Json, width: int, paint: Paint, *, connected: bool) -> list[str]:
    mode = facts["mode"]
    shown = paint(f"mode: {mode}", _MODE_COLOURS.get(mode, ""))
    if is_degraded(mode, facts):
        shown += paint(" (degraded)", "yellow")
    if facts.get("answers", "").startswith("approve-all"):
        shown += paint(" (approve-all)", "red")
    if facts.get("marked_by"):
        shown += paint(" (outside text: sending asks)", "yellow")
    used = (facts.get("context_tokens") or 0) / (facts.get("context_window") or 1)
    items = [
        shown,
        paint(one_line(facts["model"]), "dim"),
        _sandbox(facts, paint),
        paint(f"{max(0, 1 - used):.0%} context left", "yellow" if used > 0.8 else "dim"),
    ]
    tokens, read, cached = (
        facts.get(name) or 0 for name in ("total_tokens", "input_tokens", "cached_tokens")
    )
    items += [
        paint(item, "dim") for item in usage_items(tokens, read, cached, facts.get("cost_usd"))
    ]
    items.append(paint(clip_start(short_path(facts["workspace"]), 32), "dim"))
    if not connected:
        items.append(paint("no daemon", "red"))
    return [f"  {row}" for row in flow(items, paint(" · ", "dim"), width - 3)]


def _call_text(call: Json) -> str:
    return f"{one_line(call['name'])} {summary(call['name'], call.get('args'))[:400]}"


def _at_most(rows: list[str], limit: int, paint: Paint) -> list[str]:
    if len(rows) <= limit:
        return rows
    return [*rows[: limit - 1], paint(f"  … {len(rows) - limit + 1} more", "dim")]


def _span(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def _sandbox(facts: Json, paint: Paint) -> str:
    if not facts.get("sandbox"):
        return paint("sandbox off", "red bold")
    if facts.get("sandbox_level") == "landlock":
        return paint("sandbox landlock", "yellow")
    return paint("sandbox on", "dim")
