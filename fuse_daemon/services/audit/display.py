"""Audit records for a terminal. Every field may come from a model, so none is printed as it is."""

import json
from datetime import datetime

from fuse_daemon.core.events import Json
from fuse_daemon.services.audit.base import call_text
from fuse_daemon.services.audit.verifier import Report
from fuse_proto.text import one_line
from fuse_proto.tools import traits_of

_ROW = "{:>7}  {:19}  {:8.8}  {:7}  {:12}  {:6}  {:9}  {}"
HEADING = _ROW.format("SEQ", "TIME", "LOOP", "VERDICT", "LAYER", "BY", "OUTCOME", "CALL")
_CALL_WIDTH = 100
_PROOF = {"prev_seq", "prev", "format", "chain", "sig"}


def row(record: Json) -> str:
    names = ("loop_id", "verdict", "layer", "decided_by", "outcome")
    cells = [one_line(str(record.get(name, "-"))) for name in names]
    when = datetime.fromisoformat(record["ts"]).astimezone()
    return _ROW.format(int(record["seq"]), f"{when:%Y-%m-%d %H:%M:%S}", *cells, call(record))


def call(record: Json) -> str:
    tool = record["tool"]
    # Before the tool's name, where a command can neither imitate it nor push it out of sight.
    mark = "[unsandboxed] " if _is_unsandboxed(record) else ""
    if not mark and _ran_under_landlock(record):
        mark = "[landlock] "
    text = one_line(f"{mark}{tool} {call_text(tool, record['args'])}"[: _CALL_WIDTH + 1])
    return text if len(text) <= _CALL_WIDTH else text[: _CALL_WIDTH - 3] + "..."


def details(record: Json) -> str:
    shown = {
        name: value
        for name, value in record.items()
        if name not in _PROOF and value not in ("", None)
    }
    return "\n".join(one_line(f"{name + ':':14}{_text(value)}") for name, value in shown.items())


def summary(report: Report) -> str:
    lines = [f"The audit log is intact: {report.records} records."]
    if report.pruned:
        lines.append(f"Records up to {report.pruned} were pruned.")
    lines += [f"key {key}" for key in sorted(report.keys)]
    lines += [
        f"key {key} (another machine's; verify there too)" for key in sorted(report.foreign_keys)
    ]
    return "\n".join(lines)


def _ran_under_landlock(record: Json) -> bool:
    traits = traits_of(record["tool"])
    in_sandbox = bool(traits.changes_workspace or traits.path)
    return in_sandbox and record["place"].get("sandbox_level") == "landlock"


def _is_unsandboxed(record: Json) -> bool:
    """The call asked to leave the sandbox, or its loop had none."""
    traits = traits_of(record["tool"])
    if traits.runs and record["args"].get("unsandboxed"):
        return True
    return (
        bool(traits.changes_workspace or traits.path) and record["place"].get("sandboxed") is False
    )


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
