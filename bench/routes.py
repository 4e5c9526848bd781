"""A provider's key against a gateway: a cold task, a tool call and memory, on an instant model."""

import argparse
from contextlib import ExitStack
from functools import partial

from bench import peers
from bench.overhead import CALLS, Contender, compare
from bench.report import median_seconds
from tests.support.harness import FUSE, Fuse
from tests.support.scripted_model import ScriptedModel

PROVIDERS = ("anthropic", "openai")


def set_up(stack: ExitStack, provider: str) -> tuple[Fuse, Contender]:
    """With no provider, the route is the gateway."""
    model = stack.enter_context(ScriptedModel(record=False))
    harness = Fuse(stack.enter_context(peers.throwaway()), model.url)
    stack.callback(harness.close)
    harness.git_init()
    if provider:
        harness.env[f"{provider.upper()}_API_KEY"] = "sk-bench-0123456789"
        harness.env[f"{provider.upper()}_BASE_URL"] = model.url
    harness.run("init", *(["--provider", provider] if provider else ["--gateway", model.url]))
    contender = Contender([FUSE, "go"], harness.env, harness.workspace)
    model.respond(contender.any_api)
    contender.task(1)
    return harness, contender


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with ExitStack() as stack:
        routes = [set_up(stack, provider) for provider in ("", *PROVIDERS)]
        steps = [
            step
            for harness, contender in routes
            for step in (
                partial(harness.run, "daemon", "stop"),
                *(partial(contender.task, calls) for calls in (0, 0, CALLS)),
            )
        ]
        times = [seconds * 1e3 for seconds in median_seconds(*steps, runs=runs)]
        cold, warm, long = times[1::4], times[2::4], times[3::4]
        per_call = [
            (with_calls - bare) / CALLS for with_calls, bare in zip(long, warm, strict=True)
        ]
        memory = [contender.peak_mib(harness.daemon())[0] for harness, contender in routes]
    for index, provider in enumerate(PROVIDERS, 1):
        for name, values, unit in (
            ("One task, daemon not yet started", cold, "ms"),
            ("A sandboxed tool call", per_call, "ms"),
            ("Peak memory of all processes", memory, "MiB"),
        ):
            compare(f"{name}: {provider} / gateway", values[index], values[0], unit, 1.1)


if __name__ == "__main__":
    main()
