"""Encodes and decodes RPC messages."""

import json
from typing import Any, TypeVar

from connectrpc.codec import Codec, proto_binary_codec
from protobuf import Message, message_from_json_value

M = TypeVar("M", bound=Message[Any])


class _JsonCodec:
    """Parses JSON in Python, as deep nesting crashes the native parser."""

    def name(self) -> str:
        return "json"

    def encode(self, message: Message[Any]) -> bytes:
        return message.to_json().encode()

    def decode(self, data: bytes | bytearray, message_class: type[M]) -> M:
        message = message_from_json_value(
            message_class, json.loads(data), ignore_unknown_fields=True
        )
        # Refuses a lone surrogate, which JSON can spell and no store can hold.
        message.to_binary()
        return message


CODECS: tuple[Codec[Any, Any], ...] = (proto_binary_codec(), _JsonCodec())
