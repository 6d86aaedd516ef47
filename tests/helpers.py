"""Small tools that many tests use."""

import json
import random
from pathlib import Path
from typing import NamedTuple

import anyio
import pytest

import tailrace
from tailrace.pipeline.run.waiting import run_now
from tailrace.testing import check_grammar
from tests.bedrock import wire

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
PROTOCOLS = ("chat", "responses", "anthropic", "gemini", "bedrock")
ERROR_KINDS = {
    "provider": tailrace.ProviderError,
    "truncated": tailrace.TruncatedStream,
    "malformed": tailrace.MalformedStream,
}

both_backends = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
each_sse_protocol = pytest.mark.parametrize("protocol", [p for p in PROTOCOLS if p != "bedrock"])
FAST_RETRY = tailrace.Retry(backoff=0.001)
WEATHER = tailrace.Tool(
    "weather",
    "Gives the weather.",
    {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}},
)


def shared_files(pattern):
    """Parameters for the matching files in ../shared, or one skipped case where it is absent."""
    paths = sorted(SHARED.glob(pattern))
    absent = pytest.param(None, marks=pytest.mark.skip(reason="../shared is absent"))
    return [pytest.param(p, id=f"{p.parent.name}/{p.stem}") for p in paths] or [absent]


def path_of(protocol, stream=True):
    """The path of a request for the model `m`."""
    action = "streamGenerateContent?alt=sse" if stream else "generateContent"
    paths = {"chat": "/v1/chat/completions", "responses": "/v1/responses"}
    paths["bedrock"] = "/model/m/converse" + "-stream" * stream
    return {**paths, "anthropic": "/v1/messages", "gemini": f"/v1beta/models/m:{action}"}[protocol]


def request_body(protocol, stream=True, text="Hi"):
    """The smallest request for the model `m`."""
    if protocol == "gemini":
        return {"contents": [{"role": "user", "parts": [{"text": text}]}]}
    if protocol == "bedrock":
        return {"messages": [{"role": "user", "content": [{"text": text}]}]}
    key = "input" if protocol == "responses" else "messages"
    return {"model": "m", key: [{"role": "user", "content": text}], "stream": stream}


def beside(path, suffix):
    other = path.with_suffix(suffix)
    return json.loads(other.read_text(encoding="utf-8")) if other.exists() else None


class Outcome(NamedTuple):
    events: list
    message: tailrace.Message
    error: Exception | None
    notices: list

    @property
    def kinds(self):
        return [notice.kind for notice in self.notices]

    @property
    def calls(self):
        return [(call.name, call.arguments) for call in self.message.tool_calls]


async def drain(stream):
    """Read a stream to its end, and check its grammar and that its message is the events' fold."""
    events, error = [], None
    async with stream:
        try:
            async for event in stream:
                events.append(event)
        except tailrace.Error as raised:
            error = raised
    assert check_grammar(events, complete=error is None).blocks == stream.message.blocks
    if error is not None:
        assert error.partial == stream.message
        assert stream.message.finish == "error"
    return Outcome(events, stream.message, error, stream.notices)


async def each(items):
    for item in items:
        yield item


def decoded(chunks, protocol="chat", **options):
    """`decode` on bytes in memory."""
    chunks = [chunks] if isinstance(chunks, bytes) else chunks
    return anyio.run(lambda: drain(tailrace.decode(each(chunks), protocol=protocol, **options)))


def piped(events, **options):
    """`pipe` on events in memory, with no event loop."""
    return run_now(drain(tailrace.pipe(each(events), **options)))


def cut(data, seed, largest=40):
    generator, start = random.Random(seed), 0
    while start < len(data):
        end = start + generator.randint(1, largest)
        yield data[start:end]
        start = end


def sse(*payloads):
    lines = (p if isinstance(p, str) else json.dumps(p) for p in payloads)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def reported(protocol, message, kind="overloaded_error", **fields):
    """A failure inside a stream."""
    if protocol == "bedrock":
        name = "serviceUnavailableException" if "overloaded" in kind else "validationException"
        return wire.event(name, "exception", message=message)
    return sse({"type": "error", "error": {"type": kind, "message": message, **fields}})


def keep_alive(protocol):
    return wire.event("ping") if protocol == "bedrock" else b": alive\n\n"


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {
        "id": "c1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [choice],
    }


def chat_stream(*deltas, finish="stop"):
    """A chat stream from deltas: strings of content, or dicts."""
    chunks = (chunk(**({"content": d} if isinstance(d, str) else d)) for d in deltas)
    return sse(chunk(role="assistant"), *chunks, chunk(finish), "[DONE]")


def assert_expected(outcome, expected):
    """Compare with an `.expected.json` of ../shared."""
    message, trim = outcome.message, str.strip if expected.get("trim") else str
    actual = {
        "model": message.model,
        "text": trim(message.text),
        "thinking": trim(message.thinking),
        "tool_calls": [{"name": name, "arguments": arguments} for name, arguments in outcome.calls],
        "finish": message.finish,
        "output_tokens": message.usage.output_tokens,
        "error": next(
            (k for k, kind in ERROR_KINDS.items() if isinstance(outcome.error, kind)), outcome.error
        ),
    }
    keys = actual.keys() & expected.keys()
    assert {key: actual[key] for key in keys} == {key: expected[key] for key in keys}


async def eventually(condition, seconds=10):
    with anyio.fail_after(seconds):
        while not condition():
            await anyio.sleep(0.005)
