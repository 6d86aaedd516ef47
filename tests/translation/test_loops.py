"""Tool loops through a running gateway, on each protocol's official SDK."""

import json

import pytest

from tailrace import Text, Thinking, ToolCall
from tailrace.adapters.translation.capsules import MARK, unpack
from tailrace.pipeline.messages import Wire
from tailrace.testing import Answer, Provider, Raw
from tests.helpers import chat_stream
from tests.history.sdk_types import mismatches
from tests.translation.agents import AGENTS, PAIRS, agent_of

THOUGHT, SIGNATURE = "It needs  the tool.\n", "c2lnbmVk+/8="
MODELS = {
    "chat": "test-model",
    "responses": "gpt-5.5",
    "anthropic": "claude-sonnet-4-6",
    "gemini": "gemini-3.1-pro-preview",
    "bedrock": "anthropic.claude-sonnet-4-6",
}
THINKING = {"type": "adaptive"}
PARIS, OSLO = ({"city": city} for city in ("Paris", "Oslo"))


def thought_of(upstream, step=1):
    signature = SIGNATURE if upstream not in ("chat", "gemini") else ""
    item = {"id": f"rs_{step}", "summary": [{"type": "summary_text", "text": THOUGHT}]}
    return Thinking(THOUGHT, signature, wire=Wire("responses", item))


def calling(upstream, step=1):
    """A reply with reasoning as this protocol's models sign it, some text and two calls."""
    on_call = SIGNATURE if upstream == "gemini" else ""
    return Answer(
        thought_of(upstream, step),
        Text("Looking."),
        ToolCall(f"call_a{step}", "weather", PARIS, signature=on_call),
        ToolCall(f"call_b{step}", "weather", OSLO),
    )


def reasoning_in(upstream, body):
    """Return the thought and the signature that a request has for its first reply."""
    if upstream == "chat":
        return body["messages"][1]["reasoning_content"], SIGNATURE
    if upstream == "anthropic":
        block = body["messages"][1]["content"][0]
        return block["thinking"], block["signature"]
    if upstream == "responses":
        item = body["input"][1]
        assert item["id"] == "rs_1"
        return item["summary"][0]["text"], item["encrypted_content"]
    if upstream == "bedrock":
        block = body["messages"][1]["content"][0]["reasoningContent"]["reasoningText"]
        return block["text"], block["signature"]
    thought, _, call, _ = body["contents"][1]["parts"]
    return thought["text"], call["thoughtSignature"]


def history_in(body):
    history = body.get("messages") or body.get("input") or body["contents"]
    unmarked = json.dumps(history).replace(', "cache_control": {"type": "ephemeral"}', "")
    return json.loads(unmarked.replace(', {"cachePoint": {"type": "default"}}', ""))


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("client", "upstream"), PAIRS)
async def test_the_upstream_gets_its_own_reasoning_back(gateway, client, upstream, stream):
    with Provider(calling(upstream), calling(upstream, 2), "Sunny.") as provider:
        served = await gateway(provider, upstream, model=MODELS[upstream])
        async with agent_of(client, served) as agent:
            first = await agent.ask(stream)
            await agent.ask(stream)
            if client != "chat":  # Another gateway goes on, with no state.
                fresh = await gateway(provider, upstream, model=MODELS[upstream])
                async with agent_of(client, fresh) as other:
                    other.history = agent.history
                    last = await other.ask(stream)
            else:
                last = await agent.ask(stream)
    assert (first.text, first.calls) == ("Looking.", [("weather", PARIS), ("weather", OSLO)])
    assert (last.text, last.calls, last.usage) == ("Sunny.", [], (1, 2))
    _, second, third = (request.json for request in provider.requests)
    assert reasoning_in(upstream, second) == reasoning_in(upstream, third) == (THOUGHT, SIGNATURE)
    assert history_in(third)[1 : len(history_in(second))] == history_in(second)[1:]
    assert upstream in ("chat", "bedrock") or not mismatches(upstream, second)
    assert SIGNATURE not in str(agent.history)
    assert MARK.encode() not in provider.requests[-1].content
    assert "client-key" not in str(provider.requests)


@pytest.mark.parametrize("client", ["anthropic", "responses", "gemini"])
@pytest.mark.parametrize("later", AGENTS)
async def test_another_model_gets_no_signature(gateway, client, later):
    author = "responses" if client == "anthropic" else "anthropic"
    with Provider(calling(author)) as first, Provider("Sunny.") as second:
        async with agent_of(client, await gateway(first, author, model=MODELS[author])) as agent:
            await agent.ask(True)
        async with agent_of(client, await gateway(second, later, model="another")) as other:
            other.history = agent.history
            assert (await other.ask(True)).text == "Sunny."
    (sent,) = (request.content.decode() for request in second.requests)
    assert "Oslo" in sent
    assert MARK not in sent
    assert SIGNATURE not in sent


