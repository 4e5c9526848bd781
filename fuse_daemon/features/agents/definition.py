"""One subagent's file: front matter, then its prompt."""

import re
from pathlib import Path

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.front_matter import BrokenFile, parse_markdown
from fuse_daemon.core.setup_items import SetupItem, faulty
from fuse_daemon.engine.agent.roster import NamedAgent
from fuse_policy.patterns import KNOWN_TOOLS
from fuse_policy.restrictions import readings

MAX_NAME = 64
_KEYS = ("name", "description", "tools", "disallowed_tools", "model", "max_turns")
# Other agents' names that a permission rule does not know.
_TOOL_NAMES = {"ls": "list_directory", "askuserquestion": "ask_user", "applypatch": "apply_patch"}


def parse_agent(
    content: bytes, path: Path, config: Config
) -> tuple[NamedAgent | None, list[SetupItem]]:
    """Also returns what the user should know of it."""
    file = parse_markdown(content, _KEYS)
    if not file.has_front_matter and not re.search("(?mi)^description:", file.body):
        detail = "it has no front matter, so it defines no agent."
        return None, [SetupItem("agent", "unused", str(path), "", detail)]
    if not file.text("description"):
        raise BrokenFile("start it with `name` and `description` between two lines of `---`.", 1)
    name = file.text("name") or path.stem
    if len(name) > MAX_NAME or not name.isprintable():
        raise BrokenFile(f"give it a `name` of at most {MAX_NAME} printable characters.")
    turns = file.text("max_turns")
    if turns and not re.fullmatch("[1-9][0-9]{,5}", turns):
        raise BrokenFile("write `maxTurns` as a whole number.", file.fields["max_turns"][1])
    written = file.items("tools", spaces_divide=True)
    everything = written[:1] in (["*"], ["all"], ["All"], ["inherit"]) or (
        not written and "[" not in file.fields.get("tools", ("", 0))[0]
    )
    tools = None if everything else _tools(written)
    wanted = file.text("model")
    model = alias_for(wanted, config)
    notes = [f"It runs on {model}."] if model else []
    if not model and wanted.lower() not in ("", "inherit"):
        notes.append(f"No alias of yours fits the model {wanted}, so it runs on its parent's.")
    if missing := [tool for tool in tools or () if not _exists(tool)]:
        notes.append(f"fuse has no tool {', '.join(missing)}.")
    if tools is not None and (narrowed := [tool for tool in written if "(" in tool]):
        notes.append(
            f"It gets the whole tool for {', '.join(narrowed)}; the gate judges each call."
        )
    if file.other_keys:
        notes.append(f"fuse has no use for {', '.join(file.other_keys)}.")
    disallowed = _tools(file.items("disallowed_tools", spaces_divide=True))
    description = file.text("description").replace("\\n", " ")
    agent = NamedAgent(name, description, file.body, tools, disallowed, model, int(turns or 0))
    items = [SetupItem("agent", "loaded", str(path), name, " ".join(notes))]
    return agent, items + [faulty("agent", path, file.warning)] * bool(file.warning)


def alias_for(model: str, config: Config) -> str:
    """The alias of that name, else one whose name or id holds it, or its family such as `opus`.

    A built-in alias is never guessed: it needs a gateway that the user may not have.
    """
    models, wanted = config.models, model.lower().removesuffix("[1m]")
    if wanted in ("", "inherit"):
        return ""
    own = {models.default: models.resolve(), **(models.model_extra or {})}
    usable = (models.aliases if config.gateway.model_fields_set else {}) | own
    if exact := next((name for name in usable if name.lower() == wanted), ""):
        return exact
    for word in (wanted, *re.findall("opus|sonnet|haiku|fable", wanted)):
        for name, alias in own.items():
            if word in f"{name} {alias.id}".lower():
                return name
    return ""


def _tools(written: list[str]) -> tuple[str, ...]:
    names = (tool.partition("(")[0].strip() for tool in written)
    return tuple(dict.fromkeys(_TOOL_NAMES.get(name.lower(), name) for name in names if name))


def _exists(tool: str) -> bool:
    return any(each.text.partition(":")[0] in KNOWN_TOOLS for each in readings(tool))
