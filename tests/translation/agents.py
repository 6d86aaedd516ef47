"""Small agents on the official SDKs. Each keeps its history as that SDK's users do."""

import json
import ssl
from contextlib import asynccontextmanager
from typing import NamedTuple

import anthropic
import openai
from google import genai

from tests.helpers import WEATHER

# Loading certificates is most of the cost of making a client, and loopback needs none.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_FUNCTION = {"name": WEATHER.name, "parameters": WEATHER.parameters}


class Seen(NamedTuple):
    text: str
    calls: list
    #: Input with the cached tokens, and output with the reasoning.
    usage: tuple


class Chat:
    errors = openai.APIError

    def __init__(self, url):
        http = openai.DefaultAsyncHttpxClient(verify=_NO_CERTIFICATES)
        self.sdk = openai.AsyncOpenAI(
            base_url=f"{url}/v1", api_key="client-key", max_retries=0, http_client=http
        )
        self.close = self.sdk.close
        self.history = [{"role": "user", "content": "Weather?"}]

    async def ask(self, stream):
        tools = [{"type": "function", "function": _FUNCTION}]
        asked = {"model": "asked", "messages": self.history, "tools": tools}
        if stream:
            async with self.sdk.chat.completions.stream(**asked) as events:
                await events.until_done()
                reply = events.current_completion_snapshot
        else:
            reply = await self.sdk.chat.completions.create(**asked)
        message = reply.choices[0].message
        calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
        kept = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": a}}
            for i, n, a in calls
        ]
        self.history.append({"role": "assistant", "content": message.content, "tool_calls": kept})
        self.history += [{"role": "tool", "tool_call_id": c[0], "content": "Sun"} for c in calls]
        usage = (
            (reply.usage.prompt_tokens, reply.usage.completion_tokens) if reply.usage else (0, 0)
        )
        return Seen(message.content or "", [(n, json.loads(a)) for _, n, a in calls], usage)


class Responses(Chat):
    async def ask(self, stream):
        tools = [{"type": "function", **_FUNCTION}]
        asked = {"model": "asked", "input": self.history, "tools": tools, "store": False}
        if stream:
            async with self.sdk.responses.stream(**asked) as events:
                deltas = [e.delta async for e in events if e.type == "response.output_text.delta"]
                reply = events._state._completed_response or None
            assert reply is None or "".join(deltas) == reply.output_text
        if not stream or reply is None:  # The SDK's helper has no result for an incomplete reply.
            reply = await self.sdk.responses.create(**asked)
        calls = [item for item in reply.output if item.type == "function_call"]
        self.history += [item.to_dict(exclude_none=True, warnings=False) for item in reply.output]
        self.history += [
            {"type": "function_call_output", "call_id": c.call_id, "output": "Sun"} for c in calls
        ]
        usage = reply.usage.input_tokens, reply.usage.output_tokens
        return Seen(reply.output_text, [(c.name, json.loads(c.arguments)) for c in calls], usage)


class Anthropic:
    errors = anthropic.APIError

    def __init__(self, url, **options):
        self.options = options
        http = anthropic.DefaultAsyncHttpxClient(verify=_NO_CERTIFICATES)
        self.sdk = anthropic.AsyncAnthropic(
            base_url=url, api_key="client-key", max_retries=0, http_client=http
        )
        self.close = self.sdk.close
        self.history = [{"role": "user", "content": "Weather?"}]

    async def ask(self, stream):
        tools = [{"name": WEATHER.name, "input_schema": WEATHER.parameters}]
        asked = {"model": "asked", "messages": self.history, "tools": tools, "max_tokens": 2000}
        if stream:
            async with self.sdk.messages.stream(**asked, **self.options) as events:
                reply = await events.get_final_message()
        else:
            reply = await self.sdk.messages.create(**asked, **self.options)
        calls = [block for block in reply.content if block.type == "tool_use"]
        self.history.append({"role": "assistant", "content": reply.content})
        if results := [
            {"type": "tool_result", "tool_use_id": c.id, "content": "Sun"} for c in calls
        ]:
            self.history.append({"role": "user", "content": results})
        used = reply.usage
        cached = (used.cache_read_input_tokens or 0) + (used.cache_creation_input_tokens or 0)
        text = "".join(block.text for block in reply.content if block.type == "text")
        usage = used.input_tokens + cached, used.output_tokens
        return Seen(text, [(call.name, call.input) for call in calls], usage)


class Gemini:
    errors = genai.errors.APIError

    def __init__(self, url):
        plain = {"verify": _NO_CERTIFICATES}
        options = {"base_url": url, "client_args": plain}
        options["async_client_args"] = plain | {"ssl": _NO_CERTIFICATES}
        self.client = genai.Client(api_key="client-key", http_options=options)
        self.sdk = self.client.aio
        self.close = self.sdk.aclose
        self.history = [{"role": "user", "parts": [{"text": "Weather?"}]}]

    async def ask(self, stream):
        declared = {"name": WEATHER.name, "parameters_json_schema": WEATHER.parameters}
        config = {"tools": [{"function_declarations": [declared]}]}
        asked = {"model": "asked", "contents": self.history, "config": config}
        if stream:
            chunks = [c async for c in await self.sdk.models.generate_content_stream(**asked)]
        else:
            chunks = [await self.sdk.models.generate_content(**asked)]
        # Like Gemini CLI, it keeps no thoughts.
        parts = [p for c in chunks for p in c.candidates[0].content.parts or () if not p.thought]
        calls = [part.function_call for part in parts if part.function_call]
        self.history.append({"role": "model", "parts": parts})
        results = [{"name": c.name, "response": {"output": "Sun"}} for c in calls]
        if results:
            parts_back = [{"function_response": result} for result in results]
            self.history.append({"role": "user", "parts": parts_back})
        used = chunks[-1].usage_metadata or genai.types.GenerateContentResponseUsageMetadata()
        output = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
        text = "".join(part.text or "" for part in parts)
        usage = used.prompt_token_count or 0, output
        return Seen(text, [(c.name, c.args) for c in calls], usage)


AGENTS = {"chat": Chat, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}
PAIRS = [
    (client, upstream)
    for client in AGENTS
    for upstream in (*AGENTS, "bedrock")
    if client != upstream
]


@asynccontextmanager
async def agent_of(protocol, served, **options):
    agent = AGENTS[protocol](served.gateway.url, **options)
    try:
        yield agent
    finally:
        await agent.close()
