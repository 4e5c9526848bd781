"""The tool that changes several files at once, in the format that OpenAI's models know."""

import os
import re

from fuse_daemon.core.events import Json
from fuse_daemon.core.validation import Validated
from fuse_daemon.engine.tool import BadArguments, CallContext, ToolResult
from fuse_daemon.features.workspace.file_tools import ChangeTool, Text
from fuse_daemon.services.models.base import ModelInfo

MAX_PATCH_CHARACTERS = 4_000_000
# GPT-4.1 and later, Codex, gpt-oss, o3 and o4, under any provider's prefix.
_TRAINED = re.compile(r"gpt-?(4\.1|[5-9](?!\d)|oss)|codex|(?<![a-z0-9])o[34](?![a-z0-9])", re.I)


class PatchArguments(Validated):
    patch: Text


class ApplyPatch(ChangeTool[PatchArguments]):
    name = "apply_patch"
    description = (
        "Change files; all of it applies, or none. Between `*** Begin Patch` and `*** End Patch`: "
        "`*** Add File: path` with `+` lines; `*** Delete File: path`; or `*** Update File: path`, "
        "an optional `*** Move to: path`, and chunks that open with `@@` and an optional line "
        "above them, whose lines start with a space, `-` or `+`."
    )
    arguments = PatchArguments

    def suits(self, model: ModelInfo) -> bool:
        return bool(_TRAINED.search(f"{model.id} {model.alias}"))

    def takes_over(self, tool: str, args: Json) -> Json | None:
        command, directory = args.get("command"), args.get("working_dir") or ""
        if tool != "bash" or not isinstance(command, str) or not isinstance(directory, str):
            return None
        from fuse_proto import patch

        try:
            if not (found := patch.in_command(command)):
                return None
        except patch.PatchError as error:
            raise BadArguments(str(error)) from None
        text, below = found
        return {
            "patch": self._from(os.path.join(*map(self._files.expand, (directory, below))), text)
        }

    def check(self, args: Json) -> Json:
        # Some models were trained with this name for the argument.
        args = super().check({"patch": args.get("input"), **args})
        return {"patch": self._from("", args["patch"])}

    def _from(self, directory: str, text: str) -> str:
        """The patch with its paths as they will be opened, which is how the gate must see them."""

        def full(path: str) -> str:
            return path and os.path.join(directory, self._files.expand(path))

        if len(text) > MAX_PATCH_CHARACTERS or not directory.isprintable():
            limit = f"{MAX_PATCH_CHARACTERS:,} characters"
            raise BadArguments(f"A patch may have {limit}, and its directory only printable ones.")
        from fuse_proto import patch

        try:
            files = patch.parse(text)
        except patch.PatchError as error:
            raise BadArguments(f"No file was changed. {error}") from None
        return patch.render([f._replace(path=full(f.path), move_to=full(f.move_to)) for f in files])

    async def _change(
        self, args: PatchArguments, call: CallContext | None
    ) -> tuple[bytes, list[str]]:
        from fuse_proto import patch

        return await self._files.patch(patch.parse(args.patch), call)

    async def execute(self, args: PatchArguments, call: CallContext) -> ToolResult:
        from fuse_proto import patch

        return await self._apply(args, call, f"Applied: {patch.describe(args.patch)}.")
