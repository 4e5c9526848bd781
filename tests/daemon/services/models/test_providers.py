"""Each provider's own ways, and the table of windows and prices."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.models import ModelAlias
from fuse_daemon.core.errors import FuseError
from fuse_daemon.services.models.base import (
    AssistantMessage,
    ToolCall,
    ToolMessage,
    UnusableReply,
    UserMessage,
)
from fuse_daemon.services.models.facts import Usage, look_up
from fuse_daemon.services.models.profiles import describe, facts_of
from fuse_daemon.services.models.providers import provider_of, providers
from tests.support.model_calls import ask, converse
from tests.support.scripted_model import DONE, call, calls, delta, fail, raw, say, think

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("quick_retries")]
FOREIGN = [
    UserMessage("go"),
    AssistantMessage("", (ToolCall("toolu_01", "bash", {}),), "another"),
    ToolMessage("toolu_01", "bash", "ok"),
]


@pytest.fixture
def open_provider(open_model, server):
    """The alias that `fuse init` writes, led to the scripted model by the provider's variable."""

    def open_alias(name, **fields):
        row = providers()[name]
        alias = {"id": row.model, "api": row.api, "api_base": row.url, "api_key_env": row.keys[0]}
        environment = {row.keys[0]: "sk-0123456789", row.url_variables[0]: server.url}
        return open_model(environment=environment, **alias | fields)

    server.respond(lambda request: say("ok"))
    return open_alias


@pytest.mark.parametrize("name", providers())
def test_the_model_that_init_chooses_has_a_window_and_a_price(name):
    row = providers()[name]
    alias = ModelAlias(id=row.model)
    facts = facts_of(alias, provider_of(alias, row.url))
    assert facts.context_window >= 128_000
    assert 0 < facts.cost(Usage(1_000_000, 0)) < 50


def test_the_table_is_read_without_importing_litellm():
    script = "import sys; from fuse_daemon.services.models.facts import look_up\n"
    script += "assert look_up('nothing', 'gpt-5.6').rates and 'litellm' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_long_prompt_costs_more_and_the_window_stops_short_of_it():
    facts = look_up("gpt-5.6")
    within, beyond = (facts.cost(Usage(facts.context_window + more)) for more in (0, 1))
    assert beyond > 1.4 * within
    assert look_up("no-such-model").cost(Usage(5, 5)) is None


async def test_anthropic_gets_its_key_in_its_own_header(server, open_provider):
    await (await open_provider("anthropic")).complete(ask())
    assert server.headers[0]["x-api-key"] == "sk-0123456789"
    assert "authorization" not in server.headers[0]


async def test_a_providers_variable_never_moves_an_alias_with_its_own_server(
    server, open_model, dead_address
):
    server.script(say("hi"))
    environment = {"OPENAI_API_KEY": "sk-0123456789", "OPENAI_BASE_URL": f"http://{dead_address}"}
    alias = server.alias("responses", api_key_env="OPENAI_API_KEY")
    assert (
        await (await open_model(environment=environment, **alias)).complete(ask())
    ).attempts == 1