def other_than(client):
    return "anthropic" if client == "chat" else "chat"


@pytest.mark.parametrize("client", AGENTS)
async def test_an_overflow_and_a_rate_limit_come_in_the_clients_form(gateway, client):
    overflow = Raw.error(400, "the request exceeds the available context size")
    limited = Raw.error(429, "slow down", {"retry-after": "700"})
    with Provider(overflow, limited) as provider:
        async with agent_of(client, await gateway(provider, other_than(client))) as agent:
            with pytest.raises(agent.errors, match="prompt is too long") as too_long:
                await agent.ask(True)
            with pytest.raises(agent.errors, match="slow down") as refused:
                await agent.ask(False)
    assert refused.value.response.headers["retry-after"] == "700"
    if client == "gemini":
        assert (too_long.value.code, refused.value.status) == (400, "RESOURCE_EXHAUSTED")
        return
    assert (too_long.value.status_code, refused.value.status_code) == (400, 429)
    assert client == "anthropic" or too_long.value.code == "context_length_exceeded"


@pytest.mark.parametrize("client", AGENTS)
@pytest.mark.parametrize("end", ["cut", "error"])
async def test_a_stream_that_fails_raises(gateway, client, end):
    frames = Answer("Some words, and more.").frames(other_than(client))[:4]
    failure = b'event: error\ndata: {"type":"error","error":{"message":"Overloaded"}}\n\n'
    reply = Raw(frames, end="cut") if end == "cut" else Raw([*frames, failure])
    with Provider(reply) as provider:
        async with agent_of(client, await gateway(provider, other_than(client))) as agent:
            with pytest.raises(agent.errors, match="tailrace" if end == "cut" else "Overloaded"):
                await agent.ask(True)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("client", ["anthropic", "responses", "gemini"])
async def test_leaked_thinking_and_calls_are_lifted_and_go_back(gateway, client):
    call = '<tool_call>{"name":"weather","arguments":{"city":"Paris"}}</tool_call>'
    with Provider(f"<think>Hm.</think>{call}", "Sunny.") as provider:
        async with agent_of(client, await gateway(provider)) as agent:
            first = await agent.ask(True)
            await agent.ask(True)
    assert (first.text, first.calls) == ("", [("weather", PARIS)])
    assert provider.requests[1].json["messages"][1]["content"].startswith("<think>Hm.</think>")


async def test_a_routers_signed_details_go_back(gateway):
    details = [{"type": "reasoning.text", "text": "Hm.", "signature": SIGNATURE, "index": 0}]
    function = {"name": "weather", "arguments": "{}"}
    reply = chat_stream(
        {"reasoning": "Hm.", "reasoning_details": details},
        {"tool_calls": [{"index": 0, "id": "a", "type": "function", "function": function}]},
        finish="tool_calls",
    )
    with Provider(Raw(reply), "Sunny.") as provider:
        async with agent_of("anthropic", await gateway(provider), thinking=THINKING) as agent:
            await agent.ask(True)
            await agent.ask(True)
    assert [block.type for block in agent.history[1]["content"]] == ["thinking", "tool_use"]
    assert provider.requests[1].json["messages"][1]["reasoning_details"] == details


async def test_a_fallback_and_the_first_model_each_get_only_their_own(gateway):
    down = Raw.error(503, "down", {"x-should-retry": "false"})
    with (
        Provider(calling("gemini"), down, "Sunny.") as first,
        Provider(calling("responses")) as second,
    ):
        file = f"""
        default = ["first", "second"]
        rest = 0
        models.first = {{base_url = "{first.base_url("gemini")}", protocol = "gemini"}}
        models.second = {{base_url = "{second.base_url("responses")}", protocol = "responses"}}
        """
        async with agent_of("anthropic", await gateway(file=file)) as agent:
            for _ in range(3):
                await agent.ask(True)
    assert SIGNATURE not in second.requests[0].content.decode()
    assert first.requests[2].content.decode().count(SIGNATURE) == 1


async def test_a_capsule_holds_nothing_that_a_stage_masked(gateway):
    file = 'stages = [{use = "tailrace:Redact", args = ["needs"]}]'
    with Provider(calling("responses")) as provider:
        served = await gateway(provider, "responses", file=file)
        async with agent_of("anthropic", served, thinking=THINKING) as agent:
            await agent.ask(True)
    piece = unpack(agent.history[1]["content"][0].signature)
    assert "the tool" in piece.thinking
    assert "needs" not in repr(piece)
