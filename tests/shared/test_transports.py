"""The recordings and the cases in ../shared, through the transports and the official SDKs.

With TAILRACE_EXHAUSTIVE=1 the writers take over at every event, which takes minutes.
"""

import json
import os

import httpx2
import pytest
from msgspec.structs import replace

import tailrace
from tailrace.stages.reply.call_guard import WITHHELD
from tests.helpers import assert_expected, beside, decoded, shared_files
from tests.shared.test_requests import assert_repaired
from tests.transport.clients import both_transports, calls_of, connected, replaying, request_for
from tests.transport.sdks import URL, built_by_sdk
from tests.transport.takeover import MARK, meddling, relayed, substance, turning_points

RECORDINGS = shared_files("recordings/*/*.sse")
EXHAUSTIVE = bool(os.environ.get("TAILRACE_EXHAUSTIVE"))


def expected_calls(expected):
    return [(call["name"], call["arguments"]) for call in expected["tool_calls"]]


def built_directly(protocol, data):
    """None if the SDK cannot read the stream by itself."""
    try:
        return built_by_sdk(protocol, replaying(data))
    except Exception:
        return None


@pytest.mark.parametrize("path", RECORDINGS)
@pytest.mark.slow
def test_an_sdk_builds_the_same_result_or_the_right_one(path):
    data, protocol, expected = path.read_bytes(), path.parent.name, beside(path, ".expected.json")
    notices = []
    transport = tailrace.Transport(replaying(data), on_notice=notices.append)
    if expected["error"]:
        with pytest.raises(Exception, match=decoded(data, protocol).error.message[:20]):
            built_by_sdk(protocol, transport)
        return
    direct = built_directly(protocol, data)
    if direct is None and protocol != "chat":
        assert relayed([data], protocol)[0] == data
        pytest.skip("the SDK's stream helper refuses this recording, which passes unchanged")
    built = built_by_sdk(protocol, transport)
    if not notices:
        assert relayed([data], protocol)[0] == data
        assert built == direct
    if protocol == "chat":
        assert (built.text, built.thinking) == (expected["text"], expected["thinking"])
        assert built.calls == expected_calls(expected)
        message = built.everything["choices"][0]["message"]
        assert message["role"] == "assistant"
        ids = [call["id"] for call in message.get("tool_calls") or ()]
        assert ids == [call.id for call in decoded(data).message.tool_calls]
        usage = built.everything.get("usage") or {}
        assert usage.get("completion_tokens") == expected["output_tokens"]
        citations = decoded(data).message.wire
        assert len(message.get("annotations") or ()) == len(
            citations.data.get("annotations", ()) if citations else ()
        )
    else:
        assert not notices


@pytest.mark.slow
@pytest.mark.parametrize("path", RECORDINGS)
def test_the_writers_can_take_over_anywhere(path):
    data, protocol = path.read_bytes(), path.parent.name
    original = decoded(data, protocol)
    if original.error:
        pytest.skip("a failed stream has no result")
    points = turning_points(original.events)
    for_the_sdk = points if EXHAUSTIVE else points[len(points) // 2 :][: len(data) < 30_000]
    if protocol == "responses" and for_the_sdk and built_directly(protocol, data) is None:
        for_the_sdk = []
    if b'"partialArgs"' in data:  # The Gemini SDK does not join the pieces of a call.
        for_the_sdk = []
    if EXHAUSTIVE:
        points = range(len(original.events))
    for position in points if EXHAUSTIVE or len(points) < 40 else {*points[::8], *for_the_sdk}:
        written, meant = relayed([data], protocol, meddling(position))
        read = decoded(written, protocol, defaults=False)
        assert (read.error, read.notices) == (None, []), position
        # What went before a stage's first change is not in its message.
        sources = {"details": None, "fields": None} if MARK in meant.text + meant.thinking else {}
        if sources and protocol == "gemini":  # Only its sources say how often it searched.
            meant = replace(meant, usage=replace(meant.usage, server_tools=None))
        assert substance(read.message) | sources == substance(meant) | sources, position
        assert meant.text.replace(MARK, "") == original.message.text
        if position in for_the_sdk:
            built = built_by_sdk(protocol, replaying(written))
            assert built[:3] == (meant.text, meant.thinking, calls_of(meant)), position


@both_transports
@pytest.mark.parametrize("path", shared_files("cases/streams/*/*.sse"))
def test_a_stream_case_holds_through_a_transport(path, kind):
    protocol, expected = path.parent.name, beside(path, ".expected.json")
    url, body = request_for(protocol, stream=True)
    body = beside(path, ".request.json") or body
    with connected() as connect:
        client = connect(kind, replaying(path.read_bytes()))
        result = client.send(URL + url, body if protocol == "gemini" else body | {"stream": True})
    read = decoded(result.content, protocol, defaults=False)
    if b"MALFORMED_FUNCTION_CALL" in result.content:  # The runtime sees the failure for itself.
        assert result.error is None
        assert_expected(read, expected)
        return
    assert (result.error is None) == (read.error is None)
    assert_expected(read._replace(error=result.error), expected)
    # A runtime must never see arguments that it could complete.
    calls = [block for block in read.message.blocks if isinstance(block, tailrace.ToolCall)]
    usable = [call for call in calls if call.raw != WITHHELD]
    assert [(call.name, call.arguments) for call in usable] == expected_calls(expected)
    if result.error is None and usable == calls:
        assert not read.notices
        built = built_by_sdk(protocol, replaying(result.content))
        assert built[:3] == (read.message.text, read.message.thinking, expected_calls(expected))


@both_transports
@pytest.mark.parametrize("path", shared_files("cases/requests/*/*.json"))
def test_a_request_case_holds_through_a_transport(path, kind):
    case, sent = json.loads(path.read_text()), []
    content = json.dumps(case["body"], indent=1).encode()

    def refuse(request):
        sent.append(request.content)
        return httpx2.Response(418)

    with connected() as connect:
        assert connect(kind, httpx2.MockTransport(refuse)).send(case["url"], content).status == 418
    assert_repaired(case, path.parent.name, json.loads(sent[0]))
    assert (sent == [content]) == case["healthy"]
