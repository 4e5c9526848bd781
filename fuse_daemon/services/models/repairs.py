"""Works out from a refusal which part of a request to leave out of the next attempt."""

import re
from collections.abc import Mapping, Set

from msgspec.structs import replace

from fuse_daemon.services.models.base import AssistantMessage, Request
from fuse_daemon.services.models.omissions import Omissions
from fuse_daemon.services.models.wire.encoder import EncodedRequest
from fuse_daemon.services.models.wire.failures import Failure
from fuse_daemon.services.models.wire.tools import is_external

# A reply with less room than this is of no use: the conversation must shrink instead.
SMALLEST_OUTPUT_LIMIT = 512
# These patterns are compiled at their first use, which spares the daemon's start.
_OVER_ALLOWANCE = r"(?i)request too large.{,300}?limit:? ([0-9]{1,9}),? requested:? ([0-9]{1,9})"
_THINKING_REFUSED = (
    r"(?i)invalid.{,20}signature|signature.{,40}(?:invalid|required)"
    r"|thinking.{,80}cannot be modified"
    r"|invalid_encrypted_content|encrypted.content.{,120}could not|not decrypt"
    r"|invalid .data. in .redacted_thinking|item with id .rs_|of type .reasoning. was provided"
)
_TOO_MANY_TOOLS = (
    r"(?i)tools\W.{,80}?maximum (?:length|number of items is) ([0-9]{1,4})"
    r"|(?:maximum|at most|more than|limit)\D{,20}([0-9]{1,4}) (?:tools|functions)"
)
_TOOL_POSITION = r"(?i)(?:function_?declarations|tools)\W{1,3}([0-9]{1,4})\b"
_SCHEMA = r"(?i)schema|function\.parameters|grammar"
_IMAGE = r"(?i)image|vision\b|multi-?modal"
_TEXT_ONLY = (
    r"(?i)(?:not|n't) (?:support|accept) (?:image(?!s? (?:format|type|larger|over))|vision|multi)"
    r"|image(?:s|_url| inputs?) (?:is|are) (?:only|not) supported|support image input"
    r"|must be a string|not a (?:multi-?modal|vision)|unknown variant .image_url|text.only"
)
_TOO_MANY_IMAGES = (
    r"(?i)too (?:many images|much media)|number of images|contains [0-9]{1,4} images"
    r"|(?:maximum|at most|more than|up to)\D{,12}[0-9]{1,4} image"
)
_MAX_SINGLE_SUSPECTS = 4


