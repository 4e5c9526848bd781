"""The tools that read, change, list and search files."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Self

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Json
from fuse_daemon.core.validation import AfterValidator, Field, Validated, model_validator
from fuse_daemon.engine.tool import Args, BuiltinTool, CallContext, ToolResult
from fuse_daemon.features.workspace.files import WorkspaceFiles
from fuse_daemon.services.media import decoder

DEFAULT_LINES = 1000
DEFAULT_MATCHES, MAX_MATCHES = 100, 1000
# Above anything that an honest worker sends.
_MAX_REPLY_BYTES = 128 << 10


def _encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair; send valid Unicode") from None
    return text


def _path(text: str) -> str:
    if "\0" in text or len(text) > 4096:
        raise ValueError("must have at most 4096 characters, and no NUL")
    return text


Text = Annotated[str, AfterValidator(_encodable)]
PathText = Annotated[Text, AfterValidator(_path)]
FilePath = Annotated[str, Field(min_length=1), AfterValidator(_encodable), AfterValidator(_path)]


def with_notes(text: str, notes: Sequence[str]) -> str:
    if not notes:
        return text
    return "\n".join(filter(None, [text.removesuffix("\n"), *(f"[{note}]" for note in notes)]))


def _decoded(reply: bytes) -> str:
    return reply[:_MAX_REPLY_BYTES].decode(errors="replace").replace("\0", "\ufffd")


class _FileTool(BuiltinTool[Args]):
    def __init__(self, files: WorkspaceFiles) -> None:
        super().__init__()
        self._files = files

    def check(self, args: Json) -> Json:
        args = super().check(args)
        # The gate then judges the very path that is opened.
        if "path" in args:
            args["path"] = self._files.expand(args["path"]) or "."
        return args

    async def _text(
        self, call: CallContext | None, operation: str, path: str, *rest: object
    ) -> str:
        return _decoded(await self._files.operate(operation, path, *rest, call=call))


class ChangeTool(_FileTool[Args]):
    @abstractmethod
    async def _change(self, args: Args, call: CallContext | None) -> tuple[bytes, list[str]]:
        """The diff and notes. It makes the change only if there is a call."""

    async def preview(self, args: Json) -> str:
        diff, _ = await self._change(self.arguments.model_validate(args), None)
        return _decoded(diff)

    async def _apply(self, args: Args, call: CallContext, summary: str) -> ToolResult:
        diff, notes = await self._change(args, call)
        return ToolResult(with_notes(summary, notes), details={"diff": _decoded(diff)})


class ReadArguments(Validated):
    path: FilePath
    start_line: int = Field(1, ge=0, description="From 1")
    end_line: int = Field(0, ge=-1, description="Inclusive")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if 0 < self.end_line < self.start_line:
            raise ValueError("end_line comes before start_line")
        return self


class ReadFile(_FileTool[ReadArguments]):
    name = "read_file"
    description = (
        f"Read a text file as numbered lines; the first {DEFAULT_LINES} by default. "
        "Also shows an image, or a PDF, where the lines count pages."
    )
    arguments = ReadArguments

    async def execute(self, args: ReadArguments, call: CallContext) -> ToolResult:
        start = max(args.start_line, 1)
        end = args.end_line if args.end_line > 0 else start + DEFAULT_LINES - 1
        if not args.path.lower().endswith(decoder.MEDIA_SUFFIXES):
            try:
                text = await self._text(call, "read_lines", args.path, start, end)
                if not text.startswith("1\t%PDF-"):
                    return ToolResult(text)
            except BadRequest:
                head = await self._files.operate("read_bytes", args.path, 16)
                if not decoder.SIGNATURE.match(head):
                    raise
        data = await self._files.read_whole(args.path, decoder.MAX_MEDIA_BYTES, call)
        pages, sandboxed = (start, max(args.end_line, 0)), self._files.sandboxed
        decoded = await decoder.decode(
            args.path, data, sandboxed=sandboxed, level=self._files.level, pages=pages
        )
        return ToolResult(decoded.text, images=decoded.images)


class WriteArguments(Validated):
    path: FilePath
    content: Text


class WriteFile(ChangeTool[WriteArguments]):
    name = "write_file"
    description = "Create or overwrite a file, and any missing directories."
    arguments = WriteArguments

    async def _change(
        self, args: WriteArguments, call: CallContext | None
    ) -> tuple[bytes, list[str]]:
        return await self._files.change("write", args.path, args.content.encode(), call=call)

    async def execute(self, args: WriteArguments, call: CallContext) -> ToolResult:
        return await self._apply(args, call, f"Wrote {args.path}.")


class EditArguments(Validated):
    path: FilePath
    old_string: Text
    new_string: Text
    replace_all: bool = False

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.old_string:
            raise ValueError("old_string is empty; use write_file to create a file")
        if self.old_string == self.new_string:
            raise ValueError("old_string and new_string are the same")
        return self


class EditFile(ChangeTool[EditArguments]):
    name = "edit_file"
    description = "Replace old_string with new_string. Without replace_all, it must occur once."
    arguments = EditArguments

    async def _change(
        self, args: EditArguments, call: CallContext | None
    ) -> tuple[bytes, list[str]]:
        old, new = args.old_string.encode(), args.new_string.encode()
        return await self._files.change("edit", args.path, old, new, args.replace_all, call=call)

    async def execute(self, args: EditArguments, call: CallContext) -> ToolResult:
        return await self._apply(args, call, f"Edited {args.path}.")


class ListArguments(Validated):
    path: PathText = "."
    glob: PathText = Field("", description="**/*.py searches subdirectories")


class ListDirectory(_FileTool[ListArguments]):
    name = "list_directory"
    description = "List a directory."
    arguments = ListArguments

    async def execute(self, args: ListArguments, call: CallContext) -> ToolResult:
        return ToolResult(await self._text(call, "list_directory", args.path, args.glob))


class GrepArguments(Validated):
    pattern: Text = Field(min_length=1)
    path: PathText = "."
    glob: PathText = Field("", description="Such as *.py")
    case_insensitive: bool = False
    include_ignored: bool = Field(False, description="Also what git ignores, and node_modules")
    max_results: int = Field(DEFAULT_MATCHES, ge=0)


class Grep(_FileTool[GrepArguments]):
    name = "grep"
    description = "Search files with a Python regular expression. Gives path:line:text."
    arguments = GrepArguments

    async def execute(self, args: GrepArguments, call: CallContext) -> ToolResult:
        limit = min(args.max_results or DEFAULT_MATCHES, MAX_MATCHES)
        options = (args.pattern, args.glob, args.case_insensitive, limit, args.include_ignored)
        return ToolResult(await self._text(call, "grep", args.path, *options))
