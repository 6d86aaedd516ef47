"""Redact, through every door and on every protocol."""

import base64
import json
import re

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tailrace
from tailrace import File, Image, Message, Redact, Text, Thinking, ToolCall
from tailrace.testing import Answer, Raw, events_of
from tests.engine.doors import each_door, post
from tests.gateway.asking import CLIENTS, ask
from tests.helpers import chunk, decoded, each_protocol, piped, request_body, shared_files, sse
from tests.transport import test_copies
from tests.transport.masking import SECRET, assert_masked, through_transport

KEY = "sk-Zq81xW7Lp"
PATTERN = r"\bsk-\w{6,}"
REDACT = Redact(PATTERN)
SAID, MASKED = f"Use {KEY} now.", "Use [redacted] now."
ANSWER = Answer(Thinking(SAID, "c2ln"), SAID, ToolCall("c1", "weather", {"city": SAID}), size=3)
FILE = f"[[stages]]\nuse = 'tailrace:Redact'\nargs = ['{PATTERN}']\n"


def assert_all_masked(message):
    assert (message.thinking, message.text) == (MASKED, MASKED)
    assert [call.arguments for call in message.tool_calls] == [{"city": MASKED}]
    assert "Zq8" not in repr(message)


@each_protocol
@each_door
def test_a_reply_is_masked(serve, door, protocol):
    assert_all_masked(door(serve(ANSWER), protocol, stages=[REDACT]))


@pytest.mark.parametrize("size", [1, 3])
def test_a_read_that_an_earlier_stage_holds_back_is_no_fault(size):
    markup = json.dumps({"name": "weather", "arguments": {"city": SAID}})
    answer = Answer(f"<think>{SAID}</think>{SAID}<tool_call>{markup}</tool_call>", size=size)
    tools = [{"type": "function", "function": {"name": "weather"}}]
    relayed = through_transport(answer.frames("chat"), "chat", True, [REDACT], tools=tools)
    assert_all_masked(decoded(relayed).message)


@pytest.mark.parametrize("size", [7, 10**6])
def test_by_default_a_match_of_any_length_is_masked(size):
    redact = Redact(r"(?s)-----BEGIN KEY-----.*?-----END KEY-----")
    begun = "-----BEGIN KEY-----\n" + "Zq81xW7Lp/+Zq81xW7Lp\n" * 4000
    for text, expected in [(f"A {begun}-----END KEY-----.", "A [redacted]."), (begun, begun)]:
        events = events_of(text, ToolCall("c1", "weather", {"city": text}), size=size)
        message = piped(events, stages=[redact]).message
        assert (message.text, message.tool_calls[0].arguments) == (expected, {"city": expected})


@each_protocol
@pytest.mark.parametrize("client", CLIENTS)
async def test_the_gateway_masks_both_ways(serve, gateway, protocol, client):
    provider = serve(ANSWER, ANSWER)
    http = await gateway(provider, protocol, file=FILE)
    for stream in (True, False):
        response = await ask(http, client, stream, text=SAID)
        message = await tailrace.decode(response.aiter_bytes(), protocol=client).collect()
        assert (message.text, message.tool_calls[0].arguments) == (MASKED, {"city": MASKED})
        sent = provider.requests[-1].content
        assert MASKED.encode() in sent
        assert b"Zq8" not in response.content + sent


@each_protocol
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", test_copies.ANSWERS)
def test_no_copy_comes_out(protocol, stream, name):
    reads = test_copies.reply(protocol, test_copies.ANSWERS[name], stream)
    for pieces in (reads, [b"".join(reads)]):
        assert_masked(pieces, protocol, Redact(SECRET, mask="***"))


@each_protocol
@pytest.mark.parametrize("stream", [True, False])
def test_what_has_no_match_passes_byte_for_byte(serve, protocol, stream):
    stages = [Redact(r"It is \d", r"\w+@\w+\.com", r"\.$\d")]
    reads = test_copies.reply(protocol, test_copies.ANSWERS["all"], stream)
    expected = through_transport(reads, protocol, stream, [])
    assert through_transport(reads, protocol, stream, stages) == expected
    body, provider = json.dumps(request_body(protocol, stream), indent=3).encode(), serve("Hi")
    post(provider, protocol, body, stream, stages=stages)
    assert provider.requests[0].content == body