ADAPTIVE = {"thinking": {"type": "adaptive", "display": "summarized"}}
EFFORTS = [
    ("anthropic", "claude-sonnet-5-5", None, ADAPTIVE),
    ("anthropic", "claude-sonnet-5-5", "MAX", ADAPTIVE | {"output_config": {"effort": "max"}}),
    ("anthropic", "claude-sonnet-5-5", "none", ADAPTIVE | {"output_config": {"effort": "low"}}),
    ("anthropic", "claude-opus-4-7", "none", {"thinking": {"type": "disabled"}}),
    ("anthropic", "claude-haiku-4-5", None, {}),
    *(
        ("anthropic", old, "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}})
        for old in ("claude-haiku-4-5", "claude-sonnet-4-20250514", "claude-opus-4-1-20250805")
    ),
    ("openai", "gpt-5.6", "minimal", {"reasoning": {"effort": "low", "summary": "auto"}}),
    ("openai", "gpt-4.1", "high", {}),
    ("groq", "openai/gpt-oss-120b", "max", {"reasoning_effort": "high"}),
    ("mistral", "mistral-medium-latest", "low", {"reasoning_effort": "high"}),
    ("openrouter", "anthropic/claude-sonnet-5", "high", {"reasoning": {"effort": "high"}}),
]


@pytest.mark.parametrize(("name", "model_id", "effort", "sent"), EFFORTS)
async def test_effort_is_mapped(server, open_provider, name, model_id, effort, sent):
    model = await open_provider(name, id=model_id, effort=effort)
    await model.complete(ask())
    keys = ("thinking", "output_config", "reasoning", "reasoning_effort")
    assert {key: value for key, value in server.requests[0].items() if key in keys} == sent


@pytest.mark.parametrize(
    ("model_id", "effort", "config", "limit"),
    [
        ("claude-sonnet-5-5", "max", {}, 65536),
        ("claude-sonnet-5-5", "medium", {}, 16384),
        ("claude-sonnet-5-5", "max", {"max_tokens": 16384}, 16384),
        ("claude-haiku-4-5", "high", {}, 50000),
        ("unlisted", "max", {}, 16384),
    ],
)
def test_a_high_effort_gets_room_unless_the_user_set_a_limit(model_id, effort, config, limit):
    alias, provider = ModelAlias(id=model_id), providers()["anthropic"]
    facts = facts_of(alias, provider)
    info, _ = describe("main", alias, provider, facts, config=Config(**config), effort=effort)
    assert info.max_tokens == limit


async def test_a_changed_effort_is_told(open_provider):
    model = await open_provider("gemini", effort="max")
    assert model.info.warnings == ("`main` has no effort `max`, so it gets `high`.",)


async def test_thinking_on_a_budget_does_not_start_in_the_middle_of_work(server, open_provider):
    model = await open_provider("anthropic", id="claude-haiku-4-5", effort="high")
    await model.complete(ask(*FOREIGN))
    await model.complete(ask(*FOREIGN, AssistantMessage("Done."), UserMessage("More.")))
    assert ["thinking" in request for request in server.requests] == [False, True]


def message(*blocks, stop="end_turn", **fields):
    return fail(200, {"type": "message", "content": blocks, "stop_reason": stop, **fields})


async def test_anthropics_blocks_go_back_in_their_order(server, open_provider):
    blocks = [
        {"type": "redacted_thinking", "data": "a"},
        {"type": "text", "text": "First."},
        {"type": "tool_use", "id": "t1", "name": "bash", "input": {"command": "ls"}},
        {"type": "redacted_thinking", "data": "b"},
        {"type": "tool_use", "id": "t2", "name": "bash", "input": {}},
    ]
    server.script(message(*blocks, stop="tool_use"))
    await converse(await open_provider("anthropic"), 2)
    assert server.requests[1]["messages"][1] == {"role": "assistant", "content": blocks}


async def test_anthropics_reason_for_a_refusal_is_shown(server, open_provider):
    server.script(message(stop="refusal", stop_details={"explanation": "It may do harm."}))
    with pytest.raises(UnusableReply, match=r"^Anthropic at .* refused to answer: It may do harm"):
        await (await open_provider("anthropic")).complete(ask())


async def test_openai_gets_reasoning_and_phase_back_and_stores_nothing(server, open_provider):
    server.script(calls(think("Hm."), say("Looking."), call("bash")))
    await converse(await open_provider("openai"), 2)
    first, second = server.requests
    kinds = "message reasoning message function_call function_call_output"
    assert [item["type"] for item in second["input"]] == kinds.split()
    assert (second["input"][2]["phase"], second["store"]) == ("commentary", False)
    assert first["prompt_cache_key"] == second["prompt_cache_key"]


async def test_reasoning_without_its_content_does_not_go_back(server, open_provider):
    made = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "bash"}
    server.script(fail(200, {"output": [{"type": "reasoning", "id": "rs_1", "summary": []}, made]}))
    await converse(await open_provider("openai"), 2)
    assert b'"id"' not in server.bodies[1]


