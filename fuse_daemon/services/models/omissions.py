"""The parts of a request that a model has refused, and that later requests go without."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.services.models.base import AssistantMessage, Message, Request
from fuse_daemon.services.models.wire.tools import listed

_NO_IMAGE = "\n[An image is left out here, as the model's provider refused it.]"


class Omissions(Struct, frozen=True):
    # Names from the encoder's `optional_fields`.
    fields: frozenset[str] = frozenset()
    # Hashes of the images' URLs.
    images: frozenset[int] = frozenset()
    all_images: bool = False
    tools: frozenset[str] = frozenset()
    max_tools: int | None = None
    # The replies whose thinking was refused.
    thinking_of: frozenset[AssistantMessage] = frozenset()
    # The account's tokens per minute, which the prompt and the output limit must fit together.
    allowance: int | None = None

    def __or__(self, other: Self) -> "Omissions":
        return Omissions(
            self.fields | other.fields,
            self.images | other.images,
            self.all_images or other.all_images,
            self.tools | other.tools,
            other.max_tools or self.max_tools,
            self.thinking_of | other.thinking_of,
            other.allowance or self.allowance,
        )

    def apply(self, request: Request) -> Request:
        if self.tools:
            request = replace(request, tools=[t for t in request.tools if t.name not in self.tools])
        if self.images or self.all_images or self.thinking_of:
            request = replace(request, messages=[*map(self._message, request.messages)])
        return request

    def notices(self, before: Self, alias: str) -> list[str]:
        """What the user should hear about the omissions that `before` does not have."""
        texts = []
        if self.all_images and not before.all_images:
            texts.append(f"`{alias}` refuses images, so it gets text only.")
        elif count := len(self.images - before.images):
            which = "an image" if count == 1 else f"{count} images"
            texts.append(f"`{alias}` refused {which}, and goes on without. Others are still sent.")
        if tools := sorted(self.tools - before.tools):
            texts.append(f"`{alias}` refused the schema of {listed(tools)}, and goes on without.")
        if "effort" in self.fields - before.fields:
            texts.append(f"`{alias}` refused the effort that was set, so it uses its default.")
        if {"summary", "thinking"} & (self.fields - before.fields):
            texts.append(f"`{alias}` refused the request for its thinking, so none may be shown.")
        if self.allowance and not before.allowance:
            texts.append(
                f"The account for `{alias}` allows {self.allowance} tokens a minute, so each "
                "reply's limit is lowered to fit."
            )
        return texts

    def _message(self, message: Message) -> Message:
        if isinstance(message, AssistantMessage):
            return replace(message, provider_state={}) if message in self.thinking_of else message
        kept = (
            ()
            if self.all_images
            else tuple(i for i in message.images if hash(i) not in self.images)
        )
        if len(kept) == len(message.images):
            return message
        return replace(message, content=message.content + _NO_IMAGE, images=kept)
