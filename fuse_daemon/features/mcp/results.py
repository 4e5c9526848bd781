"""What a server returned, as the text and images that a model gets."""

import base64
import json
from collections.abc import Callable, Iterable

from mcp_types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from fuse_daemon.engine.tool import ToolResult

MAX_TEXT = 100_000
_MAX_IMAGES = 4
_MAX_IMAGE = 5 << 20
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Kept past the limit until the text is cleaned, so that no secret is cut in two.
_MARGIN = 64 << 10

Part = ContentBlock | TextResourceContents | BlobResourceContents


def from_call(result: CallToolResult, clean: Callable[[str], str]) -> ToolResult:
    parts: list[Part] = list(result.content)
    structured = result.structured_content
    if structured is not None and not _repeated(structured, parts):
        parts.append(TextContent(text=json.dumps(structured, ensure_ascii=False)))
    return from_parts(parts, clean, result.is_error)


def from_parts(
    parts: Iterable[Part], clean: Callable[[str], str], failed: bool = False
) -> ToolResult:
    images: list[str] = []
    whole = "\n".join(_text(part, images) for part in parts)
    text = clean(whole[: MAX_TEXT + _MARGIN])
    if len(whole) > MAX_TEXT:
        text = f"{text[:MAX_TEXT]}\n[cut: the result has {len(whole)} characters]"
    return ToolResult(text or "(no content)", "error" if failed else "success", {}, tuple(images))


def _repeated(structured: object, parts: list[Part]) -> bool:
    """Whether the text parts already hold the structured result, as with most servers."""
    texts = [part.text for part in parts if isinstance(part, TextContent)]
    if isinstance(structured, dict) and len(structured) == 1 and [*structured.values()] == texts:
        return True
    try:
        values = [json.loads(text) for text in texts if len(text) <= MAX_TEXT]
    except (ValueError, RecursionError):
        return False
    return structured in (*values, {"result": values}, *({"result": value} for value in values))


def _text(part: Part, images: list[str]) -> str:
    match part:
        case TextContent() | TextResourceContents():
            return part.text
        case EmbeddedResource():
            return f"[resource {part.resource.uri}]\n{_text(part.resource, images)}"
        case ResourceLink():
            return f"[resource link {part.uri}] {part.name} {part.description or ''}".rstrip()
        case ImageContent() | AudioContent():
            return _binary(part.data, part.mime_type, images)
        case BlobResourceContents():
            return _binary(part.blob, part.mime_type or "application/octet-stream", images)


def _binary(encoded: str, media_type: str, images: list[str]) -> str:
    encoded, kind = "".join(encoded.split()), media_type.lower().partition(";")[0]
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        return f"[{media_type}, left out: it is not base64]"
    if kind.startswith("text/") or kind == "application/json":
        return data.decode(errors="replace")
    if kind in _IMAGE_TYPES and len(data) <= _MAX_IMAGE and len(images) < _MAX_IMAGES:
        images.append(f"data:{kind};base64,{encoded}")
        return f"[image {len(images)}: {kind}]"
    return f"[{media_type}, {len(data)} bytes, left out]"
