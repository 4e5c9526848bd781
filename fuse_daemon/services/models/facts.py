"""A model's window, prices and abilities, from the table that ships in the litellm package.

Importing litellm takes seconds, and parsing its 5 MB table would cost each first task time and
memory. So the file is searched for the one entry.
"""

import json
import re
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.events import Json

_TABLE = "model_prices_and_context_window_backup.json"
_BLOCK_BYTES = 256 << 10
_MAX_ENTRY_BYTES = 32 << 10
_LONG_PROMPT_PRICE = re.compile(r"input_cost_per_token(_above_([0-9]+)k_tokens)")
# fuse keeps a conversation below the size at which tokens cost more, unless that is under this.
_SMALLEST_USEFUL_WINDOW = 200_000


class Usage(Struct, frozen=True):
    # Includes the tokens that were read from the cache or written to it.
    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    # In dollars, if the server reports it.
    cost: float | None = None


class Rates(Struct, frozen=True):
    """Dollars for a token, in a call whose prompt is over `above` tokens."""

    input: float
    output: float
    cached: float
    cache_write: float
    above: int = -1


class ModelFacts(Struct, frozen=True):
    """The defaults mean that nothing is known."""

    context_window: int | None = None
    max_output: int | None = None
    # Ordered by `above`.
    rates: tuple[Rates, ...] = ()
    reasons: bool | None = None
    efforts: tuple[str, ...] = ()

    def cost(self, usage: Usage) -> float | None:
        if usage.cost is not None or not self.rates:
            return usage.cost
        rates = [rates for rates in self.rates if usage.input > rates.above][-1]
        return (
            max(usage.input - usage.cached - usage.cache_write, 0) * rates.input
            + usage.cached * rates.cached
            + usage.cache_write * rates.cache_write
            + usage.output * rates.output
        )


@lru_cache(maxsize=256)
def look_up(*names: str) -> ModelFacts:
    """The facts under the first of these names that the table has."""
    entry = next(filter(None, map(_entry, names)), None)
    if not entry:
        return ModelFacts()
    rates = _rates(entry)
    limits = [tier.above for tier in rates if tier.above >= _SMALLEST_USEFUL_WINDOW]
    window = entry.get("max_input_tokens")
    return ModelFacts(
        min([window, *limits]) if window else None,
        entry.get("max_output_tokens"),
        rates,
        bool(entry.get("supports_reasoning")),
        _efforts(entry),
    )


def _entry(name: str) -> Json | None:
    package = find_spec("litellm")
    if not package or not package.origin:
        return None
    key = f"\n    {json.dumps(name)}: ".encode()
    with suppress(OSError, ValueError), Path(package.origin).with_name(_TABLE).open("rb") as file:
        block = b""
        while more := file.read(_BLOCK_BYTES):
            block = block[-len(key) :] + more
            if (start := block.find(key)) >= 0:
                text = block[start + len(key) :] + file.read(_MAX_ENTRY_BYTES)
                entry: Json = json.JSONDecoder().raw_decode(text.decode(errors="ignore"))[0]
                return entry if entry.get("mode") in ("chat", "responses") else None
    return None


def _rates(entry: Json) -> tuple[Rates, ...]:
    if not {"input_cost_per_token", "output_cost_per_token"} <= entry.keys():
        return ()

    def tier(suffix: str, above: int) -> Rates:
        def price(name: str) -> float:
            return float(entry.get(name + suffix) or entry.get(name) or 0)

        read = price("input_cost_per_token")
        cached = price("cache_read_input_token_cost") or read
        written = price("cache_creation_input_token_cost") or read
        return Rates(read, price("output_cost_per_token"), cached, written, above)

    matches = filter(None, map(_LONG_PROMPT_PRICE.fullmatch, entry))
    dearer = sorted((int(match[2]) * 1000, match[1]) for match in matches)
    return tier("", -1), *(tier(suffix, above) for above, suffix in dearer)


def _efforts(entry: Json) -> tuple[str, ...]:
    if listed := entry.get("reasoning_effort_levels"):
        return tuple(listed)
    if not entry.get("supports_reasoning") or entry.get("litellm_provider") not in (
        "openai",
        "anthropic",
    ):
        return ()
    usual = dict.fromkeys(("low", "medium", "high"), True)
    usual["none"] = entry["litellm_provider"] == "anthropic" and not entry.get("thinking_always_on")
    levels = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    return tuple(n for n in levels if entry.get(f"supports_{n}_reasoning_effort", usual.get(n)))