@pytest.mark.slow
@pytest.mark.parametrize("path", shared_files("recordings/*/*.sse"))
def test_a_recording_passes_both_guards_as_it_came(path):
    protocol, data = path.parent.name, path.read_bytes()
    stages = [Redact(r"\w+@nowhere\.test", PATTERN), tailrace.LoopGuard()]
    if (alone := decoded(data, protocol)).error is None:
        assert decoded(data, protocol, stages=stages).message == alone.message
        reads = [frame + b"\n\n" for frame in data.split(b"\n\n")]
        expected = through_transport(reads, protocol, True, [])
        if expected == b"".join(reads):
            assert through_transport(reads, protocol, True, stages) == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("ab -", min_size=1, max_size=6), min_size=1, max_size=4), st.integers(1, 9))
def test_neighbouring_blocks_are_one_text_however_they_are_cut(texts, size):
    pattern = r"\bab+a?\b|b-$"
    message = piped(events_of(*texts, size=size), stages=[Redact(pattern, mask="#")]).message
    assert message.text == re.sub(pattern, "#", "".join(texts))
    assert len(message.blocks) == len(texts)


@pytest.mark.parametrize("size", [1, 5, 99])
def test_arguments_are_masked_through_their_escapes_and_stay_json(size):
    raw = '{"a": "x\\n\\u0073k-Zq81xW7Lp\\"", "card": 4111111111111111, "t": "token=1", "n": 2}'
    call = ToolCall("c", "f", json.loads(raw), raw)
    stages = [Redact(PATTERN, r"\d{16}", r"token=\S+", mask='"#"')]
    outcome = piped(events_of(call, size=size), stages=stages)
    expected = {"a": 'x\n"#""', "card": '"#"', "t": '"#"', "n": 2}
    deltas = (e.text for e in outcome.events if isinstance(e, tailrace.ToolCallDelta))
    (masked,) = outcome.message.tool_calls
    assert masked.arguments == json.loads(masked.raw) == json.loads("".join(deltas)) == expected


async def test_a_structured_answer_stays_json(serve):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    provider = serve('{"a":"t\\u006fken=1"}')
    async with provider.model(stages=[Redact(r"token=\S+")]) as model:
        assert await model.structured("q", schema) == {"a": "[redacted]"}


@each_protocol
def test_a_failed_stream_keeps_back_the_start_of_a_secret(protocol):
    frames = Answer(f"Use {KEY} and sk-Zq8 more", size=1).frames(protocol)
    last = [n for n, frame in enumerate(frames) if b'"8"' in frame][-1]
    for reads in (frames[: last + 1], [b"".join(frames[: last + 1])]):
        outcome = decoded(reads, protocol, stages=[REDACT])
        assert isinstance(outcome.error, tailrace.TruncatedStream)
        assert outcome.error.partial.text == "Use [redacted] and "


def test_an_errors_own_text_is_masked_before_any_other_stage_hears_of_it(serve):
    class Listener(tailrace.Stage):
        def on_end(self, turn, outcome):
            heard.append(f"{outcome.error!r} {outcome.error} {outcome.error.body}")

    heard, body = [], {"error": {"message": SAID, "failed_generation": SAID}}
    response = post(serve(Raw.json(body, 400)), "chat", stages=[Listener(), REDACT])
    assert (response.status_code, response.json()["error"]["message"]) == (400, MASKED)
    assert "Zq8" not in response.text + heard[0]
    assert decoded(sse(chunk(content="a"), '{"sk-Zq'), stages=[REDACT]).error.frame is None


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@each_protocol
async def test_every_part_of_a_request_is_masked_and_still_works(serve, protocol):
    picture = Image("AAAA1234567890AA", "image/png")
    call = ToolCall("call_1234567890", "weather", {"id": KEY})
    history = [
        Message.system(SAID),
        Message.user(SAID, picture, File(encoded(SAID), "text/plain", name="notes")),
        Message.assistant(SAID, call),
        Message.tool(call, json.dumps({"out": f"a\n{KEY}"})),
    ]
    tool = tailrace.Tool("weather", SAID, {"properties": {"id": {"description": SAID}}})
    provider = serve("a", "b", "c")
    stages = [Redact(PATTERN, r"\d{10}")]
    async with provider.model(protocol=protocol, stages=stages) as model:
        await model.complete(history, tools=[tool])
    async with provider.model(protocol=protocol) as model:
        await model.complete(history, tools=[tool])
    post(provider, protocol, provider.requests[1].content, stages=stages)
    ours, plain, relayed = (request.content.decode() for request in provider.requests)
    for sent in (ours, relayed):
        assert "Zq8" not in sent
        assert encoded(SAID) not in sent
        assert picture.data in sent
        assert sent.count(call.id) == plain.count(call.id)
    assert json.loads(ours) == json.loads(relayed)


