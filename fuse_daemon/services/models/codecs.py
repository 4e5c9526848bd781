"""The APIs that fuse speaks, by their name in an alias's `api`."""

from msgspec import Struct

from fuse_daemon.services.models.chat.decoder import ChatDecoder
from fuse_daemon.services.models.chat.encoder import ChatEncoder
from fuse_daemon.services.models.messages.decoder import MessagesDecoder
from fuse_daemon.services.models.messages.encoder import MessagesEncoder
from fuse_daemon.services.models.responses.decoder import ResponsesDecoder
from fuse_daemon.services.models.responses.encoder import ResponsesEncoder
from fuse_daemon.services.models.wire.decoder import ReplyDecoder
from fuse_daemon.services.models.wire.encoder import RequestEncoder


class ModelCodec(Struct, frozen=True):
    encoder: type[RequestEncoder]
    decoder: type[ReplyDecoder]


CODECS = {
    "chat": ModelCodec(ChatEncoder, ChatDecoder),
    "messages": ModelCodec(MessagesEncoder, MessagesDecoder),
    "responses": ModelCodec(ResponsesEncoder, ResponsesDecoder),
}
