"""fuse beside its peers, against an instant model, with every protection on."""

import argparse
import json
import statistics
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil

from bench import peers
from bench.peers import Json
from bench.report import figure, median_seconds
from tests.support.harness import FUSE, Fuse
from tests.support.scripted_model import ScriptedModel, call, say

CALLS = 50
# The steps of a call, by the event that begins each.
STEPS = {
    "model.call.start": "the model call",
    "tool.call": "judging and recording",
    "permission.decision": "the sync, the command and its outcome",
    "tool.result": "committing the result",
}


@dataclass
class Contender:
    """An agent, and the scripted model that makes it run `echo 0`, `echo 1` and so on."""

    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    workspace: Path = Path()
    calls: int = 0
    checked: int = 0
    prompt_bytes: int = 0

    def chat(self, request: Json) -> object:
        if "tools" not in request:
            return say("A title.")
        fixed = [m for m in request["messages"] if m["role"] == "system"]
        self.prompt_bytes = self.prompt_bytes or _size(fixed, request["tools"])
        done = self.check([m["content"] for m in request["messages"] if m["role"] == "tool"])
        if done == self.calls:
            return say("Done.")
        takes = next(t for t in request["tools"] if t["function"]["name"] == "bash")
        described = "description" in takes["function"]["parameters"]["properties"]
        return call(
            "bash", command=f"echo mark{done}", **{"description": "echo"} if described else {}
        )

    def responses(self, request: Json) -> Json:
        items = request["input"]
        fixed = [item for item in items if item.get("role") == "developer"]
        parts = request.get("instructions"), fixed, request.get("tools")
        self.prompt_bytes = self.prompt_bytes or _size(*parts)
        done = self.check([i["output"] for i in items if i["type"] == "function_call_output"])
        if done == self.calls:
            text = [{"type": "output_text", "text": "Done."}]
            return {"type": "message", "role": "assistant", "content": text}
        arguments = json.dumps({"cmd": f"echo mark{done}"})
        names = {"type": "function_call", "name": "exec_command", "call_id": f"call{done}"}
        return names | {"arguments": arguments}

    def check(self, results: list[object]) -> int:
        if results and f"mark{len(results) - 1}" in str(results[-1]):
            self.checked += 1
        return len(results)

    def task(self, calls: int, started: Callable[[int], None] = lambda pid: None) -> None:
        self.calls, self.checked = calls, 0
        with self._spawn(self.command) as process:
            started(process.pid)
            out, err = process.communicate(timeout=300)
        if process.returncode or b"Done." not in out or self.checked != calls:
            raise SystemExit(
                f"{self.command[0]} failed after {self.checked} calls:\n{err.decode()}"
            )

    def version(self) -> None:
        self._spawn([self.command[0], "--version"]).communicate()

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environment = self.environment | {"PWD": str(self.workspace)}
        return subprocess.Popen(command, cwd=self.workspace, env=environment, **pipes)

    def peak_mib(self, *also: psutil.Process) -> tuple[float, float]:
        """The largest sums of RSS and of PSS over all its processes, during 50 calls."""
        roots, peaks, over = list(also), [0, 0], threading.Event()

        def sample() -> None:
            while not over.wait(0.005):
                with suppress(psutil.Error):
                    family = [p for root in roots for p in (root, *root.children(recursive=True))]
                    sizes = [process.memory_full_info() for process in family]
                    peaks[0] = max(peaks[0], sum(size.rss for size in sizes))
                    peaks[1] = max(peaks[1], sum(size.pss for size in sizes))

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            self.task(CALLS, lambda pid: roots.append(psutil.Process(pid)))
        finally:
            over.set()
            sampler.join()
        return peaks[0] / 2**20, peaks[1] / 2**20


def _size(*parts: object) -> int:
    return len(json.dumps(parts, separators=(",", ":"), ensure_ascii=False).encode())


def compare(name: str, ours: float, theirs: float, unit: str, at_most: float | None = None) -> None:
    detail = f"{ours:.1f} {unit} against {theirs:.1f}"
    figure(name, ours / theirs, at_most=at_most, detail=detail)