async def test_another_models_calls_get_what_gemini_and_deepseek_insist_on(server, open_provider):
    for name in ("gemini", "deepseek"):
        await (await open_provider(name)).complete(ask(*FOREIGN))
    gemini, deepseek = (request["messages"][2] for request in server.requests)
    assert gemini["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
    assert deepseek["reasoning_content"] == ""


THOUGHT = {"extra_content": {"google": {"thought": True}}}


@pytest.mark.parametrize(
    "chunks",
    [
        [
            delta(content="<thought>Let me ", **THOUGHT),
            delta(content="see.", **THOUGHT),
            delta(content="</thought>Hi."),
        ],
        [delta(content="<thought>Let me see.</thought>Hi.", **THOUGHT)],
        [delta(content="Let me see.", **THOUGHT), delta(content="Hi.")],
    ],
)
async def test_geminis_thinking_is_asked_for_and_kept_apart(server, open_provider, chunks):
    server.script(raw(*chunks, DONE))
    model = await open_provider("gemini", effort="max")
    reply = await model.complete(ask())
    await model.complete(ask(UserMessage("go"), reply.message, UserMessage("more")))
    first, second = server.requests
    assert (reply.thinking, reply.message.content) == ("Let me see.", "Hi.")
    config = {"include_thoughts": True, "thinking_level": "high"}
    assert first["extra_body"] == {"google": {"thinking_config": config}}
    assert "reasoning_effort" not in first
    assert second["messages"][2] == {"role": "assistant", "content": "Hi."}


async def test_a_gemini_that_refuses_a_thinking_level_keeps_its_effort(server, open_provider):
    server.script(fail(400, "Thinking level is not supported for this model."), say("Hi."))
    await (await open_provider("gemini", effort="low")).complete(ask())
    assert server.requests[1]["reasoning_effort"] == "low"
    assert "extra_body" not in server.requests[1]


async def test_geminis_signatures_outlive_a_changed_prompt(server, open_provider):
    details = [{"type": "reasoning.encrypted", "data": "signed", "format": "google-gemini-v1"}]
    server.script(raw(delta(content="a", reasoning_details=details), DONE))
    model = await open_provider("openrouter", id="google/gemini-3-pro")
    history = await converse(model, 1)
    await model.complete(replace(ask(*history, UserMessage("more")), system="Another."))
    assert server.requests[1]["messages"][2]["reasoning_details"] == details


async def test_mistral_gets_its_thinking_back_in_the_content(server, open_provider):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    server.script(raw(delta(content=[thought]), delta("stop", content="Hi.")))
    model = await open_provider("mistral")
    reply = await model.complete(ask())
    await model.complete(ask(UserMessage("go"), reply.message, *FOREIGN, UserMessage("Stop.")))
    sent = server.requests[1]["messages"]
    assert (reply.thinking, sent[2]["content"]) == (
        "Hm.",
        [thought, {"type": "text", "text": "Hi."}],
    )
    assert [each["role"] for each in sent[-3:]] == ["tool", "assistant", "user"]
    assert "stream_options" not in server.requests[1]


async def test_openrouter_gets_cache_markers_on_content_parts(server, open_provider):
    model = await open_provider("openrouter")
    for messages in (FOREIGN[:1], FOREIGN):
        await model.complete(ask(*messages))
    for request in server.requests:
        assert not any("cache_control" in each for each in request["messages"])
        assert request["messages"][-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("chunk", "counts"),
    [
        ({"x_groq": {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}}, (9, 2, 0)),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 50}}, (9, 41, 0)),
        (
            {"usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}},
            (9, 2, 4),
        ),
    ],
    ids=["groq", "gemini", "deepseek"],
)
async def test_each_form_of_usage_is_read(server, open_model, chunk, counts):
    server.script(raw(delta("stop", content="a") | chunk, DONE))
    reply = await (await open_model()).complete(ask())
    assert (reply.input_tokens, reply.output_tokens, reply.cached_tokens) == counts


async def test_litellms_cost_comes_from_the_end_of_the_stream(server, open_model):
    chunks = delta("stop", content="a"), delta() | {"usage": {"cost": 0.25}}, DONE
    server.script(raw(*chunks, headers={"x-litellm-response-cost": "0.0"}))
    assert (await (await open_model()).complete(ask())).cost_usd == 0.25


@pytest.mark.parametrize(
    "reason", ["insufficient_system_resource", "function_call_filter: MALFORMED_FUNCTION_CALL"]
)
async def test_a_providers_own_word_for_an_aborted_reply_is_known(server, open_model, reason):
    server.script(raw(delta(reason, content="Half"), delta("stop"), DONE), say("Whole."))
    assert (await (await open_model()).complete(ask())).message.content == "Whole."


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"api": "grpc"}, "messages"),
        ({"api": "messages", "provider": "litellm"}, "remove `api`"),
        ({"effort": "huge"}, "xhigh"),
        ({"extra_body": {"messages": []}}, "remove `messages`"),
        ({"price": {"input": 1}}, "output"),
    ],
    ids=json.dumps,
)
async def test_a_bad_alias_is_explained(open_model, fields, message):
    with pytest.raises(FuseError, match=message):
        await open_model(**fields)
