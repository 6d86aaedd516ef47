"""A user's exception arrives as it was raised, and nothing unread passes in silence."""

import gzip
import json
from contextlib import suppress
from random import Random

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import tailrace
from tailrace import RequestStage, Thinking, ToolCall
from tailrace.testing import Answer, Raw
from tests.engine.bodies import BODIES
from tests.engine.doors import each_door, each_sending_door, post
from tests.engine.mutation import misshapen, with_one_misshapen, with_payloads
from tests.engine.test_requests import redact
from tests.engine.wire import parsed
from tests.helpers import decoded, each_protocol, path_of, request_body
from tests.transport.takeover import meddling, relayed

MINE = [KeyError("mine"), ValueError("mine"), TypeError("mine"), AttributeError("mine")]
REPLY = Answer(Thinking("Hm, so.", "sig"), "Hello there.", ToolCall("c1", "f", {"a": 1}))
#: A part of a known type, whose shape is wrong.
UNREADABLE_PARTS = {
    "chat": [{"type": "image_url", "image_url": {}}, {"type": "text", "text": 5}, 7],
    "responses": [{"type": "input_image", "image_url": {"url": "x"}}, {"type": 1}, None],
    "anthropic": [{"type": "image", "source": "x"}, {"type": "text", "text": ["a"]}, [1]],
    "gemini": [{"inlineData": "x"}, {"functionCall": 1}, "bare"],
    "bedrock": [{"image": "x"}, {"text": ["a"]}, 7],
}


def raising(error):
    def fail(*_):
        raise error

    return fail


def assert_arrives(error, door, *arguments, **options):
    with pytest.raises(type(error)) as raised:
        door(*arguments, **options)
    assert raised.value is error


@each_protocol
@each_door
def test_an_exception_in_a_callback_during_decoding_is_the_users(serve, protocol, door):
    call = ToolCall("c1", "f", raw=json.dumps('{"a": 1}'), complete=protocol != "gemini")
    provider = serve(Raw(Answer("<think>Hm.</think>", call).frames(protocol)))
    assert_arrives(MINE[0], door, provider, protocol, on_notice=raising(MINE[0]))
    assert len(provider.requests) == 1


@each_door
@pytest.mark.parametrize("error", MINE, ids=repr)
def test_an_exception_in_a_reply_stage_is_the_users(serve, door, error):
    async def failing(events):
        async for event in events:
            raise error
            yield event

    processor = type("Bad", (tailrace.Processor,), {"push": raising(error)})
    for stage in (processor, failing):
        assert_arrives(error, door, serve("Hello."), "chat", stages=[stage])


@each_protocol
@each_sending_door
def test_an_exception_in_a_request_stage_stops_the_request(serve, protocol, door):
    provider = serve("Hello.")
    for error in MINE:
        assert_arrives(error, door, provider, protocol, stages=[RequestStage(raising(error))])
    assert provider.requests == []


@pytest.mark.parametrize("error", MINE, ids=repr)
def test_an_exception_in_a_callback_during_repair_stops_the_request(serve, error):
    provider, body = serve("Hello."), {"messages": [{"role": "Human", "content": "Hi"}]}
    assert_arrives(error, post, provider, "chat", body, on_notice=raising(error))
    assert provider.requests == []


@each_protocol
@pytest.mark.parametrize("which", range(3))
def test_an_unreadable_part_is_carried_and_the_rest_is_staged(serve, protocol, which):
    body, provider, notices = json.loads(json.dumps(BODIES[protocol])), serve("Hi."), []
    items = body.get("messages") or body.get("input") or body["contents"]
    ask = next(item for item in items if item.get("role") == "user")
    (ask.get("content") or ask["parts"]).append(UNREADABLE_PARTS[protocol][which])
    post(provider, protocol, body, stages=[redact], on_notice=notices.append)
    assert provider.requests[0].json == json.loads(json.dumps(body).replace("Secret", "[x]"))
    assert [notice.kind for notice in notices] == ["request_unread"]


@each_protocol
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("fault", ["not JSON", "a list", "no history", "no message", "gzip"])
def test_a_request_that_cannot_be_read_is_reported_or_refused(serve, protocol, stream, fault):
    body = request_body(protocol, stream, "Secret")
    key = next(key for key, value in body.items() if type(value) is list)
    content = {
        "not JSON": json.dumps(body).encode()[:-1],
        "a list": json.dumps([body]).encode(),
        "no history": json.dumps(body | {key: 7, "note": "Secret"}).encode(),
        "no message": json.dumps(body | {key: [*body[key], 7]}).encode(),
        "gzip": gzip.compress(json.dumps(body).encode()),
    }[fault]
    provider, notices = serve(Raw.json({})), []
    assert post(provider, protocol, content, stream, on_notice=notices.append).status_code == 200
    response = post(provider, protocol, content, stream, stages=[redact], on_notice=notices.append)
    assert (response.status_code, response.headers["x-should-retry"]) == (400, "false")
    assert [request.content for request in provider.requests] == [content]
    assert [notice.kind for notice in notices] == ["request_unread"] * 2
    assert "Secret" not in repr(notices) + response.text


def test_a_gemini_stream_that_is_not_sse_does_not_get_past_a_stage(serve):
    provider = serve(Raw.json([]))
    url = provider.url + path_of("gemini").partition("?")[0]
    with httpx.Client(transport=tailrace.Transport(stages=[redact])) as http:
        assert http.post(url, json=BODIES["gemini"]).status_code == 400
    assert provider.requests == []


def test_a_malformed_frame_names_its_field_and_has_a_cause():
    def edit(payloads):
        payloads[1]["choices"][0]["delta"]["content"] = 5
        return payloads

    error = decoded(with_payloads(Answer("Hello there.").frames("chat"), edit)).error
    assert "content is integer, not a string" in str(error)
    assert isinstance(error, tailrace.MalformedStream) and error.__cause__ is not None


@each_protocol
@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_a_misshapen_reply_raises_nothing_but_our_errors(protocol, seed):
    random = Random(seed)
    frames = with_one_misshapen(REPLY.frames(protocol), random)
    whole = json.dumps(misshapen(REPLY.body(protocol), random)).encode()
    for chunks in (frames, [whole]):
        error = decoded(chunks, protocol).error
        with suppress(tailrace.Error):
            relayed(chunks, protocol, meddling(random.randrange(12)))
            # An invalid call is the runtime's to deal with.
            assert error is None or error.is_about_calls


@each_protocol
@settings(max_examples=100)
@given(
    st.integers(0, 2**32), st.sampled_from(["generic", "mistral", "openai", "anthropic", "vertex"])
)
def test_a_misshapen_request_raises_nothing_but_a_clear_error(protocol, seed, target):
    def edit(request):
        tools = tuple(replace(tool, description="New.") for tool in request.tools)
        changes = {"max_tokens": 2000, "thinking": "high", "output": None, "tool_choice": None}
        return replace(redact.prepare(request, None), tools=tools, **changes)

    random = Random(seed)
    body = misshapen(misshapen(BODIES[protocol], random), random)
    with suppress(tailrace.InvalidRequest):
        sent = tailrace.repair_request(body, target, protocol=protocol, stages=[RequestStage(edit)])
        assert parsed(sent.body, protocol).max_tokens == 2000


def test_a_start_hook_can_refuse_a_request_that_cannot_be_read(serve):
    budget = type("Budget", (tailrace.Stage,), {"on_start": raising(tailrace.Error("Spent."))})
    provider = serve("Hello.")
    assert post(provider, "chat", b"not json", stages=[budget()]).status_code == 400
    assert provider.requests == []
