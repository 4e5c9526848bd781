"""What instruction files and hooks add to a task, against an instant model."""

import argparse
import json
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.report import figure, median_seconds
from fuse_daemon.core.config.foreign.files import read_foreign_settings
from fuse_daemon.features.instructions.places import files_in, personal_files
from fuse_daemon.services.trust.status import trust_status
from tests.support.harness import Fuse
from tests.support.scripted_model import ScriptedModel, call, calls, say, tool_results

CALLS = 10
_INSTRUCTIONS = {
    "AGENTS.md": "Be brief.\n" * 200,
    "CLAUDE.md": "@AGENTS.md\n@docs/style.md\n",
    "docs/style.md": "Use tabs.\n" * 200,
    ".claude/rules/tests.md": "Test first.\n",
}
_GUARD = {"hooks": {"PreToolUse": [{"hooks": [{"command": "cat >/dev/null"}]}]}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
        model.respond(_reply)
        fuse = Fuse(root, model.url)
        try:
            _measure(fuse, model, runs)
        finally:
            fuse.close()


def _reply(request: dict[str, object]) -> object:
    if "use tools" in str(request["messages"]) and not tool_results(request):
        return calls(*(call("bash", command=f"echo {n}") for n in range(CALLS)))
    return say("Done.")


def _measure(fuse: Fuse, model: ScriptedModel, runs: int) -> None:
    def task(name: str, files: dict[str, str]) -> Callable[..., object]:
        folder = fuse.workspace / name
        for path, text in {"README": "", **files}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        run = partial(fuse.run, cwd=folder)
        run("trust", "--yes")
        run("use tools")
        return run

    bare, edited = task("bare", {}), task("edited", _INSTRUCTIONS)
    guarded = task("guarded", {".claude/settings.json": json.dumps(_GUARD)})
    instructed = task("instructed", _INSTRUCTIONS)
    assert "Use tabs." in str(model.requests[-1])

    def after_an_edit() -> None:
        (fuse.workspace / "edited/AGENTS.md").touch()
        edited("answer")

    answers = partial(bare, "answer"), partial(instructed, "answer"), after_an_edit
    none, known, fresh = (seconds * 1e3 for seconds in median_seconds(*answers, runs=runs))
    base = f"a task takes {none:.0f} ms"
    figure("Looking for files where there are none", _looking(fuse) * 1e3, "ms", detail=base)
    figure("Four instruction files add", known - none, "ms", at_most=20, detail=base)
    figure("... on the first task after a change", fresh - none, "ms", at_most=20)
    working = partial(bare, "use tools"), partial(guarded, "use tools")
    plain, hooked = median_seconds(*working, runs=max(runs // 3, 1))
    figure("A guard hook adds to each call", (hooked - plain) / CALLS * 1e3, "ms")


def _looking(fuse: Fuse) -> float:
    """Too small to see in a task's time, so it is timed alone."""
    folder = Path(fuse.workspace / "bare")

    def look() -> None:
        trust_status(fuse.fuse_home, read_foreign_settings(folder, fuse.home))
        files_in(folder)
        personal_files(fuse.home, fuse.fuse_home)

    return min(timeit.repeat(look, number=20, repeat=5)) / 20


if __name__ == "__main__":
    main()
