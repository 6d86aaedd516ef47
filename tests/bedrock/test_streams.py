"""Converse's frames and events."""

import base64
import json

import pytest

import tailrace
from tailrace import Image, Opaque, Text, Thinking, Usage
from tailrace.adapters.protocols.fields import get_objects
from tests.bedrock.wire import (
    CITATION,
    NOVA,
    OPENING,
    RICH,
    SERVER_TOOL,
    call,
    converse,
    delta,
    event,
    framed,
    prelude,
    served,
    start,
    stop,
)
from tests.helpers import cut, decoded, drain, each


def read(data, **options):
    return decoded(data, "bedrock", **options)


def test_blocks_open_with_their_first_content():
    outcome = read(RICH)
    thinking, text, _ = outcome.message.blocks
    assert thinking == Thinking("Hm", "c2ln")
    assert text.text == "Twenty é"
    assert text.wire.data == {"citationsContent": {"citations": [CITATION]}}
    assert (outcome.calls, outcome.notices) == ([("weather", {"city": "Oslo"})], [])
    for seed, largest in enumerate((1, 13, 400)):
        assert read(cut(RICH, seed, largest)).message == outcome.message


def test_a_stream_that_stops_at_any_byte_is_truncated():
    data = converse(delta(text="Hi"), stop())
    before_metadata = data.rindex(b"\x0b:event-type") - 12
    for end in range(len(data)):
        expected = type(None) if end == before_metadata else tailrace.TruncatedStream
        assert type(read(data[:end]).error) is expected, end


@pytest.mark.parametrize("end", ["finish", "cut"])
def test_a_reply_that_lost_only_its_usage_says_so(serve, end):
    frames = [OPENING, delta(text="Hi"), stop(), event("messageStop", stopReason="end_turn")]
    with serve(served(frames, end=end)).sync_model(NOVA, "bedrock") as model:
        reply = (stream := model.stream("Hi?")).collect()
    assert (reply.text, reply.finish, reply.usage) == ("Hi", "stop", Usage())
    assert [notice.kind for notice in stream.notices] == ["usage_missing"]


def test_a_flipped_bit_anywhere_is_found_and_what_came_before_it_is_kept():
    good, bad = OPENING + delta(text="Hi"), delta(text=" there")
    for position in range(len(bad)):
        damaged = bad[:position] + bytes([bad[position] ^ 16]) + bad[position + 1 :]
        for chunks in ([good + damaged + stop()], [good, damaged, stop()]):
            outcome = read(chunks)
            assert type(outcome.error) is tailrace.MalformedStream
            assert outcome.message.text == "Hi"


@pytest.mark.parametrize(
    ("head", "error"),
    [
        (prelude(15, 0), tailrace.MalformedStream),
        (prelude(100, 90), tailrace.MalformedStream),
        (prelude(200_000, 150_000), tailrace.MalformedStream),
        (prelude(2**31, 0), tailrace.LimitExceeded),
        (framed({}, more_headers=b"\x01a\x63"), tailrace.MalformedStream),
        (framed({}, more_headers=b"\x01a\x07\xff\xff"), tailrace.MalformedStream),
    ],
)
def test_a_length_is_not_trusted_for_having_a_checksum(head, error):
    assert type(read([OPENING, head]).error) is error


def test_headers_of_every_type_are_passed_over():
    sizes = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 6: 2, 8: 8, 9: 16}
    more = b"".join(b"\x01h" + bytes([kind]) + bytes(size) for kind, size in sizes.items())
    frame = event("contentBlockDelta", more_headers=more, contentBlockIndex=0, delta={"text": "Hi"})
    assert read(converse(frame, event("somethingNew", x=1))).message.text == "Hi"


@pytest.mark.parametrize(
    ("name", "fields", "fault", "transient"),
    [
        ("throttlingException", {"message": "Too many tokens"}, "rate_limit", True),
        ("throttlingException", {"message": "Too many tokens per day"}, "quota", False),
        ("serviceUnavailableException", {"message": "Busy"}, "other", True),
        ("internalServerException", {"Message": "Oops"}, "other", True),
        ("modelTimeoutException", {"message": "Late"}, "other", True),
        ("modelStreamErrorException", {"message": "Broke"}, "other", True),
        ("modelStreamErrorException", {"message": "No", "originalStatusCode": 400}, "other", False),
        ("validationException", {"message": "Input is too long"}, "context_overflow", False),
    ],
)
def test_an_exception_frame_is_a_typed_error(name, fields, fault, transient):
    outcome = read(OPENING + delta(text="Hi") + event(name, "exception", **fields))
    error = outcome.error
    assert (error.code, error.fault, error.transient) == (name, fault, transient)
    assert (error.message, outcome.message.text) == (next(iter(fields.values())), "Hi")


def test_an_error_frame_has_its_words_in_its_headers():
    headers = {":message-type": "error", ":error-code": "InternalError", ":error-message": "Oops"}
    error = read(OPENING + framed(headers)).error
    assert (error.code, error.message) == ("InternalError", "Oops")


