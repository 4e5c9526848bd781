"""Inspects a call of any tool but bash and web_fetch. Such a call is a single segment."""

import json
import os

from msgspec.structs import replace

from fuse_policy.files import PathChecker
from fuse_policy.findings import Finding, InspectionError, Level, quote
from fuse_policy.patterns import exact_pattern, match
from fuse_policy.sensitive import inside
from fuse_policy.types import Call, Layer, Place, Settings
from fuse_policy.verdicts import InspectedSegment
from fuse_proto.tools import Traits, traits_of

_READ_ONLY = Finding(Level.READ, "read-only-tool", "The tool only reads.", layer=Layer.SAFELIST)


def inspect_call(call: Call, settings: Settings, place: Place) -> InspectedSegment:
    traits = traits_of(call.tool)
    if traits.path:
        try:
            return _file_tool(call, traits, settings, place)
        except InspectionError as refusal:
            unreadable = Finding(Level.FORCED, "bad-path", str(refusal), layer=Layer.PARSE)
            return InspectedSegment(call.tool, call.tool, [unreadable], None)
    arguments = json.dumps(call.args, sort_keys=True, default=repr)
    if traits.harmless:
        key = str(call.args.get(traits.subject[0], ""))
        return InspectedSegment(call.tool, f"{call.tool} {key}", [_READ_ONLY], arguments, [key])
    unknown = Finding(Level.GRAY, "unknown-tool", f"It is not known what {quote(call.tool)} does.")
    server_tool = call.tool.partition(":")[2]
    return InspectedSegment(
        call.tool,
        f"{call.tool} {arguments}",
        [unknown],
        arguments,
        approval=match(settings.auto_approve, call.tool),
        always=exact_pattern("mcp", server_tool) if call.tool.startswith("mcp:") else "",
    )


def _file_tool(call: Call, traits: Traits, settings: Settings, place: Place) -> InspectedSegment:
    given = call.args.get(traits.path) or ("." if traits.reads in ("names", "tree") else "")
    if not given or not is_path(given):
        raise InspectionError(f"Its `{traits.path}` is missing, or is not a valid path.")
    files = PathChecker(settings, place)
    path = files.absolute(given)
    real = files.resolve(path) if traits.edits else files.resolve_for_reading(path)
    shown = files.shown(real)
    findings = [_READ_ONLY]
    if traits.edits:
        findings = [edit_finding(files, path)]
    elif traits.reads == "names":
        findings += filter(None, [files.listing(path)])
    else:
        findings += filter(None, [files.read(path, tree=traits.reads == "tree")])
        glob = call.args.get("glob")
        if traits.reads == "tree" and glob and is_path(glob):
            findings += filter(None, [files.read(os.path.join(real, glob))])
    return InspectedSegment(
        call.tool,
        f"{call.tool} {shown}",
        findings,
        real,
        spellings=path_spellings(files, given, real),
        approval=match(settings.auto_approve, call.tool, [shown, real]),
        always=exact_pattern(call.tool, shown),
    )


def edit_finding(files: PathChecker, path: str, follow_last: bool = True) -> Finding:
    finding = replace(files.write(path, follow_last=follow_last), layer=Layer.EDIT_SCOPE)
    # As with a redirect, no allow pattern reaches out of the write roots.
    return replace(finding, level=Level.GUARDED) if finding.level is Level.ASK else finding


def path_spellings(files: PathChecker, given: str, real: str) -> list[str]:
    home, written = files.place.home, os.path.normpath(files.absolute(given))
    from_home = [f"~{real.removeprefix(home)}"] if inside(real, home) else []
    return [given, files.shown(real), real, files.shown(written), *from_home]


def is_path(value: object) -> bool:
    return isinstance(value, str) and not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value)
