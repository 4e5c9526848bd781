"""The APIs that fuse speaks, by their name in an alias's `api`."""

from msgspec import Struct

from fuse_daemon.services.models.wire.decoder import ReplyDecoder
from fuse_daemon.services.models.wire.encoder import RequestEncoder


class ModelCodec(Struct, frozen=True):
    encoder: type[RequestEncoder]
    decoder: type[ReplyDecoder]


def codec_of(api: str) -> ModelCodec:
    """A first task imports only the one that it needs."""
    if api == "messages":
        from fuse_daemon.services.models.messages.decoder import MessagesDecoder
        from fuse_daemon.services.models.messages.encoder import MessagesEncoder

        return ModelCodec(MessagesEncoder, MessagesDecoder)
    if api == "responses":
        from fuse_daemon.services.models.responses.decoder import ResponsesDecoder
        from fuse_daemon.services.models.responses.encoder import ResponsesEncoder

        return ModelCodec(ResponsesEncoder, ResponsesDecoder)
    from fuse_daemon.services.models.chat.decoder import ChatDecoder
    from fuse_daemon.services.models.chat.encoder import ChatEncoder

    return ModelCodec(ChatEncoder, ChatDecoder)
