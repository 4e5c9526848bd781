"""A review as lines that fit one screen. `--json` and `--html` have what is cut short here."""

from collections import Counter
from collections.abc import Sequence

from fuse_client.daemon.wire import Json
from fuse_client.display.style import Paint, clip, count
from fuse_proto.text import dollars, duration, one_line

_COLOURS = {"done": "green", "passed": "green", "allowed": "green"}
_COLOURS |= {"error": "red", "failed": "red", "denied": "red"}
_LETTERS = {"added": "A", "modified": "M", "deleted": "D"}
_ROWS = 5
_FILE_ROWS = 8
_ATTENTION_ROWS = 20


def review_lines(review: Json, paint: Paint, width: int) -> list[str]:
    def short(text: str, used: int = 0) -> str:
        return clip(one_line(" ".join(text.split())), max(width - used, 20))

    def marked(word: str, text: str) -> str:
        return f"{paint(f'{word:<7}', _COLOURS.get(word, 'yellow'))} {text}"

    def section(title: str, rows: Sequence[str], most: int = _ROWS, style: str = "") -> list[str]:
        more = [paint(f"and {len(rows) - most} more", "dim")] * (len(rows) > most)
        body = [f"  {row}" for row in (*rows[:most], *more)]
        return [paint(title, f"bold {style}"), *body] if rows else []

    requests = review["requests"] or ["(no request)"]
    lines = [paint(short(requests[0]), "bold")]
    if len(requests) > 1:
        lines.append(short(f"and {len(requests) - 1} more, the last: {requests[-1]}"))
    lines.append(marked(review["status"], paint(_usage(review), "dim")))
    lines += [paint(short(review["error"]), "red")] * bool(review["error"])
    if review.get("sandbox_level") == "landlock":
        lines.append(paint(short("Sandbox level landlock: .env and .git were in reach."), "yellow"))

    subjects: dict[str, list[str]] = {}
    for item in review["attention"]:
        subjects.setdefault(one_line(item["reason"]), []).append(short(item["subject"], 30))
    attention = []
    for reason, names in subjects.items():
        # Or one deleted folder would push all else off the screen.
        names = names if len(names) <= _ROWS else [f"{names[0]} and {len(names) - 1:,} more"]
        attention += [f"{name}: {reason}" for name in names]
    lines += section("Read first", attention, _ATTENTION_ROWS, "yellow")
    # Those that did not pass come first, and then the latest.
    checks = sorted(
        review["checks"], key=lambda c: (c["result"] != "passed", c["ts"]), reverse=True
    )
    rows = [marked(c["result"], f"{short(c['command'], 50)} {_remarks(c, paint)}") for c in checks]
    lines += section("Tests and builds", rows or [paint("None ran.", "dim")])
    files = sorted(review["files"], key=lambda file: file["ignored"])
    rows = [f"{_LETTERS[f['status']]} {short(f['path'], 20)} {_size(f, paint)}" for f in files]
    lines += section(f"{count(len(files), 'file')} changed", rows, _FILE_ROWS) or ["No changes."]
    rows = [f"{paint(c['id'][:8], 'dim')} {short(c['subject'], 12)}" for c in review["commits"]]
    lines += section("Commits", rows)
    if source := review.get("marked_by"):
        lines += section("Outside text, after which the flow guard held", [short(source, 2)])
    rows = [short(f"{use['host']} ({use['count']})", 2) for use in review["hosts"]]
    lines += section("Hosts reached", rows)
    sent = Counter(request for use in review["hosts"] for request in use["requests"])
    # What may have changed something comes first, and then what used a token.
    order = sorted(sent, key=lambda each: (each.startswith(("GET ", "HEAD ")), ", as " not in each))
    rows = [short(each + f" ({sent[each]})" * (sent[each] > 1), 2) for each in order]
    lines += section("Requests through the broker", rows)
    asks = sorted(review["permissions"], key=lambda each: each["result"] == "allowed")
    rows = [marked(a["result"], short(f"{a['tool']} {a['subject']}", 10)) for a in asks]
    lines += section("Asks, denials and grants", rows)
    # The hosts are listed above.
    beyond = [s for s in review["irreversible"] if not s.startswith(("connection:", "request:"))]
    return lines + section("No rewind takes back", [short(line, 2) for line in beyond])


def _usage(review: Json) -> str:
    usage = review["usage"]
    facts = [duration(usage["seconds"]), count(usage["tool_calls"], "call")]
    facts.append(f"{usage['tokens']:,} tokens")
    if usage["cost_usd"] is not None:
        facts.append(dollars(usage["cost_usd"]))
    return " · ".join([*facts, one_line(review["loop_id"])])


def _remarks(check: Json, paint: Paint) -> str:
    code = "" if check["exit_code"] is None else f"exit {check['exit_code']}, "
    status = "status hidden by its line, " if check["result"] == "unknown" else code
    if changed := check["changed_after"]:
        return paint(f"({status}{count(len(changed), 'file')} changed since)", "yellow")
    return paint(f"({status}no change since)", "dim")


def _size(file: Json, paint: Paint) -> str:
    size = paint("ignored by git" if file["ignored"] else "", "dim")
    if file["added"] is not None:
        added, removed = f"+{file['added']}", f"-{file['removed']}"
        size = f"{paint(added, 'green')} {paint(removed, 'red')}"
    return size + paint(" (maybe not by this task)" * file["uncertain"], "yellow")