class RepairSearch:
    """For one call. A repair is only proved when the request then succeeds."""

    def __init__(
        self,
        request: Request,
        known: Omissions,
        accepted_images: Set[int],
        optional_fields: Mapping[str, str],
    ) -> None:
        self.request, self.omissions = request, known
        self._accepted_images, self._optional_fields = accepted_images, optional_fields
        self._known_images = known.images
        self._image_guesses: list[frozenset[int]] | None = None

    def repair(self, failure: Failure, sent: EncodedRequest) -> bool:
        """Whether it changed something that makes another attempt worth it."""
        if over := re.search(_OVER_ALLOWANCE, failure.evidence):
            return self._lower_the_limit(int(over[1]), int(over[2]), sent)
        if failure.blames_key or failure.blames_quota or failure.status == 429:
            return False
        if failure.is_overflow and failure.status != 413:
            return False
        refused = failure.status in (400, 422)
        if refused and (found := self._named_part(failure.evidence, sent)):
            self.omissions |= found
            return True
        # Some servers answer 404 or 500 to an image, and many do not name it.
        names_image = re.search(_IMAGE, failure.evidence) and not failure.wait_seconds
        suspect = refused or failure.status == 413 or (failure.status in (404, 500) and names_image)
        return bool(suspect) and self._drop_images(failure)

    def _lower_the_limit(self, allowed: int, requested: int, sent: EncodedRequest) -> bool:
        room = sent.max_tokens - max(requested - allowed, 1)
        if room < SMALLEST_OUTPUT_LIMIT:
            return False
        self.request = replace(self.request, max_tokens=room * 9 // 10)
        self.omissions |= Omissions(allowance=allowed)
        return True

    def _named_part(self, error: str, sent: EncodedRequest) -> Omissions | None:
        if re.search(_THINKING_REFUSED, error):
            replies = (m for m in self.request.messages if isinstance(m, AssistantMessage))
            thinking = frozenset(reply for reply in replies if reply.provider_state)
            if thinking - self.omissions.thinking_of:
                return Omissions(thinking_of=thinking)
        if limit := re.search(_TOO_MANY_TOOLS, error):
            count = int(limit[1] or limit[2])
            if 0 < count < len(sent.tools.names) and count != self.omissions.max_tools:
                return Omissions(max_tools=count)
        elif tools := _blamed_tools(error, sent):
            return Omissions(tools=tools)
        words = self._optional_fields
        fields = frozenset(name for name in sent.fields if re.search(words[name], error, re.I))
        return Omissions(fields=fields) if fields else None

    def _drop_images(self, failure: Failure) -> bool:
        urls = [url for url in images_in(self.request) if hash(url) not in self._known_images]
        if not urls or self.omissions.all_images:
            return False
        if re.search(_TEXT_ONLY, failure.evidence) and not self._accepted_images:
            self.omissions |= Omissions(all_images=True)
            return True
        if self._image_guesses is None:
            self._image_guesses = self._guess_images(urls, failure)
        guess = self._image_guesses.pop(0) if self._image_guesses else frozenset()
        self.omissions = replace(self.omissions, images=self._known_images | guess)
        return bool(guess)

    def _guess_images(self, urls: list[str], failure: Failure) -> list[frozenset[int]]:
        """Each new image alone, the largest first; then all new ones; then the oldest; then all."""
        by_age = [*dict.fromkeys(map(hash, reversed(urls)))][::-1]
        by_size = dict.fromkeys(map(hash, sorted(urls, key=len, reverse=True)))
        new = [image for image in by_size if image not in self._accepted_images]
        guesses = [new]
        if failure.status == 413 or re.search(_IMAGE, failure.evidence):
            singles = [[image] for image in new[:_MAX_SINGLE_SUSPECTS]]
            guesses = [*singles, new, by_age[: len(by_age) // 2], by_age]
        sizes = [*map(len, urls)]
        is_heavy = failure.status == 413 and max(sizes) < sum(sizes) / 2
        if is_heavy or re.search(_TOO_MANY_IMAGES, failure.evidence):
            # No one image is at fault. Without this, each new one would go and the stale ones stay.
            kept = (len(by_age) >> halvings for halvings in range(1, len(by_age).bit_length()))
            guesses = [*(by_age[:-count] for count in kept), *guesses]
        return [*dict.fromkeys(frozenset(guess) for guess in guesses if guess)]


def is_over_allowance(failure: Failure) -> bool:
    return bool(re.search(_OVER_ALLOWANCE, failure.evidence))


def images_in(request: Request) -> list[str]:
    return [
        url for m in request.messages if not isinstance(m, AssistantMessage) for url in m.images
    ]


def _blamed_tools(error: str, sent: EncodedRequest) -> frozenset[str]:
    names, specs = sent.tools.names, sent.tools.specs
    words = set(re.findall(r"[\w-]+", error))
    blamed = [name for name, spec in zip(names, specs, strict=True) if spec.name in words]
    if not (re.search(_SCHEMA, error) and any(map(is_external, blamed))):
        # Gemini's path, `tools[0].function_declarations[7]`, ends in the tool's position.
        position = [int(number) for number in re.findall(_TOOL_POSITION, error)][-1:]
        blamed = [names[index] for index in position if index < len(names)]
        if not position and re.search(_SCHEMA, error):
            blamed = names
    return frozenset(filter(is_external, blamed))
