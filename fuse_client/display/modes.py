"""The permission modes, as the shell and editors offer them."""

from fuse_client.daemon.wire import Json

NOTES = {
    "smart": "careful: reads run; the rest asks",
    "auto": "what is provably safe runs; a classifier or you judge the rest",
    "autonomous": "edits and commands run unasked, in the sandbox",
    "plan": "changes nothing, and ends with a plan for you to accept",
    "prompt-all": "everything asks",
    "off": "nothing asks; the sandbox still holds",
}


def note(mode: str, facts: Json) -> str:
    """With `trust_sandbox`, as in the autonomous profile, mode `auto` is mode `autonomous`."""
    return NOTES["autonomous" if mode == "auto" and facts.get("trust_sandbox") else mode]


def is_degraded(mode: str, facts: Json) -> bool:
    """Whether gray commands would ask, as nothing can judge or contain them."""
    trusts = facts.get("sandbox") if mode == "autonomous" else facts.get("trust_sandbox")
    return mode in ("auto", "autonomous") and not (trusts or facts.get("classifier"))


def next_mode(facts: Json) -> str:
    """Careful, autonomous, plan. Mode `auto` stands for the second if the config makes it work."""
    if facts["mode"] == "smart":
        working = (mode for mode in ("auto", "autonomous") if not is_degraded(mode, facts))
        return next(working, "plan")
    return "plan" if facts["mode"] in ("auto", "autonomous") else "smart"
