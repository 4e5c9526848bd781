"""One part that a provider refuses must not fail every request."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_daemon.services.models.base import ContextOverflow, ModelError, ToolSpec, UserMessage
from fuse_daemon.services.models.wire.names import WireNames
from fuse_daemon.services.models.wire.tools import offer_tools
from tests.support.model_calls import BASH, Watcher, ask, converse
from tests.support.scripted_model import APIS, Answer, fail, say

pytestmark = pytest.mark.anyio
TEXT = {"type": "string"}


def tool(name, **schema):
    return ToolSpec(f"mcp:kit/{name}", "", schema)


def offered(request):
    return {
        each.get("function", each)["name"]: each.get("function", each) for each in request["tools"]
    }


def adapted(**schema):
    return [spec.parameters for spec in offer_tools([tool("t", **schema)], WireNames(), None).specs]


def test_alternatives_at_the_top_become_one_object():
    by_id = {"properties": {"kind": {"const": "id"}, "id": TEXT}, "required": ["kind", "id"]}
    by_url = {"properties": {"kind": {"const": "url"}, "url": TEXT}, "required": ["kind", "url"]}
    (schema,) = adapted(**{"oneOf": [by_id, {"$ref": "#/$defs/u"}], "$defs": {"u": by_url}})
    kinds = {"anyOf": [{"const": "id"}, {"const": "url"}]}
    assert schema["properties"] == {"kind": kinds, "id": TEXT, "url": TEXT}
    assert (schema["type"], schema["required"]) == ("object", ["kind"])
    assert schema["description"] == "Required arguments: kind, id; or kind, url."


def test_the_required_alternatives_are_listed_by_the_names_that_the_model_sees():
    options = [{"properties": {name: TEXT}, "required": [name]} for name in ("id", "filter[name]")]
    (schema,) = adapted(oneOf=options)
    assert schema["description"] == "Required arguments: {}; or {}.".format(*schema["properties"])


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array"},
        {"$ref": "https://example.com/schema"},
        {"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}] * 2}}},
        {"properties": ["a"]},
    ],
)
def test_a_schema_that_cannot_be_adapted_is_left_out(schema):
    offer = offer_tools([BASH, tool("odd", **schema)], WireNames(), None)
    assert offer.names == ["bash"]
    assert "mcp:kit/odd is left out" in offer.notices[0]


KEYS = st.sampled_from(
    ["type", "properties", "required", "oneOf", "allOf", "$ref", "$defs", "items", "a[]", "not"]
)
LEAVES = st.sampled_from([None, True, 1, "object", "array", "#/$defs/type", "a[]"])
SCHEMAS = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=8
)


@settings(max_examples=100)
@given(st.dictionaries(KEYS, SCHEMAS))
def test_any_schema_is_adapted_or_left_out(schema):
    for result in adapted(**schema):
        assert result["type"] == "object"
        assert not result.keys() & {"oneOf", "allOf", "not", "$ref"}
        assert "a[]" not in result["properties"]


@pytest.mark.parametrize("api", APIS)
async def test_odd_schemas_are_adapted_and_calls_get_their_own_names(server, open_model, api):
    nested = {"type": "array", "items": {"properties": {"$top": TEXT}}}
    tools = [
        tool("odd", properties={"filter[name]": nested, "list": {"type": "array"}}),
        tool("either", oneOf=[{"properties": {"a": TEXT}}]),
    ]

    def fill_in(request):
        spec = offered(request)["mcp_kit_odd"]
        outer, form = next(
            iter(spec.get("parameters", spec.get("input_schema"))["properties"].items())
        )
        args = {outer: [dict.fromkeys(form["items"]["properties"], "1")]}
        return Answer(tool_calls=(("mcp_kit_odd", args),))

    server.respond(fill_in)
    watcher = Watcher()
    history = await converse(await open_model(**server.alias(api)), 2, ask(tools=tools), watcher)
    assert history[1].tool_calls[0].args == {"filter[name]": [{"$top": "1"}]}
    assert (server.violations, b"filter[" in server.bodies[1]) == ([], False)
    assert [notice.split()[2] for notice in watcher.notices] == ["mcp:kit/odd", "mcp:kit/either"]


@pytest.mark.parametrize(("api", "count"), [("chat", 128), ("responses", 128), ("messages", 201)])
async def test_too_many_tools_leave_the_built_in_ones(server, open_model, api, count):
    server.script(say("hi"))
    tools, watcher = [*(tool(f"t{n}") for n in range(200)), BASH], Watcher()
    await (await open_model(**server.alias(api))).complete(ask(tools=tools), watcher)
    assert (len(offered(server.requests[0])), [*offered(server.requests[0])][-1]) == (count, "bash")
    assert any("mcp:kit/t127" in notice for notice in watcher.notices) is (count == 128)


@pytest.mark.parametrize(
    ("error", "left"),
    [
        ("Invalid schema for function 'mcp_kit_b': bad access_policy", ["bash", "mcp_kit_a"]),
        ("tools.1.custom.input_schema: JSON schema is invalid", ["bash", "mcp_kit_b"]),
        ("tools[0].function_declarations[2].parameters: unknown", ["bash", "mcp_kit_a"]),
        ("JSON schema conversion failed", ["bash"]),
        ("Invalid 'tools': array too long. Expected maximum length 2", ["bash", "mcp_kit_a"]),
    ],
)
async def test_a_tool_that_is_still_refused_is_left_out(server, open_model, error, left):
    server.script(fail(400, error), say("hi"), say("hi"))
    model, watcher = await open_model(), Watcher()
    for _ in range(2):
        await model.complete(ask(tools=[BASH, tool("a"), tool("b")]), watcher)
    assert [[*offered(request)] for request in server.requests[1:]] == [left, left]
    assert len(watcher.notices) == 1


async def test_a_built_in_tool_is_never_left_out(server, open_model):
    server.script(fail(400, "tools.0.custom.input_schema: no"))
    with pytest.raises(ModelError, match=r"tools\.0"):
        await (await open_model()).complete(ask(tools=[BASH, tool("a")]))


def picture(data):
    return UserMessage("look", (f"data:image/png;base64,{data}",))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "refusal",
    [fail(400, "image exceeds 5 MB maximum"), fail(400, "unsupported image"), fail(413, b"")],
)
async def test_only_the_refused_image_is_left_out(server, open_model, api, refusal):
    server.respond(lambda request: refusal if "BAD" in json.dumps(request) else say("ok"))
    model, watcher = await open_model(**server.alias(api)), Watcher()
    messages = [picture("GOOD" * 9), picture("BAD")]
    await model.complete(ask(*messages), watcher)
    asked = len(server.requests)
    await model.complete(ask(*messages, picture("LATER")), watcher)
    assert len(server.requests) == asked + 1
    assert all(part in server.bodies[-1] for part in (b"GOOD", b"LATER", b"image is left out"))
    assert watcher.notices == [
        "`main` refused an image, and goes on without. Others are still sent."
    ]


@pytest.mark.parametrize(
    ("most", "refusal"),
    [
        (4, fail(400, "Too much media: 0 document pages + 5 images > 4")),
        (4, fail(400, "request contains 5 images, exceeding the maximum of 4 allowed per request")),
        (1, fail(400, "At most 1 image(s) may be provided in one request.")),
        (4, fail(413, b"")),
    ],
)
async def test_past_a_limit_on_all_images_the_oldest_go(server, open_model, most, refusal):
    server.respond(lambda request: refusal if str(request).count("SHOT") > most else say("ok"))
    model, messages = await open_model(), []
    for number in range(8):
        messages.append(picture(f"SHOT{number}"))
        await model.complete(ask(*messages))
        assert b"SHOT%d" % number in server.bodies[-1]


async def test_another_error_costs_no_image(server, open_model):
    server.script(fail(400, "no"), fail(400, "no"), say("ok"))
    model = await open_model()
    with pytest.raises(ModelError):
        await model.complete(ask(picture("GOOD")))
    await model.complete(ask(picture("GOOD")))
    assert b"GOOD" in server.bodies[-1]


@pytest.mark.parametrize("status", [413, 429])
async def test_the_output_limit_shrinks_to_the_accounts_allowance(server, open_model, status):
    def groq(request):
        wanted = len(json.dumps(request)) // 4 + request["max_tokens"]
        words = f"Request too large for model on tokens per minute: Limit 8000, Requested {wanted}"
        return fail(status, words) if wanted > 8000 else say("ok")

    server.respond(groq)
    model = await open_model()
    assert (await model.complete(ask())).attempts == 2
    assert (await model.complete(ask(UserMessage("x" * 16000)))).attempts == 1
    with pytest.raises(ContextOverflow, match="rate limit"):
        await model.complete(ask(UserMessage("x" * 32000)))


@pytest.mark.parametrize(
    ("api", "error", "field"),
    [
        ("chat", "Unrecognized request argument: reasoning_effort", b"effort"),
        ("messages", "This model does not support effort level 'high'.", b"effort"),
        ("messages", "adaptive thinking is not supported on this model", b"adaptive"),
        ("responses", "You must be verified to generate reasoning summaries.", b"summary"),
    ],
)
async def test_a_refused_setting_is_dropped_with_a_notice(server, open_model, api, error, field):
    server.script(fail(400, error), say("ok"))
    watcher = Watcher()
    await (await open_model(**server.alias(api, effort="high"))).complete(ask(), watcher)
    assert [field in body for body in server.bodies] == [True, False]
    assert len(watcher.notices) == 1
