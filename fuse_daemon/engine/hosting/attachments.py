"""What a user's message carries beside its text."""

import os
import stat
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

import anyio
from msgspec import Struct
from msgspec.structs import asdict, replace

from fuse_daemon.core.config.sections.sandbox import SandboxSection
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Json
from fuse_daemon.core.payloads import UserInput
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.core.validation import AfterValidator, Field, Validated, model_validator
from fuse_daemon.engine.answer_schema import schema_text
from fuse_daemon.services.media.decoder import MAX_MEDIA_BYTES, decode

# With more, the message's event could outgrow one line on the socket.
MAX_IMAGES = 8
MAX_FILES = 20


class Attachment(Validated, extra="forbid"):
    # A file or folder for the agent's own tools to read, through the gate and the sandbox.
    file: str = ""
    # An image that the user chose, from anywhere on the host: its absolute path, or its bytes.
    image: Path | None = None
    data: Annotated[bytes, AfterValidator(b64decode)] | None = Field(None, repr=False)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if [bool(self.file), self.image is not None, self.data is not None].count(True) != 1:
            raise ValueError("give one of `file`, `image` and `data`")
        if self.image and not self.image.is_absolute():
            raise ValueError("`image` must be an absolute path")
        return self


class MessageExtras(Struct, frozen=True):
    # As `data:` URLs, decoded and scaled.
    images: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    # The JSON Schema that the answer must fit.
    output_schema: str = ""

    def mail_body(self, text: str, secrets: Secrets) -> Json:
        typed = {"files": list(self.files), "output_schema": self.output_schema}
        extras = secrets.redact(typed) | {"images": list(self.images)}
        return {"input": secrets.redact(text)} | {k: v for k, v in extras.items() if v}

    def added_to(self, message: UserInput) -> UserInput:
        return replace(message, **asdict(self))

    @classmethod
    def of_mail(cls, body: Json) -> "MessageExtras":
        images, files = tuple(body.get("images", ())), tuple(body.get("files", ()))
        return cls(images, files, body.get("output_schema", ""))


async def check_extras(
    attachments: Sequence[Attachment], output_schema: Json | None, sandbox: SandboxSection
) -> MessageExtras:
    """Raises BadRequest before anything is stored or sent."""
    files = tuple(dict.fromkeys(each.file for each in attachments if each.file))
    pictures = [each for each in attachments if not each.file]
    if len(pictures) > MAX_IMAGES or len(files) > MAX_FILES:
        raise BadRequest(
            f"One message takes {MAX_IMAGES} images and {MAX_FILES} files. Send the rest apart."
        )
    schema = ""
    if output_schema is not None:
        schema = await anyio.to_thread.run_sync(schema_text, output_schema)
    images: list[str] = []
    for number, each in enumerate(pictures, 1):
        data = await anyio.to_thread.run_sync(_read, each.image) if each.image else each.data
        name = str(each.image or f"image {number}")
        decoded = await decode(name, data or b"", sandboxed=sandbox.enabled, level=sandbox.level)
        images += decoded.images
    return MessageExtras(tuple(images), files, schema)


def _read(path: Path) -> bytes:
    try:
        # A named pipe would block, and a device may never end.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise BadRequest(f"{path} is not a regular file. Name an image file.")
        with open(path, "rb") as file:
            return file.read(MAX_MEDIA_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadRequest(f"Cannot read the image {path}: {cause}. Check its path.") from None
