"""Inspects a call of apply_patch. Each path that it changes is a segment."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from fuse_policy.files import PathChecker
from fuse_policy.findings import Finding, InspectionError, Level
from fuse_policy.patterns import exact_pattern, match
from fuse_policy.tools import edit_finding, is_path, path_spellings
from fuse_policy.types import Call, Layer, Place, Settings
from fuse_policy.verdicts import InspectedSegment
from fuse_proto.patch import FilePatch, PatchError, parse
from fuse_proto.tools import TOOLS, traits_of

_EDIT_TOOLS = tuple(name for name, traits in TOOLS.items() if traits.edits)
# Approving these tools for a file also approves the same change in a patch.
_SAME_CHANGE = {"update": "edit_file", "add": "write_file", "move to": "write_file"}


def inspect_patch(call: Call, settings: Settings, place: Place) -> list[InspectedSegment]:
    text, files = call.args.get(traits_of(call.tool).patch), PathChecker(settings, place)
    try:
        patch = parse(text if isinstance(text, str) else "")
        return [each for file in patch for each in _segments(call.tool, file, files, settings)]
    except (PatchError, InspectionError) as error:
        # Not an ask: a yes would cover paths that no rule was tried against.
        unreadable = Finding(Level.DENY, "bad-patch", str(error), layer=Layer.PARSE)
        return [InspectedSegment(call.tool, call.tool, [unreadable], None)]


def _segments(
    tool: str, file: FilePatch, files: PathChecker, settings: Settings
) -> Iterator[InspectedSegment]:
    action = "move" if file.move_to else file.action.lower()
    segment = _segment(tool, action, file.path, files, settings)
    # A rule that keeps a file from being removed, moved or read by other means holds here too.
    if action == "delete":
        also = {"bash": [f"rm {path}" for path in segment.spellings]}
    elif action == "move":
        moves = [f"mv {path} {file.move_to}" for path in segment.spellings]
        also = {"bash": moves, "read_file": list(segment.spellings)}
    else:
        also = {}
    yield replace(segment, also={**segment.also, **also})
    if file.move_to:
        yield _segment(tool, "move to", file.move_to, files, settings)


def _segment(
    tool: str, action: str, given: str, files: PathChecker, settings: Settings
) -> InspectedSegment:
    if not is_path(given):
        raise InspectionError("A path in it is not valid text.")
    # Deleting a link does not touch what it leads to.
    path, follow = files.absolute(given), action not in ("delete", "move")
    real = files.resolve(path, follow or os.path.basename(path) in ("", ".", ".."))
    shown, like = files.shown(real), _SAME_CHANGE.get(action, tool)
    spellings = path_spellings(files, given, real)
    approvals = (match(settings.auto_approve, name, [shown, real]) for name in (tool, like))
    return InspectedSegment(
        like,
        f"{action} {shown}",
        [edit_finding(files, path, follow)],
        real,
        spellings,
        approval=next(filter(None, approvals), None),
        always=exact_pattern(like, shown),
        also=dict.fromkeys(_EDIT_TOOLS, spellings),
    )
