"""The shortcut for deltas gives what the general path gives."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tailrace
from tailrace import Thinking, ToolCall
from tailrace.testing import Answer
from tests.engine.mutation import with_one_misshapen, with_payloads
from tests.engine.shortcuts import assert_both_paths_agree
from tests.helpers import decoded, each_protocol

REPLY = Answer(
    Thinking("Let me think it over."),
    "Hello there, and welcome.",
    ToolCall("c1", "f", {"a": "b" * 9}),
)
#: Fields that some provider puts somewhere in a frame.
KEYS = (
    *("error", "usage", "usageMetadata", "id", "model", "modelVersion", "responseId", "object"),
    *("base_resp", "citations", "x_groq", "system_fingerprint", "provider", "response", "type"),
    *("finish_reason", "finishReason", "native_finish_reason", "message", "index", "role", "name"),
    *("content", "reasoning", "reasoning_details", "refusal", "tool_calls", "thought", "seed"),
    *("promptFeedback", "safetyRatings", "thoughtSignature", "content_filter_results", "unknown"),
)


def with_fields(position, **fields):
    def edit(payloads):
        payloads[position] |= fields
        return payloads

    return with_payloads(Answer("One, two, three, four.").frames("chat"), edit)


@each_protocol
def test_most_frames_of_a_plain_reply_take_the_shortcut(protocol):
    frames = Answer("Word " * 40).frames(protocol)
    assert assert_both_paths_agree(frames, protocol) >= 48


@each_protocol
@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_both_paths_agree_on_streams_with_odd_fields(protocol, seed):
    random, frames = Random(seed), REPLY.frames(protocol)
    for _ in range(random.randint(1, 3)):
        frames = with_one_misshapen(frames, random, KEYS)
    if random.random() < 0.1 and protocol != "bedrock":
        position = random.randrange(len(frames))
        frames[position] = b"event: error\n" + frames[position][frames[position].index(b"data:") :]
    assert_both_paths_agree(frames, protocol)


@pytest.mark.parametrize("position", range(4))
def test_what_comes_beside_any_one_delta_is_read(position):
    failed = decoded(with_fields(position, base_resp={"status_code": 1002, "status_msg": "limit"}))
    assert isinstance(failed.error, tailrace.ProviderError)
    cited = decoded(with_fields(position, citations=["https://example.com"])).message
    assert cited.details == {"citations": ["https://example.com"]}
    frames = with_fields(position, x_groq={"usage": {"completion_tokens": 77}})
    assert decoded([*frames[:-2], frames[-1]]).message.usage.output_tokens == 77


def test_a_bad_frame_on_the_shortcut_repeats_no_earlier_event():
    def chunk(text):
        delta = {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "text": text}]}
        return b"data: %s\n\n" % json.dumps({"id": "c", "choices": [{"delta": delta}]}).encode()

    assert assert_both_paths_agree([*[chunk("Hm")] * 4, chunk({})], "chat")