@pytest.mark.parametrize("body", [b"<html>Bad gateway</html>", b"data: {}\n\n"])
def test_a_body_in_another_form_is_malformed(body):
    assert type(read(body).error) is tailrace.MalformedStream


def test_input_tokens_include_the_cached_ones():
    data = converse(delta(text="Hi"), cacheReadInputTokens=100, cacheWriteInputTokens=20)
    assert read(data).message.usage == Usage(123, 2, 100, 20)


def test_novas_thinking_tags_are_text_unless_a_profile_says_otherwise():
    data, request = converse(delta(text="<thinking>Hm</thinking>Hi")), {"model": NOVA}
    assert read(data, request=request).message.blocks == (Text("<thinking>Hm</thinking>Hi"),)
    profile = {"think_tags": [["<thinking>", "</thinking>"]]}
    message = read(data, request=request, profile=profile).message
    assert (message.thinking, message.text) == ("Hm", "Hi")


def test_the_servers_own_tool_is_not_a_call():
    outcome = read(SERVER_TOOL)
    used, answered, _ = outcome.message.blocks
    assert (type(used), type(answered), outcome.message.finish) == (Opaque, Opaque, "stop")
    assert used.wire.data["toolUse"]["input"] == {"x": 1}
    assert answered.wire.data["toolResult"]["content"] == [{"text": "4"}]


def test_pieces_of_bytes_are_joined_as_bytes():
    pieces = [base64.b64encode(piece).decode() for piece in (b"a", b"bc")]
    hidden = [delta(0, reasoningContent={"redactedContent": piece}) for piece in pieces]
    image = [delta(1, image={"source": {"bytes": piece}}) for piece in pieces]
    data = converse(*hidden, stop(0), start(1, image={"format": "png"}), *image, stop(1))
    thinking, picture = read(data).message.blocks
    assert thinking == Thinking("", "YWJj", redacted=True)
    assert (type(picture), picture.data, picture.media_type) == (Image, "YWJj", "image/png")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [('{"city": "Os', "max_tokens"), ("", "max_tokens"), ("{}", "malformed_tool_use")],
)
def test_a_call_that_was_cut_or_disowned_is_not_run(arguments, reason):
    outcome = read(converse(call(0, arguments), reason=reason))
    assert outcome.calls == []
    assert outcome.message.finish == ("length" if reason == "max_tokens" else "error")


def test_a_whole_reply_reads_as_its_stream_does():
    streamed = read(RICH).message
    content = [
        {"text": ""},
        {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "c2ln"}}},
        {"citationsContent": {"content": [{"text": "Twenty é"}], "citations": [CITATION]}},
    ]
    body = {"output": {"message": {"content": content}}, "stopReason": "guardrail_intervened"}
    whole = read(cut(b"\xef\xbb\xbf\n" + json.dumps(body).encode(), 0, 2)).message
    assert (whole.blocks, whole.finish) == (streamed.blocks[:2], "content_filter")


@pytest.mark.anyio
async def test_the_events_that_boto3_yields_can_be_decoded():
    events = [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockDelta": {"delta": {"reasoningContent": {"redactedContent": b"abc"}}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"text": "Hi"}}},
        {"messageStop": {"stopReason": "end_turn"}},
    ]
    outcome = await drain(tailrace.decode_chunks(each(events), protocol="bedrock"))
    assert outcome.message.blocks == (Thinking("", "YWJj", redacted=True), Text("Hi"))


def test_a_server_result_in_many_deltas_is_read_in_linear_work(monkeypatch):
    checked = []

    def counting(holder, key):
        checked.extend(found := get_objects(holder, key))
        return found

    monkeypatch.setattr("tailrace.adapters.protocols.bedrock.decode.get_objects", counting)
    parts = [{"text": str(number)} for number in range(200)]
    opening = start(0, toolResult={"toolUseId": "t", "content": parts[:1]})
    deltas = (delta(0, toolResult=[part]) for part in parts[1:])
    (block,) = read(converse(opening, *deltas, stop(0))).message.blocks
    assert block.wire.data["toolResult"]["content"] == parts
    assert len(checked) == len(parts)


@pytest.mark.parametrize("before", [0, 1])
def test_every_metadata_frame_is_read(before):
    trace = {"guardrail": {"actionReason": "masked"}}
    other = event("metadata", trace=trace, usage={"inputTokens": 0, "outputTokens": 0})
    data = converse(delta(text="Hi"), stop(), *[other] * before) + other * (1 - before)
    for chunks in (data, cut(data, 0, 13), data + b"\r\n"):
        message = read(chunks).message
        assert (message.usage.output_tokens, message.details["trace"]) == (2, trace)


def test_a_whole_reply_whose_body_never_ends_is_no_error(serve):
    provider = serve(served([converse(delta(text="Hi"), stop())], end="hang"))
    with provider.sync_model(NOVA, "bedrock", timeouts=tailrace.Timeouts(stall=0.05)) as model:
        assert model.complete("Hi?").usage.output_tokens == 2
