"""Checks a research report against the event log. All its state comes from events."""

from pathlib import Path

from fuse_daemon.core.events import ROOT, Event, Node
from fuse_daemon.core.payloads import LoopFinished, LoopParked, ToolCalled, ToolReturned, UserInput
from fuse_daemon.engine.extension import LoopExtension

SKILL = "research"
_SOURCES_KEPT = 20_000
_SOURCES_OFFERED = 60
_FAULTS_SHOWN = 40


class Citations(LoopExtension):
    def __init__(self) -> None:
        # By source key, oldest first. A follow-up may cite what an earlier request found.
        self._backed: dict[str, str] = {}
        self._skill_calls: set[str] = set()
        self._researching = False
        self._repair_offered = False

    def observe(self, event: Event) -> None:
        match data := event.data:
            case ToolReturned(name="web_search" | "web_fetch", is_error=False):
                for source in data.sources or ():
                    self._remember(source["url"])
            case _ if event.node_id != ROOT.id:
                pass
            case LoopParked() | LoopFinished():
                self._researching = self._repair_offered = False
                self._skill_calls.clear()
            case UserInput():
                self._repair_offered |= data.by == "fuse"
                self._researching |= _names_skill(next(iter(data.typed.split()), ""))
            case ToolCalled(name="skill") if _names_skill(str(data.args.get("name"))):
                self._skill_calls.add(data.id)
            case ToolReturned(name="skill", is_error=False):
                self._researching |= data.id in self._skill_calls

    async def critique(self, answer: str, node: Node) -> str:
        if self._repair_offered or not (found := self._faults(answer, node)):
            return ""
        # There is nothing that it could cite, as when no search worked.
        from fuse_daemon.features.research.report import UNCITED

        if found == [UNCITED] and not self._backed:
            return ""
        self._repair_offered = True
        usable = list(self._backed.values())[-_SOURCES_OFFERED:] or ["(none)"]
        prompt = Path(__file__).with_name("repair.md").read_text("utf-8").strip()
        return prompt.format(faults=_bullets(found), sources=_bullets(usable))

    async def annotate(self, answer: str, node: Node) -> str:
        if not (found := self._faults(answer, node)):
            return answer
        from fuse_daemon.features.research.report import UNCITED

        if found == [UNCITED]:
            return f"{answer.rstrip()}\n\n---\n**Citation check: this answer cites no source.**"
        warning = "**Citation check: fuse found no backing for these. Do not rely on them.**"
        return f"{answer.rstrip()}\n\n---\n{warning}\n\n{_bullets(found)}"

    def _faults(self, answer: str, node: Node) -> list[str]:
        if not self._researching or node.id != ROOT.id:
            return []
        from fuse_daemon.features.research.report import faults

        found = faults(answer, self._backed)
        if len(found) > _FAULTS_SHOWN:
            found[_FAULTS_SHOWN:] = [f"And {len(found) - _FAULTS_SHOWN} more."]
        return found

    def _remember(self, url: str) -> None:
        from fuse_daemon.features.research.report import source_key

        key = source_key(url)
        self._backed.pop(key, None)
        self._backed[key] = url
        if len(self._backed) > _SOURCES_KEPT:
            del self._backed[next(iter(self._backed))]


def _names_skill(text: str) -> bool:
    return text.strip().removeprefix("/").lower() == SKILL


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
