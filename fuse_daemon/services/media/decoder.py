"""Decodes an image or a PDF in a sandboxed child that has no secret, network or workspace."""

import re
import sys

import anyio
import msgspec

from fuse_daemon.core.errors import BadRequest, FuseError
from fuse_sandbox.interpreter import library_mounts
from fuse_sandbox.process import run_process
from fuse_sandbox.spec import SandboxError, SandboxLevel, Spec

MAX_MEDIA_BYTES = 32 << 20
MEDIA_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".pdf")
SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|%PDF-", re.DOTALL)
_SECONDS = 60
_WORKER = (sys.executable, "-I", "-m", "fuse_daemon.services.media.worker")
_DATA_URL = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]+")
# Each child may take 2 GiB.
_CHILDREN = anyio.lowlevel.RunVar[anyio.Semaphore]("media decoders")


class Decoded(msgspec.Struct, frozen=True):
    text: str = ""
    # As `data:` URLs.
    images: tuple[str, ...] = ()
    error: str = ""


async def decode(
    name: str,
    data: bytes,
    *,
    sandboxed: bool,
    level: SandboxLevel = "full",
    pages: tuple[int, int] | None = None,
) -> Decoded:
    """`pages` is a PDF's first and last page, with 0 for its end. Without it, a PDF is refused."""
    if len(data) > MAX_MEDIA_BYTES:
        limit = f"{MAX_MEDIA_BYTES >> 20} MiB"
        raise BadRequest(f"{name} is too large: over {limit}. Make a smaller copy, and use that.")
    spec = Spec(mounts=library_mounts(), enabled=sandboxed, level=level)
    if (children := _CHILDREN.get(None)) is None:
        _CHILDREN.set(children := anyio.Semaphore(2))
    try:
        async with children:
            argv = (*_WORKER, *map(str, pages or ()))
            ran = await run_process(spec, argv, input=data, timeout=_SECONDS)
        decoded = msgspec.json.decode(ran.stdout, type=Decoded)
    except TimeoutError:
        decoded = Decoded(error=f"decoding it took over {_SECONDS} s. Make a smaller copy")
    except msgspec.DecodeError:
        decoded = Decoded(error="the decoder crashed on it. It may be corrupt, or too large")
    except SandboxError as error:
        raise FuseError(str(error)) from None
    if decoded.error or not all(map(_DATA_URL.fullmatch, decoded.images)):
        raise BadRequest(f"Cannot read {name}: {decoded.error[:300] or 'it is corrupt'}.")
    return decoded
