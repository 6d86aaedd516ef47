"""The four decoders, on model-written streams."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tailrace
from tailrace import Image, Opaque, Text, Thinking, ToolCall, Usage
from tailrace.testing import Answer, check_grammar
from tests.helpers import PROTOCOLS, chat_stream, chunk, cut, decoded, each_protocol, reported, sse

TEXT = st.text(st.characters(codec="utf-8"), min_size=1, max_size=30)
ARGUMENTS = st.dictionaries(TEXT, st.none() | st.booleans() | st.integers() | TEXT, max_size=3)
RICH = Answer(
    Thinking("Let me see."), "Two cities.", ToolCall("a", "f", {"x": 1}), ToolCall("b", "f", {})
)


def said(message):
    return (
        message.thinking,
        message.text,
        [(call.name, call.arguments) for call in message.tool_calls],
    )


@given(st.sampled_from(PROTOCOLS), TEXT, TEXT, st.lists(ARGUMENTS, max_size=3), st.integers(1, 9))
def test_a_reply_is_the_same_streamed_cut_anywhere_or_whole(protocol, thinking, text, calls, size):
    blocks = [ToolCall(f"call_{n}", "f", arguments) for n, arguments in enumerate(calls)]
    answer = Answer(Thinking(thinking), f"So {text}", *blocks, size=size)
    stream, body = (
        b"".join(answer.frames(protocol)),
        json.dumps(answer.body(protocol), indent=1).encode(),
    )
    message = decoded(stream, protocol).message
    assert said(message) == (thinking, f"So {text}", [("f", arguments) for arguments in calls])
    assert message.finish == ("tool_calls" if calls else "stop")
    assert decoded(cut(stream, size), protocol).message == message
    whole = decoded(cut(body, size), protocol).message
    assert (said(whole), whole.finish, whole.usage) == (
        said(message),
        message.finish,
        message.usage,
    )


@each_protocol
def test_every_partial_message_agrees_with_the_final_one(protocol):
    outcome = decoded(RICH.frames(protocol), protocol)
    for count in range(len(outcome.events)):
        partial = check_grammar(outcome.events[:count], complete=False)
        assert outcome.message.text.startswith(partial.text)
        assert outcome.message.thinking.startswith(partial.thinking)
        assert partial.tool_calls == outcome.message.tool_calls[: len(partial.tool_calls)]


@each_protocol
def test_no_cut_of_a_stream_is_a_false_success(protocol):
    stream = b"".join(RICH.frames(protocol))
    whole = decoded(stream, protocol).message
    for end in range(0, len(stream), 13):
        outcome = decoded(stream[:end], protocol)
        if outcome.error is None:
            assert said(outcome.message) == said(whole)
        else:
            assert isinstance(outcome.error, tailrace.TruncatedStream)
            assert outcome.calls == said(whole)[2][: len(outcome.calls)]


@each_protocol
@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_finish_reasons_keep_the_providers_word(protocol, finish):
    message = decoded(Answer("x", finish=finish).frames(protocol), protocol).message
    assert message.finish == finish
    assert message.raw_finish.encode() in b"".join(Answer("x", finish=finish).frames(protocol))


@each_protocol
def test_an_error_in_the_stream_keeps_the_text_before_it(protocol):
    frames = Answer("Half of it").frames(protocol)
    upto = max(n for n, frame in enumerate(frames) if b'"Half"' in frame) + 1
    outcome = decoded([*frames[:upto], reported(protocol, "Busy"), *frames[upto:]], protocol)
    assert (outcome.error.message, outcome.error.transient, outcome.error.status) == (
        "Busy",
        True,
        None,
    )
    assert outcome.message.text == "Half"


@each_protocol
def test_a_message_records_who_wrote_it(protocol):
    message = decoded(
        Answer("x").frames(protocol, "m-2027"), protocol, request={"model": "m"}
    ).message
    assert (message.origin.protocol, message.origin.model, message.model) == (
        protocol,
        "m",
        None if protocol == "bedrock" else "m-2027",
    )


# Chat


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "reasoning_text"])
def test_chat_reasoning_is_read_from_any_field(field):
    message = decoded(chat_stream({field: "a"}, {field: "b", "content": "c"}, "d")).message
    assert message.blocks == (Thinking("ab", channel=field), Text("cd"))


def test_chat_reasoning_details_are_merged_and_kept():
    def detail(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

    sealed = {"type": "reasoning.encrypted", "data": "xyz"}
    message = decoded(
        chat_stream(
            detail(text="a"),
            detail(text="b"),
            detail(signature="s"),
            "c",
            {"reasoning_details": [sealed]},
        )
    ).message
    assert (message.thinking, message.text) == ("ab", "c")
    assert message.wire.data["reasoning_details"] == [
        *detail(text="ab", signature="s")["reasoning_details"],
        sealed,
    ]


def test_chat_thinking_may_be_a_content_part():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]},
        {"type": "text", "text": "4"},
    ]
    assert said(decoded(chat_stream({"content": parts}, "2")).message) == ("hm", "42", [])


def test_chat_vendor_fields_and_citations_are_kept():
    last = {**chunk("stop"), "citations": ["https://example.com"]}
    message = decoded(
        sse(chunk(content="a", annotations=[1]), chunk(annotations=[2]), last)
    ).message
    assert message.wire.data == {"annotations": [1, 2]}
    assert message.details == {"citations": ["https://example.com"]}


def test_chat_usage_after_the_finish_is_read():
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 5,
        "prompt_tokens_details": {"cached_tokens": 4},
    }
    usage["completion_tokens_details"] = {"reasoning_tokens": 2}
    stream = sse(chunk(content="a"), chunk("stop"), {"choices": [], "usage": usage}, "[DONE]")
    assert decoded(stream).message.usage == Usage(9, 5, 4, None, 2)


def test_chat_halves_of_a_character_are_joined_and_a_lone_one_is_replaced():
    assert (
        decoded(chat_stream("a\ud83c", "\udf31", "b\ud83c", "c", "\ud83c")).message.text
        == "a🌱b\ufffdc\ufffd"
    )


@pytest.mark.parametrize(
    "ending",
    [{"finish_reason": "error"}, {"finish_reason": "stop", "native_finish_reason": "error"}],
)
def test_chat_a_failure_given_as_a_finish_reason_raises(ending):
    outcome = decoded(
        sse(chunk(content="a"), {"choices": [{"index": 0, "delta": {}, **ending}]}, "[DONE]")
    )
    assert isinstance(outcome.error, tailrace.ProviderError)


def test_chat_only_the_first_choice_is_read():
    other = {"choices": [{"index": 1, "delta": {"content": "no"}}]}
    assert isinstance(decoded(sse(other, chunk("stop"))).error, tailrace.TruncatedStream)
    assert (
        decoded(sse(chunk(content="a"), other, chunk(content="b"), chunk("stop"))).message.text
        == "ab"
    )


# Anthropic


def anthropic(*blocks, stop="end_turn"):
    usage = {"input_tokens": 2, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 5}
    events = [{"type": "message_start", "message": {"id": "m1", "model": "m", "usage": usage}}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += (
            {"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas
        )
        events += ({"type": "ping"}, {"type": "content_block_stop", "index": index})
    closing = {
        "type": "message_delta",
        "delta": {"stop_reason": stop},
        "usage": {"output_tokens": 7, "input_tokens": None},
    }
    return decoded(sse(*events, closing, {"type": "message_stop"}), "anthropic")


def test_anthropic_signatures_citations_and_server_tools_are_kept():
    message = anthropic(
        (
            {"type": "thinking"},
            {"type": "thinking_delta", "thinking": "hm"},
            {"type": "signature_delta", "signature": "s"},
        ),
        ({"type": "redacted_thinking", "data": "sealed"},),
        (
            {"type": "server_tool_use", "id": "s1", "input": {}},
            {"type": "input_json_delta", "partial_json": '{"q":1}'},
        ),
        (
            {"type": "text"},
            {"type": "citations_delta", "citation": {"url": "u"}},
            {"type": "text_delta", "text": "So"},
        ),
    ).message
    thinking, redacted, search, text = message.blocks
    assert (thinking, redacted) == (Thinking("hm", "s"), Thinking("", "sealed", redacted=True))
    assert (search.kind, search.wire.data["input"]) == ("server_tool_use", {"q": 1})
    assert (text.text, text.wire.data) == ("So", {"citations": [{"url": "u"}]})
    assert (message.finish, message.usage) == ("stop", Usage(17, 7, 10, 5))


@pytest.mark.parametrize(
    ("stop", "calls"), [("tool_use", [("f", {})]), ("end_turn", [("f", {})]), ("max_tokens", [])]
)
def test_anthropic_empty_arguments_count_only_after_a_proper_finish(stop, calls):
    outcome = anthropic(({"type": "tool_use", "id": "t", "name": "f", "input": {}},), stop=stop)
    assert outcome.calls == calls
    assert outcome.message.finish == ("tool_calls" if calls else "length")


# Responses


def responses(*events, **final):
    events = [{**event, "type": f"response.{event['type']}"} for event in events]
    return decoded(sse(*events, {"type": "response.completed", "response": final}), "responses")


def test_responses_encrypted_reasoning_comes_from_the_finished_item():
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "part"}
    done = {
        **item,
        "summary": [{"type": "summary_text", "text": "hm, yes"}],
        "encrypted_content": "whole",
    }
    usage = {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 4}}
    message = responses(
        {"type": "output_item.added", "output_index": 0, "item": item},
        {"type": "reasoning_summary_text.delta", "output_index": 0, "delta": "hm"},
        {"type": "output_item.done", "output_index": 0, "item": done},
        usage={**usage, "output_tokens_details": {"reasoning_tokens": 2}},
    ).message
    assert (message.thinking, message.blocks[0].signature) == ("hm, yes", "whole")
    assert message.usage == Usage(9, 5, 4, None, 2)


def test_responses_items_that_were_never_streamed_come_from_the_final_list():
    search = {"type": "web_search_call", "id": "ws_1"}
    call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "c",
        "name": "f",
        "arguments": '{"a":1}',
    }
    outcome = responses(
        {"type": "output_item.done", "output_index": 0, "item": search}, output=[search, call]
    )
    assert [type(block) for block in outcome.message.blocks] == [Opaque, ToolCall]
    assert (outcome.calls, outcome.message.tool_calls[0].id) == ([("f", {"a": 1})], "c")


def test_responses_a_bridge_may_put_reasoning_and_text_at_one_position():
    def delta(kind, text):
        return {"type": f"{kind}.delta", "output_index": 0, "item_id": kind, "delta": text}

    item = {"type": "message", "id": "output_text", "content": [{"text": "So."}]}
    message = responses(
        delta("reasoning_summary_text", "hm"),
        delta("output_text", "So"),
        {"type": "output_item.done", "output_index": 0, "item": item},
    ).message
    assert said(message) == ("hm", "So.", [])


# Gemini


def gemini(*parts, finish="STOP", tail=b""):
    usage = {
        "promptTokenCount": 9,
        "candidatesTokenCount": 3,
        "thoughtsTokenCount": 2,
        "totalTokenCount": 14,
    }
    chunks = [
        {"candidates": [{"content": {"parts": [part]}}], "usageMetadata": usage} for part in parts
    ]
    ending = [{"candidates": [{"finishReason": finish}]}] if finish else []
    return decoded(sse(*chunks, *ending) + tail, "gemini")


def test_gemini_a_signature_stays_on_its_own_part():
    picture = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
    message = gemini(
        {"text": "a"}, {"text": "b"}, {"text": "", "thoughtSignature": "s"}, picture
    ).message
    assert message.blocks[:2] == (Text("ab"), Text("", "s"))
    assert isinstance(message.blocks[2], Image)
    assert message.usage == Usage(9, 5, None, None, 2)


def test_gemini_calls_without_ids_get_distinct_ones():
    call = {"functionCall": {"name": "f"}}
    message = gemini(call, call).message
    assert len({call.id for call in message.tool_calls}) == 2
    assert message.finish == "tool_calls"


@pytest.mark.parametrize(
    ("finish", "calls"), [("STOP", [("f", {"a": [{"b": "xy"}], "n": 1})]), ("MAX_TOKENS", [])]
)
def test_gemini_arguments_may_stream_by_path(finish, calls):
    pieces = [
        {"jsonPath": "$.a[0].b", "stringValue": "x", "willContinue": True},
        {"jsonPath": "$.a[0].b", "stringValue": "y"},
        {"jsonPath": "$.n", "numberValue": 1},
    ]
    parts = ({"functionCall": {"partialArgs": [piece], "willContinue": True}} for piece in pieces)
    assert (
        gemini({"functionCall": {"name": "f", "willContinue": True}}, *parts, finish=finish).calls
        == calls
    )


def test_gemini_an_error_may_be_bare_json():
    error = json.dumps({"error": {"code": 429, "message": "Resource exhausted"}}, indent=2).encode()
    outcome = gemini({"text": "a"}, finish=None, tail=error)
    assert (outcome.error.rate_limited, outcome.message.text) == (True, "a")


def test_gemini_a_blocked_prompt_is_filtered_and_a_malformed_call_raises():
    assert (
        decoded(sse({"promptFeedback": {"blockReason": "OTHER"}}), "gemini").message.finish
        == "content_filter"
    )
    assert isinstance(gemini(finish="MALFORMED_FUNCTION_CALL").error, tailrace.MalformedStream)


# Odd shapes of chat


def test_chat_a_chunks_own_error_outranks_its_finish_reason():
    failing = {**chunk("error"), "error": {"code": 429, "message": "Slow down"}}
    outcome = decoded(sse(chunk(content="a"), failing))
    assert (outcome.error.message, outcome.error.rate_limited) == ("Slow down", True)
    assert outcome.message.details is None  # An error may echo the key.


@pytest.mark.parametrize(
    "failure", [{"type": "error"}, {"code": "InternalError", "message": "no"}, {"detail": "no"}]
)
def test_chat_a_gateways_error_is_not_passed_over(failure):
    outcome = decoded(sse(chunk(content="a"), failure, "[DONE]"))
    assert isinstance(outcome.error, tailrace.ProviderError)


def test_chat_a_message_is_read_only_where_there_are_no_deltas():
    def message(text, **rest):
        return {"choices": [{"message": {"content": text}, **rest}]}

    assert decoded(sse(message("a"), message("b"), "[DONE]")).message.text == "ab"
    assert decoded(sse(chunk(content="a"), message("a"), "[DONE]")).message.text == "a"
    assert decoded(json.dumps(message("a", delta={})).encode()).message.text == "a"


@pytest.mark.parametrize("finish", [None, "stop"])
def test_chat_text_under_another_index_is_not_an_empty_success(finish):
    other = {"choices": [{"index": 1, "delta": {"content": "a"}, "finish_reason": finish}]}
    assert decoded(sse(other, "[DONE]")).error is not None


@pytest.mark.parametrize(("required", "calls"), [([], [("f", {})]), (["a"], [])])
def test_chat_with_no_finish_reason_empty_arguments_must_suit_the_tool(required, calls):
    request = {"tools": [{"name": "f", "parameters": {"type": "object", "required": required}}]}
    named = chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "f"}}])
    outcome = decoded(sse(named, "[DONE]"), request=request)
    assert (outcome.calls, outcome.error is None) == (calls, bool(calls))
