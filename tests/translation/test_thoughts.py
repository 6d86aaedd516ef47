"""Anthropic and Gemini clients see thoughts only if they ask. The model gets them back anyway."""

import pytest

from tailrace import Text, Thinking, ToolCall
from tailrace.testing import Answer, Provider
from tests.translation.agents import agent_of
from tests.translation.test_loops import (
    MODELS,
    PARIS,
    SIGNATURE,
    THOUGHT,
    calling,
    reasoning_in,
    thought_of,
)

both_ways = pytest.mark.parametrize("stream", [True, False])
ASKING = {
    "anthropic": {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    "gemini": {"generation_config": {"thinking_config": {"include_thoughts": True}}},
}


def kinds_in(agent):
    return [block.type for block in agent.history[1]["content"]]


@both_ways
@pytest.mark.parametrize("client", ASKING)
async def test_they_are_shown_on_request(through, client, stream):
    send = await through(client, "chat", Answer(Thinking("Hm."), Text("Sunny.")))
    assert b"Hm." in (await send(stream, **ASKING[client])).content
    assert b"Hm." not in (await send(stream)).content


@both_ways
@pytest.mark.parametrize("options", [{}, {"thinking": {"type": "disabled"}}])
@pytest.mark.parametrize("upstream", ["chat", "responses", "bedrock"])
async def test_an_answer_is_the_only_block(gateway, upstream, options, stream):
    with Provider(Answer(thought_of(upstream), Text("Sunny."))) as provider:
        served = await gateway(provider, upstream, model=MODELS[upstream])
        async with agent_of("anthropic", served, **options) as agent:
            await agent.ask(stream)
            agent.history.append({"role": "user", "content": "And tomorrow?"})
            await agent.ask(stream)
    assert kinds_in(agent) == ["text"]
    assert reasoning_in(upstream, provider.requests[1].json) == (THOUGHT, SIGNATURE)


async def test_so_it_is_when_a_search_was_offered_and_not_made(through):
    reply = Answer(thought_of("responses"), Text("Sunny."))
    send = await through("anthropic", "responses", reply, model=MODELS["responses"])
    response = await send(tools=[{"type": "web_search_20250305", "name": "web_search"}])
    assert [block["type"] for block in response.json()["content"]] == ["text"]


async def test_an_answer_is_the_only_part(gateway):
    with Provider(Answer(Thinking(THOUGHT, SIGNATURE), Text("Sunny."))) as provider:
        served = await gateway(provider, "anthropic", model=MODELS["anthropic"], file="store=false")
        async with agent_of("gemini", served) as agent:
            await agent.ask(False)
            agent.history.append({"role": "user", "parts": [{"text": "And tomorrow?"}]})
            await agent.ask(False)
    assert [part.text for part in agent.history[1]["parts"]] == ["Sunny."]
    assert reasoning_in("anthropic", provider.requests[1].json) == (THOUGHT, SIGNATURE)


@both_ways
async def test_a_loops_capsule_stands_between_the_text_and_the_calls(gateway, stream):
    with Provider(calling("responses")) as provider:
        async with agent_of("anthropic", await gateway(provider, "responses")) as agent:
            await agent.ask(stream)
    assert kinds_in(agent) == ["text", "redacted_thinking", "tool_use", "tool_use"]


@both_ways
async def test_a_forced_call_is_the_only_block(gateway, stream):
    with Provider(Answer(Thinking(THOUGHT), ToolCall("call_1", "weather", PARIS))) as provider:
        served = await gateway(provider)
        async with agent_of("anthropic", served, tool_choice={"type": "any"}) as agent:
            await agent.ask(stream)
            await agent.ask(stream)
    assert kinds_in(agent) == ["tool_use"]
    assert reasoning_in("chat", provider.requests[1].json)[0] == THOUGHT
