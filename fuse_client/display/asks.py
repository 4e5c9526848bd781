"""Formats approval prompts. It shortens nothing: a long diff or request body arrives cut."""

import json

from fuse_client.daemon.wire import Json
from fuse_client.display import fetches
from fuse_client.display.calls import diff_lines, text_lines
from fuse_client.display.style import Paint
from fuse_proto.text import one_line, printable

_KEYS = {
    "once": ("y", "yes, once"),
    "session": ("s", "for this session"),
    "always": ("a", "always"),
    "no": ("n", "no"),
    fetches.EVERY_HOST: ("e", "every host here, for this session"),
}
_COVERED_BY_DIFF = ("content", "old_string", "new_string", "patch")


def answer_keys(ask: Json) -> dict[str, str]:
    """Maps each key to its answer, for the answers that the daemon offers."""
    offered = ask.get("options") or ("once", "no")
    return {key: answer for answer, (key, _) in _KEYS.items() if answer in offered}


def answer_labels(ask: Json) -> dict[str, str]:
    labels = {answer: _KEYS[answer][1] for answer in answer_keys(ask).values()}
    if ask.get("tool") == "request_access":
        # Access cannot be taken back from a running job, so every yes lasts.
        labels.pop("session", "")
        labels["once"] = "yes, for this conversation"
    return labels


def key_hints(ask: Json, paint: Paint) -> list[str]:
    labels = answer_labels(ask).items()
    return [f"{paint(f'[{_KEYS[answer][0]}]', 'bold')} {label}" for answer, label in labels]


def title(ask: Json) -> str:
    what = (ask.get("header") or "Question") if "question" in ask else f"Allow {ask['tool']}?"
    return one_line(f"{what} (agent: {ask['label']})" if ask.get("label") else what)


def approval_lines(ask: Json, paint: Paint) -> list[str]:
    args = dict(ask["args"]) if isinstance(ask.get("args"), dict) else {}
    lines = []
    if ask["tool"] == "http":
        # For a request, `diff` holds the start of its body.
        body = text_lines(ask["diff"]) if ask.get("diff") else []
        request = paint(one_line(ask["command"]), "bold")
        return [request, *(paint("│ ", "dim") + line for line in body), *_reasons(ask, paint)]
    if ask["tool"] == "bash" and (command := str(args.pop("command", ask.get("command") or ""))):
        marked = _marked(command, ask.get("segments") or [], paint).split("\n")
        lines += [paint("> " if row else "$ ", "dim") + line for row, line in enumerate(marked)]
    elif not args and ask.get("command"):
        lines += text_lines(ask["command"])
    if args.pop("unsandboxed", False):
        lines.append(paint("This runs OUTSIDE the sandbox, with all your access.", "red bold"))
    for name, value in args.items():
        if not (ask.get("diff") and name in _COVERED_BY_DIFF):
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            first, *rest = text_lines(shown)
            lines += [paint(f"{one_line(name)}: ", "dim") + first, *(f"  {row}" for row in rest)]
    if ask.get("diff"):
        lines += diff_lines(ask["diff"], paint)
    return lines + _reasons(ask, paint) + fetches.lines(ask, paint)


def option_text(option: Json, paint: Paint) -> str:
    description = one_line(option.get("description") or "")
    return one_line(option["label"]) + (paint(f"  {description}", "dim") if description else "")


def _objections(segments: list[Json]) -> list[Json]:
    return [segment for segment in segments if segment.get("verdict") != "allow"]


def _marked(command: str, segments: list[Json], paint: Paint) -> str:
    parts, done = [], 0
    for start, end in sorted(s["span"] for s in _objections(segments) if s.get("span")):
        if start >= done and end > start:
            marked = paint(printable(command[start:end]), "yellow bold underline")
            parts += [printable(command[done:start]), marked]
            done = end
    return "".join([*parts, printable(command[done:])]).replace("\t", "    ")


def _reasons(ask: Json, paint: Paint) -> list[str]:
    segments = ask.get("segments") or []
    reason = ask.get("reason") or ""
    lines = [paint("why: ", "dim") + one_line(reason)] if reason else []
    if len(segments) > 1:  # name the part too, for terminals that show no styles
        for segment in _objections(segments):
            own = segment.get("reason") or ""
            note = paint(f"  {one_line(own)}", "dim") if own and own not in reason else ""
            lines.append(paint("  ▸ ", "yellow") + one_line(segment["text"]) + note)
    if ask.get("always") and "a" in answer_keys(ask):
        lines.append(paint(f"always saves: {one_line(', '.join(ask['always']))}", "dim"))
    return lines
