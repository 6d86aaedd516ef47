"""What some providers put in a reply: blank objects, rare endings, and counts kept apart."""

import json
import re

import pytest

import tailrace
from tailrace import Usage
from tests.helpers import decoded, path_of, request_body
from tests.transport.clients import connected, replaying

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
USE = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"days": "x"}}


def stream_of(*events):
    return b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)


def through_transport(protocol, data, stream):
    with connected() as connect:
        url = "http://provider.test" + path_of(protocol, stream)
        return connect(inner=replaying(data)).send(url, request_body(protocol, stream))


@pytest.mark.parametrize("finish", ["", "tool_calls"])
@pytest.mark.parametrize("stream", [True, False])
def test_blank_objects_beside_a_call_are_ignored(stream, finish):
    legacy = {"function_call": {"name": "", "arguments": ""}}
    call = CALL | {"index": 0, "custom": {"name": "", "input": ""}}
    rest = call | {"id": "", "type": "", "function": {"name": "", "arguments": " "}}
    said, called = {"role": "assistant", "content": "Hi."}, {"tool_calls": [call]}
    deltas = [{"delta": d} for d in (said, called, {"tool_calls": [rest]})]
    chunks = ({"choices": [choice]} for choice in (*deltas, {"delta": {}, "finish_reason": finish}))
    whole = {"choices": [{"message": said | called | legacy, "finish_reason": finish}]}
    data = stream_of(*chunks) + b"data: [DONE]\n\n" if stream else json.dumps(whole).encode()
    assert decoded(data).calls == [("weather", {})]
    content = through_transport("chat", data, stream).content
    assert decoded(content).calls == [("weather", {})]
    assert b'"tool_calls"' in content
    assert not re.search(rb'"(finish_reason|type)": ?"(function_call|custom)"', content)


@pytest.mark.parametrize("has_call", [True, False])
def test_an_unexpected_call_is_a_call_if_it_came_whole(has_call):
    parts = [{"functionCall": {"name": "weather", "args": {}}, "thoughtSignature": "s"}] * has_call
    candidate = {"content": {"parts": parts}, "finishReason": "UNEXPECTED_TOOL_CALL"}
    outcome = decoded(stream_of({"candidates": [candidate]}), "gemini")
    assert outcome.message.finish == ("tool_calls" if has_call else "error")
    assert [call.signature for call in outcome.message.tool_calls] == ["s"] * has_call


@pytest.mark.parametrize("stream", [True, False])
def test_calls_that_failed_their_schema_are_not_offered(stream):
    ending = {"stop_reason": "schema_enforcement_failed"}
    streamed = stream_of(
        {"type": "message_start", "message": {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": USE},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending},
        {"type": "message_stop"},
    )
    data = streamed if stream else json.dumps({"content": [USE], **ending}).encode()
    outcome = decoded(data, "anthropic")
    assert isinstance(outcome.error, tailrace.MalformedStream)
    assert outcome.message.tool_calls == []
    assert b"weather" not in through_transport("anthropic", data, stream).content


def details(reasoning):
    return {"completion_tokens_details": {"reasoning_tokens": reasoning}}


@pytest.mark.parametrize(
    ("fields", "usage"),
    [
        ({"total_tokens": 45, **details(30)}, Usage(10, 35, reasoning_tokens=30)),
        ({"total_tokens": 45}, Usage(10, 35, reasoning_tokens=30)),
        ({"total_tokens": 15, **details(3)}, Usage(10, 5, reasoning_tokens=3)),
        ({"total_tokens": 45, "cached_tokens": 30}, Usage(40, 5, 30)),
        ({"total_tokens": 15, "num_cached_tokens": 8}, Usage(10, 5, 8)),
        ({"total_tokens": 0}, Usage(10, 5)),
    ],
)
def test_chat_usage_counts_reasoning_once(fields, usage):
    counts = {"prompt_tokens": 10, "completion_tokens": 5, **fields}
    choice = {"delta": {"content": "Hi."}, "finish_reason": "stop"}
    assert decoded(stream_of({"choices": [choice], "usage": counts})).message.usage == usage


def test_anthropics_usage_includes_compaction():
    counts = {"input_tokens": 10, "output_tokens": 5}
    compaction = {"input_tokens": 900, "output_tokens": 50, "cache_read_input_tokens": 100}
    iterations = [{"type": "compaction", **compaction}, {"type": "message", **counts}]
    reply = {"content": [], "stop_reason": "end_turn", "usage": counts | {"iterations": iterations}}
    assert decoded(json.dumps(reply).encode(), "anthropic").message.usage == Usage(1010, 55, 100)


def test_an_advisors_tokens_are_kept_apart_from_the_models_own():
    counts = {"input_tokens": 10, "output_tokens": 5}
    advice = {"type": "advisor_message", "model": "big", "input_tokens": 90, "output_tokens": 70}
    iterations = [{"type": "message", **counts}, advice]
    reply = {"content": [], "stop_reason": "end_turn", "usage": counts | {"iterations": iterations}}
    message = decoded(json.dumps(reply).encode(), "anthropic").message
    assert (message.usage, message.details) == (Usage(10, 5), {"advisor_usage": [advice]})
