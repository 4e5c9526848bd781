"""Tokens, the cache's hit rate and cost, as the shell and a one-shot task show them."""

from fuse_proto.text import dollars


def usage_items(tokens: int, read: int, cached: int, cost: float | None) -> list[str]:
    """`read` is the tokens of the prompts, of which `cached` came from the provider's cache."""
    items = [f"{_tokens(tokens)} tokens"]
    if cached and read:
        items.append(f"{min(cached / read, 1):.0%} cached")
    if cost:
        items.append(dollars(cost))
    return items


def _tokens(number: int) -> str:
    if number >= 1_000_000:
        return f"{number / 1_000_000:.1f}M"
    return f"{number / 1000:.1f}k" if number >= 1000 else str(number)
