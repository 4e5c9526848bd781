"""The traits of each built-in tool. The gate, the engine and the client all read this one table.

It is plain Python, as the one-shot client imports it.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


class Traits:
    def __init__(
        self,
        *subject: str,
        path: str = "",
        reads: str = "",
        patch: str = "",
        edits: bool = False,
        runs: bool = False,
        harmless: bool = False,
        concurrent: bool = False,
        essential: bool = False,
        contained: bool = False,
        repeats: bool = False,
        outside: bool = False,
    ) -> None:
        # The arguments that say what a call is about. They are shown beside the tool's name.
        self.subject = subject
        # The argument that holds a path, and what is read there: `file`, `names` or `tree`.
        self.path, self.reads = path, reads
        # The argument that holds a patch, which names the paths itself.
        self.patch = patch
        # It changes the files at those paths, or runs a command.
        self.edits, self.runs = edits, runs
        # It needs no approval. A rule's glob is matched against its first `subject` argument.
        self.harmless = harmless
        # Neighbouring calls in one reply run at the same time. The shell folds their results.
        self.concurrent = concurrent
        # A small model is offered it too.
        self.essential = essential
        # `loop_server.unattended: contained` may answer its asks.
        self.contained = contained
        # The same call again and again is ordinary use, such as stepping through a program.
        self.repeats = repeats
        # Its result is text that a stranger may have written. The flow guard marks the loop.
        self.outside = outside

    @property
    def changes_workspace(self) -> bool:
        return self.edits or self.runs


TOOLS = {
    "bash": Traits("command", runs=True, essential=True, contained=True),
    "job": Traits("id", "input", runs=True, contained=True, repeats=True),
    "read_file": Traits(
        "path", path="path", reads="file", concurrent=True, essential=True, contained=True
    ),
    "write_file": Traits("path", path="path", edits=True, essential=True, contained=True),
    "edit_file": Traits("path", path="path", edits=True, essential=True, contained=True),
    "apply_patch": Traits("patch", patch="patch", edits=True, contained=True),
    "list_directory": Traits(
        "path", "glob", path="path", reads="names", concurrent=True, contained=True
    ),
    "grep": Traits("pattern", "path", path="path", reads="tree", concurrent=True, contained=True),
    "request_access": Traits("read", "write", "host_port", "publish_port"),
    "web_search": Traits("query", harmless=True, concurrent=True, outside=True),
    "web_fetch": Traits("url", concurrent=True, contained=True, outside=True),
    "skill": Traits("name", harmless=True, concurrent=True),
    "spawn_agent": Traits("label", harmless=True, concurrent=True),
    "ask_user": Traits("question", harmless=True),
    "exit_plan": Traits("plan", harmless=True, essential=True),
}
_MCP_TOOL = Traits(contained=True, outside=True)
_UNKNOWN = Traits()


def traits_of(tool: str) -> Traits:
    return TOOLS.get(tool) or (_MCP_TOOL if tool.startswith("mcp:") else _UNKNOWN)


def patch_in(tool: str, args: "Mapping[str, object]") -> tuple[str, str] | None:
    """The patch that a call carries, also as a command's heredoc, and the directory it is for."""
    traits, command = traits_of(tool), args.get("command")
    if traits.patch and isinstance(text := args.get(traits.patch, args.get("input")), str):
        return text, ""
    if not (traits.patch or traits.runs) or not isinstance(command, str) or "apply" not in command:
        return None
    from fuse_proto.patch import PatchError, in_command

    try:
        return in_command(command)
    except PatchError:
        return None


def edited_paths(tool: str, args: "Mapping[str, object]") -> list[str]:
    """The files that a call of an edit tool changes, as it names them."""
    traits = traits_of(tool)
    if not traits.edits:
        return []
    if not (found := patch_in(tool, args)):
        return [path] if isinstance(path := args.get(traits.path), str) and "\0" not in path else []
    from fuse_proto.patch import PatchError, parse

    try:
        files = parse(found[0])
    except PatchError:
        return []
    paths = (path for file in files for path in (file.path, file.move_to) if path)
    return [os.path.join(found[1], path) for path in paths]
