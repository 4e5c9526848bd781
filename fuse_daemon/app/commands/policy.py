"""`fuse policy check`: what the gate would say. Runs nothing, records nothing, calls no model."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.commands.console import warn
from fuse_daemon.core.config.load import home_of, load_config
from fuse_daemon.services.trust.record import is_trusted
from fuse_policy.flow import UNTRUSTED_WORKSPACE, FlowState, guard_flow
from fuse_policy.judge import judge
from fuse_policy.types import Call, GateDecision, Mode, Place, Segment, Settings
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line

_MAX_LINE_BYTES = 4 << 20
_LINE_FORMAT = 'write {"command": "ls"} or {"tool": "read_file", "args": {"path": "a"}}'


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "fuse policy",
        usage="fuse policy check [--mode M] [--marked] [--json] (-- COMMAND | --batch)",
        description="Shows what the gate would say here. A single argument is a line for bash.",
    )
    parser.add_argument("action", choices=["check"])
    parser.add_argument("command", nargs="*")
    parser.add_argument("--mode", choices=[mode.value for mode in Mode], help="judge in this mode")
    parser.add_argument("--marked", action="store_true", help="judge as after outside text")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--batch", action="store_true", help="judge each JSON line of stdin")
    split = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_intermixed_args(argv[:split])
    words = [*options.command, *argv[split + 1 :]]
    if bool(words) == options.batch:
        parser.error("give either a command or --batch, as in: fuse policy check -- 'ls | wc'")

    settings, place, flow = _here()
    settings = replace(settings, mode=Mode(options.mode or settings.mode))
    flow = FlowState("outside text") if options.marked else flow

    def decide(call: Call) -> GateDecision:
        return guard_flow(call, judge(call, settings, place), settings, place, (), flow)

    if options.batch:
        for number, line in _lines():
            try:
                answer = _as_json(decide(_call(line)))
            except ValueError as error:
                answer = {"error": f"line {number}: {error}; {_LINE_FORMAT}"}
            print(json.dumps(answer), flush=True)
        return 0
    command = words[0] if len(words) == 1 else shlex.join(words)
    decision = decide(Call("bash", {"command": command}))
    print(json.dumps(_as_json(decision)) if options.json else _as_text(decision, settings.mode))
    return 0


def _here() -> tuple[Settings, Place, FlowState]:
    home, directory = Path(fuse_home()), Path.cwd()
    loaded = load_config(home, directory, os.environ)
    warn(loaded.warnings)
    guarded = loaded.config.permissions.flow_guard
    starts_marked = guarded and not is_trusted(home, directory, Path(home_of(os.environ)))
    place = Place(
        workspace=str(directory),
        home=os.path.realpath(home_of(os.environ)),
        fuse_home=str(home),
        scratch=str(home / "tmp" / "check"),  # Never made; it stands for a loop's own.
        search_path=os.environ.get("PATH", os.defpath),
        sandboxed=loaded.config.sandbox.enabled,
        sandbox_level=loaded.config.sandbox.level,
    )
    return loaded.gate_settings(), place, FlowState(UNTRUSTED_WORKSPACE if starts_marked else "")


def _lines() -> Iterator[tuple[int, bytes]]:
    number = 0
    while line := sys.stdin.buffer.readline(_MAX_LINE_BYTES + 1):
        rest, number = line, number + 1
        while rest and not rest.endswith(b"\n"):
            rest = sys.stdin.buffer.readline(_MAX_LINE_BYTES)
        if line.strip():
            yield number, line


def _call(line: bytes) -> Call:
    if len(line) > _MAX_LINE_BYTES:
        raise ValueError(f"it is longer than {_MAX_LINE_BYTES >> 20} MiB")
    try:
        value = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON in UTF-8") from None
    match value:
        case {"tool": str(tool), "args": dict(args)} if tool:
            return Call(tool, args)
        case {"command": str()} if value.get("tool", "bash") == "bash":
            return Call("bash", value)
    raise ValueError("it has no `command` text, nor a `tool` with `args`")


def _as_json(decision: GateDecision) -> dict[str, Any]:
    return {
        **_verdict(decision),
        "gray": decision.gray,
        "segments": [{"text": each.text, **_verdict(each)} for each in decision.segments],
    }


def _verdict(judged: GateDecision | Segment) -> dict[str, Any]:
    return {key: getattr(judged, key) for key in ("verdict", "layer", "reason", "rule", "source")}


def _as_text(decision: GateDecision, mode: Mode) -> str:
    lines = [f"{decision.verdict} (mode {mode}): {decision.reason}"]
    if decision.gray:
        lines.append("It is gray: in a loop, the classifier would decide if one is set.")
    for segment in decision.segments:
        lines += [
            "",
            f"  {segment.verdict:<5}  {segment.text[:200]}",
            f"         {segment.reason}",
            f"         layer {segment.layer}, rule {segment.rule}, from {segment.source}",
        ]
    return "\n".join(map(one_line, lines))
