"""The lines of `/context` and `/cost`."""

from fuse_client.daemon.wire import Json
from fuse_client.display.style import Paint, short_path
from fuse_proto.text import one_line

_SECTIONS = {
    "loaded": ("Loaded", "bold"),
    "later": ("Loads when a matching file is touched", "bold"),
    "waiting": ("Waits for /trust", "yellow bold"),
    "faulty": ("Skipped, in whole or in part", "yellow bold"),
    "unused": ("Not used", "bold"),
}


def context_lines(report: Json, facts: Json, paint: Paint) -> list[str]:
    window, counted = report["window"], facts.get("context_tokens") or 0
    used = counted or sum(report["parts"].values())
    basis = "at the last model call" if counted else "estimated"
    lines = [
        f"{paint('Context', 'bold')}  {used:,} of {window:,} tokens ({used / window:.0%}), {basis}"
    ]
    lines += [f"  {name:<24}{f'~{tokens:,}':>9}" for name, tokens in report["parts"].items()]
    if report["minimal"]:
        lines.append("  This model is small, so it gets no instructions and no lists.")
    for status, (title, style) in _SECTIONS.items():
        if items := [item for item in report["items"] if item["status"] == status]:
            lines += ["", paint(title, style)]
            lines += [_item_line(item, facts["workspace"], paint) for item in items]
    return lines


def cost_lines(facts: Json) -> list[str]:
    total, read = facts.get("total_tokens") or 0, facts.get("input_tokens") or 0
    if not total:
        return ["No tokens have been used yet."]
    cached, cost = facts.get("cached_tokens") or 0, facts.get("cost_usd")
    rows = {
        "Input": f"{read:,} tokens, {cached:,} of them from the cache",
        "Output": f"{total - read:,} tokens, with any summaries",
        "Total": f"{total:,} tokens, subagents included",
        "Cost": "unknown: give the model's alias a `price`" if cost is None else f"${cost:.4f}",
    }
    return [f"{name:<8}{text}" for name, text in rows.items()]


def _item_line(item: Json, workspace: str, paint: Paint) -> str:
    source = short_path(item["source"].removeprefix(f"{workspace}/"))
    about = " · ".join(filter(None, [item["name"], source]))
    detail = paint(one_line(item["detail"]), "dim")
    return f"  {item['kind']:<13}" + "  ".join(filter(None, [one_line(about), detail]))
