"""How much a model that streams at full speed slows a task in another loop."""

import argparse
import json
import statistics
from contextlib import ExitStack
from functools import partial

from bench import peers
from bench.report import figure, median_seconds
from tests.support.harness import Fuse
from tests.support.scripted_model import ScriptedModel, call, delta, endless, say

CALLS = 10
DELTA = f"data: {json.dumps(delta(content='a'))}\n\n".encode()
FLOODS = {
    "tiny deltas": (DELTA * 1000, 1, 1),
    "comment lines": (b":\n" * 30000, 1, 1),
    "an HTTP chunk for each delta": (DELTA, 1000, 1),
    "tiny deltas in 8 loops": (DELTA * 1000, 1, 8),
}


def work(request: dict) -> object:
    done = sum(message["role"] == "tool" for message in request["messages"])
    return say("Done.") if done == CALLS else call("bash", command=f"echo {done}")


def slowdown(fuse: Fuse, noisy: ScriptedModel, loops: int, runs: int) -> tuple[float, float]:
    quiet, flooded = [], []
    task = partial(fuse.run, "go")
    for _ in range(runs):
        quiet += median_seconds(task, runs=1)
        expected = len(noisy.requests) + loops
        with fuse.connect() as daemon:
            started = [daemon.call("loop.start", task="go", model="noisy") for _ in range(loops)]
            noisy.wait_for_requests(expected)
            flooded += median_seconds(task, runs=1)
            for loop in started:
                daemon.call("loop.cancel", loop_id=loop["loop_id"])
    return statistics.median(flooded), statistics.median(quiet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    runs = parser.parse_args().runs
    with ExitStack() as stack:
        model, noisy = (stack.enter_context(ScriptedModel()) for _ in range(2))
        model.respond(work)
        fuse = Fuse(stack.enter_context(peers.throwaway()), model.url)
        stack.callback(fuse.close)
        fuse.configure(models={"noisy": {"id": "noisy", "api_base": noisy.url}})
        fuse.run("go")
        for name, (chunk, batch, loops) in FLOODS.items():
            noisy.script(*[endless(chunk, batch)] * loops * runs)
            flooded, quiet = slowdown(fuse, noisy, loops, runs)
            detail = f"{flooded * 1e3:.0f} ms against {quiet * 1e3:.0f}"
            figure(f"A task beside {name} / alone", flooded / quiet, at_most=2, detail=detail)


if __name__ == "__main__":
    main()
