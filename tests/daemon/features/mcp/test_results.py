from base64 import b64encode

import pytest
from mcp_types import CallToolResult

from fuse_daemon.features.mcp.results import MAX_TEXT, from_call


def convert(*content, **more):
    result = CallToolResult.model_validate({"content": content} | more)
    return from_call(result, lambda text: text.replace("secret", "***"))


def text(words):
    return {"type": "text", "text": words}


def binary(kind, media_type, data=b"abc"):
    return {"type": kind, "mimeType": media_type, "data": b64encode(data).decode()}


@pytest.mark.parametrize(
    ("content", "structured", "shown"),
    [
        ([], None, "(no content)"),
        ([], {"a": "é"}, '{"a": "é"}'),
        ([text("Found one.")], {"a": 1}, 'Found one.\n{"a": 1}'),
        ([text('{ "a": 1 }')], {"a": 1}, '{ "a": 1 }'),
        ([text("plain")], {"result": "plain"}, "plain"),
        ([text("1"), text("2")], {"result": [1, 2]}, "1\n2"),
    ],
)
def test_a_structured_result_is_shown_once(content, structured, shown):
    assert convert(*content, structuredContent=structured).text == shown


def test_only_a_few_images_of_known_types_reach_the_model():
    result = convert(
        binary("image", "image/svg+xml"),
        binary("audio", "audio/wav"),
        binary("image", "image/png") | {"data": "not.base64"},
        *[binary("image", "IMAGE/PNG")] * 5,
    )
    assert result.images == ("data:image/png;base64,YWJj",) * 4
    assert result.text.count("left out") == 4


def test_text_is_cleaned_after_decoding_and_before_cutting():
    blob = {"uri": "a://b", "mimeType": "text/plain", "blob": b64encode(b"a secret").decode()}
    assert convert({"type": "resource", "resource": blob}).text == "[resource a://b]\na ***"
    assert "sec" not in convert(text("x" * (MAX_TEXT - 3) + "secret" + "x" * 99)).text
