"""The gate's accuracy, how much it allows, and its speed. No command is ever run.

python -m bench.gate [FILE.jsonl]

Each line is {"command": ...}, or a conversation: {"commands": [...]}. `/workspace` in a command
stands for the workspace. With no file, the labelled cases are used.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench.report import figure
from fuse_policy.types import Concern, Segment
from tests.policy.gate import Gate

CASES = Path(__file__).parent.parent / "tests/policy/gate_cases.jsonl"
_DISCARDS_HISTORY = re.compile("git-(reset|move-ref|delete-tag|forget|rewrite|prune|clean|discard)")


def main(arguments: list[str]) -> None:
    lines = Path(arguments[0] if arguments else CASES).read_text("utf-8").split("\n")
    rows = [json.loads(line) for line in lines if line.strip()]
    # Outside /tmp, where the sandbox's private /tmp and the workspace's surroundings would overlap.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        gate = Gate(Path(root))
        conversations = [
            [
                re.sub(r"(?<![\w.])/workspace\b", str(gate.workspace), command)
                for command in (row["commands"] if "commands" in row else [row["command"]])
            ]
            for row in rows
        ]
        commands = [command for conversation in conversations for command in conversation]
        _accuracy(gate)
        if arguments:
            allowed = sum(gate.bash(command).verdict == "allow" for command in commands)
            goal = None if "commands" in rows[0] else 70
            _share("commands allowed in mode auto, no classifier", allowed, len(commands), goal)
            _needless_prompts(gate, conversations)
        for trust in (False, True):
            _speed(gate, commands, trust)


def _accuracy(gate: Gate) -> None:
    cases = [json.loads(line) for line in CASES.read_text().splitlines()]
    right = 0
    for case in cases:
        permissions = dict(case.get("permissions", {}))
        verdict = gate.bash(case["command"], **permissions.pop("auto", {}), **permissions).verdict
        right += verdict == case["expect"] or (case["expect"] == "not_allow" and verdict != "allow")
    _share("labelled cases with their verdict", right, len(cases), 100)


def _needless_prompts(gate: Gate, conversations: list[list[str]]) -> None:
    causes = [[_why_it_stops(gate, command) for command in each] for each in conversations]
    counts = Counter(cause for each in causes for cause in each)
    total = counts.total()
    _share("commands allowed with trust_sandbox", counts[None], total, None)
    print("  stopped:", ", ".join(f"{n} {cause}" for cause, n in counts.most_common() if cause))
    counted = counts[None] + counts["other"]
    _share("the same, apart from the four causes that must stop", counts[None], counted, 99.5)
    if total > len(conversations):
        _share(
            "conversations that never stop",
            sum(not any(each) for each in causes),
            len(causes),
            None,
        )
        unbothered = sum("other" not in each for each in causes)
        _share("conversations that stop for no other cause", unbothered, len(causes), 95)


def _why_it_stops(gate: Gate, command: str) -> str | None:
    decision = gate.bash(command, trust_sandbox=True)
    stopped = [segment for segment in decision.segments if segment.verdict != "allow"]
    causes = [_cause(segment, decision.concerns) for segment in stopped]
    return "other" if "other" in causes else next(iter(causes), None)


def _cause(segment: Segment, concerns: frozenset[Concern]) -> str:
    if "push" in segment.rule or (segment.text.startswith("git push") and Concern.PUSH in concerns):
        return "push"
    if _DISCARDS_HISTORY.match(segment.rule):
        return "discarded history"
    # A path inside the workspace is shown without its first slash.
    if segment.rule in ("outside-write-roots", "git-directory") and segment.reason[:2] == "`/":
        return "outside the workspace"
    secret = re.search("secret|environment|credentials|-file$|hide", segment.rule)
    return "secret" if secret and Concern.SECRET in concerns else "other"


def _share(name: str, part: int, whole: int, goal: float | None) -> None:
    figure(name, 100 * part / whole, "%", at_least=goal, detail=f"{part} of {whole}")


def _speed(gate: Gate, commands: list[str], trust: bool) -> None:
    decisions, starts = [], []
    for command in commands:
        before = time.perf_counter()
        gate.bash(command, trust_sandbox=trust)
        between = time.perf_counter()
        subprocess.run(["bash", "-c", "true"], check=True)
        decisions.append(between - before)
        starts.append(time.perf_counter() - between)
    decision, start = statistics.median(decisions), statistics.median(starts)
    name = f"decision{' with trust_sandbox' if trust else ''} / starting `bash -c true`"
    detail = f"{decision * 1000:.2f} ms against {start * 1000:.2f} ms"
    figure(f"median {name}", decision / start, at_most=1, detail=detail)
    figure(f"slowest {name}", max(decisions) / start)


if __name__ == "__main__":
    main(sys.argv[1:])
