"""One prompt for the fetches that wait together, as a research run's do, grouped by host."""

from collections.abc import Iterable

from fuse_client.daemon.wire import Json
from fuse_client.display.style import Paint
from fuse_proto.text import one_line

# Agents that run side by side ask within a moment of each other.
GATHER_SECONDS = 0.5
EVERY_HOST = "every host"
_MOST_LISTED = 30


def by_host(ask: Json) -> bool:
    """Whether the ask covers a whole host. An ask that a rule caused covers one URL only."""
    return ask.get("tool") == "web_fetch" and len(ask.get("options") or ()) > 2


def gathered(ask: Json, waiting: Iterable[Json]) -> Json:
    """Returns `ask` with all waiting fetches grouped under `hosts`, its own host first."""
    if not by_host(ask):
        return ask
    others = [other for other in waiting if by_host(other) and other["ask_id"] != ask["ask_id"]]
    hosts: dict[str, list[Json]] = {}
    for each in [ask, *others][:_MOST_LISTED]:
        hosts.setdefault(_url(each).split("/")[2], []).append(each)
    every = [EVERY_HOST] if len(hosts) > 1 and "session" in ask["options"] else []
    return ask | {"hosts": hosts, "options": [*ask["options"], *every]}


def lines(ask: Json, paint: Paint) -> list[str]:
    rows = []
    for number, (host, group) in enumerate(ask.get("hosts", {}).items()):
        if listed := group if number else group[1:]:
            heading = f"waiting for {one_line(host)}:" if number else "your answer also covers:"
            rows += [paint(heading, "dim"), *(f"  {one_line(_url(each))}" for each in listed)]
    return rows


def answers(ask: Json, answer: Json) -> list[Json]:
    """Returns the parameters of each `loop.answer`. One grant covers a host's other asks."""
    groups = list(ask.get("hosts", {}).values()) or [[ask]]
    if answer.get("answer") == EVERY_HOST:
        return [{"ask_id": group[0]["ask_id"], "answer": "session"} for group in groups]
    covered = groups[0] if answer.get("answer") in ("once", "no") else [ask]
    return [{"ask_id": each["ask_id"], **answer} for each in covered]


def _url(ask: Json) -> str:
    """Returns the URL as the gate parsed it."""
    return str(ask["segments"][0]["text"])
