"""Requests as a client of each protocol sends them."""

import asyncio
import json
from contextlib import asynccontextmanager

from tailrace import ToolCall, decode

CLIENTS = ("chat", "responses", "anthropic", "gemini")
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
CALL = ToolCall("call_1", "look", {})
_CALLED = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
#: A chat history after `CALL`, as a client that drops reasoning sends it.
LOOP = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "", "tool_calls": [_CALLED]},
    {"role": "tool", "tool_call_id": "call_1", "content": "Seen"},
]


def request(protocol, stream=True, model="asked-for", text="Hello", **fields):
    """Return a path and a body."""
    messages = [{"role": "user", "content": text}]
    if protocol == "gemini":
        verb = "streamGenerateContent?alt=sse" if stream else "generateContent"
        contents = [{"role": "user", "parts": [{"text": text}]}]
        return f"/v1beta/models/{model}:{verb}", {"contents": contents, **fields}
    path, body = {
        "chat": ("/v1/chat/completions", {"messages": messages}),
        "responses": ("/v1/responses", {"input": messages}),
        "anthropic": ("/v1/messages?beta=true", {"messages": messages, "max_tokens": 100}),
    }[protocol]
    return path, {"model": model, "stream": stream, **body, **fields}


async def ask(client, protocol="chat", stream=True, headers=None, **fields):
    path, body = request(protocol, stream, **fields)
    return await client.post(path, content=json.dumps(body), headers=headers)


def opened(client, protocol="chat", headers=None, **fields):
    path, body = request(protocol, **fields)
    return client.stream("POST", path, json=body, headers=headers)


async def text_of(content, protocol="chat"):
    async def chunks():
        yield content

    return (await decode(chunks(), protocol=protocol).collect()).text


@asynccontextmanager
async def sent_raw(client, data):
    """Send bytes to a client's gateway, and give the reader of its answer."""
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    writer.write(data)
    try:
        yield reader
    finally:
        writer.transport.abort()
