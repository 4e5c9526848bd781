"""fuse beside its peers, against an instant model, with every protection on."""

import argparse
import json
import os
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import count, pairwise
from pathlib import Path

import psutil

from bench import peers
from bench.peers import Json
from bench.report import figure, median_seconds
from tests.support.harness import FUSE, Fuse
from tests.support.scripted_model import ScriptedModel, call, say, tool_results

CALLS = 50
WRITING_CALLS = 20
FILES = 5000
# The steps of a call, by the event that begins each.
STEPS = {
    "model.call.start": "the model call",
    "tool.call": "judging and recording",
    "permission.decision": "the sync, the command and its outcome",
    "tool.result": "committing the result",
}


@dataclass
class Contender:
    """An agent, and the scripted model that makes it run one command after another."""

    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    workspace: Path = Path()
    # Whether each command appends a line to a tracked file, besides printing its mark.
    writes: bool = False
    # How long the model takes for each reply.
    reply_seconds: float = 0
    calls: int = 0
    checked: int = 0
    prompt_bytes: int = 0

    def next_command(self, results: list[object]) -> str | None:
        """Checks the last result. None once all the calls are made."""
        time.sleep(self.reply_seconds)
        if results and f"mark{len(results) - 1}" in str(results[-1]):
            self.checked += 1
        if (done := len(results)) == self.calls:
            return None
        return f"echo '# edit' >> {source_file(done)} && " * self.writes + f"echo mark{done}"

    def any_api(self, request: Json) -> object:
        fixed = request.get("system"), request.get("tools")
        self.prompt_bytes = self.prompt_bytes or _size(*fixed)
        command = self.next_command(tool_results(request))
        return call("bash", command=command) if command else say("Done.")

    def opencode(self, request: Json) -> object:
        if "tools" not in request:
            return say("A title.")
        command = self.next_command(tool_results(request))
        return call("bash", command=command, description="echo") if command else say("Done.")

    def codex(self, request: Json) -> Json:
        items = request["input"]
        fixed = [item for item in items if item.get("role") == "developer"]
        parts = request.get("instructions"), fixed, request.get("tools")
        self.prompt_bytes = self.prompt_bytes or _size(*parts)
        results = [item["output"] for item in items if item["type"] == "function_call_output"]
        if not (command := self.next_command(results)):
            text = [{"type": "output_text", "text": "Done."}]
            return {"type": "message", "role": "assistant", "content": text}
        names = {"type": "function_call", "name": "exec_command", "call_id": f"call{len(results)}"}
        return names | {"arguments": json.dumps({"cmd": command})}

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


def split_a_call(harness: Fuse, fuse: Contender, calls: int) -> None:
    fuse.calls = calls
    marks = [event for event in harness.events("go") if event["kind"] in STEPS]
    spans: dict[str, list[float]] = {kind: [] for kind in STEPS}
    for pair in pairwise(marks):
        start, end = (datetime.fromisoformat(event["ts"]) for event in pair)
        spans[pair[0]["kind"]].append((end - start).total_seconds() * 1e3)
    for kind, step in STEPS.items():
        figure(f"... {step}", statistics.median(spans[kind]), "ms")


def source_file(number: int) -> str:
    return f"src/package{number % 50}/part{number % 500 // 50}/module{number}.py"