async def test_changed_thinking_does_not_go_back_with_its_signature(serve):
    call = ToolCall("c1", "weather", {})
    provider = serve(Answer(Thinking(SAID, "old"), Thinking(" Fine.", "good"), call), "a", "b")
    async with provider.model("claude-sonnet-4-5", "anthropic", stages=[REDACT]) as model:
        reply = await model.complete("q")
        saved = Message.assistant(Thinking(SAID, "old"), Thinking(" Fine.", "good"), call)
        for turn in (reply, saved):
            await model.complete([Message.user("q"), turn, Message.tool(call, "Snow")])
            content = json.loads(provider.requests[-1].content)["messages"][1]["content"]
            assert [block.get("signature") for block in content] == ["good", None]


@pytest.mark.parametrize("protocol", ["anthropic", "bedrock"])
def test_an_open_tool_turn_goes_on_without_its_masked_thinking(serve, protocol):
    def claude(request):
        if b"budget_tokens" not in request.content:
            return "Done."
        said = "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found"
        return Raw.error(400, f"{said} `tool_use`. When `thinking` is enabled, it must come first")

    call, provider = ToolCall("c1", "weather", {}), serve(claude)
    history = [Message.user("q"), Message.assistant(Thinking(SAID, "s"), call)]
    asked = {"thinking": "low", "tools": [tailrace.Tool("weather", "")]}
    with provider.sync_model("anthropic.claude-sonnet-4-5", protocol, stages=[REDACT]) as model:
        assert model.complete([*history, Message.tool(call, "Snow")], **asked).text == "Done."
        assert not model.learned_profile()
    assert post(provider, protocol, provider.requests[0].content, stages=[REDACT]).is_success
    assert len(provider.requests) == 4


@each_protocol
def test_media_whose_url_holds_a_match_become_a_note(serve, protocol):
    provider, host = serve("a"), "s3://b" if protocol == "bedrock" else "https://a.test"
    images = [Image("", "image/png", f"{host}/{name}") for name in (KEY, "sk%2DZq81xW7Lp", "fine")]
    provider.sync_model(protocol=protocol).complete([Message.user("q", *images)])
    provider.sync_model(protocol=protocol, stages=[REDACT]).complete([Message.user("q", *images)])
    post(provider, protocol, provider.requests[0].content, stages=[REDACT])
    for sent in (request.content for request in provider.requests[1:]):
        assert (sent.count(b"Zq8"), sent.count(b"left out"), sent.count(b"/fine")) == (0, 2, 1)


def test_settings_and_rarer_parts_are_masked_and_keep_their_shape(serve):
    schema = {"properties": {"enum": {"enum": [KEY, 1], "default": KEY, "examples": [KEY]}}}
    script = {"filename": "a.sh", "file_data": f"data:application/x-sh;base64,{encoded(SAID)}"}
    video = {"type": "video_url", "video_url": {"url": f"https://a.test/{KEY}"}}
    call = {"id": "c", "function": {"name": "f", "arguments": f'{{"a": "{KEY}", "a": 1}}'}}
    body, provider = request_body("chat"), serve("Hi")
    body["messages"] += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "x"},
        {"role": "user", "name": KEY, "content": [{"type": "file", "file": script}, video]},
    ]
    body["tools"] = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    body |= {"user": KEY, "metadata": {"a": KEY, "b": "c"}, "documents": [{"snippet": SAID}]}
    post(provider, "chat", body | {"stop": [KEY, "END"]}, stages=[REDACT])
    (sent,) = provider.requests
    assert b"Zq8" not in sent.content
    assert encoded(MASKED).encode() in sent.content
    assert (sent.json["user"], sent.json["metadata"]) == ("[redacted]", {"b": "c"})


