"""What `fuse research-probe` prints, from the events alone."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct, field

from fuse_daemon.core.events import ROOT, Event
from fuse_daemon.core.payloads import (
    LoopFinished,
    ModelCallEnd,
    RequestFailed,
    SpawnDone,
    SpawnStart,
    ToolCalled,
    ToolReturned,
    UserInput,
)
from fuse_proto.text import one_line, printable

# Each web tool, and the argument that says what it was called for.
_SUBJECTS = {"web_search": "query", "web_fetch": "url"}
_CAUSE_CHARACTERS = 300


class _Agent(Struct):
    label: str
    status: str = "unfinished"
    calls: Counter[str] = field(default_factory=Counter)
    children: list["_Agent"] = field(default_factory=list)


class _Subject(Struct):
    """A query or a URL."""

    calls: int = 0
    successes: int = 0
    failure: str = "unfinished"


class Digest:
    def __init__(self) -> None:
        self.report = ""
        self._error = ""
        # The root's latest words, and the report that was sent back for repair.
        self._said = self._draft = ""
        self._agents = {ROOT.id: _Agent("root")}
        self._subjects: dict[str, dict[str, _Subject]] = {tool: {} for tool in _SUBJECTS}
        self._running: dict[tuple[str, str], _Subject] = {}
        self._model: Counter[str] = Counter()

    def observe(self, event: Event) -> None:
        agent = self._agents.get(event.node_id, self._agents[ROOT.id])
        match data := event.data:
            case SpawnStart():
                child = self._agents[data.child_node_id] = _Agent(data.label)
                agent.children.append(child)
            case SpawnDone():
                status = f"failed: {_brief(data.err)}" if data.err else "done"
                self._agents[data.child_node_id].status = status
            case ModelCallEnd():
                self._model.update(input=data.input_tokens, output=data.output_tokens, calls=1)
                if event.node_id == ROOT.id:
                    self._said = data.content
            case UserInput(by="fuse"):
                self._draft = self._said
            case ToolCalled() if data.name in _SUBJECTS:
                agent.calls[data.name] += 1
                self._running[event.node_id, data.id] = self._count(data)
            case ToolReturned() if subject := self._running.pop((event.node_id, data.id), None):
                if data.is_error:
                    subject.failure = f"failed: {_brief(data.result)}"
                else:
                    subject.successes += 1
            case RequestFailed() if event.node_id == ROOT.id:
                self._error = data.err
            case LoopFinished():
                agent.status = data.status
                self.report = data.content.strip() if data.status == "done" else ""

    def render(self, interruption: str = "") -> str:
        """`interruption` says why the run was stopped, if it was."""
        model = self._model
        lines = [f"Partial digest: {interruption}.", ""] if interruption else []
        lines += ["== Spawn tree ==", *_tree(self._agents[ROOT.id], "", "")]
        lines += ["", "== Census ==", f"subagents: {len(self._agents) - 1}"]
        lines += [self._census("searches", "web_search"), self._census("fetches", "web_fetch")]
        lines += [
            f"model calls: {model['calls']} ({model['input']} tokens in, {model['output']} out)"
        ]
        lines += ["", "== Search queries ==", *self._list("web_search")]
        lines += ["", "== Fetched URLs ==", *self._list("web_fetch")]
        cause = interruption or self._error or "its last reply was empty"
        missing = f"The root agent did not synthesize a report: {one_line(cause)}"
        if self._draft and not self.report:
            lines += ["", "== Draft that failed the citation check ==", printable(self._draft)]
        return "\n".join([*lines, "", "== Report ==", printable(self.report) or missing])

    def _count(self, call: ToolCalled) -> _Subject:
        text = str(call.args.get(_SUBJECTS[call.name], "(missing)"))
        subject = self._subjects[call.name].setdefault(text, _Subject())
        subject.calls += 1
        return subject

    def _census(self, noun: str, tool: str) -> str:
        subjects = self._subjects[tool].values()
        calls = sum(subject.calls for subject in subjects)
        successes = sum(subject.successes for subject in subjects)
        return f"{noun}: {calls} ({len(subjects)} unique, {successes} succeeded)"

    def _list(self, tool: str) -> list[str]:
        return [
            f"- {one_line(text)}" + ("" if subject.successes else f" [{subject.failure}]")
            for text, subject in self._subjects[tool].items()
        ] or ["(none)"]


def _tree(agent: _Agent, branch: str, indent: str) -> Iterator[str]:
    calls = f"searches: {agent.calls['web_search']}, fetches: {agent.calls['web_fetch']}"
    yield f"{branch}{one_line(agent.label)} [{agent.status}] {calls}"
    for child in agent.children:
        twig, gap = ("└─ ", "   ") if child is agent.children[-1] else ("├─ ", "│  ")
        yield from _tree(child, indent + twig, indent + gap)


def _brief(text: str) -> str:
    short = len(text) <= _CAUSE_CHARACTERS
    return one_line(text if short else text[:_CAUSE_CHARACTERS] + "…")