def split_a_call(harness: Fuse, fuse: Contender) -> None:
    fuse.calls = CALLS
    marks = [event for event in harness.events("go") if event["kind"] in STEPS]
    spans: dict[str, list[float]] = {kind: [] for kind in STEPS}
    for pair in pairwise(marks):
        start, end = (datetime.fromisoformat(event["ts"]) for event in pair)
        spans[pair[0]["kind"]].append((end - start).total_seconds() * 1e3)
    for kind, step in STEPS.items():
        figure(f"... {step}", statistics.median(spans[kind]), "ms")


def against_codex(harness: Fuse, fuse: Contender, codex: Contender, runs: int) -> list[float]:
    both = (fuse, codex)
    for contender in both:
        contender.task(1)
    tasks = [partial(contender.task, calls) for calls in (0, CALLS) for contender in both]
    ours, theirs, ours_long, theirs_long = (s * 1e3 for s in median_seconds(*tasks, runs=runs))
    compare("One task, daemon running / Codex", ours, theirs, "ms", 1 / 4)
    per_call = (ours_long - ours) / CALLS
    compare("A sandboxed tool call / Codex", per_call, (theirs_long - theirs) / CALLS, "ms", 1 / 10)
    split_a_call(harness, fuse)
    (instructions := fuse.workspace / "AGENTS.md").write_text("Be brief.\n")
    instructed = median_seconds(*tasks[:2], runs=runs)
    instructions.unlink()
    compare("One task with an AGENTS.md / Codex", *(s * 1e3 for s in instructed), "ms", 1 / 4)
    steps = partial(harness.run, "daemon", "stop"), partial(fuse.task, 0), partial(codex.task, 0)
    _, cold, beside = (s * 1e3 for s in median_seconds(*steps, runs=runs * 2))
    compare("One task, daemon not yet started / Codex", cold, beside, "ms", 2)
    versions = median_seconds(fuse.version, codex.version, runs=runs * 3)
    compare("--version / Codex", versions[0] * 1e3, versions[1] * 1e3, "ms", 1 / 2)
    memory, their_memory = fuse.peak_mib(harness.daemon()), codex.peak_mib()
    compare("Peak memory of all processes (RSS) / Codex", memory[0], their_memory[0], "MiB", 1 / 2)
    compare("... counting shared pages once (PSS)", memory[1], their_memory[1], "MiB")
    figure("The daemon's memory", harness.daemon().memory_info().rss / 1e6, "MB", at_most=120)
    sizes = fuse.prompt_bytes / 1e3, codex.prompt_bytes / 1e3
    compare("System prompt and tool schemas / Codex", *sizes, "KB", 1 / 4)
    return [ours, per_call, memory[0]]


def against_opencode(ours: list[float], opencode: Contender) -> None:
    opencode.task(0)
    short, long = median_seconds(partial(opencode.task, 0), partial(opencode.task, CALLS), runs=1)
    compare("One task, daemon running / opencode", ours[0], short * 1e3, "ms")
    compare("A tool call / opencode (no sandbox)", ours[1], (long - short) * 1e3 / CALLS, "ms")
    compare("Peak memory of all processes (RSS) / opencode", ours[2], opencode.peak_mib()[0], "MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--codex-only", action="store_true")
    options = parser.parse_args()
    peers.isolate()
    fuse, codex, opencode = Contender(), Contender(), Contender()
    with ExitStack() as stack:
        root = stack.enter_context(peers.throwaway())
        models = [stack.enter_context(ScriptedModel(record=False)) for _ in range(2)]
        models[0].respond(fuse.chat)
        models[1].respond(opencode.chat)
        harness = Fuse(root, models[0].url)
        stack.callback(harness.close)
        (harness.workspace / "README.md").write_text("A project.\n")
        harness.git_init()
        fuse.workspace = codex.workspace = opencode.workspace = harness.workspace

        fuse.command, fuse.environment = [FUSE, "go"], harness.env
        codex.command = [peers.program("codex"), "exec", "-s", "workspace-write", "go"]
        url = stack.enter_context(peers.responses_server(codex.responses))
        codex.environment = peers.codex_environment(root / "codex", url, harness.workspace)
        opencode.command = [peers.program("opencode"), "run", "go"]
        opencode.environment = peers.opencode_environment(root / "opencode", models[1].url)

        ours = against_codex(harness, fuse, codex, options.runs)
        if not options.codex_only:
            against_opencode(ours, opencode)


if __name__ == "__main__":
    main()
