"""The stages under a runtime's own client."""

import anthropic
import openai
import pytest
from google import genai

import tailrace
from tailrace import Message, Thinking, ToolCall
from tailrace.testing import Answer, events_of
from tests.helpers import (
    WEATHER,
    both_backends,
    chat_stream,
    drain,
    each,
    each_sse_protocol,
    piped,
)

LEAK = '<think>hm</think><tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
USER = [{"role": "user", "content": "q"}]


async def sdk_chunks(protocol, url):
    if protocol == "gemini":
        client = genai.Client(api_key="k", http_options={"base_url": url}).aio
        return client, await client.models.generate_content_stream(model="m", contents="q")
    if protocol == "anthropic":
        client = anthropic.AsyncAnthropic(api_key="k", base_url=url)
        return client, await client.messages.create(
            model="m", messages=USER, max_tokens=9, stream=True
        )
    client = openai.AsyncOpenAI(api_key="k", base_url=url)
    if protocol == "chat":
        return client, await client.chat.completions.create(model="m", messages=USER, stream=True)
    return client, await client.responses.create(model="m", input="q", stream=True)


@each_sse_protocol
async def test_an_sdks_chunks_go_through_the_stages(serve, protocol):
    client, chunks = await sdk_chunks(protocol, serve(Answer(LEAK)).base_url(protocol))
    tool = {"name": "weather"}
    request = {"tools": [{"functionDeclarations": [tool]} if protocol == "gemini" else tool]}
    async with client:
        outcome = await drain(tailrace.decode_chunks(chunks, protocol=protocol, request=request))
    assert (outcome.message.thinking, outcome.calls) == ("hm", [("weather", {"city": "Oslo"})])
    assert outcome.message.usage.output_tokens


@pytest.mark.parametrize("protocol", ["anthropic", "gemini"])
async def test_signatures_survive_an_sdks_objects(serve, protocol):
    client, chunks = await sdk_chunks(
        protocol, serve(Answer(Thinking("a", "ab+/cdE="), "b")).base_url(protocol)
    )
    async with client:
        message = await tailrace.decode_chunks(chunks, protocol=protocol).collect()
    signatures = [block.signature.replace("-", "+").replace("_", "/") for block in message.blocks]
    assert "ab+/cdE=" in signatures


def test_events_go_through_the_stages():
    outcome = piped(events_of(LEAK), tools=[WEATHER])
    assert (outcome.calls, outcome.message.finish) == (
        [("weather", {"city": "Oslo"})],
        "tool_calls",
    )


def test_messages_go_through_the_stages():
    healthy = [Message.user("q")]
    assert tailrace.repair_messages(healthy, "anthropic:claude-sonnet-4-5") is healthy
    repaired = tailrace.repair_messages(
        [*healthy, Message.assistant(ToolCall("c", "f"))], "openai:gpt-5"
    )
    assert repaired[-1].blocks[0].is_error


@both_backends
async def test_decode_closes_its_source_when_left_early():
    closed = []

    async def source():
        try:
            yield chat_stream("a")[:-40]
            yield b""
        finally:
            closed.append(True)

    async with tailrace.decode(source(), protocol="chat") as stream:
        await anext(stream)
    assert closed


async def test_a_source_that_breaks_is_a_truncation_with_its_cause():
    async def source():
        yield chat_stream("a")[:-40]
        raise ConnectionResetError

    outcome = await drain(tailrace.decode(source(), protocol="chat"))
    assert (type(outcome.error), type(outcome.error.__cause__)) == (
        tailrace.TruncatedStream,
        ConnectionResetError,
    )
    assert outcome.message.text == "a"


async def test_decode_names_what_is_wrong_with_its_input():
    with pytest.raises(tailrace.InvalidRequest, match="async iterable"):
        tailrace.decode(b"data", protocol="chat")
    with pytest.raises(tailrace.InvalidRequest, match="unknown protocol"):
        tailrace.decode(each([]), protocol="openai")
    with pytest.raises(tailrace.InvalidRequest, match="must be bytes"):
        await tailrace.decode(each(["text"]), protocol="chat").collect()