def fill_repository(harness: Fuse) -> None:
    """5,000 different files of 2 KB in 500 folders, and an AGENTS.md, committed and packed."""
    for number in range(FILES):
        path = harness.workspace / source_file(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{n} = {number * n}\n" for n in range(110)))
    (harness.workspace / "AGENTS.md").write_text("Run the tests before you finish.\n" * 50)
    harness.git_init()
    subprocess.run(["git", "gc", "-q"], cwd=harness.workspace, env=harness.env, check=True)


def set_up(stack: ExitStack, fill: Callable[[Fuse], None]) -> tuple[Fuse, Contender, Contender]:
    """fuse as `fuse init` sets it up for an Anthropic key, and Codex, in one repository."""
    fuse, codex = Contender(), Contender()
    root = stack.enter_context(peers.throwaway())
    model = stack.enter_context(ScriptedModel(record=False))
    model.respond(fuse.any_api)
    harness = Fuse(root, model.url)
    stack.callback(harness.close)
    fill(harness)
    harness.env |= {"ANTHROPIC_API_KEY": "sk-bench-0123456789", "ANTHROPIC_BASE_URL": model.url}
    harness.run("init", "--provider", "anthropic", "--profile", "autonomous")
    fuse.command, fuse.environment = [FUSE, "go"], harness.env
    codex.command = [peers.program("codex"), "exec", "-s", "workspace-write", "go"]
    url = stack.enter_context(peers.responses_server(codex.codex))
    codex.environment = peers.codex_environment(root / "codex", url, harness.workspace)
    for contender in (fuse, codex):
        contender.workspace = harness.workspace
        contender.task(1)
    return harness, fuse, codex


def in_a_large_repository(stack: ExitStack, runs: int) -> None:
    harness, fuse, codex = set_up(stack, fill_repository)
    both = (fuse, codex)
    for contender in both:
        contender.writes = True
        contender.task(1)
    tasks = [partial(each.task, calls) for calls in (0, 1, 1 + WRITING_CALLS) for each in both]
    times = [seconds * 1e3 for seconds in median_seconds(*tasks, runs=runs)]
    question, edit, long = times[:2], times[2:4], times[4:]
    compare("A question, daemon running / Codex", *question, "ms", 0.2)
    compare("A task with one edit / Codex", *edit, "ms", 0.4)
    further = [(many - one) / WRITING_CALLS for many, one in zip(long, edit, strict=True)]
    compare("Each further writing call / Codex", *further, "ms", 0.12)
    split_a_call(harness, fuse, WRITING_CALLS)

    clones = (harness.workspace.with_name(f"clone{number}") for number in count())

    def move_to_a_new_clone() -> None:
        clone = next(clones)
        command = ["git", "clone", "-q", "--no-hardlinks", str(harness.workspace), str(clone)]
        subprocess.run(command, env=harness.env, check=True)
        # As in a clone of any age: git need not read the files to know that they are unchanged.
        time.sleep(1)
        subprocess.run(["git", "status", "-s"], cwd=clone, env=harness.env, check=True)
        os.sync()
        fuse.workspace = codex.workspace = clone

    # These two take seconds each time.
    runs = runs // 2 + 1
    _, *first = median_seconds(move_to_a_new_clone, *tasks[2:4], runs=runs)
    compare("The first edit ever in that repository / Codex", *(s * 1e3 for s in first), "ms", 1)
    fuse.reply_seconds = codex.reply_seconds = 1
    added = ((seconds - 2) * 1e3 for seconds in median_seconds(*tasks[2:4], runs=runs))
    compare("One edit, beyond a model's two replies of 1 s / Codex", *added, "ms")


def fill_small_repository(harness: Fuse) -> None:
    (harness.workspace / "README.md").write_text("A project.\n")
    harness.git_init()


def in_a_small_repository(stack: ExitStack, runs: int, *, with_opencode: bool) -> None:
    harness, fuse, codex = set_up(stack, fill_small_repository)
    tasks = [partial(each.task, calls) for calls in (0, CALLS) for each in (fuse, codex)]
    ours, theirs, ours_long, theirs_long = (s * 1e3 for s in median_seconds(*tasks, runs=runs))
    compare("Small repository: a task, daemon running / Codex", ours, theirs, "ms", 0.2)
    per_call = (ours_long - ours) / CALLS
    compare("A reading call / Codex", per_call, (theirs_long - theirs) / CALLS, "ms", 0.1)
    split_a_call(harness, fuse, CALLS)
    # In this order, what a new daemon does after its first answer cannot slow Codex.
    steps = partial(harness.run, "daemon", "stop"), partial(codex.task, 0), partial(fuse.task, 0)
    _, beside, cold = (s * 1e3 for s in median_seconds(*steps, runs=runs * 2))
    compare("A task, daemon not yet started / Codex", cold, beside, "ms", 1)
    versions = median_seconds(fuse.version, codex.version, runs=runs * 3)
    compare("--version / Codex", versions[0] * 1e3, versions[1] * 1e3, "ms", 0.4)
    memory, their_memory = fuse.peak_mib(harness.daemon()), codex.peak_mib()
    compare("Peak memory of all processes (RSS) / Codex", memory[0], their_memory[0], "MiB", 0.5)
    compare("... counting shared pages once (PSS)", memory[1], their_memory[1], "MiB")
    figure("The daemon's memory", harness.daemon().memory_info().rss / 1e6, "MB", at_most=120)
    sizes = fuse.prompt_bytes / 1e3, codex.prompt_bytes / 1e3
    compare("System prompt and tool schemas / Codex", *sizes, "KB", 0.25)
    if with_opencode:
        against_opencode(stack, harness.workspace, [ours, per_call, memory[0]])


def against_opencode(stack: ExitStack, workspace: Path, ours: list[float]) -> None:
    model = stack.enter_context(ScriptedModel(record=False))
    environment = peers.opencode_environment(workspace.with_name("opencode"), model.url)
    opencode = Contender([peers.program("opencode"), "run", "go"], environment, workspace)
    model.respond(opencode.opencode)
    opencode.task(0)
    short, long = median_seconds(partial(opencode.task, 0), partial(opencode.task, CALLS), runs=1)
    compare("One task, daemon running / opencode", ours[0], short * 1e3, "ms")
    compare("A tool call / opencode (no sandbox)", ours[1], (long - short) * 1e3 / CALLS, "ms")
    compare("Peak memory of all processes (RSS) / opencode", ours[2], opencode.peak_mib()[0], "MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="how often each time is taken")
    parser.add_argument("--only", choices=["large", "small"], help="one of the two repositories")
    parser.add_argument("--codex-only", action="store_true")
    options = parser.parse_args()
    peers.isolate()
    if options.only != "small":
        with ExitStack() as stack:
            in_a_large_repository(stack, options.runs)
    if options.only != "large":
        with ExitStack() as stack:
            in_a_small_repository(stack, options.runs, with_opencode=not options.codex_only)


if __name__ == "__main__":
    main()