def test_keys_with_one_mask_keep_their_values():
    outcome = piped(events_of(ToolCall("c", "f", {KEY: 1, f"{KEY}2": 2})), stages=[REDACT])
    (call,) = outcome.message.tool_calls
    assert call.arguments == json.loads(call.raw) == {"[redacted]": 1, "[redacted] 2": 2}


def test_signed_details_that_hold_a_match_are_left_out(serve):
    details = [{"type": "reasoning.text", "text": SAID, "signature": "s"}, test_copies.ENCRYPTED]
    said = {"role": "assistant", "content": "Hi", "reasoning": SAID, "reasoning_details": details}
    body, provider = request_body("chat"), serve("Hi")
    body["messages"] += [said, {"role": "user", "content": "And?"}]
    body |= {"prediction": {"type": "content", "content": SAID}, "api_key": "sk-forTheServer"}
    post(provider, "chat", body, stages=[REDACT])
    sent = json.loads(provider.requests[0].content)
    assert sent["messages"][1]["reasoning_details"] == [test_copies.ENCRYPTED]
    assert (sent["messages"][1]["reasoning"], sent["prediction"]["content"]) == (MASKED, MASKED)
    assert sent["api_key"] == "sk-forTheServer"


async def test_nothing_gets_round_it(serve):
    provider = serve("Hi")
    for body in (request_body("chat") | {"n": 2}, {"messages": SAID}):
        assert post(provider, "chat", body, stages=[REDACT]).status_code == httpx.codes.BAD_REQUEST
    async with provider.model(stages=[REDACT]) as model:
        await model.complete("q", extra={"messages": [{"role": "user", "content": SAID}]})
    assert [MASKED.encode() in request.content for request in provider.requests] == [True]


def test_a_notice_says_that_something_was_masked_and_not_what():
    notices = piped(events_of(Text(SAID)), stages=[REDACT]).notices
    assert notices == [tailrace.Notice("redacted", "masked text in the reply")]


@pytest.mark.parametrize(
    ("patterns", "options", "said"),
    [
        ((), {}, "at least one"),
        (("a", "(hunter2"), {}, "pattern 2 is no regular expression"),
        ((["a"],), {}, "pattern 1 must be a string"),
        ((re.compile(b"a"),), {}, "pattern 1 must be a string"),
        (("a",), {"mask": ""}, "mask"),
        (("a",), {"max_length": 0}, "max_length"),
    ],
)
def test_bad_settings_are_refused(patterns, options, said):
    with pytest.raises(tailrace.InvalidRequest, match=said) as raised:
        Redact(*patterns, **options)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("fields", "is_spared"),
    [
        ({"toolUseId": KEY, "encrypted_content": KEY, "thoughtSignature": KEY}, True),
        ({"inlineData": {"mimeType": "image/png", "data": KEY}}, True),
        ({"type": "image_generation_call", "result": f"{KEY}+" * 40}, True),
        ({"source": {"type": "url", "url": f"https://a.test/?k={KEY}"}}, False),
        ({"type": "tool_call", "result": KEY}, False),
        ({"output": {"data": KEY}}, False),
        ({"source": {"type": "text", "data": KEY}}, False),
        ({"input": {"user_id": KEY}}, False),
    ],
)
def test_only_what_must_still_work_is_spared_in_a_providers_fields(fields, is_spared):
    assert REDACT.clears(fields) == is_spared


@each_protocol
def test_arguments_that_stream_are_masked_too(serve, protocol):
    response = post(serve(ANSWER), protocol, stages=[REDACT], stream_calls=True)
    assert_all_masked(decoded(response.content, protocol).message)
