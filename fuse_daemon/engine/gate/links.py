"""The links that a conversation was given, folded from its events.

Invariant: no link counts that the agent could have composed. So none comes from the model's own
text, a summary, a subagent's task or answer, or a command's output.
"""

import json
import os
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from fuse_daemon.core.events import Event, Json
from fuse_daemon.core.payloads import (
    PermissionDecision,
    QuestionAnswered,
    QuestionAsked,
    ToolCalled,
    ToolReturned,
    UserInput,
)
from fuse_policy.fetch.url import Url, parse_url
from fuse_policy.types import Layer, Place, Verdict
from fuse_proto.tools import traits_of

MAX_LINKS = 20_000
_REST = r"(?:(?!\]\()[^\s<>\"'`\\]){1,2048}"
_LINK = re.compile(rf"https?://{_REST}", re.IGNORECASE)
# People leave the scheme out.
_BARE_LINK = re.compile(rf"(?<![\w./@-])[\w-]{{1,63}}\.[a-z]{_REST}", re.IGNORECASE)
_CLOSING = ".,;:!?)]}*_"


class GivenLinks:
    def __init__(self, place: Place, remote_servers: Container[str]) -> None:
        """`remote_servers` names the MCP servers that run on another machine."""
        self._place, self._remote_servers = place, remote_servers
        # Oldest first.
        self._links: dict[str, None] = {}
        self._calls: dict[tuple[str, str], ToolCalled] = {}
        self._options: dict[str, set[str]] = {}
        self._files_changed = self._commands_ran = self._local_server_ran = False

    def __contains__(self, url: object) -> bool:
        return url in self._links

    def observe(self, event: Event) -> None:
        match data := event.data:
            case UserInput() if not event.depth and data.by != "fuse":
                self._add(_typed_links(data.typed or data.content))
            case QuestionAsked():
                self._options[data.ask_id] = {option.label for option in data.options}
            case QuestionAnswered():
                offered = self._options.pop(data.ask_id, set())
                self._add(_typed_links(" ".join(set(data.choices) - offered)))
            case ToolCalled():
                self._calls[event.node_id, data.id] = data
            case PermissionDecision(verdict=Verdict.ALLOW):
                traits = traits_of(data.tool)
                self._files_changed |= traits.changes_workspace and data.layer != Layer.SAFELIST
                self._commands_ran |= traits.runs
                self._local_server_ran |= self._is_local_mcp(data.tool)
            case ToolReturned() if call := self._calls.pop((event.node_id, data.id), None):
                # An error may quote the call.
                self._add(() if data.is_error else self._given_by(call, data))

    def follow_redirect(self, node_id: str, call_id: str, target: str) -> None:
        """Where a given link redirects to is given too. A composed URL could name its target."""
        call = self._calls.get((node_id, call_id))
        if call and any(str(url) in self for url in _parsed([str(call.args.get("url"))])):
            self._add(_parsed([target]))

    def _given_by(self, call: ToolCalled, result: ToolReturned) -> Iterable[Url]:
        traits = traits_of(call.name)
        if not traits.outside:
            # Once the agent has changed a file, any file may hold a link of its own making.
            untouched = not (self._files_changed or self._local_server_ran)
            is_source = traits.reads == "file" and untouched and self._is_users(call.args)
            return _links(result.result) if is_source else ()
        sent = unquote(json.dumps(call.args, ensure_ascii=False)).lower()
        if call.name.startswith("mcp:"):
            # Which file it reads is not known, so it may be a command's saved output.
            has_written = self._files_changed or self._commands_ran
            may_read_files = has_written and self._is_local_mcp(call.name)
            # A tool may build a link from its arguments.
            found = () if may_read_files else _links(result.result)
            return (url for url in found if url.host not in sent)
        sources = _parsed(source["url"] for source in result.sources or ())
        if "url" in traits.subject:
            return (*sources, *_links(result.result))
        return (url for url in sources if unquote(url.host + url.target).lower() not in sent)

    def _is_local_mcp(self, tool: str) -> bool:
        server = tool.removeprefix("mcp:").partition("/")[0]
        return tool.startswith("mcp:") and server not in self._remote_servers

    def _is_users(self, args: Json) -> bool:
        """Even `echo` leaves its words in files elsewhere: in its saved output, and in /proc."""
        path, place = str(args.get("path")), self._place
        if path.startswith(("~", "$")) or "\0" in path:
            return False
        real = Path(os.path.realpath(Path(place.workspace, path)))
        own = os.path.realpath(place.scratch)
        return real.is_relative_to(place.workspace) and not real.is_relative_to(own)

    def _add(self, urls: Iterable[Url]) -> None:
        for url in map(str, urls):
            self._links.pop(url, None)
            self._links[url] = None
            if len(self._links) > MAX_LINKS:
                del self._links[next(iter(self._links))]


def _typed_links(text: str) -> Iterator[Url]:
    yield from _links(text)
    yield from _links(" ".join(f"https://{bare}" for bare in _BARE_LINK.findall(text)))


def _links(text: str) -> Iterator[Url]:
    """A sentence's or Markdown's closing characters may or may not be part of a link."""
    for link in dict.fromkeys(_LINK.findall(text)):
        bare = link.rstrip(_CLOSING)
        yield from _parsed({bare, link[: len(bare) + 1]})


def _parsed(texts: Iterable[str]) -> Iterator[Url]:
    for text in texts:
        with suppress(ValueError):
            yield parse_url(text)
