"""Slash commands that only show something. Each returns printable lines."""

from typing import Any

from fuse_client.daemon.wire import Json
from fuse_client.display import asks
from fuse_client.display.calls import decision_text, diff_lines, summary
from fuse_client.display.output import OutputLines
from fuse_client.display.review import review_lines
from fuse_client.display.style import clip, count
from fuse_client.shell.context_view import context_lines, cost_lines
from fuse_client.shell.conversation import Conversation
from fuse_client.shell.live import tree_rows
from fuse_client.shell.scrollback import Scrollback
from fuse_proto.text import one_line

_AUDIT_ROWS = 20
_JOB_ROWS = 5


class Reports:
    def __init__(self, conversation: Conversation, screen: Scrollback) -> None:
        self._conversation = conversation
        self._screen = screen

    async def approvals(self) -> list[str]:
        grants = (await self._facts()).get("grants") or ()
        lines = [_waiting_line(ask["payload"]) for ask in self._conversation.state.asks.values()]
        known = self._conversation.state.granted_for
        calls = [
            known.get(grant, f"an earlier {grant.rpartition(':')[0]} call") for grant in grants
        ]
        lines += [f"allowed for this session: {one_line(call)}" for call in dict.fromkeys(calls)]
        return lines or ["No approval is waiting, and nothing is allowed for this session."]

    async def queue(self) -> list[str]:
        queue = (await self._facts()).get("queue") or ()
        lines = [f"{n}. {clip(one_line(text), 200)}" for n, text in enumerate(queue, 1)]
        return lines or ["No message is queued."]

    async def agents(self) -> list[str]:
        state = self._conversation.state
        agents = state.earlier_agents | state.agents
        rows = tree_rows(agents, self._screen.width - 3, self._screen.paint, state)
        return rows or ["No subagent has been started."]

    async def diff(self) -> list[str]:
        diff = await self._fetch("loop.diff", "diff")
        return diff_lines(diff, self._screen.paint) if diff else ["No changes."]

    async def review(self) -> list[str]:
        if not (review := await self._fetch("loop.review", "review")):
            return ["Nothing has happened yet."]
        return review_lines(review, self._screen.paint, self._screen.width - 3)

    async def audit(self) -> list[str]:
        decisions = await self._fetch("loop.audit", "decisions", limit=_AUDIT_ROWS)
        lines = [self._audit_line(decision) for decision in decisions or ()]
        return lines or ["No decisions yet."]

    async def jobs(self) -> list[str]:
        lines: list[str] = []
        whole: list[str] = []
        paint = self._screen.paint
        for job in await self._fetch("loop.jobs", "jobs") or ():
            if "pid" in job:  # started with `&`
                lines.append(
                    f"{paint('Process ' + str(job['pid']), 'bold')}  {one_line(job['command'])}"
                )
                continue
            title = paint(f"Job {job['id']} {one_line(job['status'])}", "bold")
            lines.append(f"{title}  {one_line(job['command'])}")
            output = OutputLines()
            printed = [*output.add(job["output"]), *filter(None, [output.open_line])]
            rows = [paint(f"  │ {line}".rstrip(), "dim") for line in printed]
            if len(rows) > _JOB_ROWS:
                lines.append(paint("  … Ctrl+O shows earlier lines", "dim"))
            lines += rows[-_JOB_ROWS:]
            whole += ["", f"  {title}", *rows]
        if whole:
            self._conversation.transcript.folded = whole[1:]
        return lines or ["No background jobs."]

    async def mcp(self) -> list[str]:
        await self._conversation.ready()
        lines = []
        for server in await self._fetch("loop.mcp", "servers") or ():
            offers = count(len(server["tools"]), "tool")
            facts = [server["transport"], server["status"], server.get("error") or offers]
            name = self._screen.paint(one_line(server["name"]), "bold")
            lines.append(f"{name}  {one_line(' · '.join(facts))}")
        return lines or ["No MCP server is configured. Add one with `fuse mcps add`."]

    async def context(self) -> list[str]:
        await self._conversation.ready()
        report = await self._conversation.control("loop.context")
        return context_lines(report, await self._facts(), self._screen.paint)

    async def cost(self) -> list[str]:
        return cost_lines(await self._facts())

    def _audit_line(self, decision: Json) -> str:
        what = clip(summary(decision["tool"], decision.get("args")), 120)
        if (decision.get("args") or {}).get("unsandboxed"):
            what = f"[unsandboxed] {what}"
        why = self._screen.paint(decision_text(decision), "dim")
        return f"#{decision['seq']} {one_line(decision['tool'])} {what}  {why}"

    async def _facts(self) -> Json:
        await self._conversation.refresh()
        return self._conversation.state.facts

    async def _fetch(self, method: str, key: str, **params: object) -> Any:
        if not self._conversation.state.loop_id:
            return None
        return (await self._conversation.control(method, **params))[key]


def _waiting_line(ask: Json) -> str:
    what = summary(ask["tool"], ask.get("args")) if "tool" in ask else one_line(ask["question"])
    return f"waiting: {asks.title(ask)} {what}"
